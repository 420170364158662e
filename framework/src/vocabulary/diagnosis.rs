//! How far behind a pool is, why, and what would help.

use std::fmt;
use std::time::Duration;

use super::failure::FailureClass;
use super::partition::TopicPartition;

/// Why a pool is behind, from [`Control::diagnosis`](crate::Control::diagnosis).
///
/// It covers the partitions of this member. Rates are per second, over the last 30 seconds. What the
/// cluster has not told yet is `None`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Diagnosis {
    /// What holds the pool back. `None` while it keeps up.
    pub bottleneck: Option<Bottleneck>,
    /// Offsets written to the logs.
    pub input_rate: Option<f64>,
    /// Records finished.
    pub output_rate: f64,
    /// Records that are not finished, read or not.
    pub lag: Option<u64>,
    /// How fast that grows. It is negative while the pool catches up.
    pub lag_growth: Option<f64>,
    /// When the lag will be gone at these rates. `None` if it does not shrink.
    pub time_to_catch_up: Option<Duration>,
    /// When retention will first delete an unfinished record at these rates. `None` if it does not gain
    /// on the pool, or has never deleted anything.
    pub time_to_retention: Option<Duration>,
    /// How long ago the log end was read that is the least recent. Lag is no fresher than this.
    pub log_end_age: Option<Duration>,
    /// The subscribed topics that cannot be read, sorted.
    pub unavailable_topics: Vec<(String, Unavailable)>,
    /// The assigned partitions, sorted.
    pub partitions: Vec<PartitionLag>,
}

impl Diagnosis {
    /// Removes every handler's error text, which may quote a record, for a reader who may not see records.
    #[must_use]
    pub fn without_error_text(mut self) -> Self {
        match &mut self.bottleneck {
            Some(Bottleneck::FailingDownstream { error, .. }) => *error = None,
            Some(Bottleneck::StuckRecord { record, .. }) => record.error = None,
            _ => {}
        }
        for record in self.partitions.iter_mut().flat_map(|it| &mut it.oldest) {
            record.error = None;
        }
        self
    }
}

/// One partition's part of a [`Diagnosis`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionLag {
    /// Which partition.
    pub partition: TopicPartition,
    /// The offset that the broker has acknowledged.
    pub committed: Option<i64>,
    /// The offset that the next record written will get, or the pool's stop if that is lower.
    pub log_end: Option<i64>,
    /// Retained offsets from the commit on: the lag that Kafka's own tools show.
    pub committed_lag: Option<u64>,
    /// Records that are not finished, read or not. One stuck record counts as one.
    pub unfinished_lag: Option<u64>,
    /// The unfinished records that are in calls.
    pub running: usize,
    /// The oldest unfinished record in the buffer, which the commit cannot pass.
    pub oldest: Option<OldestRecord>,
}

/// The record that a partition's commit waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OldestRecord {
    /// Its offset.
    pub offset: i64,
    /// How long this member has had it.
    pub age: Duration,
    /// Its failed attempts.
    pub failures: u32,
    /// The class of the last one's failure.
    pub failure_class: Option<FailureClass>,
    /// The text of the last one's error. It may quote the record.
    pub error: Option<String>,
}

/// Why a topic cannot be read or written. The pool takes it up once it can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unavailable {
    /// It does not exist.
    Missing,
    /// This client may not see it.
    Denied,
}

impl Unavailable {
    /// `missing` or `denied`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::Denied => "denied",
        }
    }
}

