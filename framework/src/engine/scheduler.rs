//! Chooses the record that starts next. The modes differ only in which records ever become ready.
//!
//! The topic with the fewest calls goes first, then a key that is the critical path, then the oldest
//! record of each partition in turn, which always gets a share of the starts. A channel has one order, that of arrival.

use std::sync::Arc;

use super::assignment::Stage;
use super::calls::Members;
use super::entry::Phase;
use super::failure::circuit_breaker::Admit;
use super::job::Job;
use super::tracker::Id;
use super::untried::Untried;
use super::{Engine, Slot, Timer, TopicId};
use crate::settings::pool::Mode;
use crate::vocabulary::diagnosis::Unavailable;

/// How many waiting topics are compared for each start.
const TOPICS_COMPARED: usize = 8;
/// After so many starts of critical keys, the next goes to a partition's oldest record.
const MAX_URGENT_STARTS: u32 = 3;

/// Whether the topics that handlers publish to can be written. Handlers start only while they can.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum OutputState {
    Available,
    Unchecked,
    Unavailable {
        topic: Arc<str>,
        reason: Unavailable,
    },
}

impl Engine {
    pub fn set_output_state(&mut self, state: OutputState) {
        self.output_state = state;
    }

    /// Hands out at most `most` handler calls, and whatever other jobs are waiting.
    pub fn take(&mut self, most: usize, jobs: &mut Vec<Job>) {
        jobs.append(&mut self.outbox);
        self.refill();
        let mut room = most.min(self.spare_calls());
        while room > 0 && self.may_start() && !self.active.is_empty() {
            let topic = self.next_topic();
            match self.start(topic, false) {
                Some(job) => {
                    jobs.push(job);
                    room -= 1 + self.add_followers(topic, room - 1, jobs);
                    if room > 0 && self.intake.largest_call > 1 {
                        self.refill();
                    }
                }
                // The pool's own limit is no reason for the topic to lose its place.
                None if self.throttle.is_closed(self.out.now) => {
                    self.active.rotate_right(1);
                    break;
                }
                None => {
                    self.active.pop_back();
                    self.topics[topic].is_active = false;
                    self.refill();
                }
            }
            self.pass_readiness_on(topic);
        }
        // A large record may have been waiting for room in the window.
        if self.prefetch.has_queued_reads() && self.has_idle_workers() {
            self.out.wake();
        }
        jobs.append(&mut self.outbox);
    }

    /// Whether `take` might hand out something.
    pub fn has_work(&self) -> bool {
        !self.outbox.is_empty()
            || (!self.active.is_empty() && self.spare_calls() > 0 && self.may_start())
    }

    /// About how many more calls could start now.
    pub fn startable(&self) -> usize {
        let ahead = usize::from(self.intake.pace.is_quick()) * self.prefetch.total.records;
        let ready = (self.intake.window.records + ahead).saturating_sub(self.running);
        let keys = if self.config.mode == Mode::PartitionOrdered {
            self.owned.len().saturating_sub(self.running)
        } else {
            ready
        };
        if self.has_work() {
            self.spare_calls().min(ready).min(keys).max(1)
        } else {
            0
        }
    }

    #[inline]
    pub(super) fn concurrency(&self) -> usize {
        self.adaptive
            .as_ref()
            .map_or(self.config.concurrency, |adaptive| adaptive.limit())
    }

    pub(super) fn spare_calls(&self) -> usize {
        self.concurrency()
            .saturating_sub(self.running - self.publishing)
    }

    #[inline]
    pub(super) fn may_start(&self) -> bool {
        self.holds_lease()
            && matches!(self.output_state, OutputState::Available)
            && self.config.readiness.is_ready()
            && !self.throttle.is_closed(self.out.now)
    }

    /// Whether only a lack of records that could start keeps a worker idle. One that a slow
    /// acknowledgement has freed does not count, since fetching other records would gain nothing.
    pub(super) fn has_idle_workers(&self) -> bool {
        self.active.is_empty() && self.running < self.concurrency()
    }

