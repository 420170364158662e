//! What a scope's calls have shown about its failing records. It decides nothing.
//!
//! Calls are numbered in the order of their starts, so that the late success of a call from before an
//! outage proves nothing about it. A record is *overtaken* once a call that started after its first failure
//! has succeeded.

use std::collections::BTreeSet;
use std::time::Duration;

use super::policy::{
    AttemptHistory, Backlog, GiveUpReason, LaterSuccess, MAX_CONSECUTIVE_BAD_RECORDS, ScopeHealth,
};
use crate::engine::moment::Moment;
use crate::engine::tracker::Id;

/// How many successes pay for one rationed retry.
const RETRY_COST: u32 = 100;
/// A retry that succeeds pays for two more, so all records run again soon after their cause is gone.
const RECOVERY_CREDIT: u32 = 2 * RETRY_COST;
const MAX_RETRY_CREDIT: u32 = 1_000 * RETRY_COST;

/// When a record failed.
#[derive(Clone, Copy)]
pub(in crate::engine) struct FailureTime {
    pub now: Moment,
    /// The number of the call that failed.
    pub call: u64,
    /// Calls with a higher number ran after the failure.
    pub last_earlier_call: u64,
}

/// One record's failures.
#[derive(Default)]
pub(in crate::engine) struct RecordHistory {
    failure_count: u32,
    counted_attempts: u32,
    first_call: u64,
    first_failed_at: Moment,
    last_failed_at: Moment,
    /// The `last_earlier_call` of its first failure, of the one before its last, and of its last.
    first_failed_after: u64,
    previously_failed_after: u64,
    last_failed_after: u64,
    /// The scope's healthy time when a failure was first blamed on the record.
    blamed_since: Option<Duration>,
    must_free_space: bool,
}

impl RecordHistory {
    pub fn get_failure_count(&self) -> u32 {
        self.failure_count
    }

    /// Holds until the record's next retry is scheduled.
    pub fn request_space(&mut self) {
        self.must_free_space = true;
    }
}

#[derive(Default)]
pub(in crate::engine) struct ScopeEvidence {
    latest_successful_call: u64,
    /// The failing records that are first in their keys, by `first_failed_after`.
    overtaken: BTreeSet<(u64, Id)>,
    not_overtaken: BTreeSet<(u64, Id)>,
    last_success_at: Moment,
    /// Whether a record has begun to fail since then. Calls that end at the same moment have no order.
    has_later_failure: bool,
    consecutive_failures: u32,
    consecutive_letters: u32,
    periodic_letters: u32,
    /// The last success, or the last periodic dead letter if that is later.
    period_start: Moment,
    /// The last call that had started when `consecutive_failures` last showed an outage.
    last_outage_call: u64,
    /// A clock that stops during outages: its last reading, and since when it has been running.
    healthy_time: Duration,
    healthy_since: Option<Moment>,
    retry_credit: u32,
}

impl ScopeEvidence {
    /// The failing records that are first in their keys, oldest first, each with its rank by age.
    pub fn iter_failing(&self) -> impl Iterator<Item = (u64, Id)> {
        self.overtaken.iter().chain(&self.not_overtaken).copied()
    }

    #[inline]
    pub fn get_failing_count(&self) -> usize {
        self.overtaken.len() + self.not_overtaken.len()
    }

    #[inline]
    pub fn record_success(&mut self, now: Moment, call: u64) {
        self.latest_successful_call = self.latest_successful_call.max(call);
        (self.consecutive_failures, self.consecutive_letters) = (0, 0);
        (self.periodic_letters, self.period_start) = (0, now);
        (self.last_success_at, self.has_later_failure) = (now, false);
        self.add_retry_credit(1);
        while let Some(&first) = self.not_overtaken.first().filter(|first| first.0 < call) {
            self.not_overtaken.remove(&first);
            self.overtaken.insert(first);
        }
    }

    /// Notes a call in which a record failed for the first time, and none succeeded after it.
    pub fn record_new_failure(&mut self, now: Moment, last_started_call: u64, has_success: bool) {
        self.has_later_failure |= has_success || now > self.last_success_at;
        self.consecutive_failures = self.consecutive_failures.saturating_add(1);
        if self.consecutive_failures > MAX_CONSECUTIVE_BAD_RECORDS {
            self.last_outage_call = last_started_call;
        }
    }

