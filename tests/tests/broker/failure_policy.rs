//! Which failures make dead letters, and what waits meanwhile. The virtual clock covers the long budgets.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::Result;
use highmark::{
    Batch, Builder, Control, DeadLetters, Failure, Handler, HandlerExt, Mode, Pool, Record, Text,
    batch_handler_fn, handler_fn,
};
use highmark_tests::{Message, Step, wait_for, wait_until};
use parking_lot::Mutex;

use crate::stage::{Running, Stage, job, jobs, stuck};

/// Fails the records whose value is `bad`, until `has_recovered` is set.
fn fail_bad_records(has_recovered: &Arc<AtomicBool>) -> impl Handler<Value = String> + use<> {
    let has_recovered = has_recovered.clone();
    handler_fn(Text, move |record: Record<String>| {
        let fails = record.as_str() == "bad" && !has_recovered.load(SeqCst);
        async move {
            if fails {
                Err("unavailable".into())
            } else {
                Ok(())
            }
        }
    })
}

fn build_pool(stage: &Stage, mode: Mode) -> Result<Builder> {
    let dead_letter_topic = stage.admin.topic("letters", 1)?;
    let builder = Pool::builder(stage.kafka()).mode(mode);
    Ok(builder.dead_letter(dead_letter_topic))
}

/// Requires that `bad_count` failing records outlast the former five attempts, and then all succeed.
fn assert_retried_until_recovery(stage: &Stage, bad_count: u64) -> Result<()> {
    let has_recovered = Arc::default();
    let builder = build_pool(stage, Mode::KeyOrdered)?;
    let builder = builder.topic(&stage.topic, fail_bad_records(&has_recovered));
    let running = Running::start(builder.build()?);
    wait_until("six failures of each record, or a dead letter", || {
        let status = running.control.status();
        Ok(status.retried >= 6 * bad_count || status.dead_lettered > 0)
    })?;
    has_recovered.store(true, SeqCst);
    stage.caught_up()?;
    assert_eq!(running.stop()?.dead_lettered, 0);
    Ok(())
}

#[test]
fn an_outage_on_a_quiet_topic_makes_no_dead_letter() -> Result<()> {
    let mut stage = Stage::new("quiet-outage", 1)?;
    stage.send(["a", "b"].map(|key| Message::new("bad").key(key)))?;
    assert_retried_until_recovery(&stage, 2)
}

#[test]
fn a_fifth_of_the_records_failing_for_a_while_makes_no_dead_letter() -> Result<()> {
    let mut stage = Stage::new("partial-outage", 4)?;
    let get_value = |index| if index % 5 == 0 { "bad" } else { "good" };
    stage.send((0..3_000).map(|index| Message::new(get_value(index)).key(index.to_string())))?;
    assert_retried_until_recovery(&stage, 600)
}

#[test]
fn valid_records_run_above_the_flood_limit_and_lift_it() -> Result<()> {
    let mut stage = Stage::new("flood", 1)?;
    let letters = stage.admin.topic("letters", 1)?;
    stage.send(vec![Message::new("not JSON"); 600])?;
    let mut worker = stage.worker(&format!("--mode key --dead-letter {letters}"))?;
    wait_for("the flood limit", vec![500], || {
        stage.admin.log_ends(&letters)
    })?;
    stage.send(jobs(1_000, 0))?;
    stage.caught_up()?;
    worker.stop()?;
    assert_eq!(worker.ledger()?.finished().len(), 1_000);
    assert_eq!(stage.admin.log_ends(&letters)?, [600]);
    Ok(())
}

