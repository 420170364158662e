//! The requests that a member sends to read, and the brokers and responses that it copes with.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use highmark_tests::RequestFilter::Api;
use highmark_tests::{FetchSummary, Message, Order, Proxy, ResponseFault, Writer};
use highmark_tests::{unique, wait_until};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, ApiKey, RequestHeader, ResponseHeader,
};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};

use crate::stage::{Stage, job, jobs};

const DEFAULT_LONG_POLL_WAIT: Duration = Duration::from_secs(2);

fn wait_for_fetch(proxy: &Proxy, predicate: impl Fn(&FetchSummary) -> bool) -> Result<()> {
    wait_until("a matching fetch", || {
        Ok(proxy.get_fetches().iter().any(&predicate))
    })
}

/// A record of about `size` bytes that the worker handles at once.
fn build_padded_record(size: usize) -> Message {
    job(0).header("padding", Some(&vec![b' '; size]))
}

#[test]
fn idle_member_sends_at_most_four_requests_a_second_and_closes_its_session() -> Result<()> {
    let (mut stage, proxy) = Stage::behind_proxy("idle-requests", 16)?;
    stage.send_to_each()?;
    let mut worker = stage.worker("")?;
    stage.caught_up()?;
    wait_for_fetch(&proxy, |fetch| fetch.max_wait == DEFAULT_LONG_POLL_WAIT)?;

    let (start_time, first_index) = (Instant::now(), proxy.get_api_keys().len());
    wait_until("30 requests", || {
        Ok(proxy.get_api_keys().len() >= first_index + 30)
    })?;
    let api_keys = proxy.get_api_keys().split_off(first_index);
    let rate = api_keys.len() as f64 / start_time.elapsed().as_secs_f64();
    assert!(rate <= 4.0, "{rate} requests/s, with API keys {api_keys:?}");
    assert!(proxy.connections() <= 6, "{}", proxy.connections());
    let last_fetch = *proxy.get_fetches().last().expect("there was a fetch");
    assert!(last_fetch.session_epoch > 0 && last_fetch.partition_count == 0);

    worker.stop()?;
    wait_for_fetch(&proxy, |fetch| {
        (fetch.session_id, fetch.session_epoch) == (last_fetch.session_id, -1)
    })
}

#[test]
fn partition_that_starts_during_a_long_poll_does_not_wait_for_it() -> Result<()> {
    let (mut stage, proxy) = Stage::behind_proxy("long-poll", 1)?;
    let mut worker = stage.worker("-X topic.metadata.refresh.interval.ms=300")?;
    wait_for_fetch(&proxy, |fetch| fetch.session_epoch > 0)?;
    // The next long poll outlasts the test.
    let delay = ResponseFault::Delay(Duration::from_secs(3_600));
    proxy.inject_fault(Api(ApiKey::Fetch), delay, 1);
    wait_until("the long poll", || Ok(proxy.injected_fault_count() == 1))?;

    stage.admin.add_partitions(&stage.topic, 2)?;
    // The first is a backlog, and the second arrives after the partition has caught up.
    for record_count in 1..=2 {
        stage.send([job(0).partition(1)])?;
        worker.wait_for_finished(record_count)?;
    }
    let fetches = proxy.get_fetches();
    let session_count = fetches.iter().filter(|it| it.session_epoch == 0).count();
    assert_eq!(session_count, 1, "the long poll must not have timed out");
    Ok(())
}

#[test]
fn large_batches_on_many_partitions_are_fetched_once() -> Result<()> {
    const RECORD_BYTES: usize = 10_000;
    let (mut stage, proxy) = Stage::behind_proxy("large-batches", 40)?;
    let mut writer = Writer::new(stage.cluster.bootstrap(), &[("linger.ms", "1000")])?;
    // Each partition gets three batches of 100 KB. The buffer holds one batch for 15 partitions.
    for _ in 0..3 {
        let records = (0..400).map(|index| {
            let record = build_padded_record(RECORD_BYTES).key(index.to_string());
            record.partition(index % 40)
        });
        stage.sent.extend(writer.send(&stage.topic, records)?);
    }
    for (mode, order) in [("key", Order::Key), ("partition", Order::Partition)] {
        stage.group = unique("large-batches");
        let previous_bytes = proxy.fetched_bytes();
        let worker = stage.consume(&format!("--mode {mode} --buffer 1000 4194304"))?;
        let fetched_bytes = proxy.fetched_bytes() - previous_bytes;
        let ratio = fetched_bytes as f64 / (stage.sent.len() * RECORD_BYTES) as f64;
        assert!((1.0..1.2).contains(&ratio), "{mode}: {ratio}");
        stage.check([&worker], order)?.exactly_once()?;
    }
    Ok(())
}

