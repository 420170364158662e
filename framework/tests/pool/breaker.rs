//! Outages and poison records, and how the circuit breaker tells them apart.

use std::collections::HashMap;

use highmark::testing::{Member, Message, until};
use highmark::{Breaker, Builder, HandlerExt, Mode, Retry};
use tokio::time::{Instant, sleep};

use crate::support::*;

/// Partitions whose records take turns among seven keys.
fn backlog(partitions: i32, records: usize) -> Rig {
    let rig = Rig::new(partitions);
    for partition in 0..partitions {
        rig.send_keys(partition, &"abcdefg".repeat(records / 7));
    }
    rig
}

/// A pool with five attempts, which a failure that counts would soon use up.
fn pool(rig: &Rig, gate: &Gate, mode: Mode) -> Builder {
    let builder = rig.pool(gate).retry(Retry::new().attempts(5));
    builder.mode(mode).dead_letter(DLQ)
}

fn is_open(member: &Member) -> bool {
    member
        .status()
        .topics
        .iter()
        .any(|topic| topic.breaker_open)
}

fn assert_key_order(rig: &Rig) {
    let mut last = HashMap::new();
    for record in rig.group.succeeded() {
        let key = (record.partition(), record.key().map(Vec::from));
        assert!(last.insert(key, record.offset()) < Some(record.offset()));
    }
}

/// The calls that start in the next `seconds`.
async fn calls_in(rig: &Rig, seconds: u64) -> usize {
    let before = rig.started().len();
    sleep(secs(seconds)).await;
    rig.started().len() - before
}

