//! What the harness and a contestant's process say to each other.
//!
//! The process gets a [`Job`] as JSON in its last argument, and prints an [`Outcome`] as JSON on
//! standard output before it exits. A contestant in any language needs nothing else.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use highmark_tests::Order;
use serde::{Deserialize, Serialize};

use crate::usage::Usage;

/// The most records in a batch, and the most items in a coalesced call.
pub const BATCH_SIZE: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Contestant {
    /// This library, with default client settings
    Highmark,
    /// A serial loop that decodes and stores offsets: the client's own pace
    Bare,
    /// A task per record, a semaphore, per-key chaining and an offset tracker
    Handmade,
    /// ruststream with its rdkafka broker
    Ruststream,
    /// prosody with its in-memory store
    Prosody,
    /// franz-go with a pool of goroutines
    FranzGo,
    /// Spring Kafka's concurrent container
    Spring,
    /// Confluent's parallel-consumer
    ParallelConsumer,
    /// A serial loop that runs the handler between polls, for one experiment
    Plain,
}

impl Contestant {
    /// The rivals that have a way to run in `mode`.
    pub fn rivals(mode: Mode) -> Vec<Self> {
        let all = Self::value_variants().iter().copied();
        all.filter(|contestant| contestant.keeps(mode)).collect()
    }

    fn keeps(self, mode: Mode) -> bool {
        match self {
            Self::Highmark | Self::Bare | Self::Plain => false,
            Self::Handmade | Self::FranzGo => true,
            Self::Ruststream | Self::ParallelConsumer => mode != Mode::Channel,
            // Each has only one way to run, whose figure stands for every mode that it satisfies.
            Self::Spring | Self::Prosody => mode == Mode::Key,
        }
    }

    /// Whether it is a program of its own, under `rivals/`.
    pub fn is_outside(self) -> bool {
        !matches!(
            self,
            Self::Highmark | Self::Bare | Self::Handmade | Self::Plain
        )
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Highmark => "highmark",
            Self::Bare => "bare",
            Self::Handmade => "handmade",
            Self::Ruststream => "ruststream",
            Self::Prosody => "prosody",
            Self::FranzGo => "franz-go",
            Self::Spring => "spring",
            Self::ParallelConsumer => "parallel-consumer",
            Self::Plain => "plain",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub contestant: Contestant,
    /// The command that takes this job as its last argument.
    #[serde(skip)]
    pub program: Vec<String>,
    pub brokers: String,
    pub group: String,
    pub topics: Vec<String>,
    pub setup: Setup,
    /// Without a goal, the process drains and exits on SIGTERM.
    pub goal: Option<Goal>,
    /// Where to write each start and end of a handler. Never set when throughput is timed.
    pub ledger: Option<PathBuf>,
}

/// When a process stops by itself.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Goal {
    pub records: u64,
    /// Counted from the first handler's start.
    pub cap: Duration,
}

/// How a contestant consumes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub mode: Mode,
    pub concurrency: usize,
    /// Whether `concurrency` is only a ceiling.
    pub adaptive: bool,
    pub style: Style,
    pub work: Work,
    /// Records per second.
    pub rate_limit: Option<u32>,
    pub dead_letter: Option<String>,
    pub protocol: Protocol,
    pub instance_id: Option<String>,
    /// Whether records arrive during the run, so that a rival is tuned for latency.
    pub live: bool,
    /// Whether highmark keeps Prometheus metrics, which are then scraped every second.
    pub metrics: bool,
    /// The runtime's threads, if not one for each core. 1 is tokio's current-thread runtime.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threads: Option<usize>,
    /// How many records highmark's channel holds, if not ten times the concurrency.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capacity: Option<usize>,
    /// `max.poll.interval.ms` and the session timeout, if not the defaults.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub poll_interval: Option<Duration>,
    /// Whether `bare` runs on librdkafka's defaults instead of its tuned settings.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uses_client_defaults: bool,
}

impl Setup {
    /// The order that the ledger of such a run must show.
    pub fn order(&self) -> Order {
        match self.mode {
            Mode::Partition => Order::Partition,
            Mode::Key => Order::Key,
            Mode::Shared => Order::Any,
            Mode::Channel => Order::Arrival {
                concurrency: self.concurrency,
            },
        }
    }
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            mode: Mode::Key,
            concurrency: 1_000,
            adaptive: false,
            style: Style::Closure,
            work: Work::Calls(1),
            rate_limit: None,
            dead_letter: None,
            protocol: Protocol::Cooperative,
            instance_id: None,
            live: false,
            metrics: true,
            threads: None,
            capacity: None,
            poll_interval: None,
            uses_client_defaults: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    Partition,
    Key,
    Shared,
    Channel,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Protocol {
    Cooperative,
    Kip848,
    Eager,
}

/// How the handler is written. Only highmark has a choice.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Style {
    Closure,
    Trait,
    Macro,
    /// A closure beneath three tower layers that do nothing.
    Layered,
    Batch,
    /// A closure whose downstream calls go through a coalescer.
    Coalesced,
}

impl Style {
    pub fn records_per_call(self) -> usize {
        if self == Self::Batch { BATCH_SIZE } else { 1 }
    }
}

/// What the handler does with a decoded record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    /// Waits as long as the record says, this many times.
    Calls(u32),
    /// Computes for this many steps.
    Compute(u64),
    /// Posts to this URL, and fails unless the answer is a success.
    Http(String),
    /// Publishes the value to this topic, under the record's key.
    Publish(String),
}

/// What a process measured, from its first handler's start to its last one's end.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub records: u64,
    pub elapsed: Duration,
    pub usage: Usage,
    /// Rebalances after the first assignment and before shutdown. Only highmark counts them.
    pub rebalances: u64,
    /// Downstream calls that a coalescer made.
    pub coalesced_calls: u64,
}
