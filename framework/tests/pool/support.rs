//! A cluster with one topic, a handler that tests can hold and fail, and the log of the test's thread.

use std::cell::RefCell;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Once};
use std::time::Duration;

use highmark::testing::faults::Faults;
use highmark::testing::{Cluster, Group, Member, Message, until};
use highmark::{
    Builder, Bytes, Codec, Failure, Handler, Kafka, Mode, Pool, Protocol, Raw, RawRecord, Record,
};
use tokio::sync::watch;
use tokio::time::sleep;

pub const GROUP: &str = "g";
pub const TOPIC: &str = "t";
pub const DLQ: &str = "dlq";
/// The default session timeout.
pub const SESSION: Duration = secs(45);

pub const MODES: [Mode; 4] = [
    Mode::PartitionOrdered,
    Mode::KeyOrdered,
    Mode::SharedPool,
    Mode::BoundedChannel { capacity: 200 },
];

pub const PROTOCOLS: [Protocol; 4] = [
    Protocol::CooperativeSticky,
    Protocol::Consumer,
    Protocol::Range,
    Protocol::RoundRobin,
];

pub const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(secs: u64) -> Duration {
    Duration::from_secs(secs)
}

/// Moves the clock past several commits, so that whatever can happen by itself has.
pub async fn settle() {
    sleep(secs(5)).await;
}

