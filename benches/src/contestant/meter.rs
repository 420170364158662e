//! Counts finished records and times a run, at next to no cost to the handler.
//!
//! Each thread writes a counter of its own, on its own cache line, with a plain load and store. Only
//! the first handler reads the clock; a watcher thread adds up the counters to see the end.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use crate::job::{Goal, Outcome};
use crate::usage::Usage;

/// How often the watcher looks, and so by how much it can overstate a run.
const RESOLUTION: Duration = Duration::from_millis(5);
const FIRST_RECORD_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicU64);

static FIRST_START: OnceLock<Instant> = OnceLock::new();
static COUNTERS: Mutex<Vec<&Counter>> = Mutex::new(Vec::new());
static REBALANCES: AtomicU64 = AtomicU64::new(0);
static COALESCED_CALLS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static FINISHED: &'static Counter = {
        let counter = &*Box::leak(Box::default());
        COUNTERS.lock().push(counter);
        counter
    };
}

#[inline]
pub fn started() {
    FIRST_START.get_or_init(Instant::now);
}

#[inline]
pub fn finished() {
    FINISHED.with(|Counter(count)| count.store(count.load(Relaxed) + 1, Relaxed));
}

pub fn coalesced_call() {
    COALESCED_CALLS.fetch_add(1, Relaxed);
}

pub fn rebalanced(times: u64) {
    REBALANCES.store(times, Relaxed);
}

fn records() -> u64 {
    COUNTERS
        .lock()
        .iter()
        .map(|Counter(count)| count.load(Relaxed))
        .sum()
}

fn elapsed() -> Duration {
    FIRST_START.get().map(Instant::elapsed).unwrap_or_default()
}

/// Blocks until the goal is reached or its time is up.
pub fn wait_for(goal: Goal) -> Result<()> {
    let launched = Instant::now();
    while records() < goal.records && elapsed() < goal.cap {
        ensure!(
            FIRST_START.get().is_some() || launched.elapsed() < FIRST_RECORD_DEADLINE,
            "no record reached the handler within {FIRST_RECORD_DEADLINE:?}"
        );
        std::thread::sleep(RESOLUTION);
    }
    Ok(())
}

/// The run so far.
pub fn outcome() -> Result<Outcome> {
    Ok(Outcome {
        records: records(),
        elapsed: elapsed(),
        usage: Usage::of(std::process::id())?,
        rebalances: REBALANCES.load(Relaxed),
        coalesced_calls: COALESCED_CALLS.load(Relaxed),
    })
}
