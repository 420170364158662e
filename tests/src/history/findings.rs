//! The checker's verdict.

use std::collections::BTreeSet;
use std::fmt::Debug;

use anyhow::{Result, ensure};

use crate::Place;

/// What is wrong with a history.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    /// Sent, and never finished.
    pub lost: Vec<Place>,
    /// Finished again: one entry for each repeat, allowed or not.
    pub duplicates: Vec<Place>,
    /// Started again, though the same owner had finished it, or a commit or a hand-over had saved it.
    pub needless_repeats: Vec<Place>,
    /// Started before its turn.
    pub out_of_order: Vec<Place>,
    /// Started during another call of the same member in its chain. An attempt that was cut off has no
    /// known end, and overlaps nothing.
    pub overlapping: Vec<Place>,
    /// Started, and not among the records sent. These count towards nothing else.
    pub unexpected: BTreeSet<Place>,
    /// Unfinished when a commit passed it.
    pub passed_over: Vec<Place>,
    /// Commits below an earlier one.
    pub backward_commits: Vec<Place>,
    /// Commits by a member that did not have the partition.
    pub foreign_commits: Vec<Place>,
    /// Moments at which a member ran or held more than it may.
    pub over_limit: Vec<String>,
}

impl Findings {
    /// Requires that nothing at all is wrong.
    pub fn exactly_once(&self) -> Result<()> {
        self.at_least_once()?;
        none("records were repeated", &self.duplicates)
    }

    /// Requires that nothing is wrong but repeats, as after a crash.
    pub fn at_least_once(&self) -> Result<()> {
        none("records were passed by a commit", &self.passed_over)?;
        none("records were lost", &self.lost)?;
        none("records were out of order", &self.out_of_order)?;
        none(
            "records were run beside another of their key or partition",
            &self.overlapping,
        )?;
        none("records were handled but never sent", &self.unexpected)?;
        none("commits moved back", &self.backward_commits)?;
        none("commits were not the owner's", &self.foreign_commits)?;
        none(
            "records were repeated for no reason",
            &self.needless_repeats,
        )?;
        none("limits were passed", &self.over_limit)
    }
}

fn none(fault: &str, cases: impl IntoIterator<Item: Debug>) -> Result<()> {
    let cases: Vec<_> = cases.into_iter().collect();
    let first = &cases[..cases.len().min(10)];
    ensure!(cases.is_empty(), "{} {fault}, first {first:?}", cases.len());
    Ok(())
}
