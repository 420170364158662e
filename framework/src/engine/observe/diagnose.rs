//! Names the bottleneck. Faults come first, and then the first limit on a waiting record's way back
//! from the workers to the broker.

use std::time::Duration;

use super::lag::RATE_PERIOD;
use crate::engine::assignment::Assignment;
use crate::engine::topic::Topic;
use crate::engine::{Engine, OutputState};
use crate::settings::pool::Mode;
use crate::vocabulary::diagnosis::{Bottleneck, Diagnosis};

/// A record is stuck after this long, and after this many average calls.
const STUCK_AFTER: Duration = Duration::from_secs(30);
const STUCK_CALLS: u32 = 5;
/// Fewer failing records than this are the records' fault, unless a breaker says otherwise.
const MANY_FAILING: usize = 10;
/// A key is hot if it has one in this many of the window's records.
const HOT_SHARE: usize = 10;
/// Load shifts from moment to moment, so this many samples vote on what limits it.
const VOTERS: usize = 5;

impl Engine {
    pub fn diagnosis(&self) -> Diagnosis {
        let (lag, lag_growth) = (self.lag(), self.total_rate(|trend| trend.lag));
        let time_to_catch_up = lag.and_then(|lag| match lag {
            0 => Some(Duration::ZERO),
            _ => Duration::try_from_secs_f64(lag as f64 / -lag_growth?).ok(),
        });
        let assignments = self.owned_assignments();
        let histories = assignments.clone().map(|assignment| &assignment.lag);
        let surveyed = histories.clone().filter_map(|it| it.surveyed()).min();
        let unavailable = self.observation.unavailable.iter();
        Diagnosis {
            bottleneck: self.lasting_bottleneck().or_else(|| self.vote()),
            input_rate: self.total_rate(|trend| trend.end),
            output_rate: self.recent_rates().0,
            lag,
            lag_growth,
            time_to_catch_up,
            time_to_retention: histories.filter_map(|it| it.time_to_retention()).min(),
            log_end_age: surveyed.map(|at| self.out.now - at),
            unavailable_topics: Vec::from_iter(unavailable.map(|(it, why)| (it.to_string(), *why))),
            partitions: assignments.map(|it| self.partition_lag(it)).collect(),
        }
    }

    /// Records finished and attempts retried, per second.
    fn recent_rates(&self) -> (f64, f64) {
        let (now, history) = (self.out.now, &self.observation.history);
        let old = history
            .iter()
            .rfind(|sample| now - sample.at >= RATE_PERIOD);
        let Some(old) = old.or(history.front()).filter(|old| old.at < now) else {
            return (0.0, 0.0);
        };
        let rate = |count: u64| count as f64 / (now - old.at).as_secs_f64();
        (
            rate(self.counts.finished - old.finished),
            rate(self.counts.retried - old.retried),
        )
    }

    /// The newest of the most frequent finding, unless it was made only once.
    fn vote(&self) -> Option<Bottleneck> {
        let samples = self.observation.history.iter().rev().take(VOTERS);
        let samples = samples.filter(|sample| self.out.now - sample.at < RATE_PERIOD);
        let findings = samples.map(|sample| sample.bottleneck.as_ref());
        let findings = Vec::from_iter(findings.take_while(|it| !it.is_some_and(is_lasting)));
        let name = |finding: &Option<&Bottleneck>| finding.map(Bottleneck::name);
        let votes =
            |one: &&Option<&Bottleneck>| findings.iter().filter(|it| name(it) == name(one)).count();
        let winner = findings.iter().rev().max_by_key(votes);
        winner.filter(|it| votes(it) > 1)?.cloned()
    }

    /// A state that holds until something changes.
    pub(super) fn lasting_bottleneck(&self) -> Option<Bottleneck> {
        if self.last_moment().is_some() {
            return None;
        }
        if self.owned.is_empty() {
            return Some(Bottleneck::NoPartitions);
        }
        if !self.holds_lease() {
            return Some(Bottleneck::GroupUnreachable);
        }
        if let OutputState::Unavailable { topic, reason } = &self.output_state {
            let (topic, reason) = (topic.to_string(), *reason);
            return Some(Bottleneck::OutputUnavailable { topic, reason });
        }
        let paused = || {
            let mut slots = self.owned.iter();
            let (partition, _) = slots
                .find(|&(_, &slot)| self.is_paused(slot) && backlog(&self.assignments[slot]) > 0)?;
            let partition = partition.clone();
            Some(Bottleneck::Paused { partition })
        };
        self.failing_downstream()
            .or_else(paused)
            .or_else(|| self.find_hung_calls().filter(|_| self.spare_calls() == 0))
            .or_else(|| self.stuck_record())
    }

    fn owned_topics(&self) -> impl Iterator<Item = &Topic> {
        let topics = self.topic_ids.values().map(|&topic| &self.topics[topic]);
        topics.filter(|topic| !topic.slots.is_empty())
    }

