//! The process around a Rust rival: its job, its handler, and the harness's own meter.

pub mod job;
#[path = "../../../../src/contestant/meter.rs"]
pub mod meter;
#[path = "../../../../src/usage.rs"]
pub mod usage;

use std::fs::File;
use std::hint::black_box;
use std::io::Write;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::filter::LevelFilter;

use crate::job::{Job, Work};

#[derive(Clone, Deserialize, Serialize)]
pub struct Payload {
    ms: u32,
    fail: u32,
    note: String,
}

/// Does what every contestant does with a record.
pub struct Handler {
    calls: u32,
    ledger: Option<File>,
}

impl Handler {
    /// `place` gives the topic, partition and offset. A timed run never calls it.
    #[inline]
    pub async fn handle(&self, payload: &Payload, place: impl Fn() -> (String, i32, i64)) {
        if payload.fail > 0 {
            exit(Err(anyhow!(
                "a record asks to fail, and a rival does not retry"
            )));
        }
        meter::started();
        self.log("start", &place);
        if payload.ms > 0 {
            for _ in 0..self.calls {
                tokio::time::sleep(Duration::from_millis(payload.ms.into())).await;
            }
        }
        black_box(&payload.note);
        self.log("ok", &place);
        meter::finished();
    }

    #[inline]
    fn log(&self, step: &str, place: impl Fn() -> (String, i32, i64)) {
        if let Some(ledger) = &self.ledger {
            write(ledger, step, place()).unwrap_or_else(|error| exit(Err(error)));
        }
    }
}

#[cold]
fn write(
    mut ledger: &File,
    step: &str,
    (topic, partition, offset): (String, i32, i64),
) -> Result<()> {
    let micros = SystemTime::now().duration_since(UNIX_EPOCH)?.as_micros();
    let line = format!("{step} {micros} {topic} {partition} {offset} 1\n");
    Ok(ledger.write_all(line.as_bytes())?)
}

/// Runs `consume`, which drains, commits and returns once its signal fires.
#[tokio::main]
pub async fn run(
    consume: impl AsyncFnOnce(Job, &'static Handler, Signal) -> Result<()>,
) -> Result<()> {
    tracing_subscriber::fmt()
        .with_max_level(LevelFilter::WARN)
        .with_writer(std::io::stderr)
        .init();
    let job = Job::from_last_argument()?;
    let Work::Calls(calls) = job.setup.work;
    let append = |path| File::options().create(true).append(true).open(path);
    let ledger = job.ledger.as_ref().map(append).transpose()?;
    let handler = Box::leak(Box::new(Handler { calls, ledger }));
    if let Some(goal) = job.goal {
        std::thread::spawn(move || exit(meter::wait_for(goal).and_then(|()| print_outcome())));
    }
    consume(job, handler, signal(SignalKind::terminate())?).await?;
    print_outcome()
}

fn print_outcome() -> Result<()> {
    println!("{}", serde_json::to_string(&meter::outcome()?)?);
    Ok(())
}

fn exit(result: Result<()>) -> ! {
    if let Err(error) = &result {
        eprintln!("error: {error:#}");
    }
    std::process::exit(result.is_err().into())
}
