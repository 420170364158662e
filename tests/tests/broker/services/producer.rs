//! Producer properties take effect, on brokers with and without idempotent writes.

use anyhow::Result;
use highmark::Stop;
use highmark_tests::{Message, local};

use super::publishing::relay;
use super::{read, read_from, run, value};
use crate::stage::{Running, Stage};

const INIT_PRODUCER_ID: i16 = 22;

#[test]
fn without_idempotence_outputs_and_dead_letters_are_stored_in_key_order() -> Result<()> {
    let (mut stage, proxy) = Stage::behind_proxy("non-idempotent", 1)?;
    proxy.hide_api(INIT_PRODUCER_ID);
    let output_topic = stage.admin.topic("outputs", 2)?;
    let dead_letter_topic = stage.admin.topic("letters", 1)?;
    let values = ["5*0", "invalid", "5*0", "5*0", "invalid", "5*0"];
    stage.send(values.map(|value| Message::new(value).key("k")))?;
    let kafka = stage.kafka().set("enable.idempotence", "false");
    let builder = relay(kafka, &stage.topic, &output_topic)?
        .retry(highmark::Retry::new().attempts(1))
        .dead_letter(&dead_letter_topic);
    let running = Running::start(builder.build()?);
    stage.caught_up()?;
    assert_eq!(running.stop()?.dead_lettered, 2);
    assert_eq!(stage.admin.log_ends(&dead_letter_topic)?, [2]);
    let outputs = read_from(local(), &output_topic)?;
    assert_eq!(outputs.len(), 20);
    assert!(outputs.is_sorted_by(|a, b| value(a) < value(b)));
    Ok(())
}

#[test]
fn a_broker_without_idempotence_is_reported_with_the_setting_to_change() -> Result<()> {
    let (mut stage, proxy) = Stage::behind_proxy("idempotent", 1)?;
    proxy.hide_api(INIT_PRODUCER_ID);
    let dead_letter_topic = stage.admin.topic("letters", 1)?;
    stage.send([Message::new("not JSON")])?;
    let mut worker = stage.worker(&format!("--dead-letter {dead_letter_topic}"))?;
    worker.wait_until("an error that names the topic and the fix", |worker| {
        let log = worker.log();
        let mut lines = log.lines().filter(|line| line.contains(&dead_letter_topic));
        Ok(lines.any(|line| line.contains("set enable.idempotence=false")))
    })
}

#[test]
fn the_partitioner_and_the_size_and_queue_limits_take_effect() -> Result<()> {
    let mut stage = Stage::new("properties", 1)?;
    let output_topic = stage.admin.topic("outputs", 10)?;
    let dead_letter_topic = stage.admin.topic("letters", 1)?;
    stage.send(["20*0", "1*5000"].map(|value| Message::new(value).key("abc")))?;
    let kafka = stage
        .kafka()
        .set("partitioner", "consistent_random")
        .set("message.max.bytes", "4000")
        .set("queue.buffering.max.messages", "3");
    let builder = relay(kafka, &stage.topic, &output_topic)?.dead_letter(&dead_letter_topic);
    assert_eq!(run(builder.stop_at(Stop::End).build()?)??.dead_lettered, 1);
    let outputs = read(&output_topic)?;
    assert_eq!(outputs.len(), 20);
    assert!(outputs.is_sorted_by(|a, b| value(a) < value(b)));
    // The CRC32 of "abc" is 891568578. Java's murmur2 selects partition 7.
    assert!(outputs.iter().all(|output| output.partition() == 8));
    Ok(())
}
