//! What users implement: a handler of single records or of batches, as a type, a closure or a stream.

pub(crate) mod deliveries;

use std::any::type_name;
use std::marker::PhantomData;

use crate::settings::topic::TopicOptions;
use crate::vocabulary::batch::Batch;
use crate::vocabulary::codec::{Codec, Lent};
use crate::vocabulary::failure::Failure;
use crate::vocabulary::record::Record;

/// Handles one record at a time. The pool calls it for many records at once.
///
/// `Ok` means that the record's effect is durable: the pool may then commit past it. The future may
/// be dropped at any `.await`, at a timeout or a drain deadline, and must not block its thread.
///
/// ```
/// use highmark::{Codec, Failure, Handler, Record, Text};
///
/// struct Greet;
///
/// impl Handler for Greet {
///     type Value = String;
///
///     fn codec(&self) -> impl Codec<String> {
///         Text
///     }
///
///     async fn handle(&self, name: Record<String>) -> Result<(), Failure> {
///         println!("hello, {}", name.value());
///         Ok(())
///     }
/// }
/// ```
pub trait Handler: Send + Sync + 'static {
    /// What a record's value decodes to.
    type Value: Send + 'static;

    /// Decodes the values. It is asked for once per record, so it should be cheap to make.
    fn codec(&self) -> impl Codec<Self::Value>;

    /// Makes one attempt at a record.
    fn handle(
        &self,
        record: Record<Self::Value>,
    ) -> impl Future<Output = Result<(), Failure>> + Send;

    /// The handler's name in logs and in the pool's status.
    fn name(&self) -> &str {
        type_name::<Self>()
    }

    /// Settings that belong to the handler. They override the pool's, and `topic_with` overrides them.
    fn options(&self) -> TopicOptions {
        TopicOptions::new()
    }
}

/// Handles a [`Batch`] of records in one call. In all else it is like [`Handler`].
pub trait BatchHandler: Send + Sync + 'static {
    /// What a record's value decodes to.
    type Value: Send + 'static;

    /// Decodes the values. It is asked for once per batch.
    fn codec(&self) -> impl Codec<Self::Value>;

    /// Makes one attempt at a batch. The result stands for each record that was not [failed](Batch::fail) alone.
    fn handle(&self, batch: Batch<Self::Value>)
    -> impl Future<Output = Result<(), Failure>> + Send;

    /// The handler's name in logs and in the pool's status.
    fn name(&self) -> &str {
        type_name::<Self>()
    }

    /// Settings that belong to the handler. They override the pool's, and `topic_with` overrides them.
    fn options(&self) -> TopicOptions {
        TopicOptions::new()
    }
}

/// Makes a [`Handler`] of a codec and an async function.
///
/// ```
/// use highmark::{Record, Text, handler_fn};
///
/// let handler = handler_fn(Text, |line: Record<String>| async move {
///     println!("{}", line.value());
///     Ok(())
/// });
/// ```
pub fn handler_fn<T, C, F, Fut>(codec: C, call: F) -> impl Handler<Value = T>
where
    T: Send + 'static,
    C: Codec<T> + 'static,
    F: Fn(Record<T>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), Failure>> + Send,
{
    Closure {
        codec,
        call,
        value: PhantomData,
    }
}

/// Makes a [`BatchHandler`] of a codec and an async function.
///
/// ```
/// use highmark::{Batch, Text, batch_handler_fn};
///
/// let handler = batch_handler_fn(Text, |lines: Batch<String>| async move {
///     println!("{} lines", lines.len());
///     Ok(())
/// });
/// ```
pub fn batch_handler_fn<T, C, F, Fut>(codec: C, call: F) -> impl BatchHandler<Value = T>
where
    T: Send + 'static,
    C: Codec<T> + 'static,
    F: Fn(Batch<T>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), Failure>> + Send,
{
    Closure {
        codec,
        call,
        value: PhantomData,
    }
}

struct Closure<T, C, F> {
    codec: C,
    call: F,
    value: PhantomData<fn(T)>,
}

macro_rules! closure_as {
    ($handler:ident, $input:ident) => {
        impl<T, C, F, Fut> $handler for Closure<T, C, F>
        where
            T: Send + 'static,
            C: Codec<T> + 'static,
            F: Fn($input<T>) -> Fut + Send + Sync + 'static,
            Fut: Future<Output = Result<(), Failure>> + Send,
        {
            type Value = T;

            fn codec(&self) -> impl Codec<T> {
                Lent(&self.codec)
            }

            fn handle(&self, input: $input<T>) -> impl Future<Output = Result<(), Failure>> + Send {
                (self.call)(input)
            }

            fn name(&self) -> &str {
                type_name::<F>()
            }
        }
    };
}

closure_as!(Handler, Record);
closure_as!(BatchHandler, Batch);
