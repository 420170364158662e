//! The planner's requests and responses, and their conversion to and from Kafka's messages.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::Map;
use super::settings::FetchSettings;
use crate::kafka::protocol::batch::{AbortedTransaction, BatchScan, FetchedBatches, scan_batches};
use crate::vocabulary::partition::{Position, TopicPartition};

/// Version 18 adds only a field for replicas.
pub(super) const FETCH_VERSIONS: RangeInclusive<i16> = 4..=17;
const FIRST_VERSION_WITH_SESSIONS: i16 = 7;
/// Also the last version that names topics.
pub(super) const FIRST_VERSION_WITH_DIVERGENCE: i16 = 12;

/// Where a partition is fetched from, according to the metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Route {
    pub topic_id: Uuid,
    pub leader: i32,
    pub leader_epoch: i32,
}

#[derive(Clone, Debug)]
pub(super) struct PartitionRequest {
    pub partition: TopicPartition,
    pub route: Route,
    pub position: Position,
    pub max_bytes: usize,
}

/// A fetch session's id, and the epoch of one request in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SessionHeader {
    pub id: i32,
    pub epoch: i32,
}

impl SessionHeader {
    pub const SESSIONLESS: Self = Self { id: 0, epoch: -1 };
}

#[derive(Debug)]
pub(super) struct FetchPlan {
    pub version: i16,
    pub session: SessionHeader,
    /// The broker fills the response in this order, and sends the first batch whatever its size.
    pub partitions: Vec<PartitionRequest>,
    /// Partitions that leave the session, with their topic ids.
    pub forgotten: Vec<(TopicPartition, Uuid)>,
    pub max_bytes: usize,
    pub max_wait: Duration,
    pub has_rack: bool,
}

/// The highest version up to `max_version` that can address the topics.
pub(super) fn select_version(max_version: i16, has_topic_ids: bool) -> i16 {
    if has_topic_ids {
        max_version
    } else {
        max_version.min(FIRST_VERSION_WITH_DIVERGENCE)
    }
}

pub(super) fn build_topic_name(partition: &TopicPartition) -> TopicName {
    TopicName(StrBytes::from_string(partition.topic().into()))
}

pub(super) fn build_fetch_request(plan: &FetchPlan, settings: &FetchSettings) -> FetchRequest {
    let to_i32 = |bytes: usize| i32::try_from(bytes).unwrap_or(i32::MAX);
    let build_partition = |request: &PartitionRequest| {
        let has_divergence = plan.version >= FIRST_VERSION_WITH_DIVERGENCE;
        FetchPartition::default()
            .with_partition(request.partition.partition)
            .with_current_leader_epoch(request.route.leader_epoch)
            .with_fetch_offset(request.position.offset)
            .with_last_fetched_epoch(if has_divergence {
                request.position.leader_epoch
            } else {
                Position::NO_LEADER_EPOCH
            })
            .with_partition_max_bytes(to_i32(request.max_bytes))
    };
    let topics = plan
        .partitions
        .chunk_by(|a, b| a.partition.topic == b.partition.topic)
        .map(|requests| {
            FetchTopic::default()
                .with_topic(build_topic_name(&requests[0].partition))
                .with_topic_id(requests[0].route.topic_id)
                .with_partitions(requests.iter().map(build_partition).collect())
        });
    let forgotten = plan.forgotten.iter().map(|(partition, topic_id)| {
        ForgottenTopic::default()
            .with_topic(build_topic_name(partition))
            .with_topic_id(*topic_id)
            .with_partitions(vec![partition.partition])
    });
    let mut request = FetchRequest::default()
        .with_max_wait_ms(to_i32(plan.max_wait.as_millis() as usize))
        .with_min_bytes(settings.min_bytes)
        .with_max_bytes(to_i32(plan.max_bytes))
        .with_isolation_level(settings.is_read_committed.into())
        .with_topics(topics.collect());
    if plan.version >= FIRST_VERSION_WITH_SESSIONS {
        request.session_id = plan.session.id;
        request.session_epoch = plan.session.epoch;
        request.forgotten_topics_data = forgotten.collect();
    }
    if plan.has_rack {
        request.rack_id = StrBytes::from_string(settings.rack.clone());
    }
    request
}

pub(super) struct PartitionResponse {
    pub partition: TopicPartition,
    pub error: Option<ResponseError>,
    /// From the log start offset, which is negative if unknown, to the high watermark.
    pub log_bounds: Range<i64>,
    /// The high watermark, or the last stable offset under `read_committed`.
    pub readable_end: i64,
    /// The last epoch that the broker's log shares with the request, and its end offset.
    pub divergence: Option<Position>,
    pub preferred_replica: Option<i32>,
    /// `None` if the broker sent no bytes.
    pub records: Option<(BatchScan, FetchedBatches)>,
}

