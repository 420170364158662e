//! Partitions that are revoked or lost while work is under way.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use highmark::testing::faults::CommitFault;
use highmark::testing::journal::Fact;
use highmark::testing::{Member, Outcome, until};
use highmark::{Batch, Batching, Failure, Mode, Record, Retry, Text, TopicOptions};
use highmark::{batch_handler_fn, handler_fn};
use tokio::time::{Instant, sleep};

use crate::support::*;

fn releases(rig: &Rig) -> usize {
    let journal = rig.cluster.journal();
    let is_release = |fact: &Fact| matches!(fact, Fact::Released(_));
    journal.iter().filter(|it| is_release(&it.fact)).count()
}

fn has(member: &Member, partitions: usize) -> bool {
    member.partitions().len() == partitions
}

#[tokio::test(start_paused = true)]
async fn partitions_that_stay_keep_running_and_committing_while_another_drains() {
    let (rig, gate) = (Rig::filled(2, 1_000), Gate::taking(millis(20)));
    gate.hold(|partition, offset| (partition, offset) == (1, 3));
    let pool = || rig.pool(&gate).mode(Mode::PartitionOrdered);
    let first = rig.start(pool());
    sleep(secs(1)).await;
    let second = rig.start(pool());
    sleep(secs(10)).await;
    assert!(has(&second, 0) && first.status().partitions[1].draining);
    assert!(rig.committed(0) > Some(450), "{:?}", rig.committed(0));
    gate.open();
    until(|| has(&second, 1)).await;
    assert_eq!(rig.committed(1), Some(4));
    second.caught_up().await;
    rig.assert_each_succeeded_once();
}

#[tokio::test(start_paused = true)]
async fn a_rolling_restart_repeats_nothing_under_any_protocol_or_mode() {
    for (protocol, mode) in PROTOCOLS
        .into_iter()
        .flat_map(|it| MODES.map(|mode| (it, mode)))
    {
        let (rig, gate) = (Rig::new(6), Gate::taking(millis(30)));
        rig.faults.latency(millis(3));
        (0..6).for_each(|partition| rig.send_keys(partition, &"aabcade-".repeat(25)));
        let kafka = rig.kafka().protocol(protocol);
        let start = || rig.start(gate.pool(kafka.clone()).mode(mode).concurrency(3));
        let mut members = vec![start(), start(), start()];
        for _ in 0..6 {
            sleep(millis(410)).await;
            let report = members.remove(0).stop().await.unwrap();
            assert!(report.committed && report.abandoned == 0, "{report:?}");
            members.push(start());
        }
        assert!(rig.succeeded().len() < 1_200);
        members[0].caught_up().await;
        rig.assert_each_succeeded_once();
    }
}

#[tokio::test(start_paused = true)]
async fn a_hand_over_does_not_wait_for_records_that_are_not_running() {
    let (rig, gate) = (Rig::new(2), Gate::failing(|_, _| true));
    rig.send_keys(0, "aaa");
    let retry = Retry::new().backoff(secs(600), secs(600));
    let _member = rig.start(rig.pool(&gate).retry(retry));
    settle().await;
    rig.group.rebalance();
    sleep(millis(10)).await;
    assert_eq!(releases(&rig), 1);
}

#[tokio::test(start_paused = true)]
async fn stuck_partitions_share_one_deadline() {
    let (rig, gate) = (Rig::filled(50, 1), Gate::holding(|_, _| true));
    let member = rig.start(rig.pool(&gate).drain_deadline(secs(10)));
    gate.until_running(50).await;
    let start = Instant::now();
    rig.group.rebalance();
    until(|| releases(&rig) == 1).await;
    assert!((secs(10)..secs(11)).contains(&start.elapsed()));
    gate.open();
    member.caught_up().await;
    assert_eq!(member.stop().await.unwrap().abandoned, 50);
    rig.assert_each_succeeded_once();
}