#[test]
fn batch_above_the_response_limit_is_reported_and_other_partitions_are_read() -> Result<()> {
    let mut stage = Stage::new("response-limit", 2)?;
    stage.send([build_padded_record(200_000).partition(0)])?;
    let mut worker = stage.worker("-X receive.message.max.bytes=100000")?;
    worker.wait_for_log("receive.message.max.bytes")?;
    stage.send([job(0).partition(1)])?;
    worker.wait_for_finished(1)
}

#[test]
fn broker_without_fetch_sessions_and_kafka_2_1_are_read() -> Result<()> {
    let (mut stage, proxy) = Stage::behind_proxy("old-broker", 3)?;
    proxy.disable_fetch_sessions();
    proxy.imitate_kafka_2_1();
    stage.send_to_each()?;
    let worker = stage.worker("")?;
    for _ in 0..2 {
        stage.caught_up()?;
        stage.send_to_each()?;
    }
    stage.caught_up()?;
    let fetches = proxy.get_fetches();
    let is_expected = |it: &FetchSummary| it.version == 10 && it.session_id == 0;
    assert!(fetches.iter().all(is_expected), "{fetches:?}");
    stage.check([&worker], Order::Partition)?.exactly_once()
}

#[test]
fn failed_and_incomplete_fetches_lose_and_repeat_nothing() -> Result<()> {
    use ResponseFault::{Disconnect, FetchError, FetchPartitionError, OmitPartition};
    let (mut stage, proxy) = Stage::behind_proxy("fetch-faults", 2)?;
    stage.send_to_each()?;
    proxy.inject_fault(Api(ApiKey::Fetch), OmitPartition(1), 2);
    let mut worker = stage.worker("-X fetch.wait.max.ms=200")?;
    for fault in [
        FetchError(ResponseError::FetchSessionIdNotFound),
        FetchError(ResponseError::InvalidFetchSessionEpoch),
        Disconnect,
        FetchPartitionError(ResponseError::NotLeaderOrFollower),
        FetchPartitionError(ResponseError::OffsetOutOfRange),
        FetchPartitionError(ResponseError::CorruptMessage),
    ] {
        worker.wait_for_finished(stage.sent.len())?;
        let previous_count = proxy.injected_fault_count();
        proxy.inject_fault(Api(ApiKey::Fetch), fault, usize::MAX);
        wait_until("a fault", || {
            Ok(proxy.injected_fault_count() > previous_count)
        })?;
        stage.send_to_each()?;
        proxy.clear_injected_faults();
    }
    stage.caught_up()?;
    stage.check([&worker], Order::Partition)?.exactly_once()
}

#[test]
fn throttled_member_reads_everything_without_repeating_requests() -> Result<()> {
    let (mut stage, proxy) = Stage::behind_proxy("quota", 1)?;
    let client_id = unique("throttled");
    set_fetch_quota(stage.cluster.bootstrap(), &client_id, 20_000.0)?;
    // The broker averages over ten seconds, so the quota admits 200 KB at first.
    for _ in 0..13 {
        stage.send([build_padded_record(20_000)])?;
    }
    stage.send(jobs(1, 0))?;
    let flags = format!("-X client.id={client_id} -X fetch.max.bytes=30000");
    let worker = stage.consume(&flags)?;
    let backlog_fetch_count = (proxy.get_fetches().iter())
        .filter(|fetch| fetch.max_wait.is_zero())
        .count();
    // Each throttled response is empty, and its request is sent again after the throttle time.
    assert!(
        (16..60).contains(&backlog_fetch_count),
        "{backlog_fetch_count}"
    );
    stage.check([&worker], Order::Partition)?.exactly_once()
}

fn set_fetch_quota(broker: &str, client_id: &str, bytes_per_second: f64) -> Result<()> {
    let entity = EntityData::default()
        .with_entity_type("client-id".into())
        .with_entity_name(Some(StrBytes::from_string(client_id.into())));
    let operation = OpData::default()
        .with_key("consumer_byte_rate".into())
        .with_value(bytes_per_second);
    let entry = EntryData::default()
        .with_entity(vec![entity])
        .with_ops(vec![operation]);
    let mut frame = Vec::new();
    RequestHeader::default()
        .with_request_api_key(ApiKey::AlterClientQuotas as i16)
        .encode(&mut frame, 1)?;
    AlterClientQuotasRequest::default()
        .with_entries(vec![entry])
        .encode(&mut frame, 0)?;

    let mut stream = TcpStream::connect(broker)?;
    stream.write_all(&u32::try_from(frame.len())?.to_be_bytes())?;
    stream.write_all(&frame)?;
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    frame.resize(u32::from_be_bytes(length) as usize, 0);
    stream.read_exact(&mut frame)?;
    let mut bytes = Bytes::from(frame);
    ResponseHeader::decode(&mut bytes, 0)?;
    let response = AlterClientQuotasResponse::decode(&mut bytes, 0)?;
    let is_accepted = response.entries.iter().all(|it| it.error_code == 0);
    ensure!(is_accepted, "the broker refused the quota: {response:?}");
    Ok(())
}