#[test]
fn three_consecutive_bad_records_in_the_only_partition_get_exactly_their_attempts() -> Result<()> {
    let mut stage = Stage::new("consecutive", 1)?;
    let letters = stage.admin.topic("letters", 1)?;
    stage.send(
        vec![Message::new(r#"{"fail":1000}"#); 3]
            .into_iter()
            .chain(jobs(10, 0)),
    )?;
    let worker = stage.consume(&format!("--attempts 2 --dead-letter {letters}"))?;
    assert_eq!(worker.ledger()?.offsets(Step::Err), [0, 0, 1, 1, 2, 2]);
    assert_eq!(stage.admin.log_ends(&letters)?, [3]);
    Ok(())
}

#[test]
fn hung_calls_are_logged_long_before_the_poll_budget_ends() -> Result<()> {
    let mut stage = Stage::new("hung", 1)?;
    stage.send([job(0), stuck(), stuck(), job(0)])?;
    let mut worker = stage.worker("--mode shared --concurrency 2")?;
    worker.wait_for_log("calls_hung")
}

#[test]
fn a_failing_fallback_is_retried_with_growing_delays() -> Result<()> {
    let mut stage = Stage::new("fallback", 1)?;
    stage.send(vec![Message::new("bad"); 30])?;
    let first_calls = Arc::new(Mutex::new(Vec::new()));
    let recorded_calls = first_calls.clone();
    let fallback = handler_fn(Text, move |record: Record<String>| {
        let mut calls = recorded_calls.lock();
        if calls.len() < record.attempt() as usize {
            calls.resize(record.attempt() as usize, Instant::now());
        }
        async { Err(Failure::retry("unavailable")) }
    });
    let handler = fail_bad_records(&Arc::default()).fallback(fallback);
    let builder = build_pool(&stage, Mode::KeyOrdered)?.topic(&stage.topic, handler);
    let _running = Running::start(builder.build()?);
    wait_until("a seventh attempt", || Ok(first_calls.lock().len() >= 7))?;
    // The delays after failures 4 to 6 are at least 400, 800 and 1,600 ms.
    let first_calls = first_calls.lock();
    assert!(first_calls[6] - first_calls[3] >= Duration::from_millis(2_800));
    Ok(())
}

#[test]
fn a_batch_with_dead_letters_runs_each_record_once() -> Result<()> {
    let mut stage = Stage::new("batch-letters", 1)?;
    stage.send(vec![Message::new("v"); 1_000])?;
    let record_count = Arc::new(AtomicUsize::new(0));
    let counter = record_count.clone();
    let handler = batch_handler_fn(Text, move |batch: Batch<String>| {
        counter.fetch_add(batch.len(), SeqCst);
        for record in batch.records().iter().filter(|it| it.offset() % 50 == 7) {
            batch.fail(record, Failure::dead_letter("bad"));
        }
        async { Ok(()) }
    });
    let builder = build_pool(&stage, Mode::PartitionOrdered)?.topic(&stage.topic, handler);
    let running = Running::start(builder.build()?);
    stage.caught_up()?;
    assert_eq!(running.stop()?.dead_lettered, 20);
    assert_eq!(record_count.load(SeqCst), 1_000);
    Ok(())
}

#[test]
fn releasing_held_keys_counts_and_writes_each_dead_letter_once() -> Result<()> {
    let mut stage = Stage::new("held", 1)?;
    let letters = stage.admin.topic("letters", 1)?;
    stage.send(["a", "b"].map(|key| Message::new("v").key(key)))?;
    let reject = |_: Record<String>| async { Err(Failure::dead_letter("bad")) };
    let builder = Pool::builder(stage.kafka())
        .mode(Mode::KeyOrdered)
        .topic(&stage.topic, handler_fn(Text, reject))
        .dead_letter(DeadLetters::topic(&letters).hold_key());
    let running = Running::start(builder.build()?);
    wait_for("the dead letters", 2, || {
        Ok(running.control.status().dead_lettered)
    })?;
    for (offset, release) in (0..).zip([Control::skip, Control::dead_letter]) {
        release(&running.control, &stage.topic, 0, offset)?;
    }
    stage.caught_up()?;
    let report = running.stop()?;
    assert_eq!((report.dead_lettered, report.skipped), (2, 0));
    assert_eq!(stage.admin.log_ends(&letters)?, [2]);
    Ok(())
}
