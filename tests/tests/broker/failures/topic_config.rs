//! Dead-letter topics whose own configuration makes the broker reject or delete a letter.

use std::collections::BTreeSet;

use highmark::{Replay, replay_dead_letters};
use highmark_tests::{Options, Worker};

use super::*;

const COMPACTED: [(&str, &str); 1] = [("cleanup.policy", "compact")];

/// Starts a worker whose dead-letter topic has these `settings`.
fn start_worker(stage: &Stage<'_>, settings: &[(&str, &str)], flags: &str) -> Result<Worker> {
    let letters = unique("letters");
    stage.admin.create_topic(&letters, 1, settings)?;
    stage.worker(&format!("--dead-letter {letters} {flags}"))
}

fn wait_for_log_line(worker: &mut Worker, parts: &[&str]) -> Result<()> {
    worker.wait_until(&format!("a log line with {parts:?}"), |worker| {
        let has_parts = |line: &str| parts.iter().all(|part| line.contains(part));
        Ok(worker.log().lines().any(has_parts))
    })
}

#[test]
fn a_compacted_topic_stores_null_keys_and_both_replays_restore_them() -> Result<()> {
    let setup = Setup::new(1, &[])?.with_letters(1, &COMPACTED)?;
    // Valid and invalid letters share batches.
    setup.send((0..40).map(|index| match index % 2 {
        0 => Message::new("v"),
        _ => Message::new("v").key(index.to_string()),
    }))?;
    let summarize = |records: &[RawRecord]| {
        BTreeSet::from_iter(records.iter().map(|it| (it.id(), it.key().map(Vec::from))))
    };
    let originals = summarize(&read(shared(), &setup.source)?);
    setup.finish(setup.start(setup.pool())?)?;

    let letters = read(shared(), &setup.letters)?;
    let keys = BTreeSet::from_iter(letters.iter().filter_map(RawRecord::key));
    assert_eq!((letters.len(), keys.len()), (40, 40));

    let generated = letters
        .iter()
        .find_map(|it| it.header("highmark.key.generated"));
    let by_generated_key = Replay::new(&setup.letters).key(generated.unwrap());
    assert!(setup.replay_to_handler(by_generated_key)?.is_empty());

    let replay = replay_dead_letters(setup.kafka(), &setup.letters);
    assert_eq!(setup.runtime.block_on(replay)?.replayed, 40);
    let written = &read(shared(), &setup.source)?[40..];
    assert_eq!(summarize(written), originals);
    assert!(written.iter().all(|it| it.headers().count() == 2));

    assert_eq!(
        summarize(&setup.replay_to_handler(&setup.letters)?),
        originals
    );
    Ok(())
}

#[test]
fn a_topic_that_turns_out_to_be_compacted_after_the_start_stores_null_keys() -> Result<()> {
    let mut stage = Stage::new("late", 1)?;
    let letters = unique("letters");
    let mut worker = stage.worker(&format!("--dead-letter {letters}"))?;
    wait_for_log_line(&mut worker, &[&letters, "does not exist"])?;
    stage.admin.create_topic(&letters, 1, &COMPACTED)?;
    stage.send((0..10).map(|index| match index % 2 {
        0 => Message::new("not JSON"),
        _ => Message::new("not JSON").key("k"),
    }))?;
    stage.caught_up()?;
    assert_eq!(stage.admin.log_ends(&letters)?, [10]);
    Ok(())
}

#[test]
fn compaction_is_reported_at_start() -> Result<()> {
    let stage = Stage::new("compacted", 1)?;
    let mut worker = start_worker(&stage, &[("cleanup.policy", "delete,compact")], "")?;
    wait_for_log_line(&mut worker, &["WARN", "cleanup.policy=delete,compact"])
}

#[test]
fn a_timestamp_limit_is_named_at_start_and_in_the_send_error() -> Result<()> {
    const LIMIT: &str = "message.timestamp.before.max.ms";
    let mut stage = Stage::new("timestamps", 1)?;
    let mut worker = start_worker(&stage, &[(LIMIT, "0")], "-X linger.ms=50")?;
    stage.send([Message::new("not JSON")])?;
    wait_for_log_line(&mut worker, &["ERROR", LIMIT])?;
    wait_for_log_line(&mut worker, &["WARN", &format!("{LIMIT}=0")])
}

#[test]
fn the_segment_size_is_named_at_start_and_in_the_send_error() -> Result<()> {
    let mut stage = Stage::new("segments", 1)?;
    stage.recreate(&[("max.message.bytes", "4000000")])?;
    let settings = [
        ("max.message.bytes", "4000000"),
        ("segment.bytes", "1048576"),
    ];
    let mut worker = start_worker(&stage, &settings, "")?;
    highmark_tests::Writer::new(&stage.brokers, &[("message.max.bytes", "4000000")])?
        .send(&stage.topic, [Message::new(noise(1_500_000))])?;
    wait_for_log_line(&mut worker, &["ERROR", "segment.bytes"])?;
    wait_for_log_line(&mut worker, &["WARN", "segment.bytes=1048576"])
}

#[test]
fn too_few_in_sync_replicas_are_named_at_start_and_in_the_send_error() -> Result<()> {
    let cluster = Cluster::start(Options::new().nodes(3))?;
    let (mut stage, letters) = (Stage::on(&cluster, "replicas", 1)?, unique("letters"));
    (stage.admin).create_topic(&letters, 1, &[("min.insync.replicas", "3")])?;
    stage.send([Message::new("not JSON")])?;
    cluster.stop(3)?;

    let flags = format!("--dead-letter {letters} -X message.timeout.ms=1000");
    let mut worker = stage.worker(&flags)?;
    wait_for_log_line(&mut worker, &["not stored", "min.insync.replicas"])?;
    wait_for_log_line(&mut worker, &["ERROR", "min.insync.replicas=3"])
}
