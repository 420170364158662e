//! The workloads: what is run, who takes part, and what highmark is meant to reach.

mod experiments;
mod failure;
mod footprint;
mod handlers;
mod membership;
mod sweep;
mod throughput;

use std::str::FromStr;
use std::time::Duration;

use crate::data::Shape;
use crate::job::{Contestant, Setup};
use crate::results::Entry;
use crate::target::Target;
use crate::trial::{Backlog, Size, Trial};

/// Every variant, with those of one workload side by side and its main one first.
pub fn all(scale: Scale) -> Vec<Variant> {
    [
        throughput::variants,
        membership::variants,
        failure::variants,
        handlers::variants,
        footprint::variants,
        experiments::variants,
        sweep::variants,
    ]
    .into_iter()
    .flat_map(|variants| variants(scale))
    .collect()
}

pub struct Variant {
    /// The workload, a slash, and what sets this variant apart.
    pub name: &'static str,
    pub trial: Box<dyn Trial>,
    pub setup: Setup,
    pub targets: Vec<Target>,
    pub rounds: usize,
    pub overlap: Overlap,
    /// Who takes part in the tour, which is `--quick` without names.
    pub tour: Vec<Contestant>,
    contestants: Vec<Contestant>,
}

/// When a variant's turns may share the machine with others.
#[derive(Clone, Copy, PartialEq)]
pub enum Overlap {
    Never,
    /// It mostly waits, but other turns blur its figures a little.
    InTour,
    /// It mostly waits, and its figures do not depend on a free processor.
    Always,
}

impl Variant {
    /// Highmark alone, with the default setup.
    fn new(name: &'static str, trial: impl Trial + 'static) -> Self {
        Self {
            name,
            rounds: trial.rounds(),
            trial: Box::new(trial),
            setup: Setup::default(),
            targets: Vec::new(),
            overlap: Overlap::Never,
            tour: Vec::new(),
            contestants: vec![Contestant::Highmark],
        }
    }

    fn setup(mut self, change: impl FnOnce(&mut Setup)) -> Self {
        change(&mut self.setup);
        self
    }

    fn beside(mut self, others: &[Contestant]) -> Self {
        self.contestants.extend(others);
        self
    }

    /// With every rival that runs in the setup's mode.
    fn against_all(self) -> Self {
        let rivals = Contestant::rivals(self.setup.mode);
        self.beside(&rivals)
    }

    fn by(self, contestant: Contestant) -> Self {
        Self {
            contestants: vec![contestant],
            ..self
        }
    }

    /// Part of the tour, for highmark and `others`.
    fn toured(self, others: &[Contestant]) -> Self {
        Self {
            tour: [&[Contestant::Highmark], others].concat(),
            ..self
        }
    }

    fn overlap(self, overlap: Overlap) -> Self {
        Self { overlap, ..self }
    }

    fn rounds(self, rounds: usize) -> Self {
        Self { rounds, ..self }
    }

    fn targets(mut self, targets: impl IntoIterator<Item = Target>) -> Self {
        self.targets.extend(targets);
        self
    }

    pub fn workload(&self) -> &'static str {
        self.name
            .split_once('/')
            .map_or(self.name, |(workload, _)| workload)
    }

    pub fn goes_by(&self, name: &str) -> bool {
        name == self.name || name == self.workload()
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.contestants.iter().map(|&contestant| Entry {
            variant: self.name,
            contestant,
        })
    }
}

/// The share of its full size that each run has.
#[derive(Clone, Copy, PartialEq)]
pub struct Scale(f64);

impl FromStr for Scale {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let share = text
            .parse()
            .ok()
            .filter(|share| (0.001..=1.0).contains(share));
        share.map(Self).ok_or("give a number from 0.001 to 1")
    }
}

impl Scale {
    pub const FULL: Self = Self(1.0);

    fn count(self, full: u64) -> u64 {
        (full as f64 * self.0).ceil() as u64
    }

    fn seconds(self, full: u64) -> Duration {
        Duration::from_secs(full).mul_f64(self.0)
    }

    /// A backlog that no consumer can finish in under ten seconds.
    ///
    /// Whoever runs for `cap` times the limit has under `1 / cap` of it, however much it finished by
    /// then. So the cap must be long enough for that to miss the workload's target.
    fn limited(self, shape: Shape, cap: f64) -> Backlog {
        let limit = self.seconds(10);
        Backlog::new(shape, Size::Limit { limit, cap })
    }

    /// A backlog of a fixed size, for a workload that has no limit.
    fn counted(self, shape: Shape, records: u64) -> Backlog {
        let (records, cap) = (self.count(records), Duration::from_secs(5));
        Backlog::new(shape, Size::Records { records, cap })
    }

    /// Records that need only decoding.
    fn noop(self) -> Backlog {
        self.counted(Shape::default(), 10_000_000)
    }
}

/// The default shape, with calls that take `ms`.
fn waiting(ms: u32) -> Shape {
    Shape {
        ms,
        ..Shape::default()
    }
}
