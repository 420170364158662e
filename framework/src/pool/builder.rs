//! A pool's settings, each with its default and its documentation.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tower::{Layer, Service};

use crate::kafka::properties::Kafka;
use crate::layers::endpoint::{Endpoint, Routed};
use crate::layers::pool::{Call, CallService, wrap};
use crate::runtime::shared::Lanes;
use crate::settings::breaker::Breaker;
use crate::settings::budget::{Budget, Load};
use crate::settings::dead_letters::DeadLetters;
use crate::settings::extent::{Extent, Stop};
use crate::settings::pool::{Mode, OutOfRange, Overrun, Skips};
use crate::settings::rate::Rate;
use crate::settings::retry::Retry;
use crate::settings::subscription::Topics;
use crate::settings::topic::TopicOptions;
use crate::vocabulary::failure::BoxError;
use crate::vocabulary::hooks::Hooks;
use crate::vocabulary::partition::TopicPartition;

/// Describes a [`Pool`](crate::Pool). Nothing is checked until [`build`](Self::build).
///
/// Only a topic is required.
///
/// ```
/// use std::time::Duration;
/// use highmark::{Kafka, Mode, Pool, Rate, Retry};
/// # let bill = highmark::handler_fn(highmark::Text, |_: highmark::Record<String>| async { Ok(()) });
///
/// let pool = Pool::builder(Kafka::new("localhost:9092", "billing"))
///     .topic("orders", bill)
///     .mode(Mode::KeyOrdered)
///     .concurrency(1_000)
///     .rate_limit(Rate::per_second(5_000))
///     .timeout(Duration::from_secs(10))
///     .retry(Retry::new().attempts(8))
///     .dead_letter("orders.dlq")
///     .build()?;
/// # Ok::<(), highmark::ConfigError>(())
/// ```
#[must_use = "a builder does nothing until it is built"]
pub struct Builder {
    pub(super) kafka: Kafka,
    pub(super) topics: Vec<(Topics, Routed)>,
    #[cfg(feature = "config")]
    pub(super) topic_changes: Vec<super::config::TopicChange>,
    pub(super) defaults: TopicOptions,
    pub(super) extent: Extent,
    pub(super) mode: Mode,
    pub(super) concurrency: usize,
    pub(super) adaptive: bool,
    pub(super) budget: Budget,
    pub(super) commit_interval: Option<Duration>,
    pub(super) drain_deadline: Option<Duration>,
    pub(super) overrun: Overrun,
    pub(super) out_of_range: OutOfRange,
    pub(super) skips: Skips,
    #[cfg(feature = "metrics")]
    pub(super) exposure: super::metrics::Wanted,
    pub(super) rate_limit: Option<Rate>,
    pub(super) layers: Option<CallService>,
    pub(super) hooks: Option<Arc<dyn Hooks>>,
    pub(super) hook_timeout: Duration,
    pub(super) leave_for_good: bool,
    pub(super) lanes: Arc<Lanes>,
}

impl Builder {
    pub(super) fn new(kafka: Kafka) -> Self {
        Self {
            kafka,
            topics: Vec::new(),
            #[cfg(feature = "config")]
            topic_changes: Vec::new(),
            defaults: TopicOptions::new(),
            extent: Extent::default(),
            mode: Mode::default(),
            concurrency: 256,
            adaptive: false,
            budget: Budget::DEFAULT,
            commit_interval: None,
            drain_deadline: None,
            overrun: Overrun::default(),
            out_of_range: OutOfRange::default(),
            skips: Skips::new(),
            #[cfg(feature = "metrics")]
            exposure: Default::default(),
            rate_limit: None,
            layers: None,
            hooks: None,
            hook_timeout: Duration::from_secs(10),
            leave_for_good: false,
            lanes: Arc::default(),
        }
    }

    /// Reads a topic, or [all that match a pattern](Topics::matching), with a handler.
    pub fn topic<In>(self, topics: impl Into<Topics>, handler: impl Endpoint<In>) -> Self {
        self.topic_with(topics, handler, TopicOptions::new())
    }

    /// Like [`topic`](Self::topic), with settings that override the handler's and the pool's.
    pub fn topic_with<In>(
        mut self,
        topics: impl Into<Topics>,
        handler: impl Endpoint<In>,
        options: TopicOptions,
    ) -> Self {
        let routed = handler.into_route(&self.lanes.clone().into());
        self.topics.push((
            topics.into(),
            Routed {
                options: options.or(routed.options),
                ..routed
            },
        ));
        self
    }

    /// Shuts down once the group has committed every partition up to `stop`. No record past it is handled
    /// or committed, so a later run goes on from there.
    pub fn stop_at(mut self, stop: Stop) -> Self {
        self.extent.stop = Some(stop);
        self
    }

    /// Makes a backfill: the pool handles exactly the records whose timestamps are in `times`, and then
    /// stops. It commits past all others, so give it a group of its own.
    ///
    /// Timestamps need not be in order, so it reads on to the log's present end, unless it is given a
    /// [`lateness`](Self::lateness).
    pub fn between(mut self, times: Range<SystemTime>) -> Self {
        self.extent.between = Some(times);
        self
    }

