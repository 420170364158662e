//! Producing records, and learning where each one landed.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::Header;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientContext, Message as _};

use crate::admin::client;
use crate::{Place, WAIT_TIMEOUT, unique};

/// A record to produce. The default has a null key and a null value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// Chosen from the key if absent.
    pub partition: Option<i32>,
    /// The key.
    pub key: Option<Vec<u8>>,
    /// The value.
    pub value: Option<Vec<u8>>,
    /// Names and values, in order.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    /// The present time if absent.
    pub timestamp: Option<SystemTime>,
}

impl Message {
    /// A record with this value and no key.
    pub fn new(value: impl Into<Vec<u8>>) -> Self {
        Self {
            value: Some(value.into()),
            ..Self::default()
        }
    }

    /// Sets the key.
    pub fn key(mut self, key: impl Into<Vec<u8>>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Sets the partition.
    pub fn partition(mut self, partition: i32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// Sets the timestamp.
    pub fn timestamp(mut self, time: SystemTime) -> Self {
        self.timestamp = Some(time);
        self
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: Option<&[u8]>) -> Self {
        self.headers.push((name.into(), value.map(Vec::from)));
        self
    }
}

/// A record that the broker has acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sent {
    /// Where it is.
    pub place: Place,
    /// Its key.
    pub key: Option<Vec<u8>>,
}

#[derive(Default)]
struct Receipts(Mutex<Vec<KafkaResult<Sent>>>);

impl ClientContext for Receipts {}

impl ProducerContext for Receipts {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.0.lock().push(match result {
            Ok(message) => Ok(Sent {
                place: Place::new(message.topic(), message.partition(), message.offset()),
                key: message.key().map(Vec::from),
            }),
            Err((error, _)) => Err(error.clone()),
        });
    }
}

/// An idempotent producer that places keys as Java's does.
pub struct Writer {
    producer: BaseProducer<Receipts>,
}

impl Writer {
    /// A producer with extra librdkafka properties, such as `compression.type`.
    pub fn new(bootstrap: &str, properties: &[(&str, &str)]) -> Result<Self> {
        let mut config = client(bootstrap);
        config
            .set("enable.idempotence", "true")
            .set("partitioner", "murmur2_random");
        for &(key, value) in properties {
            config.set(key, value);
        }
        Ok(Self {
            producer: config.create_with_context(Receipts::default())?,
        })
    }

    /// A producer for [`commit`](Self::commit) and [`abort`](Self::abort).
    pub fn transactional(bootstrap: &str) -> Result<Self> {
        let writer = Self::new(bootstrap, &[("transactional.id", &unique("writer"))])?;
        writer.producer.init_transactions(WAIT_TIMEOUT)?;
        Ok(writer)
    }

    /// Writes the records and waits for the broker. Returns them by partition and offset.
    pub fn send(
        &mut self,
        topic: &str,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Vec<Sent>> {
        for message in messages {
            self.enqueue(topic, &message)
                .with_context(|| format!("cannot produce to {topic}"))?;
        }
        self.producer.flush(WAIT_TIMEOUT)?;
        let receipts = std::mem::take(&mut *self.producer.context().0.lock());
        let sent: KafkaResult<Vec<_>> = receipts.into_iter().collect();
        let mut sent = sent.with_context(|| format!("the broker refused a record for {topic}"))?;
        sent.sort();
        Ok(sent)
    }

    /// Writes the records in a transaction, and commits it.
    pub fn commit(
        &mut self,
        topic: &str,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Vec<Sent>> {
        self.producer.begin_transaction()?;
        let sent = self.send(topic, messages)?;
        self.producer.commit_transaction(WAIT_TIMEOUT)?;
        Ok(sent)
    }

    /// Writes the records in a transaction, and aborts it.
    pub fn abort(
        &mut self,
        topic: &str,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Vec<Sent>> {
        self.producer.begin_transaction()?;
        let sent = self.send(topic, messages)?;
        self.producer.abort_transaction(WAIT_TIMEOUT)?;
        Ok(sent)
    }

    /// Queues a record without waiting. The next [`send`](Self::send) returns it.
    pub(crate) fn offer(&self, topic: &str, message: &Message) -> KafkaResult<()> {
        self.producer.poll(Duration::ZERO);
        self.enqueue(topic, message)
    }

    fn enqueue(&self, topic: &str, message: &Message) -> KafkaResult<()> {
        let mut record = BaseRecord::<[u8], [u8]>::to(topic);
        record.partition = message.partition;
        record.timestamp = message.timestamp.map(rdkafka::util::millis_to_epoch);
        record.key = message.key.as_deref();
        record.payload = message.value.as_deref();
        for (key, value) in &message.headers {
            let headers = record.headers.take().unwrap_or_default();
            record.headers = Some(headers.insert(Header {
                key,
                value: value.as_ref(),
            }));
        }
        loop {
            match self.producer.send(record) {
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), refused)) => {
                    record = refused;
                    self.producer.poll(Duration::from_millis(10));
                }
                result => return result.map_err(|(error, _)| error),
            }
        }
    }
}
