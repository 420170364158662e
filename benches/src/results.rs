//! The samples of a whole run, by variant and contestant.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::about::About;
use crate::job::Contestant;
use crate::metric::{Metric, Sample};
use crate::stats::Summary;

/// One contestant in one variant, which is named as in `noop/key`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub variant: &'static str,
    pub contestant: Contestant,
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.variant, self.contestant.name())
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 'static"))]
pub struct Results {
    /// One for each run that has been merged in.
    pub runs: Vec<About>,
    /// The rivals that could not be built, and why.
    pub unbuilt: Vec<(Contestant, String)>,
    samples: Vec<(Entry, Sample)>,
    /// A failed entry has no figures, whatever its other rounds gave.
    pub failures: Vec<(Entry, String)>,
}

impl Results {
    pub fn read(path: &Path) -> Result<Self> {
        let read =
            || Ok::<_, anyhow::Error>(serde_json::from_str(std::fs::read_to_string(path)?.leak())?);
        read().with_context(|| format!("cannot read {} as a run's results.json", path.display()))
    }

    /// An entry that `later` has replaces the one here, with all its rounds.
    pub fn merge(&mut self, later: Self) {
        self.samples.retain(|(entry, _)| !later.has(*entry));
        self.failures.retain(|(entry, _)| !later.has(*entry));
        self.unbuilt.retain(|(rival, _)| {
            let ran = later
                .samples
                .iter()
                .any(|(entry, _)| entry.contestant == *rival);
            !ran && later.unbuilt.iter().all(|(other, _)| other != rival)
        });
        self.unbuilt.extend(later.unbuilt);
        self.runs.extend(later.runs);
        self.samples.extend(later.samples);
        self.failures.extend(later.failures);
    }

    /// Whether the entry has had a turn, however that went.
    pub fn has(&self, entry: Entry) -> bool {
        self.has_failed(entry) || self.is_measured(entry)
    }

    pub fn is_measured(&self, entry: Entry) -> bool {
        self.samples(entry).next().is_some()
    }

    pub fn add(&mut self, entry: Entry, sample: Sample) {
        self.samples.push((entry, sample));
    }

    pub fn has_failed(&self, entry: Entry) -> bool {
        self.failures.iter().any(|(failed, _)| *failed == entry)
    }

    pub fn samples(&self, entry: Entry) -> impl Iterator<Item = &Sample> {
        let sound = !self.has_failed(entry);
        self.samples
            .iter()
            .filter(move |(of, _)| sound && *of == entry)
            .map(|(_, sample)| sample)
    }

    /// Each round's figure, in order.
    pub fn rounds(&self, entry: Entry, metric: Metric) -> impl Iterator<Item = f64> {
        self.samples(entry)
            .filter_map(move |sample| sample.get(metric))
    }

    pub fn summary(&self, entry: Entry, metric: Metric) -> Option<Summary> {
        Summary::of(self.rounds(entry, metric))
    }

    /// The one number that stands for all rounds.
    pub fn figure(&self, entry: Entry, metric: Metric) -> Option<f64> {
        let summary = self.summary(entry, metric)?;
        Some(if metric.fault {
            summary.max
        } else {
            summary.median
        })
    }

    /// What was measured for any of `entries`.
    pub fn metrics(&self, entries: &[Entry]) -> Vec<Metric> {
        let mut metrics = Vec::new();
        for (metric, _) in entries
            .iter()
            .flat_map(|&entry| self.samples(entry))
            .flat_map(|sample| &sample.figures)
        {
            if !metrics.contains(metric) {
                metrics.push(*metric);
            }
        }
        metrics
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Contestant::{Bare, Handmade, Highmark};
    use crate::metric::RATE;

    #[test]
    fn a_later_run_replaces_its_own_entries_and_no_others() {
        let [highmark, bare, handmade] = [Highmark, Bare, Handmade].map(|contestant| Entry {
            variant: "a/b",
            contestant,
        });
        let rate = |value| Sample::default().with(RATE, value);
        let (mut results, mut later) = (Results::default(), Results::default());
        results.add(highmark, rate(1.0));
        results.add(bare, rate(2.0));
        results.failures.push((handmade, "failed".into()));
        later.add(highmark, rate(3.0));
        later.add(handmade, rate(4.0));

        results.merge(later);
        let figures = [highmark, bare, handmade].map(|entry| results.figure(entry, RATE));
        assert_eq!(figures, [Some(3.0), Some(2.0), Some(4.0)]);
    }
}