#[tokio::test(start_paused = true)]
async fn the_default_deadline_keeps_a_stuck_member_in_its_group() {
    let (rig, gate) = (Rig::filled(1, 1), Gate::holding(|_, _| true));
    let _member = rig.start(gate.pool(rig.kafka().max_poll_interval(secs(10))));
    gate.until_running(1).await;
    rig.faults.hold_commits(true);
    rig.group.rebalance();
    sleep(millis(9_990)).await;
    assert_eq!(releases(&rig), 1);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_a_hand_over_cancels_is_no_failure() {
    let (rig, gate) = (Rig::filled(1, 1), Gate::holding(|_, _| true));
    let builder = rig.pool(&gate).retry(Retry::new().attempts(1));
    let member = rig.start(builder.dead_letter(DLQ).drain_deadline(secs(1)));
    gate.until_running(1).await;
    rig.group.rebalance();
    settle().await;
    assert_eq!(rig.committed(0), Some(0));
    gate.open();
    member.caught_up().await;
    let attempts = rig.group.attempts().into_iter();
    let attempts: Vec<_> = attempts
        .map(|it| (it.number, it.outcome.unwrap()))
        .collect();
    assert_eq!(attempts, [(1, Outcome::Cancelled), (1, Outcome::Succeeded)]);
    assert!(rig.cluster.records(DLQ).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_gives_up_for_a_drain_speeds_it_and_makes_no_dead_letter() {
    let rig = Rig::filled(1, 1);
    let handler = handler_fn(Text, |record: Record<String>| async move {
        record.draining().await;
        assert!(record.is_draining());
        Err(Failure::retry("leaving"))
    });
    let builder = rig.builder(Mode::KeyOrdered).topic(TOPIC, handler);
    let _member = rig.start(builder.retry(Retry::new().attempts(1)).dead_letter(DLQ));
    settle().await;
    rig.group.rebalance();
    sleep(millis(10)).await;
    assert_eq!((releases(&rig), rig.committed(0)), (1, Some(0)));
    assert!(rig.cluster.records(DLQ).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_comes_and_goes_at_any_moment_loses_nothing() {
    let rig = Rig::filled(2, 1_500);
    rig.faults.fetch_size(7);
    rig.faults.latency(millis(2));
    let member = rig.start(rig.pool(&Gate::taking(millis(3))).concurrency(4));
    for round in 0..150 {
        sleep(millis(round % 13)).await;
        rig.faults.revoke(GROUP, TOPIC, round as i32 % 2);
    }
    member.caught_up().await;
    rig.assert_each_succeeded_once();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn a_key_that_comes_back_waits_until_its_old_attempt_has_really_ended() {
    let (rig, gate) = (Rig::new(1), Gate::new());
    rig.send_keys(0, "k");
    let blocked = Arc::new(AtomicBool::new(true));
    let (counter, flag) = (gate.clone(), blocked.clone());
    let handler = handler_fn(Text, move |_: Record<String>| {
        let (counter, flag) = (counter.clone(), flag.clone());
        async move {
            let _call = counter.enter();
            // Nothing can cancel this. It ends by the flag, or when a failed test drops its own handle.
            tokio::task::block_in_place(|| {
                while flag.load(SeqCst) && Arc::strong_count(&flag) > 2 {
                    std::thread::sleep(millis(1));
                }
            });
            Ok(())
        }
    });
    let member = rig.start(rig.builder(Mode::KeyOrdered).topic(TOPIC, handler));
    gate.until_running(1).await;
    member.lose_partitions();
    until(|| rig.faults.counters().read_records == 2).await;
    // A commit of the new assignment shows that the pool has had its turn at the record.
    let commits = rig.faults.counters().commits;
    rig.send_keys(0, "k");
    rig.cluster.add_partitions(TOPIC, 1);
    until(|| rig.faults.counters().commits > commits).await;
    blocked.store(false, SeqCst);
    member.caught_up().await;
    assert_eq!(gate.peak(), 1);
}

#[tokio::test(start_paused = true)]
async fn after_many_rebalances_every_count_is_back_at_zero() {
    for mode in [Mode::KeyOrdered, Mode::BoundedChannel { capacity: 10 }] {
        let (rig, gate) = (
            Rig::filled(2, 60),
            Gate::holding(|_, offset| offset % 7 == 3),
        );
        gate.fail(|_, offset| offset % 7 == 1);
        rig.cluster.create_topic("batched", 1);
        let batches = batch_handler_fn(Text, |_: Batch<String>| async { Ok(()) });
        let options = TopicOptions::new().batching(Batching::new(5, secs(1)));
        let builder = rig.pool(&gate).topic_with("batched", batches, options);
        let builder = builder.mode(mode).concurrency(4).buffer(40, 1 << 20);
        let member = rig.start(builder.drain_deadline(millis(20)));
        for round in 0..100 {
            rig.cluster.send("batched", "v");
            sleep(millis(round % 40)).await;
            match round % 5 {
                0 => member.lose_partitions(),
                _ => rig.group.rebalance(),
            }
        }
        gate.open();
        member.caught_up().await;
        let status = member.status();
        assert_eq!(
            (
                status.running,
                status.buffered_records,
                status.buffered_bytes
            ),
            (0, 0, 0)
        );
        gate.hold(|_, _| true);
        rig.fill(0, 10);
        gate.until_running(4).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_owner_never_moves_the_commit_back() {
    for evicted in [false, true] {
        let (rig, old) = (Rig::new(2), Gate::holding(|_, offset| offset >= 5));
        rig.fill(1, 50);
        let first = rig.start(rig.pool(&old).drain_deadline(secs(1)));
        rig.until_committed(1, 5).await;
        rig.faults.cut(first.id(), evicted);
        let _second = rig.start(rig.pool(&Gate::new()));
        rig.until_committed(1, 50).await;
        old.hold(|_, offset| offset >= 8);
        rig.faults.cut(first.id(), false);
        for _ in 0..600 {
            sleep(millis(100)).await;
            assert_eq!(rig.committed(1), Some(50));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_partition_is_cancelled_at_once_and_not_committed() {
    let (rig, gate) = (Rig::filled(1, 3), Gate::holding(|_, _| true));
    let member = rig.start(rig.pool(&gate).commit_interval(secs(10)));
    settle().await;
    gate.hold(|_, offset| offset == 2);
    gate.until_running(1).await;
    gate.hold(|_, _| true);
    member.lose_partitions();
    sleep(millis(10)).await;
    assert_eq!(rig.group.attempts()[2].outcome, Some(Outcome::Cancelled));
    assert_eq!((rig.committed(0), gate.running()), (Some(0), 3));
}

#[tokio::test(start_paused = true)]
async fn a_loss_in_the_middle_of_a_hand_over_leaves_the_member_sound() {
    let (rig, gate) = (Rig::filled(2, 3), Gate::holding(|_, _| true));
    let member = rig.start(rig.pool(&gate));
    gate.until_running(6).await;
    rig.faults.revoke(GROUP, TOPIC, 0);
    settle().await;
    member.lose_partitions();
    settle().await;
    gate.open();
    rig.group.rebalance();
    member.caught_up().await;
    assert_eq!(releases(&rig), 1);
    rig.assert_each_succeeded_once();
}

#[tokio::test(start_paused = true)]
async fn commits_that_fail_during_rebalances_are_retried_and_nothing_repeats() {
    let (rig, gate) = (Rig::filled(4, 500), Gate::taking(millis(20)));
    rig.faults.latency(millis(4));
    let start = || rig.start(rig.pool(&gate).concurrency(2).commit_interval(millis(10)));
    let member = start();
    for _ in 0..8 {
        rig.faults.fail_commits(3, CommitFault::Retry);
        let guest = start();
        sleep(millis(700)).await;
        rig.faults.fail_commits(3, CommitFault::Retry);
        assert!(guest.stop().await.unwrap().committed);
    }
    member.caught_up().await;
    rig.assert_each_succeeded_once();
    let journal = rig.cluster.journal();
    assert!(!journal.iter().any(|it| matches!(it.fact, Fact::Lost)));
}

async fn hands_over_with_work_in_flight() {
    let (rig, gate) = (Rig::filled(2, 2), Gate::holding(|_, _| true));
    let pool = || rig.pool(&gate).commit_interval(millis(10));
    let first = rig.start(pool());
    gate.until_running(4).await;
    let second = rig.start(pool());
    until(|| first.status().partitions.iter().any(|it| it.draining)).await;
    gate.open();
    second.caught_up().await;
    rig.assert_each_succeeded_once();
}

#[tokio::test]
async fn a_hand_over_completes_on_a_current_thread_runtime() {
    hands_over_with_work_in_flight().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_hand_over_completes_on_a_single_worker() {
    hands_over_with_work_in_flight().await;
}
