//! Names for a partition, a place in it, and one assignment of it.

use std::fmt;
use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

/// One partition of one topic. It prints as `orders[3]`.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TopicPartition {
    pub(crate) topic: Arc<str>,
    pub(crate) partition: i32,
}

impl TopicPartition {
    /// Names a partition.
    pub fn new(topic: impl Into<Arc<str>>, partition: i32) -> Self {
        Self {
            topic: topic.into(),
            partition,
        }
    }

    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition's number.
    pub fn partition(&self) -> i32 {
        self.partition
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.topic, self.partition)
    }
}

impl fmt::Debug for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Sorted partitions as the log shows them: `orders[0-2, 7], refunds[1]`.
pub(crate) struct Listed<'a>(pub &'a [TopicPartition]);

impl fmt::Display for Listed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = |run: &[TopicPartition]| match run {
            [first, .., last] => format!("{}-{}", first.partition, last.partition),
            _ => run[0].partition.to_string(),
        };
        let topics = self.0.chunk_by(|a, b| a.topic == b.topic).map(|topic| {
            let runs = topic.chunk_by(|a, b| a.partition.abs_diff(b.partition) == 1);
            let ranges = Vec::from_iter(runs.map(range));
            format!("{}[{}]", topic[0].topic, ranges.join(", "))
        });
        f.write_str(&Vec::from_iter(topics).join(", "))
    }
}

/// An offset to fetch or commit, with the leader epoch of the record before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub offset: i64,
    pub leader_epoch: i32,
}

impl Position {
    /// Kafka's value for a leader epoch that is not known.
    pub const NO_LEADER_EPOCH: i32 = -1;

    pub fn at(offset: i64) -> Self {
        Self {
            offset,
            leader_epoch: Self::NO_LEADER_EPOCH,
        }
    }
}

/// Tells a topic from others of its name: digests of its cluster's id and of its own, or 0 if unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Incarnation {
    pub cluster: u32,
    pub topic: u32,
}

impl Incarnation {
    pub fn is_other_cluster(self, other: Self) -> bool {
        differ(self.cluster, other.cluster)
    }

    pub fn is_other_topic(self, other: Self) -> bool {
        differ(self.topic, other.topic)
    }
}

/// A topic that gets its first id, as its brokers are upgraded, is still the same.
fn differ(one: u32, other: u32) -> bool {
    one != other && one != 0 && other != 0
}

/// Identifies one assignment of one partition. No two assignments of a pool share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Epoch {
    /// Where the engine keeps the assignment's state.
    pub slot: u32,
    pub serial: u64,
}

/// The assignment that a record came from.
#[derive(Debug)]
pub(crate) struct Source {
    pub partition: TopicPartition,
    pub epoch: Epoch,
    /// Set when the assignment starts to drain, or is lost.
    pub draining: CancellationToken,
    pub incarnation: OnceLock<Incarnation>,
}

impl Source {
    pub fn new(partition: TopicPartition, epoch: Epoch) -> Arc<Self> {
        Arc::new(Self {
            partition,
            epoch,
            draining: CancellationToken::new(),
            incarnation: OnceLock::new(),
        })
    }

    /// The topic that the assignment's offsets are from, for all its life. Unknown until it is bound.
    pub fn incarnation(&self) -> Incarnation {
        self.incarnation.get().copied().unwrap_or_default()
    }

    pub fn bind(&self, incarnation: Incarnation) {
        self.incarnation.get_or_init(|| incarnation);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_names_each_topic_once_and_joins_neighbours() {
        let places = [("a", 0), ("a", 1), ("a", 2), ("a", 7), ("b", 8)];
        let partitions = places.map(|(topic, number)| TopicPartition::new(topic, number));
        assert_eq!(Listed(&partitions).to_string(), "a[0-2, 7], b[8]");
    }
}
