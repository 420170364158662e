//! The processor time and the memory that a process has used, from Linux's `/proc`.
//!
//! `getrusage` will not do: its peak survives `exec`, and so includes the harness's own.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// The unit of the times in `/proc`.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    /// User and system time of all threads, from the start of the process.
    pub cpu: Duration,
    pub peak_rss_kib: u64,
}

impl Usage {
    pub fn of(process: u32) -> Result<Self> {
        let read = |file| {
            let path = format!("/proc/{process}/{file}");
            std::fs::read_to_string(&path)
                .with_context(|| format!("cannot read {path}; the benchmarks need Linux"))
        };
        Self::parse(&read("stat")?, &read("status")?)
            .with_context(|| format!("/proc/{process} shows no processor time or peak memory"))
    }

    fn parse(stat: &str, status: &str) -> Option<Self> {
        // The program's name, in brackets, may hold anything.
        let mut times = stat.rsplit_once(')')?.1.split_whitespace().skip(11);
        let mut ticks = || times.next()?.parse::<u32>().ok();
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(Self {
            cpu: TICK * (ticks()? + ticks()?),
            peak_rss_kib: peak.strip_suffix("kB")?.trim().parse().ok()?,
        })
    }

    /// The time of both processes, and the peak of the larger.
    pub fn join(self, other: Self) -> Self {
        Self {
            cpu: self.cpu + other.cpu,
            peak_rss_kib: self.peak_rss_kib.max(other.peak_rss_kib),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn user_and_system_time_add_up_whatever_the_name() {
        let stat = "7 (a) b) S 1 7 7 0 -1 4194304 90 0 0 0 120 30 5 5 20 0";
        let usage = Usage::parse(stat, "VmPeak:\t 9 kB\nVmHWM:\t  2048 kB\n").unwrap();
        assert_eq!((usage.cpu.as_millis(), usage.peak_rss_kib), (1_500, 2_048));
    }
}
