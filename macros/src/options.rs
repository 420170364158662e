//! The options in the attribute's parentheses, each checked as far as its tokens allow.

use std::time::Duration;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::meta::ParseNestedMeta;
use syn::parse::Parser;
use syn::{Error, Expr, Ident, Lit, Result};

use crate::Kind;

const CODECS: &str = "`json`, `text`, `raw`, `protobuf` or `codec = ...`";
const COMMON: &str = "`name`, `timeout`, `options`";
const BATCHING: [&str; 6] = [
    "size",
    "wait",
    "max_bytes",
    "one_per_key",
    "newest_per_key",
    "split",
];

/// Those of `Batching::default`, for when only some of its options are given.
const DEFAULT_SIZE: usize = 100;
const DEFAULT_WAIT: Duration = Duration::from_millis(50);

pub enum Codec {
    /// One of highmark's own, by the name of its type.
    Named(Ident),
    Custom(Box<Expr>),
}

pub struct Options {
    pub codec: Codec,
    pub name: Option<String>,
    /// An expression of type `TopicOptions`.
    pub topic_options: TokenStream,
}

impl Options {
    pub fn parse(kind: Kind, tokens: TokenStream, function: &Ident) -> Result<Self> {
        let mut given = Given::default();
        syn::meta::parser(|option| given.read(kind, &option)).parse2(tokens)?;
        let topic_options = given.topic_options();
        let missing = || {
            let text = format!("give {} a codec: {CODECS}", kind.attribute());
            Error::new(function.span(), text)
        };
        Ok(Self {
            codec: given.codec.ok_or_else(missing)?,
            name: given.name,
            topic_options,
        })
    }
}

#[derive(Default)]
struct Given {
    codec: Option<Codec>,
    name: Option<String>,
    timeout: Option<Duration>,
    options: Option<Expr>,
    batching: Option<Batching>,
}

#[derive(Default)]
struct Batching {
    size: Option<usize>,
    wait: Option<Duration>,
    max_bytes: Option<usize>,
    per_key: Option<Ident>,
    split: Option<bool>,
}

impl Given {
    fn read(&mut self, kind: Kind, meta: &ParseNestedMeta) -> Result<()> {
        let option = Setting {
            word: meta.path.require_ident()?,
            meta,
        };
        let word = option.word.to_string();
        let mut named = |name| {
            let codec = Codec::Named(Ident::new(name, option.flag()?.span()));
            option.fill(&mut self.codec, "the codec", codec)
        };
        match word.as_str() {
            "json" => named("Json"),
            "text" => named("Text"),
            "raw" => named("Raw"),
            "protobuf" => named("Protobuf"),
            "codec" => {
                let codec = Codec::Custom(Box::new(option.value("MyCodec")?));
                option.fill(&mut self.codec, "the codec", codec)
            }
            "name" => option.set(&mut self.name, option.name()?),
            "timeout" => option.set(&mut self.timeout, option.duration(Duration::from_nanos(1))?),
            "options" => option.set(&mut self.options, option.value("TopicOptions::new()")?),
            word if !BATCHING.contains(&word) => Err(option.unknown(kind)),
            _ if kind == Kind::Record => Err(option.error("needs #[batch_handler]")),
            _ => self.batching.get_or_insert_default().read(&option),
        }
    }

