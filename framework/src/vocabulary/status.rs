//! What a pool says of itself, while it runs and when it has stopped.

use super::partition::TopicPartition;

/// What a pool did, from its start to its graceful end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Records that succeeded, became dead letters or were skipped.
    pub finished: u64,
    /// The finished records that became dead letters.
    pub dead_lettered: u64,
    /// The finished records that were skipped.
    pub skipped: u64,
    /// Records whose attempt was cancelled by a drain deadline or a lost partition. They run again.
    pub abandoned: u64,
    /// Whether the broker acknowledged the last commit. If not, some finished records run again.
    pub committed: bool,
    /// Whether it ended because the group had reached its [stop](crate::Builder::stop_at).
    pub reached_stop: bool,
}

/// How far a group has come from its start to its [stop](crate::Builder::stop_at), over all members.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The offsets that are committed, those of earlier runs included.
    pub done: u64,
    /// All offsets between the two. Some may hold no record.
    pub total: u64,
}

/// A snapshot of a running pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The present limit on handler calls.
    pub concurrency: usize,
    /// Handler calls under way.
    pub running: usize,
    /// Records in the pool's buffer, running ones included.
    pub buffered_records: usize,
    /// The memory that they take.
    pub buffered_bytes: usize,
    /// Records that succeeded, became dead letters or were skipped.
    pub finished: u64,
    /// Failed attempts that were set to run again.
    pub retried: u64,
    /// The finished records that became dead letters.
    pub dead_lettered: u64,
    /// The finished records that were skipped.
    pub skipped: u64,
    /// Attempts that outlasted the poll budget.
    pub overruns: u64,
    /// Rebalance events that gave or took at least one partition.
    pub rebalances: u64,
    /// How often a partition began to wait for room in the buffer, after it had been at its log's end or was assigned.
    pub fetch_stops: u64,
    /// Set if the pool has a stop, once that is known.
    pub progress: Option<Progress>,
    /// The topics of which a partition is assigned, sorted.
    pub topics: Vec<TopicStatus>,
    /// The assigned partitions, sorted.
    pub partitions: Vec<PartitionStatus>,
}

/// One topic's part of a [`Status`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicStatus {
    /// The topic's name.
    pub name: String,
    /// Its handler's name.
    pub handler: String,
    /// Whether the circuit breaker is holding records back.
    pub breaker_open: bool,
    /// Whether the [flood limit](crate::DeadLetters::flood_limit) is reached, so that further dead letters wait.
    pub flooded: bool,
}

/// One partition's part of a [`Status`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// Which partition.
    pub partition: TopicPartition,
    /// The offset that the broker has acknowledged.
    pub committed: Option<i64>,
    /// The first unfinished offset, once the start is known.
    pub highmark: Option<i64>,
    /// Its records in the buffer.
    pub buffered: usize,
    /// Its records in handler calls.
    pub running: usize,
    /// Whether it is paused, by itself or with its topic or the pool.
    pub paused: bool,
    /// Whether it is being handed over.
    pub draining: bool,
}
