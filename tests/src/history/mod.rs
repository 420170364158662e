//! The one checker: it reads what was sent and what the members did, and finds the promises broken.
//!
//! It checks as much as a history shows. A ledger shows attempts only; a simulation also shows members,
//! calls, ownership, commits and buffers.

mod custody;
mod findings;
mod order;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

pub use findings::Findings;

use crate::{Place, Sent};

/// The order that a mode promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// One record of a partition at a time, by offset.
    Partition,
    /// One record of a key at a time, by offset. Records without a key are free.
    Key,
    /// When a record starts, fewer than `concurrency` earlier ones of its partition have not.
    Arrival {
        /// The number of workers, each of which may hold a record that it has yet to start.
        concurrency: usize,
    },
    /// No promise.
    Any,
}

/// What the pool's settings promise.
#[derive(Clone, Copy, Debug)]
pub struct Promises {
    /// The mode's order.
    pub order: Order,
    /// The most calls at once in a member.
    pub concurrency: usize,
    /// The most records in a member's buffer.
    pub buffer: usize,
    /// Whether every checkpoint fits, so that a commit also saves what finished above its offset.
    pub checkpoints: bool,
    /// Whether a record's finishing also finishes the earlier ones of its key, unseen. Order and
    /// repeats cannot then be judged.
    pub superseding: bool,
}

impl Promises {
    /// An order, and no limits.
    pub fn of(order: Order) -> Self {
        Self {
            order,
            concurrency: usize::MAX,
            buffer: usize::MAX,
            checkpoints: true,
            superseding: false,
        }
    }
}

/// A topic and a partition's number.
pub type Partition = (String, i32);

/// Tells a member's handler calls apart, where the history can. The records of a batch share one.
pub type Call = Option<usize>;

/// What was sent, and what became of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// Every record that the broker has acknowledged.
    pub sent: Vec<Sent>,
    /// Those of them that the broker dropped later, and that nobody has to handle.
    pub removed: BTreeSet<Place>,
    /// Those that a batch handler rejects or cannot decode. The batch goes on behind such a record, and what
    /// succeeds there may run again until the record's dead letter is stored.
    pub rejected_in_batch: BTreeSet<Place>,
    /// Partitions whose logs were truncated. Their commits may move back, and a replay may repeat
    /// some of their finished records and not others.
    pub truncated: BTreeSet<Partition>,
    /// In the order in which they happened.
    pub entries: Vec<Entry>,
}

/// One deed of one member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// When, from any fixed moment.
    pub at: Duration,
    /// Whose.
    pub member: usize,
    /// What.
    pub deed: Deed,
}

/// What a member did, or what was done to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Deed {
    /// An attempt has started.
    Start(Place, Call),
    /// It has ended in success or a skip.
    Finish(Place, Call),
    /// It has ended in any other way.
    Fail(Place, Call),
    /// The record's dead letter is stored.
    DeadLetter(Place),
    /// The group has given the partition to the member.
    Own(Partition),
    /// The member has read the partition's commit, and begins from there.
    Begin(Partition),
    /// The member has given the partition up after a full drain, with nothing to hinder its commit.
    HandOver(Partition),
    /// The partition has left the member in any other way.
    Forfeit(Partition),
    /// The broker has stored the place's offset, from a commit that the member sent at this time.
    Commit(Place, Duration),
    /// The same, for a copy of a stalled commit. It undoes the commits that were sent after it.
    LateCommit(Place, Duration),
    /// The member's buffer holds this many records.
    Buffered(usize),
}

impl Place {
    fn home(&self) -> Partition {
        (self.topic.clone(), self.partition)
    }
}

impl History {
    /// Finds every broken promise. The history must run until the members have caught up.
    pub fn check(&self, promises: &Promises) -> Findings {
        let mut findings = Findings::default();
        let rightful = custody::check(self, promises, &mut findings);
        order::check(self, promises, &rightful, &mut findings);
        self.check_limits(promises, &mut findings);
        findings
    }

    fn check_limits(&self, promises: &Promises, findings: &mut Findings) {
        let mut running: HashMap<usize, HashSet<usize>> = HashMap::new();
        for Entry { at, member, deed } in &self.entries {
            let calls = running.entry(*member).or_default();
            let excess = match *deed {
                Deed::Start(_, Some(call)) => (calls.insert(call)
                    && calls.len() > promises.concurrency)
                    .then(|| format!("{} calls", calls.len())),
                Deed::Finish(_, Some(call)) | Deed::Fail(_, Some(call)) => {
                    calls.remove(&call);
                    None
                }
                Deed::Buffered(records) if records > promises.buffer => {
                    Some(format!("{records} records"))
                }
                _ => None,
            };
            let excess = excess.map(|excess| format!("{excess} in member {member} at {at:?}"));
            findings.over_limit.extend(excess);
        }
    }
}
