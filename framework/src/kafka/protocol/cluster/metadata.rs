//! The topics' metadata, merged from the responses of brokers that may lag behind each other.
//!
//! A response that is older than the cache changes nothing: one with a lower leader epoch, with fewer
//! partitions, or with the id of a topic that has been replaced. If brokers keep giving it for the
//! propagation timeout, it is accepted, since a topic without an id can be recreated and a cluster restored.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::MetadataResponse;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use parking_lot::Mutex;
use tokio::sync::watch;
use uuid::Uuid;

use super::PartitionMetadata;
use crate::vocabulary::partition::{Incarnation, Position};

/// Brokers before Kafka 2.4 can report stale leader epochs during a reassignment (KAFKA-9212).
const FIRST_VERSION_WITH_RELIABLE_EPOCHS: i16 = 9;

#[derive(Debug, PartialEq, Eq)]
pub(in crate::kafka) struct TopicMetadata {
    /// Nil before Kafka 2.8.
    pub id: Uuid,
    pub incarnation: Incarnation,
    /// By partition number.
    pub partitions: Vec<PartitionMetadata>,
}

pub(super) struct MetadataCache {
    topics: Mutex<HashMap<Arc<str>, CachedTopic>>,
    changes: watch::Sender<()>,
    propagation_timeout: Duration,
    max_age: Duration,
}

impl MetadataCache {
    pub fn new(propagation_timeout: Duration, max_age: Duration) -> Self {
        Self {
            topics: Mutex::default(),
            changes: watch::Sender::new(()),
            propagation_timeout,
            max_age,
        }
    }

    pub fn get_topic(&self, topic: &str) -> Option<Result<Arc<TopicMetadata>, ResponseError>> {
        Some(self.topics.lock().get(topic)?.result.clone())
    }

    pub fn get_incarnation(&self, topic: &str) -> Incarnation {
        let topics = self.topics.lock();
        let latest = topics.get(topic).and_then(|it| it.latest.as_ref());
        latest.map(|it| it.incarnation).unwrap_or_default()
    }

    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn notify_subscribers(&self) {
        self.changes.send_replace(());
    }

    /// Merges one result for each topic, and notifies the subscribers if that changes anything.
    pub fn update(
        &self,
        results: impl IntoIterator<Item = (Arc<str>, Result<TopicMetadata, ResponseError>)>,
        now: Instant,
    ) {
        let mut topics = self.topics.lock();
        let mut has_changed = false;
        for (name, result) in results {
            let previous = topics.get(&name).map(|topic| topic.result.clone());
            let topic = topics.entry(name).or_insert_with(|| CachedTopic::new(now));
            topic.update(result, now, self.propagation_timeout);
            has_changed |= previous.as_ref() != Some(&topic.result);
        }
        topics.retain(|_, topic| now - topic.updated_at <= self.max_age);
        drop(topics);
        if has_changed {
            self.notify_subscribers();
        }
    }
}

struct CachedTopic {
    result: Result<Arc<TopicMetadata>, ResponseError>,
    /// The last metadata, which outlives an error.
    latest: Option<Arc<TopicMetadata>>,
    /// The id that the topic had before it was last recreated.
    replaced_id: Option<Uuid>,
    /// Since when every response has been older than `latest`.
    outdated_since: Option<Instant>,
    updated_at: Instant,
}

impl CachedTopic {
    fn new(now: Instant) -> Self {
        Self {
            result: Err(ResponseError::LeaderNotAvailable),
            latest: None,
            replaced_id: None,
            outdated_since: None,
            updated_at: now,
        }
    }

