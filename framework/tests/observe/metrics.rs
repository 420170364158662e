//! What the metrics count, and when their series come and go.

use highmark::testing::faults::CommitFault;
use highmark::testing::{Message, until};
use highmark::{Batch, Batching, Pool, Text, TopicOptions, Topics, batch_handler_fn};
use tokio::time::sleep;

use crate::support::{Rig, handler, secs};

#[tokio::test(start_paused = true)]
async fn records_are_counted_by_outcome() {
    let rig = Rig::new(1);
    for (count, value) in [(20, "0"), (4, "flaky"), (3, "bad"), (2, "skip")] {
        rig.send(0, count, value);
    }
    let member = rig.start(rig.pool().dead_letter("dlq"));
    member.caught_up().await;
    let scrape = rig.scrape();
    for (outcome, count) in [
        ("succeeded", 24),
        ("retried", 4),
        ("dead_lettered", 3),
        ("skipped", 2),
    ] {
        let series = format!("highmark_records_total{{topic=t,outcome={outcome}}}");
        scrape.has(&series, count.into());
    }
    scrape.has("highmark_handler_seconds_count{topic=t}", 33.0);
    scrape.has("highmark_queue_seconds_count{topic=t}", 29.0);
    scrape.has("highmark_end_to_end_seconds_count{topic=t}", 24.0);
}

#[tokio::test(start_paused = true)]
async fn handler_queue_and_end_to_end_times_are_each_their_own() {
    let rig = Rig::new(1);
    rig.send(0, 3, "2000");
    sleep(secs(100)).await;
    let member = rig.start(rig.pool().concurrency(1));
    sleep(secs(1)).await;
    let scrape = rig.scrape();
    scrape.has("highmark_running_calls", 1.0);
    scrape.has("highmark_concurrency_limit", 1.0);
    scrape.has("highmark_buffered_records", 3.0);
    scrape.has(
        "highmark_buffered_bytes",
        member.status().buffered_bytes as f64,
    );

    member.caught_up().await;
    let scrape = rig.scrape();
    scrape.has("highmark_handler_seconds_sum{topic=t}", 6.0);
    scrape.has("highmark_handler_seconds_bucket{topic=t,le=1}", 0.0);
    scrape.has("highmark_handler_seconds_bucket{topic=t,le=2.5}", 3.0);
    scrape.has("highmark_queue_seconds_sum{topic=t}", 0.0 + 2.0 + 4.0);
    scrape.has("highmark_queue_seconds_bucket{topic=t,le=2.5}", 2.0);
    scrape.has(
        "highmark_end_to_end_seconds_sum{topic=t}",
        102.0 + 104.0 + 106.0,
    );
}

#[tokio::test(start_paused = true)]
async fn a_timestamp_that_is_absent_or_in_the_future_does_no_harm() {
    let rig = Rig::new(1);
    for timestamp in [-1, i64::MIN, i64::MAX] {
        rig.cluster
            .send("t", Message::new("0").timestamp(timestamp));
    }
    let member = rig.start(rig.pool());
    member.caught_up().await;
    rig.scrape()
        .has("highmark_end_to_end_seconds_count{topic=t}", 1.0);
    rig.scrape()
        .has("highmark_end_to_end_seconds_sum{topic=t}", 0.0);
}

#[tokio::test(start_paused = true)]
async fn batches_are_counted_by_why_they_closed() {
    let rig = Rig::new(1);
    let options = TopicOptions::new().batching(Batching::new(10, secs(1)).max_bytes(100));
    let batches = batch_handler_fn(Text, |_: Batch<String>| async { Ok(()) });
    let member = rig.start(
        rig.bare()
            .metrics(&rig.registry)
            .topic_with("t", batches, options),
    );
    rig.send(0, 23, "0");
    member.caught_up().await;
    rig.send(0, 2, &"x".repeat(50));
    member.caught_up().await;
    let scrape = rig.scrape();
    for (reason, count) in [("size", 2.0), ("wait", 1.0), ("bytes", 1.0), ("drain", 0.0)] {
        scrape.has(
            &format!("highmark_batches_total{{topic=t,reason={reason}}}"),
            count,
        );
    }
    scrape.has("highmark_batch_size_sum{topic=t}", 25.0);
    scrape.has("highmark_batch_size_bucket{topic=t,le=5}", 2.0);
}

