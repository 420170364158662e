//! Who gets a rate limit's permits, and that no extra one appears.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use highmark::{Mode, Pool, Rate, Record, Text, handler_fn};
use highmark_tests::{Message, wait_until};
use parking_lot::Mutex;

use crate::stage::{Running, Stage};

/// The offset and the time of each call.
type Starts = Arc<Mutex<Vec<(i64, Instant)>>>;

/// The pool starts paused.
fn start_pool(stage: &Stage, rate: Rate) -> Result<(Running, Starts)> {
    let starts = Starts::default();
    let recorded_starts = starts.clone();
    let handler = handler_fn(Text, move |record: Record<String>| {
        recorded_starts
            .lock()
            .push((record.offset(), Instant::now()));
        async { Ok(()) }
    });
    let builder = Pool::builder(stage.kafka()).topic(&stage.topic, handler);
    let pool = builder.mode(Mode::KeyOrdered).rate_limit(rate).build()?;
    pool.control().pause(&stage.topic)?;
    Ok((Running::start(pool), starts))
}

#[test]
fn a_hot_key_leaves_older_records_a_share_of_the_permits() -> Result<()> {
    let mut stage = Stage::new("hot-key", 1)?;
    let keys = "abcdef".chars().chain(['a'; 1_000]);
    stage.send(keys.map(|key| Message::new("v").key(key.to_string())))?;
    let (running, starts) = start_pool(&stage, Rate::per_second(20))?;
    running.control.resume(&stage.topic)?;
    wait_until("30 calls", || Ok(starts.lock().len() >= 30))?;
    let starts = &starts.lock()[..30];
    assert_eq!(starts.iter().filter(|(offset, _)| *offset < 6).count(), 6);
    Ok(())
}

#[test]
fn setting_the_same_rate_again_grants_no_extra_permit() -> Result<()> {
    let mut stage = Stage::new("same-rate", 1)?;
    stage.send(vec![Message::new("v"); 10])?;
    let rate = Rate::per_second(1);
    let (running, starts) = start_pool(&stage, rate)?;
    let start = Instant::now();
    running.control.resume(&stage.topic)?;
    wait_until("four calls", || {
        running.control.set_rate_limit(Some(rate))?;
        Ok(starts.lock().len() >= 4)
    })?;
    let starts = starts.lock();
    assert!(starts[3].1 - start >= Duration::from_secs(3));
    Ok(())
}
