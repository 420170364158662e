use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use anyhow::Result;
use highmark::{
    Builder, Control, Failure, Kafka, Mode, Pool, Publisher, Record, Stop, Text, handler_fn,
};
use highmark_tests::{Message, Proxy, local, unique, wait_for, wait_until};

use super::{read, run, value};
use crate::stage::{Running, Stage};

/// A record `n*size` makes `n` outputs, each of its offset and its number, padded to `size`.
#[highmark::handler(text)]
async fn fan_out(record: Record<String>, out: &Publisher<Text>) -> Result<(), Failure> {
    let (count, size) = record.split_once('*').ok_or("no size")?;
    for n in 0..count.parse::<u32>()? {
        let padding = " ".repeat(size.parse()?);
        out.publish(&record, &format!("{:06}.{n:03}{padding}", record.offset()));
    }
    Ok(())
}

pub(super) fn relay(kafka: Kafka, from: &str, to: &str) -> Result<Builder> {
    let handler = fan_out(kafka.publisher(to, Text)?);
    Ok(Pool::builder(kafka)
        .topic(from, handler)
        .mode(Mode::KeyOrdered))
}

#[test]
fn outputs_are_placed_as_java_places_them_and_keep_each_keys_order() -> Result<()> {
    let mut stage = Stage::new("relay", 3)?;
    let out = stage.admin.topic("relayed", 10)?;
    // Kafka's Java client hashes these keys to -973932308, -790332482 and 479470107.
    let places = HashMap::from([("21", 0), ("foobar", 6), ("abc", 7)]);
    let keys = places.keys().cycle().take(300);
    stage.send(keys.map(|&key| Message::new("3*0").key(key)))?;
    run(relay(stage.kafka(), &stage.topic, &out)?
        .stop_at(Stop::End)
        .build()?)??;

    let outputs = read(&out)?;
    for (key, partition) in places {
        let own = Vec::from_iter(outputs.iter().filter(|it| it.key() == Some(key.as_bytes())));
        assert_eq!(own.len(), 300);
        assert!(own.iter().all(|it| it.partition() == partition), "{key}");
        assert!(own.is_sorted_by(|a, b| value(a) < value(b)), "{key}");
    }
    Ok(())
}

#[test]
fn more_outputs_than_the_producers_queue_holds_wait_and_do_not_fail() -> Result<()> {
    let mut stage = Stage::new("flood", 1)?;
    let out = stage.admin.topic("flooded", 2)?;
    // 40 MB from one attempt, against a queue of 32 MiB.
    stage.send([Message::new("200*200000")])?;
    let pool = relay(stage.kafka(), &stage.topic, &out)?
        .stop_at(Stop::End)
        .build()?;
    let control = pool.control();
    run(pool)??;
    assert_eq!(control.status().retried, 0);
    assert_eq!(stage.admin.log_ends(&out)?.iter().sum::<i64>(), 200);
    Ok(())
}

/// A pool that copies each value to `publisher`, omitting the key if the value is `keyless`, and the
/// count of its handler calls.
fn build_counting_pool(
    builder: Builder,
    input_topic: &str,
    publisher: Publisher<Text>,
) -> Result<(Pool, Arc<AtomicUsize>)> {
    let call_count = Arc::new(AtomicUsize::new(0));
    let counter = call_count.clone();
    let handler = handler_fn(Text, move |record: Record<String>| {
        counter.fetch_add(1, SeqCst);
        let publisher = publisher.clone();
        async move {
            let output = publisher.publish(&record, record.as_str());
            if record.as_str() == "keyless" {
                output.no_key();
            }
            Ok(())
        }
    });
    let builder = builder.topic(input_topic, handler).mode(Mode::KeyOrdered);
    Ok((builder.build()?, call_count))
}

fn wait_until_output_is_unavailable(control: &Control) -> Result<()> {
    wait_until("the diagnosis of the output topic", || {
        assert_eq!(control.status().retried, 0);
        Ok(format!("{:?}", control.diagnosis()).contains("OutputUnavailable"))
    })
}

