//! Tells a refused login or certificate from a connection that merely broke.
//!
//! librdkafka and OpenSSL use the same codes for both, so the text decides. What is not recognised counts as passing.
//! Brokers also report throttling and their own failures as SASL errors, in words that differ by vendor,
//! so such an error is retried, and ends a start only if it lasts.

use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode::{self, *};

use super::ffi::Fault;
use crate::vocabulary::error::Error;

/// How long a member that has not joined retries a SASL error that does not reject its credentials.
const SASL_RETRY_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) const NO_TOKEN: &str = "there is no token";
pub(super) const UNSUPPORTED_MECHANISM: &str =
    "the broker does not offer this sasl.mechanism; choose one that it does";
pub(super) const LISTENER_WITHOUT_SASL: &str =
    "this listener does not use SASL; check security.protocol and the port";

/// The error for a fault that trying again with the same settings cannot get past, if it is one.
pub(super) fn of(code: RDKafkaErrorCode, text: &str) -> Option<Error> {
    match code {
        Authentication => explain_sasl_rejection(text).map(Error::Authentication),
        SSL | BrokerTransportFailure => explain_tls_rejection(text).map(Error::Tls),
        _ => None,
    }
}

/// The text of an [`Error::Authentication`], if the SASL error `text` rejects the login for good.
pub(super) fn explain_sasl_rejection(text: &str) -> Option<String> {
    let reason = if text.contains("the token callback failed") {
        NO_TOKEN
    } else if text.contains("Unsupported SASL mechanism") {
        UNSUPPORTED_MECHANISM
    } else if text.contains("not valid in current SASL state") {
        LISTENER_WITHOUT_SASL
    } else if text.contains("invalid_token") || text.contains("insufficient_scope") {
        "the broker refused the token; check its issuer, audience, scope and expiry"
    } else if rejects_credentials(text) {
        "the broker refused the credentials; check the user's name and the password, or the token"
    } else {
        return None;
    };
    Some(format!("{reason} ({text})"))
}

/// The text of an [`Error::Tls`], if OpenSSL's error `text` says that either side rejected a certificate.
pub(super) fn explain_tls_rejection(text: &str) -> Option<String> {
    let alerts = [
        "alert bad certificate",
        "alert certificate",
        "alert unknown ca",
    ];
    let reason = if text.contains("certificate verify failed") {
        "the broker's certificate is not trusted: it is from an unknown authority, has expired, or \
         is for another host; give `Tls::ca_file` or ssl.ca.location the cluster's authority, and \
         use a host name that the certificate has"
    } else if alerts.iter().any(|alert| text.contains(alert)) {
        "the broker wants a client certificate that it trusts; give one to `Tls::identity_files`, \
         or set ssl.certificate.location and ssl.key.location"
    } else {
        return None;
    };
    Some(format!("{reason} ({text})"))
}

fn rejects_credentials(text: &str) -> bool {
    let text = text.to_lowercase();
    let contains_any = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    contains_any(&[
        "authentication failed",
        "invalid credentials",
        "invalid username",
        "access denied",
    ]) && !contains_any(&["too many", "throttl", "internal error"])
        && !is_transport_error(&text)
}

fn is_transport_error(text: &str) -> bool {
    let text = text.to_lowercase();
    text.contains("local: ") || text.contains("disconnected")
}

/// Whether a broker failed the SASL exchange without rejecting the credentials or the mechanism.
fn is_retriable_sasl_error(fault: &Fault) -> bool {
    fault.code == Authentication
        && !is_transport_error(&fault.text)
        && of(fault.code, &fault.text).is_none()
}

/// The error for a [retriable SASL error](is_retriable_sasl_error) that lasted for `timeout`.
fn create_timeout_error(fault: &Fault, timeout: Duration) -> Error {
    Error::Authentication(format!(
        "SASL authentication kept failing for {timeout:?}; check the broker's connection limits \
         and the credentials ({fault})"
    ))
}

/// Bounds the retries of SASL errors. librdkafka makes them, with its reconnect backoff.
#[derive(Default)]
pub(super) struct SaslRetry {
    first_error_at: Option<Instant>,
}

impl SaslRetry {
    /// Returns an error once retriable SASL errors have lasted for [`SASL_RETRY_TIMEOUT`].
    pub fn record_fault(&mut self, fault: &Fault, now: Instant) -> Option<Error> {
        let is_expired = is_retriable_sasl_error(fault)
            && now - *self.first_error_at.get_or_insert(now) >= SASL_RETRY_TIMEOUT;
        is_expired.then(|| create_timeout_error(fault, SASL_RETRY_TIMEOUT))
    }

    pub fn record_success(&mut self) {
        self.first_error_at = None;
    }
}

/// What a failed connection suggests about the listener. A broker that restarts can look the same.
pub(super) fn other_protocol(text: &str) -> Option<&'static str> {
    let (before, state) = text.rsplit_once("ms in state ")?;
    let millis: u64 = before.rsplit(' ').next()?.parse().ok()?;
    let (hung_up, plain) = (text.contains("Disconnected"), !text.contains("ssl://"));
    let no_login = !text.contains("sasl_");
    match state.split([',', ')']).next()? {
        "APIVERSION_QUERY" if plain && hung_up => Some("may expect TLS"),
        "SSL_HANDSHAKE" if hung_up => Some("may not use TLS"),
        "UP" if no_login && hung_up && millis < 1_000 => Some("may expect a SASL login"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retriable_sasl_error_is_fatal_only_after_the_retry_timeout() {
        let fault = Fault {
            code: Authentication,
            text: "SASL authentication error: [a1b2]: Too many connects".into(),
        };
        let (mut retry, start) = (SaslRetry::default(), Instant::now());
        assert_eq!(retry.record_fault(&fault, start), None);
        let error = retry.record_fault(&fault, start + SASL_RETRY_TIMEOUT);
        assert!(matches!(error, Some(Error::Authentication(text)) if text.contains(&fault.text)));
        retry.record_success();
        assert_eq!(retry.record_fault(&fault, start + SASL_RETRY_TIMEOUT), None);
    }

    #[test]
    fn a_connection_that_breaks_during_a_handshake_is_no_denial() {
        for (code, text) in [
            (
                Authentication,
                "SASL PLAIN mechanism handshake failed: Local: Broker transport failure",
            ),
            (
                Authentication,
                "SASL authentication error: SaslAuthenticateRequest failed: Local: Timed out",
            ),
            (
                Authentication,
                "Disconnected: hung up from peer in state AUTH_LEGACY",
            ),
            (
                SSL,
                "SSL handshake failed: error:0A000126:SSL routines::unexpected eof while reading",
            ),
        ] {
            assert_eq!(of(code, text), None, "{text}");
        }
    }
}
