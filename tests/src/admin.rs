//! Setting up topics, and reading what the broker holds. Every call blocks until its effect shows.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication, TopicResult,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::group::{self, Group};
use crate::{WAIT_TIMEOUT, wait_for, wait_until};

/// How long to wait for an answer that is asked for again if it does not come.
const PROBE: Duration = Duration::from_secs(5);

/// `prefix` with a random ending: a topic or group name that no other test or run uses.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:012x}", fastrand::u64(..1 << 48))
}

/// The settings that all helper clients start from.
pub(crate) fn client(bootstrap: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", bootstrap)
        .set("allow.auto.create.topics", "false")
        .set("reconnect.backoff.max.ms", "200");
    config
}

/// A group's committed position in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    /// The next offset to read.
    pub offset: i64,
    /// The text committed with it.
    pub metadata: String,
}

impl Commit {
    /// Whether its metadata has the fields that list finished records.
    pub fn lists_finished(&self) -> bool {
        self.metadata.split('.').count() == 5
    }
}

/// Creates and inspects topics and groups. Lists by partition are indexed by its number.
pub struct Admin {
    bootstrap: String,
    client: AdminClient<DefaultClientContext>,
}

impl Admin {
    /// Connects on first use.
    pub fn new(bootstrap: &str) -> Result<Self> {
        Ok(Self {
            bootstrap: bootstrap.into(),
            client: client(bootstrap).create()?,
        })
    }

    /// The ids of the live brokers.
    pub fn brokers(&self) -> Result<Vec<i32>> {
        let metadata = self.client.inner().fetch_metadata(None, PROBE)?;
        Ok(metadata
            .brokers()
            .iter()
            .map(|broker| broker.id())
            .collect())
    }

    /// Creates a topic with a [`unique`] name, and returns the name.
    pub fn topic(&self, prefix: &str, partitions: i32) -> Result<String> {
        let name = unique(prefix);
        self.create_topic(&name, partitions, &[])?;
        Ok(name)
    }

    /// Creates a topic with the given topic settings, such as `cleanup.policy`.
    pub fn create_topic(
        &self,
        name: &str,
        partitions: i32,
        settings: &[(&str, &str)],
    ) -> Result<()> {
        let mut topic = NewTopic::new(name, partitions, TopicReplication::Fixed(-1));
        topic.config = settings.to_vec();
        succeeded(block_on(self.client.create_topics([&topic], &patiently()))?)?;
        self.wait_for_leaders(name, partitions)
    }

    /// Grows a topic to `total` partitions.
    pub fn add_partitions(&self, topic: &str, total: i32) -> Result<()> {
        let request = NewPartitions::new(topic, total.try_into()?);
        succeeded(block_on(
            self.client.create_partitions([&request], &patiently()),
        )?)?;
        self.wait_for_leaders(topic, total)
    }

    /// Deletes a topic.
    pub fn delete_topic(&self, topic: &str) -> Result<()> {
        succeeded(block_on(self.client.delete_topics(&[topic], &patiently()))?)?;
        wait_until(&format!("{topic} to go"), || {
            Ok(self.partitions(topic)? == 0)
        })
    }

