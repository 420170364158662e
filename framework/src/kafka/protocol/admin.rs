//! The [`Admin`] of a real cluster.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use kafka_protocol::ResponseError;

use super::cluster::{Cluster, Coordinator, OffsetQuery, PartitionResults, list_offsets};
use super::connection::with_timeout;
use super::error::ProtocolError;
use crate::client::admin::{Admin, AdminError, Offsets, Request};
use crate::engine::checkpoint::is_for_earlier_topic;
use crate::settings::subscription::Subscription;
use crate::vocabulary::error::Error;
use crate::vocabulary::partition::TopicPartition;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

pub(in crate::kafka) struct NativeAdmin {
    cluster: Cluster,
    coordinator: Arc<Coordinator>,
    is_read_committed: bool,
}

impl NativeAdmin {
    pub fn new(cluster: Cluster, group: &str, is_read_committed: bool) -> Self {
        Self {
            cluster,
            coordinator: Arc::new(Coordinator::new(group)),
            is_read_committed,
        }
    }
}

impl Admin for NativeAdmin {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Offsets, AdminError>> {
        let (coordinator, is_read_committed) = (self.coordinator.clone(), self.is_read_committed);
        let task = self.cluster.spawn(|cluster| async move {
            let (partitions, query) = match request {
                Request::Starts(topics) => {
                    let partitions = list_partitions(&cluster, &topics).await?;
                    (partitions, OffsetQuery::LogStart)
                }
                Request::Ends(partitions) => (partitions, OffsetQuery::LogEnd),
                Request::Time(partitions, millis) => (partitions, OffsetQuery::Timestamp(millis)),
                Request::Commits(partitions) => {
                    return fetch_commits(&cluster, &coordinator, &partitions, is_read_committed)
                        .await;
                }
            };
            let results = list_offsets(
                &cluster,
                &partitions,
                query,
                is_read_committed,
                REQUEST_TIMEOUT,
            );
            collect_results(results.await)
        });
        Box::pin(async { task.await? })
    }
}

async fn list_partitions(
    cluster: &Cluster,
    subscription: &Subscription,
) -> Result<Vec<TopicPartition>, AdminError> {
    let mut topics = Vec::from_iter(subscription.names().map(Arc::<str>::from));
    if subscription.has_patterns() {
        topics = with_timeout(REQUEST_TIMEOUT, cluster.list_topic_names()).await?;
        topics.retain(|topic| subscription.route(topic).is_some());
    }
    with_timeout(REQUEST_TIMEOUT, cluster.refresh_metadata(&topics)).await?;
    let mut partitions = Vec::new();
    for topic in topics {
        let metadata = cluster.get_topic(&topic);
        let partition_count = match metadata.unwrap_or(Err(ResponseError::LeaderNotAvailable)) {
            Ok(metadata) => metadata.partitions.len(),
            Err(ResponseError::UnknownTopicOrPartition) => 0,
            Err(error) => return Err(create_error(&topic, error.into())),
        };
        let indexes = (0..).take(partition_count);
        partitions.extend(indexes.map(|index| TopicPartition::new(topic.clone(), index)));
    }
    Ok(partitions)
}

async fn fetch_commits(
    cluster: &Cluster,
    coordinator: &Coordinator,
    partitions: &[TopicPartition],
    require_stable: bool,
) -> Result<Offsets, AdminError> {
    if partitions.is_empty() {
        return Ok(Offsets::new());
    }
    let request = coordinator.fetch_offsets(cluster, partitions, require_stable);
    let commits: Vec<_> = collect_results(with_timeout(REQUEST_TIMEOUT, request).await?)?;
    let offsets = commits.into_iter().filter_map(|(partition, commit)| {
        let (commit, incarnation) = (commit?, cluster.get_incarnation(partition.topic()));
        let offset = commit.position.offset;
        let is_outdated = is_for_earlier_topic(&partition, incarnation, offset, &commit.metadata);
        (!is_outdated).then_some((partition, offset))
    });
    Ok(offsets.collect())
}

/// Fails if any partition has.
pub(in crate::kafka) fn collect_results<T, C: FromIterator<(TopicPartition, T)>>(
    results: PartitionResults<T>,
) -> Result<C, AdminError> {
    let results = results.into_iter().map(|(partition, result)| match result {
        Ok(value) => Ok((partition, value)),
        Err(error) => Err(create_error(&partition, error)),
    });
    results.collect()
}

fn create_error(subject: &impl std::fmt::Display, error: ProtocolError) -> AdminError {
    let error = AdminError::from(error);
    AdminError {
        reason: format!("{subject}: {error}"),
        ..error
    }
}

impl From<ProtocolError> for AdminError {
    fn from(error: ProtocolError) -> Self {
        use ResponseError::*;
        let (reason, is_permanent) = match error {
            ProtocolError::Authentication(text) => (Error::Authentication(text).to_string(), true),
            ProtocolError::Tls(text) => (Error::Tls(text).to_string(), true),
            ProtocolError::UnsupportedVersion(_)
            | ProtocolError::Broker(
                InvalidTopicException
                | InvalidGroupId
                | TopicAuthorizationFailed
                | GroupAuthorizationFailed,
            ) => (error.to_string(), true),
            _ => (error.to_string(), false),
        };
        Self {
            reason,
            is_permanent,
        }
    }
}

impl From<tokio::task::JoinError> for AdminError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self {
            reason: format!("the request's task has ended: {error}"),
            is_permanent: true,
        }
    }
}
