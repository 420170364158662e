//! ListOffsets: a log's start, its end, or the offset of a timestamp, from each partition's leader.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use futures::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, ListOffsetsRequest, ListOffsetsResponse};

use super::request::{PartitionResults, create_missing_result_error, group_by_topic, send_request};
use super::{Cluster, ConnectionRole};
use crate::kafka::protocol::connection::with_timeout;
use crate::kafka::protocol::error::ProtocolError;
use crate::vocabulary::partition::{Position, TopicPartition};

const CONSUMER_REPLICA_ID: BrokerId = BrokerId(-1);
/// The offset in a response for a timestamp that is later than every record.
const NO_MATCHING_RECORD: i64 = -1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::kafka) enum OffsetQuery {
    LogStart,
    LogEnd,
    /// The first record with this timestamp, in milliseconds, or a later one.
    Timestamp(i64),
}

/// Has a result for each partition, except one that has no record for an [`OffsetQuery::Timestamp`]. Each
/// leader has `timeout` to respond, so one that fails affects only its own partitions. A failure starts a
/// metadata refresh, for the caller's next attempt. With `is_read_committed`, a log ends at its last stable
/// offset instead of its high watermark.
pub(in crate::kafka) async fn list_offsets(
    cluster: &Cluster,
    partitions: &[TopicPartition],
    query: OffsetQuery,
    is_read_committed: bool,
    timeout: Duration,
) -> PartitionResults<i64> {
    let mut results = PartitionResults::new();
    let mut by_leader = BTreeMap::<_, Vec<_>>::new();
    for partition in partitions {
        match find_leader(cluster, partition) {
            Ok((leader, epoch)) => by_leader
                .entry(leader)
                .or_default()
                .push((partition, epoch)),
            Err(error) => drop(results.insert(partition.clone(), Err(error.into()))),
        }
    }
    let requests = by_leader.iter().map(|(&leader, partitions)| {
        with_timeout(
            timeout,
            send_to_leader(cluster, leader, partitions, query, is_read_committed),
        )
    });
    for (partitions, response) in by_leader.values().zip(join_all(requests).await) {
        let offsets = response.as_ref().map(index_offsets);
        for &(partition, _) in partitions {
            let key = (partition.topic(), partition.partition);
            let result = match offsets.as_ref().map(|offsets| offsets.get(&key)) {
                Err(&error) => Err(error.clone()),
                Ok(Some(&Err(error))) => Err(error.into()),
                Ok(Some(&Ok(offset @ 0..))) => Ok(offset),
                Ok(Some(Ok(NO_MATCHING_RECORD))) if matches!(query, OffsetQuery::Timestamp(_)) => {
                    continue;
                }
                Ok(_) => Err(create_missing_result_error("ListOffsets")),
            };
            results.insert(partition.clone(), result);
        }
    }
    let failed = results.iter().filter(|(_, result)| result.is_err());
    let failed_topics = BTreeSet::from_iter(failed.map(|(it, _)| it.topic.clone()));
    if !failed_topics.is_empty() {
        cluster.start_metadata_refresh(&Vec::from_iter(failed_topics));
    }
    results
}

/// The leader's id and epoch.
fn find_leader(cluster: &Cluster, partition: &TopicPartition) -> Result<(i32, i32), ResponseError> {
    let topic = cluster.get_topic(partition.topic());
    let topic = topic.unwrap_or(Err(ResponseError::LeaderNotAvailable))?;
    let index = usize::try_from(partition.partition).ok();
    let metadata = index.and_then(|index| topic.partitions.get(index));
    let metadata = metadata.ok_or(ResponseError::UnknownTopicOrPartition)?;
    let leader = metadata.leader.ok_or(ResponseError::LeaderNotAvailable)?;
    Ok((leader, metadata.leader_epoch))
}

async fn send_to_leader(
    cluster: &Cluster,
    leader: i32,
    leader_epochs: &[(&TopicPartition, i32)],
    query: OffsetQuery,
    is_read_committed: bool,
) -> Result<ListOffsetsResponse, ProtocolError> {
    let timestamp = match query {
        OffsetQuery::LogStart => -2,
        OffsetQuery::LogEnd => -1,
        // A negative timestamp would be another query.
        OffsetQuery::Timestamp(millis) => millis.max(0),
    };
    let mut connection = cluster.acquire(leader, ConnectionRole::Shared).await?;
    let version = connection.get_version::<ListOffsetsRequest>(2..=7)?;
    let entries = leader_epochs.iter().map(|&(partition, epoch)| {
        let entry = ListOffsetsPartition::default()
            .with_partition_index(partition.partition)
            .with_current_leader_epoch(match version {
                4.. => epoch,
                _ => Position::NO_LEADER_EPOCH,
            })
            .with_timestamp(timestamp);
        (partition, entry)
    });
    let topics = group_by_topic(entries).map(|(name, partitions)| {
        ListOffsetsTopic::default()
            .with_name(name)
            .with_partitions(partitions)
    });
    let request = ListOffsetsRequest::default()
        .with_replica_id(CONSUMER_REPLICA_ID)
        .with_isolation_level(is_read_committed.into())
        .with_topics(topics.collect());
    send_request(&mut connection, &request, version).await
}

fn index_offsets(
    response: &ListOffsetsResponse,
) -> HashMap<(&str, i32), Result<i64, ResponseError>> {
    let entries = response.topics.iter().flat_map(|topic| {
        let partitions = topic.partitions.iter();
        partitions.map(|it| {
            let key = (topic.name.as_str(), it.partition_index);
            (key, it.error_code.err().map_or(Ok(it.offset), Err))
        })
    });
    entries.collect()
}
