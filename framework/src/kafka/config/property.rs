//! Checks one Kafka property by itself. No error shows a secret.
//!
//! librdkafka parses each value, so that the pool reads it exactly as the client will.

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;

use super::security::{ENABLED_FEATURES, check_build, check_supported, is_oidc_property};
use super::{java, names};
use crate::vocabulary::error::ConfigError;

const UNKNOWN: &str = "is not a librdkafka property";

/// The properties that the pool reads itself. None is a secret.
const READ: &[&str] = &[
    "acks",
    "api.version.request",
    "auto.offset.reset",
    "broker.address.family",
    "broker.address.ttl",
    "check.crcs",
    "client.dns.lookup",
    "delivery.report.only.error",
    "delivery.timeout.ms",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.gapless.guarantee",
    "enable.idempotence",
    "enable.partition.eof",
    "enable.sasl.oauthbearer.unsecure.jwt",
    "enable.ssl.certificate.verification",
    "fetch.error.backoff.ms",
    "fetch.max.bytes",
    "fetch.min.bytes",
    "fetch.queue.backoff.ms",
    "fetch.wait.max.ms",
    "group.protocol",
    "heartbeat.interval.ms",
    "isolation.level",
    "linger.ms",
    "max.in.flight.requests.per.connection",
    "max.partition.fetch.bytes",
    "max.poll.interval.ms",
    "queue.buffering.backpressure.threshold",
    "queue.buffering.max.kbytes",
    "queued.max.messages.kbytes",
    "queued.min.messages",
    "queuing.strategy",
    "receive.message.max.bytes",
    "retries",
    "sasl.kerberos.min.time.before.relogin",
    "security.protocol",
    "session.timeout.ms",
    "socket.keepalive.enable",
    "socket.max.fails",
    "socket.nagle.disable",
    "ssl.endpoint.identification.algorithm",
    "topic.metadata.refresh.interval.ms",
];

/// Checks one property by itself, and returns its value as [`parse`] does.
pub(in crate::kafka) fn check_property(key: &str, value: &str) -> Result<String, ConfigError> {
    java::check(key)?;
    check_build(key, value, ENABLED_FEATURES)?;
    // librdkafka rejects or runs some of these properties as it parses them.
    if !READ.contains(&key) {
        check_supported(key, value)?;
    }
    if is_oidc_property(key) {
        return Ok(value.into());
    }
    let parsed = parse(key, value).map_err(|error| {
        // The error may quote the value, and so a secret from the line after it.
        if value.contains('=') && printable(key) == key && !error.to_string().contains(UNKNOWN) {
            ConfigError::new(
                key,
                "has a `=` in its value",
                "see if two lines were joined",
            )
        } else {
            error
        }
    })?;
    check_supported(key, &parsed)?;
    Ok(parsed)
}

/// Has librdkafka parse one property. For those that the pool reads, it returns the usual spelling.
fn parse(key: &str, value: &str) -> Result<String, ConfigError> {
    let fix = "see CONFIGURATION.md of librdkafka";
    let refuse = |problem: &str| ConfigError::new(printable(key), problem, fix);
    // librdkafka reads "30s" as 30, and wraps a number that does not fit.
    let counts = key.ends_with(".ms") || key.ends_with("bytes");
    if counts
        && ClientConfig::new()
            .set(key, "1000")
            .create_native_config()
            .is_ok()
    {
        value.trim().parse::<i32>().map_err(|_| {
            let problem = format!("{value:?} is not a whole number below 2^31");
            ConfigError::new(key, problem, "write the number alone, without a unit")
        })?;
    }
    match ClientConfig::new().set(key, value).create_native_config() {
        Ok(parsed) if READ.contains(&key) => Ok(parsed.get(key).unwrap_or_else(|_| value.into())),
        Ok(_) => Ok(value.into()),
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
            Err(names::suggestion(key).map_or(refuse(UNKNOWN), |name| {
                ConfigError::new(printable(key), UNKNOWN, format!("did you mean {name}?"))
            }))
        }
        Err(KafkaError::ClientConfig(_, problem, ..)) => {
            let secret = key.starts_with("sasl.") || key.starts_with("ssl.");
            if secret && !value.is_empty() {
                Err(refuse(problem.replace(value, "...").trim()))
            } else {
                Err(refuse(problem.trim()))
            }
        }
        Err(_) => Err(refuse("holds a zero byte")),
    }
}

/// A key that was pasted together with its value must not show that value.
pub(crate) fn printable(key: &str) -> String {
    match key.split_once(['=', ':', ' ']) {
        Some((name, _)) => format!("{name}=..."),
        None => key.escape_debug().to_string(),
    }
}
