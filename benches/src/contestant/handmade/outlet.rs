//! Where `handmade` publishes: a `FutureProducer` with the guarantees of highmark's publisher.

use anyhow::Result;
use rdkafka::ClientConfig;
use rdkafka::producer::{FutureProducer, FutureRecord};

use crate::data::Payload;
use crate::job::{Job, Work};

pub struct Outlet {
    producer: FutureProducer,
    topic: String,
}

impl Outlet {
    pub fn of(job: &Job) -> Result<Option<Self>> {
        let Work::Publish(topic) = job.setup.work.clone() else {
            return Ok(None);
        };
        let producer = ClientConfig::new()
            .set("bootstrap.servers", &job.brokers)
            .set("enable.idempotence", "true")
            .set("partitioner", "murmur2_random")
            .set("enable.metrics.push", "false")
            // The consumer's own buffer bounds the queue.
            .set("queue.buffering.max.messages", "0")
            .create()?;
        Ok(Some(Self { producer, topic }))
    }

    /// Queues a record at once. The future says whether the broker has acknowledged it.
    pub fn enqueue(
        &self,
        key: Option<&[u8]>,
        payload: &Payload,
    ) -> impl Future<Output = bool> + use<> {
        let value = serde_json::to_vec(payload).expect("a payload is plain data");
        let mut record = FutureRecord::to(&self.topic).payload(&value);
        record.key = key;
        let delivery = self.producer.send_result(record).ok();
        async move {
            match delivery {
                Some(delivery) => matches!(delivery.await, Ok(Ok(_))),
                None => false,
            }
        }
    }
}