    /// Deletes a partition's records below `offset`, as retention would.
    pub fn delete_records(&self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition, Offset::Offset(offset))?;
        for element in block_on(self.client.delete_records(&list, &patiently()))?.elements() {
            element.error()?;
        }
        Ok(())
    }

    /// How many partitions a topic has: none if it does not exist.
    pub fn partitions(&self, topic: &str) -> Result<i32> {
        let metadata = self
            .client
            .inner()
            .fetch_metadata(Some(topic), WAIT_TIMEOUT)?;
        let count: usize = metadata
            .topics()
            .iter()
            .map(|topic| topic.partitions().len())
            .sum();
        Ok(count.try_into()?)
    }

    /// The offset that each partition's next record will get.
    pub fn log_ends(&self, topic: &str) -> Result<Vec<i64>> {
        (0..self.partitions(topic)?)
            .map(|partition| self.log_end(topic, partition))
            .collect()
    }

    /// What `group` has committed for each partition.
    pub fn commits(&self, group: &str, topic: &str) -> Result<Vec<Option<Commit>>> {
        let mut list = TopicPartitionList::new();
        for partition in 0..self.partitions(topic)? {
            list.add_partition(topic, partition);
        }
        let list = self.as_outsider(group, |outsider| {
            Ok(outsider.committed_offsets(list, WAIT_TIMEOUT)?)
        })?;
        list.elements()
            .iter()
            .map(|element| {
                element.error()?;
                Ok(match element.offset() {
                    Offset::Offset(offset) => Some(Commit {
                        offset,
                        metadata: element.metadata().into(),
                    }),
                    _ => None,
                })
            })
            .collect()
    }

    /// The offsets of [`commits`](Self::commits).
    pub fn committed(&self, group: &str, topic: &str) -> Result<Vec<Option<i64>>> {
        let commits = self.commits(group, topic)?;
        Ok(commits
            .into_iter()
            .map(|commit| Some(commit?.offset))
            .collect())
    }

    /// Commits for a group that has no members, as another tool would.
    pub fn commit(&self, group: &str, topic: &str, partition: i32, commit: &Commit) -> Result<()> {
        let mut list = TopicPartitionList::new();
        let mut element = list.add_partition(topic, partition);
        element.set_offset(Offset::Offset(commit.offset))?;
        element.set_metadata(&commit.metadata);
        self.as_outsider(group, |outsider| {
            Ok(outsider.commit(&list, CommitMode::Sync)?)
        })
    }

    /// Waits until `group` has committed the end of every partition that holds anything.
    pub fn wait_until_caught_up(&self, group: &str, topic: &str) -> Result<()> {
        let ends = self.log_ends(topic)?;
        wait_for(
            &format!("{group} to commit the end of {topic}"),
            ends,
            || {
                Ok(self
                    .committed(group, topic)?
                    .into_iter()
                    .map(|offset| offset.unwrap_or(0))
                    .collect())
            },
        )
    }

    /// The coordinator's view of a group.
    pub fn group(&self, name: &str) -> Result<Group> {
        for broker in self
            .client
            .inner()
            .fetch_metadata(None, WAIT_TIMEOUT)?
            .brokers()
        {
            let address = (broker.host(), broker.port().try_into()?);
            if let Some(group) = group::describe(broker.id(), address, name)? {
                return Ok(group);
            }
        }
        bail!("no broker coordinates group {name}")
    }

    /// Waits until a group [is settled](Group::is_settled), and returns it.
    pub fn wait_until_settled(
        &self,
        name: &str,
        members: usize,
        partitions: usize,
    ) -> Result<Group> {
        let mut seen = None;
        wait_until(
            &format!("{members} members of {name} to own {partitions} partitions"),
            || {
                let group = seen.insert(self.group(name));
                Ok(group
                    .as_ref()
                    .is_ok_and(|group| group.is_settled(members, partitions)))
            },
        )
        .with_context(|| format!("last saw {seen:?}"))?;
        seen.expect("a wait asks at least once")
    }

    pub(crate) fn wait_for_coordinator(&self) -> Result<()> {
        wait_until("the group coordinator", || {
            let mut list = TopicPartitionList::new();
            list.add_partition("none", 0);
            self.as_outsider("none", |outsider| {
                Ok(outsider.committed_offsets(list, PROBE).is_ok())
            })
        })
    }

    /// Runs `action` on a consumer that has the group's id and never joins it.
    fn as_outsider<T>(
        &self,
        group: &str,
        action: impl FnOnce(&BaseConsumer) -> Result<T>,
    ) -> Result<T> {
        let outsider = client(&self.bootstrap)
            .set("group.id", group)
            .set("enable.auto.commit", "false")
            .create()?;
        let result = action(&outsider);
        // Left to `drop`, closing takes a tenth of a second.
        outsider.close_queue()?;
        while !outsider.closed() {
            outsider.poll(Duration::from_millis(1));
        }
        result.with_context(|| format!("cannot reach the offsets of group {group}"))
    }

    fn log_end(&self, topic: &str, partition: i32) -> Result<i64> {
        Ok(self
            .client
            .inner()
            .fetch_watermarks(topic, partition, WAIT_TIMEOUT)?
            .1)
    }

    fn wait_for_leaders(&self, topic: &str, partitions: i32) -> Result<()> {
        wait_until(&format!("{topic} to have leaders"), || {
            Ok(self.partitions(topic)? == partitions && self.log_ends(topic).is_ok())
        })
    }
}

fn patiently() -> AdminOptions {
    AdminOptions::new()
        .request_timeout(Some(WAIT_TIMEOUT))
        .operation_timeout(Some(WAIT_TIMEOUT))
}

fn succeeded(results: Vec<TopicResult>) -> Result<()> {
    for result in results {
        result.map_err(|(topic, code)| anyhow!("the broker refused to change {topic}: {code}"))?;
    }
    Ok(())
}
