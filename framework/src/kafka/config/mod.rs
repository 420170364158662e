//! Checked settings, and the librdkafka configuration of each client that follows from them.
//!
//! The user's properties override the pool's defaults. One that would break the pool's promises is refused.

mod check;
mod java;
mod names;
mod producer;
mod property;
mod security;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

pub(super) use self::java::translate;
pub(super) use self::producer::get_canonical_name;
pub(crate) use self::property::printable;
#[cfg(feature = "config")]
pub(super) use self::{names::suggestion, property::check_property};
use super::properties::Protocol;
use super::tokens::Tokens;
use crate::client::Membership;
use crate::settings::budget::Budget;
use crate::settings::extent::Start;

/// Properties that only the membership client takes.
const MEMBERSHIP_ONLY: [&str; 8] = [
    "group.instance.id",
    "group.protocol",
    "group.protocol.type",
    "group.remote.assignor",
    "heartbeat.interval.ms",
    "max.poll.interval.ms",
    "partition.assignment.strategy",
    "session.timeout.ms",
];

/// With [`MEMBERSHIP_ONLY`], the beginnings of all properties that a producer warns about.
const CONSUMER_ONLY: [&str; 16] = [
    "auto.commit.",
    "auto.offset.",
    "check.crcs",
    "consume.",
    "coordinator.",
    "enable.auto.",
    "enable.partition.eof",
    "fetch.",
    "group.",
    "isolation.level",
    "max.partition.fetch.bytes",
    "max.poll.",
    "offset.store.",
    "queued.",
    "share.",
    "topic.offset.store.",
];

/// librdkafka's own default, which would otherwise shrink with the refresh interval.
const CACHE_AGE: (&str, usize) = ("metadata.max.age.ms", 900_000);

/// Settings that passed every check. It has no `Debug`, since properties hold secrets.
pub(super) struct Config {
    properties: BTreeMap<String, String>,
    budget: Budget,
    pub membership: Membership,
    pub protocol: Protocol,
    pub start: Start,
    pub tokens: Tokens,
    /// How often to look for new topics and partitions.
    pub refresh_interval: Duration,
}

impl Config {
    /// The value that the user gave a property, if any.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(String::as_str)
    }

    /// The connection and security properties alone, which suit any client, a producer included.
    pub fn connection(&self) -> ClientConfig {
        self.with(&[], |key| {
            !MEMBERSHIP_ONLY.contains(&key) && !CONSUMER_ONLY.iter().any(|p| key.starts_with(p))
        })
    }

    /// For the client that joins the group.
    pub fn member(&self) -> ClientConfig {
        // A classic group hears of new partitions from its leader, so that has to look often.
        let refresh = self.refresh_interval.as_millis() as usize;
        let defaults = [("topic.metadata.refresh.interval.ms", refresh), CACHE_AGE];
        self.consumer(&defaults, |_| true)
    }

    /// The budget's share for undecoded batches and decompressors.
    pub fn get_fetch_buffer_bytes(&self) -> usize {
        self.budget.client().bytes
    }

    /// The classic protocol's heartbeat interval.
    pub fn heartbeat(&self) -> Option<Duration> {
        let millis = self.properties.get("heartbeat.interval.ms")?.parse();
        millis.ok().map(Duration::from_millis)
    }

    /// Whether records of open and aborted transactions are left out.
    pub fn reads_committed(&self) -> bool {
        self.properties
            .get("isolation.level")
            .is_none_or(|level| level == "read_committed")
    }

    fn consumer(&self, defaults: &[(&str, usize)], takes: impl Fn(&str) -> bool) -> ClientConfig {
        let mut config = self.with(defaults, takes);
        config
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("auto.offset.reset", "error")
            // librdkafka does not fetch, but refuses a `receive.message.max.bytes` below this.
            .set("fetch.max.bytes", self.get_member_fetch_bytes().to_string())
            // A consumer uses it only as a floor for `fetch.max.bytes`.
            .set(
                "message.max.bytes",
                self.get_member_fetch_bytes().to_string(),
            );
        config
    }

    fn get_member_fetch_bytes(&self) -> usize {
        let receive_bytes = self
            .get("receive.message.max.bytes")
            .and_then(|it| it.parse().ok());
        receive_bytes
            .unwrap_or(usize::MAX)
            .saturating_sub(512)
            .min(1_000_000)
    }

    fn with(&self, defaults: &[(&str, usize)], takes: impl Fn(&str) -> bool) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set_log_level(if self.properties.contains_key("debug") {
            RDKafkaLogLevel::Debug
        } else {
            RDKafkaLogLevel::Info
        });
        config
            .set("client.id", &self.membership.client_id)
            .set("enable.metrics.push", "false");
        for (key, value) in defaults {
            config.set(*key, value.to_string());
        }
        for (key, value) in self.properties.iter().filter(|(key, _)| takes(key)) {
            config.set(key, value);
        }
        config
    }
}