#[test]
fn no_handler_starts_until_a_missing_output_topic_exists() -> Result<()> {
    let mut stage = Stage::new("missing-output", 1)?;
    let (output_topic, dead_letter_topic) = (unique("late"), stage.admin.topic("letters", 1)?);
    stage.send((0..10).map(|index| Message::new("v").key(index.to_string())))?;
    let kafka = stage.kafka();
    let publisher = kafka.publisher(&output_topic, Text)?;
    let builder = Pool::builder(kafka).dead_letter(&dead_letter_topic);
    let (pool, call_count) = build_counting_pool(builder, &stage.topic, publisher)?;
    let running = Running::start(pool);
    wait_until("buffered records", || {
        Ok(running.control.status().buffered_records == 10)
    })?;
    wait_until_output_is_unavailable(&running.control)?;
    assert_eq!(call_count.load(SeqCst), 0);

    stage.admin.create_topic(&output_topic, 1, &[])?;
    stage.caught_up()?;
    assert_eq!(call_count.load(SeqCst), 10);
    assert_eq!(stage.admin.log_ends(&output_topic)?, [10]);

    stage.admin.delete_topic(&output_topic)?;
    stage.send([Message::new("v")])?;
    wait_until_output_is_unavailable(&running.control)?;
    stage.admin.create_topic(&output_topic, 1, &[])?;
    stage.caught_up()?;
    assert_eq!(running.stop()?.dead_lettered, 0);
    assert_eq!(call_count.load(SeqCst), 11);
    assert_eq!(stage.admin.log_ends(&output_topic)?, [1]);
    Ok(())
}

#[test]
fn a_send_that_finds_its_topic_missing_is_retried_and_stops_handler_starts() -> Result<()> {
    let mut stage = Stage::new("failed-send", 1)?;
    let output_topic = unique("late");
    // The pool does not know a publisher of another `Kafka` value until a send fails.
    let publisher = stage.kafka().publisher(&output_topic, Text)?;
    let builder = Pool::builder(stage.kafka());
    let (pool, call_count) = build_counting_pool(builder, &stage.topic, publisher)?;
    let running = Running::start(pool);
    stage.send([Message::new("first").key("a")])?;
    wait_until_output_is_unavailable(&running.control)?;
    stage.send([Message::new("second").key("b")])?;
    wait_for("buffered records", 2, || {
        Ok(running.control.status().buffered_records)
    })?;
    assert_eq!(call_count.load(SeqCst), 1);

    stage.admin.create_topic(&output_topic, 1, &[])?;
    stage.caught_up()?;
    assert_eq!(call_count.load(SeqCst), 2);
    assert_eq!(stage.admin.log_ends(&output_topic)?, [2]);
    Ok(())
}

#[test]
fn a_send_that_times_out_is_retried_without_the_handler() -> Result<()> {
    let mut stage = Stage::on(local(), "send-timeout", 1)?;
    let (output_topic, proxy) = (stage.admin.topic("outputs", 1)?, Proxy::start(local())?);
    let publisher = Kafka::new(proxy.bootstrap(), "unused")
        .set("delivery.timeout.ms", "500")
        .set("reconnect.backoff.ms", "500")
        .set("reconnect.backoff.max.ms", "500")
        .publisher(&output_topic, Text)?;
    let builder = Pool::builder(stage.kafka());
    let (pool, call_count) = build_counting_pool(builder, &stage.topic, publisher)?;
    proxy.cut();
    stage.send(["0", "1", "2"].map(|value| Message::new(value).key("k")))?;
    let _running = Running::start(pool);
    // Eight reconnections take several delivery timeouts.
    wait_until("refused connections", || Ok(proxy.refused() >= 8))?;
    proxy.restore();
    stage.caught_up()?;
    assert_eq!(call_count.load(SeqCst), 3);
    let outputs = super::read_from(local(), &output_topic)?;
    let mut values = Vec::from_iter(outputs.iter().map(value));
    // A send that times out in flight may have been stored.
    values.dedup();
    assert_eq!(values, ["0", "1", "2"]);
    Ok(())
}

#[test]
fn only_an_output_that_is_too_large_or_invalid_makes_a_dead_letter() -> Result<()> {
    let mut stage = Stage::new("rejected", 1)?;
    let (output_topic, dead_letter_topic) = (unique("strict"), stage.admin.topic("letters", 1)?);
    let settings = [("max.message.bytes", "2000"), ("cleanup.policy", "compact")];
    stage.admin.create_topic(&output_topic, 1, &settings)?;
    let build_value = |index| match index {
        3 => "keyless".into(),
        5 => "x".repeat(5_000),
        _ => "x".repeat(100),
    };
    stage.send((0..10).map(|index| Message::new(build_value(index)).key(index.to_string())))?;
    let kafka = stage.kafka();
    let publisher = kafka.publisher(&output_topic, Text)?;
    let builder = Pool::builder(kafka).dead_letter(&dead_letter_topic);
    let (pool, call_count) = build_counting_pool(builder, &stage.topic, publisher)?;
    let running = Running::start(pool);
    stage.caught_up()?;
    assert_eq!(running.stop()?.dead_lettered, 2);
    assert_eq!(call_count.load(SeqCst), 10);
    assert_eq!(stage.admin.log_ends(&output_topic)?, [8]);
    let dead_letters = read(&dead_letter_topic)?;
    let mut keys = Vec::from_iter(dead_letters.iter().filter_map(|record| record.key()));
    keys.sort();
    assert_eq!(keys, [b"3", b"5"]);
    Ok(())
}
