//! Follows each partition from owner to owner: loss, commits and repeats.
//!
//! A *tenure* is one member's work on one partition, from its reading of the commit. A finished record
//! is *saved* once a commit or a hand-over has covered it, and no later tenure may start it again,
//! unless a late commit has uncovered it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use super::{Deed, Entry, Findings, History, Order, Partition, Promises};
use crate::Place;

#[derive(Default)]
struct Custody<'a> {
    keys: BTreeMap<i64, Option<&'a [u8]>>,
    /// Those that have to be finished, and are not.
    unfinished: BTreeSet<i64>,
    finished: HashSet<i64>,
    rejected_in_batch: BTreeSet<i64>,
    /// With the index of the entry that saved each.
    saved: HashMap<i64, usize>,
    committed: i64,
    owner: Option<usize>,
    tenures: HashMap<usize, Tenure>,
}

#[derive(Default)]
struct Tenure {
    /// The index of its first entry.
    began: usize,
    /// The member may not know yet that it is not.
    current: bool,
    started: HashSet<i64>,
    dead_lettered: HashSet<i64>,
    finished: HashSet<i64>,
    /// Its finished records with their times, by whether a commit or a hand-over covers them.
    unsaved: Vec<(Duration, i64)>,
    covered: Vec<(Duration, i64)>,
}

/// Returns for each entry whether it is the work of the partition's owner, as far as is known.
pub(super) fn check(history: &History, promises: &Promises, findings: &mut Findings) -> Vec<bool> {
    let mut partitions: BTreeMap<Partition, Custody> = BTreeMap::new();
    for sent in &history.sent {
        let custody = partitions.entry(sent.place.home()).or_default();
        custody.keys.insert(sent.place.offset, sent.key.as_deref());
        if history.rejected_in_batch.contains(&sent.place) {
            custody.rejected_in_batch.insert(sent.place.offset);
        }
        if !history.removed.contains(&sent.place) {
            custody.unfinished.insert(sent.place.offset);
        }
    }
    let entries = history.entries.iter().enumerate();
    let rightful = entries.map(|(index, entry)| {
        let home = match &entry.deed {
            Deed::Start(place, _)
            | Deed::Finish(place, _)
            | Deed::Fail(place, _)
            | Deed::DeadLetter(place)
            | Deed::Commit(place, _)
            | Deed::LateCommit(place, _) => place.home(),
            Deed::Own(home) | Deed::Begin(home) | Deed::HandOver(home) | Deed::Forfeit(home) => {
                home.clone()
            }
            Deed::Buffered(_) => return false,
        };
        let strict = !history.truncated.contains(&home);
        let custody = partitions.entry(home).or_default();
        custody.follow(index, entry, promises, strict, findings)
    });
    let rightful = rightful.collect();
    for ((topic, partition), custody) in &partitions {
        let lost = custody.unfinished.iter();
        let lost = lost.map(|&offset| Place::new(topic, *partition, offset));
        findings.lost.extend(lost);
    }
    rightful
}

