//! How a client proves who it is, and how it checks the brokers.
//!
//! Like the other setters these write librdkafka properties. They exist in every build, so that a missing
//! feature is an error that names it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use futures::FutureExt;

use super::properties::Kafka;
use super::tokens::{Token, TokenSource};
use crate::vocabulary::failure::BoxError;

/// Encryption. It needs the `tls` feature.
///
/// A broker's certificate must come from a trusted authority and name the broker's host.
#[derive(Clone, Default)]
#[must_use]
pub struct Tls(Vec<(&'static str, String)>);

impl Tls {
    /// Trusts the system's authorities, and shows no certificate of its own.
    pub fn new() -> Self {
        Self::default()
    }

    /// Trusts the authorities in a PEM file instead of the system's.
    pub fn ca_file(self, path: impl AsRef<Path>) -> Self {
        self.with("ssl.ca.location", path.as_ref().display())
    }

    /// Trusts the authorities in PEM text instead of the system's.
    pub fn ca_pem(self, pem: &str) -> Self {
        self.with("ssl.ca.pem", pem)
    }

    /// For mutual TLS: the PEM files of the client's certificate, with its chain, and of its key.
    pub fn identity_files(self, certificate: impl AsRef<Path>, key: impl AsRef<Path>) -> Self {
        self.with("ssl.certificate.location", certificate.as_ref().display())
            .with("ssl.key.location", key.as_ref().display())
    }

    /// Like [`identity_files`](Self::identity_files), with the PEM text itself.
    pub fn identity_pem(self, certificate: &str, key: &str) -> Self {
        self.with("ssl.certificate.pem", certificate)
            .with("ssl.key.pem", key)
    }

    /// The password of an encrypted key.
    pub fn key_password(self, password: &str) -> Self {
        self.with("ssl.key.password", password)
    }

    fn with(mut self, key: &'static str, value: impl ToString) -> Self {
        self.0.push((key, value.to_string()));
        self
    }
}

/// A way to log in. All but [`plain`](Self::plain) need the `tls` feature.
#[derive(Clone)]
#[must_use]
pub struct Sasl {
    mechanism: &'static str,
    proof: Proof,
}

#[derive(Clone)]
enum Proof {
    Password { user: String, password: String },
    Tokens(TokenSource),
}

impl Sasl {
    /// PLAIN, which sends the password itself. Use it with [`Tls`].
    pub fn plain(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self::password("PLAIN", user.into(), password.into())
    }

    /// SCRAM-SHA-256.
    pub fn scram_sha_256(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self::password("SCRAM-SHA-256", user.into(), password.into())
    }

    /// SCRAM-SHA-512.
    pub fn scram_sha_512(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self::password("SCRAM-SHA-512", user.into(), password.into())
    }

    /// OAUTHBEARER, with tokens from `callback`. Use it with [`Tls`].
    ///
    /// It is called at the start, and again when 80% of a token's life has passed. All of a pool's
    /// clients share the token. It runs on a thread and a tokio runtime of its own, so it holds up
    /// neither polling nor handlers. A call that fails, panics or takes over 10 s is tried again. The
    /// text of its error is logged, so keep secrets out of that.
    ///
    /// ```
    /// use std::time::{Duration, SystemTime};
    /// use highmark::{Kafka, Sasl, Tls, Token};
    ///
    /// let kafka = Kafka::new("kafka.example.com:9093", "billing")
    ///     .tls(Tls::new())
    ///     .sasl(Sasl::oauth(|| async {
    ///         let token = std::fs::read_to_string("/var/run/secrets/kafka/token")?;
    ///         Ok(Token::new(token.trim(), SystemTime::now() + Duration::from_secs(60)))
    ///     }));
    /// ```
    pub fn oauth<F>(callback: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Token, BoxError>> + 'static,
    {
        Self {
            mechanism: "OAUTHBEARER",
            proof: Proof::Tokens(TokenSource::new(Arc::new(move || callback().boxed_local()))),
        }
    }

    fn password(mechanism: &'static str, user: String, password: String) -> Self {
        let proof = Proof::Password { user, password };
        Self { mechanism, proof }
    }
}

impl Kafka {
    /// Encrypts the connections of every client that the pool opens.
    pub fn tls(self, tls: Tls) -> Self {
        let protocol = if self.uses("sasl") { "sasl_ssl" } else { "ssl" };
        let kafka = self.set("security.protocol", protocol);
        (tls.0.into_iter()).fold(kafka, |kafka, (key, value)| kafka.set(key, value))
    }

    /// Logs in every client that the pool opens. It does not encrypt: add [`tls`](Self::tls).
    pub fn sasl(self, sasl: Sasl) -> Self {
        let protocol = if self.uses("ssl") {
            "sasl_ssl"
        } else {
            "sasl_plaintext"
        };
        let mut kafka = self
            .set("security.protocol", protocol)
            .set("sasl.mechanism", sasl.mechanism);
        match sasl.proof {
            Proof::Password { user, password } => kafka
                .set("sasl.username", user)
                .set("sasl.password", password),
            Proof::Tokens(callback) => {
                kafka.token_callback = Some(callback);
                kafka
            }
        }
    }

    fn uses(&self, layer: &str) -> bool {
        let protocol = self.properties.get("security.protocol");
        protocol.is_some_and(|protocol| protocol.to_ascii_lowercase().contains(layer))
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = Vec::from_iter(self.0.iter().map(|(key, _)| key));
        f.debug_tuple("Tls").field(&keys).finish()
    }
}

impl fmt::Debug for Sasl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sasl").field(&self.mechanism).finish()
    }
}
