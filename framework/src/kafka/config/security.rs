//! Checks the connection, TLS and SASL properties against each other, and against what this build can do.
//!
//! librdkafka would connect in plain text with credentials set, or wait for ever for a token.

use std::collections::BTreeMap;
use std::path::Path;

use super::java::EXPORT_CA;
use super::property::printable;
#[cfg(feature = "tls")]
use crate::kafka::protocol::connection::tls;
#[cfg(feature = "oidc")]
use crate::kafka::tokens::oidc;
use crate::kafka::tokens::{TokenSource, unsecured};
use crate::logging::warn;
use crate::vocabulary::error::ConfigError;

const MECHANISMS: &str = "set it to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or GSSAPI";
const OAUTH_METHOD: &str = "sasl.oauthbearer.method";
const UNSECURED_JWT: &str = "enable.sasl.oauthbearer.unsecure.jwt";

/// The features of this build that a property may need.
pub(super) const ENABLED_FEATURES: &[&str] = &[
    #[cfg(feature = "gssapi")]
    "gssapi",
    #[cfg(feature = "oidc")]
    "oidc",
    #[cfg(feature = "tls")]
    "tls",
];

/// Whether `key` configures OIDC. librdkafka is built without OIDC, and rejects these properties.
pub(super) fn is_oidc_property(key: &str) -> bool {
    let is_oauth_setting = key.strip_prefix("sasl.oauthbearer.").is_some_and(|name| {
        matches!(
            name,
            "client.id"
                | "client.secret"
                | "extensions"
                | "grant.type"
                | "metadata.authentication.type"
                | "method"
                | "scope"
                | "sub.claim.name"
                | "token.endpoint.url"
        )
    });
    is_oauth_setting || matches!(key, "https.ca.location" | "https.ca.pem")
}

/// Whether `key` configures the token supply, which serves librdkafka's clients in its place.
pub(super) fn is_token_supply_property(key: &str) -> bool {
    is_oidc_property(key) || key == UNSECURED_JWT
}

/// Refuses a property that needs a feature that is not among `enabled_features`.
pub(super) fn check_build(
    key: &str,
    value: &str,
    enabled_features: &[&str],
) -> Result<(), ConfigError> {
    let value = value.trim().to_ascii_lowercase();
    let (capability, feature) = match (key, &*value) {
        ("security.protocol", "ssl" | "sasl_ssl") => ("TLS", "tls"),
        ("sasl.mechanism", "scram-sha-256" | "scram-sha-512") => ("SCRAM", "tls"),
        ("sasl.mechanism", "oauthbearer") => ("OAUTHBEARER", "tls"),
        ("sasl.mechanism", "gssapi") => ("Kerberos", "gssapi"),
        (OAUTH_METHOD, "oidc") => ("OIDC", "oidc"),
        _ if key.starts_with("ssl.") || key.starts_with("enable.ssl.") => ("TLS", "tls"),
        _ => return Ok(()),
    };
    if enabled_features.contains(&feature) {
        return Ok(());
    }
    let headers = match feature {
        "gssapi" => "the headers of OpenSSL, MIT Kerberos and Cyrus SASL, and libclang",
        _ => "OpenSSL's headers",
    };
    Err(ConfigError::new(
        printable(key),
        format!("needs {capability}, which this program was built without"),
        format!("turn on highmark's `{feature}` feature, which needs {headers}"),
    ))
}

