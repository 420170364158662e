//! Settings that cannot work are refused before anything connects.

use std::time::Duration;

use highmark::{Batching, Builder, Kafka, Mode, Pool, Retry, TopicOptions, Topics};

use crate::support::*;

fn kafka() -> Kafka {
    Rig::new(1).kafka()
}

fn pool() -> Builder {
    Gate::new().pool(kafka())
}

#[track_caller]
fn assert_refused(builder: Builder, words: &[&str]) {
    let Err(error) = builder.build() else {
        panic!("it was built");
    };
    let text = error.to_string();
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
}

#[test]
fn a_pool_is_built_without_a_runtime_or_a_connection() {
    let rig = Rig::new(1);
    let _pool = rig.pool(&Gate::new()).build().unwrap();
    assert_eq!(rig.faults.counters().clients, 0);
}

#[test]
fn an_error_that_main_returns_reads_as_a_sentence() {
    let error: highmark::BoxError = pool().concurrency(0).build().unwrap_err().into();
    assert_eq!(format!("{error:?}"), "concurrency: is 0; set it above 0");
}

#[test]
fn a_builder_shows_no_secret() {
    let kafka = kafka().sasl(highmark::Sasl::plain("user", "hunter2"));
    let shown = format!("{:?}", Gate::new().pool(kafka));
    assert!(shown.contains("sasl.password") && !shown.contains("hunter2"));
}

#[test]
fn an_empty_broker_list_or_group_is_refused() {
    let gate = Gate::new();
    assert_refused(gate.pool(Kafka::new("", "g")), &["bootstrap", "empty"]);
    assert_refused(
        gate.pool(Rig::new(1).cluster.kafka("")),
        &["group", "empty"],
    );
}

#[test]
fn a_pool_needs_topics_that_are_well_formed_and_have_one_handler_each() {
    assert_refused(Pool::builder(kafka()), &["no topics", ".topic("]);
    assert_refused(pool().topic(TOPIC, Gate::new()), &["two handlers"]);
    assert_refused(pool().topic("a b", Gate::new()), &["\"a b\""]);
    assert_refused(
        pool().topic(Topics::matching("("), Gate::new()),
        &["pattern"],
    );
    assert_refused(pool().dead_letter(""), &["dead_letter"]);
}

#[test]
fn a_limit_of_zero_is_refused_by_name() {
    assert_refused(pool().concurrency(0), &["concurrency", "0"]);
    assert_refused(pool().adaptive_concurrency(0), &["concurrency", "0"]);
    assert_refused(pool().buffer(0, 1 << 20), &["buffer", "0"]);
    assert_refused(pool().buffer(100, 0), &["buffer", "0"]);
    assert_refused(pool().commit_interval(Duration::ZERO), &["commit_interval"]);
    assert_refused(pool().timeout(Duration::ZERO), &["timeout"]);
    assert_refused(pool().retry(Retry::new().attempts(0)), &["attempts"]);
    assert_refused(
        pool().mode(Mode::BoundedChannel { capacity: 0 }),
        &["capacity"],
    );
}

#[test]
fn an_unknown_property_and_automatic_commits_are_refused() {
    for (key, value) in [
        ("fetch.mni.bytes", "1"),
        ("enable.auto.commit", "true"),
        ("enable.auto.offset.store", "true"),
    ] {
        assert_refused(Gate::new().pool(kafka().set(key, value)), &[key]);
    }
}

#[test]
fn a_producer_property_that_cannot_be_honoured_is_refused_with_its_fix() {
    for (key, value, fix) in [
        ("acks", "1", "set it to `all`"),
        ("request.required.acks", "0", "set it to `all`"),
        ("retries", "0", "enable.idempotence=false"),
        ("message.send.max.retries", "0", "enable.idempotence=false"),
        ("max.in.flight", "6", "at most 5"),
        ("partitioner", "random", "murmur2_random"),
        ("queuing.strategy", "LIFO", "remove it"),
        ("queue.buffering.backpressure.threshold", "2", "remove it"),
        ("queue.buffering.max.ms", "30000", "delivery.timeout.ms"),
        ("transactional.id", "billing", "remove it"),
        ("delivery.report.only.error", "1", "remove it"),
    ] {
        assert_refused(Gate::new().pool(kafka().set(key, value)), &[key, fix]);
        let publisher = kafka().set(key, value).publisher("out", highmark::Text);
        assert!(publisher.unwrap_err().to_string().contains(key));
    }
    assert_refused(Gate::new().pool(kafka().set("topic.acks", "1")), &["acks"]);
    let gapless = kafka().set("enable.gapless.guarantee", "true");
    assert_refused(
        Gate::new().pool(gapless.set("enable.idempotence", "0")),
        &["enable.gapless.guarantee"],
    );
}

#[test]
fn a_producer_property_that_breaks_no_promise_is_accepted() {
    for (key, value) in [
        ("acks", "all"),
        ("request.required.acks", "-1"),
        ("enable.idempotence", "true"),
        ("retries", "3"),
        ("max.in.flight.requests.per.connection", "5"),
        ("partitioner", "murmur2_random"),
        ("queue.buffering.max.messages", "100000"),
        ("delivery.report.only.error", "false"),
        ("message.timeout.ms", "0"),
    ] {
        let result = Gate::new().pool(kafka().set(key, value)).build();
        assert!(result.is_ok(), "{key}: {result:?}");
    }
}

#[test]
fn a_commit_interval_above_the_limit_is_refused_and_the_default_never_is() {
    assert_refused(
        pool().commit_interval(secs(16)),
        &["commit_interval", "16s", "lower it to 15s"],
    );
    assert!(pool().commit_interval(secs(15)).build().is_ok());
    let short_session = kafka().session_timeout(secs(1));
    assert!(Gate::new().pool(short_session).build().is_ok());
}

#[test]
fn impossible_timings_are_refused_with_their_numbers() {
    let short = Gate::new().pool(kafka().max_poll_interval(secs(10)));
    assert_refused(
        short.drain_deadline(secs(11)),
        &["drain_deadline", "11", "10"],
    );
    let slow = kafka().session_timeout(secs(9)).heartbeat_interval(secs(4));
    assert_refused(Gate::new().pool(slow), &["heartbeat", "9000 / 3 = 3000"]);
}

#[test]
fn batching_needs_a_batch_handler() {
    let options = TopicOptions::new().batching(Batching::default());
    let builder = Pool::builder(kafka()).topic_with(TOPIC, Gate::new(), options);
    assert_refused(builder, &["batching"]);
}

#[tokio::test(start_paused = true)]
async fn the_largest_settings_are_refused_or_work() {
    let settings: [fn(Builder) -> Builder; 8] = [
        |pool| pool.concurrency(usize::MAX),
        |pool| pool.buffer(usize::MAX, usize::MAX),
        |pool| {
            pool.mode(Mode::BoundedChannel {
                capacity: usize::MAX,
            })
        },
        |pool| pool.commit_interval(Duration::MAX),
        |pool| pool.drain_deadline(Duration::MAX),
        |pool| pool.timeout(Duration::MAX),
        |pool| pool.hook_timeout(Duration::MAX),
        |pool| pool.retry(Retry::new().backoff(secs(1), Duration::MAX)),
    ];
    for setting in settings {
        let rig = Rig::filled(1, 3);
        if let Ok(pool) = setting(rig.pool(&Gate::taking(millis(1)))).build() {
            let member = rig.cluster.start(pool);
            settle().await;
            assert_eq!(member.stop().await.unwrap().finished, 3);
        }
    }
}