pub fn offsets(records: &[RawRecord]) -> Vec<i64> {
    records.iter().map(RawRecord::offset).collect()
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

fn places(records: &[RawRecord]) -> Vec<(i32, i64)> {
    sorted(records.iter().map(|it| (it.partition(), it.offset())))
}

/// A cluster with the topics [`TOPIC`] and [`DLQ`], seen from the group [`GROUP`].
pub struct Rig {
    pub cluster: Cluster,
    pub group: Group,
    pub faults: Faults,
}

impl Rig {
    pub fn new(partitions: i32) -> Self {
        start_log();
        let cluster = Cluster::new();
        cluster.create_topic(TOPIC, partitions);
        cluster.create_topic(DLQ, 1);
        Self {
            group: cluster.group(GROUP),
            faults: cluster.faults(),
            cluster,
        }
    }

    /// A rig whose partitions each hold `records` records with keys of their own.
    pub fn filled(partitions: i32, records: usize) -> Self {
        let rig = Self::new(partitions);
        (0..partitions).for_each(|partition| rig.fill(partition, records));
        rig
    }

    /// Sends records whose keys differ from each other.
    pub fn fill(&self, partition: i32, records: usize) {
        for n in 0..records {
            let message = Message::new("v").key(n.to_string()).partition(partition);
            self.cluster.send(TOPIC, message);
        }
    }

    /// Sends one record for each letter of `keys`, where `-` is no key.
    pub fn send_keys(&self, partition: i32, keys: &str) {
        for key in keys.bytes() {
            let message = Message::new("v").partition(partition);
            let keyed = message.clone().key([key]);
            self.cluster
                .send(TOPIC, if key == b'-' { message } else { keyed });
        }
    }

    pub fn kafka(&self) -> Kafka {
        self.cluster.kafka(GROUP)
    }

    /// A builder with no topics yet.
    pub fn builder(&self, mode: Mode) -> Builder {
        Pool::builder(self.kafka()).mode(mode)
    }

    /// A builder that handles [`TOPIC`] in key order with `gate`.
    pub fn pool(&self, gate: &Gate) -> Builder {
        gate.pool(self.kafka())
    }

    #[track_caller]
    pub fn start(&self, builder: Builder) -> Member {
        self.cluster.start(builder.build().unwrap())
    }

    /// Runs a new member until the group has caught up, and returns the offsets that it started.
    pub async fn finish(&self) -> Vec<i64> {
        let earlier = self.started().len();
        let member = self.start(self.pool(&Gate::new()));
        member.caught_up().await;
        assert!(member.stop().await.unwrap().committed);
        self.started().split_off(earlier)
    }

    pub fn committed(&self, partition: i32) -> Option<i64> {
        self.group.committed(TOPIC, partition)
    }

    #[track_caller]
    pub fn until_committed(&self, partition: i32, offset: i64) -> impl Future<Output = ()> {
        until(move || self.committed(partition) == Some(offset))
    }

    /// The offset of each attempt, in the order in which they started.
    pub fn started(&self) -> Vec<i64> {
        let attempts = self.group.attempts();
        attempts.iter().map(|it| it.record.offset()).collect()
    }

    /// The offset of each success, in order of time.
    pub fn succeeded(&self) -> Vec<i64> {
        offsets(&self.group.succeeded())
    }

    #[track_caller]
    pub fn assert_each_succeeded_once(&self) {
        let sent = self.cluster.records(TOPIC);
        assert_eq!(places(&self.group.succeeded()), places(&sent));
    }
}

/// Chooses records by partition and offset.
type Choice = Arc<dyn Fn(i32, i64) -> bool + Send + Sync>;

/// A handler that works for a set time, and holds or fails the records that it is told to.
#[derive(Clone)]
pub struct Gate {
    work: Duration,
    held: Arc<watch::Sender<Choice>>,
    failing: Arc<watch::Sender<Choice>>,
    running: Arc<AtomicUsize>,
    peak: Arc<AtomicUsize>,
}

impl Gate {
    pub fn new() -> Self {
        Self::taking(Duration::ZERO)
    }

    pub fn taking(work: Duration) -> Self {
        let nothing = || Arc::new(watch::Sender::<Choice>::new(Arc::new(|_, _| false)));
        Self {
            work,
            held: nothing(),
            failing: nothing(),
            running: Arc::default(),
            peak: Arc::default(),
        }
    }

    pub fn holding(choice: impl Fn(i32, i64) -> bool + Send + Sync + 'static) -> Self {
        let gate = Self::new();
        gate.hold(choice);
        gate
    }

    pub fn failing(choice: impl Fn(i32, i64) -> bool + Send + Sync + 'static) -> Self {
        let gate = Self::new();
        gate.fail(choice);
        gate
    }

    /// Holds these records, and lets all others go.
    pub fn hold(&self, choice: impl Fn(i32, i64) -> bool + Send + Sync + 'static) {
        self.held.send_replace(Arc::new(choice));
    }

    /// Gives these records, and no others, a retryable failure.
    pub fn fail(&self, choice: impl Fn(i32, i64) -> bool + Send + Sync + 'static) {
        self.failing.send_replace(Arc::new(choice));
    }

    /// Holds and fails nothing any more.
    pub fn open(&self) {
        self.fail(|_, _| false);
        self.hold(|_, _| false);
    }

    /// The calls whose futures are alive.
    pub fn running(&self) -> usize {
        self.running.load(SeqCst)
    }

    /// The most calls that were ever alive at once.
    pub fn peak(&self) -> usize {
        self.peak.load(SeqCst)
    }

    #[track_caller]
    pub fn until_running(&self, calls: usize) -> impl Future<Output = ()> {
        until(move || self.running() == calls)
    }

    /// A builder that handles [`TOPIC`] in key order with this gate.
    pub fn pool(&self, kafka: Kafka) -> Builder {
        Pool::builder(kafka)
            .mode(Mode::KeyOrdered)
            .topic(TOPIC, self.clone())
    }

    /// Counts a call until the result is dropped.
    pub fn enter(&self) -> impl Drop + use<> {
        struct Call(Arc<AtomicUsize>);
        impl Drop for Call {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }
        self.peak
            .fetch_max(self.running.fetch_add(1, SeqCst) + 1, SeqCst);
        Call(self.running.clone())
    }
}

impl Handler for Gate {
    type Value = Option<Bytes>;

    fn codec(&self) -> impl Codec<Option<Bytes>> {
        Raw
    }

    async fn handle(&self, record: Record<Option<Bytes>>) -> Result<(), Failure> {
        let _call = self.enter();
        let (partition, offset) = (record.partition(), record.offset());
        if !self.work.is_zero() {
            sleep(self.work).await;
        }
        let mut held = self.held.subscribe();
        drop(held.wait_for(|held| !held(partition, offset)).await?);
        if self.failing.borrow()(partition, offset) {
            return Err(Failure::retry("told to fail"));
        }
        Ok(())
    }
}

thread_local! {
    static LOG: RefCell<String> = RefCell::default();
}

struct ThreadLog;

impl Write for ThreadLog {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let text = String::from_utf8_lossy(bytes);
        print!("{text}");
        LOG.with_borrow_mut(|log| log.push_str(&text));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// One global subscriber serves all threads: with one for each, tracing may cache a call site as off.
fn start_log() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        tracing_subscriber::fmt()
            .with_writer(|| ThreadLog)
            .with_max_level(tracing::Level::DEBUG)
            .with_ansi(false)
            .without_time()
            .init();
    });
    LOG.take();
}

/// The lines logged on this thread since the last rig was made that hold all of `words`.
pub fn logged(words: &[&str]) -> Vec<String> {
    LOG.with_borrow(|log| {
        log.lines()
            .filter(|line| words.iter().all(|word| line.contains(word)))
            .map(String::from)
            .collect()
    })
}

#[track_caller]
pub fn assert_logged(words: &[&str]) {
    assert!(!logged(words).is_empty(), "no line holds {words:?}");
}
