//! The buffer is bounded and fair, and does not make the client fetch the same records over and over.

use highmark::testing::{Member, Message, until};
use highmark::{Breaker, Mode, Record, Scope, Text, handler_fn};
use tokio::time::{Instant, sleep};

use crate::support::*;

const MIB: usize = 1 << 20;

/// Waits for `records` to finish, and returns the most records and bytes that the pool held meanwhile.
async fn peak_until_finished(member: &Member, records: u64) -> (usize, usize) {
    let mut peak = (0, 0);
    until(|| {
        let status = member.status();
        peak.0 = status.buffered_records.max(peak.0);
        peak.1 = status.buffered_bytes.max(peak.1);
        status.finished == records
    })
    .await;
    peak
}

#[tokio::test(start_paused = true)]
async fn a_backlog_stays_within_the_bound_in_records() {
    for mode in MODES {
        let (rig, gate) = (Rig::filled(4, 1_000), Gate::taking(millis(1)));
        gate.hold(|_, _| true);
        rig.faults.fetch_size(20);
        let member = rig.start(rig.pool(&gate).mode(mode).buffer(400, MIB));
        settle().await;
        // The client's queue holds a quarter, and one fetch more.
        let most = 300 + 120;
        assert!(
            member.status().buffered_records <= most,
            "{:?}",
            member.status()
        );
        gate.open();
        let (peak, _) = peak_until_finished(&member, 4_000).await;
        assert!(peak <= most, "{mode:?}: {peak}");
        rig.assert_each_succeeded_once();
    }
}

#[tokio::test(start_paused = true)]
async fn large_records_from_many_partitions_stay_within_the_bound_in_bytes() {
    let (rig, gate) = (Rig::new(50), Gate::taking(millis(10)));
    for _ in 0..100 {
        rig.cluster.send(TOPIC, vec![0; MIB]);
    }
    let member = rig.start(rig.pool(&gate).buffer(100_000, 8 * MIB));
    let (_, peak) = peak_until_finished(&member, 100).await;
    assert!((MIB..=9 * MIB).contains(&peak), "{peak}");
}

#[tokio::test(start_paused = true)]
async fn a_record_larger_than_the_whole_buffer_goes_through() {
    for mode in MODES {
        let rig = Rig::filled(1, 3);
        rig.cluster.send(TOPIC, vec![0; 3 * MIB]);
        rig.fill(0, 3);
        let member = rig.start(rig.pool(&Gate::new()).mode(mode).buffer(1_000, MIB));
        member.caught_up().await;
        rig.assert_each_succeeded_once();
    }
}

