//! An ordinary user of the library, which tests and acceptance checks drive from outside.
//!
//! A record's value says what the handler does, and the ledger says what it did.

use std::collections::HashMap;
use std::fmt::Debug;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, Once};
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use highmark::{Codec, Failure, Handler, Json, Kafka, Mode, Pool, Record, Retry, Topics};
use highmark_tests::{LedgerWriter, Place, Step, exit_code, property};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::runtime;
use tracing::field::Field;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, Layer, layer};

/// Consumes topics with highmark until SIGTERM or SIGINT.
///
/// A record's value is JSON such as {"ms": 10, "fail": 2, "panic": true}: the handler waits `ms`, and
/// then panics or fails its first `fail` attempts. A null value succeeds at once.
#[derive(Parser)]
struct Flags {
    /// The brokers, as HOST:PORT separated by commas
    #[arg(long)]
    brokers: String,
    /// The consumer group
    #[arg(long)]
    group: String,
    /// A topic to consume (repeatable)
    #[arg(long)]
    topic: Vec<String>,
    /// A regular expression for topics to consume (repeatable)
    #[arg(long)]
    pattern: Vec<String>,
    /// Which records may run together
    #[arg(long)]
    mode: Option<ModeName>,
    /// How many records may wait for a worker in channel mode
    #[arg(long, default_value_t = 1_000)]
    capacity: usize,
    /// How many records may run at once
    #[arg(long)]
    concurrency: Option<usize>,
    /// Appends one line for each start and end of an attempt
    #[arg(long, value_name = "FILE")]
    ledger: Option<PathBuf>,
    /// Where records go that fail for good
    #[arg(long, value_name = "TOPIC")]
    dead_letter: Option<String>,
    /// How often a record is tried
    #[arg(long)]
    attempts: Option<u32>,
    /// The size of the pool's buffer
    #[arg(long, num_args = 2, value_names = ["RECORDS", "BYTES"])]
    buffer: Option<Vec<usize>>,
    /// The time between commits, such as 10ms
    #[arg(long, value_parser = humantime::parse_duration)]
    commit_interval: Option<Duration>,
    /// How long a hand-over waits for running records, such as 2s
    #[arg(long, value_parser = humantime::parse_duration)]
    drain_deadline: Option<Duration>,
    /// Takes the instance id from this environment variable
    #[arg(long, value_name = "VARIABLE")]
    instance_id_from_env: Option<String>,
    /// Makes a static member leave the group at shutdown
    #[arg(long)]
    leave_for_good: bool,
    /// Serves metrics, health and status, such as on 127.0.0.1:9464
    #[arg(long, value_name = "ADDRESS")]
    http: Option<String>,
    /// The runtime's worker threads; 0 runs everything on the main thread
    #[arg(long)]
    threads: Option<usize>,
    /// Panics in the log's subscriber after each line of the library's
    #[arg(long)]
    panicking_log: bool,
    /// Blocks the log's subscriber, and so the poll thread, for this long at the first assignment
    #[arg(long, value_parser = humantime::parse_duration)]
    stalling_log: Option<Duration>,
    /// Awaits `shutdown_signal()` in a `select!` with a timeout, such as 1h, that also starts the shutdown
    #[arg(long, value_parser = humantime::parse_duration)]
    stop_after: Option<Duration>,
    /// A Kafka property (repeatable)
    #[arg(short = 'X', value_name = "KEY=VALUE", value_parser = property)]
    properties: Vec<(String, String)>,
}

#[derive(Clone, Copy, ValueEnum)]
enum ModeName {
    Partition,
    Key,
    Shared,
    Channel,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Job {
    ms: u64,
    fail: u32,
    panic: bool,
    /// Also keeps serde from taking an array for a job.
    #[serde(flatten)]
    _others: HashMap<String, IgnoredAny>,
}

#[derive(Clone)]
struct Work(Option<Arc<LedgerWriter>>);

impl Work {
    fn note(&self, step: Step, record: &Record<Option<Job>>) -> Result<(), Failure> {
        let Some(ledger) = &self.0 else {
            return Ok(());
        };
        let place = Place::new(record.topic(), record.partition(), record.offset());
        let written = ledger.write(step, &place, record.attempt());
        written.map_err(Failure::fatal)
    }
}

impl Handler for Work {
    type Value = Option<Job>;

    fn codec(&self) -> impl Codec<Self::Value> {
        Json
    }