#[derive(Default)]
pub(super) struct FetchResult {
    pub session_id: i32,
    /// A broker answers a throttled fetch with no partitions.
    pub is_throttled: bool,
    pub has_records: bool,
    pub partitions: Vec<PartitionResponse>,
}

/// The names of the topics that have been requested on one connection.
#[derive(Default)]
pub(super) struct TopicNames(Map<Uuid, Arc<str>>);

impl TopicNames {
    pub fn record_plan(&mut self, plan: &FetchPlan) {
        if plan.session.epoch <= 0 {
            self.0.clear();
        }
        for request in &plan.partitions {
            let name = self.0.entry(request.route.topic_id);
            name.or_insert_with(|| request.partition.topic.clone());
        }
    }
}

pub(super) fn parse_fetch_response(
    response: FetchResponse,
    names: &TopicNames,
    settings: &FetchSettings,
) -> FetchResult {
    let response_bytes: usize = (response.responses.iter())
        .flat_map(|topic| &topic.partitions)
        .map(|data| data.records.as_ref().map_or(0, Bytes::len))
        .sum();
    let mut partitions = Vec::new();
    for topic in response.responses {
        let name = if topic.topic.is_empty() {
            names.0.get(&topic.topic_id).cloned()
        } else {
            Some(topic.topic.as_str().into())
        };
        let Some(name) = name else { continue };
        partitions.extend(topic.partitions.into_iter().map(|data| {
            let partition = TopicPartition::new(name.clone(), data.partition_index);
            parse_partition(partition, data, response_bytes, settings)
        }));
    }
    FetchResult {
        session_id: response.session_id,
        is_throttled: response.throttle_time_ms > 0,
        has_records: response_bytes > 0,
        partitions,
    }
}

fn parse_partition(
    partition: TopicPartition,
    data: PartitionData,
    response_bytes: usize,
    settings: &FetchSettings,
) -> PartitionResponse {
    let aborted = data
        .aborted_transactions
        .filter(|_| settings.is_read_committed);
    let mut high_watermark = data.high_watermark;
    let records = data.records.filter(|bytes| !bytes.is_empty()).map(|bytes| {
        let scan = scan_batches(&bytes);
        // A slice keeps the whole response allocated, so only one that is nearly all of it is not copied.
        let is_whole_response = scan.complete_bytes >= (response_bytes / 8 * 7).max(256 << 10);
        let bytes = if is_whole_response {
            bytes.slice(..scan.complete_bytes)
        } else {
            Bytes::copy_from_slice(&bytes[..scan.complete_bytes])
        };
        let aborted = aborted.iter().flatten().map(|aborted| AbortedTransaction {
            producer_id: aborted.producer_id.0,
            first_offset: aborted.first_offset,
        });
        if scan
            .next_position
            .is_some_and(|next| next.offset > high_watermark)
        {
            high_watermark = extend_high_watermark(&bytes, high_watermark);
        }
        let batches = FetchedBatches {
            bytes,
            aborted_transactions: aborted.collect(),
            high_watermark,
        };
        (scan, batches)
    });
    PartitionResponse {
        partition,
        error: ResponseError::try_from_code(data.error_code),
        log_bounds: data.log_start_offset..high_watermark,
        readable_end: if settings.is_read_committed && data.last_stable_offset >= 0 {
            data.last_stable_offset
        } else {
            data.high_watermark
        },
        divergence: (data.diverging_epoch.end_offset >= 0).then_some(Position {
            offset: data.diverging_epoch.end_offset,
            leader_epoch: data.diverging_epoch.epoch,
        }),
        preferred_replica: Some(data.preferred_read_replica.0).filter(|&broker| broker >= 0),
        records,
    }
}

/// A broker reads the high watermark before the log, so batches that were replicated in between lie above
/// it. They continue exactly from it, unlike a batch with a damaged base offset.
fn extend_high_watermark(mut bytes: &[u8], mut high_watermark: i64) -> i64 {
    while let Some((base_offset, rest)) = bytes.split_first_chunk::<8>()
        && let Some((length, _)) = rest.split_first_chunk::<4>()
        && let batch_bytes = (u32::from_be_bytes(*length) as usize).saturating_add(12)
        && let Some((batch, rest)) = bytes.split_at_checked(batch_bytes)
    {
        if i64::from_be_bytes(*base_offset) == high_watermark
            && let Some(next) = scan_batches(batch).next_position
        {
            high_watermark = high_watermark.max(next.offset);
        }
        bytes = rest;
    }
    high_watermark
}
