//! What a run's figures depend on: the command, the machine and the versions.

use std::process::Command;
use std::time::Duration;

use highmark_tests::get_kafka_version;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct About {
    /// Whether the program was unoptimised or the run scaled down.
    pub is_trial: bool,
    /// Lines of Markdown.
    pub facts: Vec<String>,
}

impl About {
    pub fn new(command: &str, is_trial: bool, own_broker: bool, overshoot: Duration) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let processor = field("/proc/cpuinfo", "model name");
        let kib = field("/proc/meminfo", "MemTotal")
            .trim_end_matches(" kB")
            .parse();
        let gib = kib.unwrap_or(f64::NAN) / f64::from(1 << 20);
        let broker = if own_broker {
            format!(
                "Apache Kafka {} on {}, on the same machine",
                get_kafka_version(),
                version("java")
            )
        } else {
            "a cluster that was already running".into()
        };
        let facts = vec![
            format!("Command: `{command}`. A timer ran {overshoot:.1?} over."),
            format!("Machine: {cores} cores of {processor}, {gib:.0} GiB, Linux"),
            format!("Broker: {broker}"),
            format!(
                "`highmark`: {}, with librdkafka {} and {}, as are `bare` and `handmade`",
                env!("CARGO_PKG_VERSION"),
                rdkafka::util::get_rdkafka_version().1,
                version("rustc"),
            ),
        ];
        Self { is_trial, facts }
    }
}

fn field(file: &str, name: &str) -> String {
    let text = std::fs::read_to_string(file).unwrap_or_default();
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(name)?.split_once(':'));
    value.map_or("unknown", |(_, value)| value.trim()).into()
}

/// A program's name and number, such as `rustc 1.88.0`.
fn version(program: &str) -> String {
    let output = Command::new(program).arg("--version").output();
    let printed = output.map(|output| output.stdout).unwrap_or_default();
    let printed = String::from_utf8_lossy(&printed);
    printed
        .split_whitespace()
        .take(2)
        .collect::<Vec<_>>()
        .join(" ")
}