    async fn handle(&self, record: Record<Self::Value>) -> Result<(), Failure> {
        self.note(Step::Start, &record)?;
        if let Some(job) = record.value() {
            if job.ms > 0 {
                tokio::time::sleep(Duration::from_millis(job.ms)).await;
            }
            let fails = record.attempt() <= job.fail;
            if fails || job.panic {
                self.note(Step::Err, &record)?;
                assert!(fails, "the record asked for a panic");
                return Err(Failure::retry("the record asked for a failure"));
            }
        }
        self.note(Step::Ok, &record)
    }
}

fn pool(flags: Flags) -> Result<Pool> {
    let mut kafka = Kafka::new(flags.brokers, flags.group);
    for (key, value) in flags.properties {
        kafka = kafka.set(key, value);
    }
    if let Some(variable) = flags.instance_id_from_env {
        kafka = kafka.instance_id_from_env(variable);
    }
    let ledger = flags.ledger.as_deref().map(LedgerWriter::open);
    let work = Work(ledger.transpose()?.map(Arc::new));
    let mut pool = Pool::builder(kafka).leave_for_good(flags.leave_for_good);
    let names = flags.topic.into_iter().map(Topics::from);
    for topics in names.chain(flags.pattern.into_iter().map(Topics::matching)) {
        pool = pool.topic(topics, work.clone());
    }
    if let Some(mode) = flags.mode {
        pool = pool.mode(match mode {
            ModeName::Partition => Mode::PartitionOrdered,
            ModeName::Key => Mode::KeyOrdered,
            ModeName::Shared => Mode::SharedPool,
            ModeName::Channel => Mode::BoundedChannel {
                capacity: flags.capacity,
            },
        });
    }
    if let Some(concurrency) = flags.concurrency {
        pool = pool.concurrency(concurrency);
    }
    if let Some(topic) = &flags.dead_letter {
        pool = pool.dead_letter(topic.as_str());
    }
    if let Some(attempts) = flags.attempts {
        pool = pool.retry(Retry::new().attempts(attempts));
    }
    if let Some(&[records, bytes]) = flags.buffer.as_deref() {
        pool = pool.buffer(records, bytes);
    }
    if let Some(interval) = flags.commit_interval {
        pool = pool.commit_interval(interval);
    }
    if let Some(address) = flags.http {
        pool = pool.http(address);
    }
    if let Some(deadline) = flags.drain_deadline {
        pool = pool.drain_deadline(deadline);
    }
    Ok(pool.build()?)
}

fn run(flags: Flags) -> Result<()> {
    let mut runtime = match flags.threads {
        Some(0) => runtime::Builder::new_current_thread(),
        _ => runtime::Builder::new_multi_thread(),
    };
    if let Some(threads @ 1..) = flags.threads {
        runtime.worker_threads(threads);
    }
    let report = runtime.enable_all().build()?.block_on(async {
        let (stop_after, pool) = (flags.stop_after, pool(flags)?);
        let Some(timeout) = stop_after else {
            return anyhow::Ok(pool.run_until(highmark::shutdown_signal()).await?);
        };
        let stop = async {
            tokio::select! {
                _ = highmark::shutdown_signal() => {}
                () = tokio::time::sleep(timeout) => {}
            }
        };
        Ok(pool.run_until(stop).await?)
    })?;
    tracing::info!("{report:?}");
    Ok(())
}

struct Panicking;

impl<S: tracing::Subscriber> Layer<S> for Panicking {
    fn on_event(&self, event: &tracing::Event<'_>, _: layer::Context<'_, S>) {
        let is_own = event.metadata().target() == module_path!();
        assert!(is_own, "the subscriber was told to panic");
    }
}

struct Stalling(Duration, Once);

impl<S: tracing::Subscriber> Layer<S> for Stalling {
    fn on_event(&self, event: &tracing::Event<'_>, _: layer::Context<'_, S>) {
        event.record(&mut |_: &Field, value: &dyn Debug| {
            if format!("{value:?}") == r#""assigned""# {
                self.1.call_once(|| std::thread::sleep(self.0));
            }
        });
    }
}

pub(crate) fn main() -> ExitCode {
    let flags = Flags::parse();
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .finish()
        .with(flags.panicking_log.then_some(Panicking))
        .with(flags.stalling_log.map(|it| Stalling(it, Once::new())))
        .init();
    exit_code(run(flags))
}