    /// Moves the topic whose turn it is to the back of `active`, which is not empty.
    #[inline]
    fn next_topic(&mut self) -> TopicId {
        if self.active.len() > 1 {
            let topics = self
                .active
                .iter()
                .map(|&topic| &self.topics[topic])
                .enumerate();
            let best = match self.config.mode {
                Mode::BoundedChannel { .. } => {
                    topics.min_by_key(|(_, topic)| topic.urgent.oldest_arrival())
                }
                _ => topics
                    .take(TOPICS_COMPARED)
                    .min_by_key(|(_, topic)| topic.running),
            };
            self.active
                .rotate_left(best.map_or(0, |(place, _)| place) + 1);
        }
        self.active[self.active.len() - 1]
    }

    /// Starts one call of a topic, if its limits allow. `flush` closes its batch early.
    #[inline]
    pub(super) fn start(&mut self, topic: TopicId, flush: bool) -> Option<Job> {
        let (state, now) = (&mut self.topics[topic], self.out.now);
        if state.urgent.is_empty() && state.rotation.is_empty() && state.forming.is_none() {
            return None;
        }
        let route = &self.config.routes[state.route];
        let (admit, batching) = (
            state.breaker.admit(now, state.running),
            route.options.batching,
        );
        let to_fallback = route.has_fallback
            && (matches!(admit, Admit::Wait(_))
                || (state.breaker.is_open() && !route.readiness.is_ready()));
        let permits = match admit {
            _ if !to_fallback && !route.readiness.is_ready() => {
                self.await_readiness(topic);
                return None;
            }
            Admit::Wait(until) if !to_fallback => Err(until),
            _ => state
                .throttle
                .check(now)
                .and_then(|()| self.throttle.check(now)),
        };
        if let Err(until) = permits {
            self.set_timer(until, Timer::Topic(topic));
            return None;
        }
        let fresh = admit == Admit::Probe { fresh: true };
        let members = match batching {
            None => Members::One(self.pop_ready(topic, fresh)?),
            Some(batching) => Members::Many(self.close_batch(topic, batching, fresh, flush)?),
        };
        let state = &mut self.topics[topic];
        state.throttle.spend(now);
        self.throttle.spend(now);
        if matches!(admit, Admit::Probe { .. }) && !to_fallback {
            state.breaker.record_probe(now);
        }
        Some(self.begin_handling(topic, members, to_fallback))
    }

    /// Takes a topic's next record that may start out of the ready queues.
    #[inline]
    pub(super) fn pop_ready(&mut self, topic: TopicId, fresh: bool) -> Option<Id> {
        loop {
            let state = &mut self.topics[topic];
            // Even a probe keeps to a channel's order.
            let in_turn = matches!(self.config.mode, Mode::BoundedChannel { .. });
            let attempt = |id: Id| self.entries[id].attempt();
            let urgent = match (fresh, state.rotation.is_empty()) {
                (false, false) if state.urgent_start_count >= MAX_URGENT_STARTS => None,
                (false, _) => state.urgent.pop(),
                (true, true) => state.urgent.pop_least_tried(in_turn, attempt),
                (true, false) => None,
            };
            let id = if let Some(id) = urgent {
                state.urgent_start_count = state.urgent_start_count.saturating_add(1);
                let entry = &self.entries[id];
                let assignment = &mut self.assignments[entry.slot as usize];
                if !assignment.runnable {
                    assignment.ready.push(entry.arrival, id);
                    continue;
                }
                id
            } else {
                let slot = state.rotation.pop_front()?;
                let assignment = &mut self.assignments[slot];
                let id = match (assignment.runnable, fresh) {
                    (false, _) => None,
                    (true, false) => assignment.ready.pop(),
                    (true, true) => assignment.ready.pop_least_tried(in_turn, attempt),
                };
                assignment.in_rotation = assignment.runnable && !assignment.ready.is_empty();
                if assignment.in_rotation {
                    state.rotation.push_back(slot);
                }
                let Some(id) = id else { continue };
                state.urgent_start_count = 0;
                id
            };
            if self.pass_key_limit(topic, id) {
                return Some(id);
            }
        }
    }

