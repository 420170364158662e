//! What batching gains, and what each way to write a handler costs.

use super::{Overlap, Scale, Variant, waiting};
use crate::data::Shape;
use crate::job::Contestant::Highmark;
use crate::job::{Mode, Style, Work};
use crate::metric::{DISORDER, LAG, LOST, PER_CALL, RATE};
use crate::target::Target;
use crate::trial::Steady;

pub fn variants(scale: Scale) -> Vec<Variant> {
    let beside = |name| Target::of(RATE).divided_by(name, Highmark);
    let batch = |name, style| {
        Variant::new(name, scale.limited(waiting(50), 1.2))
            .overlap(Overlap::InTour)
            .toured(&[])
            .setup(|setup| (setup.mode, setup.style) = (Mode::Partition, style))
    };
    let orders = |name, mode, style, keeps_up| {
        let shape = Shape {
            partitions: 6,
            ..waiting(50)
        };
        Variant::new(
            name,
            Steady {
                shape,
                members: 3,
                rate: 200,
                length: scale.seconds(10),
                keeps_up,
            },
        )
        .setup(|setup| (setup.mode, setup.style, setup.work) = (mode, style, Work::Calls(2)))
        .overlap(Overlap::Always)
        .toured(&[])
        .targets([Target::none(DISORDER)])
    };
    let keeps_up = || [Target::of(LAG).at_most(1.0), Target::none(LOST)];
    // Two rounds differ by a tenth, long or short, so it takes many to see the 5% that is asked.
    let styled = |name, style| {
        Variant::new(name, scale.counted(Shape::default(), 2_000_000))
            .rounds(60)
            .setup(|setup| setup.style = style)
    };
    let against = |name| beside(name).round_by_round();
    let level_with = |name| against(name).at_least(0.95).at_most(1.05);

    vec![
        batch("batch/batched", Style::Batch).targets([beside("batch/unbatched").at_least(90.0)]),
        batch("batch/unbatched", Style::Closure),
        orders("orders/key", Mode::Key, Style::Closure, true).targets(keeps_up()),
        orders("orders/batched", Mode::Partition, Style::Batch, true).targets(keeps_up()),
        orders("orders/partition", Mode::Partition, Style::Closure, false).targets([
            Target::of(RATE).at_least(54.0).at_most(66.0),
            Target::of(LAG).at_least(1.0),
        ]),
        Variant::new("coalesce/100", scale.limited(waiting(50), 1.2))
            .setup(|setup| setup.style = Style::Coalesced)
            .targets([Target::of(PER_CALL).at_least(90.0)]),
        styled("styles/closure", Style::Closure),
        styled("styles/trait", Style::Trait).targets([level_with("styles/closure")]),
        styled("styles/macro", Style::Macro)
            .targets([level_with("styles/closure"), level_with("styles/trait")]),
        styled("styles/batch", Style::Batch).targets([against("styles/closure").at_least(1.0)]),
        styled("styles/layers", Style::Layered).targets([against("styles/closure").at_least(0.9)]),
    ]
}
