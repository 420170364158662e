//! Dead letters, their replay, and an outage of the downstream.

mod ids;
mod letters;
mod outage;
mod replay;
mod replay_groups;
mod topic_config;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::Result;
use highmark::{
    Builder, Bytes, Control, DeadLetters, Error, Failure, Kafka, Mode, Pool, Raw, RawRecord,
    Record, Replay, Report, handler_fn,
};
use highmark_tests::{Admin, Cluster, Commit, Message, shared, unique, wait_for, wait_until};
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use crate::stage::{self, Stage};

/// A source topic, the name of a dead-letter topic, and a group.
struct Setup {
    admin: &'static Admin,
    runtime: Runtime,
    source: String,
    letters: String,
    group: String,
    /// While set, the handler of [`Setup::pool`] gives up on every record.
    broken: Arc<AtomicBool>,
}

struct Running {
    control: Control,
    task: JoinHandle<Result<Report, Error>>,
}

impl Setup {
    fn new(partitions: i32, settings: &[(&str, &str)]) -> Result<Self> {
        let (admin, source) = (shared().admin(), unique("source"));
        admin.create_topic(&source, partitions, settings)?;
        Ok(Self {
            admin,
            runtime: Runtime::new()?,
            source,
            letters: unique("letters"),
            group: unique("group"),
            broken: Arc::new(true.into()),
        })
    }

    fn with_letters(self, partitions: i32, settings: &[(&str, &str)]) -> Result<Self> {
        self.admin
            .create_topic(&self.letters, partitions, settings)?;
        Ok(self)
    }

    fn send(&self, messages: impl IntoIterator<Item = Message>) -> Result<()> {
        shared().writer()?.send(&self.source, messages).map(drop)
    }

    fn kafka(&self) -> Kafka {
        Kafka::new(shared().bootstrap(), &self.group)
    }

    fn pool(&self) -> Builder {
        let broken = self.broken.clone();
        let handler = handler_fn(Raw, move |_: Record<Option<Bytes>>| {
            let result = match broken.load(SeqCst) {
                true => Err(Failure::dead_letter("no\nway".repeat(200_000))),
                false => Ok(()),
            };
            async { result }
        });
        Pool::builder(self.kafka())
            .mode(Mode::KeyOrdered)
            .topic(&self.source, handler)
            .dead_letter(DeadLetters::topic(&self.letters).flood_limit(None))
    }

    /// Commits offset 0 of `topic`'s partition 0 for `group`.
    fn commit_start(&self, group: &str, topic: &str) -> Result<()> {
        let (offset, metadata) = (0, String::new());
        (self.admin).commit(group, topic, 0, &Commit { offset, metadata })
    }

    /// Replays `letters` to a handler that fails each record again, and returns the records.
    fn replay_to_handler(&self, letters: impl Into<Replay>) -> Result<Vec<RawRecord>> {
        let (sender, records) = std::sync::mpsc::channel();
        let handler = handler_fn(Raw, move |record: Record<Option<Bytes>>| {
            let _ = sender.send(record.raw().clone());
            async { Err(Failure::dead_letter("failed again")) }
        });
        let builder = Pool::builder(self.kafka()).topic(&self.source, handler);
        let pool = builder.dead_letter(&self.letters).build_replay(letters)?;
        self.stopped(Running {
            control: pool.control(),
            task: self.runtime.spawn(pool.run()),
        })??;
        Ok(records.try_iter().collect())
    }

    fn start(&self, builder: Builder) -> Result<Running> {
        let pool = builder.build()?;
        Ok(Running {
            control: pool.control(),
            task: self.runtime.spawn(pool.run()),
        })
    }

    fn stopped(&self, running: Running) -> Result<Result<Report, Error>> {
        wait_until("the pool to stop", || Ok(running.task.is_finished()))?;
        Ok(self.runtime.block_on(running.task)?)
    }

    fn finish(&self, running: Running) -> Result<Report> {
        self.admin.wait_until_caught_up(&self.group, &self.source)?;
        running.control.shutdown();
        Ok(self.stopped(running)??)
    }
}

/// All of a topic, by partition and offset.
fn read(cluster: &Cluster, topic: &str) -> Result<Vec<RawRecord>> {
    let records = Arc::new(Mutex::new(Vec::new()));
    let seen = records.clone();
    let keep = handler_fn(Raw, move |record: Record<Option<Bytes>>| {
        seen.lock().push(record.raw().clone());
        async { Ok(()) }
    });
    let kafka = Kafka::new(cluster.bootstrap(), unique("reader"));
    let running = stage::Running::start(Pool::builder(kafka).topic(topic, keep).build()?);
    let count: i64 = cluster.admin().log_ends(topic)?.iter().sum();
    wait_for("the records", count as usize, || Ok(records.lock().len()))?;
    running.stop()?;
    let mut records = records.lock().clone();
    records.sort_by_key(|record| (record.partition(), record.offset()));
    Ok(records)
}

fn text<'a>(record: &'a RawRecord, header: &str) -> &'a str {
    str::from_utf8(record.header(header).expect(header)).unwrap()
}

/// Bytes that do not compress.
fn noise(len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..len).map(|_| random.u8(..)).collect()
}