#[tokio::test(start_paused = true)]
async fn commits_and_their_failures_are_counted() {
    let rig = Rig::new(1);
    rig.send(0, 1, "0");
    rig.cluster.faults().fail_commits(2, CommitFault::Retry);
    let _member = rig.start(rig.pool());
    sleep(secs(10)).await;
    let requests = rig.cluster.faults().counters().commits;
    rig.scrape().has("highmark_commits_total", requests as f64);
    rig.scrape().has("highmark_commit_failures_total", 2.0);
}

#[tokio::test(start_paused = true)]
async fn a_rebalance_is_counted_once_and_timed_and_takes_its_partitions_series_along() {
    let rig = Rig::new(2);
    (0..2).for_each(|partition| rig.send(partition, 1, "22000"));
    let member = rig.start(rig.pool());
    sleep(secs(10)).await;
    let scrape = rig.scrape();
    scrape.has("kafka_consumer_rebalance_total", 1.0);
    scrape.has("kafka_consumer_group_member_count", 1.0);
    let of_each = scrape.count("partition=0");
    assert!(of_each > 0 && of_each == scrape.count("partition=1"));

    let _peer = rig.start(rig.peer());
    sleep(secs(1)).await;
    rig.scrape()
        .has("highmark_paused_partitions{reason=drain}", 1.0);
    sleep(secs(20)).await;
    let scrape = rig.scrape();
    scrape.has("kafka_consumer_rebalance_total", 2.0);
    scrape.has("kafka_consumer_last_rebalance_seconds", 12.0);
    scrape.has("kafka_consumer_rebalance_time_avg_seconds", 6.0);
    scrape.has("kafka_consumer_group_member_count", 2.0);
    let kept = member.partitions()[0].partition();
    assert!(scrape.count(&format!("partition={kept}")) > 0);
    assert_eq!(scrape.count(&format!("partition={}", 1 - kept)), 0);
}

#[tokio::test(start_paused = true)]
async fn two_pools_share_a_registry_and_each_takes_its_series_away_when_it_ends() {
    let rig = Rig::new(1);
    rig.send(0, 3, "0");
    let other = Pool::builder(rig.cluster.kafka("h")).topic("t", handler());
    let (first, second) = (
        rig.start(rig.pool()),
        rig.start(other.metrics(&rig.registry)),
    );
    first.caught_up().await;
    second.caught_up().await;
    rig.scrape()
        .has("highmark_records_total{topic=t,outcome=succeeded}", 3.0);
    rig.scrape().has(
        "highmark_records_total{group=h,topic=t,outcome=succeeded}",
        3.0,
    );

    let error = rig.pool().build().unwrap_err();
    assert_eq!(error.setting(), "metrics");
    assert!(error.to_string().contains("different groups"), "{error}");
    first.stop().await.unwrap();
    assert_eq!(rig.scrape().count("group=h"), rig.scrape().0.len());
    let _again = rig.start(rig.pool());
    rig.scrape().has("highmark_live", 1.0);
}

#[tokio::test(start_paused = true)]
async fn series_return_to_their_baseline_after_many_topics_keys_and_errors() {
    let rig = Rig::new(1);
    let builder = rig.pool().topic(Topics::matching("tmp-.*"), handler());
    let member = rig.start(builder);
    sleep(secs(10)).await;
    let baseline = Vec::from_iter(rig.scrape().0.into_keys());
    for round in 0..1_000 {
        let (topic, finished) = (format!("tmp-{round}"), member.status().finished);
        rig.cluster.create_topic(&topic, 1);
        rig.cluster
            .send(&topic, Message::new("flaky").key(format!("secret-{round}")));
        until(|| member.status().finished > finished).await;
        if round == 10 {
            let scrape = rig.scrape();
            assert!(scrape.count(&topic) > 0);
            assert_eq!(scrape.count("secret") + scrape.count("not yet"), 0);
        }
        rig.cluster.faults().delete_topic(&topic);
        until(|| member.status().partitions.len() == 1).await;
    }
    sleep(secs(610)).await;
    assert_eq!(Vec::from_iter(rig.scrape().0.into_keys()), baseline);
    rig.scrape().has("highmark_buffered_bytes", 0.0);
}
