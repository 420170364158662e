//! Work that the engine hands to the runtime, and what comes back.

use std::sync::Arc;

use crate::vocabulary::batch::Runs;
use crate::vocabulary::chunk::Chunk;
use crate::vocabulary::failure::PlainFailure;
use crate::vocabulary::letter::Letter;
use crate::vocabulary::record::RawRecord;

/// Names a job until its outcome has been reported. Each job must be reported exactly once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket(pub(super) usize);

pub(crate) struct Job {
    pub ticket: Ticket,
    pub route: usize,
    pub work: Work,
    /// The job that must have succeeded before this one starts. Otherwise it is to be refused.
    pub after: Option<Ticket>,
}

impl Job {
    /// How many records it hands to a handler.
    #[inline]
    pub fn records(&self) -> usize {
        match &self.work {
            Work::Handle(input) | Work::Fallback(input) => input.items().len(),
            Work::Letter(_) | Work::Classify(_) => 0,
        }
    }
}

pub(crate) enum Work {
    Handle(Input),
    /// For the fallback handler.
    Fallback(Input),
    Letter(Box<Letter>),
    /// Find each record's tenant.
    Classify(Arc<Chunk>),
}

/// What one handler call gets.
pub(crate) enum Input {
    One(Item),
    Many { items: Vec<Item>, runs: Runs },
}

impl Input {
    pub fn items(&self) -> &[Item] {
        match self {
            Self::One(item) => std::slice::from_ref(item),
            Self::Many { items, .. } => items,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Item {
    pub record: RawRecord,
    pub attempt: u32,
    /// Its place in the call.
    pub place: u32,
}

pub(crate) enum Outcome {
    Done,
    /// The call failed as a whole.
    Failed(PlainFailure),
    /// One fate for each item of a batch.
    Each(Vec<Fate>),
    /// Nothing ran, as when the service was not ready.
    Refused,
    /// The future was dropped because the engine asked for it.
    Cancelled,
    /// One tenant for each record of a chunk, 0 for none.
    Tenants(Box<[u64]>),
}

/// How a call went for one of its records.
#[derive(Clone)]
pub(crate) enum Fate {
    Done,
    Failed(PlainFailure),
    /// The call failed as a whole, and any record may be to blame.
    Shared(PlainFailure),
    NotDone,
}

impl Outcome {
    pub fn fate(&self, place: usize) -> Fate {
        match self {
            Self::Done => Fate::Done,
            Self::Failed(failure) => Fate::Shared(failure.clone()),
            Self::Each(fates) => fates[place].clone(),
            Self::Refused | Self::Cancelled | Self::Tenants(_) => Fate::NotDone,
        }
    }
}
