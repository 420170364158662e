//! A seeded sequence of producer calls, and its execution by Java's producer and by librdkafka's.

use std::collections::HashMap;
use std::fmt::Write;
use std::time::UNIX_EPOCH;

use anyhow::{Result, ensure};
use fastrand::Rng;
use highmark_tests::{Cluster, Scratch, WAIT_TIMEOUT, unique, wait_until};
use rdkafka::ClientConfig;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};

use super::{RecordData, Topics};

/// The key of each partition's last record.
pub const LAST_KEY: &[u8] = b"last";
pub const COMPACTED_KEY_COUNT: u8 = 60;
/// The last record's timestamp is later than the others by more than this, so it closes their segment.
pub const SEGMENT_MS: i64 = 1_200_000;

/// Each producer's codec. All but the last are transactional.
const CODECS: [&str; 6] = ["none", "gzip", "snappy", "lz4", "zstd", "none"];
const PLAIN_PRODUCER: usize = CODECS.len() - 1;

enum Operation {
    Create { transactional_id: Option<String> },
    Begin,
    Commit,
    Abort,
    Send { topic: String, data: RecordData },
    Flush,
}

pub struct Script {
    partition: i32,
    /// Each with the index of its producer.
    operations: Vec<(usize, Operation)>,
}

impl Script {
    /// Each transactional producer commits once and aborts once, and their transactions overlap.
    pub fn generate(seed: u64, topics: &Topics, partition: i32) -> Result<Self> {
        let (mut rng, mut operations) = (Rng::with_seed(seed), Vec::new());
        let now_ms = i64::try_from(UNIX_EPOCH.elapsed()?.as_millis())?;
        let mut scripts = Vec::new();
        for producer in 0..CODECS.len() {
            let transactional_id = (producer != PLAIN_PRODUCER).then(|| unique("differential"));
            let mut endings = [Operation::Commit, Operation::Abort];
            rng.shuffle(&mut endings);
            let mut steps = Vec::new();
            for ending in endings {
                let is_transactional = transactional_id.is_some();
                steps.extend(is_transactional.then(|| vec![Operation::Begin]));
                steps.extend([(); 2].map(|()| generate_sends(&mut rng, topics, now_ms)));
                steps.extend(is_transactional.then(|| vec![ending]));
            }
            operations.push((producer, Operation::Create { transactional_id }));
            scripts.push(steps.into_iter());
        }
        let step_producers = scripts.iter().enumerate();
        let mut schedule =
            Vec::from_iter(step_producers.flat_map(|(index, it)| vec![index; it.len()]));
        rng.shuffle(&mut schedule);
        for producer in schedule {
            let step = scripts[producer].next().into_iter().flatten();
            operations.extend(step.map(|operation| (producer, operation)));
        }
        for topic in topics.get_all() {
            let data = RecordData {
                timestamp: now_ms + 2 * SEGMENT_MS,
                key: Some(LAST_KEY.into()),
                value: Some(Vec::new()),
                headers: Vec::new(),
            };
            let topic = topic.into();
            operations.push((PLAIN_PRODUCER, Operation::Send { topic, data }));
        }
        operations.push((PLAIN_PRODUCER, Operation::Flush));
        Ok(Self {
            partition,
            operations,
        })
    }

