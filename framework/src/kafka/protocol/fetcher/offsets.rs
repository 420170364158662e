//! The requests that check a position: OffsetForLeaderEpoch and ListOffsets.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{ListOffsetsRequest, OffsetForLeaderEpochRequest};

use super::Map;
use super::messages::{PartitionRequest, build_topic_name};
use crate::kafka::protocol::cluster::{Cluster, ConnectionRole};
use crate::kafka::protocol::connection::Connection;
use crate::kafka::protocol::error::ProtocolError;
use crate::vocabulary::partition::{Position, TopicPartition};

const CONSUMER_REPLICA_ID: i32 = -1;
const LATEST_TIMESTAMP: i64 = -1;
const EARLIEST_TIMESTAMP: i64 = -2;

pub(super) type EpochEnds = Map<TopicPartition, Result<Option<Position>, ResponseError>>;

/// Asks where each position's leader epoch ends. A result is `None` if the broker does not tell consumers.
pub(super) async fn fetch_epoch_ends(
    connection: &mut Connection,
    requests: &[PartitionRequest],
) -> Result<EpochEnds, ProtocolError> {
    let Ok(version) = connection.get_version::<OffsetForLeaderEpochRequest>(2..=4) else {
        let partitions = requests.iter().map(|it| (it.partition.clone(), Ok(None)));
        return Ok(partitions.collect());
    };
    let mut topics = Map::<&str, OffsetForLeaderTopic>::default();
    for request in requests {
        let topic = topics.entry(request.partition.topic()).or_insert_with(|| {
            OffsetForLeaderTopic::default().with_topic(build_topic_name(&request.partition))
        });
        topic.partitions.push(
            OffsetForLeaderPartition::default()
                .with_partition(request.partition.partition)
                .with_current_leader_epoch(request.route.leader_epoch)
                .with_leader_epoch(request.position.leader_epoch),
        );
    }
    let request = OffsetForLeaderEpochRequest::default()
        .with_replica_id(CONSUMER_REPLICA_ID.into())
        .with_topics(topics.into_values().collect());
    let response = connection.send(&request, version, Duration::ZERO).await?;
    connection.throttle(response.throttle_time_ms);
    let mut epoch_ends = EpochEnds::default();
    for topic in response.topics {
        let name = Arc::<str>::from(topic.topic.as_str());
        for end in topic.partitions {
            let result = match ResponseError::try_from_code(end.error_code) {
                // Before Kafka 2.3 the request needs a broker's permissions.
                Some(ResponseError::ClusterAuthorizationFailed) => Ok(None),
                Some(error) => Err(error),
                None => Ok(Some(Position {
                    offset: end.end_offset,
                    leader_epoch: end.leader_epoch,
                })),
            };
            epoch_ends.insert(TopicPartition::new(name.clone(), end.partition), result);
        }
    }
    Ok(epoch_ends)
}

/// The log start offset and the high watermark of `partitions`, which come with their leader epochs. A
/// partition with an error is left out.
pub(super) async fn fetch_log_bounds(
    cluster: &Cluster,
    leader: i32,
    partitions: &Map<TopicPartition, i32>,
) -> Result<Map<TopicPartition, (i64, Position)>, ProtocolError> {
    let mut connection = cluster.acquire(leader, ConnectionRole::Shared).await?;
    let starts = list_offsets(&mut connection, partitions, EARLIEST_TIMESTAMP).await?;
    let ends = list_offsets(&mut connection, partitions, LATEST_TIMESTAMP).await?;
    let bounds = ends.into_iter().filter_map(|(partition, mut end)| {
        let start = starts.get(&partition)?.offset;
        // Either the metadata or the response may lack the current leader epoch.
        end.leader_epoch = end.leader_epoch.max(*partitions.get(&partition)?);
        Some((partition, (start, end)))
    });
    Ok(bounds.collect())
}

async fn list_offsets(
    connection: &mut Connection,
    partitions: &Map<TopicPartition, i32>,
    timestamp: i64,
) -> Result<Map<TopicPartition, Position>, ProtocolError> {
    let version = connection.get_version::<ListOffsetsRequest>(1..=7)?;
    let mut topics = Map::<&str, ListOffsetsTopic>::default();
    for (partition, &leader_epoch) in partitions {
        let topic = topics
            .entry(partition.topic())
            .or_insert_with(|| ListOffsetsTopic::default().with_name(build_topic_name(partition)));
        topic.partitions.push(
            ListOffsetsPartition::default()
                .with_partition_index(partition.partition)
                .with_current_leader_epoch(leader_epoch)
                .with_timestamp(timestamp),
        );
    }
    let request = ListOffsetsRequest::default()
        .with_replica_id(CONSUMER_REPLICA_ID.into())
        .with_topics(topics.into_values().collect());
    let response = connection.send(&request, version, Duration::ZERO).await?;
    connection.throttle(response.throttle_time_ms);
    let mut offsets = Map::default();
    for topic in response.topics {
        let name = Arc::<str>::from(topic.name.as_str());
        for result in topic.partitions {
            if result.error_code == 0 && result.offset >= 0 {
                let partition = TopicPartition::new(name.clone(), result.partition_index);
                let position = Position {
                    offset: result.offset,
                    leader_epoch: result.leader_epoch,
                };
                offsets.insert(partition, position);
            }
        }
    }
    Ok(offsets)
}
