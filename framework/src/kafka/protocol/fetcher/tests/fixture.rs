//! A planner with a virtual clock, and a model of how a broker fills a fetch response.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use bytes::BufMut;
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use uuid::Uuid;

use crate::kafka::protocol::cluster::{PartitionMetadata, TopicMetadata};
use crate::kafka::protocol::fetcher::CursorKey;
use crate::kafka::protocol::fetcher::cursor::{Cursor, Delivery};
use crate::kafka::protocol::fetcher::messages::{
    FetchPlan, FetchResult, TopicNames, parse_fetch_response,
};
use crate::kafka::protocol::fetcher::planner::Planner;
use crate::kafka::protocol::fetcher::requests::{SharedPlan, plan_long_poll, plan_shared_request};
use crate::kafka::protocol::fetcher::responses::{
    LogBounds, handle_long_poll_response, handle_shared_response,
};
use crate::kafka::protocol::fetcher::settings::FetchSettings;
use crate::vocabulary::partition::{Epoch, Incarnation, Position, Source, TopicPartition};

pub const LEADER: i32 = 1;
pub const LEADER_EPOCH: i32 = 5;
const VERSION: i16 = 17;
const TOPIC_ID: Uuid = Uuid::from_u128(1);

pub struct PlannerFixture {
    pub planner: Planner,
    pub now: Instant,
    /// The batch sizes of each partition. A batch has one offset.
    pub logs: Vec<Vec<usize>>,
    pub metadata: Arc<TopicMetadata>,
    pub fetched_bytes: usize,
    cursor_count: u64,
}

impl PlannerFixture {
    pub fn new(buffer_bytes: usize, logs: Vec<Vec<usize>>) -> Self {
        let now = Instant::now();
        let partition = PartitionMetadata {
            leader: Some(LEADER),
            leader_epoch: LEADER_EPOCH,
        };
        Self {
            planner: Planner::new(FetchSettings::new(buffer_bytes, |_| None), now),
            now,
            metadata: Arc::new(TopicMetadata {
                id: TOPIC_ID,
                incarnation: Incarnation::default(),
                partitions: vec![partition; logs.len()],
            }),
            logs,
            fetched_bytes: 0,
            cursor_count: 0,
        }
    }

    pub fn open_cursor(&mut self, partition: usize, position: Position) -> CursorKey {
        self.cursor_count += 1;
        let (key, serial) = (CursorKey(self.cursor_count), self.cursor_count);
        let partition = TopicPartition::new("topic", partition as i32);
        let source = Source::new(partition, Epoch { slot: 0, serial });
        let cursor = Cursor::new(source, position, usize::MAX);
        let metadata = Some(Ok(self.metadata.clone()));
        self.planner.open(key, cursor, metadata, self.now);
        key
    }

    pub fn plan_shared(&mut self, broker: i32) -> Option<SharedPlan> {
        plan_shared_request(&mut self.planner, broker, VERSION, self.now)
    }

    pub fn plan_long_poll(&mut self) -> Option<FetchPlan> {
        plan_long_poll(&mut self.planner, LEADER, VERSION, self.now)
    }

    /// Sends the next request on the shared connection, if any. `edit` changes each partition's response.
    pub fn fetch_shared(
        &mut self,
        broker: i32,
        edit: impl Fn(&mut PartitionData),
    ) -> Option<FetchPlan> {
        let plan = self.plan_shared(broker)?;
        let result = self.build_result(&plan.fetch, edit);
        handle_shared_response(&mut self.planner, broker, &plan, &result, self.now);
        Some(plan.fetch)
    }

    /// Answers with the partitions that `plan` lists, in session 7.
    pub fn answer_long_poll(&mut self, plan: &FetchPlan) -> LogBounds {
        let mut result = self.build_result(plan, |_| {});
        result.session_id = 7;
        handle_long_poll_response(&mut self.planner, LEADER, &result, self.now)
    }

    /// The bytes that have been delivered to each cursor since the last call.
    pub fn take_delivered_bytes(&mut self) -> BTreeMap<CursorKey, usize> {
        let mut bytes = BTreeMap::new();
        for (key, delivery) in self.planner.take_output().deliveries {
            if let Delivery::Batches(batches) = delivery {
                *bytes.entry(key).or_default() += batches.bytes.len();
            }
        }
        bytes
    }

    fn build_result(&mut self, plan: &FetchPlan, edit: impl Fn(&mut PartitionData)) -> FetchResult {
        let (mut partitions, mut response_bytes) = (Vec::new(), 0);
        for request in &plan.partitions {
            let log = &self.logs[request.partition.partition as usize];
            let batch_sizes = log.get(request.position.offset as usize..).unwrap_or(&[]);
            let first_bytes = batch_sizes.first().copied().unwrap_or(0);
            let limit = (request.max_bytes).min(plan.max_bytes.saturating_sub(response_bytes));
            let limit = match limit {
                _ if response_bytes == 0 => limit.max(first_bytes),
                _ if limit < first_bytes => 0,
                _ => limit,
            };
            let mut records = Vec::new();
            for (offset, &size) in (request.position.offset..).zip(batch_sizes) {
                if records.len() >= limit {
                    break;
                }
                append_batch(&mut records, offset, size);
            }
            records.truncate(limit);
            response_bytes += records.len();
            let mut data = PartitionData::default()
                .with_partition_index(request.partition.partition)
                .with_log_start_offset(0)
                .with_high_watermark(log.len() as i64)
                .with_records(Some(records.into()));
            edit(&mut data);
            partitions.push(data);
        }
        self.fetched_bytes += response_bytes;
        let topic = FetchableTopicResponse::default()
            .with_topic_id(TOPIC_ID)
            .with_partitions(partitions);
        let mut names = TopicNames::default();
        names.record_plan(plan);
        let response = FetchResponse::default().with_responses(vec![topic]);
        parse_fetch_response(response, &names, self.planner.get_settings())
    }
}

/// Only the fields that `scan_batches` reads are set.
fn append_batch(records: &mut Vec<u8>, offset: i64, size: usize) {
    let mut batch = vec![0; size];
    let mut header = &mut batch[..];
    header.put_i64(offset);
    header.put_i32(size as i32 - 12);
    header.put_i32(LEADER_EPOCH);
    header.put_i8(2);
    records.extend_from_slice(&batch);
}
