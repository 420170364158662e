//! Applies a call's outcome to its records. This is the only place where a record finishes.
//!
//! A run settles from its first record on. Once one stays unfinished, so do all behind it. Behind a dead
//! letter they keep their results, and finish in order once it is stored.

use super::assignment::Stage;
use super::calls::{Call, Purpose};
use super::entry::{Phase, Verdict};
use super::failure::evidence::FailureTime;
use super::failure::handling::FailureContext;
use super::job::{Fate, Outcome};
use super::moment::Moment;
use super::tracker::Id;
use super::untried::Untried;
use super::{Engine, Timer};
use crate::settings::budget::Load;

/// The first record of a run that stays unfinished.
struct Blocker {
    id: Id,
    /// Whether it and the records behind it so far all end without another attempt.
    releases_key: bool,
}

impl Engine {
    #[inline]
    pub(super) fn settle(&mut self, call: &Call, outcome: &Outcome) {
        let (ids, running) = (call.members.ids(), self.running);
        self.running -= 1;
        self.topics[call.topic].running -= usize::from(matches!(call.purpose, Purpose::Handle));
        self.activate(call.topic);
        if !matches!(outcome, Outcome::Refused | Outcome::Cancelled) {
            self.meter_call(call);
        }
        self.intake.pace.note_call(call, self.out.now);
        self.count_quick_call(call, outcome);
        let (succeeded, failed) = match (ids, outcome) {
            (_, Outcome::Done) => {
                if matches!(call.purpose, Purpose::Handle) {
                    self.record_call_success(call);
                }
                for &id in ids {
                    if self.stage_of(id) == Stage::Gone {
                        self.entries[id].phase = Phase::Parked;
                    } else {
                        self.meter_success(call.topic, id);
                        self.finish(id);
                    }
                }
                (true, false)
            }
            (&[id], _) if self.stage_of(id) != Stage::Gone && self.is_following(id) => {
                self.requeue(id);
                (false, false)
            }
            _ => self.settle_runs(call, outcome),
        };
        if !matches!(call.purpose, Purpose::Handle) {
            return;
        }
        if self.config.routes[self.topics[call.topic].route]
            .options
            .batching
            .is_some()
            && !matches!(outcome, Outcome::Refused)
        {
            self.measure_batch(call.topic, ids.len(), self.out.now - call.started);
        }
        if let Some(adaptive) = self.adaptive.as_mut().filter(|_| succeeded || failed) {
            adaptive.record(self.out.now, call.started, !succeeded, running);
        }
    }

    /// Says whether the call had a success, and whether it had a retryable failure.
    fn settle_runs(&mut self, call: &Call, outcome: &Outcome) -> (bool, bool) {
        let ids = call.members.ids();
        let last_success = (0..ids.len()).rfind(|&index| matches!(outcome.fate(index), Fate::Done));
        let is_retryable = |&index: &usize| {
            matches!(outcome.fate(index), Fate::Failed(it) | Fate::Shared(it) if it.is_retryable())
                && self.stage_of(ids[index]) == Stage::Active
        };
        let failed = (0..ids.len()).any(|index| is_retryable(&index));
        // An outage may begin within a batch, so a success speaks only for the records before it.
        let has_new_failure = (last_success.unwrap_or(0)..ids.len())
            .filter(is_retryable)
            .any(|index| self.entries[ids[index]].attempt() == 1);
        let is_handler = matches!(call.purpose, Purpose::Handle);
        if is_handler && last_success.is_some() {
            self.record_call_success(call);
        }
        if is_handler && has_new_failure {
            self.record_new_failure(call, last_success.is_some());
        }

        // One draw for the whole call, so that its records come back together.
        let random = self.rng.f64();
        let mut blocker: Option<Blocker> = None;
        for (index, &id) in ids.iter().enumerate() {
            let ends_run = ids
                .get(index + 1)
                .is_none_or(|&next| self.entries[id].successor != Some(next));
            let (fate, is_live) = (outcome.fate(index), self.stage_of(id) != Stage::Gone);
            self.entries[id].tried |= !matches!(outcome, Outcome::Refused);
            if let (Fate::Failed(failure) | Fate::Shared(failure), true) = (&fate, is_live) {
                let time = FailureTime {
                    now: self.out.now,
                    call: call.number,
                    last_earlier_call: match is_handler && Some(index) < last_success {
                        true => call.number - 1,
                        false => self.serial,
                    },
                };
                let is_shared = matches!(fate, Fate::Shared(_));
                let context = FailureContext {
                    time,
                    record_count: if is_shared { ids.len() } else { 1 },
                    is_first_of_key: blocker.is_none(),
                    random,
                };
                self.handle_failure(id, failure, context);
            }
            let is_done = matches!(fate, Fate::Done);
            let verdict = self.entries[id].verdict();
            let releases_key = match verdict {
                Some(Verdict::DeadLetter) => self.releases_key_at_dead_letter(call.topic),
                verdict => is_done || verdict == Some(Verdict::Skip),
            };
            match &mut blocker {
                _ if !is_live => self.entries[id].phase = Phase::Parked,
                None if is_done => {
                    self.meter_success(call.topic, id);
                    self.finish(id);
                }
                None if verdict == Some(Verdict::Skip) => self.carry_out(id, Verdict::Skip),
                None => blocker = Some(Blocker { id, releases_key }),
                Some(blocker) => {
                    blocker.releases_key &= releases_key;
                    if is_done && blocker.releases_key {
                        let state = self.entries[id].failure.get_or_insert_default();
                        state.verdict.get_or_insert(Verdict::Succeeded);
                    }
                    // The run starts again as one, so its first record waits for the longest delay.
                    let retry_at = self.entries[id].failure.as_ref().map(|it| it.retry_at);
                    if let Some(state) = &mut self.entries[blocker.id].failure {
                        state.retry_at = state.retry_at.max(retry_at.unwrap_or_default());
                    }
                    self.requeue(id);
                }
            }
            if let Some(blocker) = blocker.take_if(|_| ends_run) {
                self.make_ready(blocker.id);
            }
        }
        (last_success.is_some(), failed)
    }

