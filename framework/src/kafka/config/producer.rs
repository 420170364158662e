//! The producer's properties. Each one takes effect or is refused, and none is overridden.

use rdkafka::ClientConfig;

use super::Config;
use crate::vocabulary::error::ConfigError;

const DELIVERY_TIMEOUT_MS: &str = "30000";
const MAX_IN_FLIGHT: &str = "max.in.flight.requests.per.connection";
/// The broker remembers the sequence numbers of this many batches for each partition.
const MAX_IDEMPOTENT_IN_FLIGHT: f64 = 5.0;
/// librdkafka's default for `retries`, with which only the delivery timeout ends its retries.
const UNLIMITED_RETRIES: f64 = i32::MAX as f64;

/// Each canonical name with its alias in librdkafka.
const ALIASES: [(&str, &str); 6] = [
    ("acks", "request.required.acks"),
    ("compression.type", "compression.codec"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("linger.ms", "queue.buffering.max.ms"),
    (MAX_IN_FLIGHT, "max.in.flight"),
    ("retries", "message.send.max.retries"),
];

/// The producer's topic-level properties, which librdkafka also accepts with the prefix `topic.`.
const TOPIC_PROPERTIES: [&str; 7] = [
    "acks",
    "compression.level",
    "compression.type",
    "delivery.timeout.ms",
    "partitioner",
    "queuing.strategy",
    "request.timeout.ms",
];

/// The one name under which a producer property is stored. Any other `key` is returned unchanged.
pub(in crate::kafka) fn get_canonical_name(key: &str) -> &str {
    fn resolve_alias(key: &str) -> &str {
        let entry = ALIASES.iter().find(|(_, alias)| *alias == key);
        entry.map_or(key, |(name, _)| name)
    }
    let unprefixed = key.strip_prefix("topic.").map(resolve_alias);
    let unprefixed = unprefixed.filter(|name| TOPIC_PROPERTIES.contains(name));
    unprefixed.unwrap_or_else(|| resolve_alias(key))
}

impl Config {
    /// The producer's configuration: the user's properties, with defaults for those that are not set.
    pub fn build_producer_config(&self) -> ClientConfig {
        let mut config = self.connection();
        let refresh_interval_ms = self.refresh_interval.as_millis().to_string();
        let defaults = [
            ("acks", "all"),
            ("allow.auto.create.topics", "false"),
            ("delivery.timeout.ms", DELIVERY_TIMEOUT_MS),
            ("enable.idempotence", "true"),
            ("partitioner", "murmur2_random"),
            ("topic.metadata.propagation.max.ms", "2000"),
            // So that a topic that was missing is found soon after it is created.
            ("topic.metadata.refresh.interval.ms", &refresh_interval_ms),
            // The broker enforces the record size, and `Producer` bounds each topic's queue.
            ("message.max.bytes", "1000000000"),
            ("queue.buffering.max.kbytes", "2147483647"),
            ("queue.buffering.max.messages", "0"),
        ];
        for (key, value) in defaults {
            if config.get(key).is_none() {
                config.set(key, value);
            }
        }
        config
    }

    /// Whether librdkafka keeps the order of records that are in flight together. Without idempotence a
    /// retried batch can follow a later one, even with `max.in.flight=1`, since the later one may already
    /// be in the connection's output buffer. With limited `retries` a batch can fail while a later one
    /// is stored.
    pub fn producer_preserves_order(&self) -> bool {
        let retries = self.get_number("retries");
        self.is_idempotent() && retries.is_none_or(|retries| retries >= UNLIMITED_RETRIES)
    }

    /// `queue.buffering.max.kbytes` in bytes, if it is set.
    pub fn get_producer_queue_limit(&self) -> Option<usize> {
        let kibibytes = self.get_number("queue.buffering.max.kbytes");
        kibibytes.map(|kibibytes| (kibibytes * 1024.0) as usize)
    }

    /// Refuses the values that could lose or reorder records, and those that librdkafka would reject
    /// only when the producer is created.
    pub(super) fn check_producer(&self) -> Result<(), ConfigError> {
        let has_value = |key, value| self.get_property(key) == Some(value);
        let exceeds = |key, limit| self.get_number(key).is_some_and(|value| value > limit);
        let is_idempotent = self.is_idempotent();
        let delivery_timeout = self.get_property("delivery.timeout.ms");
        let delivery_timeout = delivery_timeout.unwrap_or(DELIVERY_TIMEOUT_MS);
        let linger_reaches = |timeout_ms: f64| {
            let linger_ms = self.get_number("linger.ms");
            timeout_ms > 0.0 && linger_ms.is_some_and(|linger_ms| linger_ms >= timeout_ms)
        };
        let rules = [
            (
                "acks",
                !has_value("acks", "all") && !has_value("acks", "-1"),
                "so a broker failure could lose an output or a dead letter whose input is committed",
                "set it to `all`, or remove it",
            ),
            (
                "transactional.id",
                true,
                "but the pool does not write in transactions",
                "remove it",
            ),
            (
                "delivery.report.only.error",
                has_value("delivery.report.only.error", "true"),
                "but an input completes only when its writes are acknowledged",
                "remove it",
            ),
            (
                "partitioner",
                has_value("partitioner", "random"),
                "which spreads the records of one key over partitions and loses their order",
                "use `murmur2_random`, `consistent_random` or `fnv1a_random`, or publish with `no_key()`",
            ),
            (
                "queuing.strategy",
                has_value("queuing.strategy", "lifo"),
                "which reverses the order of a key's records",
                "remove it",
            ),
            (
                "retries",
                is_idempotent && has_value("retries", "0"),
                "but the idempotent producer needs at least 1",
                "raise it, remove it, or set enable.idempotence=false",
            ),
            (
                MAX_IN_FLIGHT,
                is_idempotent && exceeds(MAX_IN_FLIGHT, MAX_IDEMPOTENT_IN_FLIGHT),
                "but the idempotent producer allows at most 5",
                "lower it, remove it, or set enable.idempotence=false",
            ),
            (
                "queue.buffering.backpressure.threshold",
                is_idempotent && exceeds("queue.buffering.backpressure.threshold", 1.0),
                "but the idempotent producer needs 1",
                "remove it, or set enable.idempotence=false",
            ),
            (
                "enable.gapless.guarantee",
                !is_idempotent && has_value("enable.gapless.guarantee", "true"),
                "which needs the idempotent producer",
                "remove it, or remove enable.idempotence=false",
            ),
            (
                "linger.ms",
                delivery_timeout.parse().is_ok_and(linger_reaches),
                &format!("which is not below delivery.timeout.ms ({delivery_timeout})"),
                "lower it, or raise delivery.timeout.ms",
            ),
        ];
        for (key, is_violated, reason, fix) in rules {
            if let Some(value) = self.get_property(key).filter(|_| is_violated) {
                let alias = ALIASES.iter().find(|(name, _)| *name == key);
                let alias = alias.map(|(_, alias)| format!(" (also named {alias})"));
                let problem = format!("is {value:?}{}, {reason}", alias.unwrap_or_default());
                return Err(ConfigError::new(key, problem, fix));
            }
        }
        Ok(())
    }

    fn is_idempotent(&self) -> bool {
        self.get_property("enable.idempotence") != Some("false")
    }

    fn get_property(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(String::as_str)
    }

    fn get_number(&self, key: &str) -> Option<f64> {
        self.get_property(key)?.parse().ok()
    }
}
