//! Gathers concurrent calls for one item each into one downstream call for many.
//!
//! Callers queue their items for one worker task, which owns the downstream service. No caller drives
//! anything that another depends on, so any of them may be cancelled at any time.

use crate::vocabulary::display::debug_as_name;

mod builder;
mod call;
#[cfg(test)]
mod tests;
mod worker;

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

pub use builder::CoalescerBuilder;

/// Turns many concurrent [`call`](Self::call)s into few downstream calls. Clones share those calls.
///
/// It gives handlers that take one record at a time the gain of batching, for lookups and other bulk
/// calls. The downstream function gets a list of items, and answers with one result for each, in the
/// same order. If items can fail alone, make `O` a `Result`.
///
/// ```
/// use highmark::{BoxError, Coalescer};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), BoxError> {
/// let lengths = Coalescer::builder().build_fn(|words: Vec<&str>| async move {
///     Ok::<_, BoxError>(words.iter().map(|word| word.len()).collect())
/// })?;
///
/// let both = tokio::try_join!(lengths.call("one"), lengths.call("three"))?;
/// assert_eq!(both, (3, 5));
/// # Ok(())
/// # }
/// ```
pub struct Coalescer<I, O> {
    shared: Arc<Shared<I, O>>,
}

debug_as_name!(Coalescer<I, O>);

struct Shared<I, O> {
    requests: mpsc::Sender<Request<I, O>>,
    /// Started by the first call, so that a coalescer can be built outside a runtime.
    worker: Mutex<Option<BoxFuture<'static, ()>>>,
}

struct Request<I, O> {
    item: I,
    made: Instant,
    reply: Reply<O>,
}

type Reply<O> = oneshot::Sender<Result<O, CoalesceError>>;

impl<I, O> Coalescer<I, O> {
    /// Starts with the defaults: 100 items or 10 ms, and 16 downstream calls at once.
    pub fn builder() -> CoalescerBuilder<I, O> {
        CoalescerBuilder::new()
    }

    /// Sends `item` downstream along with those of other callers, and gives its own result.
    ///
    /// Dropping the future harms no other caller. The item is left out if it has not been sent yet,
    /// and a downstream call is dropped once all of its callers are gone.
    ///
    /// # Panics
    ///
    /// If the first call is made outside a tokio runtime.
    pub async fn call(&self, item: I) -> Result<O, CoalesceError> {
        if let Some(worker) = self.shared.worker.lock().take() {
            tokio::spawn(worker);
        }
        let (reply, result) = oneshot::channel();
        let made = Instant::now();
        let sent = self.shared.requests.send(Request { item, made, reply });
        sent.await.map_err(|_| CoalesceError::Stopped)?;
        result.await.map_err(|_| CoalesceError::Stopped)?
    }
}

impl<I, O> Clone for Coalescer<I, O> {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
        }
    }
}

/// Why a [`Coalescer`] has no result for an item. Every caller of one downstream call gets the same.
///
/// In a handler, `?` makes it a failure that is retried. If the downstream error came from
/// [`Failure::into_error`](crate::Failure::into_error), it keeps that failure's class.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum CoalesceError {
    /// The downstream call returned this error.
    Failed(Arc<dyn Error + Send + Sync>),
    /// The downstream call did not return one result for each item.
    #[non_exhaustive]
    WrongLength {
        /// How many items it was given.
        items: usize,
        /// How many results it returned.
        results: usize,
    },
    /// The downstream call panicked, with this message.
    Panicked(Arc<str>),
    /// The runtime of the coalescer's first call has shut down.
    Stopped,
}

impl fmt::Display for CoalesceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(_) => f.write_str("the coalesced call failed"),
            Self::WrongLength { items, results } => write!(
                f,
                "the coalesced call returned {results} results for {items} items; return one for each item, in their order"
            ),
            Self::Panicked(text) => write!(f, "the coalesced call panicked: {text}"),
            Self::Stopped => f.write_str(
                "the coalescer has stopped; use it only while the runtime of its first call runs",
            ),
        }
    }
}

impl Error for CoalesceError {
    // Derived code would give the `Arc`, and hide the error's own type from a downcast.
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Failed(error) => Some(&**error),
            _ => None,
        }
    }
}
