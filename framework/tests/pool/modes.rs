//! What runs together in each mode, and in which order.

use highmark::testing::{Message, until};
use highmark::{Mode, Record, Retry, Text, handler_fn};
use tokio::time::{Instant, sleep};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn every_mode_handles_each_record_once_and_commits_the_end() {
    for mode in MODES {
        let rig = Rig::filled(3, 400);
        let member = rig.start(rig.pool(&Gate::taking(millis(3))).mode(mode));
        member.caught_up().await;
        rig.assert_each_succeeded_once();
        assert_eq!([0, 1, 2].map(|p| rig.committed(p)), [Some(400); 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn no_mode_passes_its_concurrency_and_each_reaches_it() {
    for mode in MODES {
        let (rig, gate) = (Rig::filled(8, 50), Gate::taking(millis(10)));
        let member = rig.start(rig.pool(&gate).mode(mode).concurrency(5));
        member.caught_up().await;
        assert_eq!(gate.peak(), 5, "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_one_record_of_each_partition_runs_in_order() {
    let (rig, gate) = (Rig::filled(3, 20), Gate::taking(millis(10)));
    let builder = highmark::Pool::builder(rig.kafka()).topic(TOPIC, gate.clone());
    rig.start(builder).caught_up().await;
    assert_eq!(gate.peak(), 3);
    for partition in 0..3 {
        let mut records = rig.group.succeeded();
        records.retain(|record| record.partition() == partition);
        assert_eq!(offsets(&records), Vec::from_iter(0..20));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_key_holds_back_only_itself() {
    let (rig, gate) = (Rig::new(1), Gate::holding(|_, offset| offset == 0));
    rig.send_keys(0, "abacab");
    let member = rig.start(rig.pool(&gate));
    settle().await;
    assert_eq!(sorted(rig.succeeded()), [1, 3, 5]);
    gate.open();
    member.caught_up().await;
    assert_eq!(rig.succeeded()[3..], [0, 2, 4]);
}

#[tokio::test(start_paused = true)]
async fn null_keys_run_together_and_equal_bytes_do_not() {
    let (rig, gate) = (Rig::new(1), Gate::holding(|_, _| true));
    rig.send_keys(0, "---");
    for key in [&b""[..], b"", b"\xff\x00", b"\xff\x00", b"\xfe\x00"] {
        rig.cluster.send(TOPIC, Message::new("v").key(key));
    }
    let _member = rig.start(rig.pool(&gate));
    settle().await;
    assert_eq!(sorted(rig.started()), [0, 1, 2, 3, 5, 7]);
}

#[tokio::test(start_paused = true)]
async fn one_key_in_two_topics_and_two_partitions_is_three_keys() {
    let (rig, gate) = (Rig::new(2), Gate::holding(|_, _| true));
    rig.cluster.create_topic("other", 1);
    rig.send_keys(0, "a");
    rig.send_keys(1, "a");
    rig.cluster.send("other", Message::new("v").key("a"));
    let member = rig.start(rig.pool(&gate).topic("other", gate.clone()));
    gate.until_running(3).await;
    gate.open();
    member.caught_up().await;
    assert_eq!(rig.succeeded(), [0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn keys_that_hash_alike_keep_every_worker_busy() {
    let (rig, gate) = (Rig::new(8), Gate::taking(millis(100)));
    let keys = (0..).map(|n: u32| n.to_string());
    let alike = keys.filter(|key| crc32fast::hash(key.as_bytes()).is_multiple_of(8));
    for key in alike.take(80) {
        rig.cluster.send(TOPIC, Message::new("v").key(key));
    }
    let start = Instant::now();
    let member = rig.start(rig.pool(&gate).concurrency(8));
    until(|| member.status().finished == 80).await;
    assert!(start.elapsed() < millis(1_100), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_key_with_a_long_queue_goes_first() {
    let (rig, gate) = (Rig::filled(1, 120), Gate::taking(millis(100)));
    rig.send_keys(0, &"h".repeat(40));
    let start = Instant::now();
    let member = rig.start(rig.pool(&gate).concurrency(8));
    until(|| member.status().finished == 160).await;
    // The long key alone takes 4 s. Served last, it would start after 1.5 s.
    assert!(start.elapsed() < millis(4_500), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn long_queues_do_not_starve_a_lone_record() {
    let (rig, gate) = (Rig::new(1), Gate::taking(millis(10)));
    rig.send_keys(0, &"ab".repeat(100));
    rig.send_keys(0, "z");
    let _member = rig.start(rig.pool(&gate).concurrency(2));
    for _ in 0..30 {
        rig.send_keys(0, &"ab".repeat(10));
        sleep(millis(100)).await;
    }
    assert!(rig.succeeded().contains(&200));
}

#[tokio::test(start_paused = true)]
async fn a_shared_pool_runs_one_key_many_times_at_once() {
    let (rig, gate) = (Rig::new(1), Gate::holding(|_, _| true));
    rig.send_keys(0, "aaaaa");
    let _member = rig.start(rig.pool(&gate).mode(Mode::SharedPool));
    gate.until_running(5).await;
}

#[tokio::test(start_paused = true)]
async fn a_bounded_channel_starts_records_as_they_arrived() {
    let rig = Rig::filled(1, 300);
    let uneven = handler_fn(Text, |record: Record<String>| async move {
        sleep(millis(1 + record.offset() as u64 * 7 % 13)).await;
        Ok(())
    });
    let builder = rig.builder(Mode::BoundedChannel { capacity: 10 });
    let member = rig.start(builder.topic(TOPIC, uneven).concurrency(4));
    member.caught_up().await;
    assert_eq!(rig.started(), Vec::from_iter(0..300));
    assert_ne!(rig.succeeded(), rig.started());
}

#[tokio::test(start_paused = true)]
async fn a_record_that_waits_for_a_retry_holds_its_key_and_no_worker() {
    let (rig, gate) = (Rig::new(1), Gate::failing(|_, offset| offset == 0));
    rig.send_keys(0, "aabc");
    let retry = Retry::new().backoff(secs(60), secs(60));
    let member = rig.start(rig.pool(&gate).concurrency(1).retry(retry));
    settle().await;
    assert_eq!(sorted(rig.succeeded()), [2, 3]);
    gate.open();
    member.caught_up().await;
    assert_eq!(rig.succeeded()[2..], [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_retried_in_place_in_every_mode() {
    for mode in MODES {
        let rig = Rig::filled(1, 3);
        let handler = handler_fn(Text, |record: Record<String>| async move {
            assert!(record.offset() != 1 || record.attempt() == 3, "not yet");
            Ok(())
        });
        let member = rig.start(rig.builder(mode).topic(TOPIC, handler));
        member.caught_up().await;
        assert_eq!(sorted(rig.started()), [0, 1, 1, 1, 2]);
        rig.assert_each_succeeded_once();
    }
}
