//! The fetch state of one cursor, and what a partition's response does to it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use super::messages::{PartitionRequest, PartitionResponse, Route};
use super::recovery::{PositionError, describe_error, is_transient};
use super::settings::FetchSettings;
use super::sizing::BatchSizes;
use crate::kafka::protocol::batch::FetchedBatches;
use crate::kafka::protocol::cluster::TopicMetadata;
use crate::vocabulary::partition::{Incarnation, Position, Source, TopicPartition};

/// How long a cursor reads from a follower before it asks the leader again. librdkafka has the same.
const PREFERRED_REPLICA_LEASE: Duration = Duration::from_secs(300);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

/// What a cursor passes to its reader.
pub(super) enum Delivery {
    Batches(FetchedBatches),
    /// The batches so far reach the end of the log.
    EndOfLog {
        high_watermark: i64,
    },
    OutOfRange {
        incarnation: Incarnation,
        resume: i64,
    },
    Failed {
        reason: String,
    },
}

/// What has to happen to a cursor after a response.
pub(super) enum Outcome {
    Unchanged,
    Continue,
    /// The broker has data and sent none, so the cursor goes first in a request.
    RetryFirst,
    Backoff,
    CheckPosition(PositionError),
    Fail(String),
    /// The reader will report an invalid batch.
    Stop,
}

/// Whether the leader has confirmed the position. It matters below Fetch v12, which cannot carry its epoch.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Validation {
    Required,
    /// No fetch has been answered since.
    Fresh,
    /// It holds until the leader changes.
    Earlier,
}

pub(super) struct Cursor {
    source: Arc<Source>,
    /// The first that the metadata showed, for a source that is not bound.
    first_incarnation: Incarnation,
    allowance: usize,
    /// Of the next fetch.
    position: Position,
    route: Option<Route>,
    /// The follower to fetch from, and when that expires.
    preferred_replica: Option<(i32, Instant)>,
    validation: Validation,
    is_caught_up: bool,
    has_reported_end: bool,
    /// Whether its next request holds no other partition, to find the one that makes a response invalid.
    is_isolated: bool,
    /// Delivered and not yet released by the reader.
    buffered_bytes: usize,
    batch_sizes: BatchSizes,
    error_count: u32,
}

impl Cursor {
    pub fn new(source: Arc<Source>, position: Position, allowance: usize) -> Self {
        Self {
            source,
            first_incarnation: Incarnation::default(),
            allowance,
            position,
            route: None,
            preferred_replica: None,
            validation: Validation::Required,
            is_caught_up: false,
            has_reported_end: false,
            is_isolated: false,
            buffered_bytes: 0,
            batch_sizes: BatchSizes::default(),
            error_count: 0,
        }
    }

    pub fn get_partition(&self) -> &TopicPartition {
        &self.source.partition
    }

    pub fn get_position(&self) -> Position {
        self.position
    }

    pub fn get_route(&self) -> Option<Route> {
        self.route
    }

    pub fn get_buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    pub fn get_batch_sizes(&mut self) -> &mut BatchSizes {
        &mut self.batch_sizes
    }

    pub fn is_caught_up(&self) -> bool {
        self.is_caught_up
    }

    pub fn is_isolated(&self) -> bool {
        self.is_isolated
    }

    /// The response to a request with this cursor was too large or malformed.
    pub fn apply_invalid_response(&mut self, reason: String) -> Outcome {
        if self.preferred_replica.is_none() && std::mem::replace(&mut self.is_isolated, true) {
            Outcome::Fail(reason)
        } else {
            Outcome::Backoff
        }
    }

    pub fn is_recreated(&self, metadata: &TopicMetadata) -> bool {
        let expected = self.source.incarnation.get();
        (expected.filter(|it| it.topic != 0))
            .unwrap_or(&self.first_incarnation)
            .is_other_topic(metadata.incarnation)
    }

    /// Returns whether the route has changed.
    pub fn update_route(&mut self, metadata: Option<&TopicMetadata>) -> bool {
        let route = metadata.and_then(|metadata| {
            if self.first_incarnation.topic == 0 {
                self.first_incarnation = metadata.incarnation;
            }
            let index = usize::try_from(self.source.partition.partition).ok()?;
            let partition = metadata.partitions.get(index)?;
            Some(Route {
                topic_id: metadata.id,
                leader: partition.leader?,
                leader_epoch: partition.leader_epoch,
            })
        });
        let has_changed = route != self.route;
        if has_changed {
            self.route = route;
            self.preferred_replica = None;
            self.validation = Validation::Required;
            self.is_caught_up = false;
        }
        has_changed
    }

