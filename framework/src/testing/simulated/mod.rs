//! A cluster in memory, behind the same seam as the real client.
//!
//! All state is one [`World`] behind one lock. It has no task of its own: whoever takes the lock first
//! carries out what has come due, and each client sleeps until the next such moment. Every collection
//! is ordered, so the same calls give the same run.

mod admin;
mod client;
mod commits;
mod coordinator;
mod fetcher;
mod letters;
mod log;
mod node;
mod outputs;
mod survey;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

pub(super) use client::Access;
pub(super) use commits::Stored;

use super::faults::Counters;
use super::journal::{Entry, Fact, MemberId};
use super::message::Message;
use crate::vocabulary::partition::Incarnation;
use crate::{RawRecord, TopicPartition};
use commits::Commits;
use coordinator::Group;
use log::{Log, Topic};
use node::Node;

/// The timestamp of a record that is sent as the cluster is made: 2024-01-01.
const FIRST_TIMESTAMP: i64 = 1_704_067_200_000;

#[derive(Clone, Default)]
pub(super) struct Shared(Arc<Mutex<World>>);

impl Shared {
    /// The world as it is by now.
    pub fn lock(&self) -> MutexGuard<'_, World> {
        let mut world = self.0.lock();
        world.now = Instant::now();
        world.land_commits();
        world.expire_seats();
        world
    }

    /// Changes the world in a way that any client may have to hear of.
    pub fn change<T>(&self, change: impl FnOnce(&mut World) -> T) {
        let mut world = self.lock();
        change(&mut world);
        world.wake_all();
    }
}

pub(super) struct World {
    born: Instant,
    now: Instant,
    pub topics: BTreeMap<String, Topic>,
    /// How often a topic has been created or has grown.
    creations: u32,
    pub groups: BTreeMap<Arc<str>, Group>,
    /// One for each pool that was built, by [`MemberId`].
    pub nodes: Vec<Node>,
    pub commits: Commits,
    pub latency: Duration,
    pub fetch_size: usize,
    pub counters: Counters,
    pub journal: Vec<Entry>,
}

impl Default for World {
    fn default() -> Self {
        let now = Instant::now();
        Self {
            born: now,
            now,
            topics: BTreeMap::new(),
            creations: 0,
            groups: BTreeMap::new(),
            nodes: Vec::new(),
            commits: Commits::default(),
            latency: Duration::ZERO,
            fetch_size: 500,
            counters: Counters::default(),
            journal: Vec::new(),
        }
    }
}

impl World {
    #[track_caller]
    pub fn topic(&mut self, name: &str) -> &mut Topic {
        let Some(topic) = self.topics.get_mut(name) else {
            panic!("the topic {name:?} does not exist; call `create_topic` first");
        };
        topic
    }

    #[track_caller]
    pub fn log(&mut self, topic: &str, partition: i32) -> &mut Log {
        let Some(log) = self.topic(topic).logs.get_mut(partition as usize) else {
            panic!("the topic {topic:?} has no partition {partition}");
        };
        log
    }

    pub fn group(&mut self, name: &str) -> &mut Group {
        self.groups.entry(name.into()).or_default()
    }

    #[track_caller]
    pub fn add_partitions(&mut self, name: &str, more: i32) {
        assert!(more > 0, "{name:?} cannot get {more} partitions");
        let logs = &mut self.topics.entry(name.into()).or_default().logs;
        let first = logs.len() as i32;
        self.creations += 1;
        let (cluster, topic) = (1, self.creations);
        let id = logs
            .first()
            .map_or(Incarnation { cluster, topic }, Log::incarnation);
        let log = |n| Log::new(TopicPartition::new(name, n), id, self.creations);
        logs.extend((first..first + more).map(log));
        self.topic_changed(name);
    }

    #[track_caller]
    pub fn append(&mut self, topic: &str, mut message: Message) -> RawRecord {
        let age = (self.now - self.born).as_millis() as i64;
        message.timestamp.get_or_insert(FIRST_TIMESTAMP + age);
        let partition = self.topic(topic).partition_for(&message);
        let record = self.log(topic, partition).append(&message);
        self.wake_all();
        record
    }

    pub fn entries_of(&self, group: &str) -> impl Iterator<Item = &Entry> {
        let entries = self.journal.iter();
        entries.filter(move |entry| *self.nodes[entry.member].membership.group == *group)
    }

    fn note(&mut self, member: MemberId, fact: Fact) {
        let at = self.now - self.born;
        self.journal.push(Entry { at, member, fact });
    }

    fn wake_all(&self) {
        self.nodes.iter().for_each(Node::wake);
    }
}