    fn topic_options(&self) -> TokenStream {
        let base = match &self.options {
            Some(options) => options.to_token_stream(),
            None => quote!(::highmark::TopicOptions::new()),
        };
        let timeout = self.timeout.map(duration).into_iter();
        let batching = self.batching.iter().map(Batching::expression);
        quote!(::core::convert::identity::<::highmark::TopicOptions>(#base)
            #(.timeout(#timeout))* #(.batching(#batching))*)
    }
}

impl Batching {
    fn read(&mut self, option: &Setting) -> Result<()> {
        match option.word.to_string().as_str() {
            "size" => option.set(&mut self.size, option.count()?),
            "wait" => option.set(&mut self.wait, option.duration(Duration::ZERO)?),
            "max_bytes" => option.set(&mut self.max_bytes, option.count()?),
            "split" => option.set(&mut self.split, option.switch()?),
            _ => option.fill(&mut self.per_key, "the rule for keys", option.flag()?),
        }
    }

    fn expression(&self) -> TokenStream {
        let size = self.size.unwrap_or(DEFAULT_SIZE);
        let wait = duration(self.wait.unwrap_or(DEFAULT_WAIT));
        let max_bytes = self.max_bytes.iter();
        let per_key = self.per_key.iter();
        let split = self.split.iter();
        quote!(::highmark::Batching::new(#size, #wait)
            #(.max_bytes(#max_bytes))* #(.#per_key())* #(.split(#split))*)
    }
}

fn duration(duration: Duration) -> TokenStream {
    let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
    quote!(::core::time::Duration::new(#seconds, #nanos))
}

/// One option, of which the word has been read and the value has not.
struct Setting<'a> {
    word: &'a Ident,
    meta: &'a ParseNestedMeta<'a>,
}

impl Setting<'_> {
    fn error(&self, problem: &str) -> Error {
        self.error_at(self.word, problem)
    }

    fn error_at(&self, tokens: impl ToTokens, problem: &str) -> Error {
        Error::new_spanned(tokens, format!("`{}` {problem}", self.word))
    }

    fn unknown(&self, kind: Kind) -> Error {
        let batching = BATCHING.iter().filter(|_| kind == Kind::Batch);
        let batching = String::from_iter(batching.map(|word| format!(", `{word}`")));
        self.error(&format!(
            "is not an option of {}; it takes {COMMON}{batching} and a codec: {CODECS}",
            kind.attribute()
        ))
    }

    fn set<T>(&self, slot: &mut Option<T>, value: T) -> Result<()> {
        self.fill(slot, &format!("`{}`", self.word), value)
    }

    fn fill<T>(&self, slot: &mut Option<T>, what: &str, value: T) -> Result<()> {
        match slot.replace(value) {
            None => Ok(()),
            Some(_) => Err(Error::new_spanned(
                self.word,
                format!("{what} is given twice; keep one"),
            )),
        }
    }

    fn flag(&self) -> Result<Ident> {
        if self.meta.input.is_empty() || self.meta.input.peek(syn::Token![,]) {
            Ok(self.word.clone())
        } else {
            Err(self.error("takes no value"))
        }
    }

    fn value(&self, example: &str) -> Result<Expr> {
        let missing = format!("needs a value, as in `{} = {example}`", self.word);
        self.meta.value().map_err(|_| self.error(&missing))?.parse()
    }

    /// The value as `read` understands it, which it must find in a literal.
    fn literal<T>(
        &self,
        wanted: &str,
        example: &str,
        read: impl FnOnce(&Lit) -> Option<T>,
    ) -> Result<T> {
        let value = self.value(example)?;
        let mut bare = &value;
        // A value that came through a declarative macro is in an invisible group.
        while let Expr::Group(group) = bare {
            bare = &group.expr;
        }
        match bare {
            Expr::Lit(literal) => read(&literal.lit),
            _ => None,
        }
        .ok_or_else(|| self.error_at(&value, &format!("must be {wanted}, such as {example}")))
    }

    fn name(&self) -> Result<String> {
        self.literal("a string that is not empty", "\"billing\"", |literal| {
            text(literal).filter(|name| !name.is_empty())
        })
    }

    fn duration(&self, least: Duration) -> Result<Duration> {
        let wanted = if least.is_zero() {
            "a duration in quotes, with its unit"
        } else {
            "a duration above 0 in quotes, with its unit"
        };
        self.literal(wanted, "\"500ms\"", |literal| {
            // In lower case, since the parser takes "5M" for five months.
            let duration = humantime::parse_duration(&text(literal)?.to_lowercase()).ok()?;
            (duration >= least).then_some(duration)
        })
    }

    fn count(&self) -> Result<usize> {
        self.literal("a whole number above 0", "100", |literal| match literal {
            Lit::Int(number) => number.base10_parse().ok().filter(|&count| count > 0),
            _ => None,
        })
    }

    fn switch(&self) -> Result<bool> {
        self.literal("a boolean", "false", |literal| match literal {
            Lit::Bool(switch) => Some(switch.value),
            _ => None,
        })
    }
}

fn text(literal: &Lit) -> Option<String> {
    match literal {
        Lit::Str(text) => Some(text.value()),
        _ => None,
    }
}
