//! Each bottleneck is staged, and the diagnosis names it.

use std::time::Duration;

use highmark::testing::{Member, Message, until};
use highmark::{
    Batch, Batching, Bottleneck, Breaker, HandlerExt, Mode, Rate, Record, Text, TopicOptions,
    TopicPartition, batch_handler_fn, handler_fn,
};
use tokio::time::sleep;
use tower::limit::ConcurrencyLimitLayer;

use crate::support::{ERROR, Rig, handler, secs};

fn cause(member: &Member) -> Option<&'static str> {
    Some(member.control().diagnosis().bottleneck?.name())
}

/// Requires the same finding at every look for five seconds, after ten, and gives the last.
async fn finding(member: &Member, name: &str) -> Bottleneck {
    sleep(secs(10)).await;
    for _ in 0..7 {
        sleep(Duration::from_millis(730)).await;
        assert_eq!(cause(member), Some(name));
    }
    assert!(Bottleneck::NAMES.contains(&name));
    member.control().diagnosis().bottleneck.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_keeps_up_has_no_bottleneck() {
    for mode in [Mode::PartitionOrdered, Mode::KeyOrdered] {
        let rig = Rig::new(2);
        let member = rig.start(rig.pool().mode(mode));
        sleep(secs(1)).await;
        for _ in 0..200 {
            rig.send(0, 5, "10");
            sleep(Duration::from_millis(100)).await;
            assert_eq!(cause(&member), None);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_waits_to_fill_is_no_bottleneck() {
    let rig = Rig::new(1);
    rig.send(0, 50, "0");
    let options = TopicOptions::new().batching(Batching::new(100, secs(60)));
    let batches = batch_handler_fn(Text, |_: Batch<String>| async { Ok(()) });
    let builder = rig.bare().topic_with("t", batches, options);
    let member = rig.start(builder.mode(Mode::PartitionOrdered));
    sleep(secs(50)).await;
    assert_eq!((member.status().finished, cause(&member)), (0, None));
}

#[tokio::test(start_paused = true)]
async fn a_spare_member_has_no_partitions() {
    let rig = Rig::new(1);
    let members = [rig.start(rig.peer()), rig.start(rig.peer())];
    sleep(secs(5)).await;
    let spare = members.iter().find(|it| it.partitions().is_empty());
    finding(spare.unwrap(), "no_partitions").await;
}

#[tokio::test(start_paused = true)]
async fn busy_workers_are_named_and_the_advice_cures_them() {
    for mode in [
        Mode::KeyOrdered,
        Mode::SharedPool,
        Mode::BoundedChannel { capacity: 8 },
    ] {
        let rig = Rig::new(1);
        rig.send(0, 2_000, "100");
        let member = rig.start(rig.pool().mode(mode).concurrency(4));
        let found = finding(&member, "concurrency").await;
        assert_eq!(found.to_string(), "All 4 workers are busy");
        assert!(found.advice().contains("`concurrency`"));
        rig.scrape()
            .has("highmark_bottleneck{cause=concurrency}", 1.0);
        rig.scrape().has("highmark_bottleneck{cause=fetching}", 0.0);

        member.control().set_concurrency(1_000).unwrap();
        sleep(secs(6)).await;
        assert_eq!(cause(&member), None);
    }
}

#[tokio::test(start_paused = true)]
async fn partition_order_is_named_even_when_it_fills_the_buffer() {
    for records in [100, 100_000] {
        let rig = Rig::new(2);
        (0..2).for_each(|partition| rig.send(partition, 1_000, "100"));
        let builder = rig.pool().mode(Mode::PartitionOrdered);
        let member = rig.start(builder.buffer(records, 1 << 26));
        let found = finding(&member, "partition_order").await;
        assert!(found.advice().contains("KeyOrdered"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_is_named_by_an_offset_and_never_by_its_bytes() {
    for records in [200, 100_000] {
        let rig = Rig::new(2);
        for n in 0..2_000 {
            let key = if n % 2 == 0 {
                "celebrity".into()
            } else {
                n.to_string()
            };
            rig.cluster
                .send("t", Message::new("100").key(key).partition(1));
        }
        let member = rig.start(rig.pool().buffer(records, 1 << 26));
        let found = finding(&member, "hot_key").await;
        let Bottleneck::HotKey {
            partition, offset, ..
        } = &found
        else {
            unreachable!()
        };
        assert_eq!((partition.partition(), offset % 2), (1, 0));
        assert!(!format!("{found} {found:?}").contains("celebrity"));
    }
}

#[tokio::test(start_paused = true)]
async fn records_that_arrive_just_as_the_pool_looks_do_not_hide_a_hot_key() {
    let rig = Rig::new(2);
    let member = rig.start(rig.pool());
    for round in 0..300 {
        (0..2).for_each(|partition| rig.send(partition, 4, "330"));
        for _ in 0..4 {
            rig.cluster.send("t", Message::new("250").key("hot"));
        }
        sleep(Duration::from_millis(200)).await;
        assert!(
            round < 50 || cause(&member) == Some("hot_key"),
            "{:?}",
            cause(&member)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_hangs_or_keeps_failing_is_stuck() {
    for (value, error) in [("stuck", None), ("fail", Some(ERROR))] {
        let rig = Rig::new(2);
        rig.send(1, 7, "0");
        rig.send(1, 1, value);
        rig.send(1, 100, "0");
        let member = rig.start(rig.pool());
        sleep(secs(25)).await;
        assert_eq!(cause(&member), None);
        let found = finding(&member, "stuck_record").await;
        let Bottleneck::StuckRecord {
            partition, record, ..
        } = found
        else {
            unreachable!()
        };
        assert_eq!(partition, TopicPartition::new("t", 1));
        assert_eq!((record.offset, record.error.as_deref()), (7, error));

        member.control().skip("t", 1, 7).unwrap();
        member.caught_up().await;
        assert_eq!(cause(&member), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_is_not_stuck_while_it_takes_as_long_as_the_others() {
    let rig = Rig::new(1);
    rig.send(0, 10, "60000");
    let member = rig.start(rig.pool().mode(Mode::PartitionOrdered));
    sleep(secs(100)).await;
    finding(&member, "partition_order").await;
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_rate_limit_is_named_by_its_setting() {
    let (rate, options) = (Rate::per_second(5), TopicOptions::new);
    for text in [
        "rate_limit of the pool",
        "rate_limit of t",
        "key_rate_limit of t",
        "tenant_rate_limit of t",
        "layer of the pool",
        "layer of t",
    ] {
        let rig = Rig::new(1);
        for _ in 0..1_000 {
            rig.cluster.send("t", Message::new("100").key("k"));
        }
        let with = |options| rig.bare().topic_with("t", handler(), options);
        let builder = match text {
            "rate_limit of the pool" => rig.peer().rate_limit(rate),
            "rate_limit of t" => with(options().rate_limit(rate)),
            "key_rate_limit of t" => with(options().key_rate_limit(rate)),
            "tenant_rate_limit of t" => with(options().tenant_rate_limit(rate, |_| Some(vec![1]))),
            "layer of the pool" => rig.peer().layer(ConcurrencyLimitLayer::new(2)),
            _ => rig
                .bare()
                .topic("t", handler().layer(ConcurrencyLimitLayer::new(2))),
        };
        let member = rig.start(builder.mode(Mode::SharedPool));
        let found = finding(&member, "rate_limit").await;
        assert_eq!(found.to_string(), format!("Records wait for the {text}"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_downstream_is_named_with_or_without_a_breaker() {
    for (breaker, open) in [(Breaker::new(), 1.0), (Breaker::off(), 0.0)] {
        let rig = Rig::new(1);
        rig.send(0, 500, "fail");
        let member = rig.start(rig.pool().breaker(breaker));
        sleep(secs(60)).await;
        let found = finding(&member, "failing_downstream").await;
        assert_eq!(
            found.to_string(),
            format!("The handler of t keeps failing: {ERROR}")
        );
        rig.scrape().has("highmark_breaker_open{topic=t}", open);
        rig.scrape()
            .has("highmark_paused_partitions{reason=breaker}", open);
    }
}

#[tokio::test(start_paused = true)]
async fn a_buffer_that_cannot_feed_the_workers_is_full() {
    let rig = Rig::new(1);
    rig.send(0, 3_000, "100");
    let member = rig.start(rig.pool().buffer(20, 1 << 26));
    let found = finding(&member, "full_buffer").await;
    assert!(found.advice().contains("`buffer`"));
    rig.scrape()
        .has("highmark_paused_partitions{reason=buffer}", 1.0);
}

#[tokio::test(start_paused = true)]
async fn records_that_do_not_arrive_point_to_fetching() {
    let rig = Rig::new(2);
    (0..2).for_each(|partition| rig.send(partition, 500, "0"));
    rig.cluster.faults().fail_fetches("t", 1, usize::MAX);
    let member = rig.start(rig.pool());
    finding(&member, "fetching").await;
}

#[tokio::test(start_paused = true)]
async fn a_pause_is_named_until_it_is_lifted() {
    let rig = Rig::new(2);
    let member = rig.start(rig.pool());
    member.control().pause(("t", 1)).unwrap();
    rig.send(1, 10, "0");
    assert_eq!(
        finding(&member, "paused").await.to_string(),
        "t[1] is paused"
    );
    rig.scrape()
        .has("highmark_paused_partitions{reason=operator}", 1.0);
    member.control().resume(("t", 1)).unwrap();
    assert_eq!(cause(&member), None);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_cut_off_says_so() {
    let rig = Rig::new(1);
    let member = rig.start(rig.pool());
    member.caught_up().await;
    rig.cluster.faults().cut(member.id(), true);
    sleep(secs(45)).await;
    finding(&member, "group_unreachable").await;
    rig.scrape()
        .has("highmark_paused_partitions{reason=group}", 1.0);
}

/// A virtual clock stands still while a thread works, so this one is real.
#[tokio::test]
async fn a_handler_that_holds_its_thread_points_to_the_cpu() {
    let rig = Rig::new(1);
    rig.send(0, 20_000, "0");
    let blocking = handler_fn(Text, |_: Record<String>| async {
        std::thread::sleep(Duration::from_millis(5));
        Ok(())
    });
    let member = rig.start(rig.bare().topic("t", blocking));
    until(|| cause(&member) == Some("cpu") || member.status().finished == 20_000).await;
    assert_eq!(cause(&member), Some("cpu"));
}
