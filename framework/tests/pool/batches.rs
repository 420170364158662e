//! When a batch closes, and what it holds.

use std::sync::Arc;
use std::time::Duration;

use highmark::testing::{Message, until};
use highmark::{Batch, BatchHandler, Batching, Builder, Codec, Failure, HandlerExt, Mode};
use highmark::{Pool, Rate, Text, TopicOptions};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tower::limit::ConcurrencyLimitLayer;

use crate::support::*;

type Verdict = Arc<dyn Fn(&Batch<String>) -> Result<(), Failure> + Send + Sync>;

/// A batch handler that notes the offsets of each call.
#[derive(Clone)]
pub struct Tally {
    calls: Arc<Mutex<Vec<Vec<i64>>>>,
    batching: Batching,
    pub per_call: Duration,
    pub per_record: Duration,
    verdict: Verdict,
    gate: Gate,
}

impl Tally {
    pub fn new(batching: Batching) -> Self {
        Self::judging(batching, |_| Ok(()))
    }

    pub fn judging(
        batching: Batching,
        verdict: impl Fn(&Batch<String>) -> Result<(), Failure> + Send + Sync + 'static,
    ) -> Self {
        Self {
            calls: Arc::default(),
            batching,
            per_call: millis(10),
            per_record: Duration::ZERO,
            verdict: Arc::new(verdict),
            gate: Gate::new(),
        }
    }

    pub fn pool(&self, rig: &Rig, mode: Mode) -> Builder {
        rig.builder(mode).topic(TOPIC, self.clone())
    }

    pub fn calls(&self) -> Vec<Vec<i64>> {
        self.calls.lock().clone()
    }

    pub fn sizes(&self) -> Vec<usize> {
        self.calls.lock().iter().map(Vec::len).collect()
    }
}

impl BatchHandler for Tally {
    type Value = String;

    fn codec(&self) -> impl Codec<String> {
        Text
    }

    fn options(&self) -> TopicOptions {
        TopicOptions::new().batching(self.batching)
    }

    async fn handle(&self, batch: Batch<String>) -> Result<(), Failure> {
        let _call = self.gate.enter();
        let offsets = batch.records().iter().map(|record| record.offset());
        self.calls.lock().push(offsets.collect());
        sleep(self.per_call + self.per_record * batch.len() as u32).await;
        (self.verdict)(&batch)
    }
}

pub const fn of(size: usize) -> Batching {
    Batching::new(size, millis(50))
}

#[tokio::test(start_paused = true)]
async fn batches_fill_in_every_mode_with_many_keys_or_with_one() {
    for (mode, one_key) in MODES.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (rig, tally) = (Rig::new(1), Tally::new(of(100)));
        match one_key {
            true => rig.send_keys(0, &"k".repeat(1_000)),
            false => rig.fill(0, 1_000),
        }
        rig.start(tally.pool(&rig, mode)).caught_up().await;
        assert_eq!(tally.sizes(), [100; 10], "{mode:?}");
        assert_eq!(tally.calls().concat(), Vec::from_iter(0..1_000));
    }
}