    /// Adds a failure to a record's history. With `is_failing_key` the record counts among the failing.
    pub fn record_failure(
        &mut self,
        id: Id,
        history: &mut RecordHistory,
        time: FailureTime,
        is_failing_key: bool,
    ) {
        self.remove_record(id, history);
        if history.failure_count == 0 {
            (history.first_call, history.first_failed_at) = (time.call, time.now);
            (history.first_failed_after, history.last_failed_after) = (u64::MAX, u64::MAX);
        }
        history.failure_count = history.failure_count.saturating_add(1);
        history.first_failed_after = history.first_failed_after.min(time.last_earlier_call);
        history.previously_failed_after = history.last_failed_after.min(time.last_earlier_call);
        (history.last_failed_after, history.last_failed_at) = (time.last_earlier_call, time.now);
        if is_failing_key {
            let is_overtaken = self.latest_successful_call > history.first_failed_after;
            let records = match is_overtaken {
                true => &mut self.overtaken,
                false => &mut self.not_overtaken,
            };
            records.insert((history.first_failed_after, id));
        }
    }

    pub fn record_retry(
        &mut self,
        now: Moment,
        history: &mut RecordHistory,
        is_counted: bool,
        is_blamed: bool,
    ) {
        history.counted_attempts = history.counted_attempts.saturating_add(is_counted.into());
        history.must_free_space = false;
        if is_blamed {
            history
                .blamed_since
                .get_or_insert(self.get_healthy_time(now));
        }
    }

    pub fn record_dead_letter(&mut self, now: Moment, reason: GiveUpReason) {
        if reason != GiveUpReason::PermanentFailure {
            self.consecutive_letters = self.consecutive_letters.saturating_add(1);
        }
        if reason == GiveUpReason::LetterPeriod {
            (self.periodic_letters, self.period_start) = (self.periodic_letters + 1, now);
        }
    }

    /// Notes that a record which had failed has succeeded.
    pub fn record_recovery(&mut self) {
        self.add_retry_credit(RECOVERY_CREDIT);
    }

    /// Stops counting a record among the failing.
    pub fn remove_record(&mut self, id: Id, history: &RecordHistory) {
        let key = (history.first_failed_after, id);
        if !self.overtaken.remove(&key) {
            self.not_overtaken.remove(&key);
        }
    }

    #[inline]
    fn add_retry_credit(&mut self, credit: u32) {
        self.retry_credit = MAX_RETRY_CREDIT.min(self.retry_credit + credit);
    }

    /// Pays for one rationed retry, if there is enough credit.
    pub fn try_pay_for_retry(&mut self) -> bool {
        let rest = self.retry_credit.checked_sub(RETRY_COST);
        rest.map(|rest| self.retry_credit = rest).is_some()
    }

    /// Starts or stops the healthy clock. It must follow each call's result while any record is failing.
    pub fn update_clock(&mut self, now: Moment, is_breaker_open: bool) {
        self.healthy_time = self.get_healthy_time(now);
        self.healthy_since = (!self.is_outage(is_breaker_open)).then_some(now);
    }

    fn get_healthy_time(&self, now: Moment) -> Duration {
        self.healthy_time + self.healthy_since.map_or(Duration::ZERO, |it| now - it)
    }

    fn is_outage(&self, is_breaker_open: bool) -> bool {
        is_breaker_open
            || (self.has_later_failure && self.not_overtaken.len() > self.overtaken.len())
    }

    pub fn get_attempt_history(&self, now: Moment, history: &RecordHistory) -> AttemptHistory {
        let latest = self.latest_successful_call;
        // In a burst no call may start after the failure. One that both started and ended after the failed
        // call will do, as long as no record has begun to fail since.
        let is_overtaken = latest > history.first_failed_after
            || (latest > history.first_call && !self.has_later_failure);
        let healthy_time = self.get_healthy_time(now);
        AttemptHistory {
            failure_count: history.failure_count,
            counted_attempts: history.counted_attempts,
            later_success: match is_overtaken {
                _ if latest > history.previously_failed_after => LaterSuccess::AfterPreviousFailure,
                true => LaterSuccess::AfterFirstFailure,
                false => LaterSuccess::None,
            },
            blamed_time: healthy_time.saturating_sub(history.blamed_since.unwrap_or(healthy_time)),
            blocked_time: now - self.period_start.max(history.first_failed_at),
            undecided_time: now - history.last_failed_at,
            precedes_outage: self.last_outage_call >= history.last_failed_after,
            must_free_space: history.must_free_space,
        }
    }

    pub fn get_health(
        &self,
        backlog: Backlog,
        is_breaker_open: bool,
        is_flooded: bool,
    ) -> ScopeHealth {
        ScopeHealth {
            is_outage: self.is_outage(is_breaker_open),
            is_breaker_open,
            is_flooded,
            backlog,
            failing_key_count: self.get_failing_count(),
            has_later_failure: self.has_later_failure,
            consecutive_failures: self.consecutive_failures,
            consecutive_letters: self.consecutive_letters,
            periodic_letters: self.periodic_letters,
        }
    }
}