    /// Ends a [backfill](Self::between)'s search for late records at each partition's first record that is
    /// this much past the backfill's end.
    pub fn lateness(mut self, lateness: Duration) -> Self {
        self.extent.lateness = Some(lateness);
        self
    }

    /// Which records may run together. The default is [`Mode::PartitionOrdered`].
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = mode;
        self
    }

    /// The most handler calls at once, over all topics. A batch is one call. The default is 256.
    pub fn concurrency(mut self, calls: usize) -> Self {
        (self.concurrency, self.adaptive) = (calls, false);
        self
    }

    /// Finds the concurrency that the downstream can take, up to `ceiling`, from its latency and its
    /// failures, and follows it as it changes.
    pub fn adaptive_concurrency(mut self, ceiling: usize) -> Self {
        (self.concurrency, self.adaptive) = (ceiling, true);
        self
    }

    /// The most records and bytes that the pool holds, give or take one fetch, the client's prefetch
    /// included. Running records come out of half of it. The default is 100,000 records and 64 MiB.
    pub fn buffer(mut self, records: usize, bytes: usize) -> Self {
        self.budget = Budget(Load { records, bytes });
        self
    }

    /// How often progress is committed, and so how much of it a crash repeats. The default is 1 s.
    ///
    /// `build()` refuses an interval above a third of the session timeout, or above 60 s.
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.commit_interval = Some(interval);
        self
    }

    /// How long a hand-over or a shutdown waits for running records before it cancels them. The default
    /// is the smaller of 25 s and 80% of `max.poll.interval.ms`.
    pub fn drain_deadline(mut self, deadline: Duration) -> Self {
        self.drain_deadline = Some(deadline);
        self
    }

    /// What to do about an attempt that runs longer than `max.poll.interval.ms`. The default is to report it.
    pub fn on_overrun(mut self, overrun: Overrun) -> Self {
        self.overrun = overrun;
        self
    }

    /// Finishes one record without handing it to the handler, and logs that. It is for a record that stops
    /// every member that inherits it. Call it once for each such record.
    pub fn skip(mut self, topic: &str, partition: i32, offset: i64) -> Self {
        let partition = TopicPartition::new(topic, partition);
        self.skips.entry(partition).or_default().insert(offset);
        self
    }

    /// What to do when the offset to read is no longer in the log. The default is to report it and go on.
    pub fn on_out_of_range(mut self, policy: OutOfRange) -> Self {
        self.out_of_range = policy;
        self
    }

    /// When a failed record runs again, and how often, for topics that do not say.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.defaults = self.defaults.retry(retry);
        self
    }

    /// Cancels and retries an attempt that runs this long, for topics that do not say. By default none is.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.defaults = self.defaults.timeout(timeout);
        self
    }

    /// Where records go that have failed for good, for topics that do not say. Without it, such a record
    /// stops the pool, and retryable failures are retried for ever.
    pub fn dead_letter(mut self, dead_letters: impl Into<DeadLetters>) -> Self {
        self.defaults = self.defaults.dead_letter(dead_letters);
        self
    }

    /// The circuit breaker of each topic that does not say.
    pub fn breaker(mut self, breaker: Breaker) -> Self {
        self.defaults = self.defaults.breaker(breaker);
        self
    }

    /// Limits the handler calls of all topics together, in this process. A batch is one call.
    pub fn rate_limit(mut self, rate: Rate) -> Self {
        self.rate_limit = Some(rate);
        self
    }

    /// Wraps the calls of all topics in one tower layer, outside each handler's own. That includes the
    /// calls of a fallback. A later layer goes around an earlier one.
    pub fn layer<L>(mut self, layer: L) -> Self
    where
        L: Layer<
                CallService,
                Service: Service<Call, Error: Into<BoxError>, Future: Send + 'static>
                             + Send
                             + 'static,
            >,
    {
        self.layers = Some(wrap(self.layers, layer));
        self
    }

    /// Callbacks for the pool's start, its rebalances and its shutdown. A later call replaces them.
    pub fn hooks(mut self, hooks: impl Hooks) -> Self {
        self.hooks = Some(Arc::new(hooks));
        self
    }

    /// How long one hook may run before it is dropped. The default is 10 s.
    pub fn hook_timeout(mut self, timeout: Duration) -> Self {
        self.hook_timeout = timeout;
        self
    }

    /// Whether a static member leaves the group at every shutdown. By default its partitions wait for it
    /// until its session times out. Under KIP-848 the client cannot leave for good.
    pub fn leave_for_good(mut self, leave: bool) -> Self {
        self.leave_for_good = leave;
        self
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topics = Vec::from_iter(self.topics.iter().map(|(topics, _)| topics.label()));
        f.debug_struct("Builder")
            .field("kafka", &self.kafka)
            .field("topics", &topics)
            .field("mode", &self.mode)
            .field("concurrency", &self.concurrency)
            .field("defaults", &self.defaults)
            .finish_non_exhaustive()
    }
}
