//! A downstream that fails, changes its capacity, or must be spared.

use super::{Overlap, Scale, Variant, waiting};
use crate::data::{Quirk, Shape};
use crate::job::Contestant::Highmark;
use crate::metric::{
    CAPACITY_SHARE, DEAD_LETTERS, DISORDER, LOST, OUTAGE_CALLS, RATE, RATE_HELD, REBALANCES,
    RECOVERY, SLOWDOWN,
};
use crate::target::Target;
use crate::trial::{Adaptive, Backlog, BadRecords, Outage, RateLimit, Size};

pub fn variants(scale: Scale) -> Vec<Variant> {
    let rate = |name, per_second| {
        Variant::new(
            name,
            RateLimit {
                per_second,
                length: scale.seconds(10),
            },
        )
        .targets([Target::of(RATE_HELD).at_least(0.98).at_most(1.02)])
    };

    // Every worker is in use at 20,000 records/s, so each retry takes a healthy record's turn.
    let saturated = |name, quirk| {
        let (records, cap) = (scale.count(1_500_000), scale.seconds(60));
        let shape = Shape {
            quirk,
            ..waiting(10)
        };
        let backlog = Backlog::new(shape, Size::Records { records, cap });
        Variant::new(name, BadRecords(backlog)).setup(|setup| setup.concurrency = 230)
    };
    vec![
        Variant::new(
            "outage/60s",
            Outage {
                length: scale.seconds(60),
            },
        )
        .setup(|setup| setup.concurrency = scale.count(200) as usize)
        .overlap(Overlap::Always)
        .targets([DEAD_LETTERS, LOST, DISORDER, REBALANCES].map(Target::none))
        .targets([
            Target::of(OUTAGE_CALLS).at_most(0.01),
            Target::of(RECOVERY).at_most(10.0),
        ]),
        Variant::new(
            "adaptive/steps",
            Adaptive {
                phase: scale.seconds(20),
            },
        )
        .setup(|setup| (setup.adaptive, setup.concurrency) = (true, 5_000))
        .targets(CAPACITY_SHARE.map(|metric| Target::of(metric).at_least(0.85)))
        .targets(SLOWDOWN.map(|metric| Target::of(metric).at_most(2.0))),
        rate("rate/100", 100).overlap(Overlap::Always),
        rate("rate/20000", 20_000),
        Variant::new(
            "flaky/5pc",
            scale.limited(
                Shape {
                    quirk: Some(Quirk::Flaky),
                    ..waiting(10)
                },
                1.2,
            ),
        )
        .toured(&[])
        .targets([Target::of(RATE)
            .divided_by("flat/spread", Highmark)
            .at_least(0.9)]),
        saturated("flaky/none-bad", None),
        saturated("flaky/1pc-bad", Some(Quirk::Bad)).targets([Target::of(RATE)
            .divided_by("flaky/none-bad", Highmark)
            .at_least(0.9)]),
    ]
}
