//! The limit of a run: the shortest time in which any consumer could finish its records.
//!
//! It is the larger of all handler time divided by the concurrency and the handler time of the
//! busiest sequence of records that must not overlap. Records that never succeed are left out.

use std::time::Duration;

use crate::data::{Draw, Shape};
use crate::job::{Mode, Setup, Work};

/// The handler time that a run of records needs. Times are in microseconds.
pub struct Demand {
    mode: Mode,
    concurrency: u64,
    per_call: u64,
    calls: u64,
    overshoot: u64,
    pub records: u64,
    /// The records that can succeed.
    pub healthy: u64,
    total: u64,
    sequences: Vec<u64>,
    busiest: u64,
}

impl Demand {
    /// No records yet. Each wait lasts `overshoot` longer than its record asks.
    pub fn new(shape: Shape, setup: &Setup, overshoot: Duration) -> Self {
        Self {
            mode: setup.mode,
            concurrency: setup.concurrency as u64,
            per_call: setup.style.records_per_call() as u64,
            calls: match setup.work {
                Work::Calls(calls) => calls.into(),
                Work::Compute(_) | Work::Http(_) | Work::Publish(_) => 0,
            },
            overshoot: overshoot.as_micros() as u64,
            records: 0,
            healthy: 0,
            total: 0,
            sequences: vec![0; shape.keys.max(shape.partitions) as usize],
            busiest: 0,
        }
    }

    /// Adds records until `enough` holds.
    pub fn until(
        mut self,
        draws: impl IntoIterator<Item = Draw>,
        enough: impl Fn(&Self) -> bool,
    ) -> Self {
        for draw in draws {
            self.add(&draw);
            if enough(&self) {
                break;
            }
        }
        self
    }

    fn add(&mut self, draw: &Draw) {
        self.records += 1;
        if !draw.healthy() {
            return;
        }
        self.healthy += 1;
        let calls = (u64::from(draw.fail) + 1) * self.calls;
        let time = calls * (u64::from(draw.ms) * 1_000 + self.overshoot);
        self.total += time;
        let sequence = match self.mode {
            Mode::Key => &mut self.sequences[draw.key as usize],
            Mode::Partition => &mut self.sequences[draw.partition as usize],
            Mode::Shared | Mode::Channel => return,
        };
        *sequence += time;
        self.busiest = self.busiest.max(*sequence);
    }

    pub fn limit(&self) -> Duration {
        Duration::from_micros((self.total / self.concurrency).max(self.busiest) / self.per_call)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Style;

    /// The limit, in seconds, of one-second records given as key and failures, on two partitions.
    fn limit(setup: Setup, records: impl IntoIterator<Item = (u32, u32)>) -> u64 {
        let draws = records.into_iter().map(|(key, fail)| Draw {
            key,
            partition: key % 2,
            value_bytes: 100,
            ms: 900,
            fail,
        });
        Demand::new(Shape::default(), &setup, Duration::from_millis(100))
            .until(draws, |_| false)
            .limit()
            .as_secs()
    }

    fn setup(mode: Mode, concurrency: usize) -> Setup {
        Setup {
            mode,
            concurrency,
            ..Setup::default()
        }
    }

    #[test]
    fn distinct_keys_are_limited_by_the_concurrency() {
        assert_eq!(
            limit(setup(Mode::Key, 10), (0..100).map(|key| (key, 0))),
            10
        );
    }

    #[test]
    fn the_busiest_sequence_depends_on_the_mode() {
        let records = || (0..100).map(|n| (n % 4, 0));
        assert_eq!(limit(setup(Mode::Key, 10), records()), 25);
        assert_eq!(limit(setup(Mode::Partition, 10), records()), 50);
        assert_eq!(limit(setup(Mode::Shared, 10), records()), 10);
    }

    #[test]
    fn retries_count_and_records_that_never_succeed_do_not() {
        assert_eq!(
            limit(setup(Mode::Key, 10), [(0, 1), (0, 0), (1, u32::MAX)]),
            3
        );
    }

    #[test]
    fn a_batch_is_one_call() {
        let batched = Setup {
            style: Style::Batch,
            ..setup(Mode::Partition, 10)
        };
        assert_eq!(limit(batched, (0..1_000).map(|key| (key, 0))), 5);
    }

    #[test]
    fn sizing_stops_at_the_first_record_that_reaches_the_limit() {
        let shape = Shape {
            ms: 1_000,
            ..Shape::default()
        };
        let demand = Demand::new(shape, &setup(Mode::Key, 10), Duration::ZERO)
            .until(shape.draws(1), |demand| demand.limit().as_secs() >= 50);
        assert_eq!(demand.records, 500);
    }
}
