//! A producer that offers records at a steady rate, and notes when the broker took each.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow};
use highmark_tests::{Place, Sent, WAIT_TIMEOUT};
use parking_lot::Mutex;
use rdkafka::error::KafkaResult;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message};

use super::Stage;
use crate::data::{Draw, Shape};

/// The time as a ledger has it: microseconds since the Unix epoch.
pub fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_micros() as u64
}

pub struct Receipt {
    pub sent: Sent,
    pub key: u32,
    pub offered: u64,
    pub acknowledged: u64,
}

/// Dropping it ends the feed too.
pub struct Feed {
    running: mpsc::Sender<()>,
    thread: JoinHandle<Result<Vec<Receipt>>>,
}

impl Feed {
    /// The partitions of `shape` are dealt out among `topics`.
    pub fn start(stage: &Stage, topics: &[String], shape: Shape, per_second: u32) -> Result<Self> {
        Self::lasting(stage, topics, shape, per_second, Duration::MAX)
    }

    /// A feed that ends by itself after `length`.
    pub fn lasting(
        stage: &Stage,
        topics: &[String],
        shape: Shape,
        per_second: u32,
        length: Duration,
    ) -> Result<Self> {
        let producer: ThreadedProducer<Receipts> = ClientConfig::new()
            .set("bootstrap.servers", stage.cluster.bootstrap())
            .set("enable.idempotence", "true")
            .set("linger.ms", "1")
            .create_with_context(Receipts::default())?;
        let (running, stopped) = mpsc::channel();
        let (topics, draws) = (topics.to_vec(), shape.draws(stage.seed));
        let thread = std::thread::spawn(move || {
            let started = Instant::now();
            for (index, draw) in draws.enumerate() {
                let due = Duration::from_secs_f64(index as f64 / f64::from(per_second));
                if due >= length
                    || stopped.recv_timeout(due.saturating_sub(started.elapsed()))
                        != Err(RecvTimeoutError::Timeout)
                {
                    break;
                }
                offer(&producer, &topics, &draw).context("the feed cannot produce")?;
            }
            producer.flush(WAIT_TIMEOUT)?;
            let receipts = std::mem::take(&mut *producer.context().0.lock());
            receipts
                .into_iter()
                .collect::<KafkaResult<_>>()
                .context("the broker refused a record")
        });
        Ok(Self { running, thread })
    }

    /// Returns what was written, by topic, partition and offset.
    pub fn stop(self) -> Result<Vec<Receipt>> {
        drop(self.running);
        let mut receipts = self
            .thread
            .join()
            .map_err(|_| anyhow!("the feed panicked"))??;
        receipts.sort_by(|a, b| a.sent.place.cmp(&b.sent.place));
        Ok(receipts)
    }
}

pub fn sent(receipts: &[Receipt]) -> Vec<Sent> {
    receipts
        .iter()
        .map(|receipt| receipt.sent.clone())
        .collect()
}

fn offer(producer: &ThreadedProducer<Receipts>, topics: &[String], draw: &Draw) -> KafkaResult<()> {
    let (turn, key, value) = (draw.partition as usize, draw.key(), draw.value());
    let record =
        BaseRecord::with_opaque_to(&topics[turn % topics.len()], Box::new((draw.key, now())))
            .partition((turn / topics.len()) as i32)
            .key(&key)
            .payload(&value);
    producer.send(record).map_err(|(error, _)| error)
}

#[derive(Default)]
struct Receipts(Mutex<Vec<KafkaResult<Receipt>>>);

impl ClientContext for Receipts {}

impl ProducerContext for Receipts {
    /// The key's number, and when the record was offered.
    type DeliveryOpaque = Box<(u32, u64)>;

    fn delivery(&self, result: &DeliveryResult<'_>, opaque: Self::DeliveryOpaque) {
        let (key, offered) = *opaque;
        self.0.lock().push(match result {
            Ok(message) => {
                let place = Place::new(message.topic(), message.partition(), message.offset());
                let sent = Sent {
                    place,
                    key: message.key().map(Vec::from),
                };
                Ok(Receipt {
                    sent,
                    key,
                    offered,
                    acknowledged: now(),
                })
            }
            Err((error, _)) => Err(error.clone()),
        });
    }
}
