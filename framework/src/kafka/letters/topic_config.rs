//! Finds the settings of a dead-letter topic that make the broker reject or delete letters.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode;

use crate::kafka::ffi::{Fault, Handle, ReplicaCounts};
use crate::kafka::producer::SendError;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A timestamp limit below this can be exceeded by a letter's time in the producer's queue, which is up to
/// 30 s by default, or by ordinary clock skew.
const MIN_TIMESTAMP_LIMIT_MS: u64 = 30_000;
/// Kafka 3.6 replaced the last with the first two.
const TIMESTAMP_LIMITS: [&str; 3] = [
    "message.timestamp.before.max.ms",
    "message.timestamp.after.max.ms",
    "message.timestamp.difference.max.ms",
];

pub(super) struct TopicConfig {
    settings: BTreeMap<String, String>,
    replicas: Vec<ReplicaCounts>,
}

impl TopicConfig {
    /// Blocks until a broker has described `topic`.
    pub fn fetch(client: &Arc<Handle>, topic: &str) -> Result<Self, Fault> {
        let broker = client.any_broker(topic, REQUEST_TIMEOUT)?;
        Ok(Self {
            settings: client.describe_topic_config(broker, topic, REQUEST_TIMEOUT)?,
            replicas: client.count_replicas(broker, topic, REQUEST_TIMEOUT)?,
        })
    }

    pub fn is_compacted(&self) -> bool {
        let policy = self.get_text("cleanup.policy");
        policy.is_some_and(|policy| policy.contains("compact"))
    }

    /// Describes the setting that makes the broker reject a partition's letters now, if there is one.
    pub fn find_error(&self) -> Option<String> {
        let minimum = self.get_number("min.insync.replicas")? as usize;
        let mut partitions = self.replicas.iter();
        let counts = partitions.find(|it| it.in_sync < minimum.min(it.assigned))?;
        Some(format!(
            "it has min.insync.replicas={minimum}, and partition {} has {} in-sync replicas; restore the replicas or lower the setting",
            counts.partition, counts.in_sync
        ))
    }

    /// Describes each setting that can make the broker reject or delete some letters.
    pub fn list_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(policy) = self.get_text("cleanup.policy")
            && self.is_compacted()
        {
            warnings.push(format!(
                "cleanup.policy={policy}: compaction deletes all but the newest letter of a key, and letters with a null value; set cleanup.policy=delete"
            ));
        }
        if self.get_text("message.timestamp.type") != Some("LogAppendTime") {
            for name in TIMESTAMP_LIMITS {
                if let Some(limit @ ..MIN_TIMESTAMP_LIMIT_MS) = self.get_number(name) {
                    warnings.push(format!(
                        "{name}={limit}: a delayed send or clock skew makes the broker reject a letter; raise it, or set message.timestamp.type=LogAppendTime"
                    ));
                }
            }
        }
        if let Some(segment_bytes) = self.get_number("segment.bytes")
            && let Some(message_bytes) = self.get_number("max.message.bytes")
            // Kafka's default `max.message.bytes` is 12 bytes above its smallest `segment.bytes`.
            && segment_bytes + 12 < message_bytes
        {
            warnings.push(format!(
                "segment.bytes={segment_bytes}: the broker rejects a larger letter despite max.message.bytes={message_bytes}; raise segment.bytes"
            ));
        }
        // Newer brokers cap the setting at the replication factor.
        if let Some(minimum) = self.get_number("min.insync.replicas")
            && let Some(factor) = self.replicas.iter().map(|it| it.assigned as u64).min()
            && factor < minimum
        {
            warnings.push(format!(
                "min.insync.replicas={minimum} with a replication factor of {factor}: older brokers reject every letter; lower the setting or add replicas"
            ));
        }
        warnings
    }

    fn get_text(&self, name: &str) -> Option<&str> {
        self.settings.get(name).map(String::as_str)
    }

    /// Values are Java `long`s, so adding a small number to one cannot overflow.
    fn get_number(&self, name: &str) -> Option<u64> {
        self.get_text(name)?.parse::<i64>().ok()?.try_into().ok()
    }
}

/// Names the topic settings that cause `error`. It needs no permission to read the configuration.
pub(super) fn explain_error(error: &SendError) -> Option<&'static str> {
    Some(match error {
        SendError::TooLarge => {
            "raise that limit, and segment.bytes if that is lower, or change `DeadLetters::too_large`"
        }
        SendError::Invalid(RDKafkaErrorCode::InvalidTimestamp) => {
            "check this host's clock, and raise the topic's message.timestamp.before.max.ms and message.timestamp.after.max.ms (message.timestamp.difference.max.ms before Kafka 3.6)"
        }
        SendError::Invalid(_) => {
            "turn off schema validation or any other record validation on the topic, since a letter holds the original bytes"
        }
        // librdkafka retries NOT_ENOUGH_REPLICAS until the delivery timeout, and reports only the timeout.
        SendError::Other(text) if text.ends_with("Message timed out") => {
            "check that the brokers are reachable, and that each partition has the topic's min.insync.replicas in sync"
        }
        _ => return None,
    })
}
