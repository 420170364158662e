//! A coalescer's settings.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tower::Service;

use super::call::Merge;
use super::worker::Worker;
use super::{Coalescer, Shared};
use crate::vocabulary::error::ConfigError;
use crate::vocabulary::failure::BoxError;

/// Builds a [`Coalescer`].
#[must_use]
pub struct CoalescerBuilder<I, O> {
    size: usize,
    wait: Duration,
    max_in_flight: usize,
    merge: Option<Merge<I, O>>,
}

impl<I, O> CoalescerBuilder<I, O> {
    pub(super) fn new() -> Self {
        Self {
            size: 100,
            wait: Duration::from_millis(10),
            max_in_flight: 16,
            merge: None,
        }
    }

    /// Makes a downstream call as soon as it has this many callers.
    pub fn size(mut self, size: usize) -> Self {
        self.size = size;
        self
    }

    /// Makes a downstream call this long after its first caller came, however few it has.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = wait;
        self
    }

    /// The most downstream calls at once. At the limit callers wait, and the next call fills meanwhile.
    pub fn max_in_flight(mut self, calls: usize) -> Self {
        self.max_in_flight = calls;
        self
    }

    /// Sends equal items of one downstream call only once, and gives each caller a clone of the result.
    /// Nothing is cached from call to call.
    pub fn merge_equal(mut self) -> Self
    where
        I: Eq + Hash,
        O: Clone,
    {
        self.merge = Some(Merge::equal());
        self
    }
}

impl<I: Send + 'static, O: Send + 'static> CoalescerBuilder<I, O> {
    /// Wraps an async function that returns one result for each item, in their order.
    pub fn build_fn<F, Fut, E>(self, call: F) -> Result<Coalescer<I, O>, ConfigError>
    where
        F: FnMut(Vec<I>) -> Fut + Send + 'static,
        Fut: Future<Output = Result<Vec<O>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.build(tower::service_fn(call))
    }

    /// Wraps a service that returns one result for each item, in their order.
    ///
    /// The service is never cloned, and is asked whether it is ready only when a call is due. An error
    /// from `poll_ready` fails that call's callers, and the service is asked again for the next.
    pub fn build<S>(self, service: S) -> Result<Coalescer<I, O>, ConfigError>
    where
        S: Service<Vec<I>, Response = Vec<O>> + Send + 'static,
        S::Future: Send + 'static,
        S::Error: Into<BoxError>,
    {
        ConfigError::unless_positive("coalescer size", self.size)?;
        ConfigError::unless_positive("coalescer max_in_flight", self.max_in_flight)?;
        let (requests, queue) = mpsc::channel(self.size.min(Semaphore::MAX_PERMITS));
        let slots = Semaphore::new(self.max_in_flight.min(Semaphore::MAX_PERMITS));
        let worker = Worker {
            queue,
            slots: Arc::new(slots),
            size: self.size,
            wait: self.wait,
            merge: self.merge,
            service,
        };
        let worker = Mutex::new(Some(Box::pin(worker.run()) as _));
        let shared = Arc::new(Shared { requests, worker });
        Ok(Coalescer { shared })
    }
}

impl<I, O> fmt::Debug for CoalescerBuilder<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CoalescerBuilder")
            .field("size", &self.size)
            .field("wait", &self.wait)
            .field("max_in_flight", &self.max_in_flight)
            .field("merge_equal", &self.merge.is_some())
            .finish()
    }
}
