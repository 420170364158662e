//! Decides what becomes of a record whose attempt failed. The manual's "Failures" page has the table.
//!
//! A retryable failure is a bad record's or an outage's. A wrong dead letter breaks its key's order, while
//! a retry blocks only that key, so a record is given up only on evidence: a later call has succeeded.
//! Where order lets no other record run, no evidence can come, and a few dead letters serve as probes.

use std::time::Duration;

use crate::settings::breaker::Breaker;
use crate::settings::pool::Mode;
use crate::settings::retry::Retry;
use crate::settings::topic::TopicOptions;
use crate::vocabulary::failure::FailureClass;

/// How long the default policy retries a record while others succeed.
const RETRY_BUDGET: Duration = Duration::from_secs(15 * 60);
/// The same in partition order, where the record blocks its whole partition.
const PARTITION_RETRY_BUDGET: Duration = Duration::from_secs(30);
/// More consecutive failing records than this are an outage.
pub(super) const MAX_CONSECUTIVE_BAD_RECORDS: u32 = 3;
/// How long a record that has used its attempts waits for evidence before it runs again.
const EVIDENCE_TIMEOUT: Duration = Duration::from_secs(30);

/// One failed attempt.
#[derive(Clone, Copy, Debug)]
pub(in crate::engine) struct FailedAttempt {
    pub class: FailureClass,
    pub is_panic: bool,
    /// Whether a batch failed as a whole, and can be split to find the record that caused it.
    pub is_splittable: bool,
}

/// The latest success of a call that started after one of a record's failures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine) enum LaterSuccess {
    None,
    AfterFirstFailure,
    AfterPreviousFailure,
}

/// A record's failures, the one being decided included.
#[derive(Clone, Copy, Debug)]
pub(in crate::engine) struct AttemptHistory {
    pub failure_count: u32,
    /// The earlier failures that used an attempt.
    pub counted_attempts: u32,
    pub later_success: LaterSuccess,
    /// How long it has been failing while others succeed. Outages are left out.
    pub blamed_time: Duration,
    /// How long it has been failing since the scope's last success or periodic dead letter.
    pub blocked_time: Duration,
    /// How long the decision has waited for evidence.
    pub undecided_time: Duration,
    /// Whether an outage has shown since the failure.
    pub precedes_outage: bool,
    /// Whether it is among the oldest of the failing records that fill the buffer or the checkpoint.
    pub must_free_space: bool,
}

