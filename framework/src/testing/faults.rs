//! Ways to make a simulated cluster misbehave. They serve highmark's own tests, and may change.

use std::time::Duration;

use super::journal::MemberId;
use super::simulated::{Shared, Stored};
use crate::vocabulary::partition::Position;
use crate::{Error, TopicPartition};

/// A handle for faults, from `Cluster::faults`.
#[derive(Clone)]
pub struct Faults(pub(super) Shared);

/// How a commit goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitFault {
    /// It is not stored, as during a rebalance or with a stale member epoch.
    Retry,
    /// It is not stored, as when the member may not commit.
    Refused,
    /// It is stored, and the member hears of a timeout.
    AnswerLost,
}

/// What all members together have asked of the cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Records fetched by a client, those that were then dropped included.
    pub fetched_records: usize,
    /// Their size.
    pub fetched_bytes: usize,
    /// Records that a pool has decoded.
    pub read_records: usize,
    /// Times that a partition's fetching was stopped.
    pub stops: usize,
    /// Commit requests.
    pub commits: usize,
    /// Clients that have connected and have not been dropped.
    pub clients: usize,
}

/// Faults of logs and fetches.
impl Faults {
    /// Leaves `offsets` unused at the log's end, as a transaction's markers do.
    pub fn gap(&self, topic: &str, partition: i32, offsets: i64) {
        self.0
            .change(|world| world.log(topic, partition).end += offsets);
    }

    /// Removes one record, as compaction does.
    pub fn compact(&self, topic: &str, partition: i32, offset: i64) {
        self.0.change(|world| {
            let records = &mut world.log(topic, partition).records;
            records.retain(|record| record.offset() != offset);
        });
    }

    /// Deletes the records below `offset`, as retention does.
    pub fn delete_below(&self, topic: &str, partition: i32, offset: i64) {
        self.0
            .change(|world| world.log(topic, partition).delete_below(offset));
    }

    /// Deletes a topic with its commits, and revokes its partitions.
    pub fn delete_topic(&self, topic: &str) {
        self.0.change(|world| {
            world.topics.remove(topic);
            for group in Vec::from_iter(world.groups.keys().cloned()) {
                let offsets = &mut world.group(&group).offsets;
                offsets.retain(|partition, _| partition.topic() != topic);
                world.revoke_where(&group, |partition| partition.topic() == topic);
            }
        });
    }

    /// Elects a leader whose log ends at `offset`, so that the offsets from there are used again.
    pub fn truncate(&self, topic: &str, partition: i32, offset: i64) {
        self.0
            .change(|world| world.log(topic, partition).truncate(offset));
    }

    /// Makes the running fetches of a partition deliver the records from `offset` again.
    pub fn repeat(&self, topic: &str, partition: i32, offset: i64) {
        let partition = TopicPartition::new(topic, partition);
        self.0.change(|world| {
            for node in &mut world.nodes {
                node.cursors.rewind(&partition, offset);
            }
        });
    }

    /// Fails the next `times` fetches of a partition.
    pub fn fail_fetches(&self, topic: &str, partition: i32, times: usize) {
        self.0
            .change(|world| world.log(topic, partition).failing_fetches = times);
    }

    /// Makes one record unreadable, as a batch that fails its CRC is.
    pub fn corrupt(&self, topic: &str, partition: i32, offset: i64) {
        self.0
            .change(|world| world.log(topic, partition).corrupt_offsets.push(offset));
    }

    /// The most records of one partition in one fetch; 500 by default.
    pub fn fetch_size(&self, records: usize) {
        self.0.change(|world| world.fetch_size = records.max(1));
    }

    /// How long it takes to read a commit, to start a fetch, and for a commit to arrive; none by default.
    pub fn latency(&self, latency: Duration) {
        self.0.change(|world| world.latency = latency);
    }

    pub fn counters(&self) -> Counters {
        self.0.lock().counters
    }
}

/// Faults of commits.
impl Faults {
    /// Stores a commit as another tool would, with no leader epoch.
    pub fn plant(&self, group: &str, topic: &str, partition: i32, offset: i64, metadata: &[u8]) {
        let stored = Stored::new(Position::at(offset), metadata.to_vec());
        let partition = TopicPartition::new(topic, partition);
        self.0
            .change(|world| world.group(group).offsets.insert(partition, stored));
    }

    /// The metadata of a partition's commit.
    pub fn metadata(&self, group: &str, topic: &str, partition: i32) -> Option<Vec<u8>> {
        let world = self.0.lock();
        let stored = world.stored(group, &TopicPartition::new(topic, partition))?;
        Some(stored.metadata.clone())
    }

    /// Spoils the next `times` commits, in place of any that were still to be spoiled.
    pub fn fail_commits(&self, times: usize, fault: CommitFault) {
        self.0
            .change(|world| world.commits.failing = (times > 0).then_some((times, fault)));
    }

    /// While set, commits stay on their way: they are neither stored nor answered.
    pub fn hold_commits(&self, hold: bool) {
        self.0.change(|world| world.commits.held = hold);
    }

    /// Makes the next commit take `stall`. For `echo` after its answer the broker stores copies of it,
    /// which the client had given up on: one behind each newer commit, and one at the end.
    pub fn stall_commit(&self, stall: Duration, echo: Duration) {
        self.0
            .change(|world| world.commits.stall = Some((stall, echo)));
    }

    /// The broker's `offset.metadata.max.bytes`; 4,096 by default.
    pub fn metadata_limit(&self, bytes: usize) {
        self.0.change(|world| world.commits.metadata_limit = bytes);
    }

    /// Forgets each commit when it is this old.
    pub fn offset_retention(&self, retention: Duration) {
        self.0.change(|world| world.commits.retention = retention);
    }
}

/// Faults of members.
impl Faults {
    /// Revokes one partition from its owner, and assigns it again once it is handed over.
    pub fn revoke(&self, group: &str, topic: &str, partition: i32) {
        let partition = TopicPartition::new(topic, partition);
        self.0
            .change(|world| world.revoke_where(group, |other| *other == partition));
    }

    /// Cuts or mends a member's link to the coordinator. While it is cut the member still fetches, but
    /// its commits time out, it hears nothing of the group and cannot leave, and its session runs out.
    pub fn cut(&self, member: MemberId, cut: bool) {
        self.0.change(|world| world.cut(member, cut));
    }

    /// Ends a member's client with a fatal error.
    pub fn fail_client(&self, member: MemberId) {
        self.0
            .change(|world| world.fail(member, Error::Client("a simulated fatal error".into())));
    }

    /// Makes a member's client panic at its next poll.
    pub fn panic_client(&self, member: MemberId) {
        self.0.change(|world| world.nodes[member].panics = true);
    }
}

/// Faults of dead-letter topics. For a missing one, do not create it.
impl Faults {
    /// While set, the topic refuses dead letters.
    pub fn fail_writes(&self, topic: &str, fail: bool) {
        self.0
            .change(|world| world.topic(topic).failing_writes = fail);
    }

    /// How long the topic takes to store a dead letter.
    pub fn delay_writes(&self, topic: &str, delay: Duration) {
        self.0
            .change(|world| world.topic(topic).write_delay = delay);
    }

    /// The most bytes of key, value and headers that the topic takes in a dead letter.
    pub fn max_message_bytes(&self, topic: &str, bytes: usize) {
        self.0
            .change(|world| world.topic(topic).max_message_bytes = bytes);
    }
}