/// Refuses a connection property of librdkafka's that highmark's own connections cannot apply.
/// `value` is in its canonical spelling.
pub(super) fn check_supported(key: &str, value: &str) -> Result<(), ConfigError> {
    const CLIENT_CREDENTIALS: &str = "use client credentials (sasl.oauthbearer.client.id and \
        sasl.oauthbearer.client.secret), or get the token in a `Sasl::oauth` callback";
    let is_value = |expected| value.trim().eq_ignore_ascii_case(expected);
    let (problem, fix) = match key {
        _ if value.is_empty() => return Ok(()),
        "api.version.request" if is_value("false") => (
            "is false, but highmark always negotiates API versions",
            "remove it: every broker from Kafka 2.1 on supports that",
        ),
        "socket.max.fails" if !is_value("1") => (
            "is not 1, but highmark closes a connection after its first failed request",
            "remove it, and raise socket.timeout.ms if requests time out",
        ),
        "plugin.library.paths" => (
            "is not supported, since highmark does not read through librdkafka",
            "remove it; use `Builder::layer` for an interceptor, and `Sasl::oauth` for tokens",
        ),
        "ssl.ca.certificate.stores" => (
            "is not supported",
            "export the certificates as PEM, and set ssl.ca.location",
        ),
        "ssl.engine.id" | "ssl.engine.location" => (
            "is not supported",
            "give the client's key in ssl.key.location or ssl.keystore.location",
        ),
        "ssl.providers" => (
            "is not supported",
            "activate the providers in OpenSSL's configuration file, which OPENSSL_CONF names",
        ),
        OAUTH_METHOD if !is_value("default") && !is_value("oidc") => {
            ("is not a known method", "set it to `oidc` or `default`")
        }
        "sasl.oauthbearer.grant.type" if !is_value("client_credentials") => (
            "is not client_credentials, the only supported grant type",
            CLIENT_CREDENTIALS,
        ),
        "sasl.oauthbearer.metadata.authentication.type" if !is_value("none") => (
            "is not none, but tokens from an instance metadata service are not supported",
            CLIENT_CREDENTIALS,
        ),
        _ if key.starts_with("sasl.oauthbearer.assertion.") => (
            "is for JWT assertions, which are not supported",
            CLIENT_CREDENTIALS,
        ),
        _ => return Ok(()),
    };
    Err(ConfigError::new(printable(key), problem, fix))
}

pub(super) struct Security<'a> {
    pub properties: &'a BTreeMap<String, String>,
    pub token_callback: Option<&'a TokenSource>,
}