    fn update(
        &mut self,
        result: Result<TopicMetadata, ResponseError>,
        now: Instant,
        propagation_timeout: Duration,
    ) {
        self.updated_at = now;
        let received = match result {
            Ok(received) => received,
            Err(error) => {
                // Without an id, this is the only sign that the next topic of this name is another.
                let is_deleted = error == ResponseError::UnknownTopicOrPartition;
                self.latest.take_if(|it| is_deleted && it.id.is_nil());
                self.result = Err(error);
                return;
            }
        };
        let merged = self.merge_outdated(&received);
        self.outdated_since = merged.as_ref().and(self.outdated_since.or(Some(now)));
        self.outdated_since
            .take_if(|since| now - *since >= propagation_timeout);
        let metadata = merged.filter(|_| self.outdated_since.is_some());
        let metadata = Arc::new(metadata.unwrap_or(received));
        if let Some(previous) = self.latest.replace(metadata.clone())
            && previous.incarnation.is_other_topic(metadata.incarnation)
        {
            self.replaced_id = Some(previous.id);
        }
        self.result = Ok(metadata);
    }

    /// If any part of `received` is older than the cache, returns the newer parts of both.
    fn merge_outdated(&self, received: &TopicMetadata) -> Option<TopicMetadata> {
        let latest = self.latest.as_deref()?;
        if latest.incarnation.is_other_cluster(received.incarnation) {
            return None;
        }
        if latest.incarnation.is_other_topic(received.incarnation) {
            return (self.replaced_id == Some(received.id)).then(|| TopicMetadata {
                partitions: latest.partitions.clone(),
                ..*latest
            });
        }
        let mut partitions = received.partitions.clone();
        for (index, cached) in latest.partitions.iter().enumerate() {
            match partitions.get_mut(index) {
                Some(it) if (0..cached.leader_epoch).contains(&it.leader_epoch) => *it = *cached,
                Some(_) => {}
                None => partitions.push(*cached),
            }
        }
        (partitions != received.partitions).then_some(TopicMetadata {
            partitions,
            ..*received
        })
    }
}

/// One result for each of `topics`.
pub(super) fn parse_topics(
    topics: impl IntoIterator<Item = Arc<str>>,
    response: &MetadataResponse,
    version: i16,
) -> impl Iterator<Item = (Arc<str>, Result<TopicMetadata, ResponseError>)> {
    let cluster_id = response.cluster_id.as_deref().unwrap_or_default();
    let cluster_digest = compute_digest(cluster_id.as_bytes());
    let entries = response.topics.iter();
    let entries: HashMap<&str, _> = entries
        .filter_map(|entry| Some((entry.name.as_ref()?.as_str(), entry)))
        .collect();
    topics.into_iter().map(move |topic| {
        let entry = entries.get(&*topic);
        let entry = entry.ok_or(ResponseError::LeaderNotAvailable);
        let result = entry.and_then(|entry| parse_topic(entry, cluster_digest, version));
        (topic, result)
    })
}

fn parse_topic(
    entry: &MetadataResponseTopic,
    cluster_digest: u32,
    version: i16,
) -> Result<TopicMetadata, ResponseError> {
    if let Some(error) = entry.error_code.err() {
        return Err(error);
    }
    let mut partitions = Vec::from_iter(&entry.partitions);
    partitions.sort_unstable_by_key(|partition| partition.partition_index);
    let mut indexes = partitions.iter().map(|it| it.partition_index).zip(0..);
    if partitions.is_empty() || indexes.any(|(index, expected)| index != expected) {
        return Err(ResponseError::LeaderNotAvailable);
    }
    let partitions = partitions.into_iter().map(|partition| PartitionMetadata {
        leader: Some(partition.leader_id.0).filter(|&id| id >= 0),
        leader_epoch: if version >= FIRST_VERSION_WITH_RELIABLE_EPOCHS {
            partition.leader_epoch
        } else {
            Position::NO_LEADER_EPOCH
        },
    });
    Ok(TopicMetadata {
        id: entry.topic_id,
        incarnation: Incarnation {
            cluster: cluster_digest,
            topic: compute_digest(entry.topic_id.as_bytes()),
        },
        partitions: partitions.collect(),
    })
}

/// 0 for an id that is missing, as a topic's is before Kafka 2.8, and for no other. Checkpoints store
/// these digests, so the computation must never change.
fn compute_digest(id: &[u8]) -> u32 {
    if id.iter().all(|&byte| byte == 0) {
        return 0;
    }
    crc32fast::hash(id).max(1)
}
