//! When hooks run, and that no hook can hang the group.

use std::sync::Arc;
use std::time::Duration;

use highmark::testing::until;
use highmark::{Hooks, Rebalance, ShutdownStep, async_trait};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::support::*;

/// Notes each call, and then takes its time or panics.
#[derive(Clone, Default)]
struct Diary {
    calls: Arc<Mutex<Vec<(String, Duration)>>>,
    delay: Duration,
    panics: bool,
}

impl Diary {
    fn slow(delay: Duration) -> Self {
        Self {
            delay,
            ..Self::default()
        }
    }

    fn calls(&self) -> Vec<String> {
        self.calls
            .lock()
            .iter()
            .map(|(call, _)| call.clone())
            .collect()
    }

    fn last(&self) -> String {
        self.calls().pop().unwrap_or_default()
    }

    async fn note(&self, call: String, elapsed: Duration) {
        self.calls.lock().push((call, elapsed));
        assert!(!self.panics, "a hook that panics");
        if !self.delay.is_zero() {
            sleep(self.delay).await;
        }
    }

    async fn moved(&self, hook: &str, rebalance: &Rebalance) {
        let call = format!("{hook} {:?}", rebalance.partitions);
        self.note(call, rebalance.elapsed).await;
    }
}

#[async_trait]
impl Hooks for Diary {
    async fn started(&self) {
        self.note("started".into(), Duration::ZERO).await;
    }

    async fn assigned(&self, rebalance: &Rebalance) {
        self.moved("assigned", rebalance).await;
    }

    async fn revoking(&self, rebalance: &Rebalance) {
        self.moved("revoking", rebalance).await;
    }

    async fn revoked(&self, rebalance: &Rebalance) {
        self.moved("revoked", rebalance).await;
    }

    async fn lost(&self, rebalance: &Rebalance) {
        self.moved("lost", rebalance).await;
    }

    async fn shutdown(&self, step: ShutdownStep, elapsed: Duration) {
        self.note(format!("{step:?}"), elapsed).await;
    }
}

#[tokio::test(start_paused = true)]
async fn hooks_follow_a_whole_life_in_order() {
    let (rig, diary) = (Rig::filled(2, 1), Diary::default());
    let member = rig.start(rig.pool(&Gate::new()).hooks(diary.clone()));
    settle().await;
    rig.faults.revoke(GROUP, TOPIC, 1);
    settle().await;
    member.lose_partitions();
    settle().await;
    let life = [
        "started",
        "assigned [t[0], t[1]]",
        "revoking [t[1]]",
        "revoked [t[1]]",
        "assigned [t[1]]",
        "lost [t[0], t[1]]",
        "assigned [t[0], t[1]]",
    ];
    assert_eq!(diary.calls(), life);
    member.stop().await.unwrap();
    let (moves, steps): (Vec<_>, Vec<_>) = (diary.calls().split_off(life.len()).into_iter())
        .partition(|call| call.starts_with("revok"));
    assert_eq!(steps, ["Draining", "Committing", "Leaving", "Stopped"]);
    assert_eq!(moves, ["revoking [t[0], t[1]]", "revoked [t[0], t[1]]"]);
}

#[tokio::test(start_paused = true)]
async fn no_record_starts_until_the_assigned_hook_returns() {
    let (rig, diary) = (Rig::filled(1, 1), Diary::slow(secs(1)));
    rig.start(rig.pool(&Gate::new()).hooks(diary))
        .caught_up()
        .await;
    assert!(rig.group.attempts()[0].started >= secs(2));
}

#[tokio::test(start_paused = true)]
async fn revoking_comes_after_the_drain_and_before_the_release_with_the_time_taken() {
    let (rig, gate) = (Rig::filled(1, 1), Gate::holding(|_, _| true));
    let diary = Diary::slow(secs(1));
    let member = rig.start(rig.pool(&gate).hooks(diary.clone()));
    gate.until_running(1).await;
    rig.group.rebalance();
    sleep(secs(3)).await;
    assert_eq!(diary.last(), "assigned [t[0]]");
    gate.open();
    sleep(millis(900)).await;
    assert_eq!(
        (&*diary.last(), member.partitions().len()),
        ("revoking [t[0]]", 0)
    );
    until(|| diary.last() == "revoked [t[0]]").await;
    assert_eq!((rig.committed(0), member.partitions().len()), (Some(1), 1));
    let times: Vec<_> = diary
        .calls
        .lock()
        .iter()
        .map(|(_, it)| it.as_secs())
        .collect();
    assert_eq!(times[2..], [3, 4]);
}

#[tokio::test(start_paused = true)]
async fn hooks_that_hang_or_panic_hold_up_neither_the_group_nor_shutdown() {
    let panicking = Diary {
        panics: true,
        ..Diary::default()
    };
    for diary in [Diary::slow(secs(1_000_000)), panicking] {
        let (rig, gate) = (Rig::filled(2, 200), Gate::taking(millis(100)));
        let builder = rig.pool(&gate).concurrency(1).hooks(diary.clone());
        let member = rig.start(builder.hook_timeout(secs(2)));
        settle().await;
        let guest = rig.start(rig.pool(&gate));
        sleep(secs(3)).await;
        assert_eq!(guest.partitions().len(), 1);
        member.caught_up().await;
        let start = Instant::now();
        assert!(member.stop().await.unwrap().committed);
        assert!(start.elapsed() <= secs(29));
        rig.assert_each_succeeded_once();
        assert_logged(&["hook"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hook_with_a_long_timeout_cannot_get_the_member_evicted_or_outlast_shutdown() {
    let (rig, gate) = (Rig::filled(1, 1), Gate::holding(|_, _| true));
    let builder = gate.pool(rig.kafka().max_poll_interval(secs(10)));
    let member = rig.start(builder.hooks(Diary::slow(secs(5))).hook_timeout(secs(6)));
    gate.until_running(1).await;
    rig.group.rebalance();
    sleep(millis(9_990)).await;
    assert_eq!(member.partitions().len(), 1);
    gate.until_running(1).await;
    let start = Instant::now();
    assert!(member.stop().await.unwrap().committed);
    assert!(start.elapsed() <= secs(8 + 4), "{:?}", start.elapsed());
}
