//! The partitions of one broker's long poll, and the incremental fetch session (KIP-227) that holds them.
//!
//! Cursors join only between requests and may leave at any time. So every cursor of a member is at the
//! position that the outstanding request has for it.

use std::ops::Range;

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::messages::{FetchResult, PartitionRequest, SessionHeader, select_version};
use super::{CursorKey, Map};
use crate::kafka::protocol::error::ProtocolError;
use crate::vocabulary::partition::TopicPartition;

struct Member {
    request: PartitionRequest,
    cursors: Vec<CursorKey>,
    log_bounds: Option<Range<i64>>,
}

/// The session's part of a request.
pub(super) struct SessionRequest {
    pub version: i16,
    pub header: SessionHeader,
    pub partitions: Vec<PartitionRequest>,
    pub forgotten: Vec<(TopicPartition, Uuid)>,
}

#[derive(Default)]
pub(super) struct FetchSession {
    /// 0 while the broker has given none.
    id: i32,
    /// Of the next request. 0 makes it a full request, which replaces the session `id` with a new one.
    epoch: i32,
    version: i16,
    members: Map<TopicPartition, Member>,
    /// The partitions that have changed since the last request, each with its state in the broker's
    /// session, if that has the partition.
    changes: Map<TopicPartition, Option<Member>>,
    /// Rotates full requests, so that no partition is always last.
    full_request_count: usize,
}

impl FetchSession {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn get_id(&self) -> Option<i32> {
        Some(self.id).filter(|&id| id != 0)
    }

    /// Returns false if the session has the partition at another offset.
    pub fn add_cursor(&mut self, key: CursorKey, request: PartitionRequest) -> bool {
        if let Some(member) = self.members.get_mut(&request.partition) {
            let is_same = member.request.position.offset == request.position.offset
                && member.request.route == request.route;
            if is_same {
                member.cursors.push(key);
            }
            return is_same;
        }
        let previous = self.changes.entry(request.partition.clone()).or_default();
        let member = Member {
            request,
            cursors: vec![key],
            // The broker repeats the bounds only when they change.
            log_bounds: previous.as_ref().and_then(|it| it.log_bounds.clone()),
        };
        self.members
            .insert(member.request.partition.clone(), member);
        true
    }

    pub fn remove_cursor(&mut self, key: CursorKey, partition: &TopicPartition) {
        let Some(member) = self.members.get_mut(partition) else {
            return;
        };
        member.cursors.retain(|&other| other != key);
        if member.cursors.is_empty() {
            let previous = self.members.remove(partition);
            self.changes.entry(partition.clone()).or_insert(previous);
        }
    }

    pub fn get_cursors(&self) -> impl Iterator<Item = CursorKey> {
        let members = self.members.values();
        members.flat_map(|member| member.cursors.iter().copied())
    }

    /// Notes a partition's bounds, and returns what was requested for it and for which cursors.
    pub fn record_response(
        &mut self,
        partition: &TopicPartition,
        log_bounds: Range<i64>,
    ) -> Option<(PartitionRequest, Vec<CursorKey>)> {
        let member = self.members.get_mut(partition)?;
        member.log_bounds = Some(log_bounds);
        Some((member.request.clone(), member.cursors.clone()))
    }

    /// The last bounds of the partitions that `broker` leads. An incremental response confirms them.
    pub fn get_log_bounds(
        &self,
        broker: i32,
    ) -> impl Iterator<Item = (TopicPartition, Range<i64>)> {
        self.members
            .iter()
            .filter(move |(_, member)| member.request.route.leader == broker)
            .filter_map(|(partition, member)| Some((partition.clone(), member.log_bounds.clone()?)))
    }

    pub fn build_request(&mut self, max_version: i16) -> SessionRequest {
        let (mut partitions, mut forgotten) = (Vec::new(), Vec::new());
        // Taken rather than drained, since iterating a map takes time in proportion to its capacity.
        for (partition, previous) in std::mem::take(&mut self.changes) {
            let previous_id = previous.map(|member| member.request.route.topic_id);
            let Some(member) = self.members.get(&partition) else {
                forgotten.extend(previous_id.map(|topic_id| (partition, topic_id)));
                continue;
            };
            let topic_id = member.request.route.topic_id;
            if previous_id.is_some_and(|previous_id| previous_id != topic_id)
                || select_version(self.version, !topic_id.is_nil()) != self.version
            {
                self.epoch = 0;
            }
            partitions.push(member.request.clone());
        }
        if self.epoch == 0 || self.version > max_version {
            self.reset();
            forgotten.clear();
            partitions = Vec::from_iter(self.members.values().map(|it| it.request.clone()));
            let has_topic_ids = partitions.iter().all(|it| !it.route.topic_id.is_nil());
            self.version = select_version(max_version, has_topic_ids);
            self.full_request_count += 1;
        }
        partitions.sort_unstable_by(|a, b| a.partition.cmp(&b.partition));
        if self.epoch == 0 && !partitions.is_empty() {
            let first_index = self.full_request_count % partitions.len();
            partitions.rotate_left(first_index);
        }
        SessionRequest {
            version: self.version,
            header: SessionHeader {
                id: self.id,
                epoch: self.epoch,
            },
            partitions,
            forgotten,
        }
    }

    /// Takes a response without a top-level error.
    pub fn advance(&mut self, result: &FetchResult) {
        self.id = result.session_id;
        self.epoch = match self.id {
            0 => 0,
            _ => self.epoch.checked_add(1).unwrap_or(1),
        };
    }

    /// Returns whether the error concerns only the session, so that a full request can follow at once.
    pub fn reset_after_error(&mut self, error: &ProtocolError) -> bool {
        let was_incremental = self.epoch != 0;
        self.reset();
        was_incremental
            && matches!(
                error,
                ProtocolError::Broker(
                    ResponseError::FetchSessionIdNotFound
                        | ResponseError::InvalidFetchSessionEpoch
                        | ResponseError::FetchSessionTopicIdError
                )
            )
    }

    /// Makes the next request a full one.
    fn reset(&mut self) {
        self.epoch = 0;
    }
}
