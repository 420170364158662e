//! What a pool costs in latency, in processor time when idle, and in memory.

use std::time::Duration;

use super::{Overlap, Scale, Variant, waiting};
use crate::data::{BatchLayout, Shape};
use crate::job::Contestant::{Bare, Highmark};
use crate::metric::{IDLE_CPU, P99, REQUEST_RATE, RSS};
use crate::target::Target;
use crate::trial::{Backlog, Idle, Size, Steady};

/// The default buffer of 64 MiB, and 64 MiB for all the rest.
const MEMORY_BOUND_MIB: f64 = 128.0;
/// The value size at which zstd reaches the ratio of [`ZSTD_BATCH_LAYOUT`].
const ZSTD_VALUE_BYTES: u32 = 25_000;
const ZSTD_BATCH_LAYOUT: BatchLayout = BatchLayout {
    uncompressed_bytes: 1_000_000,
    compression_ratio: 800,
};

pub fn variants(scale: Scale) -> Vec<Variant> {
    let memory = |name, shape, records| {
        let cap = Duration::from_secs(10);
        Variant::new(name, Backlog::new(shape, Size::Records { records, cap }))
            .overlap(Overlap::Always)
            .setup(|setup| setup.concurrency = 256)
            .targets([Target::of(RSS).below(MEMORY_BOUND_MIB)])
    };
    let uncompressed = |name, value_bytes, records| {
        let shape = Shape {
            partitions: 256,
            value_bytes,
            ..waiting(1_000)
        };
        memory(name, shape, scale.count(records))
    };
    let zstd = |name, batches_per_partition: u64| {
        // Scaling the partitions instead of their records keeps the batches full.
        let partitions = scale.count(256);
        let shape = Shape {
            partitions: partitions as u32,
            value_bytes: ZSTD_VALUE_BYTES,
            compression: "zstd",
            batch_layout: Some(ZSTD_BATCH_LAYOUT),
            ..waiting(1_000)
        };
        let records_per_batch = u64::from(ZSTD_BATCH_LAYOUT.uncompressed_bytes / ZSTD_VALUE_BYTES);
        memory(
            name,
            shape,
            partitions * batches_per_partition * records_per_batch,
        )
    };
    let idle = |name, broker_count| {
        Variant::new(
            name,
            Idle {
                partitions: 256,
                broker_count,
                length: scale.seconds(20),
            },
        )
        .setup(|setup| setup.uses_client_defaults = true)
        .beside(&[Bare])
        .targets([Target::of(IDLE_CPU).below(0.01)])
    };
    let level_with = |name| {
        Target::of(RSS)
            .divided_by(name, Highmark)
            .at_least(0.9)
            .at_most(1.1)
    };

    vec![
        Variant::new(
            "latency/5000",
            Steady {
                shape: Shape::default(),
                members: 1,
                rate: 5_000,
                length: scale.seconds(5),
                keeps_up: true,
            },
        )
        .beside(&[Bare])
        .rounds(3)
        .toured(&[Bare])
        .targets([Target::of(P99).minus("latency/5000", Bare).at_most(2.0)]),
        idle("idle/256", 1)
            .overlap(Overlap::Always)
            .toured(&[])
            .targets([Target::of(REQUEST_RATE).at_most(4.0)]),
        idle("idle/three-brokers", 3).targets([Target::of(REQUEST_RATE)
            .divided_by("idle/three-brokers", Bare)
            .below(1.0)]),
        uncompressed("memory/100b", 100, 300_000).toured(&[]),
        uncompressed("memory/100b-x10", 100, 3_000_000)
            .toured(&[])
            .targets([level_with("memory/100b")]),
        uncompressed("memory/100k", 100 << 10, 3_000),
        uncompressed("memory/100k-x10", 100 << 10, 30_000).targets([level_with("memory/100k")]),
        zstd("memory/zstd", 1),
        zstd("memory/zstd-x10", 10).targets([level_with("memory/zstd")]),
    ]
}
