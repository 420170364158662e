//! A rate limit's value.

use std::time::Duration;

use crate::vocabulary::error::ConfigError;

/// So many starts in so much time, spread evenly over it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub(crate) count: u32,
    pub(crate) period: Duration,
}

impl Rate {
    /// `count` in each `period`.
    pub const fn new(count: u32, period: Duration) -> Self {
        Self { count, period }
    }

    /// `count` in each second.
    pub const fn per_second(count: u32) -> Self {
        Self::new(count, Duration::from_secs(1))
    }

    /// `count` in each minute.
    pub const fn per_minute(count: u32) -> Self {
        Self::new(count, Duration::from_secs(60))
    }

    pub(crate) fn check(&self, setting: &str) -> Result<(), ConfigError> {
        const INTERVALS: std::ops::RangeInclusive<Duration> =
            Duration::from_nanos(100)..=Duration::from_secs(365 * 86_400);
        match self.period.checked_div(self.count) {
            Some(interval) if INTERVALS.contains(&interval) => Ok(()),
            _ => Err(ConfigError::new(
                setting,
                format!("is {} in {:?}", self.count, self.period),
                "set it between one a year and ten million a second, or pause instead",
            )),
        }
    }
}
