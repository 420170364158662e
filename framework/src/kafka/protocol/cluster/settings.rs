//! The properties that say how to find brokers and topics. They mean what they mean to librdkafka.

use std::time::Duration;

use regex::RegexSet;

use crate::kafka::config::Config;
use crate::kafka::protocol::connection::BrokerAddress;
use crate::vocabulary::error::Error;

const DEFAULT_PORT: u16 = 9092;

pub(super) struct ClusterSettings {
    pub bootstrap_servers: Vec<BrokerAddress>,
    /// Whether to return to the bootstrap servers when no known broker answers.
    pub allows_rebootstrap: bool,
    pub allows_topic_creation: bool,
    pub reconnect_backoff: Backoff,
    pub retry_backoff: Backoff,
    /// Topics that count as missing.
    pub topic_blacklist: RegexSet,
    /// How long a broker's metadata may lag behind another's.
    pub propagation_timeout: Duration,
    /// How long a topic's metadata is kept without a refresh.
    pub metadata_max_age: Duration,
}

impl ClusterSettings {
    pub fn new(config: &Config) -> Result<Self, Error> {
        let get_duration = |key: &str, default_millis: u64| {
            let millis = config.get(key).and_then(|value| value.trim().parse().ok());
            Duration::from_millis(millis.unwrap_or(default_millis))
        };
        let is_any_of = |key: &str, values: &[&str]| {
            let value = config.get(key).unwrap_or_default().trim();
            values.iter().any(|it| it.eq_ignore_ascii_case(value))
        };
        let patterns = config.get("topic.blacklist").unwrap_or_default().split(',');
        let patterns = patterns.map(str::trim).filter(|it| !it.is_empty());
        let topic_blacklist = RegexSet::new(patterns)
            .map_err(|error| Error::Client(format!("topic.blacklist is invalid: {error}")))?;
        let servers = config.get("bootstrap.servers").unwrap_or_default();
        Ok(Self {
            bootstrap_servers: parse_bootstrap_servers(servers),
            allows_rebootstrap: !is_any_of("metadata.recovery.strategy", &["none"]),
            allows_topic_creation: is_any_of("allow.auto.create.topics", &["true", "t", "1"]),
            reconnect_backoff: Backoff {
                initial: get_duration("reconnect.backoff.ms", 100),
                max: get_duration("reconnect.backoff.max.ms", 10_000),
            },
            retry_backoff: Backoff {
                initial: get_duration("retry.backoff.ms", 100),
                max: get_duration("retry.backoff.max.ms", 1_000),
            },
            topic_blacklist,
            propagation_timeout: get_duration("topic.metadata.propagation.max.ms", 30_000),
            metadata_max_age: get_duration("metadata.max.age.ms", 900_000)
                .max(config.refresh_interval * 3),
        })
    }
}

/// An exponential backoff with 20% of jitter.
#[derive(Clone, Copy)]
pub(super) struct Backoff {
    initial: Duration,
    max: Duration,
}

impl Backoff {
    pub fn get_delay(self, failure_count: u32) -> Duration {
        let factor = 1 << failure_count.saturating_sub(1).min(24);
        let delay = self.initial.saturating_mul(factor).min(self.max);
        delay.mul_f64(0.8 + 0.4 * fastrand::f64()).min(self.max)
    }
}

/// Parses a list of `[PROTOCOL://]host[:port][/path]`. An IPv6 address with a port is in brackets.
fn parse_bootstrap_servers(list: &str) -> Vec<BrokerAddress> {
    let servers = list.split(',').map(str::trim).filter(|it| !it.is_empty());
    servers.filter_map(parse_address).collect()
}

fn parse_address(server: &str) -> Option<BrokerAddress> {
    let authority = match server.split_once("://") {
        Some((_, rest)) => rest.split('/').next()?,
        None => server,
    };
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
            // Like C's `atoi`, which librdkafka uses, this ignores what follows the digits.
            let digits = port
                .trim_start()
                .split(|c: char| !c.is_ascii_digit())
                .next();
            (host, digits?.parse().ok()?)
        }
        _ => (authority, DEFAULT_PORT),
    };
    let host = match host.trim_start_matches('[').trim_end_matches(']') {
        "" => "localhost",
        host => host,
    };
    Some(BrokerAddress {
        host: host.into(),
        port,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bootstrap_servers_parse_in_every_form_that_librdkafka_accepts() {
        let list =
            "a, b:1,,SASL_SSL://c:2/path,plaintext://d, [::1]:3,[::2],fe80::1,:4,e:5/,f:port";
        let parsed = parse_bootstrap_servers(list);
        let parsed = Vec::from_iter(parsed.iter().map(|it| (it.host.as_str(), it.port)));
        let expected = [
            ("a", 9092),
            ("b", 1),
            ("c", 2),
            ("d", 9092),
            ("::1", 3),
            ("::2", 9092),
            ("fe80::1", 9092),
            ("localhost", 4),
            ("e", 5),
        ];
        assert_eq!(parsed, expected);
    }
}