    pub fn run_with_java(&self, cluster: &Cluster) -> Result<()> {
        let scratch = Scratch::new("differential")?;
        let script_path = scratch.path().join("script.txt");
        std::fs::write(&script_path, self.format_for_java()?)?;
        let mut command = cluster.create_java_command(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/broker/differential/ScriptedProducer.java"
        ))?;
        command.arg(cluster.bootstrap()).arg(script_path);
        let mut process = scratch.spawn_logged(&mut command, "java.log")?;
        wait_until("Java's producer to exit", || {
            Ok(process.try_wait()?.is_some())
        })?;
        ensure!(
            process.wait()?.success(),
            "Java's producer failed:\n{}",
            scratch.read("java.log")
        );
        Ok(())
    }

    fn format_for_java(&self) -> Result<String> {
        let mut text = String::new();
        for (producer, operation) in &self.operations {
            write!(text, "{producer} ")?;
            match operation {
                Operation::Create { transactional_id } => {
                    let id = transactional_id.as_deref().unwrap_or_default();
                    write!(text, "create {} {id}", CODECS[*producer])?;
                }
                Operation::Begin => text += "begin",
                Operation::Commit => text += "commit",
                Operation::Abort => text += "abort",
                Operation::Flush => text += "flush",
                Operation::Send { topic, data } => {
                    write!(text, "send {topic} {} {}", self.partition, data.timestamp)?;
                    let headers = (data.headers.iter())
                        .flat_map(|(name, value)| [Some(name.as_bytes()), value.as_deref()]);
                    for field in [data.key.as_deref(), data.value.as_deref()]
                        .into_iter()
                        .chain(headers)
                    {
                        text += if field.is_some() { " " } else { " null" };
                        for byte in field.unwrap_or_default() {
                            write!(text, "{byte:02x}")?;
                        }
                    }
                }
            }
            text.push('\n');
        }
        Ok(text)
    }

    pub fn run_with_librdkafka(&self, cluster: &Cluster) -> Result<()> {
        let mut producers = HashMap::<_, ThreadedProducer<DefaultProducerContext>>::new();
        for (index, operation) in &self.operations {
            match operation {
                Operation::Create { transactional_id } => {
                    let mut config = ClientConfig::new();
                    config.set("bootstrap.servers", cluster.bootstrap());
                    config.set("compression.type", CODECS[*index]);
                    if let Some(id) = transactional_id {
                        config
                            .set("transactional.id", id)
                            .set("transaction.timeout.ms", "600000");
                    }
                    producers.insert(index, config.create()?);
                    if transactional_id.is_some() {
                        producers[index].init_transactions(WAIT_TIMEOUT)?;
                    }
                }
                Operation::Begin => producers[index].begin_transaction()?,
                Operation::Commit => producers[index].commit_transaction(WAIT_TIMEOUT)?,
                Operation::Abort => producers[index].abort_transaction(WAIT_TIMEOUT)?,
                Operation::Flush => producers[index].flush(WAIT_TIMEOUT)?,
                Operation::Send { topic, data } => {
                    let mut record = BaseRecord::<[u8], [u8]>::to(topic).partition(self.partition);
                    (record.key, record.payload) = (data.key.as_deref(), data.value.as_deref());
                    let mut headers = OwnedHeaders::new();
                    for (key, value) in &data.headers {
                        headers = headers.insert(Header {
                            key,
                            value: value.as_ref(),
                        });
                    }
                    let record = record.timestamp(data.timestamp).headers(headers);
                    producers[index].send(record).map_err(|(error, _)| error)?;
                }
            }
        }
        Ok(())
    }
}

/// Some records for each topic, and a flush.
fn generate_sends(rng: &mut Rng, topics: &Topics, now_ms: i64) -> Vec<Operation> {
    let mut operations = Vec::new();
    for topic in topics.get_all() {
        for _ in 0..rng.usize(1..20) {
            // A large value spans several blocks of a codec.
            let max_value_bytes = if rng.u8(..40) == 0 { 150_000 } else { 300 };
            let headers = Vec::from_iter((0..rng.usize(..4)).map(|_| {
                let name = ["", "trace", "größe"][rng.usize(..3)];
                (name.to_owned(), generate_bytes(rng, 20))
            }));
            let data = RecordData {
                timestamp: now_ms - rng.i64(0..60_000),
                key: if topic == topics.compacted {
                    Some(vec![rng.u8(..COMPACTED_KEY_COUNT)])
                } else {
                    generate_bytes(rng, 3)
                },
                value: generate_bytes(rng, max_value_bytes),
                headers,
            };
            let topic = topic.into();
            operations.push(Operation::Send { topic, data });
        }
    }
    operations.push(Operation::Flush);
    operations
}

/// Null, empty, or compressible: librdkafka sends a batch uncompressed if that is smaller.
fn generate_bytes(rng: &mut Rng, max_length: usize) -> Option<Vec<u8>> {
    let length = match rng.u8(..8) {
        0 => return None,
        1 => 0,
        _ => rng.usize(..=max_length),
    };
    let mut bytes = rng.u64(..).to_be_bytes().repeat(length / 8 + 1);
    bytes.truncate(length);
    Some(bytes)
}
