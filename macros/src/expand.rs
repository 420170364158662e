//! Writes the function that makes the handler.
//!
//! The user's function is kept as it was written. An *adapter* calls it with the state unpacked, and
//! promises a `Send` future of the right result, so the compiler reports a broken promise once, at the
//! user's tokens. The rest is generic, because an attribute on a method cannot name the method's type.
//! Nothing is boxed, cloned or counted for each record.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Attribute, Ident, Index, ItemFn, Visibility};

use crate::Kind;
use crate::options::{Codec, Options};
use crate::signature::{Signature, State};

pub fn handler(kind: Kind, options: &Options, signature: &Signature) -> TokenStream {
    let Signature {
        function,
        receiver,
        value,
        ..
    } = signature;
    let (visibility, ident) = (&function.vis, &function.sig.ident);
    let (outer, inner) = function.attrs.iter().cloned().partition(describes_the_item);
    let outer: Vec<_> = outer;
    let mut kept = ItemFn {
        attrs: inner,
        vis: Visibility::Inherited,
        ..function.clone()
    };

    let adapter_name = format_ident!("__highmark_call_{}", ident);
    let (scope, nested, siblings);
    if receiver.is_some() {
        kept.sig.ident = format_ident!("__highmark_{}", ident, span = ident.span());
        scope = quote!(Self::);
        let adapter = adapter(&adapter_name, &scope, &kept.sig.ident, signature);
        (nested, siblings) = (quote!(), quote!(#kept #adapter));
    } else {
        scope = quote!();
        let adapter = adapter(&adapter_name, &scope, ident, signature);
        (nested, siblings) = (quote!(#kept #adapter), quote!());
    }

    let names = Vec::from_iter(receiver.iter().chain(&signature.state).map(|it| &it.name));
    let types = kept_types(signature);
    let bounds = receiver_bounds(signature);
    let (handler, _) = traits(kind);
    let codec = codec(&options.codec, signature);
    let topic_options = &options.topic_options;
    let name = (options.name.clone()).unwrap_or_else(|| ident.unraw().to_string());
    let implementation = implementation(kind);
    let [state, decoder, settings, call] =
        ["state", "codec", "options", "call"].map(|name| Ident::new(name, Span::mixed_site()));
    // A codec that does not fit the value is reported at the codec.
    let decoder_use = Ident::new("codec", decoder.span().located_at(codec.span()));
    quote! {
        #(#outer)*
        #[allow(clippy::needless_arbitrary_self_type)]
        #visibility fn #ident(#(#names: #types),*) -> impl #handler<Value = #value> #bounds {
            let (#decoder, #settings) = (#codec, #topic_options);
            let #state = (#(#names,)*);
            // Blocks keep these items from hiding names that the user's code relies on.
            let #call = { #nested #scope #adapter_name };
            {
                #implementation
                make(#state, #call, #decoder_use, #name, #settings)
            }
        }
        #siblings
    }
}

/// Such attributes move to the new function. The others, such as lints, concern the body.
fn describes_the_item(attribute: &Attribute) -> bool {
    let describes = |name| attribute.path().is_ident(name);
    matches!(attribute.style, syn::AttrStyle::Outer)
        && ["doc", "deprecated"].into_iter().any(describes)
}

fn traits(kind: Kind) -> (TokenStream, TokenStream) {
    match kind {
        Kind::Record => (quote!(::highmark::Handler), quote!(::highmark::Record)),
        Kind::Batch => (quote!(::highmark::BatchHandler), quote!(::highmark::Batch)),
    }
}

fn shareable(span: Span) -> TokenStream {
    quote_spanned!(span=> ::core::marker::Send + ::core::marker::Sync + 'static)
}

/// The types in which the handler keeps its state.
fn kept_types(signature: &Signature) -> Vec<TokenStream> {
    let receiver = (signature.receiver.iter()).map(|it| it.borrowed.to_token_stream());
    let state = signature.state.iter().map(|State { borrowed, .. }| {
        let shareable = shareable(borrowed.span());
        quote!(impl ::core::borrow::Borrow<#borrowed> + #shareable)
    });
    receiver.chain(state).collect()
}

fn receiver_bounds(signature: &Signature) -> TokenStream {
    let own = signature.function.sig.generics.where_clause.iter();
    let own = own.flat_map(|clause| &clause.predicates);
    let receiver = signature.receiver.iter().map(|State { name, borrowed }| {
        let shareable = shareable(name.span());
        quote!(#borrowed: #shareable)
    });
    quote!(where #(#own,)* #(#receiver)*)
}

fn codec(codec: &Codec, signature: &Signature) -> TokenStream {
    match codec {
        // The other codecs take an `Option` by themselves.
        Codec::Named(name) if name == "Protobuf" && signature.takes_tombstones() => {
            quote_spanned!(name.span()=> ::highmark::Nullable(::highmark::#name))
        }
        Codec::Named(name) => quote_spanned!(name.span()=> ::highmark::#name),
        Codec::Custom(codec) => codec.to_token_stream(),
    }
}

fn adapter(
    name: &Ident,
    scope: &TokenStream,
    function: &Ident,
    signature: &Signature,
) -> TokenStream {
    let [state, input] = ["state", "input"].map(|name| Ident::new(name, Span::mixed_site()));
    let receiver = signature.receiver.iter().map(|_| quote!(&#state.0));
    let places = (usize::from(signature.receiver.is_some())..).map(Index::from);
    let lent = signature.state.iter().zip(places).map(|(it, place)| {
        let borrowed = &it.borrowed;
        quote!(<_ as ::core::borrow::Borrow<#borrowed>>::borrow(&#state.#place))
    });

    // Tokens at the place of the function's name make that the subject of an error about its future.
    let at_name = function.span();
    let mut future = quote_spanned!(at_name=> #scope #function(#(#receiver,)* #input, #(#lent),*));
    if !signature.returns_failure() {
        let result = quote_spanned! {signature.output.span()=>
            let result: ::core::result::Result<(), _> = (#future).await;
            result.map_err(::highmark::Failure::from)
        };
        future = quote_spanned!(at_name=> async move { #result });
    }
    let output = quote_spanned! {at_name=>
        impl ::core::future::Future<Output = ::core::result::Result<(), ::highmark::Failure>>
            + ::core::marker::Send + 'state
    };
    let (types, bounds) = (kept_types(signature), receiver_bounds(signature));
    let input_type = &signature.input;
    quote! {
        #[allow(clippy::all, clippy::pedantic)]
        fn #name<'state>(#state: &'state (#(#types,)*), #input: #input_type) -> #output #bounds {
            #future
        }
    }
}

/// Defines `make`, which joins state, an adapter, a codec and settings into a handler.
fn implementation(kind: Kind) -> TokenStream {
    let (handler, input) = traits(kind);
    quote_spanned! {Span::mixed_site()=>
        use ::core::future::Future;
        use ::core::marker::{PhantomData, Send, Sync};
        use ::core::ops::Fn;
        use ::core::result::Result;
        use ::highmark::{BoxError, Codec, Failure, TopicOptions};

        /// A function whose future borrows from its first argument, which `Fn` alone cannot say.
        trait Call<'a, S: 'a, I> {
            type Future: Future<Output = Result<(), Failure>> + Send;
            fn call_with_state(&self, state: &'a S, input: I) -> Self::Future;
        }

        impl<'a, S: 'a, I, F: Fn(&'a S, I) -> R, R> Call<'a, S, I> for F
        where
            R: Future<Output = Result<(), Failure>> + Send,
        {
            type Future = R;

            #[inline]
            fn call_with_state(&self, state: &'a S, input: I) -> R {
                self(state, input)
            }
        }

        struct Lent<'a, C>(&'a C);

        impl<T, C: Codec<T>> Codec<T> for Lent<'_, C> {
            #[inline]
            fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
                self.0.decode(bytes)
            }

            fn tombstone(&self) -> Result<T, BoxError> {
                self.0.tombstone()
            }
        }

        struct Made<T, S, F, C>(S, F, C, &'static str, TopicOptions, PhantomData<fn(T)>);

        impl<T, S, F, C> #handler for Made<T, S, F, C>
        where
            T: Send + 'static,
            S: Send + Sync + 'static,
            F: for<'a> Call<'a, S, #input<T>> + Send + Sync + 'static,
            C: Codec<T> + 'static,
        {
            type Value = T;

            fn codec(&self) -> impl Codec<T> {
                Lent(&self.2)
            }

            #[inline]
            fn handle(&self, input: #input<T>) -> impl Future<Output = Result<(), Failure>> + Send {
                self.1.call_with_state(&self.0, input)
            }

            fn name(&self) -> &str {
                self.3
            }

            fn options(&self) -> TopicOptions {
                ::core::clone::Clone::clone(&self.4)
            }
        }

        fn make<T, S, F, C>(
            state: S,
            call: F,
            codec: C,
            name: &'static str,
            options: TopicOptions,
        ) -> impl #handler<Value = T>
        where
            T: Send + 'static,
            S: Send + Sync + 'static,
            F: for<'a> Call<'a, S, #input<T>> + Send + Sync + 'static,
            C: Codec<T> + 'static,
        {
            Made(state, call, codec, name, options, PhantomData)
        }
    }
}
