//! Four experiments that each show one idea in a chart. They have no targets.

use std::time::Duration;

use super::{Overlap, Scale, Variant, waiting};
use crate::data::{Quirk, Shape};
use crate::job::Contestant::{Handmade, Plain};
use crate::job::{Mode, Style};
use crate::trial::{Input, Timeline};

pub fn variants(scale: Scale) -> Vec<Variant> {
    let watch = |name, shape, members, input, seconds| {
        let timeline = Timeline {
            shape: Shape {
                partitions: 4,
                ..shape
            },
            members,
            input,
            length: scale.seconds(seconds),
        };
        Variant::new(name, timeline)
            .setup(|setup| (setup.concurrency, setup.live) = (16, true))
            .overlap(Overlap::Always)
    };
    let live = |rate, seconds| Input::Live {
        rate,
        length: scale.seconds(seconds),
    };
    let workers = |name, count| {
        watch(name, waiting(20), 1, live(300, 10), 18).setup(|setup| setup.concurrency = count)
    };
    let one_slow = Shape {
        quirk: Some(Quirk::OneSlow {
            index: 120,
            ms: 5_000,
        }),
        ..waiting(10)
    };
    let backlog = |name, mode| {
        let shape = Shape {
            value_bytes: 10_000,
            ..waiting(20)
        };
        watch(name, shape, 1, Input::Backlog(scale.count(20_000)), 12)
            .setup(|setup| (setup.mode, setup.capacity) = (mode, Some(100)))
    };
    let calls = |name, style| {
        watch(name, waiting(50), 1, live(500, 12), 12)
            .setup(|setup| (setup.mode, setup.style) = (Mode::Partition, style))
    };

    vec![
        workers("experiments/workers-1", 1),
        workers("experiments/workers-4", 4),
        workers("experiments/workers-16", 16),
        watch("experiments/eviction", one_slow, 2, live(40, 25), 25)
            .setup(|setup| setup.poll_interval = Some(Duration::from_secs(3)))
            .beside(&[Plain]),
        backlog("experiments/channel", Mode::Channel),
        backlog("experiments/no-channel", Mode::Shared).by(Handmade),
        calls("experiments/single", Style::Closure),
        calls("experiments/batched", Style::Batch),
    ]
}
