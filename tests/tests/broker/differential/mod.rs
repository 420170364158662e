//! highmark reads exactly what librdkafka's consumer reads, from logs that Java and librdkafka have written.

mod script;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use highmark::{Bytes, Kafka, Pool, Raw, Record, handler_fn};
use highmark_tests::{Cluster, shared, unique, wait_until};
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::Headers;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::stage::Running;
use script::{LAST_KEY, SEGMENT_MS, Script};

/// Java writes the first partition of each topic, and librdkafka the second.
const PARTITION_COUNT: i32 = 2;

#[derive(Debug, PartialEq)]
struct RecordData {
    timestamp: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(String, Option<Vec<u8>>)>,
}

/// Each partition's records, in the order of their delivery.
type Logs = BTreeMap<(String, i32), Vec<(i64, RecordData)>>;

struct Topics {
    create_time: String,
    log_append_time: String,
    compacted: String,
}

impl Topics {
    fn create(cluster: &Cluster) -> Result<Self> {
        let create_topic = |settings: &[(&str, &str)]| {
            let name = unique("differential");
            (cluster.admin()).create_topic(&name, PARTITION_COUNT, settings)?;
            anyhow::Ok(name)
        };
        Ok(Self {
            create_time: create_topic(&[])?,
            log_append_time: create_topic(&[("message.timestamp.type", "LogAppendTime")])?,
            compacted: create_topic(&[
                ("cleanup.policy", "compact"),
                ("min.cleanable.dirty.ratio", "0"),
                ("segment.ms", &SEGMENT_MS.to_string()),
            ])?,
        })
    }

    fn get_all(&self) -> [&str; 3] {
        [&self.create_time, &self.log_append_time, &self.compacted]
    }
}

fn read_with_librdkafka(cluster: &Cluster, topics: &Topics, isolation_level: &str) -> Result<Logs> {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", cluster.bootstrap())
        .set("group.id", unique("reference"))
        .set("enable.auto.commit", "false")
        .set("fetch.wait.max.ms", "10")
        .set("isolation.level", isolation_level)
        .create()?;
    let mut assignment = TopicPartitionList::new();
    for topic in topics.get_all() {
        assignment.add_partition_range(topic, 0, PARTITION_COUNT - 1);
    }
    assignment.set_all_offsets(Offset::Beginning)?;
    consumer.assign(&assignment)?;
    let (mut logs, mut finished_count) = (Logs::new(), 0);
    wait_until("librdkafka to read each partition's last record", || {
        while let Some(message) = consumer.poll(Duration::from_millis(20)).transpose()? {
            let headers = message.headers().into_iter().flat_map(Headers::iter);
            let data = RecordData {
                timestamp: message.timestamp().to_millis().unwrap_or(-1),
                key: message.key().map(Vec::from),
                value: message.payload().map(Vec::from),
                headers: Vec::from_iter(headers.map(|it| (it.key.into(), it.value.map(Vec::from)))),
            };
            finished_count += usize::from(message.key() == Some(LAST_KEY));
            let log = logs.entry((message.topic().into(), message.partition()));
            log.or_default().push((message.offset(), data));
        }
        Ok(finished_count == assignment.count())
    })?;
    Ok(logs)
}

fn read_with_highmark(cluster: &Cluster, topics: &Topics, isolation_level: &str) -> Result<Logs> {
    let (group, logs) = (unique("differential"), Arc::new(Mutex::new(Logs::new())));
    let handler_logs = logs.clone();
    let append_record = move |record: Record<Option<Bytes>>| {
        let headers = (record.headers()).map(|it| {
            (
                String::from_utf8_lossy(it.name).into(),
                it.value.map(Vec::from),
            )
        });
        let data = RecordData {
            timestamp: record.timestamp().unwrap_or(-1),
            key: record.key().map(Vec::from),
            value: record.value().as_deref().map(Vec::from),
            headers: headers.collect(),
        };
        let mut logs = handler_logs.lock();
        let log = logs.entry((record.topic().into(), record.partition()));
        log.or_default().push((record.offset(), data));
        async { Ok(()) }
    };
    // Small fetches and a small buffer, so that responses end within transactions and reads within batches.
    let kafka = Kafka::new(cluster.bootstrap(), &group)
        .set("isolation.level", isolation_level)
        .set("max.partition.fetch.bytes", "4096");
    let mut builder = Pool::builder(kafka)
        .mode(highmark::Mode::PartitionOrdered)
        .concurrency(6)
        .buffer(60, 1 << 20);
    for topic in topics.get_all() {
        builder = builder.topic(topic, handler_fn(Raw, append_record.clone()));
    }
    let pool = Running::start(builder.build()?);
    for topic in topics.get_all() {
        cluster.admin().wait_until_caught_up(&group, topic)?;
    }
    pool.stop()?;
    Ok(std::mem::take(&mut logs.lock()))
}

/// Returns the number of records, on which both consumers agree.
fn compare_consumers(cluster: &Cluster, topics: &Topics, isolation_level: &str) -> Result<usize> {
    let mut expected = read_with_librdkafka(cluster, topics, isolation_level)?;
    let mut actual = Logs::new();
    // Compaction only removes records, so a log that is equal before and after was the same in between.
    wait_until("a read during which compaction removes nothing", || {
        actual = read_with_highmark(cluster, topics, isolation_level)?;
        let after = read_with_librdkafka(cluster, topics, isolation_level)?;
        Ok(std::mem::replace(&mut expected, after) == expected)
    })?;
    for (partition, expected) in &expected {
        let context = format!("{partition:?} under {isolation_level}");
        let actual = actual
            .get(partition)
            .with_context(|| format!("no records of {context}"))?;
        let [actual_offsets, expected_offsets] =
            [actual, expected].map(|log| Vec::from_iter(log.iter().map(|it| it.0)));
        assert_eq!(actual_offsets, expected_offsets, "{context}");
        for (actual, expected) in actual.iter().zip(expected) {
            assert_eq!(actual, expected, "{context}");
        }
    }
    Ok(expected.values().map(Vec::len).sum())
}

#[test]
fn records_equal_those_of_librdkafka_under_both_isolation_levels() -> Result<()> {
    let cluster = shared();
    let topics = Topics::create(cluster)?;
    let java_script = Script::generate(1, &topics, 0)?;
    let librdkafka_script = Script::generate(2, &topics, 1)?;
    thread::scope(|scope| {
        let java = scope.spawn(|| java_script.run_with_java(cluster));
        librdkafka_script.run_with_librdkafka(cluster)?;
        java.join().expect("the thread for Java panicked")
    })?;
    wait_until("compaction to leave one record for each key", || {
        let logs = read_with_librdkafka(cluster, &topics, "read_uncommitted")?;
        let mut compacted = logs
            .iter()
            .filter(|((topic, _), _)| *topic == topics.compacted);
        Ok(compacted.all(|(_, log)| log.len() <= script::COMPACTED_KEY_COUNT as usize + 1))
    })?;
    let committed_count = compare_consumers(cluster, &topics, "read_committed")?;
    let total_count = compare_consumers(cluster, &topics, "read_uncommitted")?;
    ensure!(
        500 < committed_count && committed_count + 100 < total_count,
        "the logs hold too few records: committed_count={committed_count} total_count={total_count}"
    );
    Ok(())
}
