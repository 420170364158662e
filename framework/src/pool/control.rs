//! The handle that steers a running pool.

use std::sync::Arc;
use std::time::Duration;

use crate::client::Connector;
use crate::engine::{Engine, Verdict};
use crate::runtime::shared::Shared;
use crate::settings::pool::Scope;
use crate::settings::rate::Rate;
use crate::settings::subscription::Subscription;
use crate::vocabulary::diagnosis::{Diagnosis, Health};
use crate::vocabulary::display::debug_as_name;
use crate::vocabulary::error::{ConfigError, ControlError};
use crate::vocabulary::partition::TopicPartition;
use crate::vocabulary::status::Status;

/// How long a probe or a scrape waits for the engine's lock, which is otherwise held for microseconds.
pub(super) const LOCK_PATIENCE: Duration = Duration::from_secs(2);

/// Watches and steers a pool, from any thread. Each change is logged, each but a rewind returns at once,
/// and none but a shutdown causes a rebalance.
///
/// [`Pool::control`](crate::Pool::control) makes one. It acts on this member only, not on the whole group.
///
/// ```
/// use highmark::{Kafka, Pool, Rate};
/// # let bill = highmark::handler_fn(highmark::Text, |_: highmark::Record<String>| async { Ok(()) });
///
/// let pool = Pool::builder(Kafka::new("localhost:9092", "billing"))
///     .topic("orders", bill)
///     .build()?;
/// let control = pool.control();
///
/// control.pause(("orders", 3))?;
/// control.set_rate_limit(Some(Rate::per_second(200)))?;
/// control.set_concurrency(50)?;
/// assert_eq!(control.status().concurrency, 50);
/// # Ok::<(), highmark::BoxError>(())
/// ```
#[derive(Clone)]
pub struct Control {
    pub(super) shared: Arc<Shared>,
    pub(super) connector: Arc<dyn Connector>,
    pub(super) subscription: Arc<Subscription>,
}

debug_as_name!(Control);

impl Control {
    /// Starts a graceful shutdown.
    pub fn shutdown(&self) {
        self.shared.with(|engine| engine.shut_down(false));
    }

    /// Starts a graceful shutdown after which even a static member has left the group, as at a scale-down.
    pub fn shutdown_for_good(&self) {
        self.shared.with(|engine| engine.shut_down(true));
    }

    /// Shuts down without waiting for running records. What has finished is still committed.
    pub fn shutdown_now(&self) {
        self.shared.with(Engine::shut_down_now);
    }

    /// Stops starting records of the pool, a topic or a partition. Running ones finish. The pause outlasts
    /// rebalances, and also holds for partitions that are assigned later. A topic that the pool does not
    /// subscribe to is an error.
    pub fn pause(&self, scope: impl Into<Scope>) -> Result<(), ControlError> {
        let scope = self.subscribed(scope.into())?;
        self.shared.with(|engine| engine.pause(scope));
        Ok(())
    }

    /// Lifts the pause of the same scope. For the pool or a topic, it also resets the
    /// [flood limit](crate::DeadLetters::flood_limit), so that the records that wait for it run again.
    pub fn resume(&self, scope: impl Into<Scope>) -> Result<(), ControlError> {
        let scope = self.subscribed(scope.into())?;
        self.shared.with(|engine| engine.resume(&scope));
        Ok(())
    }

    /// Changes the limit on handler calls, or an adaptive pool's ceiling. Running calls finish.
    pub fn set_concurrency(&self, calls: usize) -> Result<(), ControlError> {
        ConfigError::unless_positive("concurrency", calls)?;
        self.shared.with(|engine| engine.set_concurrency(calls));
        Ok(())
    }

    /// Changes or removes the pool's rate limit.
    pub fn set_rate_limit(&self, rate: Option<Rate>) -> Result<(), ControlError> {
        check("rate_limit", rate)?;
        self.shared.with(|engine| engine.set_rate_limit(rate));
        Ok(())
    }

    /// Changes or removes a topic's rate limit.
    pub fn set_topic_rate_limit(
        &self,
        topic: &str,
        rate: Option<Rate>,
    ) -> Result<(), ControlError> {
        check("rate_limit", rate)?;
        self.shared
            .with(|engine| engine.set_topic_rate_limit(topic, rate))
    }

    /// Changes or removes a topic's rate limit per key, or per tenant if it was built with tenants.
    pub fn set_key_rate_limit(&self, topic: &str, rate: Option<Rate>) -> Result<(), ControlError> {
        check("key_rate_limit", rate)?;
        self.shared
            .with(|engine| engine.set_key_rate_limit(topic, rate))
    }

    /// Finishes one record without handling it. A running attempt is cancelled first.
    pub fn skip(&self, topic: &str, partition: i32, offset: i64) -> Result<(), ControlError> {
        self.shared.with(|engine| {
            engine.set_verdict(TopicPartition::new(topic, partition), offset, Verdict::Skip)
        })
    }

    /// Makes a dead letter of one record. A running attempt is cancelled first.
    pub fn dead_letter(
        &self,
        topic: &str,
        partition: i32,
        offset: i64,
    ) -> Result<(), ControlError> {
        self.shared.with(|engine| {
            engine.set_verdict(
                TopicPartition::new(topic, partition),
                offset,
                Verdict::DeadLetter,
            )
        })
    }

    /// A snapshot of the pool.
    pub fn status(&self) -> Status {
        self.shared.with(|engine| engine.status())
    }

    /// How far behind the pool is, why, and what would help.
    pub fn diagnosis(&self) -> Diagnosis {
        self.shared.with(|engine| {
            engine.watch();
            engine.diagnosis()
        })
    }

    /// Where the pool is in its life, for liveness and readiness probes.
    pub fn health(&self) -> Health {
        let health = self.shared.inspect(LOCK_PATIENCE, Engine::health);
        health.unwrap_or(Health::Hung)
    }

    /// Refuses a misspelt topic, whose pause would leave the real one running.
    fn subscribed(&self, scope: Scope) -> Result<Scope, ControlError> {
        let topic = match &scope {
            Scope::Pool => return Ok(scope),
            Scope::Topic(topic) => &**topic,
            Scope::Partition(partition) => partition.topic(),
        };
        match self.subscription.route(topic) {
            Some(_) => Ok(scope),
            None => Err(ControlError::UnknownTopic(topic.into())),
        }
    }
}

fn check(setting: &str, rate: Option<Rate>) -> Result<(), ConfigError> {
    rate.map_or(Ok(()), |rate| rate.check(setting))
}
