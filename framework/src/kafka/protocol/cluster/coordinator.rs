//! Requests to a group's coordinator: committed offsets, commits and the list of members.
//!
//! Each method makes one attempt. One that fails or is cancelled makes the next look for the coordinator again.

use std::collections::HashMap;

use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DescribeGroupsRequest, GroupId, OffsetCommitRequest,
    OffsetFetchRequest,
};
use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;

use super::lossy::Lossy;
use super::request::{
    PartitionResults, check_error_code, create_missing_result_error, group_by_topic, send_request,
};
use super::{Cluster, ConnectionGuard, ConnectionRole};
use crate::client::Commit;
use crate::kafka::protocol::connection::Connection;
use crate::kafka::protocol::error::ProtocolError;
use crate::vocabulary::partition::{Position, TopicPartition};

pub(in crate::kafka) struct CommittedOffset {
    pub position: Position,
    pub metadata: Vec<u8>,
}

/// Who commits.
#[derive(Clone)]
pub(in crate::kafka) enum Committer {
    Member(MemberIdentity),
    /// For a group that has no members, such as a replay's. The broker fences nothing.
    Standalone,
}

/// What the coordinator checks a member's commit against.
#[derive(Clone)]
pub(in crate::kafka) struct MemberIdentity {
    member_id: String,
    generation: i32,
    instance_id: Option<String>,
}

impl MemberIdentity {
    /// `generation` is the member epoch under KIP-848. It is `None` for a client that has not joined, whose
    /// commit the broker could take for a standalone one and accept unchecked.
    pub fn new(member_id: String, generation: i32, instance_id: Option<String>) -> Option<Self> {
        (!member_id.is_empty() && generation > 0).then_some(Self {
            member_id,
            generation,
            instance_id,
        })
    }

    pub fn get_member_id(&self) -> &str {
        &self.member_id
    }
}

pub(in crate::kafka) struct Coordinator {
    group: GroupId,
    broker: Mutex<Option<i32>>,
}

/// The coordinator's connection, for one attempt.
struct Attempt<'a> {
    connection: ConnectionGuard,
    invalidation: Invalidation<'a>,
}

/// Clears the cached coordinator when it is dropped, unless it has been cancelled.
struct Invalidation<'a> {
    cached_broker: &'a Mutex<Option<i32>>,
    broker: Option<i32>,
}

impl Invalidation<'_> {
    fn cancel(mut self) {
        self.broker = None;
    }
}

impl Drop for Invalidation<'_> {
    fn drop(&mut self) {
        let mut cached_broker = self.cached_broker.lock();
        cached_broker.take_if(|id| Some(*id) == self.broker);
    }
}

impl Coordinator {
    pub fn new(group: &str) -> Self {
        Self {
            group: GroupId(create_string(group)),
            broker: Mutex::default(),
        }
    }

    /// Has a result for each partition, which is `None` if the group has no commit for it. With
    /// `require_stable`, a partition whose commit is in an open transaction has an error.
    pub async fn fetch_offsets(
        &self,
        cluster: &Cluster,
        partitions: &[TopicPartition],
        require_stable: bool,
    ) -> Result<PartitionResults<Option<CommittedOffset>>, ProtocolError> {
        let mut attempt = self.begin_attempt(cluster).await?;
        let version = (attempt.connection).get_version::<OffsetFetchRequest>(2..=7)?;
        let topics = group_by_topic(partitions.iter().map(|it| (it, it.partition)));
        let topics = topics.map(|(name, indexes)| {
            OffsetFetchRequestTopic::default()
                .with_name(name)
                .with_partition_indexes(indexes)
        });
        let request = OffsetFetchRequest::default()
            .with_group_id(self.group.clone())
            .with_topics(Some(topics.collect()))
            .with_require_stable(require_stable && version >= 7);
        let Lossy(response) =
            send_request(&mut attempt.connection, &Lossy(request), version).await?;
        check_error_code(response.error_code)?;
        let mut entries = HashMap::new();
        for topic in &response.topics {
            for entry in &topic.partitions {
                check_coordinator(entry.error_code)?;
                entries.insert((topic.name.as_str(), entry.partition_index), entry);
            }
        }
        attempt.invalidation.cancel();
        let get_result = |partition: &TopicPartition| {
            let entry = entries.get(&(partition.topic(), partition.partition));
            let entry = entry.ok_or_else(|| create_missing_result_error("OffsetFetch"))?;
            check_error_code(entry.error_code)?;
            Ok((entry.committed_offset >= 0).then(|| CommittedOffset {
                position: Position {
                    offset: entry.committed_offset,
                    leader_epoch: entry.committed_leader_epoch,
                },
                metadata: entry.metadata.as_deref().unwrap_or_default().into(),
            }))
        };
        let results = partitions.iter().map(|it| (it.clone(), get_result(it)));
        Ok(results.collect())
    }

