//! SASL sessions that expire (`connections.max.reauth.ms`).

use anyhow::Result;
use highmark::Sasl;
use highmark_tests::wait_until;

use crate::broker::{SECRET, USER, at, broker};
use crate::stage::{Stage, log};

#[test]
fn connection_reauthenticates_after_a_long_poll_that_outlasts_its_session() -> Result<()> {
    // A session lasts 2 s.
    let kafka = at("EXPIRING").set("fetch.wait.max.ms", "3000");
    let stage = Stage::start(kafka.sasl(Sasl::scram_sha_256(USER, SECRET)))?;
    stage.exchange()?;
    let address = broker().cluster.listener("EXPIRING")?;
    let expected = format!("renewed the SASL session with {address} before a Fetch request");
    let count_renewals = || log().matches(&expected).count();
    let initial_count = count_renewals();
    wait_until("a renewal", || Ok(count_renewals() > initial_count))?;
    stage.exchange()?;
    stage.stop().map(drop)
}
