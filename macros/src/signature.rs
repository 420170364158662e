//! Checks that a function has the shape of a handler, and picks it apart.
//!
//! Only tokens are seen here, so a type is known by the last word of its path. What that leaves open,
//! the compiler finds in the expansion.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident};
use syn::{
    Error, FnArg, GenericArgument, Ident, ItemFn, Pat, PatType, PathArguments, PathSegment,
    Receiver, ReceiverKind, Result, ReturnType, Safety, Type, parse_quote_spanned,
};

use crate::Kind;

pub struct Signature {
    pub function: ItemFn,
    /// For a method, its `self`.
    pub receiver: Option<State>,
    /// The `Record<T>` or `Batch<T>`.
    pub input: Type,
    /// Its `T`.
    pub value: Type,
    pub state: Vec<State>,
    pub output: Type,
}

/// An argument that the function borrows and the handler keeps.
pub struct State {
    pub name: Ident,
    /// The type behind the reference.
    pub borrowed: Type,
}

impl Signature {
    pub fn parse(kind: Kind, item: TokenStream) -> Result<Self> {
        let function: ItemFn = syn::parse2(item).map_err(|error| {
            let attribute = kind.attribute();
            let text = format!("{attribute} goes on an async function or method with a body");
            Error::new(error.span(), text)
        })?;
        let sig = &function.sig;
        if sig.asyncness.is_none() {
            return refuse(sig.fn_token, "a handler must be async: write `async fn`");
        }
        if let Safety::Unsafe(word) = sig.safety {
            return refuse(word, "a handler cannot be unsafe: the pool calls it");
        }
        if !sig.generics.params.is_empty() {
            return refuse(&sig.generics, GENERIC);
        }

        let receiver = sig.receiver().map(receiver).transpose()?;
        let mut arguments = sig.inputs.iter().filter_map(|argument| match argument {
            FnArg::Typed(argument) => Some(argument),
            FnArg::Receiver(_) => None,
        });
        let Some(first) = arguments.next() else {
            let text = format!("a handler needs an argument of type `{}<T>`", kind.input());
            return Err(Error::new(sig.paren_token.span.join(), text));
        };
        Ok(Self {
            receiver,
            input: (*first.ty).clone(),
            value: value(kind, &first.ty)?.clone(),
            state: arguments.enumerate().map(state).collect::<Result<_>>()?,
            output: output(sig)?.clone(),
            function,
        })
    }

    /// Whether the function's error is a `Failure` already.
    pub fn returns_failure(&self) -> bool {
        let arguments = arguments_of(&self.output, "Result").unwrap_or_default();
        matches!(arguments[..], [_, error] if arguments_of(error, "Failure").is_some())
    }

    pub fn takes_tombstones(&self) -> bool {
        arguments_of(&self.value, "Option").is_some()
    }
}

const GENERIC: &str =
    "a handler cannot be generic: borrow a `&dyn Trait`, or make it a method of a generic type";
const SHARED: &str = "many records run at once, so a handler cannot borrow mutably: take a shared reference, and keep what changes in a lock or an atomic";

fn refuse<T>(tokens: impl ToTokens, text: impl std::fmt::Display) -> Result<T> {
    Err(Error::new_spanned(tokens, text))
}

fn receiver(receiver: &Receiver) -> Result<State> {
    let span = receiver.self_token.span;
    let borrowed = match &receiver.kind {
        ReceiverKind::Reference(_, _, None) => parse_quote_spanned!(span=> Self),
        ReceiverKind::Reference(..) => return refuse(receiver, SHARED),
        ReceiverKind::Typed(_, ty) if matches!(bare(ty), Type::Reference(_)) => borrowed(ty)?,
        _ => {
            let text = "a handler is called for many records: take `&self` or `self: &Arc<Self>`";
            return refuse(receiver, text);
        }
    };
    let name = Ident::new("self", span);
    Ok(State { name, borrowed })
}

fn value(kind: Kind, ty: &Type) -> Result<&Type> {
    let (input, other) = (kind.input(), kind.other());
    match (arguments_of(ty, input).as_deref(), bare(ty)) {
        (Some([value]), _) if matches!(value, Type::ImplTrait(_)) => refuse(value, GENERIC),
        (Some([value]), _) if matches!(value, Type::Reference(_)) => {
            refuse(value, "a decoded value is owned, such as a `String`")
        }
        (Some([value]), _) => Ok(value),
        (_, Type::Reference(to)) if arguments_of(&to.elem, input).is_some() => {
            refuse(ty, format!("take the `{input}` by value: remove the `&`"))
        }
        _ if arguments_of(ty, other.input()).is_some() => refuse(
            ty,
            format!("a `{}` needs {}", other.input(), other.attribute()),
        ),
        _ => refuse(
            ty,
            format!("the first argument must be a `{input}<T>`, where `T` is the decoded value"),
        ),
    }
}

fn state((place, argument): (usize, &PatType)) -> Result<State> {
    let name = match &*argument.pat {
        Pat::Ident(pattern) => pattern.ident.clone(),
        _ => format_ident!("state_{place}", span = Span::mixed_site()),
    };
    let borrowed = borrowed(&argument.ty)?;
    Ok(State { name, borrowed })
}

fn borrowed(ty: &Type) -> Result<Type> {
    match bare(ty) {
        Type::Reference(to) if to.mutability.is_some() => refuse(ty, SHARED),
        Type::Reference(to) => match (bare(&to.elem), &to.lifetime) {
            (Type::ImplTrait(_), _) => refuse(&to.elem, GENERIC),
            (_, Some(lifetime)) if lifetime.ident != "_" => refuse(
                lifetime,
                "state is lent for one attempt: remove the lifetime",
            ),
            (borrowed, _) => Ok(borrowed.clone()),
        },
        _ => refuse(
            ty,
            "the handler keeps its state and lends it to each attempt: take a reference, `&T`",
        ),
    }
}

fn output(sig: &syn::Signature) -> Result<&Type> {
    const TEXT: &str = "a handler must return `Result<(), Failure>`";
    let ReturnType::Type(_, ty) = &sig.output else {
        return Err(Error::new(sig.ident.span(), TEXT));
    };
    let is_unit = |ty| matches!(bare(ty), Type::Tuple(tuple) if tuple.elems.is_empty());
    match arguments_of(ty, "Result").as_deref() {
        Some([success, ..]) if !is_unit(success) => Err(Error::new_spanned(
            success,
            format!("{TEXT}: nothing receives a value"),
        )),
        // An alias such as `HandlerResult` will do too.
        _ if last_word(ty).is_some_and(|it| it.ident.to_string().ends_with("Result")) => Ok(ty),
        _ => refuse(ty, TEXT),
    }
}

/// The type arguments of `ty`, if it is called `name`.
fn arguments_of<'a>(ty: &'a Type, name: &str) -> Option<Vec<&'a Type>> {
    let last = last_word(ty).filter(|it| it.ident == name)?;
    let PathArguments::AngleBracketed(arguments) = &last.arguments else {
        return Some(Vec::new());
    };
    let types = arguments.args.iter().filter_map(|argument| match argument {
        GenericArgument::Type(ty) => Some(bare(ty)),
        _ => None,
    });
    Some(types.collect())
}

fn last_word(ty: &Type) -> Option<&PathSegment> {
    match bare(ty) {
        Type::Path(path) => path.path.segments.last(),
        _ => None,
    }
}

/// Looks through parentheses, and the invisible groups of declarative macros.
fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Paren(inner) => bare(&inner.elem),
        Type::Group(inner) => bare(&inner.elem),
        _ => ty,
    }
}
