//! A backlog costs bounded memory, and is fetched once.

use std::iter::repeat_n;

use anyhow::Result;
use highmark_tests::{Message, Order, Signal, Writer, memory_kib};

use crate::stage::{Stage, job};

/// A record of about this size that takes the worker `ms`.
fn padded(ms: u64, size: usize) -> Message {
    Message::new(format!(r#"{{"ms":{ms}}}{}"#, " ".repeat(size)))
}

#[test]
fn a_backlog_passes_through_a_small_buffer_without_being_fetched_again() -> Result<()> {
    let (mut stage, proxy) = Stage::behind_proxy("refetch", 4)?;
    let mut writer = Writer::new(stage.cluster.bootstrap(), &[("batch.size", "16384")])?;
    let records = (0..20_000).map(|index| padded(1, 500).key(index.to_string()));
    stage.sent = writer.send(&stage.topic, records)?;
    let worker = stage.consume("--mode key --concurrency 50 --buffer 1000 1048576")?;
    let ratio = proxy.fetched_bytes() as f64 / (20_000.0 * 520.0);
    assert!((1.0..1.5).contains(&ratio), "{ratio}");
    stage.check([&worker], Order::Key)?.exactly_once()
}

#[test]
fn large_compressed_records_on_many_partitions_stay_within_the_buffer() -> Result<()> {
    let mut stage = Stage::new("large", 50)?;
    let properties = [
        ("compression.type", "lz4"),
        ("message.max.bytes", "30000000"),
    ];
    let mut writer = Writer::new(&stage.brokers, &properties)?;
    // A header, since the worker need not parse it.
    let bulk = |megabytes: usize| padded(50, 0).header("bulk", Some(&vec![0; megabytes << 20]));
    let records = (0..400).map(|index| bulk(1).partition(index % 50));
    stage.sent = writer.send(&stage.topic, records.chain([bulk(20).partition(0)]))?;

    let worker = stage.worker("--buffer 100000 16777216")?;
    stage.caught_up()?;
    let peak = memory_kib(worker.id(), "VmHWM")? / 1024;
    assert!(peak < 200, "{peak} MB for a backlog of 420 MB");
    stage.check([&worker], Order::Partition)?.exactly_once()
}

/// Writes `batch_count` zstd batches of `record_count` records of 100 kB, one batch to each partition, and
/// returns by how many MiB they raise the peak RSS of a worker with an 8 MiB buffer.
fn measure_zstd_backlog_mib(batch_count: i32, record_count: usize) -> Result<u64> {
    let mut stage = Stage::new("zstd", batch_count)?;
    let record_count_text = record_count.to_string();
    let properties = [
        ("compression.type", "zstd"),
        ("message.max.bytes", "50000000"),
        ("batch.size", "50000000"),
        ("batch.num.messages", &record_count_text),
        ("linger.ms", "60000"),
    ];
    let mut writer = Writer::new(&stage.brokers, &properties)?;
    stage.sent = writer.send(
        &stage.topic,
        (0..batch_count).map(|index| job(0).partition(index)),
    )?;
    let mut worker = stage.worker("--mode shared --concurrency 20 --buffer 100000 8388608")?;
    worker.wait_for_finished(stage.sent.len())?;
    let idle_kib = memory_kib(worker.id(), "VmHWM")?;

    // The whole backlog is in the log before the worker fetches it.
    worker.signal(Signal::SIGSTOP)?;
    let record = job(5).header("padding", Some(&[b'x'; 100_000]));
    let records =
        (0..batch_count).flat_map(|index| repeat_n(record.clone().partition(index), record_count));
    stage.sent.extend(writer.send(&stage.topic, records)?);
    worker.signal(Signal::SIGCONT)?;
    stage.caught_up()?;
    let peak_kib = memory_kib(worker.id(), "VmHWM")?;
    stage.check([&worker], Order::Any)?.exactly_once()?;
    Ok((peak_kib - idle_kib) / 1024)
}

#[test]
fn highly_compressible_zstd_backlog_stays_within_the_buffer() -> Result<()> {
    let growth_mib = measure_zstd_backlog_mib(30, 50)?;
    assert!(growth_mib < 30, "{growth_mib} MiB for a backlog of 150 MB");
    Ok(())
}

#[test]
fn zstd_batch_larger_than_the_buffer_is_read_in_parts() -> Result<()> {
    let growth_mib = measure_zstd_backlog_mib(1, 400)?;
    assert!(growth_mib < 30, "{growth_mib} MiB for a batch of 40 MB");
    Ok(())
}

#[test]
fn a_record_larger_than_a_fetch_comes_through() -> Result<()> {
    let mut stage = Stage::new("oversized", 2)?;
    let sizes = [10, 900_000, 10, 10, 900_000, 900_000];
    stage.send(
        (0..)
            .zip(sizes)
            .map(|(index, size)| padded(0, size).partition(index % 2)),
    )?;
    let flags = "--buffer 100 65536 -X fetch.max.bytes=4096 -X max.partition.fetch.bytes=1024";
    let worker = stage.consume(flags)?;
    stage.check([&worker], Order::Partition)?.exactly_once()
}
