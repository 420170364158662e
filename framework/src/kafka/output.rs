//! One topic that handlers publish to, on a real cluster or a simulated one.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::config::Config;
use super::producer::{Ack, Outgoing, Producer, SendError};

/// The producer of a simulated cluster.
#[cfg(feature = "testing")]
pub(crate) trait SimulatedProducer: Send + Sync {
    fn write_record(&self, record: &Outgoing<'_>) -> Ack;
    fn check_topic(&self, topic: &str) -> Result<(), SendError>;
}

/// The output topics of the publishers that exist. Its clones share them.
#[derive(Clone, Default)]
pub(crate) struct OutputRegistry(Arc<Mutex<Vec<Weak<OutputTopic>>>>);

impl OutputRegistry {
    pub(super) fn insert(&self, topic: OutputTopic) -> Arc<OutputTopic> {
        let (topic, mut topics) = (Arc::new(topic), self.0.lock());
        topics.retain(|topic| topic.strong_count() > 0);
        topics.push(Arc::downgrade(&topic));
        topic
    }

    pub fn list_topics(&self) -> Vec<Arc<OutputTopic>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

pub(crate) struct OutputTopic {
    pub name: Arc<str>,
    /// Whether records of one key may be in flight together.
    pub preserves_order: bool,
    writer: Writer,
}

enum Writer {
    /// With the topic's room in the producer's queue.
    Real(Arc<Producer>, Arc<Semaphore>),
    #[cfg(feature = "testing")]
    Simulated(Arc<dyn SimulatedProducer>),
}

impl OutputTopic {
    pub(super) fn real(topic: &str, config: &Config, producer: Arc<Producer>) -> Self {
        let room = producer.room(topic);
        Self::new(topic, config, Writer::Real(producer, room))
    }

    #[cfg(feature = "testing")]
    pub(super) fn simulated(
        topic: &str,
        config: &Config,
        producer: Arc<dyn SimulatedProducer>,
    ) -> Self {
        Self::new(topic, config, Writer::Simulated(producer))
    }

    fn new(topic: &str, config: &Config, writer: Writer) -> Self {
        Self {
            name: topic.into(),
            preserves_order: config.producer_preserves_order(),
            writer,
        }
    }

    /// Checks that the topic exists and that the client may describe it.
    pub async fn check_metadata(&self) -> Result<(), SendError> {
        match &self.writer {
            Writer::Real(producer, _) => producer.check(&self.name).await,
            #[cfg(feature = "testing")]
            Writer::Simulated(producer) => producer.check_topic(&self.name),
        }
    }

    /// Sleeps for `backoff` while `record` counts against the topic's queue, so that the records that
    /// wait for a retry apply backpressure as queued ones do.
    pub async fn wait_for_retry(&self, record: &Outgoing<'_>, backoff: Duration) {
        let _permit = match &self.writer {
            Writer::Real(_, room) => room.acquire_many(record.cost()).await.ok(),
            #[cfg(feature = "testing")]
            Writer::Simulated(_) => None,
        };
        tokio::time::sleep(backoff).await;
    }

    /// Queues a record if that takes no waiting.
    #[inline]
    pub fn try_enqueue(&self, record: &Outgoing<'_>) -> Option<Ack> {
        match &self.writer {
            Writer::Real(producer, room) => producer.try_enqueue(record, room),
            #[cfg(feature = "testing")]
            Writer::Simulated(producer) => Some(producer.write_record(record)),
        }
    }

    /// Waits for room, and queues a record.
    pub async fn enqueue(&self, record: &Outgoing<'_>) -> Result<Ack, SendError> {
        match &self.writer {
            Writer::Real(producer, _) => producer.enqueue(record, record.cost()).await,
            #[cfg(feature = "testing")]
            Writer::Simulated(producer) => Ok(producer.write_record(record)),
        }
    }

    /// Stores a record, alone if the broker refuses the batch that it is part of.
    pub async fn send(&self, record: Outgoing<'_>) -> Result<(), SendError> {
        match &self.writer {
            Writer::Real(producer, _) => producer.send(record).await,
            #[cfg(feature = "testing")]
            Writer::Simulated(producer) => producer.write_record(&record).wait().await,
        }
    }
}
