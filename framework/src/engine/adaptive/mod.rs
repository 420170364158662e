//! Finds how many calls at once the downstream can take, from their latency and their failures.
//!
//! The limit changes once per [`Period`], which first lets the last change take effect.
//!
//! - A downstream that queues shows in latency. The limit is steered to where calls take [`TARGET`] times
//!   as long as they do unloaded: the downstream is then busy, and its queue short.
//! - The unloaded latency comes from a probe, which halves the limit for as long as that makes calls
//!   faster. So a downstream that has become slower is told apart from one that has become smaller.
//! - A downstream that rejects shows in failures. More of them than usual cut the limit, which then
//!   creeps back, slowly at first. Failures that the cuts do not cure become the usual ones.

mod period;
#[cfg(test)]
mod tests;

use self::period::Period;
use super::moment::Moment;

const FIRST_LIMIT: f64 = 16.0;
/// The latency to steer for. This and the next two are multiples of the unloaded latency.
const TARGET: f64 = 1.35;
/// Below this, there is no sign of a queue.
const CALM: f64 = 1.12;
/// Outside this, period after period, the unloaded latency is in doubt, and a probe starts early.
const EXPECTED: std::ops::Range<f64> = 0.7..1.55;
const SURPRISES_PER_PROBE: u32 = 3;
const PERIODS_PER_PROBE: u32 = 48;
/// A probe goes on while each halving brings the latency below this share of what it was. While
/// there is a queue, halving the limit halves the latency.
const FASTER: f64 = 0.6;
/// What unusual failures leave of the limit.
const CUT: f64 = 0.87;
/// The growth in the first period after a cut, and what each calm period multiplies it by.
const FIRST_GROWTH: f64 = 0.01;
const ACCELERATION: f64 = 1.35;
/// In calls per calm period, so that a small limit does not take minutes to grow.
const LEAST_GROWTH: f64 = 0.25;
/// A share of failures is usual if two thirds of this many periods have had it.
const FAILURE_MEMORY: usize = 9;
/// What counts as usual until there is a measurement.
const FIRST_FAILURE_SHARE: f64 = 0.1;

pub(crate) struct Adaptive {
    ceiling: usize,
    limit: f64,
    /// The most that the limit may grow in one period, as a share of itself.
    growth: f64,
    period: Period,
    unloaded: Option<f64>,
    probe: Option<Probe>,
    periods_until_probe: u32,
    surprises: u32,
    /// The share of calls that failed in each of the last periods.
    failure_shares: [f64; FAILURE_MEMORY],
}

struct Probe {
    limit_before: f64,
    /// The latency before the last halving.
    latency: f64,
    /// The most calls per unit of time that any step has seen.
    best_rate: f64,
}

impl Adaptive {
    pub fn new(ceiling: usize, now: Moment) -> Self {
        let mut adaptive = Self {
            ceiling,
            limit: FIRST_LIMIT,
            growth: 1.0,
            period: Period::new(now, FIRST_FAILURE_SHARE),
            unloaded: None,
            probe: None,
            // The first limit may already overload a small downstream.
            periods_until_probe: 3,
            surprises: 0,
            failure_shares: [FIRST_FAILURE_SHARE; FAILURE_MEMORY],
        };
        adaptive.set_ceiling(ceiling);
        adaptive
    }

    /// From 1 to the ceiling.
    pub fn limit(&self) -> usize {
        self.limit as usize
    }

    pub fn set_ceiling(&mut self, ceiling: usize) {
        self.ceiling = ceiling.max(1);
        self.set_limit(self.limit);
    }

    /// Notes the end of a call. `running` counts the calls under way, this one included.
    #[inline]
    pub fn record(&mut self, now: Moment, started: Moment, failed: bool, running: usize) {
        let running = running.min(self.limit());
        if self.period.add(now, started, failed, running) {
            self.close_period(now);
        }
    }

    fn close_period(&mut self, now: Moment) {
        // Steering from what was used keeps a limit that is not reached from growing.
        let used = self.period.peak() as f64;
        if let Some(share) = self.period.failure_share() {
            self.failure_shares.rotate_left(1);
            self.failure_shares[0] = share;
        }
        match (self.period.latency(), self.probe.take()) {
            (None, _) => {
                // Failing one call at a time is an outage, which says nothing about the capacity after it.
                let is_outage = used <= 1.0 && self.period.failure_share().is_none();
                self.growth = if is_outage { 1.0 } else { FIRST_GROWTH };
                self.set_limit(used * CUT);
            }
            (Some(latency), Some(probe)) => self.go_on_probing(probe, used, latency),
            (Some(latency), None) => self.steer(used, latency),
        }
        let mut shares = self.failure_shares;
        shares.sort_by(f64::total_cmp);
        self.period = Period::new(now, shares[FAILURE_MEMORY / 3]);
    }

    fn steer(&mut self, used: f64, latency: f64) {
        let load = latency / *self.unloaded.get_or_insert(latency);
        self.surprises = if EXPECTED.contains(&load) {
            0
        } else {
            self.surprises + 1
        };
        self.periods_until_probe -= 1;
        if self.periods_until_probe == 0 || self.surprises == SURPRISES_PER_PROBE {
            (self.periods_until_probe, self.surprises) = (PERIODS_PER_PROBE, 0);
            self.probe = Some(Probe {
                limit_before: self.limit,
                latency,
                best_rate: used / latency,
            });
            self.set_limit(used / 2.0);
        } else if load < CALM {
            self.grow(used, 1.0 + self.growth.max(LEAST_GROWTH / used));
            self.growth = (self.growth * ACCELERATION).min(1.0);
        } else {
            self.growth = self.growth.min(TARGET - CALM);
            // Half of the way, since the measurement is noisy.
            match (TARGET / load).sqrt() {
                factor @ 1.0.. => self.grow(used, factor.min(1.0 + self.growth)),
                factor => self.set_limit((used + self.limit.fract()) * factor),
            }
        }
    }

    fn grow(&mut self, used: f64, factor: f64) {
        // The fraction is carried along, or a small limit could never grow by a small factor.
        self.set_limit(self.limit.max((used + self.limit.fract()) * factor));
    }

    fn go_on_probing(&mut self, mut probe: Probe, used: f64, latency: f64) {
        probe.best_rate = probe.best_rate.max(used / latency);
        if used > 1.0 && latency < probe.latency * FASTER {
            self.probe = Some(Probe { latency, ..probe });
            self.set_limit(used / 2.0);
        } else {
            // A probe that overlapped a change of capacity can be far off, so a big rise is checked.
            if self.unloaded.replace(latency) < Some(latency / EXPECTED.end) {
                self.periods_until_probe = 1;
            }
            // Little's law: the downstream serves its best rate times its latency at once.
            self.set_limit(probe.limit_before.min(probe.best_rate * latency * TARGET));
        }
    }

    fn set_limit(&mut self, limit: f64) {
        self.limit = limit.clamp(1.0, self.ceiling as f64);
    }
}
