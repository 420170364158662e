//! What a consumer group has done, as read from the cluster's journal and its coordinator.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::journal::{Fact, Outcome};
use super::simulated::Shared;
use crate::vocabulary::display::debug_as_name;
use crate::{FailureClass, RawRecord, TopicPartition};

/// A view of one consumer group, over all its members, past and present. It is always up to date.
#[derive(Clone)]
pub struct Group {
    pub(super) world: Shared,
    pub(super) name: Arc<str>,
}

debug_as_name!(Group);

/// One attempt at one record. A batch makes one for each of its records.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// The record.
    pub record: RawRecord,
    /// Which attempt it was, from 1.
    pub number: u32,
    /// When it started, counted from the making of the cluster.
    pub started: Duration,
    /// How it ended, or `None` if it is running or its member crashed.
    pub outcome: Option<Outcome>,
}

impl Group {
    /// Every attempt, in the order in which they started.
    pub fn attempts(&self) -> Vec<Attempt> {
        let world = self.world.lock();
        let mut attempts = Vec::new();
        let mut running = HashMap::new();
        for entry in world.entries_of(&self.name) {
            match &entry.fact {
                Fact::Started(record, number) => {
                    running.insert((entry.member, place(record)), attempts.len());
                    attempts.push(Attempt {
                        record: record.clone(),
                        number: *number,
                        started: entry.at,
                        outcome: None,
                    });
                }
                Fact::Ended(record, outcome) => {
                    if let Some(index) = running.remove(&(entry.member, place(record))) {
                        attempts[index].outcome = Some(outcome.clone());
                    }
                }
                _ => {}
            }
        }
        attempts
    }

    /// The records that succeeded, in that order. One that succeeded twice is there twice.
    pub fn succeeded(&self) -> Vec<RawRecord> {
        self.records(|fact| match fact {
            Fact::Ended(record, Outcome::Succeeded) => Some(record),
            _ => None,
        })
    }

    /// The records that ran again after a failure, each once.
    pub fn retried(&self) -> Vec<RawRecord> {
        let mut records = self.records(|fact| match fact {
            Fact::Started(record, 2..) => Some(record),
            _ => None,
        });
        let mut seen = HashSet::new();
        records.retain(|record| seen.insert(place(record)));
        records
    }

    /// The records that a handler skipped.
    pub fn skipped(&self) -> Vec<RawRecord> {
        self.records(|fact| match fact {
            Fact::Ended(record, Outcome::Failed { class, .. }) if *class == FailureClass::Skip => {
                Some(record)
            }
            _ => None,
        })
    }

    /// The original records whose dead letters were written to a topic.
    /// [`Cluster::records`](super::Cluster::records) reads the letters themselves.
    pub fn dead_lettered(&self) -> Vec<RawRecord> {
        self.records(|fact| match fact {
            Fact::DeadLettered(record) => Some(record),
            _ => None,
        })
    }

    /// The committed offset of a partition: the one at which a new member would start.
    pub fn committed(&self, topic: &str, partition: i32) -> Option<i64> {
        let world = self.world.lock();
        let stored = world.stored(&self.name, &TopicPartition::new(topic, partition))?;
        Some(stored.position.offset)
    }

    /// How many members the group has. A crashed or static one counts until its session times out.
    pub fn members(&self) -> usize {
        let world = self.world.lock();
        let group = world.groups.get(&self.name);
        group.map_or(0, |group| group.seats.len())
    }

    /// Revokes every partition from every member, and assigns each again once it is handed over.
    pub fn rebalance(&self) {
        self.world.lock().revoke_where(&self.name, |_| true);
    }

    fn records(&self, pick: impl Fn(&Fact) -> Option<&RawRecord>) -> Vec<RawRecord> {
        let world = self.world.lock();
        let entries = world.entries_of(&self.name);
        entries
            .filter_map(|entry| pick(&entry.fact).cloned())
            .collect()
    }
}

fn place(record: &RawRecord) -> (TopicPartition, i64) {
    (record.chunk.source.partition.clone(), record.offset())
}
