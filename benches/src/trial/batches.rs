//! Verifies that the broker stores a backlog in the record batches that its shape specifies.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};
use highmark::Bytes;
use highmark_tests::WAIT_TIMEOUT;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{
    ApiKey, FetchRequest, FetchResponse, RequestHeader, ResponseHeader, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::data::BatchLayout;

/// The last version that identifies a topic by name.
const FETCH_VERSION: i16 = 12;
const SAMPLED_PARTITION_COUNT: usize = 100;
/// A record's key and framing, approximately.
const RECORD_OVERHEAD_BYTES: u32 = 19;
/// The largest relative difference between a measured mean and the layout's value.
const TOLERANCE: f64 = 0.15;
/// The position of the record count in a batch header.
const RECORD_COUNT_POSITION: usize = 57;

/// Compares the first batches of evenly spaced partitions with `layout`, and describes them.
pub fn verify_batches(
    brokers: &str,
    topic: &str,
    layout: BatchLayout,
    value_bytes: u32,
) -> Result<String> {
    let client: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .create()?;
    let metadata = client.fetch_metadata(Some(topic), WAIT_TIMEOUT)?;
    let partitions = metadata
        .topics()
        .first()
        .context("no topic metadata")?
        .partitions();
    let step = partitions.len().div_ceil(SAMPLED_PARTITION_COUNT).max(1);
    let (mut batch_count, mut record_count, mut stored_bytes) = (0.0, 0.0, 0.0);
    for partition in partitions.iter().step_by(step) {
        let leader = metadata
            .brokers()
            .iter()
            .find(|broker| broker.id() == partition.leader());
        let leader = leader
            .with_context(|| format!("partition {} of {topic} has no leader", partition.id()))?;
        let address = (leader.host(), leader.port().try_into()?);
        let batch = fetch_first_batch(address, topic, partition.id())?;
        let count = batch
            .get(RECORD_COUNT_POSITION..)
            .and_then(<[u8]>::first_chunk);
        let count = count.with_context(|| {
            format!("partition {} of {topic} returned no batch", partition.id())
        })?;
        batch_count += 1.0;
        record_count += f64::from(i32::from_be_bytes(*count));
        stored_bytes += batch.len() as f64;
    }

    let uncompressed_bytes = record_count * f64::from(value_bytes + RECORD_OVERHEAD_BYTES);
    let (mean_bytes, ratio) = (
        uncompressed_bytes / batch_count,
        uncompressed_bytes / stored_bytes,
    );
    let description = format!(
        "{topic} has batches of {:.0} records in {:.0} stored bytes, a compression ratio of {ratio:.0}:1",
        record_count / batch_count,
        stored_bytes / batch_count
    );
    let is_near =
        |measured: f64, expected: u32| (measured / f64::from(expected) - 1.0).abs() <= TOLERANCE;
    ensure!(
        is_near(mean_bytes, layout.uncompressed_bytes) && is_near(ratio, layout.compression_ratio),
        "{description}; expected {layout:?}"
    );
    Ok(description)
}

/// With a limit of one byte, a broker returns exactly the first batch.
fn fetch_first_batch(address: (&str, u16), topic: &str, partition: i32) -> Result<Bytes> {
    let partition = FetchPartition::default()
        .with_partition(partition)
        .with_partition_max_bytes(1);
    let topic = FetchTopic::default()
        .with_topic(TopicName(topic.to_owned().into()))
        .with_partitions(vec![partition]);
    let mut frame = Vec::new();
    RequestHeader::default()
        .with_request_api_key(ApiKey::Fetch as i16)
        .with_request_api_version(FETCH_VERSION)
        .encode(&mut frame, FetchRequest::header_version(FETCH_VERSION))?;
    FetchRequest::default()
        .with_topics(vec![topic])
        .encode(&mut frame, FETCH_VERSION)?;

    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(WAIT_TIMEOUT))?;
    stream.write_all(&[&u32::try_from(frame.len())?.to_be_bytes(), &frame[..]].concat())?;
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut frame)?;

    let mut frame = Bytes::from(frame);
    ResponseHeader::decode(&mut frame, FetchResponse::header_version(FETCH_VERSION))?;
    let topics = FetchResponse::decode(&mut frame, FETCH_VERSION)?.responses;
    let mut partitions = topics.into_iter().flat_map(|topic| topic.partitions);
    Ok(partitions
        .find_map(|partition| partition.records)
        .unwrap_or_default())
}
