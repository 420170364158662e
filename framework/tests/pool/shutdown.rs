//! Ending a pool: drain, commit, leave, all within a deadline.

use highmark::testing::{Outcome, until};
use highmark::{Error, Failure, Mode, Record, Retry, Text, handler_fn};
use tokio::time::{Instant, sleep};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn shutdown_finishes_what_runs_starts_nothing_more_commits_and_leaves() {
    for mode in MODES {
        let (rig, gate) = (Rig::filled(4, 1_000), Gate::taking(secs(1)));
        let member = rig.start(rig.pool(&gate).mode(mode).concurrency(4));
        sleep(millis(2_500)).await;
        let start = Instant::now();
        let report = member.stop().await.unwrap();
        assert!(start.elapsed() < millis(600), "{:?}", start.elapsed());
        assert_eq!(
            (report.finished, report.abandoned, report.committed),
            (12, 0, true)
        );
        assert_eq!((rig.started().len(), rig.group.members()), (12, 0));
        rig.finish().await;
        rig.assert_each_succeeded_once();
    }
}

#[tokio::test(start_paused = true)]
async fn a_drain_fetches_nothing_more_and_lets_another_member_join() {
    let (rig, gate) = (Rig::filled(2, 1), Gate::holding(|_, _| true));
    let member = rig.start(rig.pool(&gate));
    gate.until_running(2).await;
    member.control().shutdown();
    sleep(millis(1)).await;
    rig.fill(0, 100);
    settle().await;
    assert_eq!(rig.faults.counters().read_records, 2);
    let heir = rig.start(rig.pool(&Gate::new()));
    settle().await;
    gate.open();
    assert!(member.stopped().await.unwrap().committed);
    heir.caught_up().await;
    rig.assert_each_succeeded_once();
}

#[tokio::test(start_paused = true)]
async fn shutdown_waits_for_a_dead_letter_that_is_on_its_way() {
    let rig = Rig::filled(1, 1);
    rig.faults.delay_writes(DLQ, secs(10));
    let builder = rig.pool(&Gate::failing(|_, _| true)).dead_letter(DLQ);
    let member = rig.start(builder.retry(Retry::new().attempts(1)));
    settle().await;
    let report = member.stop().await.unwrap();
    assert_eq!((report.dead_lettered, rig.committed(0)), (1, Some(1)));
}

#[tokio::test(start_paused = true)]
async fn what_outlasts_the_deadline_is_cancelled_and_neither_committed_nor_dead_lettered() {
    let (rig, gate) = (Rig::filled(1, 5), Gate::holding(|_, offset| offset == 2));
    let builder = rig.pool(&gate).retry(Retry::new().attempts(1));
    let member = rig.start(builder.dead_letter(DLQ));
    settle().await;
    let start = Instant::now();
    let report = member.stop().await.unwrap();
    assert!((secs(25)..secs(26)).contains(&start.elapsed()));
    assert_eq!(
        (report.finished, report.abandoned, report.committed),
        (4, 1, true)
    );
    assert_eq!((gate.running(), rig.committed(0)), (0, Some(2)));
    assert_eq!(rig.group.attempts()[2].outcome, Some(Outcome::Cancelled));
    assert!(rig.cluster.records(DLQ).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_second_signal_cuts_the_drain_short_and_still_commits() {
    let (rig, gate) = (Rig::filled(1, 3), Gate::holding(|_, _| true));
    let member = rig.start(rig.pool(&gate).commit_interval(secs(10)));
    gate.until_running(3).await;
    let start = Instant::now();
    member.control().shutdown();
    gate.hold(|_, offset| offset == 1);
    sleep(millis(50)).await;
    member.control().shutdown_now();
    let report = member.stopped().await.unwrap();
    assert!(start.elapsed() < millis(100));
    assert_eq!(
        (report.finished, report.abandoned, report.committed),
        (2, 1, true)
    );
    assert_eq!(rig.finish().await, [1]);
}

#[tokio::test(start_paused = true)]
async fn shutdown_keeps_its_deadline_with_the_broker_down_and_says_that_it_could_not_commit() {
    for silent in [false, true] {
        let (rig, gate) = (Rig::filled(1, 3), Gate::holding(|_, _| true));
        let member = rig.start(rig.pool(&gate));
        settle().await;
        rig.faults.cut(member.id(), true);
        rig.faults.hold_commits(silent);
        gate.hold(|_, offset| offset == 2);
        let start = Instant::now();
        let report = member.stop().await.unwrap();
        assert!(start.elapsed() <= secs(29), "{:?}", start.elapsed());
        assert_eq!((report.finished, report.committed), (2, false));
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_works_at_any_moment_of_joining_and_handing_over() {
    for moment in 0..25 {
        let (rig, gate) = (Rig::filled(2, 20), Gate::taking(millis(4)));
        rig.faults.latency(millis(3));
        let member = rig.start(rig.pool(&gate).concurrency(2));
        let control = member.control().clone();
        let stop = async {
            if moment > 0 {
                sleep(millis(moment)).await;
            }
            control.shutdown();
        };
        let rebalance = async {
            sleep(millis(12)).await;
            rig.group.rebalance();
        };
        let start = Instant::now();
        tokio::join!(stop, rebalance);
        assert!(member.stopped().await.unwrap().committed, "{moment}");
        assert!(start.elapsed() < secs(1), "{moment}");
        assert_eq!(rig.group.members(), 0);
        rig.finish().await;
        rig.assert_each_succeeded_once();
    }
}

#[tokio::test(start_paused = true)]
async fn a_future_ends_the_run() {
    let rig = Rig::filled(1, 100);
    let pool = rig
        .pool(&Gate::taking(secs(1)))
        .concurrency(1)
        .build()
        .unwrap();
    let report = pool.run_until(sleep(millis(2_500))).await.unwrap();
    assert_eq!((report.finished, rig.committed(0)), (3, Some(3)));
}

#[tokio::test(start_paused = true)]
async fn dropping_the_future_ends_every_task_and_the_client() {
    let (rig, gate) = (Rig::filled(1, 3), Gate::holding(|_, offset| offset == 1));
    let pool = rig.pool(&gate).build().unwrap();
    tokio::time::timeout(secs(5), pool.run()).await.unwrap_err();
    sleep(secs(1)).await;
    let tasks = tokio::runtime::Handle::current()
        .metrics()
        .num_alive_tasks();
    assert_eq!(
        (tasks, gate.running(), rig.faults.counters().clients),
        (0, 0, 0)
    );
    assert_eq!(rig.finish().await, [1]);
}

#[tokio::test(start_paused = true)]
async fn a_fatal_failure_drains_the_others_and_leaves_its_record_unfinished() {
    let rig = Rig::filled(1, 3);
    let handler = handler_fn(Text, |record: Record<String>| async move {
        sleep(secs(record.offset() as u64 + 1)).await;
        match record.offset() {
            1 => Err(Failure::fatal("the schema has changed")),
            _ => Ok(()),
        }
    });
    let member = rig.start(rig.builder(Mode::KeyOrdered).topic(TOPIC, handler));
    until(|| member.has_stopped()).await;
    let error = member.stopped().await.unwrap_err();
    assert!(matches!(error, Error::Fatal { offset: 1, .. }), "{error}");
    assert_eq!(rig.finish().await, [1]);
}
