//! What is in the log reaches the handler as it is, and what cannot be read is never skipped.

use std::sync::Arc;

use anyhow::Result;
use highmark::{Builder, Bytes, Kafka, Pool, Raw, Record, handler_fn};
use highmark_tests::{Message, Order, Step, Writer, unique, wait_until};
use parking_lot::Mutex;

use crate::stage::{Running, Stage, job, jobs, stuck};

type Part = Option<Vec<u8>>;

#[derive(Debug, PartialEq)]
struct Seen {
    key: Part,
    value: Part,
    headers: Vec<(Vec<u8>, Part)>,
    timestamp: Option<i64>,
}

fn read(stage: &Stage, kafka: Kafka) -> Result<Vec<Seen>> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let keep = seen.clone();
    let handler = handler_fn(Raw, move |record: Record<Option<Bytes>>| {
        let headers = record.headers();
        keep.lock().push(Seen {
            key: record.key().map(Vec::from),
            value: record.value().as_deref().map(Vec::from),
            headers: Vec::from_iter(headers.map(|h| (h.name.into(), h.value.map(Vec::from)))),
            timestamp: record.timestamp(),
        });
        async { Ok(()) }
    });
    let pool = Running::start(Pool::builder(kafka).topic(&stage.topic, handler).build()?);
    stage.caught_up()?;
    pool.stop()?;
    Ok(std::mem::take(&mut seen.lock()))
}

fn now() -> Result<i64> {
    Ok(std::time::UNIX_EPOCH.elapsed()?.as_millis().try_into()?)
}

#[test]
fn null_empty_and_binary_parts_stay_distinct() -> Result<()> {
    let mut stage = Stage::new("parts", 1)?;
    let messages = [
        Message::default(),
        Message::new("").key("").header("", Some(b"")),
        Message::new(*b"\xff\0")
            .key(*b"\0\xfe")
            .header("twice", None)
            .header("twice", Some(b"\xc0\0")),
    ];
    let before = now()?;
    stage.send(messages.clone())?;
    let written = before..=now()?;
    let seen = read(&stage, stage.kafka())?;
    assert_eq!(seen.len(), messages.len());
    for (seen, message) in seen.into_iter().zip(messages) {
        assert!(seen.timestamp.is_some_and(|at| written.contains(&at)));
        let headers = message.headers.into_iter();
        let headers = Vec::from_iter(headers.map(|(name, value)| (name.into_bytes(), value)));
        assert_eq!(
            (seen.key, seen.value, seen.headers),
            (message.key, message.value, headers)
        );
    }
    Ok(())
}

#[test]
fn a_header_name_may_hold_a_zero_byte() -> Result<()> {
    let mut stage = Stage::new("zero", 1)?;
    let messages = [
        Message::new("value"),
        Message::new("").key("key"),
        Message::default().key("key"),
    ];
    let messages = messages.map(|message| message.header("a\0b", Some(&[7; 300])));
    for codec in ["none", "zstd"] {
        let mut writer = Writer::new(&stage.brokers, &[("compression.type", codec)])?;
        let sent = writer.send(&stage.topic, messages.clone())?;
        stage.sent.extend(sent);
    }
    let seen = read(&stage, stage.kafka())?;
    assert_eq!(seen.len(), 6);
    for seen in seen {
        assert_eq!(seen.headers, [(b"a\0b".to_vec(), Some(vec![7; 300]))]);
    }
    Ok(())
}

#[test]
fn a_header_name_need_not_be_text() -> Result<()> {
    let (mut stage, proxy) = Stage::behind_proxy("header", 1)?;
    stage.send([Message::new("x").header("odd-name", Some(b"v"))])?;
    // No client here can write such a name.
    proxy.replace(b"odd-name", b"odd\xff\xfe\xc0me");
    let seen = read(&stage, stage.kafka().set("check.crcs", "false"))?;
    let header = (b"odd\xff\xfe\xc0me".to_vec(), Some(b"v".to_vec()));
    assert_eq!(seen[0].headers, [header]);
    Ok(())
}

#[test]
fn large_header_does_not_reduce_later_prefetching() -> Result<()> {
    let (mut stage, proxy) = Stage::behind_proxy("prefetch", 1)?;
    stage.send([job(0).header("large", Some(&[7; 100_000]))])?;
    let mut worker = stage
        .worker("--mode partition --buffer 200 67108864 -X max.partition.fetch.bytes=16384")?;
    worker.wait_for_finished(1)?;
    let mut writer = Writer::new(stage.cluster.bootstrap(), &[("batch.size", "16384")])?;
    let backlog = std::iter::repeat_n(stuck().key([0; 500]), 2_000);
    writer.send(&stage.topic, backlog)?;
    wait_until("the backlog to be prefetched", || {
        Ok(proxy.fetched_bytes() > 1_000_000)
    })?;
    worker.kill()
}

