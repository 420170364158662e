//! Checks a builder's settings, and puts the engine and the runtime together from them.

use std::sync::Arc;
use std::time::Duration;

use super::Pool;
use super::builder::Builder;
use crate::client::Connector;
use crate::engine::config::{Config, RouteConfig};
use crate::engine::{Engine, max_commit_interval};
use crate::layers::endpoint::Routed;
use crate::layers::gate::Gate;
use crate::runtime::run::Run;
use crate::runtime::shared::Shared;
use crate::runtime::work::{RouteRunner, Sink};
use crate::settings::batching::PerKey;
use crate::settings::budget::Budget;
use crate::settings::dead_letters::{DeadLetters, Destination};
use crate::settings::pool::{Mode, Skips};
use crate::settings::subscription::Subscription;
use crate::vocabulary::error::ConfigError;

const DEFAULT_COMMIT_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_DEFAULT_DRAIN: Duration = Duration::from_secs(25);
/// The engine numbers its records in 32 bits.
const MAX_BUFFERED_RECORDS: usize = 1_000_000_000;

impl Builder {
    /// Checks all that can be checked without a broker. An error names the setting and the fix.
    pub fn build(self) -> Result<Pool, ConfigError> {
        self.check()?;
        let connector = self.kafka.connector(self.budget)?;
        let membership = connector.membership().clone();
        let drain_deadline = drain_deadline(self.drain_deadline, membership.poll_interval)?;
        let commit_interval =
            resolve_commit_interval(self.commit_interval, membership.session_timeout)?;
        let (topics, mut endpoints): (Vec<_>, Vec<_>) = self.topics.into_iter().unzip();
        for endpoint in &mut endpoints {
            endpoint.options = std::mem::take(&mut endpoint.options).or(self.defaults.clone());
        }
        #[cfg(feature = "config")]
        super::config::change_topics(&self.topic_changes, &topics, &mut endpoints)?;
        for endpoint in &mut endpoints {
            complete(endpoint, self.budget)?;
        }
        let mut extent = self.extent;
        let subscription = Arc::new(subscription(topics, &endpoints, extent.letters.is_some())?);
        extent.complete(self.kafka.starts, &subscription)?;
        check_skips(&self.skips, &subscription)?;
        let pool_layers = self
            .layers
            .map(|layers| Arc::new(Gate::new(layers, &self.lanes.clone().into())));

        let (mut routes, mut runners) = (Vec::new(), Vec::new());
        for Routed {
            name,
            options,
            readiness,
            route,
            fallback,
            ..
        } in endpoints
        {
            runners.push(RouteRunner {
                group: membership.group.clone(),
                handler: route,
                fallback: fallback.clone(),
                pool_layers: pool_layers.clone(),
                timeout: options.timeout,
                newest_per_key: options
                    .batching
                    .is_some_and(|batching| batching.per_key == PerKey::Newest),
                tenant: options
                    .key_rate_limit
                    .clone()
                    .and_then(|(_, tenant)| tenant),
                sink: options
                    .dead_letters
                    .as_ref()
                    .map(|letters| sink(&*connector, letters))
                    .transpose()?,
            });
            routes.push(RouteConfig {
                handler: name,
                options,
                has_fallback: fallback.is_some(),
                readiness,
            });
        }
        let engine = Engine::new(Config {
            membership,
            subscription: subscription.clone(),
            routes,
            mode: self.mode,
            concurrency: self.concurrency,
            adaptive: self.adaptive,
            budget: self.budget,
            commit_interval,
            drain_deadline,
            overrun: self.overrun,
            out_of_range: self.out_of_range,
            skips: self.skips,
            rate_limit: self.rate_limit,
            leave_for_good: self.leave_for_good,
            readiness: pool_layers
                .map(|gate| gate.readiness().clone())
                .unwrap_or_default(),
            seed: if connector.is_simulated() {
                0
            } else {
                fastrand::u64(..)
            },
        });
        let pool = Pool {
            extent,
            #[cfg(feature = "metrics")]
            exposure: Default::default(),
            run: Run {
                shared: Shared::new(engine, self.lanes),
                connector,
                subscription,
                runners,
                output_topics: self.kafka.output_topics,
                hooks: self.hooks,
                hook_timeout: self.hook_timeout,
                starts_in_order: matches!(self.mode, Mode::BoundedChannel { .. }),
            },
        };
        #[cfg(feature = "metrics")]
        let pool = pool.expose(self.exposure)?;
        Ok(pool)
    }

    fn check(&self) -> Result<(), ConfigError> {
        ConfigError::unless_positive(
            if self.adaptive {
                "adaptive_concurrency"
            } else {
                "concurrency"
            },
            self.concurrency,
        )?;
        ConfigError::unless_positive("buffer records", self.budget.0.records)?;
        ConfigError::unless_positive("buffer bytes", self.budget.0.bytes)?;
        ConfigError::unless_positive("hook_timeout", self.hook_timeout)?;
        if let Mode::BoundedChannel { capacity } = self.mode {
            ConfigError::unless_positive("mode capacity", capacity)?;
        }
        if self.budget.0.records > MAX_BUFFERED_RECORDS {
            return Err(ConfigError::new(
                "buffer records",
                format!("is {}", self.budget.0.records),
                format!("set it to at most {MAX_BUFFERED_RECORDS}"),
            ));
        }
        self.rate_limit
            .iter()
            .try_for_each(|rate| rate.check("rate_limit"))?;
        self.defaults.check()
    }
}

