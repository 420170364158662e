//! The things that a trial measures.

use std::time::Duration;

use highmark_tests::Findings;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::usage::Usage;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Metric {
    /// Its field in the JSON.
    pub key: &'static str,
    pub label: &'static str,
    decimals: usize,
    /// A count of faults is judged by its worst round, not by the median.
    pub fault: bool,
}

const fn figure(key: &'static str, label: &'static str, decimals: usize) -> Metric {
    Metric {
        key,
        label,
        decimals,
        fault: false,
    }
}

const fn fault(key: &'static str, label: &'static str) -> Metric {
    Metric {
        key,
        label,
        decimals: 0,
        fault: true,
    }
}

macro_rules! metrics {
    ($($name:ident = $metric:expr;)*) => {
        $(pub const $name: Metric = $metric;)*
        const ALL: &[Metric] = &[$($name),*];
    };
}

metrics! {
    RATE = figure("records_per_s", "records/s", 0);
    CPU = figure("cpu_ns_per_record", "CPU ns/record", 0);
    RSS = figure("peak_rss_mb", "peak RSS MiB", 0);
    SHARE = figure("share_of_limit", "share of limit", 3);
    PER_CALL = figure("records_per_call", "records per call", 1);
    IDLE_CPU = figure("idle_share_of_core", "share of a core", 4);
    REQUEST_RATE = figure("requests_per_s", "requests/s", 2);
    CONNECTIONS = figure("connections", "connections", 0);
    FETCH_RATIO = figure("fetched_per_handled_byte", "bytes fetched ÷ handled", 3);
    LAG = figure("peak_lag_s", "peak lag, s of input", 2);
    P99 = figure("p99_latency_ms", "p99 latency ms", 2);
    RETAINED_GAP = figure("retained_gap_ms", "retained gap ms", 0);
    MOVED_GAP = figure("moved_gap_ms", "moved gap ms", 0);
    UNFINISHED = figure("peak_lag_records", "peak lag, records", 0);
    MEMBERS = figure("members", "members", 0);
    OLDEST_REPEAT = fault("oldest_repeat_ms", "oldest repeat ms");
    OUTAGE_CALLS = figure("outage_share_of_calls", "calls in outage ÷ normal", 4);
    RECOVERY = figure("recovery_s", "recovery s", 1);
    RATE_HELD = figure("share_of_rate_limit", "share of rate limit", 3);
    SHARE_OF_200 = figure("share_of_capacity_200", "share of 200", 3);
    SHARE_OF_50 = figure("share_of_capacity_50", "share of 50", 3);
    SHARE_OF_400 = figure("share_of_capacity_400", "share of 400", 3);
    SLOWDOWN_200 = figure("slowdown_200", "slowdown at 200", 2);
    SLOWDOWN_50 = figure("slowdown_50", "slowdown at 50", 2);
    SLOWDOWN_400 = figure("slowdown_400", "slowdown at 400", 2);
    LOST = fault("lost", "lost");
    DUPLICATES = fault("duplicates", "duplicates");
    DISORDER = fault("order_violations", "out of order");
    DEAD_LETTERS = fault("dead_letters", "dead letters");
    REBALANCES = fault("rebalances", "rebalances");
}

pub const CAPACITY_SHARE: [Metric; 3] = [SHARE_OF_200, SHARE_OF_50, SHARE_OF_400];
pub const SLOWDOWN: [Metric; 3] = [SLOWDOWN_200, SLOWDOWN_50, SLOWDOWN_400];

impl Serialize for Metric {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.key)
    }
}

impl<'de> Deserialize<'de> for Metric {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let key = String::deserialize(deserializer)?;
        let found = ALL.iter().find(|metric| metric.key == key).copied();
        found.ok_or_else(|| D::Error::custom(format!("there is no figure `{key}`")))
    }
}

impl Metric {
    /// With the metric's decimals, and commas between thousands.
    pub fn show(&self, value: f64) -> String {
        let mut text = format!("{value:.*}", self.decimals);
        let first = usize::from(text.starts_with('-'));
        let mut at = text.find('.').unwrap_or(text.len());
        while at > first + 3 {
            at -= 3;
            text.insert(at, ',');
        }
        text
    }
}

/// Seconds from the start, and a value.
pub type Curve = Vec<(f64, f64)>;

/// What one trial measured.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    /// In the order of the report's columns.
    pub figures: Vec<(Metric, f64)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub curves: Vec<(Metric, Curve)>,
}

impl Sample {
    /// The figures that every trial has.
    pub fn new(records: u64, elapsed: Duration, usage: Usage) -> Self {
        Self::default()
            .with(RATE, records as f64 / elapsed.as_secs_f64())
            .with(CPU, usage.cpu.as_nanos() as f64 / records as f64)
            .with(RSS, usage.peak_rss_kib as f64 / 1024.0)
    }

    /// Leaves out a value that is the result of dividing by nothing.
    pub fn with(mut self, metric: Metric, value: f64) -> Self {
        self.figures
            .extend(value.is_finite().then_some((metric, value)));
        self
    }

    pub fn with_findings(self, findings: &Findings) -> Self {
        self.with(LOST, findings.lost.len() as f64)
            .with(DUPLICATES, findings.duplicates.len() as f64)
            .with(
                DISORDER,
                (findings.out_of_order.len() + findings.overlapping.len()) as f64,
            )
    }

    pub fn get(&self, wanted: Metric) -> Option<f64> {
        self.figures
            .iter()
            .find_map(|&(metric, value)| (metric == wanted).then_some(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thousands_are_grouped() {
        assert_eq!(RATE.show(1_234_567.8), "1,234,568");
        assert_eq!(P99.show(-123.0), "-123.00");
        assert_eq!(P99.show(1_000.5), "1,000.50");
    }

    #[test]
    fn a_run_without_records_has_no_cost_per_record() {
        let sample = Sample::new(0, Duration::from_secs(1), Usage::default());
        assert_eq!((sample.get(RATE), sample.get(CPU)), (Some(0.0), None));
    }
}
