//! The attribute macros of highmark. Use them through the `highmark` crate, which documents them.
//!
//! `options` reads the attribute, `signature` checks the function, and `expand` writes the handler.
//! A mistake that can be seen in the tokens is reported here, at the user's own token.

#![warn(missing_docs)]

mod expand;
mod options;
mod signature;

use proc_macro::TokenStream;

use options::Options;
use signature::Signature;

/// Which of the two attributes is being expanded.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Record,
    Batch,
}

impl Kind {
    fn attribute(self) -> &'static str {
        match self {
            Self::Record => "#[handler]",
            Self::Batch => "#[batch_handler]",
        }
    }

    /// The name of the type that the function takes.
    fn input(self) -> &'static str {
        match self {
            Self::Record => "Record",
            Self::Batch => "Batch",
        }
    }

    fn other(self) -> Self {
        match self {
            Self::Record => Self::Batch,
            Self::Batch => Self::Record,
        }
    }
}

/// The first argument is the record, and the rest are borrowed state. The new function has the same
/// name, visibility and documentation, and takes the state to keep: for a `&T`, anything that
/// [borrows](std::borrow::Borrow) as `T`, such as a `T` or an `Arc<T>`. A method that takes `&self`
/// becomes one that takes `self`, and `self: &Arc<Self>` becomes `self: Arc<Self>`.
///
/// The function returns `Result<(), Failure>`, or a result with any other error, which is retried.
///
/// | Option | Meaning |
/// |---|---|
/// | `json`, `text`, `raw`, `protobuf` or `codec = EXPRESSION` | How values are decoded. One is required. |
/// | `name = "billing"` | The name in logs and status. By default, the function's. |
/// | `timeout = "5s"` | Cancels an attempt that runs this long. |
/// | `options = EXPRESSION` | A `TopicOptions` with any other settings. |
#[proc_macro_attribute]
pub fn handler(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute(Kind::Record, options, item)
}

/// It works like [`handler`](macro@handler) and takes the same options, and those of `Batching`:
///
/// | Option | Meaning |
/// |---|---|
/// | `size = 100` | Closes a batch at this many records. |
/// | `wait = "50ms"` | Closes a batch this long after its first record. |
/// | `max_bytes = 1_000_000` | Closes a batch before its keys and values pass this size. |
/// | `one_per_key` or `newest_per_key` | Limits what a batch holds of each key. |
/// | `split = false` | Does not halve a batch that keeps failing. |
#[proc_macro_attribute]
pub fn batch_handler(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute(Kind::Batch, options, item)
}

fn attribute(kind: Kind, options: TokenStream, mut item: TokenStream) -> TokenStream {
    let expanded = Signature::parse(kind, item.clone().into()).and_then(|signature| {
        let options = Options::parse(kind, options.into(), &signature.function.sig.ident)?;
        Ok(expand::handler(kind, &options, &signature))
    });
    expanded.map(Into::into).unwrap_or_else(|error| {
        // The item stays, so that its imports are still used and editors still understand it.
        item.extend(TokenStream::from(error.into_compile_error()));
        item
    })
}
