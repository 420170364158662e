//! Decides each cursor's phase. Like `requests` and `responses`, it does no I/O and reads no clock.
//!
//! ```text
//!            has capacity           admitted             response
//!   Full ──────────────────► Queued ────────► InFlight ───────────► Full, Queued or Joining
//!     │ has capacity, caught up      next long poll                 response with data
//!     └──────────────────► Joining ────────────────► LongPolling ─► Full, Queued or Joining
//! ```
//!
//! An error leads to `Backoff`, to `Draining` and `CheckingPosition`, or to `Stopped`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use super::cursor::{Cursor, Delivery, Outcome};
use super::messages::{PartitionRequest, PartitionResponse};
use super::recovery::{PositionError, describe_error, is_transient};
use super::settings::FetchSettings;
use super::table::{CursorTable, Phase};
use super::usage::BufferUsage;
use super::{CursorKey, Map, Set};
use crate::kafka::protocol::cluster::TopicMetadata;
use crate::vocabulary::partition::Position;

/// How long no waiting cursor may be admitted before other cursors' data is dropped.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(1);
const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(250);

pub(super) type TopicResult = Option<Result<Arc<TopicMetadata>, ResponseError>>;

#[derive(Default)]
struct TopicState {
    metadata: TopicResult,
    cursor_count: usize,
    /// The last estimate of any partition, for cursors that have none.
    batch_bytes: usize,
}

/// What the reading thread has to act on.
#[derive(Default)]
pub(super) struct Output {
    pub deliveries: Vec<(CursorKey, Delivery)>,
    /// How much buffered data to drop.
    pub eviction_bytes: usize,
}

pub(super) struct Planner {
    settings: FetchSettings,
    table: CursorTable,
    topics: Map<Arc<str>, TopicState>,
    stale_topics: Set<Arc<str>>,
    output: Output,
    usage: BufferUsage,
    last_sequence: i64,
    /// Since when cursors have been waiting for memory without an admission.
    blocked_since: Option<Instant>,
    next_maintenance: Instant,
}

impl Planner {
    pub fn new(settings: FetchSettings, now: Instant) -> Self {
        Self {
            usage: BufferUsage::new(settings.buffer_bytes),
            settings,
            table: CursorTable::default(),
            topics: Map::default(),
            stale_topics: Set::default(),
            output: Output::default(),
            last_sequence: 0,
            blocked_since: None,
            next_maintenance: now,
        }
    }

    pub fn open(&mut self, key: CursorKey, cursor: Cursor, metadata: TopicResult, now: Instant) {
        let topic = cursor.get_partition().topic.clone();
        self.topics.entry(topic.clone()).or_default().cursor_count += 1;
        self.update_topic(&topic, metadata, now);
        self.table.insert(key, cursor);
        self.schedule(key, false, now);
    }

    pub fn close(&mut self, key: CursorKey) {
        let Some(cursor) = self.table.remove(key) else {
            return;
        };
        self.update_usage(|usage| usage.remove_batch_bytes(cursor.get_buffered_bytes()));
        let topic = &cursor.get_partition().topic;
        if let Some(state) = self.topics.get_mut(topic) {
            state.cursor_count -= 1;
            if state.cursor_count == 0 {
                self.topics.remove(topic);
            }
        }
    }

    /// The reader has freed `bytes` of the cursor's batches.
    pub fn release_bytes(&mut self, key: CursorKey, bytes: usize, now: Instant) {
        let Some((cursor, phase)) = self.table.get(key) else {
            return;
        };
        let released_bytes = cursor.release_bytes(bytes);
        self.update_usage(|usage| usage.remove_batch_bytes(released_bytes));
        match phase {
            Phase::Full => self.schedule(key, false, now),
            Phase::Draining(error) => self.apply_outcome(key, Outcome::CheckPosition(error), now),
            _ => self.table.set_phase(key, phase),
        }
    }

    pub fn set_decoder_bytes(&mut self, decoder_bytes: usize) {
        self.update_usage(|usage| usage.set_decoder_bytes(decoder_bytes));
    }

    /// The reader has dropped the batches from `position` on. Nothing is fetched until [`Self::resume`].
    pub fn evict(&mut self, key: CursorKey, position: Position, now: Instant) {
        self.output.deliveries.retain(|(other, _)| *other != key);
        if let Some((cursor, _)) = self.table.get(key) {
            cursor.rewind(position);
            self.table.set_phase(key, Phase::Evicted);
            self.release_bytes(key, usize::MAX, now);
        }
    }

    pub fn resume(&mut self, key: CursorKey, now: Instant) {
        self.schedule(key, false, now);
    }

    pub fn has_output(&self) -> bool {
        !self.output.deliveries.is_empty() || self.output.eviction_bytes > 0
    }

