//! The broker, and the certificates and tokens that it takes. All are made afresh for each run.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use highmark::{Kafka, Tls, Token};
use highmark_tests::{Cluster, Options, Scratch, unique};

use crate::kerberos::{BROKER_PRINCIPAL, create_realm};

pub const USER: &str = "ann";
/// The only user that ACLs apply to. It has a PLAIN password.
pub const RESTRICTED_USER: &str = "bob";
/// Every password of these tests has this in it, so that one search finds a leak.
pub const SECRET: &str = "hunter2";

pub struct Broker {
    pub cluster: Cluster,
    pub files: Scratch,
}

pub fn broker() -> &'static Broker {
    static BROKER: LazyLock<Result<Broker>> = LazyLock::new(Broker::start);
    let broker = BROKER.as_ref();
    broker.unwrap_or_else(|error| panic!("there is no broker to test against: {error:#}"))
}

impl Broker {
    fn start() -> Result<Self> {
        // As in a user's program, highmark starts OpenSSL, before the launcher's own clients can.
        // A publisher does not connect until it is used.
        drop(Kafka::new("127.0.0.1:1", "none").publisher("none", highmark::Text)?);
        let files = Scratch::new("certificates")?;
        make_certificates(&files)?;
        create_realm(&files)?;
        let path = |name| files.path().join(name).display().to_string();
        let module =
            |name, options| format!("org.apache.kafka.common.security.{name} required {options};");
        let plain = module(
            "plain.PlainLoginModule",
            format!("user_{USER}=\"{SECRET}\" user_{RESTRICTED_USER}=\"{SECRET}\""),
        );
        let scram = module("scram.ScramLoginModule", String::new());
        // Kafka's own validator for tests, which checks a token's claims but expects no signature.
        let bearer = "unsecuredLoginStringClaim_sub=\"broker\"";
        let bearer = module("oauthbearer.OAuthBearerLoginModule", bearer.into());
        // As an acceptor only, the broker needs no KDC.
        let kerberos = format!(
            "com.sun.security.auth.module.Krb5LoginModule required isInitiator=false \
             useKeyTab=true storeKey=true keyTab=\"{}\" principal=\"{BROKER_PRINCIPAL}\";",
            path("broker.keytab")
        );
        let options = Options::new()
            .set(
                "authorizer.class.name",
                "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            )
            .set(
                "super.users",
                &format!("User:ANONYMOUS;User:{USER};User:CN=client"),
            )
            .set("ssl.keystore.type", "PEM")
            .set("ssl.keystore.location", &path("broker.both"))
            .set("ssl.truststore.type", "PEM")
            .set("ssl.truststore.location", &path("ca.pem"))
            .listener("TLS", "SSL")
            .listener("MUTUAL", "SSL")
            .set("listener.name.mutual.ssl.client.auth", "required")
            .listener("OPTIONAL", "SSL")
            .set("listener.name.optional.ssl.client.auth", "requested")
            .listener("MISNAMED", "SSL")
            .set(
                "listener.name.misnamed.ssl.keystore.location",
                &path("misnamed.both"),
            )
            .listener("LOGIN", "SASL_SSL")
            .set(
                "listener.name.login.sasl.enabled.mechanisms",
                "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            )
            .set("listener.name.login.plain.sasl.jaas.config", &plain)
            .set("listener.name.login.scram-sha-256.sasl.jaas.config", &scram)
            .set("listener.name.login.scram-sha-512.sasl.jaas.config", &scram)
            .set("listener.name.login.oauthbearer.sasl.jaas.config", &bearer)
            // With any limit, the broker ends a session when its token expires.
            .set("connections.max.reauth.ms", "3600000")
            .scram_user("SCRAM-SHA-256", USER, SECRET)
            .scram_user("SCRAM-SHA-512", USER, SECRET)
            .listener("BARE", "SASL_PLAINTEXT")
            .set("listener.name.bare.sasl.enabled.mechanisms", "PLAIN")
            .set("listener.name.bare.plain.sasl.jaas.config", &plain)
            .listener("EXPIRING", "SASL_PLAINTEXT")
            .set(
                "listener.name.expiring.sasl.enabled.mechanisms",
                "SCRAM-SHA-256",
            )
            .set(
                "listener.name.expiring.scram-sha-256.sasl.jaas.config",
                &scram,
            )
            .set(
                "listener.name.expiring.scram-sha-256.connections.max.reauth.ms",
                "2000",
            )
            .listener("KERBEROS", "SASL_PLAINTEXT")
            .set("listener.name.kerberos.sasl.enabled.mechanisms", "GSSAPI")
            .set("listener.name.kerberos.gssapi.sasl.jaas.config", &kerberos)
            .set_system_property("java.security.krb5.conf", &path("krb5.conf"))
            .set("sasl.kerberos.service.name", "kafka")
            .set("sasl.kerberos.principal.to.local.rules", "RULE:[1:$1]");
        let cluster = Cluster::start(options)?;
        Ok(Self { cluster, files })
    }
}

/// Settings for a new group that lead to one listener, with no security yet.
pub fn at(listener: &str) -> Kafka {
    Kafka::new(
        broker().cluster.listener(listener).unwrap(),
        unique("secure"),
    )
}

pub fn file(name: &str) -> PathBuf {
    broker().files.path().join(name)
}

pub fn text(name: &str) -> String {
    broker().files.read(name)
}

pub fn trusting() -> Tls {
    Tls::new().ca_file(file("ca.pem"))
}

/// A token that the broker takes for so long.
pub fn token(life: Duration) -> Token {
    let expires = SystemTime::now() + life;
    Token::new(unsigned(expires), expires)
}

pub fn unsigned(expires: SystemTime) -> String {
    let exp = expires.duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    let claims = format!(r#"{{"sub":"{USER}","exp":{exp:.3}}}"#);
    let [header, claims] =
        [r#"{"alg":"none"}"#, &claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
    format!("{header}.{claims}.")
}

pub fn run_command(command: &mut Command) -> Result<()> {
    let output = command.output();
    let output = output.with_context(|| format!("cannot run {command:?}; run tests/install"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?}: {errors}");
    Ok(())
}

fn make_certificates(files: &Scratch) -> Result<()> {
    let openssl = |arguments: String| {
        let arguments = arguments.split_whitespace();
        run_command(
            Command::new("openssl")
                .current_dir(files.path())
                .args(arguments),
        )
    };
    let issued = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
    for (name, how) in [
        ("ca", String::new()),
        ("stranger", String::new()),
        ("client", issued.into()),
        (
            "broker",
            format!("{issued} -addext subjectAltName=IP:127.0.0.1"),
        ),
        (
            "misnamed",
            format!("{issued} -addext subjectAltName=DNS:other.invalid"),
        ),
    ] {
        openssl(format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2 -subj /CN={name} \
             -keyout {name}.key -out {name}.pem {how}"
        ))?;
        let both = files.read(&format!("{name}.key")) + &files.read(&format!("{name}.pem"));
        std::fs::write(files.path().join(format!("{name}.both")), both)?;
    }
    let directory = files.path();
    std::fs::create_dir(directory.join("authorities"))?;
    std::fs::copy(
        directory.join("ca.pem"),
        directory.join("authorities/ca.pem"),
    )?;
    openssl("rehash authorities".into())?;
    std::fs::write(directory.join("revocations"), "")?;
    std::fs::write(directory.join("ca.conf"), "[test]\ndatabase = revocations")?;
    for action in [
        "-gencrl -out empty.crl",
        "-revoke broker.pem",
        "-gencrl -out broker.crl",
    ] {
        openssl(format!(
            "ca -config ca.conf -name test -cert ca.pem -keyfile ca.key -md sha256 -crldays 2 {action}"
        ))?;
    }
    openssl(format!(
        "pkcs8 -topk8 -in client.key -out client.locked -passout pass:{SECRET}"
    ))?;
    openssl(format!(
        "pkcs12 -export -in client.both -out client.p12 -passout pass:{SECRET}"
    ))
}
