//! When a failed record runs again, and how often.

use std::time::Duration;

use crate::vocabulary::error::ConfigError;

/// A retry policy: capped exponential backoff with jitter.
///
/// A record that waits for its retry holds its key, and no worker.
///
/// ```
/// use std::time::Duration;
///
/// let patient = highmark::Retry::new()
///     .attempts(10)
///     .backoff(Duration::from_secs(1), Duration::from_secs(60));
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Retry {
    pub(crate) attempts: Option<u32>,
    pub(crate) first: Duration,
    pub(crate) cap: Duration,
    pub(crate) jitter: f64,
}

impl Default for Retry {
    fn default() -> Self {
        Self::new()
    }
}

impl Retry {
    /// The default policy makes no dead letter after fewer counted attempts.
    pub(crate) const MIN_DEFAULT_ATTEMPTS: u32 = 5;

    /// Backoff from 100 ms to 10 s with a jitter of 0.5, and no fixed number of attempts.
    ///
    /// Where there is somewhere to put dead letters, a record becomes one after it has failed for 15 minutes
    /// while others succeed: in partition order for 30 seconds, and for 5 attempts if it panics or if failing
    /// records fill the buffer. An outage makes none, except in partition order: see [`Breaker`](crate::Breaker).
    pub const fn new() -> Self {
        Self {
            attempts: None,
            first: Duration::from_millis(100),
            cap: Duration::from_secs(10),
            jitter: 0.5,
        }
    }

    /// How many attempts a record gets, the first included. After them it becomes a dead letter, or,
    /// with nowhere to put one, stops the pool. Failures during an outage do not all count: see
    /// [`Breaker`](crate::Breaker).
    pub const fn attempts(mut self, attempts: u32) -> Self {
        self.attempts = Some(attempts);
        self
    }

    /// The delay after the first failure, which doubles after each further one, up to `cap`.
    pub const fn backoff(mut self, first: Duration, cap: Duration) -> Self {
        (self.first, self.cap) = (first, cap);
        self
    }

    /// The largest part of a delay, from 0 to 1, that is taken off at random.
    pub const fn jitter(mut self, jitter: f64) -> Self {
        self.jitter = jitter;
        self
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        ConfigError::unless_positive("retry attempts", self.attempts.unwrap_or(1))?;
        ConfigError::unless_positive("retry backoff", self.first)?;
        if self.first > self.cap {
            let problem = format!(
                "the first delay, {:?}, is above the cap, {:?}",
                self.first, self.cap
            );
            return Err(ConfigError::new("retry backoff", problem, "raise the cap"));
        }
        if !(0.0..=1.0).contains(&self.jitter) {
            return Err(ConfigError::new(
                "retry jitter",
                format!("is {}", self.jitter),
                "set it from 0 to 1",
            ));
        }
        Ok(())
    }

    /// The delay after a record's `failures`th failure. `random` lies from 0 to 1.
    pub(crate) fn delay(&self, failures: u32, random: f64) -> Duration {
        let doubled =
            self.first.as_secs_f64() * 2f64.powi(failures.saturating_sub(1).min(128) as i32);
        let seconds = doubled.min(self.cap.as_secs_f64()) * (1.0 - self.jitter * random);
        Duration::try_from_secs_f64(seconds)
            .unwrap_or(self.cap)
            .min(self.cap)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_the_cap() {
        let delays = [1, 2, 3, 7, 8].map(|failures| Retry::new().delay(failures, 0.0).as_millis());
        assert_eq!(delays, [100, 200, 400, 6_400, 10_000]);
    }

    #[test]
    fn the_delay_stays_within_its_bounds_however_long_the_outage() {
        let spans = [
            Duration::from_nanos(2),
            Duration::from_secs(1),
            Duration::MAX,
        ];
        for (first, cap) in
            [(0, 0), (0, 1), (0, 2), (1, 2), (2, 2)].map(|(a, b)| (spans[a], spans[b]))
        {
            let retry = Retry::new().backoff(first, cap);
            for failures in [0, 1, 31, 32, 33, 64, 65, 1_024, 1 << 31, u32::MAX] {
                for random in [0.0, 0.3, 1.0] {
                    let delay = retry.delay(failures, random);
                    assert!(first / 2 <= delay && delay <= cap, "{failures}: {delay:?}");
                    assert!(
                        failures < 1_024 || cap / 2 <= delay,
                        "{failures}: {delay:?}"
                    );
                }
            }
        }
    }
}
