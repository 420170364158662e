//! Tells a scope's evidence and breaker of each call, asks the policy about each failure, and does as it says.

use std::time::Duration;

use super::evidence::FailureTime;
use super::policy::{FailedAttempt, FailureAction, GiveUpReason, ScopeHealth};
use crate::engine::assignment::Stage;
use crate::engine::calls::Call;
use crate::engine::entry::Verdict;
use crate::engine::output::{About, Level};
use crate::engine::tracker::Id;
use crate::engine::{Engine, TopicId};
use crate::settings::pool::Mode;
use crate::vocabulary::error::Error;
use crate::vocabulary::failure::{FailureClass, PlainFailure};

/// How often the policy is asked again about a record that waits for evidence.
const EVIDENCE_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// What is known of the call in which a record failed.
#[derive(Clone, Copy)]
pub(in crate::engine) struct FailureContext {
    pub time: FailureTime,
    /// How many records share the failure.
    pub record_count: usize,
    /// Whether no earlier record of its key is unfinished.
    pub is_first_of_key: bool,
    /// For the jitter, from 0 to 1.
    pub random: f64,
}

impl Engine {
    /// For a call of the topic's own handler in which a record succeeded.
    #[inline]
    pub(in crate::engine) fn record_call_success(&mut self, call: &Call) {
        let (now, topic) = (self.out.now, &mut self.topics[call.topic]);
        topic.evidence.record_success(now, call.number);
        if (topic.breaker).record_success(call.number, self.config.concurrency, topic.running) {
            let text = format_args!("{}: a probe succeeded; ramping up again", topic.name);
            self.out
                .log(Level::Info, "breaker_closed", About::Pool, text);
        }
        if topic.evidence.get_failing_count() > 0 {
            topic.evidence.update_clock(now, topic.breaker.is_open());
        }
    }

    /// For a call of the topic's own handler in which a record began to fail, and none succeeded after it.
    pub(in crate::engine) fn record_new_failure(&mut self, call: &Call, has_success: bool) {
        let (now, topic) = (self.out.now, &mut self.topics[call.topic]);
        topic
            .evidence
            .record_new_failure(now, self.serial, has_success);
        let width = match self.config.mode {
            Mode::PartitionOrdered => topic.slots.len(),
            _ => usize::MAX,
        };
        if !has_success && topic.breaker.record_new_failure(now, width, self.serial) {
            let text = format_args!(
                "{}: nearly every call fails, so the circuit breaker is open; probing until one succeeds",
                topic.name
            );
            self.out
                .log(Level::Error, "breaker_opened", About::Pool, text);
        }
    }

    /// Notes a record's failure, and sets its verdict or the time of its next attempt.
    pub(in crate::engine) fn handle_failure(
        &mut self,
        id: Id,
        failure: &PlainFailure,
        context: FailureContext,
    ) {
        let entry = &mut self.entries[id];
        let assignment = &self.assignments[entry.slot as usize];
        let topic = &mut self.topics[assignment.topic];
        let state = entry.failure.get_or_insert_default();
        if state.verdict.is_some() {
            return;
        }
        let batching = self.config.routes[topic.route].options.batching;
        let attempt = FailedAttempt {
            class: failure.class,
            is_panic: failure.is_panic,
            is_splittable: context.record_count > 1 && batching.is_some_and(|it| it.split),
        };
        (state.last_attempt, state.error) = (Some(attempt), failure.text.clone());
        let is_failing_key = failure.is_retryable() && context.is_first_of_key;
        (topic.evidence).record_failure(id, &mut state.history, context.time, is_failing_key);
        (topic.evidence).update_clock(self.out.now, topic.breaker.is_open());
        // A first retryable failure is more often the downstream's than a record's.
        let is_repeated = state.history.get_failure_count() > 1;
        if attempt.is_splittable && (is_repeated || failure.class == FailureClass::DeadLetter) {
            state.batch_size = Some(context.record_count.div_ceil(2));
        }
        // The handler may have given up because of the drain. The next owner tries again.
        if !(failure.is_retryable() && assignment.stage == Stage::Draining) {
            self.apply_policy(id, attempt, context.random);
        }
    }

    pub(super) fn get_scope_health(&self, topic: TopicId) -> ScopeHealth {
        let state = &self.topics[topic];
        state.evidence.get_health(
            self.get_backlog(topic),
            state.breaker.is_open(),
            state.dead_letter_limit.is_reached(),
        )
    }

