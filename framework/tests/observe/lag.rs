//! Lag, its rates and its forecasts.

use std::time::Duration;

use highmark::{Stop, Unavailable};
use tokio::time::sleep;

use crate::support::{Rig, handler, secs};

const COMMITTED: &str = "highmark_committed_lag{topic=t,partition=0}";
const UNFINISHED: &str = "highmark_unfinished_lag{topic=t,partition=0}";

#[track_caller]
fn assert_near(value: Option<f64>, wanted: f64) {
    let is_near = value.is_some_and(|value| (value / wanted - 1.0).abs() < 0.1);
    assert!(is_near, "{value:?} is not near {wanted}");
}

#[tokio::test(start_paused = true)]
async fn rates_give_the_growth_of_lag_and_then_the_time_to_catch_up() {
    let rig = Rig::new(1);
    let member = rig.start(rig.pool().concurrency(2));
    for _ in 0..600 {
        rig.send(0, 5, "100");
        sleep(Duration::from_millis(100)).await;
    }
    let diagnosis = member.control().diagnosis();
    assert_near(diagnosis.input_rate, 50.0);
    assert_near(Some(diagnosis.output_rate), 20.0);
    assert_near(diagnosis.lag_growth, 30.0);
    assert_near(diagnosis.lag.map(|lag| lag as f64), 1_800.0);
    assert_eq!(
        (diagnosis.time_to_catch_up, diagnosis.time_to_retention),
        (None, None)
    );

    sleep(secs(40)).await;
    assert_near(member.control().diagnosis().lag_growth, -20.0);
    assert_near(rig.scrape().get("highmark_time_to_catch_up_seconds"), 50.0);
    member.caught_up().await;
    assert_eq!(
        member.control().diagnosis().time_to_catch_up,
        Some(Duration::ZERO)
    );
}

#[tokio::test(start_paused = true)]
async fn retention_that_gains_on_the_pool_is_forecast() {
    let rig = Rig::new(1);
    rig.send(0, 5_000, "100");
    rig.cluster.faults().plant("g", "t", 0, 4_500, b"");
    let _member = rig.start(rig.pool().concurrency(2));
    for second in 1..=60 {
        rig.send(0, 50, "100");
        rig.cluster.faults().delete_below("t", 0, second * 50);
        sleep(secs(1)).await;
    }
    // The pool is at 5,700 and the log starts at 3,000; the start gains 30 a second.
    assert_near(rig.scrape().get("highmark_time_to_retention_seconds"), 90.0);
}

#[tokio::test(start_paused = true)]
async fn lag_goes_on_growing_while_nothing_is_fetched() {
    let rig = Rig::new(1);
    let member = rig.start(rig.pool().buffer(16, 1 << 20));
    member.control().pause("t").unwrap();
    rig.send(0, 2_000, "0");
    sleep(secs(10)).await;
    let fetched = rig.cluster.faults().counters().fetched_records;
    rig.send(0, 1_000, "0");
    sleep(secs(6)).await;
    assert_eq!(rig.cluster.faults().counters().fetched_records, fetched);
    let scrape = rig.scrape();
    scrape.has(COMMITTED, 3_000.0);
    scrape.has(UNFINISHED, 3_000.0);
    assert!(scrape.get("highmark_log_end_age_seconds").unwrap() <= 5.0);
}

#[tokio::test(start_paused = true)]
async fn lag_is_unknown_before_a_commit_and_never_counts_deleted_records() {
    let rig = Rig::new(1);
    let faults = rig.cluster.faults();
    rig.send(0, 100, "0");
    faults.hold_commits(true);
    faults.fail_fetches("t", 0, usize::MAX);
    let member = rig.start(rig.pool());
    assert_eq!(member.control().diagnosis().lag, None);
    sleep(secs(6)).await;
    rig.scrape().has(UNFINISHED, 100.0);
    assert_eq!(rig.scrape().get(COMMITTED), None);

    faults.hold_commits(false);
    sleep(secs(6)).await;
    rig.scrape().has(COMMITTED, 100.0);
    faults.hold_commits(true);
    faults.delete_below("t", 0, 100);
    sleep(secs(6)).await;
    rig.scrape().has(COMMITTED, 0.0);
    rig.scrape().has(UNFINISHED, 0.0);
    rig.scrape()
        .has("highmark_records_lost_total{topic=t}", 100.0);
}

#[tokio::test(start_paused = true)]
async fn one_stuck_record_is_one_unfinished_record_with_its_offset_and_age() {
    let rig = Rig::new(1);
    rig.send(0, 1, "stuck");
    rig.send(0, 1_000, "0");
    let _member = rig.start(rig.pool());
    sleep(secs(60)).await;
    let scrape = rig.scrape();
    scrape.has(COMMITTED, 1_001.0);
    scrape.has(UNFINISHED, 1.0);
    scrape.has(
        "highmark_oldest_unfinished_offset{topic=t,partition=0}",
        0.0,
    );
    scrape.has(
        "highmark_oldest_unfinished_seconds{topic=t,partition=0}",
        60.0,
    );
    scrape.has("highmark_poll_budget_used_ratio", 0.2);
    scrape.has("highmark_running_records", 1.0);
    let checkpoint = rig.cluster.faults().metadata("g", "t", 0).unwrap();
    scrape.has(
        "highmark_checkpoint_bytes{topic=t,partition=0}",
        checkpoint.len() as f64,
    );
}

#[tokio::test(start_paused = true)]
async fn a_missing_topic_shows_until_it_is_created_and_the_others_run() {
    let rig = Rig::new(1);
    rig.send(0, 10, "0");
    let member = rig.start(rig.pool().topic("later", handler()));
    sleep(secs(600)).await;
    let missing = [("later".to_owned(), Unavailable::Missing)];
    assert_eq!(member.control().diagnosis().unavailable_topics, missing);
    rig.scrape().has(
        "highmark_topic_unavailable{topic=later,reason=missing}",
        1.0,
    );
    assert!(member.control().health().is_ready());
    assert_eq!(member.status().finished, 10);

    rig.cluster.create_topic("later", 1);
    rig.cluster.send("later", "0");
    sleep(secs(6)).await;
    assert_eq!(rig.scrape().count("highmark_topic_unavailable"), 0);
    assert_eq!(member.status().finished, 11);
}

#[tokio::test(start_paused = true)]
async fn records_past_the_pools_stop_are_no_lag() {
    let rig = Rig::new(1);
    rig.send(0, 3, "stuck");
    let member = rig.start(rig.pool().stop_at(Stop::End));
    sleep(secs(1)).await;
    rig.send(0, 100, "0");
    sleep(secs(15)).await;
    let diagnosis = member.control().diagnosis();
    assert_eq!((diagnosis.lag, diagnosis.bottleneck), (Some(3), None));
}