#[tokio::test(start_paused = true)]
async fn one_key_or_partition_is_in_one_batch_at_a_time() {
    for mode in [Mode::PartitionOrdered, Mode::KeyOrdered] {
        let (rig, tally) = (Rig::new(1), Tally::new(of(10)));
        rig.send_keys(0, &"k".repeat(50));
        rig.start(tally.pool(&rig, mode)).caught_up().await;
        assert_eq!(tally.gate.peak(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_counts_as_one_call() {
    let (rig, tally) = (Rig::filled(1, 200), Tally::new(of(10)));
    rig.start(tally.pool(&rig, Mode::SharedPool).concurrency(3))
        .caught_up()
        .await;
    assert_eq!((tally.gate.peak(), tally.sizes()), (3, vec![10; 20]));
}

#[tokio::test(start_paused = true)]
async fn the_end_of_a_burst_goes_after_the_wait_and_is_committed() {
    for mode in MODES {
        let (rig, tally) = (Rig::new(1), Tally::new(Batching::new(100, secs(2))));
        let _member = rig.start(tally.pool(&rig, mode));
        settle().await;
        rig.send_keys(0, "ab");
        sleep(millis(1_900)).await;
        rig.send_keys(0, "c");
        sleep(millis(50)).await;
        assert_eq!(tally.sizes(), [0; 0]);
        sleep(millis(100)).await;
        assert_eq!(tally.calls(), [[0, 1, 2]], "{mode:?}");
        rig.until_committed(0, 3).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_closes_on_bytes_and_a_larger_record_goes_alone() {
    let (rig, tally) = (Rig::new(1), Tally::new(of(100).max_bytes(1_000)));
    for size in [300, 300, 300, 300, 5_000, 300] {
        rig.cluster.send(TOPIC, Message::new("x".repeat(size)));
    }
    rig.start(tally.pool(&rig, Mode::PartitionOrdered))
        .caught_up()
        .await;
    assert_eq!(tally.sizes(), [3, 1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_gathers_from_several_partitions_and_never_from_two_topics() {
    let (rig, tally) = (Rig::filled(3, 2), Tally::new(of(100)));
    rig.cluster.create_topic("other", 1);
    rig.cluster.send("other", "v");
    let builder = tally.pool(&rig, Mode::PartitionOrdered);
    rig.start(builder.topic("other", tally.clone()))
        .caught_up()
        .await;
    assert_eq!(sorted(tally.sizes()), [1, 6]);
}

#[tokio::test(start_paused = true)]
async fn a_half_full_batch_closes_at_a_hand_over_and_at_shutdown() {
    let (rig, tally) = (Rig::filled(1, 3), Tally::new(Batching::new(100, secs(100))));
    let member = rig.start(tally.pool(&rig, Mode::KeyOrdered));
    settle().await;
    rig.group.rebalance();
    sleep(secs(1)).await;
    assert_eq!((tally.sizes(), rig.committed(0)), (vec![3], Some(3)));
    rig.fill(0, 2);
    settle().await;
    member.stop().await.unwrap();
    assert_eq!((tally.sizes(), rig.committed(0)), (vec![3, 2], Some(5)));
}

#[tokio::test(start_paused = true)]
async fn limits_that_could_never_fill_a_batch_are_refused_or_do_not_wait_for_it() {
    let limits: [fn(Builder) -> Builder; 3] = [
        |pool| pool.buffer(20, 1 << 20),
        |pool| pool.buffer(100_000, 2_000),
        |pool| pool.mode(Mode::BoundedChannel { capacity: 10 }),
    ];
    for limit in limits {
        let (rig, tally) = (
            Rig::filled(1, 200),
            Tally::new(Batching::new(100, secs(10))),
        );
        match limit(tally.pool(&rig, Mode::KeyOrdered)).build() {
            Err(error) => assert!(error.to_string().contains("batch"), "{error}"),
            Ok(pool) => {
                let start = Instant::now();
                rig.cluster.start(pool).caught_up().await;
                assert!(start.elapsed() < secs(15), "{:?}", tally.sizes());
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_per_key_keeps_the_records_of_a_key_in_batches_of_their_own() {
    let (rig, tally) = (Rig::new(1), Tally::new(of(100).one_per_key()));
    rig.send_keys(0, "aabac--");
    rig.start(tally.pool(&rig, Mode::KeyOrdered))
        .caught_up()
        .await;
    let calls: Vec<_> = tally.calls().into_iter().map(sorted).collect();
    assert_eq!(calls, [vec![0, 2, 4, 5, 6], vec![1], vec![3]]);
}

#[tokio::test(start_paused = true)]
async fn newest_per_key_hands_over_the_newest_and_finishes_the_older_with_it() {
    for mode in [Mode::KeyOrdered, Mode::PartitionOrdered] {
        let (rig, tally) = (Rig::new(1), Tally::new(of(100).newest_per_key()));
        rig.send_keys(0, "aaba--");
        let member = rig.start(tally.pool(&rig, mode));
        member.caught_up().await;
        assert_eq!(sorted(tally.calls().concat()), [2, 3, 4, 5], "{mode:?}");
        assert_eq!(member.stop().await.unwrap().finished, 6);
    }
}

#[tokio::test(start_paused = true)]
async fn batches_shrink_to_fit_the_poll_interval() {
    let (rig, mut tally) = (Rig::filled(1, 500), Tally::new(of(100)));
    tally.per_record = millis(200);
    let builder = Pool::builder(rig.kafka().max_poll_interval(secs(10)));
    rig.start(builder.topic(TOPIC, tally.clone()))
        .caught_up()
        .await;
    let sizes = tally.sizes();
    assert!(sizes[1..].iter().all(|&size| size < 50), "{sizes:?}");
    assert!(sizes.len() < 50, "{sizes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_layer_wraps_the_whole_batch() {
    for pool_wide in [false, true] {
        let (rig, tally) = (Rig::filled(1, 100), Tally::new(of(10)));
        let (builder, limit) = (rig.builder(Mode::SharedPool), ConcurrencyLimitLayer::new(2));
        let builder = match pool_wide {
            true => builder.topic(TOPIC, tally.clone()).layer(limit),
            false => builder.topic(TOPIC, tally.clone().layer(limit)),
        };
        rig.start(builder).caught_up().await;
        assert_eq!((tally.gate.peak(), tally.sizes()), (2, vec![10; 10]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_counts_a_batch_once() {
    let (rig, tally) = (Rig::filled(1, 210), Tally::new(of(10)));
    let start = Instant::now();
    let member = rig.start(
        tally
            .pool(&rig, Mode::SharedPool)
            .rate_limit(Rate::per_second(2)),
    );
    until(|| member.status().finished == 210).await;
    assert!(
        (secs(9)..secs(11)).contains(&start.elapsed()),
        "{:?}",
        start.elapsed()
    );
    assert_eq!(tally.sizes(), [10; 21]);
}
