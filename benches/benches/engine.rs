//! What the engine's parts cost for each record, with no broker, at sizes that a scan would show up in.

use std::convert::Infallible;
use std::hint::black_box;
use std::time::Instant;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use futures::future::join_all;
use highmark::testing::drills::{Scheduler, Trackers};
use highmark::{Coalescer, Mode};

fn tracker(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("tracker");
    for (name, partitions, unfinished, finished) in [
        ("1 partition", 1, 1_000, 0),
        ("1,000 partitions", 1_000, 1_000, 0),
        ("1,000,000 unfinished", 64, 1_000_000, 0),
        ("10,000,000 behind a stuck one", 1, 1_000, 10_000_000),
    ] {
        let mut drill = None;
        group.bench_function(name, |bencher| {
            let drill = drill.get_or_insert_with(|| trackers(partitions, unfinished, finished));
            bencher.iter(|| drill.step());
        });
    }
}

fn checkpoint(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("checkpoint");
    for (name, unfinished, finished) in [
        ("10 unfinished", 10, 10_000),
        ("1,000 unfinished", 1_000, 10_000),
        ("1,000 unfinished, 10,000,000 finished", 1_000, 10_000_000),
        ("100,000 unfinished, trimmed", 100_000, 100_000),
    ] {
        let mut made = None;
        let make = || trackers(1, unfinished, finished);
        group.bench_function(format!("encode/{name}"), |bencher| {
            let drill = made.get_or_insert_with(make);
            bencher.iter(|| drill.encode());
        });
        group.bench_function(format!("decode/{name}"), |bencher| {
            let text = made.get_or_insert_with(make).encode();
            bencher.iter(|| Trackers::decode(black_box(&text)));
        });
    }
}

fn trackers(partitions: usize, unfinished: usize, finished: u64) -> Trackers {
    let mut drill = Trackers::new(partitions, unfinished);
    (0..finished).for_each(|_| drill.step());
    drill
}

fn scheduler(criterion: &mut Criterion) {
    const ALL_DIFFERENT: u64 = u64::MAX;
    let (key, channel) = (Mode::KeyOrdered, Mode::BoundedChannel { capacity: 10_000 });
    let mut group = criterion.benchmark_group("scheduler");
    // The keys are those of one partition. Last comes how many records finish before the timing.
    for (name, mode, partitions, keys, concurrency, finished) in [
        ("key/64 partitions", key, 64, 1_000, 1_000, 0),
        ("key/1 partition", key, 1, 64_000, 1_000, 0),
        ("key/1,000 partitions", key, 1_000, 64, 1_000, 0),
        (
            "key/1,000,000 live keys",
            key,
            64,
            ALL_DIFFERENT,
            1_000_000,
            0,
        ),
        (
            "key/10,000,000 behind a stuck one",
            key,
            1,
            64_000,
            1_000,
            10_000_000,
        ),
        (
            "partition/1,000 partitions",
            Mode::PartitionOrdered,
            1_000,
            64,
            500,
            0,
        ),
        (
            "shared/64 partitions",
            Mode::SharedPool,
            64,
            1_000,
            1_000,
            0,
        ),
        ("channel/64 partitions", channel, 64, 1_000, 1_000, 0),
    ] {
        let mut drill = None;
        group.bench_function(name, |bencher| {
            let drill = drill.get_or_insert_with(|| {
                let mut drill = Scheduler::new(mode, partitions, keys, concurrency);
                drill.finish(finished);
                assert!(
                    drill.running() > concurrency / 10,
                    "{name} is not under load"
                );
                drill
            });
            bencher.iter_custom(|records| {
                let began = Instant::now();
                drill.finish(records);
                began.elapsed()
            });
        });
    }
}

fn coalescer(criterion: &mut Criterion) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .expect("a runtime starts");
    let _entered = runtime.enter();
    let mut group = criterion.benchmark_group("coalescer");
    for callers in [100, 10_000] {
        let coalescer = Coalescer::builder()
            .size(100)
            .build_fn(|items: Vec<u64>| async { Ok::<_, Infallible>(items) })
            .expect("the settings are valid");
        group.throughput(Throughput::Elements(callers));
        group.bench_function(format!("{callers} callers"), |bencher| {
            let calls = || (0..callers).map(|item| coalescer.call(item));
            bencher.iter(|| runtime.block_on(join_all(calls())));
        });
    }
}

criterion_group!(benches, tracker, checkpoint, scheduler, coalescer);
criterion_main!(benches);
