//! What highmark is meant to reach in a variant, and whether it did.

use crate::job::Contestant;
use crate::metric::Metric;
use crate::results::{Entry, Results};
use crate::stats::Summary;

#[derive(Clone, Debug)]
pub struct Target {
    metric: Metric,
    basis: Basis,
    /// The entries that it is compared with. The one that is hardest to beat counts.
    baselines: Vec<Entry>,
    /// What the report calls them.
    title: String,
    min: Option<f64>,
    max: Option<f64>,
    is_max_exclusive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Basis {
    Alone,
    DividedBy,
    DividedInEachRound,
    Minus,
}

pub struct Verdict {
    pub measured: String,
    pub holds: bool,
}

impl Target {
    pub fn of(metric: Metric) -> Self {
        Self {
            metric,
            basis: Basis::Alone,
            baselines: Vec::new(),
            title: String::new(),
            min: None,
            max: None,
            is_max_exclusive: false,
        }
    }

    pub fn none(metric: Metric) -> Self {
        Self::of(metric).at_most(0.0)
    }

    pub fn divided_by(self, variant: &'static str, contestant: Contestant) -> Self {
        let title = match contestant {
            Contestant::Highmark => variant,
            other => other.name(),
        };
        self.divided_by_best(title, variant, [contestant])
    }

    pub fn divided_by_best(
        self,
        title: &str,
        variant: &'static str,
        rivals: impl IntoIterator<Item = Contestant>,
    ) -> Self {
        Self {
            basis: Basis::DividedBy,
            title: title.into(),
            ..self.among(variant, rivals)
        }
    }

    /// Makes a ratio the median of each round's own, which a drift in the machine's speed leaves alone.
    pub fn round_by_round(self) -> Self {
        Self {
            basis: Basis::DividedInEachRound,
            ..self
        }
    }

    /// Adds to the entries of which the best counts.
    pub fn among(
        mut self,
        variant: &'static str,
        rivals: impl IntoIterator<Item = Contestant>,
    ) -> Self {
        let entry = |contestant| Entry {
            variant,
            contestant,
        };
        self.baselines.extend(rivals.into_iter().map(entry));
        self
    }

    pub fn minus(self, variant: &'static str, contestant: Contestant) -> Self {
        Self {
            basis: Basis::Minus,
            ..self.divided_by(variant, contestant)
        }
    }

    pub fn at_least(self, min: f64) -> Self {
        Self {
            min: Some(min),
            ..self
        }
    }

    pub fn at_most(self, max: f64) -> Self {
        Self {
            max: Some(max),
            ..self
        }
    }

    pub fn below(self, max: f64) -> Self {
        Self {
            is_max_exclusive: true,
            ..self.at_most(max)
        }
    }

    /// The other entries that must run for this target to be judged in full.
    pub fn baselines(&self) -> impl Iterator<Item = Entry> {
        self.baselines.iter().copied()
    }

    pub fn quantity(&self) -> String {
        let (label, title) = (self.metric.label, &self.title);
        match self.basis {
            Basis::Alone => label.to_owned(),
            Basis::DividedBy => format!("{label} ÷ {title}"),
            Basis::DividedInEachRound => format!("{label} ÷ {title}, by round"),
            Basis::Minus => format!("{label} − {title}"),
        }
    }

