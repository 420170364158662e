//! Choices that hold for a whole pool.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::vocabulary::partition::TopicPartition;

/// Which records may run together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// One record or batch per partition: Kafka's own guarantee.
    #[default]
    PartitionOrdered,
    /// One record or batch per key within a partition. Records without a key are unordered.
    KeyOrdered,
    /// Any records, in no order. Partitions share the buffer fairly.
    SharedPool,
    /// Workers behind one queue. Records start in the order in which they arrived.
    BoundedChannel {
        /// How many records may wait for a worker. When that many do, intake slows to the workers' pace.
        capacity: usize,
    },
}

/// What the pool does about an attempt that runs longer than `max.poll.interval.ms`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overrun {
    /// Log an error that names the record, and let the attempt run on.
    #[default]
    Report,
    /// Also cancel the attempt, which then counts as a retryable failure.
    Cancel,
    /// Also shut down with [`Error::Overrun`](crate::Error::Overrun), so that another member takes over.
    Leave,
}

/// What the pool does when the offset to read was deleted, or its log was truncated or recreated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutOfRange {
    /// Log an error that names the offsets, and go on with the records that there are.
    #[default]
    Continue,
    /// Shut down with [`Error::OutOfRange`](crate::Error::OutOfRange). No commit passes the gap.
    Stop,
}

/// The offsets that are finished without being handled.
pub(crate) type Skips = BTreeMap<TopicPartition, BTreeSet<i64>>;

/// What a pause or a rewind applies to. A topic's name, a `(topic, partition)` pair or a [`TopicPartition`] converts
/// into one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scope {
    /// Every topic.
    Pool,
    /// Every partition of one topic.
    Topic(Arc<str>),
    /// One partition.
    Partition(TopicPartition),
}

impl From<&str> for Scope {
    fn from(topic: &str) -> Self {
        Self::Topic(topic.into())
    }
}

impl From<&String> for Scope {
    fn from(topic: &String) -> Self {
        topic.as_str().into()
    }
}

impl From<String> for Scope {
    fn from(topic: String) -> Self {
        Self::Topic(topic.into())
    }
}

impl From<TopicPartition> for Scope {
    fn from(partition: TopicPartition) -> Self {
        Self::Partition(partition)
    }
}

impl From<(&str, i32)> for Scope {
    fn from((topic, partition): (&str, i32)) -> Self {
        Self::Partition(TopicPartition::new(topic, partition))
    }
}