    pub fn get_broker(&self) -> Option<i32> {
        let follower = self.preferred_replica.map(|(broker, _)| broker);
        follower.or(self.route.map(|route| route.leader))
    }

    /// Returns to the leader. Gives the leader, if the cursor was reading from a follower.
    pub fn clear_preferred_replica(&mut self) -> Option<i32> {
        self.preferred_replica.take()?;
        self.is_caught_up = false;
        self.route.map(|route| route.leader)
    }

    pub fn is_preferred_replica_expired(&self, now: Instant) -> bool {
        self.preferred_replica
            .is_some_and(|(_, expiry)| expiry <= now)
    }

    /// Whether a leader that cannot report a divergence in a fetch may have truncated the log.
    pub fn needs_validation(&self) -> bool {
        let epoch = self.position.leader_epoch;
        self.validation == Validation::Required
            && epoch >= 0
            && self.route.is_some_and(|route| route.leader_epoch != epoch)
    }

    /// Takes the end of the position's epoch in the leader's log, or `None` if the leader cannot be asked.
    pub fn apply_epoch_end(&mut self, epoch_end: Option<Position>) -> Outcome {
        match epoch_end {
            Some(end) if end.offset < 0 && self.is_epoch_above_leader() => {
                Outcome::CheckPosition(PositionError::UnknownEpoch)
            }
            Some(end) if (0..self.position.offset).contains(&end.offset) => {
                Outcome::CheckPosition(PositionError::DivergesAt(end.offset))
            }
            _ => {
                self.validation = Validation::Fresh;
                Outcome::RetryFirst
            }
        }
    }

    fn is_epoch_above_leader(&self) -> bool {
        self.route
            .is_some_and(|route| route.leader_epoch < self.position.leader_epoch)
    }

    /// Whether a fetch is worthwhile, given a fair share of the buffer.
    pub fn has_capacity(&self, fair_bytes: usize, settings: &FetchSettings) -> bool {
        let share = self.allowance.min(fair_bytes);
        let required_bytes = if self.is_caught_up {
            self.batch_sizes.get_single_batch_bytes()
        } else {
            self.batch_sizes
                .get_request_bytes(self.get_target_bytes(share, settings))
        };
        self.buffered_bytes == 0 || self.buffered_bytes.saturating_add(required_bytes) <= share
    }

    /// Half of `share` if that takes many batches, so that one half is fetched while the other is read.
    fn get_target_bytes(&self, share: usize, settings: &FetchSettings) -> usize {
        (share / 2)
            .max(self.batch_sizes.get_many_batches_bytes())
            .min(share)
            .min(settings.max_partition_bytes)
    }

    /// `None` while the partition has no leader.
    pub fn build_request(
        &self,
        fair_bytes: usize,
        response_bytes: usize,
        settings: &FetchSettings,
    ) -> Option<PartitionRequest> {
        let share = self.allowance.min(fair_bytes);
        let available_bytes = (self.get_target_bytes(share, settings))
            .min(share.saturating_sub(self.buffered_bytes))
            .min(response_bytes);
        let max_bytes = self.batch_sizes.get_request_bytes(available_bytes);
        Some(PartitionRequest {
            partition: self.source.partition.clone(),
            route: self.route?,
            position: self.position,
            max_bytes: max_bytes.min(settings.max_partition_bytes),
        })
    }

