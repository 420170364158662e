//! Watches one group's resident memory: every worker's peak, and the oldest worker's trend.

use anyhow::{Result, ensure};

use super::Summary;

const CEILING_KIB: u64 = 160 * 1024;
/// What the allocator and the added partitions may still take once a worker is warm.
const GROWTH_KIB: u64 = 8 * 1024;
/// A third of a run needs this many samples to have a median worth comparing.
const FEWEST_SAMPLES: usize = 3;

#[derive(Default)]
pub(super) struct Memory {
    pub peak_kib: u64,
    /// The oldest worker's, after each round.
    pub samples_kib: Vec<u64>,
}

impl Memory {
    pub fn judge(&self, summary: &mut Summary) -> Result<()> {
        let (peak, growth) = (self.peak_kib, self.growth());
        ensure!(peak <= CEILING_KIB, "a worker's RSS reached {peak} KiB");
        ensure!(
            growth <= Some(GROWTH_KIB),
            "a worker's RSS keeps growing: {:?} KiB",
            self.samples_kib
        );
        summary.peak_kib = summary.peak_kib.max(peak);
        summary.growth_kib = summary.growth_kib.max(growth);
        Ok(())
    }

    /// From the middle third of the run to the last.
    fn growth(&self) -> Option<u64> {
        let third = self.samples_kib.len() / 3;
        if third < FEWEST_SAMPLES {
            return None;
        }
        let mut medians = self.samples_kib.rchunks(third).map(|samples| {
            let mut samples = samples.to_vec();
            *samples.select_nth_unstable(third / 2).1
        });
        Some(medians.next()?.saturating_sub(medians.next()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(megabytes: &[u64]) -> bool {
        let samples_kib: Vec<_> = megabytes.iter().map(|sample| sample * 1024).collect();
        let memory = Memory {
            peak_kib: *samples_kib.iter().max().unwrap(),
            samples_kib,
        };
        memory.judge(&mut Summary::default()).is_ok()
    }

    #[test]
    fn a_leak_or_a_high_peak_fails_but_warming_up_or_a_spike_does_not() {
        assert!(passes(&[10, 20, 30, 40, 40, 41, 41, 90, 41]));
        assert!(!passes(&[10, 14, 18, 22, 26, 30, 34, 38, 42]));
        assert!(!passes(&[500]));
    }
}