/// What holds a pool back. It prints as one sentence, and [`advice`](Self::advice) gives the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bottleneck {
    /// The group has given this member nothing.
    NoPartitions,
    /// No commit has been acknowledged for a session timeout, so no record starts.
    GroupUnreachable,
    /// A topic that handlers publish to is missing or denied, so no record starts.
    #[non_exhaustive]
    OutputUnavailable {
        /// The output topic.
        topic: String,
        /// Why it cannot be written.
        reason: Unavailable,
    },
    /// A breaker is open, dead letters have flooded, or most attempts fail.
    #[non_exhaustive]
    FailingDownstream {
        /// Whose handler fails.
        topic: String,
        /// One of its errors.
        error: Option<String>,
    },
    /// A partition with records to handle has been paused.
    #[non_exhaustive]
    Paused {
        /// The first such partition.
        partition: TopicPartition,
    },
    /// Every worker is taken, and no call has ended for 25 seconds, and for one and a half average calls.
    #[non_exhaustive]
    HungCalls {
        /// How many calls are running.
        calls: usize,
        /// The partition of the oldest call's first record.
        partition: TopicPartition,
        /// That record's offset.
        offset: i64,
        /// How long the oldest call has run.
        age: Duration,
    },
    /// One record has been running or failing for 30 seconds, and for five average calls.
    #[non_exhaustive]
    StuckRecord {
        /// Where it is.
        partition: TopicPartition,
        /// The record.
        record: OldestRecord,
    },
    /// Records are ready, and every worker is taken.
    #[non_exhaustive]
    Concurrency {
        /// The limit on handler calls.
        limit: usize,
    },
    /// Records wait for a rate limit, or for a tower layer that is not ready.
    #[non_exhaustive]
    RateLimit {
        /// The builder's or the topic's setting: `rate_limit`, `key_rate_limit`, `tenant_rate_limit` or `layer`.
        setting: &'static str,
        /// Whose setting it is, unless it is the pool's.
        topic: Option<String>,
    },
    /// Records are ready and workers are free, but the runtime's threads are busy.
    Cpu,
    /// Each partition runs one call at a time, and workers are idle.
    PartitionOrder,
    /// Records wait behind others of their key, and workers are idle.
    #[non_exhaustive]
    HotKey {
        /// The key's partition.
        partition: TopicPartition,
        /// The offset of its first unfinished record, by which the key can be looked up.
        offset: i64,
        /// Its records in the buffer.
        records: usize,
    },
    /// Workers are idle, and the buffer has no room for the records that they could take.
    FullBuffer,
    /// Workers are idle, and the records that they could take have not arrived.
    Fetching,
}

impl Bottleneck {
    /// Every [`name`](Self::name).
    pub const NAMES: &[&str] = &[
        "no_partitions",
        "group_unreachable",
        "output_unavailable",
        "failing_downstream",
        "paused",
        "hung_calls",
        "stuck_record",
        "concurrency",
        "rate_limit",
        "cpu",
        "partition_order",
        "hot_key",
        "full_buffer",
        "fetching",
    ];

    /// Its name in metrics and in JSON, such as `hot_key`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::NoPartitions => "no_partitions",
            Self::GroupUnreachable => "group_unreachable",
            Self::OutputUnavailable { .. } => "output_unavailable",
            Self::FailingDownstream { .. } => "failing_downstream",
            Self::Paused { .. } => "paused",
            Self::HungCalls { .. } => "hung_calls",
            Self::StuckRecord { .. } => "stuck_record",
            Self::Concurrency { .. } => "concurrency",
            Self::RateLimit { .. } => "rate_limit",
            Self::Cpu => "cpu",
            Self::PartitionOrder => "partition_order",
            Self::HotKey { .. } => "hot_key",
            Self::FullBuffer => "full_buffer",
            Self::Fetching => "fetching",
        }
    }

    /// The setting or the action that would help.
    pub fn advice(&self) -> &'static str {
        match self {
            Self::NoPartitions => {
                "Check that the topics exist and that the brokers can be reached. If the group has more members than partitions, this one is a spare."
            }
            Self::GroupUnreachable => {
                "Check the brokers and the network. The log says why commits fail."
            }
            Self::OutputUnavailable { .. } => {
                "Create the topic, or allow this client to describe and write it. The pool then goes on by itself."
            }
            Self::FailingDownstream { .. } => {
                "Repair what the handler calls. The pool then goes on by itself. Records that wait for the flood limit need other records to succeed, or `resume`."
            }
            Self::Paused { .. } => "`resume` it with the scope that paused it.",
            Self::HungCalls { .. } => {
                "Set `timeout`, which cancels and retries a call that hangs, and check what the handler waits for."
            }
            Self::StuckRecord { .. } => {
                "`skip` or `dead_letter` it. A `timeout` and a `dead_letter` topic move such records aside by themselves."
            }
            Self::Concurrency { .. } => {
                "Raise `concurrency` if the downstream can take more, or use a batch handler."
            }
            Self::RateLimit { .. } => "Raise that limit if the downstream can take more.",
            Self::Cpu => {
                "Give the runtime more cores or add members, and move blocking work to `spawn_blocking`."
            }
            Self::PartitionOrder => {
                "Set `mode` to `KeyOrdered` if order matters only within a key, or use a batch handler."
            }
            Self::HotKey { .. } => {
                "Use a batch handler, which takes a key's records together, or a finer key. More workers or members will not help."
            }
            Self::FullBuffer => "Raise `buffer`. Running records come out of half of it.",
            Self::Fetching => {
                "Look in the log for fetch errors, and check the brokers, the network and open transactions. Then raise `buffer` or `partition_fetch_max_bytes`."
            }
        }
    }
}