fn check_skips(skips: &Skips, subscription: &Subscription) -> Result<(), ConfigError> {
    for (partition, offsets) in skips {
        let (problem, fix) = if subscription.route(partition.topic()).is_none() {
            let problem = format!("the pool does not consume {:?}", partition.topic());
            (problem, "correct the topic's name, or remove the entry")
        } else if let Some(offset) = offsets
            .iter()
            .find(|&&at| at < 0 || partition.partition < 0)
        {
            let problem = format!("{partition} offset {offset} names no record");
            (problem, "partitions and offsets count from 0")
        } else {
            continue;
        };
        return Err(ConfigError::new("skip", problem, fix));
    }
    Ok(())
}

fn resolve_commit_interval(
    configured: Option<Duration>,
    session_timeout: Duration,
) -> Result<Duration, ConfigError> {
    let limit = max_commit_interval(session_timeout);
    let Some(interval) = configured else {
        return Ok(DEFAULT_COMMIT_INTERVAL.min(limit));
    };
    ConfigError::unless_positive("commit_interval", interval)?;
    if interval > limit {
        return Err(ConfigError::new(
            "commit_interval",
            format!(
                "{interval:?} is above {limit:?}, the longest interval at which commits confirm the member's assignment under a session timeout of {session_timeout:?}"
            ),
            format!("lower it to {limit:?} or less"),
        ));
    }
    Ok(interval)
}

fn drain_deadline(
    chosen: Option<Duration>,
    poll_interval: Duration,
) -> Result<Duration, ConfigError> {
    match chosen {
        Some(deadline) if deadline > poll_interval => Err(ConfigError::new(
            "drain_deadline",
            format!(
                "{deadline:?} is {:?} above max.poll.interval.ms ({poll_interval:?}), after which the group evicts a member that is still draining",
                deadline - poll_interval
            ),
            format!("lower it to {poll_interval:?} or less, or raise max.poll.interval.ms"),
        )),
        _ => Ok(chosen.unwrap_or(LONGEST_DEFAULT_DRAIN.min(poll_interval * 4 / 5))),
    }
}

/// Checks an endpoint's options, and gives a batch handler its batching.
fn complete(endpoint: &mut Routed, budget: Budget) -> Result<(), ConfigError> {
    let Routed {
        name,
        options,
        takes_batches,
        ..
    } = endpoint;
    options.check()?;
    if !*takes_batches {
        let refusal = || {
            ConfigError::new(
                "batching",
                format!("the handler {name} takes single records"),
                "use a batch handler, or remove the setting",
            )
        };
        return options.batching.map_or(Ok(()), |_| Err(refusal()));
    }
    let size = options.batching.get_or_insert_default().size;
    if size > budget.window().records {
        let problem = format!(
            "{} records can never fill a batch of {size}, since batches come out of half of the buffer",
            budget.0.records
        );
        return Err(ConfigError::new(
            "buffer records",
            problem,
            format!(
                "raise it to at least {}, or lower the batch size",
                size.saturating_mul(2)
            ),
        ));
    }
    Ok(())
}

fn subscription(
    topics: Vec<crate::Topics>,
    endpoints: &[Routed],
    is_replay: bool,
) -> Result<Subscription, ConfigError> {
    let letter_topics = || {
        endpoints
            .iter()
            .map(|endpoint| endpoint.options.dead_letters.as_ref()?.topic_name())
    };
    let subscription = Subscription::new(
        topics,
        letter_topics().flatten().map(str::to_owned).collect(),
    )?;
    // Following each topic's letters must come to an end, or a record could go round for ever. A
    // replay stops before the letters that it writes.
    for start in letter_topics().flatten().filter(|_| !is_replay) {
        let next = |topic: &&str| letter_topics().nth(subscription.route(topic)?)?;
        if std::iter::successors(Some(start), next)
            .nth(endpoints.len() + 1)
            .is_some()
        {
            let problem = format!(
                "letters written to {start:?} would be read by this pool and written again"
            );
            return Err(ConfigError::new(
                "dead_letter",
                problem,
                "choose a topic that the pool does not read, or give that topic another destination",
            ));
        }
    }
    Ok(subscription)
}

fn sink(connector: &dyn Connector, letters: &DeadLetters) -> Result<Arc<Sink>, ConfigError> {
    Ok(Sink::new(match &letters.destination {
        Destination::Sink(sink) => sink.clone(),
        Destination::Topic(topic) => connector
            .dead_letter_topic(topic, letters.too_large)
            .map_err(|error| {
                ConfigError::new("dead_letter", error, "check the connection's properties")
            })?,
    }))
}