    /// Has a result for each commit's partition.
    pub async fn commit_offsets(
        &self,
        cluster: &Cluster,
        committer: &Committer,
        commits: &[Commit],
    ) -> Result<PartitionResults<()>, ProtocolError> {
        let mut attempt = self.begin_attempt(cluster).await?;
        let version = (attempt.connection).get_version::<OffsetCommitRequest>(2..=9)?;
        let entries = commits.iter().map(|commit| {
            let entry = OffsetCommitRequestPartition::default()
                .with_partition_index(commit.partition.partition)
                .with_committed_offset(commit.position.offset)
                .with_committed_leader_epoch(match version {
                    6.. => commit.position.leader_epoch,
                    _ => Position::NO_LEADER_EPOCH,
                })
                .with_committed_metadata(Some(create_string(&commit.metadata)));
            (&commit.partition, entry)
        });
        let topics = group_by_topic(entries).map(|(name, partitions)| {
            OffsetCommitRequestTopic::default()
                .with_name(name)
                .with_partitions(partitions)
        });
        let mut request = OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_topics(topics.collect());
        if let Committer::Member(member) = committer {
            // A broker without version 7 has no static members.
            let instance_id = member.instance_id.as_deref().filter(|_| version >= 7);
            request.generation_id_or_member_epoch = member.generation;
            request.member_id = create_string(&member.member_id);
            request.group_instance_id = instance_id.map(create_string);
        }
        let response = send_request(&mut attempt.connection, &request, version).await?;
        let mut error_codes = HashMap::new();
        for topic in &response.topics {
            for entry in &topic.partitions {
                check_coordinator(entry.error_code)?;
                let key = (topic.name.as_str(), entry.partition_index);
                error_codes.insert(key, entry.error_code);
            }
        }
        attempt.invalidation.cancel();
        let results = commits.iter().map(|Commit { partition, .. }| {
            let result = match error_codes.get(&(partition.topic(), partition.partition)) {
                Some(&code) => check_error_code(code),
                None => Err(create_missing_result_error("OffsetCommit")),
            };
            (partition.clone(), result)
        });
        Ok(results.collect())
    }

    /// A group that does not exist has no members. `expects_kip_848` says which kind of group to ask about
    /// first; during a migration it may be of the other.
    pub async fn list_member_ids(
        &self,
        cluster: &Cluster,
        expects_kip_848: bool,
    ) -> Result<Vec<String>, ProtocolError> {
        let mut attempt = self.begin_attempt(cluster).await?;
        let mut member_ids = None;
        for is_kip_848 in [expects_kip_848, !expects_kip_848] {
            member_ids = match member_ids {
                Some(_) => break,
                None if is_kip_848 => self.describe_kip_848_group(&mut attempt.connection).await?,
                None => self.describe_classic_group(&mut attempt.connection).await?,
            };
        }
        attempt.invalidation.cancel();
        Ok(member_ids.unwrap_or_default())
    }

    /// `None` if there is no such group.
    async fn describe_classic_group(
        &self,
        connection: &mut Connection,
    ) -> Result<Option<Vec<String>>, ProtocolError> {
        let version = connection.get_version::<DescribeGroupsRequest>(0..=5)?;
        let request = DescribeGroupsRequest::default().with_groups(vec![self.group.clone()]);
        let response = send_request(connection, &request, version).await?;
        let group = response.groups.first();
        let group = group.ok_or_else(|| create_missing_result_error("DescribeGroups"))?;
        check_error_code(group.error_code)?;
        let member_ids = group.members.iter().map(|it| it.member_id.to_string());
        Ok((group.group_state.as_str() != "Dead").then(|| member_ids.collect()))
    }

    /// `None` if there is no such group, or the broker lacks the protocol.
    async fn describe_kip_848_group(
        &self,
        connection: &mut Connection,
    ) -> Result<Option<Vec<String>>, ProtocolError> {
        let Ok(version) = connection.get_version::<ConsumerGroupDescribeRequest>(0..=1) else {
            return Ok(None);
        };
        let request =
            ConsumerGroupDescribeRequest::default().with_group_ids(vec![self.group.clone()]);
        let response = send_request(connection, &request, version).await?;
        let group = response.groups.first();
        let group = group.ok_or_else(|| create_missing_result_error("ConsumerGroupDescribe"))?;
        let member_ids = group.members.iter().map(|it| it.member_id.to_string());
        match group.error_code.err() {
            None => Ok(Some(member_ids.collect())),
            Some(ResponseError::GroupIdNotFound | ResponseError::UnsupportedVersion) => Ok(None),
            Some(error) => Err(error.into()),
        }
    }

    async fn begin_attempt(&self, cluster: &Cluster) -> Result<Attempt<'_>, ProtocolError> {
        let cached_broker = *self.broker.lock();
        let broker = match cached_broker {
            Some(broker) => broker,
            None => cluster.find_coordinator(&self.group).await?,
        };
        *self.broker.lock() = Some(broker);
        let invalidation = Invalidation {
            cached_broker: &self.broker,
            broker: Some(broker),
        };
        // Waiting out the backoff of a broker that is down would delay finding its successor.
        let connection = cluster.acquire_unless_backing_off(broker, ConnectionRole::Coordinator);
        Ok(Attempt {
            connection: connection.await?,
            invalidation,
        })
    }
}

/// Fails for a partition's error code that is about the coordinator, and so about the whole request.
fn check_coordinator(error_code: i16) -> Result<(), ResponseError> {
    use ResponseError::*;
    match error_code.err() {
        Some(
            error @ (NotCoordinator
            | CoordinatorNotAvailable
            | CoordinatorLoadInProgress
            | RequestTimedOut),
        ) => Err(error),
        _ => Ok(()),
    }
}

fn create_string(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}