    fn apply_policy(&mut self, id: Id, attempt: FailedAttempt, random: f64) {
        let (now, offset) = (self.out.now, self.entries.offset(id));
        let assignment = &self.assignments[self.entries[id].slot as usize];
        let scope = self.get_scope_health(assignment.topic);
        let topic = &mut self.topics[assignment.topic];
        let state = self.entries[id].failure.get_or_insert_default();
        let history = topic.evidence.get_attempt_history(now, &state.history);
        let action = topic.policy.decide_action(attempt, &history, &scope);
        state.awaits_evidence = action == FailureAction::AwaitEvidence;
        match action {
            FailureAction::Skip => state.verdict = Some(Verdict::Skip),
            FailureAction::Stop => self.stop_for(id, true),
            FailureAction::Split => {}
            FailureAction::AwaitEvidence => state.retry_at = now + EVIDENCE_POLL_INTERVAL,
            FailureAction::AwaitFloodLimit => state.verdict = Some(Verdict::AwaitFloodLimit),
            FailureAction::DeadLetter(reason) => self.give_up(id, reason),
            FailureAction::Retry { is_counted } => {
                let is_blamed = topic.policy.is_blamed(&history, &scope);
                (topic.evidence).record_retry(now, &mut state.history, is_counted, is_blamed);
                let delay = (topic.policy).get_retry_delay(attempt, &history, &scope, random);
                state.retry_at = now + delay;
                self.counts.retried += 1;
                topic.tally.retried += 1;
                let (event, note) = match is_counted || attempt.is_splittable {
                    true => ("attempt_failed", ""),
                    false => (
                        "attempt_not_counted",
                        " (not counted: this may be an outage)",
                    ),
                };
                let text = format_args!(
                    "attempt {} failed{note}: {}; trying again in {delay:.0?}",
                    history.failure_count, state.error
                );
                let about = About::Record(assignment.partition(), offset);
                self.out.log(Level::Warn, event, about, text);
            }
        }
    }

    /// For a `Waiting` record whose timer has fired.
    pub(in crate::engine) fn on_retry_due(&mut self, id: Id) {
        let entry = &self.entries[id];
        let assignment = &self.assignments[entry.slot as usize];
        let undecided = entry.failure.as_ref().filter(|it| it.verdict.is_none());
        match undecided.and_then(|state| Some((state.last_attempt?, state.awaits_evidence))) {
            _ if assignment.stage != Stage::Active => {}
            Some((attempt, true)) => {
                let random = self.rng.f64();
                self.apply_policy(id, attempt, random);
            }
            Some((attempt, false)) if attempt.class == FailureClass::Retry => {
                self.ration_retry(id, assignment.topic, attempt)
            }
            _ => {}
        }
        self.make_ready(id);
    }

    /// Postpones a retry by another backoff, if it would take too large a share of the workers.
    fn ration_retry(&mut self, id: Id, topic: TopicId, attempt: FailedAttempt) {
        let (now, scope) = (self.out.now, self.get_scope_health(topic));
        let topic = &mut self.topics[topic];
        let state = self.entries[id].failure.get_or_insert_default();
        let history = topic.evidence.get_attempt_history(now, &state.history);
        if topic.policy.is_retry_rationed(&history, &scope) && !topic.evidence.try_pay_for_retry() {
            let random = self.rng.f64();
            state.retry_at =
                now + (topic.policy).get_retry_delay(attempt, &history, &scope, random);
        }
    }

    /// Marks a record for its dead letter, or stops the pool if there is no destination.
    fn give_up(&mut self, id: Id, reason: GiveUpReason) {
        let entry = &mut self.entries[id];
        let topic = &mut self.topics[self.assignments[entry.slot as usize].topic];
        let options = &self.config.routes[topic.route].options;
        if options.dead_letters.is_none() {
            return self.stop_for(id, false);
        }
        let state = entry.failure.get_or_insert_default();
        state.verdict = Some(Verdict::DeadLetter);
        topic.evidence.remove_record(id, &state.history);
        topic.evidence.record_dead_letter(self.out.now, reason);
        if reason == GiveUpReason::RetriesExhausted {
            topic.breaker.record_dead_letter();
        }
        topic.dead_letter_limit.count_dead_letter();
        if topic.dead_letter_limit.is_reached() {
            let text = format_args!(
                "{}: the flood limit is reached; records that would become dead letters wait until other records succeed, or until `Control::resume`",
                topic.name
            );
            self.out.log(Level::Error, "flood", About::Pool, text);
        }
    }

    /// Lets one record that waits for the flood limit run again, if there is room. Says whether it did.
    pub(in crate::engine) fn wake_flood_waiter(&mut self, topic: TopicId) -> bool {
        let Some(id) = self.topics[topic].dead_letter_limit.pop_waiting() else {
            return false;
        };
        self.entries[id].failure.get_or_insert_default().verdict = None;
        self.make_ready(id);
        true
    }

    /// Stops the pool because of a record, which stays unfinished.
    pub(in crate::engine) fn stop_for(&mut self, id: Id, fatal: bool) {
        let (offset, entry) = (self.entries.offset(id), &mut self.entries[id]);
        let partition = self.assignments[entry.slot as usize].partition().clone();
        let state = entry.failure.get_or_insert_default();
        state.verdict = Some(Verdict::Park);
        let reason = state.error.to_string();
        self.note_error(if fatal {
            Error::Fatal {
                partition,
                offset,
                reason,
            }
        } else {
            Error::Permanent {
                partition,
                offset,
                reason,
            }
        });
    }
}
