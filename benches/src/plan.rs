//! Who runs what, and in which order.
//!
//! First come the untimed checks, then the turns that mostly wait, several at a time, and then the rest
//! one by one. There every entry of a workload has its turn before any has the next, so that a machine
//! whose speed drifts treats them alike. An entry that a target compares with runs too, and only once.
//!
//! Unless the user sets the rounds, an outside rival has just one where more could change no verdict.

use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::job::Contestant;
use crate::metric::RATE;
use crate::results::{Entry, Results};
use crate::target::Target;
use crate::workload::{Overlap, Variant};

/// How many turns that mostly wait run at a time.
pub const LANES: usize = 5;
/// A rival with less than this share of the best one's rate decides no target.
const FAR_BEHIND: f64 = 2.0 / 3.0;

/// What the user asked for. An empty list stands for all.
#[derive(Default)]
pub struct Choice<'a> {
    pub names: &'a [String],
    pub only: &'a [Contestant],
    pub rounds: Option<usize>,
    pub quick: bool,
}

pub struct Plan<'a> {
    pub checks: Vec<Check<'a>>,
    /// The rounds of one entry each, the longest first.
    pub together: Vec<Vec<Turn<'a>>>,
    pub alone: Vec<Turn<'a>>,
}

/// The untimed pass that checks count and order.
pub struct Check<'a> {
    pub turn: Turn<'a>,
    /// The entries that have no figures if it fails.
    pub covers: Vec<Entry>,
}

#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub variant: &'a Variant,
    pub contestant: Contestant,
    /// Counted from 1, with 0 for a check.
    round: usize,
    /// Whether it is left out if the rival proves to be far behind.
    pub optional: bool,
}

impl Turn<'_> {
    pub fn entry(&self) -> Entry {
        Entry {
            variant: self.variant.name,
            contestant: self.contestant,
        }
    }

    pub fn length(&self) -> Duration {
        let start = match self.contestant {
            Contestant::Spring | Contestant::ParallelConsumer => Duration::from_secs(8),
            _ => Duration::from_millis(500),
        };
        start
            + self
                .variant
                .trial
                .length(self.contestant, &self.variant.setup)
    }

    pub fn is_needless(&self, results: &Results) -> bool {
        let rate = |contestant| {
            results.figure(
                Entry {
                    contestant,
                    ..self.entry()
                },
                RATE,
            )
        };
        let mut others = Contestant::rivals(self.variant.setup.mode);
        others.retain(|&rival| rival != Contestant::FranzGo);
        let best = others.into_iter().filter_map(rate).fold(0.0, f64::max);
        self.optional && rate(self.contestant).is_some_and(|own| own < FAR_BEHIND * best)
    }
}

impl fmt::Display for Turn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.round {
            0 => write!(f, "{}, check", self.entry()),
            round => write!(f, "{}, round {round}", self.entry()),
        }
    }
}

impl Choice<'_> {
    fn is_tour(&self) -> bool {
        self.quick && self.names.is_empty()
    }

    fn entries(&self, variants: &[Variant]) -> Result<Vec<Entry>> {
        for name in self.names {
            ensure!(
                variants.iter().any(|variant| variant.goes_by(name)),
                "there is no workload or variant `{name}`; --list shows them all"
            );
        }
        let mut entries = Vec::new();
        for variant in variants {
            if self.is_tour() {
                let toured = |entry: &Entry| variant.tour.contains(&entry.contestant);
                entries.extend(variant.entries().filter(toured));
            } else if self.names.is_empty() || self.names.iter().any(|name| variant.goes_by(name)) {
                entries.extend(variant.entries());
                entries.extend(variant.targets.iter().flat_map(Target::baselines));
            }
        }
        entries.retain(|entry| self.only.is_empty() || self.only.contains(&entry.contestant));
        ensure!(
            !entries.is_empty(),
            "--only names no contestant of these workloads; --list shows who takes part"
        );
        Ok(entries)
    }
}

