//! What a seed chooses. Faults are dealt from shuffled decks, so that each comes before any comes again.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;

use super::{NODES, SESSION};
use crate::Order;

pub(super) const CONCURRENCY: usize = 32;

const MODES: [(&str, Order); 4] = [
    ("partition", Order::Partition),
    ("key", Order::Key),
    ("shared", Order::Any),
    (
        "channel",
        Order::Arrival {
            concurrency: CONCURRENCY,
        },
    ),
];
const GROUPS: usize = MODES.len() * 2;

/// The settings that one group's workers share.
pub(super) struct Group {
    pub name: String,
    pub mode: &'static str,
    pub order: Order,
    /// The assignor under the classic protocol. None means KIP-848.
    pub assignor: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ClusterFault {
    Nothing,
    KillCoordinator { group: usize },
    Kill { node: i32 },
    Stop { node: i32 },
}

/// Each names a worker's seat. Seat 0 is only ever frozen, so that a leak has the whole run to show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WorkerFault {
    Kill(usize),
    Terminate(usize),
    Freeze(usize),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Round {
    /// Whether it begins by adding a partition.
    pub grows: bool,
    pub cluster: ClusterFault,
    /// From the cluster's fault to the workers'.
    pub lead: Duration,
    /// One for each group.
    pub workers: Vec<WorkerFault>,
    /// From then until they heal: longer than a session.
    pub hold: Duration,
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            grows,
            cluster,
            lead,
            workers,
            hold,
        } = self;
        let growth = if *grows { "a new partition, " } else { "" };
        write!(
            f,
            "{growth}{cluster:?}, after {lead:?} {workers:?} for {hold:?}"
        )
    }
}

pub(super) struct Plan {
    rng: Rng,
    seats: usize,
    growth: Vec<bool>,
    cluster: Vec<ClusterFault>,
    workers: Vec<WorkerFault>,
}

impl Plan {
    pub fn new(seed: u64, seats: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let group = rng.usize(..GROUPS);
        Self {
            rng,
            seats,
            // The shortest run has one round, and gets these two.
            growth: vec![true],
            cluster: vec![ClusterFault::KillCoordinator { group }],
            workers: Vec::new(),
        }
    }

    /// Every mode under both protocols. One of the classic groups is eager. On a release without
    /// KIP-848, a second classic group replaces each KIP-848 group.
    pub fn groups(&mut self) -> Vec<Group> {
        let mut assignors = ["cooperative-sticky"; MODES.len()];
        assignors[self.rng.usize(..MODES.len())] = ["range", "roundrobin"][self.rng.usize(..2)];
        let second_group = if crate::supports_kip_848() {
            ("kip-848", None)
        } else {
            ("second-classic", Some("cooperative-sticky"))
        };
        let pairs = MODES.into_iter().zip(assignors);
        let groups = pairs.flat_map(|((mode, order), assignor)| {
            [(assignor, Some(assignor)), second_group].map(|(label, assignor)| Group {
                name: format!("{mode}-{label}"),
                mode,
                order,
                assignor,
            })
        });
        groups.collect()
    }

    pub fn round(&mut self) -> Round {
        let (rng, seats) = (&mut self.rng, self.seats);
        let cluster = deal(rng, &mut self.cluster, |rng| {
            let (group, node) = (rng.usize(..GROUPS), rng.i32(1..=NODES));
            vec![
                ClusterFault::Nothing,
                ClusterFault::KillCoordinator { group },
                ClusterFault::Kill { node },
                ClusterFault::Stop { node },
            ]
        });
        let grows = deal(rng, &mut self.growth, |_| vec![true, false, false, false]);
        let workers = (0..GROUPS).map(|_| {
            deal(rng, &mut self.workers, |rng| {
                vec![
                    WorkerFault::Kill(rng.usize(1..seats)),
                    WorkerFault::Terminate(rng.usize(1..seats)),
                    WorkerFault::Freeze(rng.usize(..seats)),
                ]
            })
        });
        Round {
            grows,
            cluster,
            workers: workers.collect(),
            lead: Duration::from_millis(rng.u64(..2_000)),
            hold: SESSION + Duration::from_millis(rng.u64(1_000..3_000)),
        }
    }
}

fn deal<T>(rng: &mut Rng, deck: &mut Vec<T>, fresh: impl FnOnce(&mut Rng) -> Vec<T>) -> T {
    if deck.is_empty() {
        *deck = fresh(rng);
        rng.shuffle(deck);
    }
    deck.pop().expect("a fresh deck has cards")
}
