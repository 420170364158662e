//! A pool that cannot connect says why.

use anyhow::Result;
use highmark::{Error, Kafka, Pool, Record, Sasl, Start, Text, Tls, handler_fn};
use highmark_tests::wait_until;

use crate::broker::{SECRET, USER, at, broker, file, trusting};
use crate::stage::{Stage, finish, log};

const UNTRUSTED: &str = "cannot connect to Kafka with TLS: the broker's certificate is not trusted";
const UNKNOWN: &str = "cannot connect to Kafka with TLS: the broker wants a client certificate";
const WRONG: &str = "cannot log in to Kafka: the broker refused the credentials";

pub fn stops_with(kafka: Kafka, expected: &str) -> Result<Error> {
    let error = Stage::start(kafka)?.end()?.expect_err("the pool ran");
    assert!(error.to_string().contains(expected), "{error}");
    Ok(error)
}

pub fn get_build_error(kafka: Kafka) -> String {
    let handler = handler_fn(Text, |_: Record<String>| async {
        Ok::<_, highmark::Failure>(())
    });
    let result = Pool::builder(kafka).topic("orders", handler).build();
    let error = result.expect_err("the pool was built").to_string();
    assert!(!error.contains(SECRET), "{error}");
    error
}

#[test]
fn a_wrong_password_is_named_under_each_mechanism() -> Result<()> {
    for sasl in [Sasl::plain, Sasl::scram_sha_256, Sasl::scram_sha_512] {
        let kafka = at("LOGIN")
            .tls(trusting())
            .sasl(sasl(USER, format!("not-{SECRET}")));
        assert!(matches!(
            stops_with(kafka, WRONG)?,
            Error::Authentication(_)
        ));
    }
    Ok(())
}

#[test]
fn a_wrong_password_is_named_while_the_start_is_looked_up() -> Result<()> {
    let kafka = at("BARE").start_at(Start::Time(std::time::UNIX_EPOCH));
    stops_with(kafka.sasl(Sasl::plain(USER, "wrong")), WRONG).map(drop)
}

#[test]
fn a_mechanism_that_the_broker_lacks_is_named_with_those_it_has() -> Result<()> {
    let kafka = at("BARE").sasl(Sasl::scram_sha_256(USER, SECRET));
    let error = stops_with(kafka, "does not offer this sasl.mechanism")?;
    assert!(error.to_string().contains("mechanisms: PLAIN"), "{error}");
    Ok(())
}

#[test]
fn a_login_to_a_listener_without_sasl_is_named() -> Result<()> {
    let kafka = at("TLS").tls(trusting()).sasl(Sasl::plain(USER, SECRET));
    stops_with(kafka, "this listener does not use SASL").map(drop)
}

#[test]
fn a_certificate_from_an_unknown_authority_is_refused_by_default() -> Result<()> {
    for tls in [Tls::new(), Tls::new().ca_file(file("stranger.pem"))] {
        assert!(matches!(
            stops_with(at("TLS").tls(tls), UNTRUSTED)?,
            Error::Tls(_)
        ));
    }
    Ok(())
}

#[test]
fn a_certificate_for_another_host_is_refused_unless_that_check_is_turned_off() -> Result<()> {
    let kafka = at("MISNAMED").tls(trusting());
    stops_with(kafka.clone(), UNTRUSTED)?;
    let stage = Stage::start(kafka.set("ssl.endpoint.identification.algorithm", ""))?;
    stage.exchange()?;
    assert!(log().contains("another host can pose as a broker"));
    stage.stop().map(drop)
}

#[test]
fn a_missing_or_untrusted_client_certificate_is_named() -> Result<()> {
    let stranger = trusting().identity_files(file("stranger.pem"), file("stranger.key"));
    stops_with(at("MUTUAL").tls(trusting()), UNKNOWN)?;
    stops_with(at("MUTUAL").tls(stranger), UNKNOWN).map(drop)
}

#[test]
fn tls_property_that_openssl_rejects_fails_the_build() {
    let get_path = |name| file(name).display().to_string();
    let wrong_password = format!("not-{SECRET}");
    let tls = trusting().identity_files(file("client.pem"), file("client.locked"));
    let kafka = at("MUTUAL").tls(tls.key_password(SECRET));
    for (key, value, expected) in [
        ("ssl.key.password", &*wrong_password, "ssl.key.location"),
        ("ssl.key.password", "", "ssl.key.location"),
        (
            "ssl.key.location",
            &get_path("stranger.key"),
            "ssl.key.location",
        ),
        (
            "ssl.keystore.location",
            &get_path("client.p12"),
            "ssl.keystore.location",
        ),
        ("ssl.ca.pem", "text", "ssl.ca.pem"),
        ("ssl.crl.location", "absent.crl", "ssl.crl.location"),
        ("ssl.cipher.suites", "unknown", "ssl.cipher.suites"),
    ] {
        let error = get_build_error(kafka.clone().set(key, value));
        assert!(
            error.starts_with(&format!("{expected}: cannot be loaded")),
            "{error}"
        );
    }
}

#[test]
fn a_publisher_that_is_refused_says_why() -> Result<()> {
    let wrong = at("BARE")
        .sasl(Sasl::plain(USER, "wrong"))
        .set("delivery.timeout.ms", "3000");
    let stage = Stage::start_publishing(at("TLS").tls(trusting()), &wrong)?;
    stage.send()?;
    let says = |line: &str| line.contains(&stage.outputs) && line.contains(WRONG);
    wait_until("the attempt's failure to be logged", || {
        Ok(log().lines().any(says))
    })?;
    stage.control.shutdown_now();
    stage.stop().map(drop)
}

#[test]
fn a_protocol_that_is_not_the_listeners_is_logged() -> Result<()> {
    let plain = Kafka::new(broker().cluster.bootstrap(), "");
    for (kafka, hint) in [
        (at("TLS"), "may expect TLS"),
        (at("BARE"), "may expect a SASL login"),
        (plain.tls(trusting()), "may not use TLS"),
    ] {
        let stage = Stage::start(kafka)?;
        let says = |line: &str| line.contains("WARN") && line.contains(hint);
        wait_until(hint, || Ok(log().lines().any(says)))?;
        stage.stop()?;
    }
    Ok(())
}

#[test]
fn a_replay_that_is_refused_says_why() -> Result<()> {
    let revoked = at("TLS").set("ssl.crl.location", file("broker.crl").to_string_lossy());
    let login = || Sasl::scram_sha_256(USER, SECRET);
    for (kafka, expected) in [
        (at("TLS").tls(Tls::new()), UNTRUSTED),
        (at("MISNAMED").tls(trusting()), UNTRUSTED),
        (revoked.tls(trusting()), "certificate revoked"),
        (at("MUTUAL").tls(trusting()), UNKNOWN),
        (at("BARE").sasl(login()), "mechanisms: PLAIN"),
        (at("TLS").tls(trusting()).sasl(login()), "does not use SASL"),
        (at("BARE").sasl(Sasl::plain(USER, "wrong")), WRONG),
    ] {
        let error = finish(highmark::replay_dead_letters(kafka, "letters"))?.unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
    Ok(())
}