    pub(super) fn stage_of(&self, id: Id) -> Stage {
        self.assignments[self.entries[id].slot as usize].stage
    }

    /// Lets a record that has left its call wait for the earlier ones of its key.
    fn requeue(&mut self, id: Id) {
        self.entries[id].phase = Phase::Queued;
        self.set_untried(id, Some(Untried::Blocked));
    }

    /// Lets the first record of a key wait, holding its key and no worker.
    pub(super) fn wait_until(&mut self, id: Id, due: Moment) {
        self.entries[id].phase = Phase::Waiting;
        self.set_timer(due, Timer::Retry(id));
    }

    /// Finishes the first record of a key, and lets the next one go.
    #[inline]
    pub(super) fn finish(&mut self, mut id: Id) {
        // A loop, since any number of records that need no call may follow each other.
        while let Some((next, queue)) = self.release(id) {
            match self.entries[next].verdict() {
                Some(Verdict::Skip) => self.report_skip(next),
                Some(Verdict::Succeeded) => self.report_success(next),
                _ => return self.make_ready_ahead_of(next, queue),
            }
            id = next;
        }
    }

    /// Lets go of a finished record. Gives the record that waits for it, and the length of its queue.
    #[inline]
    fn release(&mut self, id: Id) -> Option<(Id, usize)> {
        let slot = self.entries[id].slot as usize;
        let assignment = &mut self.assignments[slot];
        let entry = assignment.tracker.finish(&mut self.entries, id);
        let load = Load {
            records: 1,
            bytes: self.chunks.release(entry.bytes),
        };
        assignment.window -= load;
        self.intake.window -= load;
        self.counts.finished += 1;
        let topic = &mut self.topics[assignment.topic];
        let mut is_dead_letter = false;
        if let Some(state) = &entry.failure {
            topic.evidence.remove_record(id, &state.history);
            is_dead_letter = state.is_letter_stored;
            if state.verdict.is_none() {
                topic.evidence.record_recovery();
            }
        }
        if !is_dead_letter {
            topic.dead_letter_limit.count_other_record();
        }
        let flooded_topic = (topic.dead_letter_limit.has_waiting()).then_some(assignment.topic);
        let queue = if entry.ordered {
            assignment.keys.pop(id, &entry)
        } else {
            0
        };
        self.offer_intake(slot);
        if let Some(topic) = flooded_topic {
            self.wake_flood_waiter(topic);
        }
        // A successor that is in a call is settled by that call.
        let next = entry.successor?;
        (self.entries[next].phase == Phase::Queued).then_some((next, queue))
    }
}
