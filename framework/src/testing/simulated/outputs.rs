//! What handlers publish to the simulated cluster. A record is stored at once, and acknowledged after
//! its topic's write delay.

use std::time::Duration;

use tokio::sync::oneshot;

use super::Shared;
use crate::kafka::output::SimulatedProducer;
use crate::kafka::producer::{Ack, Outgoing, SendError};
use crate::testing::Message;

impl SimulatedProducer for Shared {
    fn check_topic(&self, topic: &str) -> Result<(), SendError> {
        // As on a broker, metadata does not show whether writes are allowed.
        let exists = self.lock().topics.contains_key(topic);
        exists.then_some(()).ok_or(SendError::NoSuchTopic)
    }

    fn write_record(&self, record: &Outgoing<'_>) -> Ack {
        let mut world = self.lock();
        let topic = world.topics.get(record.topic);
        let delay = topic.map_or(Duration::ZERO, |topic| topic.write_delay);
        let result = match topic {
            None => Err(SendError::NoSuchTopic),
            Some(topic) if topic.failing_writes => Err(SendError::Denied),
            Some(topic) if record.size() > topic.max_message_bytes => Err(SendError::TooLarge),
            Some(_) => {
                world.append(record.topic, message(record));
                Ok(())
            }
        };
        let (answer, ack) = oneshot::channel();
        tokio::spawn(async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            answer.send(result)
        });
        Ack(ack)
    }
}

pub(super) fn message(record: &Outgoing<'_>) -> Message {
    let headers = record.headers.iter();
    Message {
        key: record.key.map(Vec::from),
        value: record.value.map(Vec::from),
        headers: headers
            .map(|(name, value)| (name.to_vec(), value.as_deref().map(Vec::from)))
            .collect(),
        ..Message::default()
    }
}
