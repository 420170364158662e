//! The circuit breaker's settings.

use std::time::Duration;

use crate::vocabulary::error::ConfigError;

/// A topic's circuit breaker, which is on by default.
///
/// When nearly every call fails with a retryable error, it stops starting records, probes with a few
/// different ones, and ramps up again on success. So that an outage does not drain the topic into dead
/// letters, a record is given up only once a later record has succeeded. The manual's "Failures" page has
/// the table, with the exceptions for partition order and for [`Retry::attempts`](crate::Retry::attempts).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Breaker {
    pub(crate) on: bool,
    pub(crate) threshold: u32,
    pub(crate) letter_period: Duration,
}

impl Default for Breaker {
    fn default() -> Self {
        Self::new()
    }
}

impl Breaker {
    /// Opens after 20 different records have failed, with a [letter period](Self::letter_period) of 5 minutes.
    pub const fn new() -> Self {
        Self {
            on: true,
            threshold: 20,
            letter_period: Duration::from_secs(300),
        }
    }

    /// No breaker: records keep starting, and every failure counts as the record's own.
    pub const fn off() -> Self {
        Self {
            on: false,
            ..Self::new()
        }
    }

    /// How many different records must fail, with next to no success between them, to open the breaker.
    pub const fn threshold(mut self, records: u32) -> Self {
        self.threshold = records;
        self
    }

    /// In partition order, while nothing succeeds, one record becomes a dead letter after `period`. The period
    /// then doubles, until a success resets it. That frees a partition that is blocked by a bad record, and
    /// costs an outage little.
    pub const fn letter_period(mut self, period: Duration) -> Self {
        self.letter_period = period;
        self
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        ConfigError::unless_positive("breaker threshold", self.threshold)?;
        ConfigError::unless_positive("breaker letter_period", self.letter_period)
    }
}
