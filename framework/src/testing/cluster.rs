//! The users' handle on a simulated cluster.

use std::sync::Arc;

use super::faults::Faults;
use super::group::Group;
use super::journal::Entry;
use super::member::Member;
use super::message::Message;
use super::simulated::{self, Shared};
use crate::vocabulary::display::debug_as_name;
use crate::{Kafka, Pool, RawRecord};

/// A Kafka cluster in memory. Its clones are the same cluster.
#[derive(Clone, Default)]
pub struct Cluster {
    pub(super) world: Shared,
}

debug_as_name!(Cluster);

impl Cluster {
    /// A cluster with no topics.
    pub fn new() -> Self {
        Self::default()
    }

    /// Creates a topic. Pools that subscribe to it take it up at once.
    ///
    /// # Panics
    ///
    /// If it exists, or `partitions` is not above 0.
    #[track_caller]
    pub fn create_topic(&self, name: &str, partitions: i32) {
        let mut world = self.world.lock();
        assert!(
            !world.topics.contains_key(name),
            "the topic {name:?} exists already"
        );
        world.add_partitions(name, partitions);
    }

    /// Adds `more` partitions to a topic.
    ///
    /// # Panics
    ///
    /// If it does not exist, or `more` is not above 0.
    #[track_caller]
    pub fn add_partitions(&self, topic: &str, more: i32) {
        let mut world = self.world.lock();
        world.topic(topic);
        world.add_partitions(topic, more);
    }

    /// Appends a record to a topic, and returns it with its partition and offset.
    ///
    /// # Panics
    ///
    /// If the topic or the chosen partition does not exist.
    #[track_caller]
    pub fn send(&self, topic: &str, message: impl Into<Message>) -> RawRecord {
        self.world.lock().append(topic, message.into())
    }

    /// The records that a topic holds, by partition and offset. This reads dead letters and what
    /// handlers have published too.
    ///
    /// # Panics
    ///
    /// If the topic does not exist.
    #[track_caller]
    pub fn records(&self, topic: &str) -> Vec<RawRecord> {
        let mut world = self.world.lock();
        let logs = world.topic(topic).logs.iter();
        logs.flat_map(|log| log.records.iter().cloned()).collect()
    }

    /// Settings that connect a pool to this cluster, as a member of `group`.
    ///
    /// The protocol, the instance id, the timeouts and the start position take effect. Other settings
    /// are only checked.
    pub fn kafka(&self, group: &str) -> Kafka {
        let (world, outputs) = (self.world.clone(), self.world.clone());
        Kafka::simulated(
            group,
            Arc::new(move |membership, protocol, start, budget| {
                Arc::new(simulated::Access::new(
                    &world, membership, protocol, start, budget,
                ))
            }),
            Arc::new(outputs),
        )
    }

    /// Runs a pool in the background, on the present runtime.
    ///
    /// # Panics
    ///
    /// If the pool was not built from this cluster's [`kafka`](Self::kafka).
    #[track_caller]
    pub fn start(&self, pool: Pool) -> Member {
        Member::start(&self.world, pool)
    }

    /// What a consumer group has done.
    pub fn group(&self, name: &str) -> Group {
        Group {
            world: self.world.clone(),
            name: name.into(),
        }
    }

    #[doc(hidden)]
    pub fn faults(&self) -> Faults {
        Faults(self.world.clone())
    }

    #[doc(hidden)]
    pub fn journal(&self) -> Vec<Entry> {
        self.journal_from(0)
    }

    #[doc(hidden)]
    pub fn journal_from(&self, index: usize) -> Vec<Entry> {
        self.world.lock().journal[index..].to_vec()
    }
}
