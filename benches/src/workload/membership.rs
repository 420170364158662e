//! What a restart or a crash costs.

use super::{Overlap, Scale, Variant};
use crate::job::Contestant::{FranzGo, Handmade};
use crate::job::Protocol;
use crate::metric::{DISORDER, DUPLICATES, LOST, MOVED_GAP, OLDEST_REPEAT, RETAINED_GAP};
use crate::target::Target;
use crate::trial::{Crash, Deploy};

pub fn variants(scale: Scale) -> Vec<Variant> {
    let deploy = |name, protocol, static_members| {
        let members = scale.count(12).max(3) as usize;
        Variant::new(
            name,
            Deploy {
                members,
                static_members,
            },
        )
        .setup(|setup| setup.protocol = protocol)
        .beside(&[Handmade])
        .targets([LOST, DUPLICATES, DISORDER].map(Target::none))
    };
    let of_handmade = |name, metric| Target::of(metric).divided_by(name, Handmade).at_most(1.1);
    let of_best = |metric, share| {
        Target::of(metric)
            .divided_by_best(
                "the best draining rival",
                "deploy/cooperative",
                [Handmade, FranzGo],
            )
            .at_most(share)
    };
    // A gap shorter than one handler call is no pause.
    let no_pause = || Target::of(RETAINED_GAP).at_most(Deploy::HANDLER_MS.into());

    vec![
        // Every contestant sends a heartbeat every 500 ms. prosody has no setting for that.
        deploy("deploy/cooperative", Protocol::Cooperative, false)
            .beside(&[FranzGo])
            .overlap(Overlap::InTour)
            .toured(&[Handmade, FranzGo])
            .targets([of_best(RETAINED_GAP, 0.25), of_best(MOVED_GAP, 1.1)]),
        deploy("deploy/kip848", Protocol::Kip848, false)
            .targets([no_pause(), of_handmade("deploy/kip848", MOVED_GAP)]),
        deploy("deploy/static", Protocol::Cooperative, true)
            .targets([no_pause(), of_handmade("deploy/static", MOVED_GAP)]),
        // The protocol revokes every partition, so those that come back have paused too.
        deploy("deploy/eager", Protocol::Eager, false)
            .targets([RETAINED_GAP, MOVED_GAP].map(|gap| of_handmade("deploy/eager", gap))),
        Variant::new(
            "crash/kill",
            Crash {
                behind: scale.count(200_000),
            },
        )
        .beside(&[Handmade])
        .overlap(Overlap::InTour)
        .toured(&[])
        .targets([LOST, DISORDER].map(Target::none))
        // The commit interval, and a quarter of it for the commit to reach the broker.
        .targets([Target::of(OLDEST_REPEAT).at_most(1_250.0)]),
    ]
}