/// The scope's records that have had no attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine) enum Backlog {
    Empty,
    /// All wait behind an earlier record, or for room in the buffer.
    Blocked,
    /// Some run soon, whatever becomes of the failing records.
    Runnable,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::engine) struct ScopeHealth {
    /// The breaker is open, or most failing records began to fail after the last success.
    pub is_outage: bool,
    pub is_breaker_open: bool,
    pub is_flooded: bool,
    pub backlog: Backlog,
    /// Keys, or in partition order partitions, whose first record waits for a retry.
    pub failing_key_count: usize,
    /// Whether any record has begun to fail since the last success.
    pub has_later_failure: bool,
    /// Since the last success: calls in which a record began to fail.
    pub consecutive_failures: u32,
    /// Since the last success: records that ran out of attempts.
    pub consecutive_letters: u32,
    /// Those of them that the letter period allowed.
    pub periodic_letters: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine) enum FailureAction {
    Skip,
    /// Stop the pool, and leave the record unfinished.
    Stop,
    /// Run again at once, in a smaller batch.
    Split,
    Retry {
        is_counted: bool,
    },
    /// The record has used its attempts. Run nothing, and decide again when other calls have ended.
    AwaitEvidence,
    /// Run again when the flood limit has room.
    AwaitFloodLimit,
    /// Give the record up: as a dead letter, or by stopping the pool if there is no destination.
    DeadLetter(GiveUpReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine) enum GiveUpReason {
    PermanentFailure,
    RetriesExhausted,
    LetterPeriod,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::engine) struct FailurePolicy {
    retry: Retry,
    breaker: Breaker,
    has_dead_letters: bool,
    has_fallback: bool,
    is_partition_ordered: bool,
}

impl FailurePolicy {
    pub fn new(options: &TopicOptions, mode: Mode, has_fallback: bool) -> Self {
        Self {
            retry: options.retry.unwrap_or_default(),
            breaker: options.breaker.unwrap_or_default(),
            has_dead_letters: options.dead_letters.is_some(),
            has_fallback,
            is_partition_ordered: mode == Mode::PartitionOrdered,
        }
    }

    pub fn decide_action(
        &self,
        failure: FailedAttempt,
        history: &AttemptHistory,
        scope: &ScopeHealth,
    ) -> FailureAction {
        match failure.class {
            FailureClass::Skip => FailureAction::Skip,
            FailureClass::Fatal => FailureAction::Stop,
            FailureClass::DeadLetter if failure.is_splittable => FailureAction::Split,
            FailureClass::DeadLetter if scope.is_flooded => FailureAction::AwaitFloodLimit,
            FailureClass::DeadLetter => FailureAction::DeadLetter(GiveUpReason::PermanentFailure),
            FailureClass::Retry | FailureClass::RetryAfter(_) if failure.is_splittable => {
                FailureAction::Retry { is_counted: false }
            }
            FailureClass::Retry | FailureClass::RetryAfter(_) => {
                self.decide_retry(failure, history, scope)
            }
        }
    }

    fn decide_retry(
        &self,
        failure: FailedAttempt,
        history: &AttemptHistory,
        scope: &ScopeHealth,
    ) -> FailureAction {
        let is_explicit = self.retry.attempts.is_some();
        // A topic whose whole backlog has one key is as serial as a partition.
        let is_serial = self.is_partition_ordered
            || (is_explicit && scope.backlog == Backlog::Blocked && scope.failing_key_count <= 1);
        let suspect_count = scope.consecutive_letters as usize + scope.failing_key_count.max(1);
        let is_probe = is_serial && suspect_count <= MAX_CONSECUTIVE_BAD_RECORDS as usize;
        let is_quiet = scope.backlog == Backlog::Empty && !scope.is_breaker_open;
        let is_blamed = self.is_blamed(history, scope) || (is_explicit && (is_probe || is_quiet));
        let may_be_blamed = !scope.is_breaker_open
            && !history.precedes_outage
            && scope.consecutive_failures <= MAX_CONSECUTIVE_BAD_RECORDS;
        let is_counted = is_blamed || may_be_blamed;
        let retry = FailureAction::Retry { is_counted };
        if scope.is_flooded || !(is_explicit || self.has_dead_letters) {
            return retry;
        }

        let attempts = self.retry.attempts.unwrap_or(Retry::MIN_DEFAULT_ATTEMPTS);
        let is_exhausted = is_counted
            && history.counted_attempts.saturating_add(1) >= attempts
            && (is_explicit
                || failure.is_panic
                || history.must_free_space
                || history.blamed_time >= self.get_retry_budget());
        let letter_period = (self.breaker.letter_period)
            .saturating_mul(2u32.saturating_pow(scope.periodic_letters));
        if is_exhausted && is_blamed {
            FailureAction::DeadLetter(GiveUpReason::RetriesExhausted)
        } else if is_exhausted
            && scope.backlog == Backlog::Runnable
            && history.undecided_time < EVIDENCE_TIMEOUT
        {
            FailureAction::AwaitEvidence
        } else if is_serial
            && history.failure_count >= attempts
            && history.blocked_time >= letter_period
            && !is_blamed
        {
            FailureAction::DeadLetter(GiveUpReason::LetterPeriod)
        } else {
            retry
        }
    }

    /// Whether other records' successes show that the failure is the record's own.
    pub fn is_blamed(&self, history: &AttemptHistory, scope: &ScopeHealth) -> bool {
        let has_evidence = match history.later_success {
            LaterSuccess::None => false,
            LaterSuccess::AfterPreviousFailure => true,
            // An outage may have begun since. What runs after the first few dead letters will show it.
            LaterSuccess::AfterFirstFailure => {
                scope.consecutive_letters < MAX_CONSECUTIVE_BAD_RECORDS
                    || (scope.backlog == Backlog::Empty && !scope.has_later_failure)
            }
        };
        !self.breaker.on || (has_evidence && !scope.is_outage)
    }

    /// Whether only its retry budget keeps a record from becoming a dead letter, if there is a destination.
    pub fn is_probably_bad(&self, history: &AttemptHistory, scope: &ScopeHealth) -> bool {
        self.retry.attempts.is_none()
            && history.counted_attempts >= Retry::MIN_DEFAULT_ATTEMPTS
            && self.is_blamed(history, scope)
    }

    /// Whether a due retry needs credit from other records' successes, since they wait for its worker.
    pub fn is_retry_rationed(&self, history: &AttemptHistory, scope: &ScopeHealth) -> bool {
        let is_last = self.has_dead_letters && history.blamed_time >= self.get_retry_budget();
        scope.backlog == Backlog::Runnable && !is_last && self.is_probably_bad(history, scope)
    }

    /// Whether records can outlast their attempts, and be given up early to free space.
    pub fn can_evict(&self) -> bool {
        self.has_dead_letters && self.retry.attempts.is_none()
    }

    /// The delay before the next attempt. `random` is from 0 to 1.
    pub fn get_retry_delay(
        &self,
        failure: FailedAttempt,
        history: &AttemptHistory,
        scope: &ScopeHealth,
        random: f64,
    ) -> Duration {
        // An open breaker paces the calls itself, unless a fallback takes them.
        let is_paced = scope.is_breaker_open && !self.has_fallback;
        let delay = match failure.class {
            FailureClass::RetryAfter(delay) => delay,
            _ if is_paced || failure.is_splittable => self.retry.delay(1, random),
            _ => self.retry.delay(history.failure_count, random),
        };
        // A timer always lies between two attempts, even if the handler asks for no delay.
        delay.max(Duration::from_nanos(1))
    }

    fn get_retry_budget(&self) -> Duration {
        if self.is_partition_ordered {
            PARTITION_RETRY_BUDGET
        } else {
            RETRY_BUDGET
        }
    }
}
