//! SASL authentication: the handshake, the exchange of messages, PLAIN and OAUTHBEARER.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use tokio::time::Instant;

use super::channel::Channel;
#[cfg(feature = "gssapi")]
use super::kerberos::Kerberos;
#[cfg(feature = "tls")]
use super::scram::Scram;
use crate::kafka::config::Config;
use crate::kafka::denial;
use crate::kafka::protocol::error::ProtocolError;
use crate::kafka::tokens::{Token, Tokens};

/// The part of a session after which it is renewed. A token is renewed earlier, at 80%.
const SESSION_RENEWAL_FRACTION: f64 = 0.85;

pub(super) struct Mechanism {
    name: String,
    credentials: Credentials,
}

enum Credentials {
    /// The whole message of RFC 4616.
    Plain(Bytes),
    #[cfg(feature = "tls")]
    Scram(Scram),
    OAuthBearer(Tokens),
    #[cfg(feature = "gssapi")]
    Kerberos(Kerberos),
}

impl Mechanism {
    pub fn new(config: &Config) -> Result<Self, ProtocolError> {
        let get = |key| config.get(key).unwrap_or_default();
        let name = get("sasl.mechanism");
        let (username, password) = (get("sasl.username"), get("sasl.password"));
        let credentials = match name {
            "PLAIN" => Credentials::Plain(format!("\0{username}\0{password}").into()),
            #[cfg(feature = "tls")]
            "SCRAM-SHA-256" | "SCRAM-SHA-512" => {
                Credentials::Scram(Scram::new(name, username, password)?)
            }
            "OAUTHBEARER" => Credentials::OAuthBearer(config.tokens.clone()),
            #[cfg(feature = "gssapi")]
            "GSSAPI" => Credentials::Kerberos(Kerberos::new(config)?),
            _ => {
                let problem = format!("sasl.mechanism={name} is not part of this build");
                return Err(ProtocolError::Authentication(problem));
            }
        };
        let name = name.into();
        Ok(Self { name, credentials })
    }

    /// Starts or renews a session. Returns when to renew it, if it expires.
    #[cfg_attr(not(feature = "gssapi"), expect(unused_variables))]
    pub async fn authenticate(
        &self,
        channel: &mut Channel,
        host: &str,
    ) -> Result<Option<Instant>, ProtocolError> {
        let mut exchange = SaslExchange::start(channel, &self.name).await?;
        match &self.credentials {
            Credentials::Plain(message) => drop(exchange.send(message.clone()).await?),
            #[cfg(feature = "tls")]
            Credentials::Scram(scram) => scram.authenticate(&mut exchange).await?,
            Credentials::OAuthBearer(tokens) => send_token(&mut exchange, tokens).await?,
            #[cfg(feature = "gssapi")]
            Credentials::Kerberos(kerberos) => kerberos.authenticate(&mut exchange, host).await?,
        }
        Ok(exchange.renew_at)
    }
}

/// The SaslAuthenticate requests that follow one handshake.
pub(super) struct SaslExchange<'a> {
    channel: &'a mut Channel,
    version: i16,
    renew_at: Option<Instant>,
}

impl<'a> SaslExchange<'a> {
    async fn start(channel: &'a mut Channel, mechanism: &str) -> Result<Self, ProtocolError> {
        // After version 0 of the handshake, SASL messages would have no Kafka header.
        let handshake_version = channel.get_version::<SaslHandshakeRequest>(1..=1)?;
        let version = channel.get_version::<SaslAuthenticateRequest>(0..=2)?;
        let request = SaslHandshakeRequest::default().with_mechanism(mechanism.to_owned().into());
        let response = channel.exchange(&request, handshake_version).await?;
        let (reason, error) = match ResponseError::try_from_code(response.error_code) {
            None => {
                return Ok(Self {
                    channel,
                    version,
                    renew_at: None,
                });
            }
            Some(error @ ResponseError::UnsupportedSaslMechanism) => {
                (denial::UNSUPPORTED_MECHANISM, error)
            }
            Some(error @ ResponseError::IllegalSaslState) => (denial::LISTENER_WITHOUT_SASL, error),
            Some(error) => return Err(create_sasl_error(error)),
        };
        let offered = Vec::from_iter(response.mechanisms.iter().map(|name| name.as_str()));
        Err(ProtocolError::Authentication(format!(
            "{reason} (the {mechanism} handshake failed with {error}; the broker's mechanisms: {})",
            offered.join(",")
        )))
    }

    /// Sends one message of the mechanism, and returns the broker's.
    pub async fn send(&mut self, message: impl Into<Bytes>) -> Result<Bytes, ProtocolError> {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
        let sent_at = Instant::now();
        let response = self.channel.exchange(&request, self.version).await?;
        if let Some(error) = ResponseError::try_from_code(response.error_code) {
            let message = response.error_message.filter(|text| !text.is_empty());
            let text = message.map_or_else(|| error.to_string(), |text| text.to_string());
            let rejection = denial::explain_sasl_rejection(&text);
            return Err(
                rejection.map_or_else(|| create_sasl_error(text), ProtocolError::Authentication)
            );
        }
        if let Ok(lifetime_ms @ 1..) = u64::try_from(response.session_lifetime_ms) {
            let delay = Duration::from_millis(lifetime_ms).mul_f64(SESSION_RENEWAL_FRACTION);
            self.renew_at = sent_at.checked_add(delay);
        }
        Ok(response.auth_bytes)
    }
}

/// The error for a failed exchange that did not reject the credentials, and so is retried.
pub(super) fn create_sasl_error(reason: impl std::fmt::Display) -> ProtocolError {
    ProtocolError::Transport(format!("SASL authentication error: {reason}"))
}

/// OAUTHBEARER, as in RFC 7628.
async fn send_token(exchange: &mut SaslExchange<'_>, tokens: &Tokens) -> Result<(), ProtocolError> {
    let token = tokens.get_token().await.map_err(|problem| {
        ProtocolError::Authentication(format!("{} ({problem})", denial::NO_TOKEN))
    })?;
    let challenge = exchange.send(encode_token(&token)).await?;
    if challenge.is_empty() {
        return Ok(());
    }
    // The challenge describes an error. The broker fails the exchange once it is acknowledged.
    exchange.send("\x01").await?;
    Err(create_sasl_error(String::from_utf8_lossy(&challenge)))
}

fn encode_token(token: &Token) -> String {
    let mut message = format!("n,,\x01auth=Bearer {}\x01", token.value);
    for pair in token.extensions.chunks(2) {
        message += &pair.join("=");
        message.push('\x01');
    }
    message + "\x01"
}
