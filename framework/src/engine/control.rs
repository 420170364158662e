//! What an operator can change and see while the pool runs.

use std::fmt::Display;

use super::assignment::Stage;
use super::entry::{Phase, Verdict};
use super::moment::Moment;
use super::output::{About, Level};
use super::{Engine, TopicId};
use crate::settings::pool::Scope;
use crate::settings::rate::Rate;
use crate::vocabulary::error::ControlError;
use crate::vocabulary::partition::TopicPartition;
use crate::vocabulary::status::{PartitionStatus, Status, TopicStatus};

impl Engine {
    fn log_action(&mut self, text: impl Display) {
        self.out.log(Level::Info, "control", About::Pool, text);
    }

    pub fn pause(&mut self, scope: Scope) {
        self.log_action(format_args!("pausing {scope:?}"));
        self.paused.insert(scope);
        self.reconsider_all();
    }

    /// Lifts the pause of exactly this scope, and resets the flood limits within it.
    pub fn resume(&mut self, scope: &Scope) {
        self.log_action(format_args!("resuming {scope:?}"));
        self.paused.remove(scope);
        for (name, topic) in self.topic_ids.clone() {
            if *scope == Scope::Pool || *scope == Scope::Topic(name) {
                self.topics[topic].dead_letter_limit.reset();
                while self.wake_flood_waiter(topic) {}
            }
        }
        self.reconsider_all();
    }

    pub fn set_concurrency(&mut self, concurrency: usize) {
        self.log_action(format_args!("setting the concurrency to {concurrency}"));
        self.config.concurrency = concurrency;
        self.adaptive
            .iter_mut()
            .for_each(|adaptive| adaptive.set_ceiling(concurrency));
    }

    pub fn set_rate_limit(&mut self, rate: Option<Rate>) {
        self.log_action(format_args!("setting the pool's rate limit to {rate:?}"));
        self.throttle.set_rate(rate);
    }

    pub fn set_topic_rate_limit(
        &mut self,
        name: &str,
        rate: Option<Rate>,
    ) -> Result<(), ControlError> {
        let topic = self.pin_topic(name)?;
        self.log_action(format_args!(
            "setting the rate limit of {name:?} to {rate:?}"
        ));
        self.topics[topic].throttle.set_rate(rate);
        self.activate(topic);
        Ok(())
    }

    pub fn set_key_rate_limit(
        &mut self,
        name: &str,
        rate: Option<Rate>,
    ) -> Result<(), ControlError> {
        let topic = self.pin_topic(name)?;
        self.log_action(format_args!(
            "setting the rate limit per key of {name:?} to {rate:?}"
        ));
        self.set_key_limit(topic, rate);
        Ok(())
    }

    /// A topic whose settings have been changed keeps its state for good.
    fn pin_topic(&mut self, name: &str) -> Result<TopicId, ControlError> {
        let topic = self
            .topic_named(name)
            .ok_or_else(|| ControlError::UnknownTopic(name.to_owned()))?;
        self.topics[topic].keep_until = Moment::NEVER;
        Ok(topic)
    }

    /// Skips or dead-letters one record. If it is running it is cancelled, and if it is behind others of
    /// its key, the verdict waits for its turn.
    pub fn set_verdict(
        &mut self,
        partition: TopicPartition,
        offset: i64,
        verdict: Verdict,
    ) -> Result<(), ControlError> {
        let Some(&slot) = self.owned.get(&partition) else {
            return Err(ControlError::NotAssigned(partition));
        };
        if verdict == Verdict::Skip && self.assignments[slot].fetch.skip_unreadable(offset) {
            self.log_action(format_args!(
                "skipping the unreadable offset {offset} of {partition}"
            ));
            return Ok(());
        }
        let assignment = &self.assignments[slot];
        let topic = assignment.topic;
        if verdict == Verdict::DeadLetter
            && self.config.routes[self.topics[topic].route]
                .options
                .dead_letters
                .is_none()
        {
            return Err(ControlError::NoDeadLetters(partition.topic().to_owned()));
        }
        let Some(id) = assignment
            .tracker
            .unfinished(&self.entries)
            .find(|&id| self.entries.offset(id) == offset)
        else {
            return Err(ControlError::NoSuchRecord(partition, offset));
        };
        self.out.log(
            Level::Info,
            "control",
            About::Record(&partition, offset),
            format_args!("an operator's verdict: {verdict:?}"),
        );
        self.unschedule(&[topic], Some(id));
        let entry = &mut self.entries[id];
        let state = entry.failure.get_or_insert_default();
        // A letter that is in flight may be stored already, so cancelling it could write it twice.
        let is_letter_in_flight = verdict == Verdict::DeadLetter && state.verdict == Some(verdict);
        (state.verdict, state.by_operator) = (Some(verdict), true);
        if state.error.is_empty() {
            state.error = "by an operator".into();
        }
        match entry.phase {
            Phase::Queued | Phase::Gathered => {}
            Phase::Running if is_letter_in_flight => {}
            Phase::Running => _ = self.cancel_calls_with(|_, other| other == id),
            Phase::Ready | Phase::Throttled | Phase::Waiting | Phase::Parked => self.make_ready(id),
        }
        Ok(())
    }

    pub fn status(&self) -> Status {
        let partitions = self.owned.iter().map(|(partition, &slot)| {
            let assignment = &self.assignments[slot];
            PartitionStatus {
                partition: partition.clone(),
                committed: assignment.committed,
                highmark: assignment
                    .located
                    .then(|| assignment.tracker.highmark(&self.entries).offset),
                buffered: assignment.window.records + assignment.fetch.load.records,
                running: assignment.busy,
                paused: self.is_paused(slot),
                draining: assignment.stage == Stage::Draining,
            }
        });
        let topics = self
            .topic_ids
            .values()
            .map(|&topic| &self.topics[topic])
            .filter(|topic| !topic.slots.is_empty());
        let topics = topics.map(|topic| TopicStatus {
            name: topic.name.to_string(),
            handler: self.config.routes[topic.route].handler.clone(),
            breaker_open: topic.breaker.is_open(),
            flooded: topic.dead_letter_limit.is_reached(),
        });
        Status {
            concurrency: self.concurrency(),
            running: self.running - self.publishing,
            progress: self.extent.progress,
            buffered_records: self.intake.window.records + self.prefetch.total.records,
            buffered_bytes: self.intake.window.bytes + self.prefetch.total.bytes,
            finished: self.counts.finished,
            retried: self.counts.retried,
            dead_lettered: self.counts.dead_lettered,
            skipped: self.counts.skipped,
            overruns: self.counts.overruns,
            rebalances: self.counts.rebalances,
            fetch_stops: self.counts.fetch_stops,
            topics: topics.collect(),
            partitions: partitions.collect(),
        }
    }
}
