//! Carries out verdicts. A record that becomes a letter finishes only when its sink has stored it.

use super::assignment::Stage;
use super::calls::{Members, Purpose};
use super::entry::{Phase, Verdict};
use super::job::{Outcome, Work};
use super::output::{About, Level};
use super::tracker::Id;
use super::{Engine, TopicId};
use crate::settings::retry::Retry;
use crate::vocabulary::failure::FailureClass;
use crate::vocabulary::letter::Letter;

impl Engine {
    /// The record is the first of its key, and in no queue.
    #[cold]
    pub(super) fn carry_out(&mut self, id: Id, verdict: Verdict) {
        self.set_untried(id, None);
        let entry = &mut self.entries[id];
        let assignment = &self.assignments[entry.slot as usize];
        let state = entry.failure.get_or_insert_default();
        match verdict {
            Verdict::Park => entry.phase = Phase::Parked,
            Verdict::AwaitFloodLimit => {
                entry.phase = Phase::Parked;
                let topic = assignment.topic;
                self.topics[topic].dead_letter_limit.push_waiting(id);
                self.wake_flood_waiter(topic);
            }
            Verdict::Succeeded => {
                self.report_success(id);
                self.finish(id);
            }
            Verdict::Skip | Verdict::DeadLetter if state.is_letter_stored => self.finish(id),
            // A drain waits for a letter's first try, but not for a sink that is failing.
            Verdict::DeadLetter
                if assignment.stage != Stage::Active && state.letter_failures > 0 =>
            {
                entry.phase = Phase::Parked
            }
            Verdict::DeadLetter => {
                let (attempts, error, group) = (
                    state.history.get_failure_count(),
                    state.error.clone(),
                    self.config.membership.group.clone(),
                );
                let letter = Letter {
                    record: self.chunks.record(entry.bytes),
                    group,
                    attempts,
                    error,
                };
                let job = self.begin_call(
                    assignment.topic,
                    Members::One(id),
                    Purpose::Letter,
                    Work::Letter(Box::new(letter)),
                );
                self.outbox.push(job);
            }
            Verdict::Skip => {
                self.report_skip(id);
                self.finish(id);
            }
        }
    }

    pub(super) fn releases_key_at_dead_letter(&self, topic: TopicId) -> bool {
        let options = &self.config.routes[self.topics[topic].route].options;
        (options.dead_letters.as_ref()).is_some_and(|letters| !letters.hold_key)
    }

    #[cold]
    pub(super) fn report_success(&mut self, id: Id) {
        let topic = self.assignments[self.entries[id].slot as usize].topic;
        self.meter_success(topic, id);
    }

    #[cold]
    pub(super) fn report_skip(&mut self, id: Id) {
        self.set_untried(id, None);
        let entry = &self.entries[id];
        let assignment = &self.assignments[entry.slot as usize];
        let reason = entry.failure.as_ref().map_or("", |state| &state.error);
        self.counts.skipped += 1;
        self.topics[assignment.topic].tally.skipped += 1;
        self.out.log(
            Level::Warn,
            "skipped",
            About::Record(assignment.partition(), self.entries.offset(id)),
            format_args!("skipped: {reason}"),
        );
    }

    pub(super) fn settle_letter(&mut self, id: Id, outcome: Outcome) {
        let assignment = &self.assignments[self.entries[id].slot as usize];
        let releases_key = self.releases_key_at_dead_letter(assignment.topic);
        let about = About::Record(assignment.partition(), self.entries.offset(id));
        let entry = &mut self.entries[id];
        let state = entry.failure.get_or_insert_default();
        entry.phase = Phase::Parked;
        match outcome {
            _ if assignment.stage == Stage::Gone => {}
            Outcome::Done => {
                state.is_letter_stored = true;
                self.counts.dead_lettered += 1;
                self.topics[assignment.topic].tally.dead_lettered += 1;
                if releases_key || state.by_operator {
                    let text = format_args!("became a dead letter: {}", state.error);
                    self.out.log(Level::Warn, "dead_lettered", about, text);
                    return self.finish(id);
                }
                state.verdict = Some(Verdict::Park);
                let text = format_args!(
                    "became a dead letter, and holds its key until it is skipped: {}",
                    state.error
                );
                self.out.log(Level::Error, "key_held", about, text);
            }
            Outcome::Failed(failure) if failure.class == FailureClass::Fatal => {
                state.error = failure.text.clone();
                self.stop_for(id, true);
            }
            Outcome::Failed(failure) => {
                state.letter_failures = state.letter_failures.saturating_add(1);
                let delay = Retry::new().delay(state.letter_failures, self.rng.f64());
                let text = format_args!(
                    "its dead letter was not stored: {}; trying again in {delay:.0?}",
                    failure.text
                );
                self.out.log(Level::Error, "letter_failed", about, text);
                self.wait_until(id, self.out.now + delay);
            }
            // Cancelled: by an operator, who has set a new verdict, or by a drain's deadline.
            _ if assignment.stage == Stage::Active => self.make_ready(id),
            _ => {}
        }
    }
}
