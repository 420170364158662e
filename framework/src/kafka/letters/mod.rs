//! Dead letters in a Kafka topic: writing them, and replaying them.

mod admission;
pub(crate) mod format;
mod reader;
pub(crate) mod replay;
mod retry;
pub(crate) mod selection;
mod topic_config;

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use rdkafka::error::RDKafkaErrorCode;

use self::topic_config::{TopicConfig, explain_error};
use super::producer::{Outgoing, Producer, SendError};
use crate::settings::dead_letters::TooLarge;
use crate::vocabulary::failure::{BoxError, Failure};
use crate::vocabulary::letter::{DeadLetterSink, Letter};

pub(super) struct LetterTopic {
    pub producer: Arc<Producer>,
    pub topic: String,
    pub too_large: TooLarge,
    /// Set once the topic is known to reject null keys, since each rejection costs a batch of one.
    pub requires_key: AtomicBool,
}

#[async_trait]
impl DeadLetterSink for LetterTopic {
    async fn send(&self, letter: &Letter) -> Result<(), BoxError> {
        let (topic, producer) = (&self.topic, &*self.producer);
        write_letter(letter, topic, self.too_large, &self.requires_key, producer).await
    }

    async fn check(&self) -> Result<(), BoxError> {
        let topic = &self.topic;
        let found = self.producer.check(topic).await;
        found.map_err(|error| refusal(topic, &error))?;

        let name = topic.clone();
        let config = (self.producer).run_request(move |client| TopicConfig::fetch(client, &name));
        let config = match config.await {
            Ok(config) => config,
            // Writing does not need the DescribeConfigs permission.
            Err(error) => {
                crate::logging::info!(
                    "the configuration of the dead-letter topic {topic:?} is not checked, because DescribeConfigs failed: {error}"
                );
                return Ok(());
            }
        };
        self.requires_key.fetch_or(config.is_compacted(), Relaxed);
        for warning in config.list_warnings() {
            crate::logging::warn!("the dead-letter topic {topic:?} has {warning}");
        }
        match config.find_error() {
            Some(error) => Err(refusal(topic, &error).into()),
            None => Ok(()),
        }
    }
}

/// The real producer or a simulated one.
pub(crate) trait RecordSender {
    fn send_record(
        &self,
        record: Outgoing<'_>,
    ) -> impl Future<Output = Result<(), SendError>> + Send;
}

impl RecordSender for Producer {
    async fn send_record(&self, record: Outgoing<'_>) -> Result<(), SendError> {
        self.send(record).await
    }
}

/// Writes `letter`, and changes it if the broker rejects it and the change is allowed. Each change is made
/// at most once.
pub(crate) async fn write_letter(
    letter: &Letter,
    topic: &str,
    too_large: TooLarge,
    requires_key: &AtomicBool,
    sender: &impl RecordSender,
) -> Result<(), BoxError> {
    let generated_key = format::generate_key(letter);
    let mut record = format::letter(letter, topic);
    if record.key.is_none() && requires_key.load(Relaxed) {
        record = format::with_generated_key(record, &generated_key);
    }
    let error = loop {
        record = match sender.send_record(record.clone()).await {
            Ok(()) => return Ok(()),
            // A compacted topic rejects a null key.
            Err(SendError::Invalid(RDKafkaErrorCode::InvalidRecord)) if record.key.is_none() => {
                requires_key.store(true, Relaxed);
                format::with_generated_key(record, &generated_key)
            }
            Err(SendError::TooLarge)
                if too_large == TooLarge::OmitValue && record.value.is_some() =>
            {
                format::without_value(record)
            }
            Err(error) => break error,
        };
    };
    let mut text = refusal(topic, &error);
    if let Some(explanation) = explain_error(&error) {
        text = format!("{text}; {explanation}");
    }
    Err(match (error, too_large) {
        (SendError::TooLarge, TooLarge::Stop) => Failure::fatal(text).into_error(),
        _ => text.into(),
    })
}

pub(crate) fn refusal(topic: &str, error: &impl Display) -> String {
    format!("cannot write to the dead-letter topic {topic:?}: {error}")
}
