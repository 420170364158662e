//! Everything about the connection's settings that can be checked without a broker.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Config;
use super::property::check_property;
use super::security::{Security, is_token_supply_property};
use crate::client::Membership;
use crate::kafka::properties::{Kafka, Protocol};
use crate::kafka::tokens::Tokens;
use crate::settings::budget::Budget;
use crate::settings::extent::Start;
use crate::vocabulary::error::ConfigError;

const SESSION: Duration = Duration::from_secs(45);
const POLL_INTERVAL: Duration = Duration::from_secs(300);
const HEARTBEAT: Duration = Duration::from_millis(500);
/// librdkafka's default for `fetch.queue.backoff.ms`. A value up to it asks to resume fetching soon.
const DEFAULT_QUEUE_BACKOFF_MS: u64 = 1_000;
const REFRESH: Duration = Duration::from_secs(5);

struct Properties(BTreeMap<String, String>);

impl Config {
    pub(in crate::kafka) fn check(kafka: &Kafka, budget: Budget) -> Result<Self, ConfigError> {
        let mut properties = Properties(kafka.properties.clone());
        if let Some(variable) = &kafka.instance_id_variable {
            properties.set("group.instance.id", instance_id_from(variable)?);
        }
        properties.check_names()?;
        for (key, value) in &mut properties.0 {
            *value = check_property(key, value)?;
        }
        let security = Security {
            properties: &properties.0,
            token_callback: kafka.token_callback.as_ref(),
        };
        let token_source = security.check()?;
        (properties.0).retain(|key, _| !is_token_supply_property(key));
        properties.check_offsets()?;
        properties.check_fetch_sizes()?;
        properties.check_queue_limits(budget)?;
        let (protocol, protocol_name) = properties.settle_protocol()?;
        let poll_interval = properties.millis("max.poll.interval.ms");
        let poll_interval = poll_interval.unwrap_or(POLL_INTERVAL);
        let session_timeout = match protocol {
            Protocol::Consumer => SESSION,
            _ => properties.settle_timings(poll_interval)?,
        };
        let refresh = properties.millis("topic.metadata.refresh.interval.ms");
        let config = Self {
            membership: Membership {
                group: properties.get("group.id").unwrap_or_default().into(),
                client_id: properties.get("client.id").unwrap_or("highmark").into(),
                instance_id: properties.get("group.instance.id").map(Into::into),
                protocol: protocol_name,
                session_timeout,
                poll_interval,
            },
            protocol,
            start: properties.start()?,
            tokens: Tokens::new(token_source.as_ref()),
            refresh_interval: refresh.filter(|d| !d.is_zero()).unwrap_or(REFRESH),
            properties: properties.0,
            budget,
        };
        config.check_producer()?;
        Ok(config)
    }
}

impl Properties {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    fn set(&mut self, key: &str, value: impl ToString) {
        self.0.insert(key.into(), value.to_string());
    }

    fn number(&self, key: &str) -> Option<u64> {
        self.get(key)?.parse().ok()
    }

    fn millis(&self, key: &str) -> Option<Duration> {
        self.number(key).map(Duration::from_millis)
    }

    fn check_names(&self) -> Result<(), ConfigError> {
        let names = [
            (
                "bootstrap.servers",
                "name the brokers, such as localhost:9092, in `Kafka::new` or in the setting kafka.brokers (PREFIX_KAFKA_BROKERS)",
            ),
            (
                "group.id",
                "name the consumer group in `Kafka::new` or in the setting kafka.group (PREFIX_KAFKA_GROUP)",
            ),
            (
                "group.instance.id",
                "give each member an id of its own, or leave it unset",
            ),
        ];
        let blank = |value: &str| value.chars().all(|c| c == ',' || c.is_whitespace());
        for (key, fix) in names {
            if self.get(key).is_some_and(blank) {
                return Err(ConfigError::new(key, "is empty", fix));
            }
        }
        Ok(())
    }

    fn check_offsets(&self) -> Result<(), ConfigError> {
        let early = "which would commit records before they are finished";
        let refused = [
            ("enable.auto.commit", "true", early),
            ("enable.auto.offset.store", "true", early),
            (
                "enable.partition.eof",
                "false",
                "so commits could not reach the end of a transactional topic",
            ),
        ];
        for (key, value, harm) in refused {
            if self.get(key) == Some(value) {
                let fix = "remove it: the pool commits by itself";
                return Err(ConfigError::new(key, format!("is {value}, {harm}"), fix));
            }
        }
        Ok(())
    }

    fn check_fetch_sizes(&self) -> Result<(), ConfigError> {
        let limit = self.number("receive.message.max.bytes");
        let most = limit.map_or(u64::MAX, |limit| limit.saturating_sub(512));
        if most < 1_000 {
            let key = "receive.message.max.bytes";
            let problem = "leaves no room for a fetch";
            return Err(ConfigError::new(key, problem, "remove it"));
        }
        let ranges = [
            ("fetch.min.bytes", 1, 100_000_000),
            ("fetch.max.bytes", 1_000, most),
        ];
        for (key, least, most) in ranges {
            let fix = match self.number(key) {
                Some(bytes) if bytes < least => format!("set it to {least} or more"),
                Some(bytes) if bytes > most => format!("set it to {most} or less"),
                _ => continue,
            };
            let problem = format!("is {}", self.0[key]);
            return Err(ConfigError::new(key, problem, fix));
        }
        Ok(())
    }