#[test]
fn a_damaged_batch_holds_up_its_partition_visibly_until_it_reads_again() -> Result<()> {
    let (mut stage, proxy) = Stage::behind_proxy("damaged", 2)?;
    for message in [job(0), Message::new(r#"{"tender": 0}"#), job(0), job(0)] {
        stage.send([message.partition(0)])?;
    }
    proxy.replace(b"tender", b"broken");
    let mut worker = stage.worker("")?;
    worker.wait_for_log("CRC32C")?;
    assert!(worker.log().contains(&format!("{}[0]", stage.topic)));
    stage.send([job(0).partition(1)])?;
    wait_until("the other partition to go on", || {
        Ok(stage.admin.committed(&stage.group, &stage.topic)? == [Some(1), Some(1)])
    })?;
    assert_eq!(worker.ledger()?.offsets(Step::Start), [0, 0]);

    proxy.replace(b"tender", b"tender");
    stage.caught_up()?;
    stage.check([&worker], Order::Partition)?.exactly_once()
}

type HandledOffsets = Arc<Mutex<Vec<i64>>>;

fn create_recording_builder(stage: &Stage, kafka: Kafka) -> (Builder, HandledOffsets) {
    let offsets = HandledOffsets::default();
    let handler_offsets = offsets.clone();
    let handler = handler_fn(Raw, move |record: Record<Option<Bytes>>| {
        handler_offsets.lock().push(record.offset());
        async { Ok(()) }
    });
    let builder = Pool::builder(kafka).mode(highmark::Mode::PartitionOrdered);
    (builder.topic(&stage.topic, handler), offsets)
}

/// Passes an unreadable offset with `Control::skip`, and then in another group with the skip list.
fn assert_offsets_after_skip(
    stage: &mut Stage,
    properties: &[(&str, &str)],
    skipped_offset: i64,
    expected_offsets: &[i64],
) -> Result<()> {
    for uses_skip_list in [false, true] {
        stage.group = unique("skip");
        let kafka =
            (properties.iter()).fold(stage.kafka(), |kafka, &(key, value)| kafka.set(key, value));
        let (mut builder, offsets) = create_recording_builder(stage, kafka);
        if uses_skip_list {
            builder = builder.skip(&stage.topic, 0, skipped_offset);
        }
        let pool = Running::start(builder.build()?);
        wait_until("the partition to stop at the unreadable offset", || {
            Ok(uses_skip_list || pool.control.skip(&stage.topic, 0, skipped_offset).is_ok())
        })?;
        stage.caught_up()?;
        pool.stop()?;
        assert_eq!(
            *offsets.lock(),
            expected_offsets,
            "uses_skip_list={uses_skip_list}"
        );
    }
    Ok(())
}

/// A producer that puts the records of one `send` into one batch.
fn create_batching_writer(stage: &Stage, codec: &str) -> Result<Writer> {
    let properties = [
        ("compression.type", codec),
        ("batch.num.messages", "3"),
        ("linger.ms", "60000"),
    ];
    let mut writer = Writer::new(stage.cluster.bootstrap(), &properties)?;
    // Until the producer knows the partition, a flush can overtake some of the records.
    writer.send(&stage.topic, [job(0)])?;
    Ok(writer)
}

#[test]
fn operator_skips_a_batch_that_fails_its_crc() -> Result<()> {
    let (mut stage, proxy) = Stage::behind_proxy("crc", 1)?;
    let mut writer = create_batching_writer(&stage, "none")?;
    writer.send(&stage.topic, [job(0), job(0), Message::new("original")])?;
    writer.send(&stage.topic, jobs(2, 0))?;
    proxy.replace(b"original", b"modified");
    assert_offsets_after_skip(&mut stage, &[], 2, &[0, 4, 5])
}

#[test]
fn record_above_the_limit_stops_its_partition_until_an_operator_skips_it() -> Result<()> {
    for codec in ["none", "snappy", "zstd"] {
        let mut stage = Stage::new("limit", 1)?;
        let mut writer = create_batching_writer(&stage, codec)?;
        writer.send(
            &stage.topic,
            [job(0), Message::new(vec![b' '; 500_000]), job(0)],
        )?;
        writer.send(&stage.topic, [job(0)])?;

        let mut worker = stage.worker("-X receive.message.max.bytes=200000")?;
        worker.wait_for_log("`receive.message.max.bytes`")?;
        for text in [&format!("{}[0]", stage.topic), "offset 2 has 5000"] {
            assert!(worker.log().contains(text), "{}", worker.log());
        }
        stage.wait_for_commit(2)?;
        worker.stop()?;
        let properties = [("receive.message.max.bytes", "200000")];
        assert_offsets_after_skip(&mut stage, &properties, 2, &[0, 1, 3, 4])?;
    }
    Ok(())
}

#[test]
fn an_error_code_from_a_later_kafka_is_named_by_its_number_and_outlasted() -> Result<()> {
    let (mut stage, proxy) = Stage::behind_proxy("later", 1)?;
    let letters = stage.admin.topic("letters", 1)?;
    stage.send(jobs(76, 0).chain([Message::new("no JSON")]))?;
    // An error code lies before the log's end in the answer to a fetch, and in the answer to a write
    // behind the end of the topic's name, a count and the partition.
    let fetched = |code: i16| {
        [
            &code.to_be_bytes()[..],
            &77_i64.to_be_bytes(),
            &77_i64.to_be_bytes(),
        ]
        .concat()
    };
    let written = |code: i16| [letters.as_bytes(), &[2, 0, 0, 0, 0], &code.to_be_bytes()].concat();

    proxy.replace(&fetched(0), &fetched(901));
    let mut worker = stage.worker(&format!("--dead-letter {letters} --commit-interval 50ms"))?;
    worker.wait_for_log("error code 901")?;
    proxy.replace(&written(0), &written(902));
    worker.wait_for_log("error code 902")?;
    stage.wait_for_commit(76)?;
    proxy.refuse_commits(&[903; 10]);
    proxy.replace(&written(0), &written(0));
    worker.wait_for_log("error code: 903")?;
    stage.caught_up()?;
    worker.stop()
}