    /// `has_records` is whether any partition of the response has data.
    pub fn apply_response(
        &mut self,
        request: &PartitionRequest,
        response: &PartitionResponse,
        has_records: bool,
        now: Instant,
        mut deliver: impl FnMut(Delivery),
    ) -> Outcome {
        self.is_isolated = false;
        let previous = std::mem::replace(&mut self.validation, Validation::Earlier);
        if previous == Validation::Earlier && self.suggests_new_leader(request, response) {
            self.validation = Validation::Required;
            self.is_caught_up = false;
            return Outcome::RetryFirst;
        }
        if let Some(error) = response.error {
            return self.classify_error(error);
        }
        if let Some(divergence) = response.divergence {
            return self.apply_divergence(divergence);
        }
        if let Some(replica) = response.preferred_replica
            && self.preferred_replica.is_none()
            && replica != request.route.leader
        {
            let partition = &request.partition;
            tracing::debug!(%partition, broker = replica, "fetching from the preferred replica");
            self.preferred_replica = Some((replica, now + PREFERRED_REPLICA_LEASE));
            self.is_caught_up = false;
            return Outcome::Continue;
        }
        let was_caught_up = self.is_caught_up;
        let outcome = match &response.records {
            Some((scan, batches)) => {
                let next = (scan.next_position).filter(|next| next.offset > self.position.offset);
                self.batch_sizes.record_scan(scan);
                if next.is_some() || scan.has_invalid_batch {
                    self.buffered_bytes += batches.bytes.len();
                    deliver(Delivery::Batches(FetchedBatches {
                        bytes: batches.bytes.clone(),
                        aborted_transactions: batches.aborted_transactions.clone(),
                        high_watermark: batches.high_watermark,
                    }));
                }
                self.position = next.unwrap_or(self.position);
                self.is_caught_up = self.position.offset >= response.readable_end;
                match (next, scan.truncated_batch_bytes) {
                    _ if scan.has_invalid_batch => return Outcome::Stop,
                    (Some(_), _) => Outcome::Continue,
                    (None, Some(bytes)) if bytes > batches.bytes.len() && self.error_count == 0 => {
                        // The first partition of a request gets a whole batch, so this is not repeated.
                        self.error_count = 1;
                        return Outcome::RetryFirst;
                    }
                    (None, _) => return Outcome::Backoff,
                }
            }
            None if has_records && self.position.offset < response.readable_end => {
                self.batch_sizes.record_oversized_batch(request.max_bytes);
                self.is_caught_up = false;
                Outcome::RetryFirst
            }
            // A response without any records shows that there are none, whatever the high watermark.
            None => {
                self.is_caught_up = true;
                if was_caught_up {
                    Outcome::Unchanged
                } else {
                    Outcome::Continue
                }
            }
        };
        self.error_count = 0;
        if self.is_caught_up && !std::mem::replace(&mut self.has_reported_end, true) {
            let high_watermark = response.log_bounds.end;
            deliver(Delivery::EndOfLog { high_watermark });
        }
        outcome
    }

    /// Before Kafka 2.4 the metadata has no reliable leader epochs, so only the log shows a new leadership.
    fn suggests_new_leader(
        &self,
        request: &PartitionRequest,
        response: &PartitionResponse,
    ) -> bool {
        let epoch = self.position.leader_epoch;
        let next = (response.records.as_ref()).and_then(|(scan, _)| scan.next_position);
        request.route.leader_epoch < 0
            && epoch >= 0
            && (response.error == Some(ResponseError::OffsetOutOfRange)
                || next.is_some_and(|next| next.leader_epoch != epoch))
    }

    pub fn classify_error(&self, error: ResponseError) -> Outcome {
        match error {
            // A follower may lag, so only the leader's errors count.
            _ if self.preferred_replica.is_some() => Outcome::Backoff,
            ResponseError::OffsetOutOfRange => Outcome::CheckPosition(PositionError::OutOfRange),
            _ if is_transient(error) => Outcome::Backoff,
            _ => Outcome::Fail(describe_error(error)),
        }
    }

    fn apply_divergence(&mut self, divergence: Position) -> Outcome {
        if self.preferred_replica.is_some() {
            Outcome::Backoff
        } else if divergence.offset < self.position.offset {
            Outcome::CheckPosition(PositionError::DivergesAt(divergence.offset))
        } else if divergence.leader_epoch < self.position.leader_epoch {
            // The position had the epoch of the record at its offset, and all before that record is intact.
            self.position.leader_epoch = divergence.leader_epoch;
            self.is_caught_up = false;
            Outcome::Continue
        } else {
            Outcome::Backoff
        }
    }

    /// Counts an error, and returns how long to wait before the next fetch.
    pub fn start_backoff(&mut self, initial: Duration) -> Duration {
        let backoff = initial * (1 << self.error_count.min(10));
        self.error_count = self.error_count.saturating_add(1);
        self.validation = Validation::Required;
        self.is_caught_up = false;
        backoff.min(MAX_BACKOFF.max(initial))
    }

    /// Returns how many of `bytes` were buffered.
    pub fn release_bytes(&mut self, bytes: usize) -> usize {
        let released_bytes = bytes.min(self.buffered_bytes);
        self.buffered_bytes -= released_bytes;
        released_bytes
    }

    /// Goes back to the reader's position, after its batches have been dropped.
    pub fn rewind(&mut self, position: Position) {
        self.position = position;
        self.validation = Validation::Required;
        self.is_caught_up = false;
        self.has_reported_end = false;
        self.batch_sizes.reset_next_batch();
    }
}