#[tokio::test(start_paused = true)]
async fn an_outage_costs_no_letter_no_order_and_few_calls_and_the_full_rate_returns() {
    for mode in MODES {
        let (rig, gate) = (backlog(32, 210), Gate::taking(millis(100)));
        let member = rig.start(pool(&rig, &gate, mode).concurrency(32));
        sleep(secs(2)).await;
        let normal = calls_in(&rig, 1).await;
        assert_eq!(normal, 320, "{mode:?}");

        gate.fail(|_, _| true);
        let during = calls_in(&rig, 60).await;
        assert!(during < normal * 60 / 100, "{mode:?}: {during} calls");
        assert!(is_open(&member));

        gate.open();
        sleep(secs(9)).await;
        assert_eq!(calls_in(&rig, 1).await, normal, "{mode:?}");
        member.caught_up().await;
        rig.assert_each_succeeded_once();
        assert_eq!(member.status().rebalances, 1);
        if matches!(mode, Mode::PartitionOrdered | Mode::KeyOrdered) {
            assert_key_order(&rig);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_with_few_partitions_and_keys_makes_letters_only_where_nothing_else_can_run() {
    for mode in MODES {
        for (partitions, keys) in [(1, "a"), (1, "ab"), (2, "a"), (5, "abc")] {
            let (rig, gate) = (Rig::new(partitions), Gate::taking(millis(10)));
            (0..partitions).for_each(|partition| rig.send_keys(partition, &keys.repeat(300)));
            let member = rig.start(pool(&rig, &gate, mode).concurrency(16));
            until(|| member.status().finished > 20).await;
            gate.fail(|_, _| true);
            sleep(secs(60)).await;
            gate.open();
            member.caught_up().await;
            // Where order lets at most three records run, they may be bad ones.
            let is_serial = match mode {
                Mode::PartitionOrdered => partitions <= 3,
                _ => mode == Mode::KeyOrdered && (partitions, keys) == (1, "a"),
            };
            let letters = if is_serial {
                4 - partitions as usize
            } else {
                0
            };
            assert_eq!(
                rig.group.dead_lettered().len(),
                letters,
                "{mode:?} {partitions} {keys}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_that_shows_as_timeouts_makes_no_letter() {
    let (rig, gate) = (backlog(8, 700), Gate::taking(millis(100)));
    let builder = pool(&rig, &gate, Mode::KeyOrdered).timeout(secs(2));
    let member = rig.start(builder);
    sleep(secs(1)).await;
    gate.hold(|_, _| true);
    sleep(secs(120)).await;
    assert!(is_open(&member));
    gate.open();
    member.caught_up().await;
    rig.assert_each_succeeded_once();
}

#[tokio::test(start_paused = true)]
async fn a_downstream_that_comes_and_goes_gets_no_letter_from_its_outages() {
    for mode in MODES {
        let (rig, gate) = (backlog(8, 1_400), Gate::taking(millis(20)));
        let member = rig.start(pool(&rig, &gate, mode).concurrency(8));
        for _ in 0..8 {
            gate.fail(|_, _| true);
            sleep(secs(20)).await;
            gate.open();
            sleep(secs(3)).await;
        }
        member.caught_up().await;
        assert!(rig.group.dead_lettered().is_empty(), "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_one_topic_does_not_slow_another() {
    let (rig, gate) = (backlog(8, 700), Gate::failing(|_, _| true));
    rig.cluster.create_topic("other", 1);
    let builder = pool(&rig, &gate, Mode::SharedPool).concurrency(10);
    let member = rig.start(builder.topic("other", Gate::taking(millis(10))));
    until(|| is_open(&member)).await;
    for _ in 0..1_000 {
        rig.cluster.send("other", Message::new("v"));
    }
    sleep(millis(1_100)).await;
    assert_eq!(member.status().finished, 1_000);
}

#[tokio::test(start_paused = true)]
async fn scattered_poison_records_become_letters_and_never_open_the_breaker() {
    for mode in MODES {
        let (rig, gate) = (backlog(8, 210), Gate::taking(millis(10)));
        gate.fail(|partition, offset| offset % 100 == 11 * i64::from(partition) + 15);
        let (member, start) = (rig.start(pool(&rig, &gate, mode)), Instant::now());
        member.caught_up().await;
        assert_eq!(rig.group.dead_lettered().len(), 16, "{mode:?}");
        assert_eq!(logged(&["breaker is open"]), [""; 0], "{mode:?}");
        assert!(
            start.elapsed() < secs(60),
            "{mode:?}: {:?}",
            start.elapsed()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn poison_at_the_head_of_every_partition_does_not_block_for_ever() {
    for partitions in [1, 4] {
        let (rig, gate) = (
            backlog(partitions, 70),
            Gate::failing(|_, offset| offset == 0),
        );
        let member = rig.start(pool(&rig, &gate, Mode::PartitionOrdered));
        let start = Instant::now();
        member.caught_up().await;
        assert_eq!(
            offsets(&rig.group.dead_lettered()),
            vec![0; partitions as usize]
        );
        assert!(start.elapsed() < secs(400), "{:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_of_poison_that_opens_the_breaker_is_probed_past() {
    // A channel's probes keep to its order, so they take the whole run one by one.
    for (mode, seconds) in [
        (Mode::KeyOrdered, 120),
        (Mode::SharedPool, 120),
        (MODES[3], 400),
    ] {
        let (rig, gate) = (Rig::filled(1, 1_000), Gate::taking(millis(10)));
        gate.fail(|_, offset| offset < 100);
        let member = rig.start(pool(&rig, &gate, mode).concurrency(16));
        let start = Instant::now();
        until(|| is_open(&member)).await;
        member.caught_up().await;
        assert_eq!(
            sorted(offsets(&rig.group.dead_lettered())),
            Vec::from_iter(0..100)
        );
        assert!(
            start.elapsed() < secs(seconds),
            "{mode:?}: {:?}",
            start.elapsed()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_breaker_an_outage_uses_up_attempts_until_the_flood_limit() {
    let (rig, gate) = (Rig::filled(1, 800), Gate::failing(|_, _| true));
    let builder = pool(&rig, &gate, Mode::SharedPool).breaker(Breaker::off());
    let member = rig.start(builder.retry(Retry::new().attempts(2)));
    sleep(secs(300)).await;
    assert!(!is_open(&member));
    assert_eq!(member.status().dead_lettered, 500);
    gate.open();
    member.control().resume(TOPIC).unwrap();
    member.caught_up().await;
    assert_eq!(rig.group.succeeded().len(), 300);
}

#[tokio::test(start_paused = true)]
async fn a_fallback_serves_in_order_while_the_breaker_is_open_and_only_then() {
    for mode in [Mode::PartitionOrdered, Mode::KeyOrdered] {
        let (rig, gate) = (backlog(8, 1_400), Gate::taking(millis(50)));
        let fallback = Gate::taking(millis(50));
        let builder = rig.builder(mode).concurrency(8).dead_letter(DLQ);
        let member = rig.start(builder.topic(TOPIC, gate.clone().fallback(fallback.clone())));
        sleep(secs(2)).await;
        assert_eq!(fallback.peak(), 0);

        gate.fail(|_, _| true);
        until(|| is_open(&member)).await;
        let before = member.status().finished;
        sleep(secs(20)).await;
        let degraded = member.status().finished - before;
        assert!(is_open(&member) && degraded > 2_800, "{mode:?}: {degraded}");

        gate.open();
        sleep(secs(10)).await;
        fallback.hold(|_, _| true);
        member.caught_up().await;
        rig.assert_each_succeeded_once();
        assert_key_order(&rig);
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_failed_just_before_an_outage_is_not_blamed_for_it() {
    for mode in MODES {
        let (rig, gate) = (backlog(4, 700), Gate::taking(millis(10)));
        gate.fail(|partition, offset| (partition, offset) == (0, 3));
        let builder = pool(&rig, &gate, mode).concurrency(8);
        let member = rig.start(builder);
        until(|| member.status().retried == 2).await;
        gate.fail(|_, _| true);
        sleep(secs(120)).await;
        gate.open();
        member.caught_up().await;
        assert!(rig.group.dead_lettered().is_empty(), "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn poison_that_comes_to_block_every_partition_in_turn_is_not_taken_for_an_outage() {
    let (rig, gate) = (backlog(2, 210), Gate::taking(millis(1)));
    gate.fail(|partition, offset| offset % 50 == 10 + 7 * i64::from(partition));
    let member = rig.start(pool(&rig, &gate, Mode::PartitionOrdered));
    // Well short of the letter period.
    sleep(secs(100)).await;
    assert_eq!(
        (member.status().finished, member.status().dead_lettered),
        (420, 8)
    );
}

#[tokio::test(start_paused = true)]
async fn probes_try_different_records() {
    let (rig, gate) = (Rig::filled(1, 1_000), Gate::failing(|_, _| true));
    let member = rig.start(pool(&rig, &gate, Mode::KeyOrdered).concurrency(8));
    until(|| is_open(&member)).await;
    let before = rig.started().len();
    sleep(secs(40)).await;
    let mut probed = sorted(rig.started().split_off(before));
    probed.dedup();
    assert!(probed.len() >= 10, "{probed:?}");
}

#[tokio::test(start_paused = true)]
async fn a_lone_poison_record_on_a_quiet_topic_becomes_a_letter_after_its_attempts() {
    for mode in MODES {
        let (rig, gate) = (Rig::filled(1, 1), Gate::failing(|_, _| true));
        rig.faults.gap(TOPIC, 0, 1);
        let _member = rig.start(pool(&rig, &gate, mode));
        settle().await;
        assert_eq!(rig.started(), [0; 5], "{mode:?}");
        assert_eq!(offsets(&rig.group.dead_lettered()), [0], "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_fallback_is_retried_with_exponential_backoff() {
    let (rig, gate) = (Rig::filled(1, 100), Gate::failing(|_, _| true));
    let builder = rig.builder(Mode::KeyOrdered).dead_letter(DLQ);
    let member = rig.start(builder.topic(TOPIC, gate.clone().fallback(gate.clone())));
    sleep(secs(60)).await;
    // The backoff has reached its cap, which is from 5 to 10 s with the jitter.
    let calls = calls_in(&rig, 60).await;
    assert!((600..=1_200).contains(&calls), "{calls}");
    gate.open();
    member.caught_up().await;
    rig.assert_each_succeeded_once();
}
