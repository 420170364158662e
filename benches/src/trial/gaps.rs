//! How long partitions stood still while a record was waiting.
//!
//! A record waits from when the broker has it and the record before it of the same key has ended,
//! until it starts. A gap is a time in which some record of a partition waits and none starts. The
//! partition was *retained* if one process made the starts on both sides of the gap, else it *moved*.

use std::collections::HashMap;

/// The first run of one record. Times are in microseconds.
#[derive(Clone, Copy)]
pub struct Run {
    pub key: u32,
    pub produced: u64,
    pub started: u64,
    pub ended: u64,
    pub process: usize,
}

/// The longest gaps, in microseconds.
#[derive(Debug, Default, PartialEq)]
pub struct Gaps {
    pub retained: u64,
    pub moved: u64,
}

impl Gaps {
    /// Takes in one partition's runs, in offset order, leaving out the time before `since`.
    pub fn add_partition(&mut self, runs: &[Run], since: u64) {
        let mut key_free = HashMap::new();
        let mut starts: Vec<_> = runs
            .iter()
            .map(|run| {
                let free = key_free.insert(run.key, run.ended).unwrap_or(0);
                (run.started, run.process, run.produced.max(free))
            })
            .collect();
        starts.sort_unstable();

        // Backwards, to know the earliest time from which any record yet to start has waited.
        let mut waiting_since = u64::MAX;
        for pair in starts.windows(2).rev() {
            let ((before, from, _), (after, to, ready)) = (pair[0], pair[1]);
            waiting_since = waiting_since.min(ready);
            let gap = after.saturating_sub(before.max(waiting_since).max(since));
            let longest = if from == to {
                &mut self.retained
            } else {
                &mut self.moved
            };
            *longest = gap.max(*longest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs are given as key, produced, started and process, and each takes 100.
    fn gaps(runs: &[(u32, u64, u64, usize)], since: u64) -> (u64, u64) {
        let runs: Vec<_> = runs
            .iter()
            .map(|&(key, produced, started, process)| Run {
                key,
                produced,
                started,
                ended: started + 100,
                process,
            })
            .collect();
        let mut gaps = Gaps::default();
        gaps.add_partition(&runs, since);
        (gaps.retained, gaps.moved)
    }

    #[test]
    fn a_partition_with_nothing_to_do_has_no_gap() {
        assert_eq!(gaps(&[(1, 0, 0, 0), (2, 5_000, 5_003, 0)], 0), (3, 0));
    }

    #[test]
    fn a_change_of_process_makes_a_gap_a_move() {
        assert_eq!(
            gaps(&[(1, 0, 0, 0), (2, 10, 50, 0), (3, 60, 900, 1)], 0),
            (40, 840)
        );
    }

    #[test]
    fn a_backlog_counts_only_from_the_start_before() {
        assert_eq!(
            gaps(&[(1, 0, 500, 0), (2, 0, 510, 0), (3, 0, 530, 0)], 0),
            (20, 0)
        );
    }

    #[test]
    fn waiting_for_the_same_key_is_no_gap() {
        assert_eq!(gaps(&[(1, 0, 0, 0), (1, 1, 102, 0)], 0), (2, 0));
    }

    #[test]
    fn a_gap_begins_with_the_longest_waiter_even_if_another_starts_first() {
        assert_eq!(
            gaps(&[(1, 0, 0, 0), (2, 10, 801, 0), (3, 700, 800, 0)], 0),
            (790, 0)
        );
    }

    #[test]
    fn a_start_that_precedes_the_acknowledgement_is_no_gap() {
        assert_eq!(gaps(&[(1, 0, 0, 0), (2, 55, 50, 0)], 0), (0, 0));
    }

    #[test]
    fn time_before_the_measurement_is_left_out() {
        assert_eq!(gaps(&[(1, 0, 0, 0), (2, 10, 1_000, 1)], 990), (0, 10));
    }
}