impl<'a> Plan<'a> {
    pub fn new(variants: &'a [Variant], choice: &Choice<'_>) -> Result<Self> {
        let wanted = choice.entries(variants)?;
        let targets = variants.iter().flat_map(|variant| &variant.targets);
        let compared: Vec<_> = targets.flat_map(Target::baselines).collect();
        let mut turns = Vec::new();
        for workload in variants.chunk_by(|a, b| a.workload() == b.workload()) {
            let usual = if choice.quick { 1 } else { workload[0].rounds };
            for round in 1..=choice.rounds.unwrap_or(usual) {
                for variant in workload {
                    let spares = round > 1 && choice.rounds.is_none();
                    let entries = variant.entries().filter(|entry| {
                        let is_aside = entry.contestant.is_outside() && !compared.contains(entry);
                        wanted.contains(entry) && !(spares && is_aside)
                    });
                    turns.extend(entries.map(|Entry { contestant, .. }| Turn {
                        variant,
                        contestant,
                        round,
                        optional: spares
                            && contestant.is_outside()
                            && contestant != Contestant::FranzGo,
                    }));
                }
            }
        }
        let checks = checks(&turns);
        let (mut waiting, alone): (Vec<_>, Vec<_>) = turns.into_iter().partition(|turn| match turn
            .variant
            .overlap
        {
            Overlap::Never => false,
            Overlap::InTour => choice.is_tour(),
            Overlap::Always => true,
        });
        waiting.sort_by_key(|turn| (turn.variant.name, turn.contestant.name()));
        let mut together: Vec<_> = waiting
            .chunk_by(|a, b| a.entry() == b.entry())
            .map(<[_]>::to_vec)
            .collect();
        together.sort_by_key(|turns| Reverse(length(turns)));
        Ok(Self {
            checks,
            together,
            alone,
        })
    }

    /// Every timed turn, in about the order in which they run.
    pub fn turns(&self) -> impl DoubleEndedIterator<Item = &Turn<'a>> {
        self.together.iter().flatten().chain(&self.alone)
    }

    /// How long the turns that mostly wait take.
    pub fn length_together(&self) -> Duration {
        let mut lanes = [Duration::ZERO; LANES];
        for turns in &self.together {
            lanes[0] += length(turns);
            lanes.sort();
        }
        lanes[LANES - 1]
    }
}

pub fn length<'a: 'b, 'b>(turns: impl IntoIterator<Item = &'b Turn<'a>>) -> Duration {
    turns.into_iter().map(Turn::length).sum()
}

