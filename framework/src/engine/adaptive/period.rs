//! What the calls that started under one limit have shown, and whether that is enough to act on.

use std::time::Duration;

use crate::engine::moment::Moment;

/// Shorter latencies are the scheduler's noise, and all count as this one.
const SHORTEST_LATENCY: Duration = Duration::from_millis(2);
/// A period measures at least so many successes, and one for each call that ran at once.
const FEWEST_CALLS: f64 = 8.0;
/// A period goes on until its latency has this relative standard error, or for so many round trips.
const PRECISION: f64 = 0.06;
const MOST_ROUNDS: f64 = 8.0;
/// The failures above the usual that are put up with, per call that ran at once.
const TOLERANCE: f64 = 0.05;

pub(super) struct Period {
    opened: Moment,
    usual_failure_share: f64,
    peak: usize,
    /// The first successes are not measured, since the calls that end first are the quick ones.
    settling: f64,
    successes: f64,
    failures: f64,
    /// Latencies are averaged as square roots, so that a heavy tail does not decide the result.
    root_sum: f64,
    sum: f64,
    overloaded: bool,
}

impl Period {
    pub fn new(opened: Moment, usual_failure_share: f64) -> Self {
        Self {
            opened,
            usual_failure_share,
            peak: 1,
            settling: 0.0,
            successes: 0.0,
            failures: 0.0,
            root_sum: 0.0,
            sum: 0.0,
            overloaded: false,
        }
    }

    /// Notes the end of a call, and says whether the period is complete.
    #[inline]
    pub fn add(&mut self, now: Moment, started: Moment, failed: bool, running: usize) -> bool {
        if started < self.opened && (failed || self.successes == 0.0) {
            return false;
        }
        self.peak = self.peak.max(running);
        let peak = self.peak as f64;
        if failed {
            self.failures += 1.0;
            let usual = self.usual_failure_share * self.started();
            self.overloaded = self.failures > usual + 3.0 * usual.sqrt() + TOLERANCE * peak + 2.0;
            return self.overloaded;
        }

        if self.settling < peak {
            self.settling += 1.0;
            return false;
        }
        let latency = (now - started).max(SHORTEST_LATENCY).as_secs_f64();
        self.root_sum += latency.sqrt();
        self.sum += latency;
        self.successes += 1.0;
        self.successes >= FEWEST_CALLS.max(peak)
            && self.successes
                >= (MOST_ROUNDS * peak).min(self.relative_variance() / (PRECISION * PRECISION))
    }

    /// The most calls that ran at once.
    pub fn peak(&self) -> usize {
        self.peak
    }

    /// The typical latency, in seconds, unless there were unusually many failures.
    pub fn latency(&self) -> Option<f64> {
        (!self.overloaded).then(|| (self.root_sum / self.successes).powi(2))
    }

    /// The share of calls that failed, unless all did: an outage must never come to be usual.
    pub fn failure_share(&self) -> Option<f64> {
        (self.settling > 0.0).then(|| self.failures / self.started())
    }

    /// Failures are often quicker than successes, so they are set against the calls that started.
    fn started(&self) -> f64 {
        self.settling + self.successes + self.failures + self.peak as f64
    }

    /// Of one call's part in [`latency`](Self::latency). Squaring doubles a relative error.
    fn relative_variance(&self) -> f64 {
        4.0 * (self.sum * self.successes / self.root_sum.powi(2) - 1.0)
    }
}