    /// The fetcher has no queue of records. Values that ask for what it does anyway are accepted.
    fn check_queue_limits(&self, budget: Budget) -> Result<(), ConfigError> {
        let key = "queued.min.messages";
        let min_records = budget.client().records as u64;
        if let Some(records) = self.number(key).filter(|&records| records < min_records) {
            return Err(ConfigError::new(
                key,
                format!("is {records}, but fetched batches are limited only in bytes"),
                "remove it, and use the setting buffer.records or buffer.bytes, or queued.max.messages.kbytes",
            ));
        }
        let key = "fetch.queue.backoff.ms";
        match self.number(key) {
            Some(backoff_ms) if backoff_ms > DEFAULT_QUEUE_BACKOFF_MS => Err(ConfigError::new(
                key,
                format!(
                    "is {backoff_ms}, but a partition is fetched as soon as it has buffer space"
                ),
                "remove it; for fewer fetches, use fetch.min.bytes or the setting rate_limit",
            )),
            _ => Ok(()),
        }
    }

    fn start(&self) -> Result<Start, ConfigError> {
        match self.get("auto.offset.reset") {
            None | Some("smallest" | "earliest" | "beginning") => Ok(Start::Earliest),
            Some("largest" | "latest" | "end") => Ok(Start::Latest),
            Some(other) => Err(ConfigError::new(
                "auto.offset.reset",
                format!("is {other:?}, which says nowhere to start"),
                "use `earliest` or `latest`",
            )),
        }
    }

    /// Fills in the defaults, and returns the protocol with its name for the log.
    fn settle_protocol(&mut self) -> Result<(Protocol, String), ConfigError> {
        const STRATEGY: &str = "partition.assignment.strategy";
        if self.get("group.protocol") == Some("consumer") {
            let forbidden = [
                ("session.timeout.ms", "group.consumer.session.timeout.ms"),
                (
                    "heartbeat.interval.ms",
                    "group.consumer.heartbeat.interval.ms",
                ),
                (STRATEGY, "group.consumer.assignors"),
                ("group.protocol.type", "group.consumer.* settings"),
            ];
            return match forbidden.iter().find(|(key, _)| self.get(key).is_some()) {
                Some((key, instead)) => Err(ConfigError::new(
                    key,
                    "cannot be set with group.protocol=consumer (KIP-848)",
                    format!("remove it, and see the broker's {instead}"),
                )),
                None => Ok((Protocol::Consumer, "consumer (KIP-848)".into())),
            };
        }
        let list = self.get(STRATEGY).unwrap_or("cooperative-sticky");
        let names: Vec<_> = list.split(',').map(str::trim).collect();
        let known = [
            Protocol::CooperativeSticky,
            Protocol::Range,
            Protocol::RoundRobin,
        ];
        let protocols = names.iter().map(|&name| {
            let protocol = known.into_iter().find(|p| p.assignor() == Some(name));
            protocol.ok_or_else(|| {
                let fix = "use `cooperative-sticky`, `range` or `roundrobin`";
                ConfigError::new(STRATEGY, format!("{name:?} is not an assignor"), fix)
            })
        });
        let protocols = protocols.collect::<Result<Vec<_>, _>>()?;
        let cooperative = |protocol: &Protocol| *protocol == Protocol::CooperativeSticky;
        if protocols.iter().any(cooperative) && !protocols.iter().all(cooperative) {
            return Err(ConfigError::new(
                STRATEGY,
                format!("{list:?} mixes a cooperative assignor with an eager one"),
                "choose one kind; to migrate a group, stop all its members and start them with the new one",
            ));
        }
        let names = names.join(",");
        self.set("group.protocol", "classic");
        self.set(STRATEGY, &names);
        Ok((protocols[0], names))
    }

    /// Fills in the classic protocol's defaults, and returns the session timeout.
    fn settle_timings(&mut self, poll_interval: Duration) -> Result<Duration, ConfigError> {
        let session = self.millis("session.timeout.ms");
        let session = session.unwrap_or(SESSION.min(poll_interval));
        let (session_ms, poll_ms) = (session.as_millis(), poll_interval.as_millis());
        if session_ms > poll_ms {
            return Err(ConfigError::new(
                "session.timeout.ms",
                format!("{session_ms} is above max.poll.interval.ms, {poll_ms}"),
                format!("lower it to {poll_ms}, or raise the poll interval to {session_ms}"),
            ));
        }
        let third = session_ms / 3;
        let heartbeat = self.millis("heartbeat.interval.ms");
        let heartbeat =
            heartbeat.map_or(HEARTBEAT.as_millis().min(third).max(1), |d| d.as_millis());
        if heartbeat > third {
            return Err(ConfigError::new(
                "heartbeat.interval.ms",
                format!(
                    "{heartbeat} is above a third of session.timeout.ms ({session_ms} / 3 = {third})"
                ),
                format!(
                    "lower it to {third}, or raise the session timeout to {}",
                    heartbeat * 3
                ),
            ));
        }
        self.set("session.timeout.ms", session_ms);
        self.set("heartbeat.interval.ms", heartbeat);
        Ok(session)
    }
}

fn instance_id_from(variable: &str) -> Result<String, ConfigError> {
    let id = std::env::var(variable).ok();
    id.filter(|id| !id.trim().is_empty()).ok_or_else(|| {
        ConfigError::new(
            "instance_id_from_env",
            format!("the environment variable {variable} is not set, or is empty"),
            "set it to an id that is this member's alone and stays the same through restarts",
        )
    })
}
