//! OAUTHBEARER, with tokens that expire while the pool runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use highmark::{Kafka, Sasl, Start, Token};
use highmark_tests::wait_until;

use crate::broker::{USER, at, token, trusting, unsigned};
use crate::refused::stops_with;
use crate::stage::{Stage, log, works};

const SHORT: Duration = Duration::from_secs(4);
const LONG: Duration = Duration::from_secs(3_600);

fn login(sasl: Sasl) -> Kafka {
    at("LOGIN").tls(trusting()).sasl(sasl)
}

#[test]
fn one_token_serves_every_client_and_comes_from_a_thread_of_its_own() -> Result<()> {
    let threads = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let seen = threads.clone();
    works(login(Sasl::oauth(move || {
        seen.lock()
            .push(std::thread::current().name().map(str::to_owned));
        async { Ok(token(LONG).extension("cluster", "one")) }
    })))?;
    assert_eq!(*threads.lock(), [Some("highmark-token".to_owned())]);
    wait_until("the thread to let go of the callback", || {
        Ok(Arc::strong_count(&threads) == 1)
    })
}

#[test]
fn unsecured_jwt_serves_every_client() -> Result<()> {
    let kafka = at("LOGIN")
        .tls(trusting())
        .set("security.protocol", "SASL_SSL")
        .set("sasl.mechanism", "OAUTHBEARER")
        .set("enable.sasl.oauthbearer.unsecure.jwt", "true");
    works(kafka.set(
        "sasl.oauthbearer.config",
        format!("principal={USER} scope=a,b"),
    ))
}

#[test]
fn every_client_outlives_its_first_tokens() -> Result<()> {
    let calls = Arc::new(AtomicU32::new(0));
    let counted = calls.clone();
    let stage = Stage::start(login(Sasl::oauth(move || {
        counted.fetch_add(1, SeqCst);
        async { Ok(token(SHORT)) }
    })))?;
    stage.exchange()?;
    // By the second call from now, each token that a client has had so far has expired.
    let enough = calls.load(SeqCst) + 2;
    wait_until("the tokens to expire", || Ok(calls.load(SeqCst) >= enough))?;
    stage.exchange()?;
    assert_eq!(stage.replay()?, 2);
    stage.stop().map(drop)
}

#[test]
fn a_start_at_a_time_is_looked_up_before_anything_is_polled() -> Result<()> {
    let kafka = login(Sasl::oauth(|| async { Ok(token(SHORT)) }));
    works(kafka.start_at(Start::Time(SystemTime::now() - LONG)))
}

#[test]
fn a_pool_that_has_joined_outlasts_an_outage_of_the_issuer() -> Result<()> {
    let down = Arc::new(AtomicBool::new(false));
    let is_down = down.clone();
    let stage = Stage::start(login(Sasl::oauth(move || {
        let token = (!is_down.load(SeqCst)).then(|| token(SHORT));
        async { Ok(token.ok_or("down for repairs")?) }
    })))?;
    stage.exchange()?;
    down.store(true, SeqCst);
    let says = |line: &str| line.contains("cannot log in") && line.contains("down for repairs");
    wait_until("the outage to be logged", || Ok(log().lines().any(says)))?;
    down.store(false, SeqCst);
    stage.exchange()?;
    stage.stop().map(drop)
}

#[test]
fn a_callback_that_never_succeeds_stops_the_pool_with_its_error() -> Result<()> {
    let kafka = login(Sasl::oauth(|| async { Err("no such client".into()) }));
    stops_with(kafka, "the token callback failed: no such client").map(drop)
}

#[test]
fn a_token_that_the_broker_refuses_is_named() -> Result<()> {
    let kafka = login(Sasl::oauth(|| async {
        let now = SystemTime::now();
        Ok(Token::new(unsigned(now - LONG), now + LONG))
    }));
    stops_with(kafka, "the broker refused the token").map(drop)
}