    /// Queues a record that is the first of its key and in no other queue, or carries out its verdict,
    /// or lets it wait for its retry.
    #[inline]
    pub(super) fn make_ready(&mut self, id: Id) {
        self.make_ready_ahead_of(id, 1);
    }

    /// Whether a key with a queue this long is the critical path. Fewer keys than workers can be, so
    /// the others never starve.
    #[inline]
    fn is_critical(&self, queue: usize) -> bool {
        queue > 1 && queue.saturating_mul(self.concurrency()) > self.intake.window.records
    }

    /// Moves a key's first record ahead, if its queue has become critical while it waits for a worker.
    #[inline]
    pub(super) fn on_queue_grown(&mut self, first: Id, queue: usize) {
        // Taking a record out of the middle of a ready queue is dear, so it is seldom tried.
        if queue >= 16 && queue.is_power_of_two() && self.is_critical(queue) {
            let entry = &self.entries[first];
            if self.assignments[entry.slot as usize]
                .ready
                .remove(entry.arrival, first)
            {
                self.make_ready_ahead_of(first, queue);
            }
        }
    }

    /// `queue` is the length of the record's key queue.
    #[inline]
    pub(super) fn make_ready_ahead_of(&mut self, id: Id, queue: usize) {
        if let Some(state) = &self.entries[id].failure {
            if let Some(verdict) = state.verdict {
                return self.carry_out(id, verdict);
            }
            if state.retry_at > self.out.now {
                return self.wait_until(id, state.retry_at);
            }
        }
        self.set_untried(id, Some(Untried::Ready));
        let urgent = match self.config.mode {
            Mode::BoundedChannel { .. } => true,
            Mode::KeyOrdered => self.is_critical(queue),
            Mode::PartitionOrdered | Mode::SharedPool => false,
        };
        let entry = &mut self.entries[id];
        entry.phase = Phase::Ready;
        let (slot, assignment) = (
            entry.slot as usize,
            &mut self.assignments[entry.slot as usize],
        );
        // Running ahead fragments the checkpoint, so with a crowded one the oldest record goes first.
        if urgent
            && assignment.runnable
            && !(assignment.crowded && self.config.mode == Mode::KeyOrdered)
        {
            let topic = assignment.topic;
            self.topics[topic].urgent.push(entry.arrival, id);
            self.activate(topic);
        } else {
            assignment.ready.push(entry.arrival, id);
            self.rotate_in(slot);
        }
    }

    #[inline]
    pub(super) fn rotate_in(&mut self, slot: Slot) {
        let assignment = &mut self.assignments[slot];
        let topic = assignment.topic;
        if assignment.runnable {
            if !std::mem::replace(&mut assignment.in_rotation, true) {
                self.topics[topic].rotation.push_back(slot);
            }
            self.activate(topic);
        }
    }

    /// Gives a topic another try at starting something.
    #[inline]
    pub(super) fn activate(&mut self, topic: TopicId) {
        if !std::mem::replace(&mut self.topics[topic].is_active, true) {
            self.active.push_back(topic);
        }
    }

    /// Takes `id`, and every record of a fenced assignment, out of the topics' queues and the timers.
    pub(super) fn unschedule(&mut self, topics: &[TopicId], id: Option<Id>) {
        topics.iter().for_each(|&topic| self.dissolve_batch(topic));
        if let Some(id) = id {
            self.assignments[self.entries[id].slot as usize]
                .ready
                .retain(|other| other != id);
        }
        let keep = |other: Id| {
            Some(other) != id
                && self.assignments[self.entries[other].slot as usize].stage != Stage::Gone
        };
        for &topic in topics {
            self.topics[topic].urgent.retain(keep);
            self.topics[topic].key_limit.retain(keep);
            self.topics[topic].dead_letter_limit.retain_waiting(keep);
        }
        self.timers
            .retain(|(_, timer)| !matches!(timer, Timer::Retry(other) if !keep(*other)));
    }
}