/// highmark is checked in each variant, and any other contestant once in each mode.
fn checks<'a>(turns: &[Turn<'a>]) -> Vec<Check<'a>> {
    let due = |turn: &&Turn<'_>| turn.round == 1 && turn.variant.trial.needs_check();
    let mut turns: Vec<_> = turns.iter().filter(due).collect();
    // Calls that take time show a fault of order best.
    turns.sort_by_key(|turn| turn.variant.workload() != "flat");
    let kind = |turn: &Turn<'_>| {
        let own = turn.contestant == Contestant::Highmark || turn.variant.workload() == "relay";
        (
            turn.contestant,
            turn.variant.setup.mode,
            own.then_some(turn.variant.name),
        )
    };
    let mut checks: Vec<Check<'a>> = Vec::new();
    for turn in turns {
        match checks
            .iter_mut()
            .find(|check| kind(&check.turn) == kind(turn))
        {
            Some(check) => check.covers.push(turn.entry()),
            None => checks.push(Check {
                turn: Turn { round: 0, ..*turn },
                covers: vec![turn.entry()],
            }),
        }
    }
    checks
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Contestant::{Bare, FranzGo, Handmade, Prosody, Ruststream, Spring};
    use crate::metric::Sample;
    use crate::workload::{Scale, all};

    fn plan(names: &[&str], choice: Choice<'_>) -> Result<Plan<'static>> {
        let names: Vec<_> = names.iter().map(|&name| name.into()).collect();
        Plan::new(
            all(Scale::FULL).leak(),
            &Choice {
                names: &names,
                ..choice
            },
        )
    }

    fn only(only: &[Contestant]) -> Choice<'_> {
        Choice {
            only,
            ..Choice::default()
        }
    }

    fn shown<'a>(turns: impl IntoIterator<Item = &'a Turn<'static>>) -> Vec<String> {
        turns.into_iter().map(Turn::to_string).collect()
    }

    #[test]
    fn contestants_take_turns() {
        let twice = Choice {
            rounds: Some(2),
            ..Choice::default()
        };
        assert_eq!(
            shown(&plan(&["noop/10k"], twice).unwrap().alone),
            [
                "noop/10k highmark, round 1",
                "noop/10k bare, round 1",
                "noop/10k highmark, round 2",
                "noop/10k bare, round 2",
            ]
        );
    }

    #[test]
    fn one_check_covers_all_of_a_rivals_entries_in_a_mode() {
        let checks = plan(&[], only(&[Ruststream])).unwrap().checks;
        assert_eq!(
            shown(checks.iter().map(|check| &check.turn)),
            [
                "flat/spread ruststream, check",
                "noop/partition ruststream, check",
                "noop/shared ruststream, check"
            ]
        );
        assert_eq!(checks[0].covers.len(), 5);
    }

    #[test]
    fn a_baseline_from_another_workload_runs_too_and_only_once() {
        for names in [&["flaky"][..], &["flat", "flaky"]] {
            let mut turns = shown(plan(names, Choice::default()).unwrap().turns());
            turns.retain(|turn| turn.starts_with("flat/spread highmark"));
            assert_eq!(turns.len(), 3);
        }
    }

    #[test]
    fn only_a_rival_that_is_far_behind_the_best_sits_out_and_never_franz_go() {
        let plan = plan(&["wide"], only(&[Handmade, FranzGo, Spring, Prosody])).unwrap();
        let mut results = Results::default();
        for (contestant, rate) in [
            (Handmade, 90.0),
            (FranzGo, 1.0),
            (Spring, 59.0),
            (Prosody, 61.0),
        ] {
            let entry = Entry {
                variant: "wide/20000",
                contestant,
            };
            results.add(entry, Sample::default().with(RATE, rate));
        }
        assert_eq!(
            shown(plan.turns().filter(|turn| turn.is_needless(&results))),
            ["wide/20000 spring, round 2", "wide/20000 spring, round 3"]
        );
    }

    #[test]
    fn a_rival_that_no_target_compares_with_has_one_round_unless_the_user_says() {
        for (rounds, turns) in [(None, 1), (Some(3), 3)] {
            let choice = Choice {
                rounds,
                ..only(&[FranzGo])
            };
            assert_eq!(plan(&["tail"], choice).unwrap().alone.len(), turns);
        }
    }

    #[test]
    fn the_tour_has_one_round_of_each_main_workload() {
        let tour = plan(
            &[],
            Choice {
                quick: true,
                ..Choice::default()
            },
        )
        .unwrap();
        assert!(tour.turns().all(|turn| turn.round == 1));
        let mut workloads: Vec<_> = tour.turns().map(|turn| turn.variant.workload()).collect();
        workloads.sort_unstable();
        workloads.dedup();
        assert_eq!(
            workloads.join(" "),
            "batch crash deploy flaky flat idle latency memory noop orders relay tail wide zipf"
        );
    }

    #[test]
    fn a_choice_that_selects_nothing_is_refused() {
        let refusal = |names: &[&str], choice| plan(names, choice).err().unwrap().to_string();
        assert!(refusal(&["noop", "nope"], Choice::default()).contains("`nope`"));
        assert!(refusal(&["crash"], only(&[Bare])).contains("--only"));
    }

    #[test]
    fn every_baseline_is_an_entry_of_some_variant() {
        let variants = all(Scale::FULL);
        let entries: Vec<_> = variants.iter().flat_map(Variant::entries).collect();
        let targets = variants.iter().flat_map(|variant| &variant.targets);
        for baseline in targets.flat_map(Target::baselines) {
            assert!(entries.contains(&baseline), "{baseline}");
        }
    }
}
