//! Order among calls that end as soon as they start, which a lane is given many of one key at a time.

use highmark::{Mode, Retry};

use crate::support::*;

const ORDERED: [Mode; 2] = [Mode::PartitionOrdered, Mode::KeyOrdered];

fn one_key() -> Rig {
    let rig = Rig::new(1);
    rig.send_keys(0, &"a".repeat(1_000));
    rig
}

#[tokio::test(start_paused = true)]
async fn nothing_passes_a_call_that_waits_and_all_before_it_is_committed() {
    for mode in ORDERED {
        let (rig, gate) = (one_key(), Gate::holding(|_, offset| offset == 700));
        let member = rig.start(rig.pool(&gate).mode(mode));
        settle().await;
        assert_eq!(rig.started(), Vec::from_iter(0..=700));
        assert_eq!((rig.committed(0), member.status().running), (Some(700), 1));
        gate.open();
        member.caught_up().await;
        assert_eq!(rig.started(), Vec::from_iter(0..1_000));
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_passes_a_call_that_fails_and_nothing_behind_it_uses_an_attempt() {
    for mode in ORDERED {
        let (rig, gate) = (one_key(), Gate::failing(|_, offset| offset == 700));
        let retry = Retry::new().backoff(secs(60), secs(60));
        let member = rig.start(rig.pool(&gate).mode(mode).retry(retry));
        settle().await;
        assert_eq!(rig.started(), Vec::from_iter(0..=700));
        gate.open();
        member.caught_up().await;
        assert_eq!(rig.succeeded(), Vec::from_iter(0..1_000));
        assert_eq!(member.status().retried, 1);
    }
}