    pub fn take_output(&mut self) -> Output {
        std::mem::take(&mut self.output)
    }

    pub fn deliver(&mut self, key: CursorKey, delivery: Delivery) {
        self.output.deliveries.push((key, delivery));
    }

    pub fn get_table(&mut self) -> &mut CursorTable {
        &mut self.table
    }

    pub fn get_settings(&self) -> &FetchSettings {
        &self.settings
    }

    pub fn get_usage(&self) -> BufferUsage {
        self.usage
    }

    pub fn record_admission(&mut self) {
        self.blocked_since = None;
    }

    pub fn take_stale_topics(&mut self) -> Vec<Arc<str>> {
        self.stale_topics.drain().collect()
    }

    pub fn update_metadata(&mut self, get_topic: impl Fn(&str) -> TopicResult, now: Instant) {
        for topic in Vec::from_iter(self.topics.keys().cloned()) {
            self.update_topic(&topic, get_topic(&topic), now);
        }
    }

    fn update_topic(&mut self, topic: &Arc<str>, metadata: TopicResult, now: Instant) {
        let Some(state) = self.topics.get_mut(topic) else {
            return;
        };
        // The cluster's cache drops a topic that nobody has asked about for long.
        if metadata.is_none()
            || std::mem::replace(&mut state.metadata, metadata.clone()) == metadata
        {
            return;
        }
        let has_error = matches!(metadata, Some(Err(_)));
        let metadata = metadata.and_then(Result::ok);
        for key in self
            .table
            .find_cursors(|cursor, _| cursor.get_partition().topic == *topic)
        {
            if let Some((cursor, phase)) = self.table.get(key)
                && !matches!(
                    phase,
                    Phase::Draining(_)
                        | Phase::CheckingPosition(_)
                        | Phase::Evicted
                        | Phase::Stopped
                )
                && (cursor.update_route(metadata.as_deref()) || has_error)
            {
                self.schedule(key, false, now);
            }
        }
    }

    /// Gives a cursor the phase that follows from its route, its capacity and its distance from the end.
    pub fn schedule(&mut self, key: CursorKey, is_first: bool, now: Instant) {
        let fair_bytes = self.get_fair_bytes();
        let Some((cursor, previous)) = self.table.get(key) else {
            return;
        };
        let topic = self.topics.get(&cursor.get_partition().topic);
        let metadata = match topic.and_then(|state| state.metadata.as_ref()) {
            Some(Err(error)) if !is_transient(*error) => {
                return self.apply_outcome(key, Outcome::Fail(describe_error(*error)), now);
            }
            result => result.and_then(|result| result.as_deref().ok()),
        };
        cursor.update_route(metadata);
        let Some(broker) = cursor.get_broker() else {
            return self.apply_outcome(key, Outcome::Backoff, now);
        };
        if metadata.is_some_and(|metadata| cursor.is_recreated(metadata)) {
            let outcome = Outcome::CheckPosition(PositionError::TopicRecreated);
            return self.apply_outcome(key, outcome, now);
        }
        let phase = if !cursor.has_capacity(fair_bytes, &self.settings) {
            Phase::Full
        } else if cursor.is_caught_up() {
            let state = self.table.get_broker(broker);
            if state.is_long_poll_outstanding && previous != (Phase::Joining { broker }) {
                state.timing.record_late_join(now);
            }
            Phase::Joining { broker }
        } else {
            self.last_sequence += 1;
            let sequence = self.last_sequence * if is_first { -1 } else { 1 };
            Phase::Queued { broker, sequence }
        };
        self.table.set_phase(key, phase);
    }

    pub fn apply_outcome(&mut self, key: CursorKey, outcome: Outcome, now: Instant) {
        let Some((cursor, _)) = self.table.get(key) else {
            return;
        };
        let topic = &cursor.get_partition().topic;
        let phase = match outcome {
            Outcome::Unchanged => return,
            Outcome::Continue => return self.schedule(key, false, now),
            Outcome::RetryFirst => return self.schedule(key, true, now),
            Outcome::Backoff => {
                self.stale_topics.insert(topic.clone());
                let deadline = now + cursor.start_backoff(self.settings.error_backoff);
                if let Some(leader) = cursor.clear_preferred_replica() {
                    let timing = &mut self.table.get_broker(leader).timing;
                    timing.record_follower_error(now);
                }
                Phase::Backoff { deadline }
            }
            Outcome::CheckPosition(error) if cursor.get_buffered_bytes() > 0 => {
                Phase::Draining(error)
            }
            Outcome::CheckPosition(error) => Phase::CheckingPosition(error),
            Outcome::Fail(reason) => {
                // The cached metadata may be the cause, and the cursor will be opened again.
                self.stale_topics.insert(topic.clone());
                self.deliver(key, Delivery::Failed { reason });
                Phase::Stopped
            }
            Outcome::Stop => Phase::Stopped,
        };
        self.table.set_phase(key, phase);
    }