impl Custody<'_> {
    /// Returns whether the entry is rightful work.
    fn follow(
        &mut self,
        index: usize,
        &Entry {
            at,
            member,
            ref deed,
        }: &Entry,
        promises: &Promises,
        strict: bool,
        findings: &mut Findings,
    ) -> bool {
        match deed {
            Deed::Start(place, _)
            | Deed::Finish(place, _)
            | Deed::Fail(place, _)
            | Deed::DeadLetter(place)
                if !self.keys.contains_key(&place.offset) =>
            {
                findings.unexpected.insert(place.clone());
            }
            Deed::Start(place, _) => {
                let Some(tenure) = self.tenures.get_mut(&member) else {
                    return true;
                };
                let saved = self.saved.get(&place.offset);
                let known = tenure.finished.contains(&place.offset)
                    || saved.is_some_and(|&saved| saved < tenure.began);
                if known && strict && !promises.superseding {
                    findings.needless_repeats.push(place.clone());
                }
                tenure.started.insert(place.offset);
                return tenure.current;
            }
            Deed::Finish(place, _) | Deed::DeadLetter(place) => {
                self.finish(place, promises, findings);
                let Some(tenure) = self.tenures.get_mut(&member) else {
                    return true;
                };
                // A value that cannot be decoded becomes a letter with no start.
                let own = tenure.started.contains(&place.offset);
                if matches!(deed, Deed::DeadLetter(_)) {
                    tenure.dead_lettered.insert(place.offset);
                }
                let key = self.keys[&place.offset];
                let is_same_chain = |offset: &&i64| match promises.order {
                    Order::Partition => true,
                    Order::Key => key.is_some() && self.keys[offset] == key,
                    _ => false,
                };
                let awaits_letter = (self.rejected_in_batch.range(..place.offset))
                    .filter(is_same_chain)
                    .any(|it| *it >= self.committed && !tenure.dead_lettered.contains(it));
                if own && !awaits_letter {
                    tenure.finished.insert(place.offset);
                    tenure.unsaved.push((at, place.offset));
                }
                return tenure.current && (own || matches!(deed, Deed::DeadLetter(_)));
            }
            Deed::Own(_) => {
                self.owner = Some(member);
                self.tenures.values_mut().for_each(|it| it.current = false);
            }
            Deed::Begin(_) => {
                let tenure = Tenure {
                    began: index,
                    current: self.owner == Some(member),
                    ..Tenure::default()
                };
                self.tenures.insert(member, tenure);
            }
            Deed::HandOver(_) | Deed::Forfeit(_) => {
                if matches!(deed, Deed::HandOver(_)) && promises.checkpoints {
                    self.save(member, index, |_, _| true);
                }
                self.owner.take_if(|owner| *owner == member);
                self.tenures.entry(member).or_default().current = false;
            }
            Deed::Commit(place, sent) | Deed::LateCommit(place, sent) => {
                let is_late = matches!(deed, Deed::LateCommit(..));
                if self.owner != Some(member) {
                    findings.foreign_commits.push(place.clone());
                }
                if place.offset < self.committed && strict && !is_late {
                    findings.backward_commits.push(place.clone());
                }
                if place.offset > self.committed {
                    let passed = self.unfinished.range(self.committed..place.offset);
                    let passed = passed.map(|&offset| Place {
                        offset,
                        ..place.clone()
                    });
                    findings.passed_over.extend(passed);
                }
                self.committed = place.offset;
                let covers = |finished: Duration, offset: i64| {
                    offset < place.offset || (promises.checkpoints && finished < *sent)
                };
                if is_late {
                    self.unsave(member, covers);
                }
                self.save(member, index, covers);
            }
            Deed::Fail(..) | Deed::Buffered(_) => {}
        }
        false
    }

    fn finish(&mut self, place: &Place, promises: &Promises, findings: &mut Findings) {
        if !self.finished.insert(place.offset) {
            findings.duplicates.push(place.clone());
        }
        self.unfinished.remove(&place.offset);
        let key = self.keys[&place.offset];
        if promises.superseding && key.is_some() {
            self.unfinished
                .retain(|offset| *offset > place.offset || self.keys[offset] != key);
        }
    }

    fn save(&mut self, member: usize, index: usize, covers: impl Fn(Duration, i64) -> bool) {
        if let Some(tenure) = self.tenures.get_mut(&member).filter(|it| it.current) {
            let covered = tenure.unsaved.extract_if(.., |it| covers(it.0, it.1));
            for (finished, offset) in covered {
                self.saved.entry(offset).or_insert(index);
                tenure.covered.push((finished, offset));
            }
        }
    }

    fn unsave(&mut self, member: usize, covers: impl Fn(Duration, i64) -> bool) {
        if let Some(tenure) = self.tenures.get_mut(&member) {
            for (finished, offset) in tenure.covered.extract_if(.., |it| !covers(it.0, it.1)) {
                self.saved.remove(&offset);
                tenure.unsaved.push((finished, offset));
            }
        }
    }
}
