//! A pool that is given only a ceiling, in front of a downstream whose capacity changes.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use highmark::{Bytes, Codec, Failure, Handler, Mode, Raw, Record};
use tokio::time::{Instant, sleep, sleep_until};

use crate::support::*;

const LATENCY: Duration = millis(200);

/// Serves as many calls at once as it has servers.
#[derive(Clone, Default)]
struct Downstream {
    /// Whether a call that finds no free server fails, instead of waiting.
    rejects: bool,
    /// When each server is next free.
    servers: Arc<Mutex<Vec<Instant>>>,
    /// How long each success took.
    served: Arc<Mutex<Vec<Duration>>>,
}

impl Handler for Downstream {
    type Value = Option<Bytes>;

    fn codec(&self) -> impl Codec<Option<Bytes>> {
        Raw
    }

    async fn handle(&self, _: Record<Option<Bytes>>) -> Result<(), Failure> {
        let now = Instant::now();
        let end = {
            let mut servers = self.servers.lock().unwrap();
            let free = servers.iter_mut().min().unwrap();
            (!self.rejects || *free <= now).then(|| {
                *free = now.max(*free) + LATENCY;
                *free
            })
        };
        sleep_until(end.unwrap_or(now + millis(2))).await;
        self.served.lock().unwrap().push(end.ok_or("busy")? - now);
        Ok(())
    }
}

async fn assert_follows(mode: Mode, rejects: bool) {
    let rig = Rig::filled(200, 100);
    let downstream = Downstream {
        rejects,
        ..Downstream::default()
    };
    let builder = rig
        .builder(mode)
        .adaptive_concurrency(5_000)
        .dead_letter(DLQ);
    let member = rig.start(builder.topic(TOPIC, downstream.clone()));
    for capacity in [50, 12, 100] {
        downstream
            .servers
            .lock()
            .unwrap()
            .resize(capacity, Instant::now());
        sleep(LATENCY * 60).await;
        downstream.served.lock().unwrap().clear();
        sleep(LATENCY * 50).await;
        let served = downstream.served.lock().unwrap();
        let share = served.len() as f64 / (50 * capacity) as f64;
        let latency = served.iter().sum::<Duration>() / served.len().max(1) as u32;
        assert!(
            share >= 0.85 && latency < LATENCY * 2,
            "{mode:?} at {capacity}: {share} of it, in {latency:?}"
        );
    }
    assert_eq!(member.status().dead_lettered, 0, "{mode:?}");
}

#[tokio::test(start_paused = true)]
async fn every_mode_follows_a_downstream_that_queues() {
    for mode in MODES {
        assert_follows(mode, false).await;
    }
}

#[tokio::test(start_paused = true)]
async fn every_mode_follows_a_downstream_that_rejects_and_makes_no_letter() {
    for mode in MODES {
        assert_follows(mode, true).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_ceiling_is_reached_is_never_passed_and_can_be_changed() {
    let (rig, gate) = (Rig::filled(1, 10_000), Gate::taking(millis(100)));
    let member = rig.start(rig.pool(&gate).adaptive_concurrency(100));
    sleep(secs(3)).await;
    assert_eq!(gate.peak(), 100);
    member.control().set_concurrency(150).unwrap();
    member.caught_up().await;
    assert_eq!(gate.peak(), 150);
}

#[tokio::test(start_paused = true)]
async fn the_full_rate_is_back_soon_after_an_outage() {
    let (rig, gate) = (Rig::filled(1, 30_000), Gate::taking(millis(100)));
    let member = rig.start(rig.pool(&gate).adaptive_concurrency(200).dead_letter(DLQ));
    sleep(secs(3)).await;
    gate.fail(|_, _| true);
    sleep(secs(60)).await;
    gate.open();
    sleep(secs(8)).await;
    let before = member.status().finished;
    sleep(secs(2)).await;
    let status = member.status();
    assert!(
        status.finished - before >= 3_400,
        "{}",
        status.finished - before
    );
    assert_eq!(status.dead_lettered, 0);
}