#[tokio::test(start_paused = true)]
async fn the_smallest_buffer_still_serves_every_partition() {
    for mode in [Mode::PartitionOrdered, Mode::KeyOrdered, Mode::SharedPool] {
        let rig = Rig::filled(20, 30);
        let builder = rig.pool(&Gate::taking(millis(1))).mode(mode);
        rig.start(builder.concurrency(1).buffer(4, MIB))
            .caught_up()
            .await;
        rig.assert_each_succeeded_once();
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_through_a_small_buffer_is_fetched_about_once() {
    for mode in MODES {
        let rig = Rig::filled(4, 2_500);
        rig.faults.fetch_size(50);
        rig.faults.latency(millis(5));
        let builder = rig.pool(&Gate::taking(millis(1))).mode(mode);
        let member = rig.start(builder.concurrency(16).buffer(1_000, MIB));
        member.caught_up().await;
        let counters = rig.faults.counters();
        assert!(counters.fetched_records <= 11_000, "{mode:?}: {counters:?}");
        assert!(counters.stops <= 10, "{mode:?}: {counters:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stuck_partition_with_a_backlog_makes_no_record_be_fetched_twice() {
    for mode in MODES {
        let (rig, gate) = (Rig::filled(8, 500), Gate::taking(millis(1)));
        gate.hold(|partition, _| partition == 0);
        rig.faults.fetch_size(100);
        let member = rig.start(rig.pool(&gate).mode(mode).buffer(400, MIB));
        settle().await;
        gate.open();
        member.caught_up().await;
        let counters = rig.faults.counters();
        assert_eq!((counters.fetched_records, counters.stops), (4_000, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_was_stopped_by_backpressure_delivers_when_it_comes_back() {
    let (rig, gate) = (
        Rig::filled(2, 2_000),
        Gate::holding(|partition, _| partition == 0),
    );
    rig.faults.fetch_size(20);
    let builder = rig
        .pool(&gate)
        .mode(Mode::PartitionOrdered)
        .buffer(200, MIB);
    let member = rig.start(builder.drain_deadline(secs(1)));
    rig.until_committed(1, 2_000).await;
    assert!(member.status().fetch_stops > 0);
    rig.faults.revoke(GROUP, TOPIC, 0);
    settle().await;
    gate.open();
    member.caught_up().await;
    rig.assert_each_succeeded_once();
}

#[tokio::test(start_paused = true)]
async fn a_paused_pool_that_gains_a_backlog_runs_nothing_and_stays_bounded() {
    let rig = Rig::new(1);
    rig.faults.fetch_size(20);
    let member = rig.start(rig.pool(&Gate::new()).buffer(200, MIB));
    settle().await;
    member.control().pause(Scope::Pool).unwrap();
    rig.cluster.add_partitions(TOPIC, 1);
    rig.fill(1, 2_000);
    sleep(secs(120)).await;
    let status = member.status();
    assert!(status.partitions[1].paused);
    assert!(status.buffered_records <= 220, "{status:?}");
    assert_eq!(rig.started(), [0; 0]);
    member.control().resume(Scope::Pool).unwrap();
    member.caught_up().await;
    rig.assert_each_succeeded_once();
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_does_not_starve_a_trickle_on_another_partition() {
    for mode in [Mode::PartitionOrdered, Mode::KeyOrdered] {
        let rig = Rig::new(2);
        rig.faults.fetch_size(50);
        rig.send_keys(0, &"h".repeat(10_000));
        let handler = handler_fn(Text, |record: Record<String>| async move {
            sleep(millis(if record.partition() == 0 { 1_000 } else { 1 })).await;
            Ok(())
        });
        let _member = rig.start(rig.builder(mode).topic(TOPIC, handler).buffer(1_000, MIB));
        for sent in 1..=20 {
            sleep(secs(3)).await;
            let start = Instant::now();
            rig.cluster.send(TOPIC, Message::new("v").partition(1));
            rig.until_committed(1, sent).await;
            assert!(start.elapsed() < secs(3), "{mode:?}: {:?}", start.elapsed());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn partitions_share_a_shared_pool_fairly() {
    let (rig, gate) = (Rig::new(2), Gate::taking(millis(100)));
    rig.faults.fetch_size(50);
    rig.fill(0, 10_000);
    let builder = rig.pool(&gate).mode(Mode::SharedPool).concurrency(10);
    let _member = rig.start(builder.buffer(1_000, MIB));
    settle().await;
    rig.fill(1, 100);
    // The first partition's backlog alone takes 100 s.
    sleep(secs(20)).await;
    assert_eq!(rig.committed(1), Some(100));
}

#[tokio::test(start_paused = true)]
async fn records_that_fail_for_ever_do_not_starve_the_rest() {
    let (rig, gate) = (
        Rig::filled(2, 5_000),
        Gate::failing(|_, offset| offset % 100 == 0),
    );
    let builder = rig.pool(&gate).concurrency(4).breaker(Breaker::off());
    let member = rig.start(builder.buffer(1_000, MIB));
    until(|| member.status().finished == 9_900).await;
    assert_eq!(member.status().buffered_records, 100);
}

#[tokio::test(start_paused = true)]
async fn a_full_channel_slows_intake_to_the_pace_of_its_workers() {
    let (rig, gate) = (Rig::filled(1, 5_000), Gate::taking(secs(1)));
    rig.faults.fetch_size(10);
    let builder = rig.pool(&gate).mode(Mode::BoundedChannel { capacity: 10 });
    let member = rig.start(builder.concurrency(2).buffer(200, MIB));
    sleep(secs(100)).await;
    let status = member.status();
    assert!((196..=200).contains(&status.finished), "{status:?}");
    assert!(rig.faults.counters().fetched_records <= 200 + 220);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_of_quick_calls_under_a_rate_limit_does_not_starve_another_partition() {
    let rig = Rig::new(2);
    rig.fill(0, 20_000);
    let builder = rig.pool(&Gate::new()).mode(Mode::SharedPool);
    let _member = rig.start(builder.rate_limit(highmark::Rate::per_second(1_000)));
    sleep(secs(6)).await;
    rig.fill(1, 1);
    sleep(secs(3)).await;
    assert_eq!(rig.committed(1), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_backlog_with_a_few_slow_calls_does_not_starve_another_partition() {
    let rig = Rig::new(2);
    rig.fill(0, 20_000);
    let handler = handler_fn(Text, |record: Record<String>| async move {
        if record.offset() % 100 == 99 {
            sleep(millis(200)).await;
        }
        Ok(())
    });
    let builder = rig.builder(Mode::SharedPool).topic(TOPIC, handler);
    let _member = rig.start(builder.concurrency(2));
    sleep(secs(6)).await;
    rig.fill(1, 1);
    sleep(secs(3)).await;
    assert_eq!(rig.committed(1), Some(1));
}

#[tokio::test(start_paused = true)]
async fn large_records_that_cannot_finish_starve_no_other_topic_and_are_not_fetched_for_ever() {
    for paused in [true, false] {
        let (rig, gate) = (Rig::new(60), Gate::holding(|_, _| true));
        rig.cluster.create_topic("other", 1);
        let builder = rig.pool(&gate).topic("other", Gate::new());
        let member = rig.start(builder.buffer(100_000, 4 * MIB));
        settle().await;
        if paused {
            member.control().pause(TOPIC).unwrap();
        }
        for n in 0..120 {
            let message = Message::new(vec![0; 100_000]);
            rig.cluster.send(TOPIC, message.partition(n % 60));
        }
        settle().await;
        let fetched = rig.faults.counters().fetched_records;
        sleep(secs(60)).await;
        assert_eq!(rig.faults.counters().fetched_records, fetched, "{paused}");

        rig.cluster.send("other", "v");
        settle().await;
        assert_eq!(rig.group.committed("other", 0), Some(1), "{paused}");
        assert!(member.status().buffered_bytes < 5 * MIB);

        gate.open();
        member.control().resume(TOPIC).unwrap();
        member.caught_up().await;
    }
}
