//! What is committed, and when.

use highmark::testing::faults::CommitFault;
use highmark::testing::journal::Fact;
use highmark::testing::{Member, until};
use highmark::{Mode, Start};
use tokio::time::sleep;

use crate::support::*;

fn commits(rig: &Rig) -> Vec<i64> {
    let facts = rig.cluster.journal().into_iter().map(|entry| entry.fact);
    let offsets = facts.filter_map(|fact| match fact {
        Fact::Committed { offset, .. } => Some(offset),
        _ => None,
    });
    offsets.collect()
}

#[tokio::test(start_paused = true)]
async fn the_commit_is_the_first_unfinished_offset() {
    for mode in MODES {
        let (rig, gate) = (
            Rig::filled(1, 104),
            Gate::holding(|_, offset| offset == 102),
        );
        let member = rig.start(rig.pool(&gate).mode(mode));
        settle().await;
        assert_eq!(rig.committed(0), Some(102));
        let status = &member.status().partitions[0];
        assert_eq!((status.highmark, status.committed), (Some(102), Some(102)));
        gate.open();
        rig.until_committed(0, 104).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_record_holds_the_commit_through_a_restart() {
    let rig = Rig::filled(1, 4);
    let member = rig.start(rig.pool(&Gate::failing(|_, offset| offset == 2)));
    sleep(secs(600)).await;
    member.stop().await.unwrap();
    assert_eq!(rig.committed(0), Some(2));
    assert_eq!(rig.finish().await, [2]);
}

#[tokio::test(start_paused = true)]
async fn gaps_of_any_size_are_passed_when_records_finish_in_reverse_across_a_restart() {
    let rig = Rig::new(1);
    rig.send_keys(0, "ab");
    rig.faults.gap(TOPIC, 0, 3);
    rig.send_keys(0, "cd");
    rig.faults.gap(TOPIC, 0, 3_000_000_000 - 7);
    rig.send_keys(0, "e");
    let gate = Gate::holding(|_, _| true);
    let member = rig.start(rig.pool(&gate));
    for below in [3_000_000_000, 6] {
        gate.hold(move |_, offset| offset < below);
        settle().await;
        assert_eq!(rig.committed(0), Some(0));
    }
    member.stop().await.unwrap();

    gate.hold(|_, offset| offset == 5);
    let _member = rig.start(rig.pool(&gate));
    rig.until_committed(0, 5).await;
    gate.open();
    rig.until_committed(0, 3_000_000_001).await;
    rig.assert_each_succeeded_once();
}

#[tokio::test(start_paused = true)]
async fn the_commit_reaches_the_end_of_a_log_that_ends_in_a_gap() {
    let rig = Rig::filled(1, 3);
    rig.faults.gap(TOPIC, 0, 2);
    let _member = rig.start(rig.pool(&Gate::new()));
    rig.until_committed(0, 5).await;
    rig.faults.gap(TOPIC, 0, 1);
    rig.until_committed(0, 6).await;
}

#[tokio::test(start_paused = true)]
async fn handing_over_again_and_again_with_no_traffic_never_moves_the_commit() {
    let (rig, gate) = (Rig::filled(1, 10), Gate::failing(|_, offset| offset == 4));
    let _member = rig.start(rig.pool(&gate));
    settle().await;
    let (earlier, metadata) = (commits(&rig).len(), rig.faults.metadata(GROUP, TOPIC, 0));
    rig.faults.latency(millis(2));
    for pause in 0..30 {
        rig.group.rebalance();
        sleep(millis(pause)).await;
    }
    settle().await;
    assert!(commits(&rig)[earlier..].iter().all(|&offset| offset == 4));
    assert_eq!(rig.faults.metadata(GROUP, TOPIC, 0), metadata);
    assert_eq!(rig.succeeded().len(), 9);
}

#[tokio::test(start_paused = true)]
async fn what_finishes_while_a_commit_is_in_flight_is_committed_with_no_more_traffic() {
    let (rig, gate) = (Rig::filled(1, 2), Gate::holding(|_, _| true));
    let _member = rig.start(rig.pool(&gate));
    settle().await;
    rig.faults.hold_commits(true);
    let earlier = rig.faults.counters().commits;
    gate.hold(|_, offset| offset == 1);
    until(|| rig.faults.counters().commits > earlier).await;
    gate.open();
    settle().await;
    rig.faults.hold_commits(false);
    sleep(secs(2)).await;
    assert_eq!(rig.committed(0), Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_failed_commit_is_made_again_with_no_more_traffic() {
    for fault in [
        CommitFault::Retry,
        CommitFault::Refused,
        CommitFault::AnswerLost,
    ] {
        let rig = Rig::new(1);
        let member = rig.start(rig.pool(&Gate::new()));
        settle().await;
        rig.faults.fail_commits(2, fault);
        rig.fill(0, 3);
        sleep(secs(15)).await;
        assert_eq!(rig.committed(0), Some(3), "{fault:?}");
        assert_eq!(member.status().partitions[0].committed, Some(3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_failed_is_never_sent_after_a_newer_one() {
    let rig = Rig::new(1);
    let member = rig.start(rig.pool(&Gate::new()));
    settle().await;
    rig.faults.fail_commits(1, CommitFault::Retry);
    let earlier = rig.faults.counters().commits;
    rig.fill(0, 10);
    until(|| rig.faults.counters().commits > earlier).await;
    rig.fill(0, 10);
    member.caught_up().await;
    rig.group.rebalance();
    settle().await;
    assert!(commits(&rig).is_sorted(), "{:?}", commits(&rig));
    assert_eq!(rig.committed(0), Some(20));
}

/// A pool has committed 20 after a stall, and the broker then stores a copy of the stalled commit of 10.
async fn overtaken_by_a_stalled_commit(rig: &Rig) -> Member {
    let member = rig.start(rig.pool(&Gate::new()));
    settle().await;
    rig.faults.hold_commits(true);
    rig.fill(0, 10);
    sleep(secs(3)).await;
    rig.fill(0, 10);
    rig.faults.hold_commits(false);
    until(|| member.status().partitions[0].committed == Some(20)).await;
    rig.faults.plant(GROUP, TOPIC, 0, 10, b"");
    member
}

#[tokio::test(start_paused = true)]
async fn a_stalled_commit_that_is_stored_after_a_newer_one_is_soon_overwritten() {
    let rig = Rig::new(1);
    let _member = overtaken_by_a_stalled_commit(&rig).await;
    sleep(secs(2)).await;
    assert_eq!(rig.committed(0), Some(20));
}

#[tokio::test(start_paused = true)]
async fn a_hand_over_soon_after_a_stalled_commit_does_not_trust_the_last_acknowledgement() {
    let rig = Rig::new(1);
    let member = overtaken_by_a_stalled_commit(&rig).await;
    assert!(member.stop().await.unwrap().committed);
    assert_eq!(rig.committed(0), Some(20));
}

#[tokio::test(start_paused = true)]
async fn a_hand_over_whose_commit_stalled_outwaits_older_copies_and_commits_again() {
    let rig = Rig::new(1);
    let member = rig.start(rig.pool(&Gate::new()));
    settle().await;
    rig.faults.hold_commits(true);
    rig.fill(0, 10);
    sleep(secs(3)).await;
    rig.fill(0, 10);
    settle().await;
    member.control().shutdown();
    sleep(secs(3)).await;
    rig.faults.hold_commits(false);
    rig.until_committed(0, 20).await;
    sleep(millis(300)).await;
    rig.faults.plant(GROUP, TOPIC, 0, 10, b"");
    assert!(member.stopped().await.unwrap().committed);
    assert_eq!(rig.committed(0), Some(20));
}

#[tokio::test(start_paused = true)]
async fn commits_follow_the_interval_and_not_the_traffic() {
    let rig = Rig::filled(1, 1_000);
    let builder = rig.pool(&Gate::taking(millis(10))).concurrency(1);
    rig.start(builder.commit_interval(secs(2)))
        .caught_up()
        .await;
    let commits = rig.faults.counters().commits;
    assert!((5..=8).contains(&commits), "{commits}");
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_ends_a_quiet_spell_is_committed_within_the_interval() {
    let (rig, gate) = (Rig::filled(1, 1), Gate::taking(secs(3)));
    gate.fail(|_, _| true);
    let retry = highmark::Retry::new()
        .backoff(secs(92), secs(92))
        .jitter(0.0);
    let _member = rig.start(rig.pool(&gate).retry(retry));
    settle().await;
    gate.open();
    // The second attempt ends at 98 s, well before the commit is renewed at 105 s.
    sleep(millis(94_100)).await;
    assert_eq!(rig.committed(0), Some(1));
}

#[tokio::test(start_paused = true)]
async fn starting_at_the_latest_loses_nothing_that_arrives_after_the_assignment() {
    let (rig, gate) = (Rig::filled(1, 3), Gate::holding(|_, _| true));
    let latest = || gate.pool(rig.kafka().start_at(Start::Latest));
    let member = rig.start(latest());
    until(|| {
        member
            .status()
            .partitions
            .iter()
            .any(|it| it.highmark.is_some())
    })
    .await;
    rig.fill(0, 5);
    gate.until_running(5).await;
    member.crash();
    gate.open();
    rig.start(latest()).caught_up().await;
    assert_eq!(sorted(rig.succeeded()), [3, 4, 5, 6, 7]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_pool_keeps_its_commit_and_checkpoint_from_expiring() {
    let rig = Rig::filled(1, 5);
    rig.faults.offset_retention(secs(60));
    let member = rig.start(rig.pool(&Gate::holding(|_, offset| offset == 2)));
    sleep(secs(3_600)).await;
    let successor = rig.start(rig.pool(&Gate::new()));
    member.crash();
    successor.caught_up().await;
    rig.assert_each_succeeded_once();
}

#[tokio::test(start_paused = true)]
async fn what_finishes_while_paused_is_committed() {
    let (rig, gate) = (Rig::filled(1, 3), Gate::holding(|_, _| true));
    let member = rig.start(rig.pool(&gate));
    gate.until_running(3).await;
    member.control().pause(TOPIC).unwrap();
    gate.open();
    sleep(secs(2)).await;
    assert_eq!(rig.committed(0), Some(3));
}

#[tokio::test(start_paused = true)]
async fn records_that_arrive_twice_run_once() {
    for mode in MODES {
        let (rig, gate) = (Rig::filled(1, 10), Gate::holding(|_, offset| offset == 7));
        let member = rig.start(rig.pool(&gate).mode(mode));
        settle().await;
        rig.faults.repeat(TOPIC, 0, 5);
        rig.fill(0, 3);
        settle().await;
        assert_eq!(rig.committed(0), Some(7));
        gate.open();
        member.caught_up().await;
        assert_eq!(sorted(rig.started()), Vec::from_iter(0..13));
        assert_eq!(member.status().buffered_records, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_lags_behind_retention_goes_on_at_the_earliest_record_and_says_so() {
    let rig = Rig::filled(1, 100);
    rig.faults.plant(GROUP, TOPIC, 0, 10, b"");
    rig.faults.delete_below(TOPIC, 0, 50);
    let builder = Gate::new().pool(rig.kafka().start_at(Start::Latest));
    rig.start(builder).caught_up().await;
    assert_eq!(sorted(rig.succeeded()), Vec::from_iter(50..100));
    assert_logged(&["t[0]", "10", "50"]);
}

#[tokio::test(start_paused = true)]
async fn records_already_fetched_still_run_when_retention_overtakes_the_fetch() {
    let (rig, gate) = (Rig::filled(1, 500), Gate::holding(|_, _| true));
    rig.faults.fetch_size(5);
    let builder = rig.pool(&gate).mode(Mode::PartitionOrdered);
    let member = rig.start(builder.buffer(40, 1 << 20));
    settle().await;
    rig.faults.delete_below(TOPIC, 0, 400);
    gate.open();
    member.caught_up().await;
    let succeeded = rig.succeeded();
    assert!(succeeded.is_sorted_by(|a, b| a < b), "{succeeded:?}");
    assert!(succeeded.starts_with(&[0, 1, 2]));
    assert!(succeeded.ends_with(&Vec::from_iter(400..500)));
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_cannot_be_read_is_reported_and_tried_again_at_a_calm_pace() {
    let rig = Rig::filled(2, 5);
    rig.faults.fail_fetches(TOPIC, 0, 10_000);
    let member = rig.start(rig.pool(&Gate::new()));
    sleep(secs(60)).await;
    assert_eq!((rig.committed(0), rig.committed(1)), (Some(0), Some(5)));
    assert_logged(&["t[0]", "a simulated fetch failure"]);
    rig.faults.fail_fetches(TOPIC, 0, 0);
    member.caught_up().await;
    rig.assert_each_succeeded_once();
}
