//! Reads a group's commits from the broker, as Kafka's own tools would.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::demo::{PARTITIONS, WAIT_TIMEOUT, client};

/// One group's progress through one topic.
pub struct Offsets {
    /// It never subscribes, so it is no member of the group.
    consumer: Arc<BaseConsumer>,
    topic: String,
}

impl Offsets {
    pub(crate) fn new(brokers: &str, group: &str, topic: &str) -> Result<Self> {
        Ok(Self {
            consumer: Arc::new(client(brokers).set("group.id", group).create()?),
            topic: topic.to_owned(),
        })
    }

    /// For each partition, the committed offset (0 if there is none) and the log's end.
    pub async fn read(&self) -> Result<Vec<(i64, i64)>> {
        let (consumer, topic) = (self.consumer.clone(), self.topic.clone());
        tokio::task::spawn_blocking(move || {
            let mut partitions = TopicPartitionList::new();
            partitions.add_partition_range(&topic, 0, PARTITIONS - 1);
            let commits = consumer.committed_offsets(partitions, WAIT_TIMEOUT)?;
            let mut offsets = Vec::new();
            for commit in commits.elements() {
                let (_, end) =
                    consumer.fetch_watermarks(&topic, commit.partition(), WAIT_TIMEOUT)?;
                match commit.offset() {
                    Offset::Offset(committed) => offsets.push((committed, end)),
                    _ => offsets.push((0, end)),
                }
            }
            Ok(offsets)
        })
        .await?
    }

    pub(crate) async fn caught_up(&self) {
        loop {
            match self.read().await {
                Ok(offsets) if offsets.iter().all(|(committed, end)| committed == end) => return,
                Ok(_) => {}
                Err(error) => eprintln!("cannot read the committed offsets yet: {error}"),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
