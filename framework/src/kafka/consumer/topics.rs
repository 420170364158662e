//! What the pool knows of its topics: which exist, which of their partitions are new, and which are missing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;

use crate::kafka::protocol::cluster::{Cluster, TopicMetadata};
use crate::kafka::protocol::connection::with_timeout;
use crate::kafka::protocol::error::ProtocolError;
use crate::logging::{info, warn};
use crate::settings::subscription::Subscription;
use crate::vocabulary::diagnosis::Unavailable;
use crate::vocabulary::partition::{Incarnation, TopicPartition};

type Topics = BTreeMap<Arc<str>, Arc<TopicMetadata>>;

pub(super) struct TopicWatcher {
    subscription: Arc<Subscription>,
    /// The topics that exist. A transient error does not remove one.
    existing: Topics,
    /// The topics that existed at the start, as they were first seen.
    at_start: Option<Topics>,
    /// Topics of the first refresh whose metadata has only been denied or failed so far. They count
    /// as having existed at the start, unless a broker reports them missing.
    unknown_at_start: BTreeSet<Arc<str>>,
    /// Topics that were reported as missing or denied.
    unavailable: BTreeMap<Arc<str>, Unavailable>,
}

impl TopicWatcher {
    pub fn new(subscription: Arc<Subscription>) -> Self {
        Self {
            subscription,
            existing: Topics::new(),
            at_start: None,
            unknown_at_start: BTreeSet::new(),
            unavailable: BTreeMap::new(),
        }
    }

    pub fn has_started(&self) -> bool {
        self.at_start.is_some()
    }

    /// That of the partition's topic, if the partition exists.
    pub fn get_incarnation(&self, partition: &TopicPartition) -> Option<Incarnation> {
        find_incarnation(&self.existing, partition)
    }

    pub fn get_any_partition(&self) -> Option<TopicPartition> {
        let topic = self.existing.keys().next()?;
        Some(TopicPartition::new(topic.clone(), 0))
    }

    /// Sorted by topic.
    pub fn list_unavailable(&self) -> Vec<(Arc<str>, Unavailable)> {
        Vec::from_iter(self.unavailable.clone())
    }

    /// Whether the partition was created after the start.
    pub fn is_new(&self, partition: &TopicPartition) -> bool {
        let at_start = self.at_start.as_ref();
        let initial = at_start.and_then(|topics| find_incarnation(topics, partition));
        let both = initial.zip(self.get_incarnation(partition));
        both.is_none_or(|(initial, current)| initial.is_other_topic(current))
    }

    /// Refreshes every topic of the subscription, and returns the names to subscribe to.
    pub async fn refresh_subscription(
        &mut self,
        cluster: &Cluster,
        timeout: Duration,
    ) -> Result<Vec<Arc<str>>, ProtocolError> {
        let mut names: BTreeSet<Arc<str>> = self.subscription.names().map(Into::into).collect();
        if self.subscription.has_patterns() {
            let all = with_timeout(timeout, cluster.list_topic_names()).await?;
            let all = all.into_iter();
            names.extend(all.filter(|name| self.subscription.route(name).is_some()));
            if names.is_empty() && cluster.get_log().is_due("patterns") {
                warn!("no topic matches the pool's patterns; waiting for one to be created");
            }
        }
        self.existing.retain(|topic, _| names.contains(topic));
        self.unavailable.retain(|topic, _| names.contains(topic));
        if !self.has_started() {
            self.unknown_at_start.clone_from(&names);
        }
        let names = Vec::from_iter(names);
        self.refresh_topics(cluster, &names, timeout).await?;
        self.at_start.get_or_insert_default();
        Ok(names)
    }

    pub async fn refresh_topics(
        &mut self,
        cluster: &Cluster,
        topics: &[Arc<str>],
        timeout: Duration,
    ) -> Result<(), ProtocolError> {
        if !topics.is_empty() {
            with_timeout(timeout, cluster.refresh_metadata(topics)).await?;
        }
        for topic in topics {
            let (reason, problem, action) = match cluster.get_topic(topic) {
                Some(Ok(metadata)) => {
                    self.record_existing(topic, metadata);
                    continue;
                }
                Some(Err(ResponseError::UnknownTopicOrPartition)) => {
                    self.unknown_at_start.remove(topic);
                    (
                        Unavailable::Missing,
                        "does not exist",
                        "waiting for it to be created",
                    )
                }
                Some(Err(ResponseError::TopicAuthorizationFailed)) => (
                    Unavailable::Denied,
                    "is denied to this client",
                    "waiting for Read to be granted",
                ),
                Some(Err(_)) | None => continue,
            };
            if (cluster.get_log()).is_due(&format!("topic {topic} {problem}")) {
                warn!("the topic {topic:?} {problem}; {action}");
            }
            self.existing.remove(topic);
            self.unavailable.insert(topic.clone(), reason);
        }
        Ok(())
    }

    fn record_existing(&mut self, topic: &Arc<str>, metadata: Arc<TopicMetadata>) {
        if self.unknown_at_start.remove(topic) {
            let at_start = self.at_start.get_or_insert_default();
            at_start.insert(topic.clone(), metadata.clone());
        }
        if self.unavailable.remove(topic).is_some() {
            info!("the topic {topic:?} can now be read");
        }
        self.existing.insert(topic.clone(), metadata);
    }
}

fn find_incarnation(topics: &Topics, partition: &TopicPartition) -> Option<Incarnation> {
    let topic = topics.get(partition.topic())?;
    let index = usize::try_from(partition.partition).ok()?;
    (index < topic.partitions.len()).then_some(topic.incarnation)
}
