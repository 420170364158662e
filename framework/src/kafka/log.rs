//! Passes what librdkafka and the brokers have to say on to `tracing`, without flooding it.
//!
//! A trouble that lasts is logged when it begins, and then once in each period.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode;

use super::denial;
use super::ffi::Notice;
use super::protocol::connection::BrokerAddress;
use super::protocol::error::ProtocolError;
use crate::logging::{debug, error, info, warn};
use crate::vocabulary::error::Error;

const PERIOD: Duration = Duration::from_secs(30);

pub(super) struct Log {
    client: &'static str,
    brokers: String,
    /// When each subject was last logged, within the period.
    logged: Mutex<HashMap<String, Instant>>,
    has_worked: AtomicBool,
}

impl Log {
    pub fn new(client: &'static str, config: &ClientConfig) -> Self {
        Self {
            client,
            brokers: config.get("bootstrap.servers").unwrap_or_default().into(),
            logged: Mutex::default(),
            has_worked: AtomicBool::new(false),
        }
    }

    /// Notes that the brokers take the connection's settings, so one that hangs up has other reasons.
    pub fn connection_works(&self) {
        self.has_worked.store(true, Relaxed);
    }

    /// Whether `subject` may be logged now. If so, it may not again for a period.
    pub fn is_due(&self, subject: &str) -> bool {
        let now = Instant::now();
        let mut logged = self.logged.lock();
        if logged.get(subject).is_some_and(|&at| now - at < PERIOD) {
            return false;
        }
        logged.retain(|_, &mut at| now - at < PERIOD);
        logged.insert(subject.into(), now);
        true
    }

    /// Logs an error or a line of librdkafka's. Other notices are not for the log.
    pub fn notice(&self, notice: &Notice) {
        match notice {
            Notice::Fault(fault) => self.fault(fault.code, &fault.text),
            Notice::Log {
                level,
                facility,
                text,
            } => self.line(*level, facility, text),
            _ => {}
        }
    }

    /// Logs a failed attempt to open one of highmark's own connections.
    pub fn log_connect_error(&self, address: &BrokerAddress, error: &ProtocolError) {
        match error {
            ProtocolError::Tls(text) => self.log_auth_error(&Error::Tls(text.clone())),
            ProtocolError::Authentication(text) => {
                self.log_auth_error(&Error::Authentication(text.clone()));
            }
            _ => self.log_broker_down(&format_args!("{address}: {error}")),
        }
    }

    pub fn log_all_brokers_down(&self, reason: &dyn Display) {
        let (client, brokers) = (self.client, &self.brokers);
        if self.is_due("brokers") {
            error!(
                client,
                "cannot reach any Kafka broker at {brokers}, and keeps trying: {reason}"
            );
        } else {
            debug!(client, "{reason}");
        }
    }

    fn log_broker_down(&self, reason: &dyn Display) {
        let client = self.client;
        if self.is_due("broker") {
            warn!(
                client,
                "cannot reach a Kafka broker, and keeps trying: {reason}"
            );
        } else {
            debug!(client, "{reason}");
        }
    }

    fn log_auth_error(&self, error: &Error) {
        // One cause must not hide another. The details, which vary, are in brackets.
        let text = error.to_string();
        if self.is_due(text.split('(').next().unwrap_or_default()) {
            error!(client = self.client, "{text}");
        }
    }

    fn fault(&self, code: RDKafkaErrorCode, reason: &str) {
        use RDKafkaErrorCode::*;
        let client = self.client;
        if let Some(error) = denial::of(code, reason) {
            return self.log_auth_error(&error);
        }
        match code {
            BrokerTransportFailure | Resolve => self.log_broker_down(&reason),
            AllBrokersDown => self.log_all_brokers_down(&reason),
            Authentication if self.is_due("sasl") => {
                warn!(client, "SASL authentication failed; retrying: {reason}");
            }
            // Missing and denied topics are reported by name, under every protocol, elsewhere.
            Authentication | UnknownTopicOrPartition | TopicAuthorizationFailed => {
                debug!(client, "{reason}")
            }
            _ if self.is_due(&format!("{code:?}")) => error!(client, ?code, "{reason}"),
            _ => debug!(client, ?code, "{reason}"),
        }
    }

    fn line(&self, level: i32, facility: &str, text: &str) {
        let client = self.client;
        // A failed connection also comes as an error, and each warning about a property is news.
        let subject = if facility == "CONFWARN" {
            text.split_once("]: ").map_or(text, |(_, warning)| warning)
        } else {
            facility
        };
        let hint = (facility == "FAIL" && !self.has_worked.load(Relaxed))
            .then(|| denial::other_protocol(text));
        if let Some(hint) = hint.flatten().filter(|hint| self.is_due(hint)) {
            warn!(
                client,
                "a broker hung up, and {hint}; check security.protocol and the port: {text}"
            );
        } else if level >= 7 || facility == "FAIL" || !self.is_due(subject) {
            debug!(target: "librdkafka", client, facility, "{text}");
        } else if level >= 5 {
            info!(target: "librdkafka", client, facility, "{text}");
        } else if level == 4 {
            warn!(target: "librdkafka", client, facility, "{text}");
        } else {
            error!(target: "librdkafka", client, facility, "{text}");
        }
    }
}