    fn get_fair_bytes(&self) -> usize {
        self.usage.get_backlog_limit() / self.table.get_active_count().max(1)
    }

    /// Wakes the connections if `update` frees memory that they wait for.
    fn update_usage(&mut self, update: impl FnOnce(&mut BufferUsage)) {
        let previous = self.usage;
        update(&mut self.usage);
        if (!previous.can_admit() && self.usage.can_admit())
            || (!previous.can_poll() && self.usage.can_poll())
        {
            for (_, state) in self.table.get_brokers() {
                state.signals.shared.notify_one();
                state.signals.long_poll.notify_one();
            }
        }
    }

    pub fn build_request(
        &mut self,
        key: CursorKey,
        response_bytes: usize,
    ) -> Option<PartitionRequest> {
        let fair_bytes = self.get_fair_bytes();
        let (cursor, _) = self.table.get(key)?;
        let topic = self.topics.get(&cursor.get_partition().topic)?;
        cursor.get_batch_sizes().set_default(topic.batch_bytes);
        cursor.build_request(fair_bytes, response_bytes, &self.settings)
    }

    pub fn apply_response(
        &mut self,
        key: CursorKey,
        request: &PartitionRequest,
        response: &PartitionResponse,
        has_records: bool,
        now: Instant,
    ) {
        let Some((cursor, _)) = self.table.get(key) else {
            return;
        };
        let previous_bytes = cursor.get_buffered_bytes();
        let outcome = cursor.apply_response(request, response, has_records, now, |delivery| {
            self.output.deliveries.push((key, delivery));
        });
        self.usage
            .add_batch_bytes(cursor.get_buffered_bytes() - previous_bytes);
        if let Some((scan, _)) = &response.records
            && let Some(topic) = self.topics.get_mut(&request.partition.topic)
        {
            let mean_bytes = scan.complete_bytes / scan.batch_count.max(1);
            topic.batch_bytes = mean_bytes.max(scan.truncated_batch_bytes.unwrap_or(0));
        }
        self.apply_outcome(key, outcome, now);
    }

    /// Runs what is due, and returns when to call again.
    pub fn handle_timeout(&mut self, now: Instant) -> Instant {
        while let Some((deadline, key)) = self.table.get_first_backoff()
            && deadline <= now
        {
            self.schedule(key, false, now);
        }
        if self.next_maintenance <= now {
            self.next_maintenance = now + MAINTENANCE_INTERVAL;
            self.expire_preferred_replicas(now);
            self.request_eviction(now);
        }
        let backoff = self.table.get_first_backoff();
        backoff.map_or(self.next_maintenance, |(deadline, _)| {
            deadline.min(self.next_maintenance)
        })
    }

    fn expire_preferred_replicas(&mut self, now: Instant) {
        let is_expired = |cursor: &Cursor, phase| {
            cursor.is_preferred_replica_expired(now)
                && matches!(
                    phase,
                    Phase::Full | Phase::Queued { .. } | Phase::LongPolling { .. }
                )
        };
        for key in self.table.find_cursors(is_expired) {
            if let Some((cursor, _)) = self.table.get(key) {
                cursor.clear_preferred_replica();
            }
            self.schedule(key, false, now);
        }
    }

    fn request_eviction(&mut self, now: Instant) {
        let (can_admit, can_poll) = (self.usage.can_admit(), self.usage.can_poll());
        let is_blocked = |cursor: &Cursor, phase| match phase {
            _ if cursor.get_buffered_bytes() > 0 => false,
            Phase::Queued { .. } => !can_admit,
            Phase::Joining { .. } | Phase::LongPolling { .. } => !can_poll,
            _ => false,
        };
        let blocked = self.table.find_cursors(is_blocked);
        if blocked.is_empty() {
            self.blocked_since = None;
        } else if now >= *self.blocked_since.get_or_insert(now) + EVICTION_TIMEOUT {
            self.blocked_since = None;
            // A caught-up cursor needs only the reserve, which every eviction frees.
            let demand_bytes: usize = (blocked.into_iter())
                .filter_map(|key| {
                    let (cursor, _) = self.table.get(key)?;
                    let bytes = cursor.get_batch_sizes().get_single_batch_bytes();
                    (!cursor.is_caught_up()).then_some(bytes)
                })
                .sum();
            self.output.eviction_bytes = self.usage.get_eviction_bytes(demand_bytes);
        }
    }
}