    pub fn bounds(&self) -> String {
        let operator = if self.is_max_exclusive { '<' } else { '≤' };
        let bounds = [
            self.min.map(|min| format!("≥ {min}")),
            self.max.map(|max| format!("{operator} {max}")),
        ];
        bounds.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    /// `None` if highmark has no figure, or no baseline has.
    pub fn judge(&self, variant: &'static str, results: &Results) -> Option<Verdict> {
        let entry = Entry {
            variant,
            contestant: Contestant::Highmark,
        };
        let own = results.figure(entry, self.metric)?;
        let (value, mut measured) = match self.basis {
            Basis::Alone => (own, self.metric.show(own)),
            Basis::DividedBy => {
                let ratio = own / self.best(results)?.1;
                (ratio, format!("{ratio:.3}"))
            }
            Basis::DividedInEachRound => {
                let rounds = |entry| results.rounds(entry, self.metric);
                let pairs = rounds(entry).zip(rounds(self.best(results)?.0));
                let ratio = Summary::of(pairs.map(|(own, other)| own / other))?.median;
                (ratio, format!("{ratio:.3}"))
            }
            Basis::Minus => {
                let difference = own - self.best(results)?.1;
                (difference, self.metric.show(difference))
            }
        };
        if self.baselines.len() > 1 {
            measured += &format!(" ({})", self.best(results)?.0.contestant.name());
        }
        Some(Verdict {
            measured,
            holds: self.min.is_none_or(|min| value >= min)
                && self
                    .max
                    .is_none_or(|max| value < max || (value == max && !self.is_max_exclusive)),
        })
    }

    fn best(&self, results: &Results) -> Option<(Entry, f64)> {
        let sign = if self.min.is_some() { 1.0 } else { -1.0 };
        self.baselines()
            .filter_map(|entry| Some((entry, results.figure(entry, self.metric)?)))
            .max_by(|(_, a), (_, b)| (sign * a).total_cmp(&(sign * b)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Contestant::{FranzGo, Handmade, Highmark, Spring};
    use crate::metric::{LOST, RATE, Sample};

    fn results(metric: Metric, rounds: &[(Contestant, f64)]) -> Results {
        let mut results = Results::default();
        for &(contestant, value) in rounds {
            results.add(
                Entry {
                    variant: "a/b",
                    contestant,
                },
                Sample::default().with(metric, value),
            );
        }
        results
    }

    fn holds(target: Target, results: &Results) -> Option<bool> {
        Some(target.judge("a/b", results)?.holds)
    }

    #[test]
    fn a_ratio_is_one_of_medians() {
        let results = results(
            RATE,
            &[
                (Highmark, 1.0),
                (Highmark, 20.0),
                (Highmark, 90.0),
                (Handmade, 10.0),
            ],
        );
        let ratio = || Target::of(RATE).divided_by("a/b", Handmade);
        assert_eq!(holds(ratio().at_least(2.0), &results), Some(true));
        assert_eq!(holds(ratio().at_least(2.1), &results), Some(false));
        assert_eq!(
            holds(ratio().at_least(1.0).at_most(1.9), &results),
            Some(false)
        );
    }

    #[test]
    fn a_ratio_by_round_is_blind_to_a_drift() {
        let rounds = [(2.0, 1.0), (10.0, 20.0), (60.0, 30.0)];
        let rounds = rounds.map(|(own, other)| [(Highmark, own), (Handmade, other)]);
        let results = results(RATE, rounds.as_flattened());
        let ratio = || Target::of(RATE).divided_by("a/b", Handmade);
        let measured = |target: Target| target.judge("a/b", &results).unwrap().measured;
        assert_eq!(measured(ratio()), "0.500");
        assert_eq!(measured(ratio().round_by_round()), "2.000");
    }

    #[test]
    fn the_best_rival_is_the_hardest_to_beat_of_those_that_ran_and_is_named() {
        let results = results(RATE, &[(Highmark, 8.0), (Handmade, 2.0), (Spring, 4.0)]);
        let ratio = || Target::of(RATE).divided_by_best("best", "a/b", [Handmade, FranzGo, Spring]);
        let measured = |target: Target| target.judge("a/b", &results).unwrap().measured;
        assert_eq!(measured(ratio().at_least(1.0)), "2.000 (spring)");
        assert_eq!(measured(ratio().at_most(1.0)), "4.000 (handmade)");
    }

    #[test]
    fn exclusive_maximum_rejects_an_equal_value() {
        let results = results(RATE, &[(Highmark, 1.0)]);
        assert_eq!(holds(Target::of(RATE).at_most(1.0), &results), Some(true));
        assert_eq!(holds(Target::of(RATE).below(1.0), &results), Some(false));
    }

    #[test]
    fn one_faulty_round_misses_the_target() {
        let results = results(LOST, &[(Highmark, 0.0), (Highmark, 1.0), (Highmark, 0.0)]);
        assert_eq!(holds(Target::none(LOST), &results), Some(false));
    }

    #[test]
    fn a_missing_baseline_or_a_failed_entry_gives_no_verdict() {
        let mut results = results(RATE, &[(Highmark, 1.0)]);
        let target = Target::of(RATE).at_least(0.0);
        assert_eq!(holds(target.clone().minus("a/b", Handmade), &results), None);
        results.failures.push((
            Entry {
                variant: "a/b",
                contestant: Highmark,
            },
            "failed".into(),
        ));
        assert_eq!(holds(target, &results), None);
    }
}
