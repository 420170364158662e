//! The whole fetcher, on librdkafka's mock cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};

use crate::client::fetcher::{CursorId, FetchEvent, Fetcher};
use crate::kafka::config::Config;
use crate::kafka::properties::Kafka;
use crate::kafka::protocol::cluster::Cluster;
use crate::kafka::protocol::fetcher::NativeFetcher;
use crate::settings::budget::{Budget, Load};
use crate::vocabulary::partition::{Epoch, Position, Source, TopicPartition};

const TIMEOUT: Duration = Duration::from_secs(120);
const READ_LIMIT: Load = Load {
    records: 10,
    bytes: 1 << 20,
};

struct ThreadWaker(Thread);

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

struct MockFixture {
    fetcher: NativeFetcher,
    producer: BaseProducer,
    mock: MockCluster<'static, DefaultProducerContext>,
    offsets: BTreeMap<CursorId, Vec<i64>>,
    /// The cursors whose `Readable` has not been answered.
    readable: Vec<CursorId>,
}

impl MockFixture {
    fn new(partition_count: i32, compression: &str, buffer_kbytes: &str) -> Self {
        let mock = MockCluster::new(2).unwrap();
        mock.create_topic("topic", partition_count, 2).unwrap();
        let kafka = Kafka::new(mock.bootstrap_servers(), "group")
            .set("fetch.wait.max.ms", "100")
            .set("queued.max.messages.kbytes", buffer_kbytes);
        let config = Config::check(&kafka, Budget::DEFAULT).unwrap();
        let waker = Waker::from(Arc::new(ThreadWaker(thread::current())));
        let producer = ClientConfig::new()
            .set("bootstrap.servers", mock.bootstrap_servers())
            .set("compression.type", compression)
            .set("linger.ms", "1000")
            .create();
        Self {
            fetcher: NativeFetcher::new(Cluster::start(&config).unwrap(), &config, waker),
            producer: producer.unwrap(),
            mock,
            offsets: BTreeMap::new(),
            readable: Vec::new(),
        }
    }

    fn produce_records(&self, partition: i32, record_count: usize, record_bytes: usize) {
        let value = vec![b'v'; record_bytes];
        for _ in 0..record_count {
            let record = BaseRecord::<(), _>::to("topic").partition(partition);
            self.producer.send(record.payload(&value)).unwrap();
        }
        self.producer.flush(TIMEOUT).unwrap();
    }

    fn open_cursor(&mut self, partition: i32, index: u8, offset: i64) -> CursorId {
        let slot = partition as u32;
        let epoch = Epoch { slot, serial: 0 };
        let source = Source::new(TopicPartition::new("topic", partition), epoch);
        let cursor = CursorId { epoch, index };
        (self.fetcher).open(cursor, source, Position::at(offset), usize::MAX);
        self.offsets.insert(cursor, Vec::new());
        cursor
    }

    /// Polls until `is_done`, and sleeps unless the fetcher has events or wakes the thread.
    fn poll_until(&mut self, is_reading: bool, is_done: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + TIMEOUT;
        while !is_done(self) {
            assert!(Instant::now() < deadline, "timeout: {:?}", self.offsets);
            while is_reading && let Some(cursor) = self.readable.pop() {
                self.fetcher.read(cursor, READ_LIMIT);
            }
            let mut events = Vec::new();
            self.fetcher.poll(&mut events);
            if events.is_empty() {
                thread::park_timeout(TIMEOUT);
            }
            for (cursor, event) in events {
                self.handle_event(cursor, event);
            }
        }
    }

    fn handle_event(&mut self, cursor: CursorId, event: FetchEvent) {
        match event {
            FetchEvent::Readable { .. } => {
                assert!(!self.readable.contains(&cursor));
                self.readable.push(cursor);
            }
            FetchEvent::Records { chunks, .. } => {
                for chunk in chunks {
                    let offsets = (0..chunk.len()).map(|index| chunk.fields(index).offset);
                    self.offsets.entry(cursor).or_default().extend(offsets);
                }
            }
            FetchEvent::Advanced { .. } => {}
            FetchEvent::OutOfRange { resume, .. } => panic!("out of range: resume={resume}"),
            FetchEvent::Failed { reason, .. } => panic!("{reason}"),
        }
    }

    fn read_to(&mut self, end_offset: i64) {
        let is_at_end = |offsets: &Vec<i64>| offsets.last() == Some(&(end_offset - 1));
        self.poll_until(true, |fixture| fixture.offsets.values().all(is_at_end));
    }
}

#[test]
fn cursors_of_one_partition_read_independently_through_a_leader_change() {
    let mut fixture = MockFixture::new(1, "none", "1024");
    fixture.mock.partition_leader("topic", 0, Some(1)).unwrap();
    (0..3).for_each(|_| fixture.produce_records(0, 20, 10));
    let cursors = [(0, 0), (1, 25), (2, 25)]
        .map(|(index, offset)| (fixture.open_cursor(0, index, offset), offset));
    fixture.read_to(60);
    fixture.mock.partition_leader("topic", 0, Some(2)).unwrap();
    fixture.produce_records(0, 20, 10);
    fixture.read_to(80);
    for (cursor, offset) in cursors {
        assert_eq!(fixture.offsets[&cursor], Vec::from_iter(offset..80));
    }
}

#[test]
fn unread_cursors_are_evicted_for_waiting_ones_and_lose_nothing() {
    // The buffer holds one batch, and each of the two brokers can exceed it once.
    let mut fixture = MockFixture::new(3, "none", "64");
    for partition in 0..3 {
        fixture.produce_records(partition, 30, 3_000);
        fixture.open_cursor(partition, 0, 0);
    }
    fixture.poll_until(false, |fixture| fixture.readable.len() == 3);
    fixture.read_to(30);
    let expected = Vec::from_iter(0..30);
    assert!(fixture.offsets.values().all(|it| *it == expected));
}

#[test]
fn compressed_partitions_take_turns_with_one_decompressor() {
    let mut fixture = MockFixture::new(4, "zstd", "64");
    for partition in 0..4 {
        fixture.produce_records(partition, 100, 5_000);
        fixture.open_cursor(partition, 0, 0);
    }
    fixture.poll_until(false, |fixture| fixture.readable.len() == 4);
    fixture.read_to(100);
    let expected = Vec::from_iter(0..100);
    assert!(fixture.offsets.values().all(|it| *it == expected));
}
