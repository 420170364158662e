//! How a member finds its brokers, and what it keeps open and sends while it is idle.

use std::time::{Duration, Instant};

use anyhow::Result;
use highmark::{Bytes, Pool, Raw, Record, Start, handler_fn};
use highmark_tests::{Order, Proxy, RequestFilter, ResponseFault, wait_for, wait_until};
use kafka_protocol::messages::ApiKey;

use crate::stage::{Running, Stage, job};

/// Longer than the interval at which a member reads its lag.
const IDLE_PERIOD: Duration = Duration::from_secs(6);

#[test]
fn idle_member_has_five_connections_sends_no_list_offsets_and_closes_them_all() -> Result<()> {
    let (mut stage, proxy) = Stage::behind_proxy("idle", 4)?;
    let filter = RequestFilter::Api(ApiKey::ListOffsets);
    proxy.inject_fault(filter, ResponseFault::Delay(Duration::ZERO), usize::MAX);
    stage.send_to_each()?;
    // A start position adds the admin's requests, and another host name a bootstrap connection.
    stage.brokers = stage.brokers.replace("127.0.0.1", "localhost");
    let kafka = stage.kafka().start_at(Start::Offset(0));
    let handler = handler_fn(Raw, |_: Record<Bytes>| async { Ok(()) });
    let running = Running::start(Pool::builder(kafka).topic(&stage.topic, handler).build()?);
    stage.caught_up()?;

    let (mut request_count, mut counted_at) = (0, Instant::now());
    wait_until("a period without ListOffsets requests", || {
        if request_count != proxy.injected_fault_count() {
            (request_count, counted_at) = (proxy.injected_fault_count(), Instant::now());
        }
        Ok(counted_at.elapsed() > IDLE_PERIOD)
    })?;
    wait_until("at most five connections", || Ok(proxy.connections() <= 5))?;

    let _control = running.control.clone();
    running.stop()?;
    wait_for("the open connections", 0, || Ok(proxy.connections()))
}

#[test]
fn member_bootstraps_again_when_every_known_broker_is_gone() -> Result<()> {
    let (mut stage, old_broker) = Stage::behind_proxy("rebootstrap", 1)?;
    let new_broker = Proxy::start(stage.cluster)?;
    new_broker.cut();
    let servers = [old_broker.bootstrap(), new_broker.bootstrap()];
    stage.brokers = format!("PLAINTEXT://{}, {}", servers[0], servers[1]);
    let mut worker = stage.worker("-X reconnect.backoff.max.ms=500")?;
    stage.send_to_each()?;
    stage.caught_up()?;

    old_broker.cut();
    new_broker.restore();
    stage.send_to_each()?;
    stage.caught_up()?;
    worker.stop()?;
    stage.check([&worker], Order::Partition)?.exactly_once()
}

#[test]
fn blacklisted_topic_counts_as_missing() -> Result<()> {
    let mut stage = Stage::new("allowed", 1)?;
    let blacklisted = stage.admin.topic("blacklisted", 1)?;
    stage.cluster.writer()?.send(&blacklisted, [job(0)])?;
    stage.send_to_each()?;
    let flags = format!("--topic {blacklisted} -X topic.blacklist=^other$,^black.*-");
    let worker = stage.consume(&flags)?;
    let warning = format!("the topic {blacklisted:?} does not exist");
    assert!(worker.log().contains(&warning), "{}", worker.log());
    stage.check([&worker], Order::Partition)?.exactly_once()
}