impl fmt::Display for Bottleneck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let because = |error: &Option<String>| error.as_ref().map(|error| format!(": {error}"));
        match self {
            Self::NoPartitions => write!(f, "No partitions are assigned to this member"),
            Self::GroupUnreachable => write!(f, "The group does not answer, so no record starts"),
            Self::OutputUnavailable { topic, reason } => {
                let reason = reason.name();
                write!(
                    f,
                    "The output topic {topic} is {reason}, so no record starts"
                )
            }
            Self::FailingDownstream { topic, error } => {
                let because = because(error).unwrap_or_default();
                write!(f, "The handler of {topic} keeps failing{because}")
            }
            Self::Paused { partition } => write!(f, "{partition} is paused"),
            Self::HungCalls {
                calls,
                partition,
                offset,
                age,
            } => write!(
                f,
                "All {calls} workers hang; the oldest call, for {partition} offset {offset}, has run for {age:.0?}"
            ),
            Self::StuckRecord { partition, record } => write!(
                f,
                "{partition} offset {} has been stuck for {:.0?}{}",
                record.offset,
                record.age,
                because(&record.error).unwrap_or_default()
            ),
            Self::Concurrency { limit } => write!(f, "All {limit} workers are busy"),
            Self::RateLimit { setting, topic } => {
                let owner = topic.as_deref().unwrap_or("the pool");
                write!(f, "Records wait for the {setting} of {owner}")
            }
            Self::Cpu => write!(f, "The runtime's threads are busy"),
            Self::PartitionOrder => {
                write!(f, "Partition order allows one call per partition at a time")
            }
            Self::HotKey {
                partition,
                offset,
                records,
            } => write!(
                f,
                "{records} records wait on one key, that of {partition} offset {offset}"
            ),
            Self::FullBuffer => write!(f, "The buffer is full while workers are idle"),
            Self::Fetching => write!(f, "Records arrive more slowly than they could be handled"),
        }
    }
}

/// Where a pool is in its life, from [`Control::health`](crate::Control::health).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    /// It has not heard from its group yet.
    Starting,
    /// It has heard from its group, whether or not it got partitions and its handlers succeed.
    Running,
    /// It is shutting down.
    Stopping,
    /// Its own poll loop has not turned for 30 seconds.
    Hung,
    /// Its run has ended.
    Stopped,
}

impl Health {
    /// For a liveness probe: false only if a restart would help.
    pub fn is_live(self) -> bool {
        !matches!(self, Self::Hung | Self::Stopped)
    }

    /// For a readiness probe. A member without partitions is ready, so a rolling deploy goes on.
    pub fn is_ready(self) -> bool {
        self == Self::Running
    }

    /// Its name in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Hung => "hung",
            Self::Stopped => "stopped",
        }
    }
}