impl Security<'_> {
    /// Returns the source of tokens, if the mechanism is OAUTHBEARER.
    pub fn check(&self) -> Result<Option<TokenSource>, ConfigError> {
        // Left to start by itself, OpenSSL frees its state at exit, under a client that is still closing.
        #[cfg(feature = "tls")]
        openssl::init();
        let Some(protocol) = self.get("security.protocol") else {
            return self.check_unused().map(|()| None);
        };
        let (tls, sasl) = (protocol.ends_with("ssl"), protocol.starts_with("sasl"));
        if tls {
            self.check_tls()?;
        }
        if sasl {
            self.check_sasl(tls)?;
        }
        // A file may have chosen another mechanism than the code did.
        let uses_tokens = sasl && self.get("sasl.mechanism") == Some("OAUTHBEARER");
        uses_tokens.then(|| self.select_token_source()).transpose()
    }

    fn get(&self, key: &str) -> Option<&str> {
        let value = self.properties.get(key).map(String::as_str);
        value.filter(|value| !value.is_empty())
    }

    fn check_unused(&self) -> Result<(), ConfigError> {
        let secure = |key: &&String| key.starts_with("ssl.") || key.starts_with("sasl.");
        self.properties.keys().find(secure).map_or(Ok(()), |key| {
            Err(ConfigError::new(
                "security.protocol",
                format!("is not set, so {key} would be ignored and nothing encrypted"),
                "set it to SSL or SASL_SSL, or else to SASL_PLAINTEXT or PLAINTEXT",
            ))
        })
    }

    fn check_tls(&self) -> Result<(), ConfigError> {
        const PEM: &str = "give it a file with a -----BEGIN line";
        let files = [
            ("ssl.ca.location", Some(EXPORT_CA)),
            ("ssl.certificate.location", Some(PEM)),
            ("ssl.key.location", Some(PEM)),
            ("ssl.keystore.location", None),
        ];
        for (key, unless_pem) in files {
            let is_file = |path: &&str| *path != "probe" && !Path::new(path).is_dir();
            let Some(path) = self.get(key).filter(is_file) else {
                continue;
            };
            if path.contains("-----BEGIN") {
                let fix = "give it a path; the properties that end in .pem take text";
                return Err(ConfigError::new(key, "holds PEM text", fix));
            }
            let bytes = std::fs::read(path).map_err(|error| {
                let problem = format!("cannot read {path:?}: {error}");
                ConfigError::new(key, problem, "check the path and its permissions")
            })?;
            let is_pem = bytes.windows(10).any(|bytes| bytes == b"-----BEGIN");
            if let Some(fix) = unless_pem.filter(|_| !is_pem) {
                return Err(ConfigError::new(key, format!("{path:?} is not PEM"), fix));
            }
        }
        let has = |what| {
            ["location", "pem"]
                .map(|form| self.get(&format!("ssl.{what}.{form}")).is_some())
                .contains(&true)
        };
        if has("certificate") != has("key") {
            let missing = if has("key") { "certificate" } else { "key" };
            return Err(ConfigError::new(
                format!("ssl.{missing}.location"),
                "is not set",
                "mutual TLS needs both the client's certificate and its key",
            ));
        }
        #[cfg(feature = "tls")]
        tls::check_properties(&|key| self.get(key))?;
        for (key, off) in [
            ("enable.ssl.certificate.verification", "false"),
            ("ssl.endpoint.identification.algorithm", "none"),
        ] {
            if self.get(key) == Some(off) {
                warn!("{key} is {off}, so another host can pose as a broker");
            }
        }
        Ok(())
    }

    fn check_sasl(&self, tls: bool) -> Result<(), ConfigError> {
        let refuse = |problem, fix| Err(ConfigError::new("sasl.mechanism", problem, fix));
        let Some(mechanism) = self.get("sasl.mechanism") else {
            return refuse("is not set", MECHANISMS);
        };
        match mechanism {
            "PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512" => {
                let mut keys = ["sasl.username", "sasl.password"].into_iter();
                if let Some(key) = keys.find(|key| self.get(key).is_none()) {
                    let fix = format!("{mechanism} needs a user's name and a password");
                    return Err(ConfigError::new(key, "is not set, or is empty", fix));
                }
            }
            "GSSAPI" | "OAUTHBEARER" => {}
            _ => return refuse("is not a mechanism that the client has", MECHANISMS),
        }
        if !tls && matches!(mechanism, "PLAIN" | "OAUTHBEARER") {
            warn!("{mechanism} without TLS sends its secret unencrypted");
        }
        Ok(())
    }

    fn select_token_source(&self) -> Result<TokenSource, ConfigError> {
        let uses_unsecured_jwt = self.get(UNSECURED_JWT) == Some("true");
        #[cfg(feature = "oidc")]
        if (self.get(OAUTH_METHOD)).is_some_and(|it| it.trim().eq_ignore_ascii_case("oidc")) {
            if self.token_callback.is_some() || uses_unsecured_jwt {
                let problem = format!("is oidc, but `Sasl::oauth` or {UNSECURED_JWT} is set too");
                let fix = "keep one source of tokens";
                return Err(ConfigError::new(OAUTH_METHOD, problem, fix));
            }
            return oidc::create_token_source(|key| self.get(key));
        }
        match self.token_callback {
            Some(callback) => Ok(callback.clone()),
            None if uses_unsecured_jwt => {
                unsecured::create_token_source(self.get("sasl.oauthbearer.config").unwrap_or(""))
            }
            None => Err(ConfigError::new(
                "sasl.mechanism",
                "is OAUTHBEARER, but nothing supplies tokens",
                "give `Kafka::sasl` a `Sasl::oauth` callback, or set sasl.oauthbearer.method=oidc",
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::config::Config;
    use crate::settings::budget::Budget;
    use crate::{Kafka, Sasl, Tls};

    fn kafka() -> Kafka {
        Kafka::new("127.0.0.1:1", "group")
    }

    #[test]
    fn a_missing_feature_is_named() {
        for (key, value, expected) in [
            ("security.protocol", "SASL_SSL", "needs TLS"),
            ("ssl.ca.location", "ca.pem", "`tls` feature"),
            ("sasl.mechanism", "SCRAM-SHA-512", "needs SCRAM"),
            ("sasl.mechanism", "OAUTHBEARER", "needs OAUTHBEARER"),
            ("sasl.mechanism", "GSSAPI", "`gssapi` feature"),
            ("sasl.oauthbearer.method", "OIDC", "`oidc` feature"),
        ] {
            let error = check_build(key, value, &[]).unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
        }
        assert_eq!(check_build("sasl.mechanism", "PLAIN", &[]), Ok(()));
    }

    #[test]
    fn connection_property_that_cannot_be_applied_names_its_replacement() {
        for (key, value, expected) in [
            ("api.version.request", "false", "Kafka 2.1"),
            ("socket.max.fails", "3", "socket.timeout.ms"),
            ("plugin.library.paths", "absent", "`Builder::layer`"),
            #[cfg(feature = "tls")]
            ("ssl.ca.certificate.stores", "Root", "ssl.ca.location"),
            #[cfg(feature = "tls")]
            ("ssl.engine.location", "absent", "ssl.key.location"),
            #[cfg(feature = "tls")]
            ("ssl.providers", "default,legacy", "OPENSSL_CONF"),
        ] {
            let error = Config::check(&kafka().set(key, value), Budget::DEFAULT).err();
            let error = error.unwrap();
            assert_eq!(error.setting(), key);
            assert!(error.to_string().contains(expected), "{error}");
        }
        let defaults = (kafka().set("api.version.request", "1")).set("socket.max.fails", "1");
        assert!(Config::check(&defaults, Budget::DEFAULT).is_ok());
    }

    #[test]
    fn tls_is_accepted_exactly_when_it_is_built_in() {
        let error = Config::check(&kafka().tls(Tls::new()), Budget::DEFAULT).err();
        let named = error.map(|error| error.to_string().contains("`tls` feature"));
        assert_eq!(named, (!cfg!(feature = "tls")).then_some(true));
    }

    #[test]
    fn tls_and_sasl_combine_in_either_order_and_show_no_secret() {
        let (tls, sasl) = (
            Tls::new().key_password("hunter2"),
            Sasl::plain("ann", "hunter2"),
        );
        let one = kafka().tls(tls.clone()).sasl(sasl.clone());
        assert!(!format!("{one:?} {tls:?} {sasl:?}").contains("hunter2"));
        assert_eq!(one.properties["security.protocol"], "sasl_ssl");
        assert_eq!(one.properties, kafka().sasl(sasl).tls(tls).properties);
    }

    #[test]
    fn settings_that_could_not_work_or_would_be_ignored_are_refused() {
        let login = || kafka().sasl(Sasl::plain("ann", "hunter2"));
        let tls = |tls| kafka().tls(tls);
        let key = "-----BEGIN PRIVATE KEY----- hunter2";
        for (kafka, expected) in [
            (
                kafka().set("sasl.password", "hunter2"),
                "security.protocol: is not set",
            ),
            (
                kafka().set("security.protocol", "sasl_ssl"),
                "sasl.mechanism: is not set",
            ),
            (login().set("sasl.mechanism", "SCRAM"), "is not a mechanism"),
            (
                login().set("sasl.mechanism", "OAUTHBEARER"),
                "nothing supplies tokens",
            ),
            (
                login().set("sasl.password", ""),
                "sasl.password: is not set",
            ),
            (
                tls(Tls::new().ca_file("absent.pem")),
                "cannot read \"absent.pem\"",
            ),
            (
                tls(Tls::new().ca_file("Cargo.toml")),
                "is not PEM; export the certificates",
            ),
            (
                tls(Tls::new()).set("ssl.key.location", key),
                "holds PEM text",
            ),
            (
                tls(Tls::new()).set("ssl.key.pem", key),
                "ssl.certificate.location: is not set",
            ),
        ] {
            let security = Security {
                properties: &kafka.properties,
                token_callback: None,
            };
            let error = security.check().err().unwrap().to_string();
            assert!(
                error.contains(expected) && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}
