//! What a test does to a cluster from outside, once for the simulated cluster and once for Kafka.

use std::cell::RefCell;
use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use highmark::{Kafka, testing};
use highmark_tests::{Cluster, Commit, Message, Options, Proxy, Writer, wait_for};

/// Both clusters' `offset.metadata.max.bytes`.
pub const METADATA_LIMIT: usize = 100;
/// Both clusters' limit on a record, in the topics that are `narrow`.
const NARROW: usize = 2_000;

pub trait Backend {
    /// Settings for one more pool. Members are numbered from 0, in the order of these calls.
    fn kafka(&self, group: &str) -> Result<Kafka>;
    /// Cuts or mends a member's link to the coordinator.
    fn cut(&self, member: usize, cut: bool);
    fn members(&self, group: &str) -> Result<usize>;
    fn create_topic(&self, topic: &str, partitions: i32, narrow: bool) -> Result<()>;
    fn add_partition(&self, topic: &str) -> Result<()>;
    fn delete_topic(&self, topic: &str) -> Result<()>;
    fn send(&self, topic: &str, messages: Vec<Message>) -> Result<()>;
    /// Aborts a transaction of one record in partition 0, which uses two offsets.
    fn abort(&self, topic: &str) -> Result<()>;
    /// Deletes records of partition 0.
    fn delete_below(&self, topic: &str, offset: i64) -> Result<()>;
    fn commit(&self, group: &str, topic: &str, partition: usize) -> Result<Option<Commit>>;
    /// Commits for partition 0, as another tool would.
    fn plant(&self, group: &str, topic: &str, commit: &Commit) -> Result<()>;
}

pub struct Simulated(testing::Cluster);

impl Simulated {
    pub fn new() -> Self {
        let cluster = testing::Cluster::new();
        cluster.faults().metadata_limit(METADATA_LIMIT);
        Self(cluster)
    }
}

impl Backend for Simulated {
    fn kafka(&self, group: &str) -> Result<Kafka> {
        Ok(self.0.kafka(group))
    }

    fn cut(&self, member: usize, cut: bool) {
        self.0.faults().cut(member, cut);
    }

    fn members(&self, group: &str) -> Result<usize> {
        Ok(self.0.group(group).members())
    }

    fn create_topic(&self, topic: &str, partitions: i32, narrow: bool) -> Result<()> {
        self.0.create_topic(topic, partitions);
        if narrow {
            self.0.faults().max_message_bytes(topic, NARROW);
        }
        Ok(())
    }

    fn add_partition(&self, topic: &str) -> Result<()> {
        self.0.add_partitions(topic, 1);
        Ok(())
    }

    fn delete_topic(&self, topic: &str) -> Result<()> {
        self.0.faults().delete_topic(topic);
        Ok(())
    }

    fn send(&self, topic: &str, messages: Vec<Message>) -> Result<()> {
        for message in messages {
            let mut copy = testing::Message::new(message.value.unwrap_or_default());
            copy = message.key.into_iter().fold(copy, |it, key| it.key(key));
            if let Some(time) = message.timestamp {
                copy = copy.timestamp(time.duration_since(UNIX_EPOCH)?.as_millis().try_into()?);
            }
            self.0
                .send(topic, copy.partition(message.partition.unwrap_or(0)));
        }
        Ok(())
    }

    fn abort(&self, topic: &str) -> Result<()> {
        self.0.faults().gap(topic, 0, 2);
        Ok(())
    }

    fn delete_below(&self, topic: &str, offset: i64) -> Result<()> {
        self.0.faults().delete_below(topic, 0, offset);
        Ok(())
    }

    fn commit(&self, group: &str, topic: &str, partition: usize) -> Result<Option<Commit>> {
        let partition = partition.try_into()?;
        let offset = self.0.group(group).committed(topic, partition);
        let metadata = self.0.faults().metadata(group, topic, partition);
        let metadata = String::from_utf8(metadata.unwrap_or_default())?;
        Ok(offset.map(|offset| Commit { offset, metadata }))
    }

    fn plant(&self, group: &str, topic: &str, commit: &Commit) -> Result<()> {
        let metadata = commit.metadata.as_bytes();
        (self.0.faults()).plant(group, topic, 0, commit.offset, metadata);
        Ok(())
    }
}

/// Each member has a proxy of its own.
pub struct Real {
    cluster: &'static Cluster,
    proxies: RefCell<Vec<Proxy>>,
}

impl Real {
    pub fn new() -> Self {
        static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
            let options = Options::new()
                .set("offset.metadata.max.bytes", &METADATA_LIMIT.to_string())
                .set("group.consumer.session.timeout.ms", "20000")
                // A node that fences itself on a loaded machine would upset every group.
                .set("broker.session.timeout.ms", "600000");
            Cluster::start(options).expect("a broker starts")
        });
        Self {
            cluster: &CLUSTER,
            proxies: RefCell::default(),
        }
    }
}

impl Backend for Real {
    fn kafka(&self, group: &str) -> Result<Kafka> {
        let proxy = Proxy::start(self.cluster)?;
        let kafka = Kafka::new(proxy.bootstrap(), group);
        self.proxies.borrow_mut().push(proxy);
        Ok(kafka)
    }

    fn cut(&self, member: usize, cut: bool) {
        let proxy = &self.proxies.borrow()[member];
        if cut {
            proxy.cut_coordinator();
        } else {
            proxy.restore();
        }
    }

    fn members(&self, group: &str) -> Result<usize> {
        Ok(self.cluster.admin().group(group)?.members.len())
    }

    fn create_topic(&self, topic: &str, partitions: i32, narrow: bool) -> Result<()> {
        let limit = NARROW.to_string();
        let settings = narrow.then_some(("max.message.bytes", &*limit));
        (self.cluster.admin()).create_topic(topic, partitions, settings.as_slice())
    }

    fn add_partition(&self, topic: &str) -> Result<()> {
        let admin = self.cluster.admin();
        admin.add_partitions(topic, admin.partitions(topic)? + 1)
    }

    fn delete_topic(&self, topic: &str) -> Result<()> {
        self.cluster.admin().delete_topic(topic)
    }

    fn send(&self, topic: &str, messages: Vec<Message>) -> Result<()> {
        self.cluster.writer()?.send(topic, messages).map(drop)
    }

    fn abort(&self, topic: &str) -> Result<()> {
        let end = || Ok(self.cluster.admin().log_ends(topic)?[0]);
        let before = end()?;
        let mut writer = Writer::transactional(self.cluster.bootstrap())?;
        writer.abort(topic, [Message::new("aborted").partition(0)])?;
        wait_for("the marker", before + 2, end)
    }

    fn delete_below(&self, topic: &str, offset: i64) -> Result<()> {
        self.cluster.admin().delete_records(topic, 0, offset)
    }

    fn commit(&self, group: &str, topic: &str, partition: usize) -> Result<Option<Commit>> {
        let commits = self.cluster.admin().commits(group, topic)?;
        Ok(commits.into_iter().nth(partition).flatten())
    }

    fn plant(&self, group: &str, topic: &str, commit: &Commit) -> Result<()> {
        self.cluster.admin().commit(group, topic, 0, commit)
    }
}
