//! Tests that run once on the simulated cluster and once on Kafka, and expect the same of both.
//!
//! They keep the simulation from drifting. Each sees its cluster through pools and through a [`Backend`].

/// Makes two tests of each body.
macro_rules! on_both {
    ($(async fn $name:ident($rig:ident) $body:block)+) => {$(
        mod $name {
            use super::*;
            use crate::contract::backend::{Real, Simulated};

            async fn body($rig: &mut Rig) -> Result<()> $body

            #[tokio::test(start_paused = true)]
            async fn simulated() -> Result<()> {
                body(&mut Rig::new(Simulated::new())).await
            }

            // The body blocks on the broker, so its pools need another thread.
            #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
            async fn real() -> Result<()> {
                body(&mut Rig::new(Real::new())).await
            }
        }
    )+};
}

mod backend;
mod groups;
mod logs;

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use highmark::{
    Builder, Bytes, Control, Error, Failure, Hooks, Kafka, Mode, Pool, Protocol, Raw, RawRecord,
    Rebalance, Record, Report, async_trait, handler_fn,
};
use highmark_tests::{Commit, Message, WAIT_TIMEOUT, filter_protocols, unique};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use backend::Backend;

/// A cluster, and the topic and group of the case at hand.
struct Rig {
    cluster: Box<dyn Backend>,
    topic: String,
    group: String,
    protocol: Protocol,
    /// How many pools have been given settings.
    pools: usize,
}

impl Rig {
    fn new(cluster: impl Backend + 'static) -> Self {
        Self {
            cluster: Box::new(cluster),
            topic: String::new(),
            group: String::new(),
            protocol: Protocol::default(),
            pools: 0,
        }
    }

    /// Begins a case, with a new group and a new topic that has `records` in each partition.
    fn begin(&mut self, partitions: i32, records: usize) -> Result<()> {
        (self.topic, self.group) = (unique("contract"), unique("contract"));
        self.cluster.create_topic(&self.topic, partitions, false)?;
        (0..partitions).try_for_each(|partition| self.fill(partition, records))
    }

    fn fill(&self, partition: i32, records: usize) -> Result<()> {
        let message = Message::new("v").partition(partition);
        self.cluster.send(&self.topic, vec![message; records])
    }

    fn plant(&self, offset: i64, metadata: &str) -> Result<()> {
        let metadata = metadata.into();
        (self.cluster).plant(&self.group, &self.topic, &Commit { offset, metadata })
    }

    fn commit(&self, partition: usize) -> Result<Option<Commit>> {
        self.cluster.commit(&self.group, &self.topic, partition)
    }

    async fn committed(&self, partition: usize, offset: i64) -> Result<()> {
        let probe = || Ok(self.commit(partition)?.map(|commit| commit.offset));
        until("the commit", Some(offset), probe).await
    }

    fn start(&mut self) -> Result<Member> {
        self.start_with(NOTHING, |kafka| kafka, |pool| pool)
    }

    /// Starts a member whose handler holds the `held` records, and makes a letter of a value with a `!`.
    fn start_with(
        &mut self,
        held: Choice,
        settings: impl FnOnce(Kafka) -> Kafka,
        options: impl FnOnce(Builder) -> Builder,
    ) -> Result<Member> {
        let (seen, held) = (Seen::default(), watch::Sender::new(held));
        let (records, holds) = (seen.records.clone(), held.subscribe());
        let handler = handler_fn(Raw, move |record: Record<Option<Bytes>>| {
            records.lock().push(record.raw().clone());
            let mut holds = holds.clone();
            async move {
                let free = |held: &Choice| !held(record.partition(), record.offset());
                drop(holds.wait_for(free).await?);
                match record.value() {
                    Some(value) if value.contains(&b'!') => Err(Failure::dead_letter("refused")),
                    _ => Ok(()),
                }
            }
        });
        let kafka = self.cluster.kafka(&self.group)?.protocol(self.protocol);
        let kafka = kafka.set("topic.metadata.refresh.interval.ms", "500");
        let pool = Pool::builder(settings(kafka))
            .topic(&self.topic, handler)
            .mode(Mode::SharedPool)
            .hooks(seen.clone())
            .commit_interval(Duration::from_millis(50));
        let pool = options(pool).build()?;
        self.pools += 1;
        Ok(Member {
            number: self.pools - 1,
            seen,
            held,
            control: pool.control(),
            run: tokio::spawn(pool.run()),
        })
    }

    /// Runs a member until partition 0 is committed at `end`, and gives the offsets that it started.
    async fn consume_to(&mut self, end: i64) -> Result<Vec<i64>> {
        let mut member = self.start()?;
        self.committed(0, end).await?;
        member.stop().await?;
        Ok(member.started(0))
    }
}

/// Chooses records by partition and offset.
type Choice = fn(i32, i64) -> bool;
const NOTHING: Choice = |_, _| false;

struct Member {
    number: usize,
    seen: Seen,
    held: watch::Sender<Choice>,
    control: Control,
    run: JoinHandle<Result<Report, Error>>,
}

impl Member {
    /// The offsets that it has started in a partition, sorted.
    fn started(&self, partition: i32) -> Vec<i64> {
        let records = self.seen.records.lock();
        let own = records.iter().filter(|it| it.partition() == partition);
        let mut offsets = Vec::from_iter(own.map(RawRecord::offset));
        offsets.sort();
        offsets
    }

    /// Waits until its hooks have been told just this, with the number of partitions each time.
    async fn told(&self, wanted: &str) -> Result<()> {
        let probe = || Ok(self.seen.hooks.lock().join(", "));
        until("the hooks", wanted.to_owned(), probe).await
    }

    async fn finished(&self, records: u64) -> Result<()> {
        let probe = || Ok(self.control.status().finished);
        until("the finished records", records, probe).await
    }

    async fn owns(&self, partitions: usize) -> Result<()> {
        let probe = || Ok(self.control.status().partitions.len());
        until("the partitions", partitions, probe).await
    }

    /// Cancels what is held, and requires the last commit to land.
    async fn stop(&mut self) -> Result<()> {
        self.control.shutdown_now();
        ensure!(self.ended().await??.committed, "the last commit failed");
        Ok(())
    }

    async fn ended(&mut self) -> Result<Result<Report, Error>> {
        Ok(timeout(WAIT_TIMEOUT, &mut self.run).await??)
    }
}

#[derive(Clone, Default)]
struct Seen {
    records: Arc<Mutex<Vec<RawRecord>>>,
    hooks: Arc<Mutex<Vec<String>>>,
}

impl Seen {
    fn note(&self, hook: &str, rebalance: &Rebalance) {
        let count = rebalance.partitions.len();
        self.hooks.lock().push(format!("{hook} {count}"));
    }
}

#[async_trait]
impl Hooks for Seen {
    async fn assigned(&self, rebalance: &Rebalance) {
        self.note("assigned", rebalance);
    }

    async fn revoked(&self, rebalance: &Rebalance) {
        self.note("revoked", rebalance);
    }

    async fn lost(&self, rebalance: &Rebalance) {
        self.note("lost", rebalance);
    }
}

/// Asks `probe` until it gives `wanted`, on the runtime's clock.
async fn until<T: PartialEq + Debug>(
    what: &str,
    wanted: T,
    mut probe: impl FnMut() -> Result<T>,
) -> Result<()> {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        let seen = probe()?;
        if seen == wanted {
            return Ok(());
        }
        ensure!(
            Instant::now() < deadline,
            "{what}: wanted {wanted:?}, last saw {seen:?}"
        );
        sleep(Duration::from_millis(100)).await;
    }
}