    fn failing_downstream(&self) -> Option<Bottleneck> {
        let (finished, retried) = self.recent_rates();
        let topic = self.owned_topics().find(|topic| {
            topic.breaker.is_open()
                || topic.dead_letter_limit.is_reached()
                || (topic.evidence.get_failing_count() >= MANY_FAILING && retried >= finished)
        })?;
        let assignments = topic.slots.iter().map(|&slot| &self.assignments[slot]);
        let mut oldest = assignments.filter_map(|it| self.oldest_record(it));
        Some(Bottleneck::FailingDownstream {
            topic: topic.name.to_string(),
            error: oldest.find_map(|record| record.error),
        })
    }

    fn stuck_record(&self) -> Option<Bottleneck> {
        let stuck = self.owned_assignments().filter_map(|assignment| {
            let (offset, since) = assignment.lag.oldest?;
            let usual = self.topics[assignment.topic].tally.mean_call();
            if self.out.now - since < STUCK_AFTER.max(usual.saturating_mul(STUCK_CALLS)) {
                return None;
            }
            let record = self.oldest_record(assignment)?;
            (record.offset == offset).then_some((assignment.partition(), record))
        });
        let (partition, record) = stuck.max_by_key(|(_, record)| record.age)?;
        let partition = partition.clone();
        Some(Bottleneck::StuckRecord { partition, record })
    }

    /// What keeps waiting records from starting at this moment.
    pub(super) fn load_bottleneck(&self) -> Option<Bottleneck> {
        let runnable = self.owned_assignments().filter(|it| it.runnable);
        let gathered = self.owned_topics().filter_map(|it| it.forming.as_ref());
        let gathered: usize = gathered.map(|forming| forming.records()).sum();
        let waiting: u64 = runnable.clone().map(backlog).sum();
        let waiting = waiting.saturating_sub(gathered as u64);
        let unread: u64 = runnable.clone().filter_map(Assignment::unread).sum();
        let is_old = |it: &Assignment| {
            self.oldest_record(it)
                .is_some_and(|it| it.age.as_secs() > 0)
        };
        let has_read_ahead = runnable.clone().any(|it| {
            let next = it.fetch.chunks.front();
            it.fetch.cursor.is_some()
                || it.fetch.is_full()
                || next.is_some_and(|chunk| chunk.arrived < self.out.now)
        });
        let has_waited = unread > 0 || has_read_ahead || runnable.clone().any(is_old);
        // Less than a second's work is no backlog, and nor is what has only just arrived.
        if waiting as f64 <= self.recent_rates().0 || !has_waited {
            return None;
        }
        let has_ready = |topic: &Topic| !topic.urgent.is_empty() || !topic.rotation.is_empty();
        let is_ready = self.owned_topics().any(has_ready);
        if self.spare_calls() == 0 && is_ready {
            let limit = self.concurrency();
            return Some(Bottleneck::Concurrency { limit });
        }
        if let Some(limit) = self.rate_limit() {
            return Some(limit);
        }
        if !has_read_ahead && unread > waiting / 2 {
            return Some(Bottleneck::Fetching);
        }
        if is_ready {
            return self.has_work().then_some(Bottleneck::Cpu);
        }
        let queues = runnable.filter_map(|it| Some((it, it.keys.longest()?)));
        let longest = queues.max_by_key(|(_, (_, records))| *records);
        match longest.filter(|(_, (_, records))| *records > 1) {
            Some(_) if self.config.mode == Mode::PartitionOrdered => {
                Some(Bottleneck::PartitionOrder)
            }
            Some((assignment, (first, records)))
                if !has_read_ahead || records * HOT_SHARE >= self.intake.window.records =>
            {
                Some(Bottleneck::HotKey {
                    partition: assignment.partition().clone(),
                    offset: self.entries.offset(first),
                    records,
                })
            }
            _ => has_read_ahead.then_some(Bottleneck::FullBuffer),
        }
    }

    fn rate_limit(&self) -> Option<Bottleneck> {
        let now = self.out.now;
        let of_pool = if self.throttle.was_closed_lately(now) {
            Some("rate_limit")
        } else {
            (!self.config.readiness.is_ready()).then_some("layer")
        };
        let of_topic = |topic: &Topic| {
            let setting = if topic.throttle.was_closed_lately(now) {
                "rate_limit"
            } else if !self.config.routes[topic.route].readiness.is_ready() {
                "layer"
            } else if !topic.key_limit.has_lines() {
                return None;
            } else if topic.key_limit.is_by_key() {
                "key_rate_limit"
            } else {
                "tenant_rate_limit"
            };
            Some((setting, Some(topic.name.to_string())))
        };
        let (setting, topic) = (of_pool.map(|setting| (setting, None)))
            .or_else(|| self.owned_topics().find_map(of_topic))?;
        Some(Bottleneck::RateLimit { setting, topic })
    }
}

/// Unfinished records that are not in a call.
fn backlog(assignment: &Assignment) -> u64 {
    (assignment.unread().unwrap_or(0) + assignment.buffered()) - assignment.busy as u64
}

fn is_lasting(bottleneck: &Bottleneck) -> bool {
    matches!(
        bottleneck,
        Bottleneck::NoPartitions
            | Bottleneck::GroupUnreachable
            | Bottleneck::OutputUnavailable { .. }
            | Bottleneck::FailingDownstream { .. }
            | Bottleneck::Paused { .. }
            | Bottleneck::HungCalls { .. }
            | Bottleneck::StuckRecord { .. }
    )
}
