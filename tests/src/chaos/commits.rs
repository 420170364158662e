//! Every commit that the brokers have stored, read from their offsets topic.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::admin::client;
use crate::wire::Reader;
use crate::{Cluster, Place, unique, wait_until};

const OFFSETS: &str = "__consumer_offsets";

pub(super) struct Stored {
    pub place: Place,
    pub metadata: Vec<u8>,
    /// By the broker's clock, in whole milliseconds since the Unix epoch.
    pub at: Duration,
}

/// Each group's commits, in the order in which they were stored.
pub(super) fn read(cluster: &Cluster) -> Result<HashMap<String, Vec<Stored>>> {
    let consumer: BaseConsumer = client(cluster.bootstrap())
        .set("group.id", unique("reader"))
        .set("enable.auto.commit", "false")
        .create()?;
    let mut ends = Vec::new();
    wait_until("the ends of the offsets topic", || {
        ends = cluster.admin().log_ends(OFFSETS).unwrap_or_default();
        Ok(!ends.is_empty())
    })?;
    let mut list = TopicPartitionList::new();
    for partition in 0..ends.len().try_into()? {
        list.add_partition_offset(OFFSETS, partition, Offset::Beginning)?;
    }
    consumer.assign(&list)?;
    let mut next = vec![0; ends.len()];
    let mut commits: HashMap<_, Vec<_>> = HashMap::new();
    wait_until("the offsets topic to be read", || {
        while let Some(Ok(record)) = consumer.poll(Duration::from_millis(200)) {
            next[record.partition() as usize] = record.offset() + 1;
            if let Some((key, value)) = record.key().zip(record.payload())
                && let Some((group, commit)) = decode(Reader(key), Reader(value))?
            {
                commits.entry(group).or_default().push(commit);
            }
        }
        Ok(next.iter().zip(&ends).all(|(next, end)| next >= end))
    })?;
    Ok(commits)
}

/// The topic also holds the groups' own state, whose keys have higher versions.
fn decode(mut key: Reader, mut value: Reader) -> Result<Option<(String, Stored)>> {
    if key.i16()? > 1 {
        return Ok(None);
    }
    let (group, topic) = (key.old_text()?, key.old_text()?);
    let version = value.i16()?;
    let (offset, _leader_epoch) = (value.i64()?, value.i32()?);
    ensure!(
        matches!(version, 3 | 4),
        "a stored commit has version {version}"
    );
    // Kafka 3.x writes version 3, which has no compact strings.
    let metadata = match version {
        3 => value.old_text()?.into(),
        _ => value.bytes()?.into(),
    };
    let commit = Stored {
        place: Place::new(topic, key.i32()?, offset),
        metadata,
        at: Duration::from_millis(value.i64()?.try_into()?),
    };
    Ok(Some((group.into(), commit)))
}
