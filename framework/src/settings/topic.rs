//! Settings that can differ from topic to topic.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::batching::Batching;
use super::breaker::Breaker;
use super::dead_letters::DeadLetters;
use super::rate::Rate;
use super::retry::Retry;
use crate::vocabulary::error::ConfigError;
use crate::vocabulary::record::RawRecord;

/// Says which tenant a record belongs to.
pub(crate) type TenantOf = Arc<dyn Fn(&RawRecord) -> Option<Vec<u8>> + Send + Sync>;

/// Settings for one topic, or for each topic that a pattern matches.
///
/// What is not set here comes from the handler's own [`options`](crate::Handler::options), and then
/// from the pool's builder.
///
/// ```
/// use highmark::{Kafka, Pool, Rate, TopicOptions};
/// # let bill = highmark::handler_fn(highmark::Text, |_: highmark::Record<String>| async { Ok(()) });
///
/// let options = TopicOptions::new()
///     .key_rate_limit(Rate::per_minute(10))
///     .dead_letter("orders.dlq");
/// let pool = Pool::builder(Kafka::new("localhost:9092", "billing"))
///     .topic_with("orders", bill, options)
///     .build()?;
/// # Ok::<(), highmark::ConfigError>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct TopicOptions {
    pub(crate) retry: Option<Retry>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) dead_letters: Option<DeadLetters>,
    pub(crate) breaker: Option<Breaker>,
    pub(crate) batching: Option<Batching>,
    pub(crate) rate_limit: Option<Rate>,
    pub(crate) key_rate_limit: Option<(Rate, Option<TenantOf>)>,
}

impl TopicOptions {
    /// Sets nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// When a failed record runs again, and how often.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.retry = Some(retry);
        self
    }

    /// Cancels an attempt that runs this long. It counts as a retryable failure.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Where records go that have failed for good.
    pub fn dead_letter(mut self, dead_letters: impl Into<DeadLetters>) -> Self {
        self.dead_letters = Some(dead_letters.into());
        self
    }

    /// The circuit breaker.
    pub fn breaker(mut self, breaker: Breaker) -> Self {
        self.breaker = Some(breaker);
        self
    }

    /// How records are gathered. It needs a batch handler.
    pub fn batching(mut self, batching: Batching) -> Self {
        self.batching = Some(batching);
        self
    }

    /// Limits the topic's handler calls. A batch is one call.
    pub fn rate_limit(mut self, rate: Rate) -> Self {
        self.rate_limit = Some(rate);
        self
    }

    /// Limits the attempts of each key. Records without a key are not limited. It replaces a tenant limit.
    pub fn key_rate_limit(mut self, rate: Rate) -> Self {
        self.key_rate_limit = Some((rate, None));
        self
    }

    /// Limits the attempts of each tenant, as named by `tenant`. Records for which it gives `None` are
    /// not limited. It replaces a key limit.
    pub fn tenant_rate_limit(
        mut self,
        rate: Rate,
        tenant: impl Fn(&RawRecord) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        self.key_rate_limit = Some((rate, Some(Arc::new(tenant))));
        self
    }

    /// Takes from `defaults` whatever is not set.
    pub(crate) fn or(self, defaults: Self) -> Self {
        Self {
            retry: self.retry.or(defaults.retry),
            timeout: self.timeout.or(defaults.timeout),
            dead_letters: self.dead_letters.or(defaults.dead_letters),
            breaker: self.breaker.or(defaults.breaker),
            batching: self.batching.or(defaults.batching),
            rate_limit: self.rate_limit.or(defaults.rate_limit),
            key_rate_limit: self.key_rate_limit.or(defaults.key_rate_limit),
        }
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        self.retry.iter().try_for_each(Retry::check)?;
        self.timeout
            .iter()
            .try_for_each(|&timeout| ConfigError::unless_positive("timeout", timeout))?;
        self.dead_letters.iter().try_for_each(DeadLetters::check)?;
        self.breaker.iter().try_for_each(Breaker::check)?;
        self.batching.iter().try_for_each(Batching::check)?;
        self.rate_limit
            .iter()
            .try_for_each(|rate| rate.check("rate_limit"))?;
        self.key_rate_limit
            .iter()
            .try_for_each(|(rate, _)| rate.check("key_rate_limit"))
    }
}

impl fmt::Debug for TopicOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key_rate_limit = self.key_rate_limit.as_ref().map(|(rate, _)| rate);
        f.debug_struct("TopicOptions")
            .field("retry", &self.retry)
            .field("timeout", &self.timeout)
            .field("dead_letter", &self.dead_letters)
            .field("breaker", &self.breaker)
            .field("batching", &self.batching)
            .field("rate_limit", &self.rate_limit)
            .field("key_rate_limit", &key_rate_limit)
            .finish()
    }
}
