//! How fast a backlog goes.

use std::time::Duration;

use super::{Scale, Variant, waiting};
use crate::contestant::steps_in;
use crate::data::{BatchLayout, Quirk, Shape};
use crate::job::Contestant::{Bare, FranzGo, Handmade, Highmark, Prosody, Spring};
use crate::job::{Contestant, Mode, Work};
use crate::metric::{FETCH_RATIO, RATE, SHARE};
use crate::target::Target;
use crate::trial::{Backlog, Relay, Size};

pub fn variants(scale: Scale) -> Vec<Variant> {
    let ahead = |name, rival, times| Target::of(RATE).divided_by(name, rival).at_least(times);
    let of_limit = |share| Target::of(SHARE).at_least(share);
    let fastest = |name, mode, as_in_key_order: &[Contestant]| {
        let mut rivals = Contestant::rivals(mode);
        rivals.retain(|&rival| rival != FranzGo);
        let best = Target::of(RATE)
            .divided_by_best("the best Rust or Java rival", name, rivals)
            .among("noop/key", as_in_key_order.iter().copied());
        [best.at_least(2.0), ahead(name, FranzGo, 1.0)]
    };
    let noop = |name, mode, as_in_key_order: &[Contestant]| {
        Variant::new(name, scale.noop())
            .setup(|setup| setup.mode = mode)
            .against_all()
            .targets(fastest(name, mode, as_in_key_order))
            .targets([ahead("noop/key", Bare, 0.9)])
    };
    let flat = |name, backlog: Backlog, share| {
        Variant::new(name, backlog.with_fetch_ratio())
            .targets([of_limit(share), Target::of(FETCH_RATIO).at_most(1.2)])
    };
    // A limit of 17 s gives each partition 850 records, which is one batch.
    let many_partitions = Backlog::new(
        Shape {
            partitions: scale.count(2_000) as u32,
            batch_layout: Some(BatchLayout {
                uncompressed_bytes: 100_000,
                compression_ratio: 1,
            }),
            ..waiting(10)
        },
        Size::Limit {
            limit: scale.seconds(17),
            cap: 1.2,
        },
    );
    // A rival leaves the hottest key for last, so a part of its run would look far too good.
    let zipf = |exponent| {
        let shape = Shape {
            zipf: Some(exponent),
            ..waiting(10)
        };
        scale.limited(shape, 1.6)
    };
    // No rival looks for the critical path, so all count as first come, first served.
    let first_come = Target::of(RATE).divided_by_best(
        "the best first-come-first-served rival",
        "zipf/0.5",
        Contestant::rivals(Mode::Key),
    );
    let steps = steps_in(Duration::from_micros(200));
    let cpu = |name, shape| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Variant::new(name, scale.counted(shape, 50_000 * cores as u64))
            .setup(|setup| setup.work = Work::Compute(steps))
            .beside(&[Handmade])
            .targets([ahead(name, Handmade, 0.95)])
    };

    vec![
        noop("noop/key", Mode::Key, &[])
            .beside(&[Bare])
            .toured(&[Handmade, FranzGo, Bare]),
        Variant::new("noop/no-metrics", scale.noop())
            .setup(|setup| setup.metrics = false)
            .targets([Target::of(RATE)
                .divided_by("noop/key", Highmark)
                .at_most(1.05)]),
        noop("noop/partition", Mode::Partition, &[Spring]),
        noop("noop/shared", Mode::Shared, &[Spring, Prosody]),
        noop("noop/channel", Mode::Channel, &[]),
        Variant::new(
            "noop/10k",
            scale.counted(
                Shape {
                    value_bytes: 10 << 10,
                    ..Shape::default()
                },
                300_000,
            ),
        )
        .beside(&[Bare])
        .targets([ahead("noop/10k", Bare, 0.9)]),
        Variant::new(
            "wide/20000",
            scale.limited(
                Shape {
                    keys: 1_000_000,
                    ..waiting(10)
                },
                1.0,
            ),
        )
        .setup(|setup| setup.concurrency = 20_000)
        .against_all()
        .toured(&[Handmade, FranzGo])
        .targets(fastest("wide/20000", Mode::Key, &[])),
        flat("flat/spread", scale.limited(waiting(10), 1.1), 0.97)
            .against_all()
            .toured(&[]),
        flat(
            "flat/one-partition",
            scale.limited(
                Shape {
                    partitions: 1,
                    ..waiting(10)
                },
                1.1,
            ),
            0.97,
        ),
        flat("flat/2000-partitions", many_partitions, 0.9),
        Variant::new("zipf/0.5", zipf(0.5))
            .against_all()
            .toured(&[Handmade])
            .targets([of_limit(0.9), first_come.at_least(1.4)]),
        Variant::new("zipf/1.0", zipf(1.0)).targets([of_limit(0.9)]),
        Variant::new(
            "tail/500ms",
            scale.limited(
                Shape {
                    quirk: Some(Quirk::Tail),
                    ..waiting(5)
                },
                1.2,
            ),
        )
        .against_all()
        .toured(&[])
        .targets([of_limit(0.9)]),
        Variant::new(
            "relay/key",
            Relay(scale.counted(Shape::default(), 3_000_000)),
        )
        .beside(&[Handmade])
        .toured(&[Handmade])
        .targets([ahead("relay/key", Handmade, 1.0)]),
        cpu("cpu/spread", Shape::default()),
        cpu(
            "cpu/busy-keys",
            Shape {
                partitions: 8,
                keys: 8,
                ..Shape::default()
            },
        ),
    ]
}
