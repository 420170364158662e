//! Counters and histograms as plain numbers, and the places on a record's way that add to them.

use std::time::Duration;

use crate::engine::calls::Call;
use crate::engine::tracker::Id;
use crate::engine::{Engine, TopicId};

const MILLI: u64 = 1_000_000;
const SECOND: u64 = 1_000 * MILLI;

/// Upper bounds in nanoseconds.
const TIMES: &[u64] = &[
    MILLI,
    5 * MILLI,
    10 * MILLI,
    25 * MILLI,
    50 * MILLI,
    100 * MILLI,
    250 * MILLI,
    500 * MILLI,
    SECOND,
    2_500 * MILLI,
    5 * SECOND,
    10 * SECOND,
    30 * SECOND,
    60 * SECOND,
    300 * SECOND,
    900 * SECOND,
    3_600 * SECOND,
];
const SIZES: &[u64] = &[1, 2, 5, 10, 25, 50, 100, 250, 500, 1_000, 5_000, 10_000];

#[derive(Clone)]
pub(crate) struct Histogram {
    pub bounds: &'static [u64],
    /// One for each bound, not cumulative, and then one for all that is larger.
    pub counts: [u64; TIMES.len() + 1],
    pub sum: u128,
    /// Neighbouring records mostly share a bucket, which saves the search.
    last: usize,
}

impl Histogram {
    fn new(bounds: &'static [u64]) -> Self {
        Self {
            bounds,
            counts: Default::default(),
            sum: 0,
            last: 0,
        }
    }

    #[inline]
    fn add(&mut self, value: u64) {
        let (below, above) = self.bounds.split_at(self.last);
        if below.last().is_some_and(|&bound| value <= bound)
            || above.first().is_some_and(|&bound| value > bound)
        {
            self.last = self.bounds.partition_point(|&bound| bound < value);
        }
        self.counts[self.last] += 1;
        self.sum += u128::from(value);
    }
}

/// Why a batch was started.
#[derive(Clone, Copy)]
pub(crate) enum Closed {
    Size,
    Bytes,
    Wait,
    Retry,
    Drain,
}

impl Closed {
    pub const NAMES: [&str; 5] = ["size", "bytes", "wait", "retry", "drain"];
}

/// One topic's measurements. They last as long as its state does.
#[derive(Clone)]
pub(crate) struct Tally {
    pub succeeded: u64,
    pub retried: u64,
    pub dead_lettered: u64,
    pub skipped: u64,
    /// Offsets that were deleted before they were read.
    pub missing: u64,
    pub handler_time: Histogram,
    pub queue_time: Histogram,
    pub end_to_end_time: Histogram,
    pub batch_size: Histogram,
    /// By [`Closed`].
    pub batches: [u64; Closed::NAMES.len()],
}

impl Tally {
    pub fn new() -> Self {
        Self {
            succeeded: 0,
            retried: 0,
            dead_lettered: 0,
            skipped: 0,
            missing: 0,
            handler_time: Histogram::new(TIMES),
            queue_time: Histogram::new(TIMES),
            end_to_end_time: Histogram::new(TIMES),
            batch_size: Histogram::new(SIZES),
            batches: Default::default(),
        }
    }

    pub fn count_batch(&mut self, records: usize, closed: Closed) {
        self.batch_size.add(records as u64);
        self.batches[closed as usize] += 1;
    }

    pub fn mean_call(&self) -> Duration {
        let calls: u64 = self.handler_time.counts.iter().sum();
        Duration::from_nanos((self.handler_time.sum / u128::from(calls.max(1))) as u64)
    }
}

/// The rebalances that this member had a part in.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rebalances {
    pub count: u64,
    /// Those whose beginning it saw: its own join, a revocation or a loss.
    pub timed: u32,
    pub total_time: Duration,
    pub last_time: Duration,
}

impl Engine {
    /// Starts measuring queue and end-to-end times. `unix_time` is the wall clock now.
    pub fn time_records(&mut self, unix_time: Duration) {
        self.watch();
        let since_zero = Duration::from_nanos(self.out.now.0);
        self.observation.timing = Some(unix_time.saturating_sub(since_zero));
    }

    /// For a handler call that ran and has ended.
    #[inline]
    pub(in crate::engine) fn meter_call(&mut self, call: &Call) {
        self.observation.last_call_end = self.out.now;
        let tally = &mut self.topics[call.topic].tally;
        tally.handler_time.add(self.out.now.0 - call.started.0);
        if self.observation.timing.is_some() {
            let entries = call.members.ids().iter().map(|&id| &self.entries[id]);
            for entry in entries.filter(|entry| !entry.tried) {
                tally.queue_time.add(call.started.0 - entry.arrived.0);
            }
        }
    }

    /// For a record that is about to finish by success.
    #[inline]
    pub(in crate::engine) fn meter_success(&mut self, topic: TopicId, id: Id) {
        let tally = &mut self.topics[topic].tally;
        tally.succeeded += 1;
        let Some(zero) = self.observation.timing else {
            return;
        };
        let held = self.entries[id].bytes;
        let timestamp = self.chunks.chunk(held).timestamp(held.index as usize);
        if let Ok(written) = u64::try_from(timestamp) {
            let now = (self.out.now + zero).0;
            let took = now.saturating_sub(written.saturating_mul(MILLI));
            tally.end_to_end_time.add(took);
        }
    }

    /// For each answer of the group. `took` is known if this member saw the rebalance begin.
    pub(in crate::engine) fn meter_assignment(&mut self, took: Option<Duration>, gained: bool) {
        let seen = &mut self.observation;
        (seen.next_survey, seen.next_census) = (self.out.now, self.out.now);
        seen.has_joined = true;
        seen.rebalances.count += u64::from(gained || took.is_some());
        if let Some(took) = took {
            seen.rebalances.timed += 1;
            seen.rebalances.total_time += took;
            seen.rebalances.last_time = took;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_counts_in_the_first_bucket_that_holds_it_whatever_came_before() {
        let mut histogram = Histogram::new(&[1, 5, 10]);
        for value in [5, 6, 5, 2, 1, 0, 11, u64::MAX, 10, 1] {
            histogram.add(value);
        }
        assert_eq!(histogram.counts[..4], [3, 3, 2, 2]);
        assert_eq!(histogram.sum, u128::from(u64::MAX) + 41);
    }
}
