//! What the engine knows of one unfinished record, and the chunks that hold the records' bytes.

use std::sync::Arc;

use slab::Slab;

use super::failure::evidence::RecordHistory;
use super::failure::policy::FailedAttempt;
use super::moment::Moment;
use super::tracker::Id;
use super::untried::Untried;
use crate::vocabulary::chunk::Chunk;
use crate::vocabulary::record::RawRecord;

pub(super) struct Entry {
    /// Its assignment.
    pub slot: u32,
    pub bytes: Held,
    /// Its place in the order of arrival, over all partitions.
    pub arrival: u64,
    /// When it was read from the client.
    pub arrived: Moment,
    /// The hash of its key queue, if `ordered`.
    pub hash: u32,
    pub ordered: bool,
    /// The next record in its key queue.
    pub successor: Option<Id>,
    /// The key or tenant whose rate limit it counts against, or 0.
    pub limit_key: u64,
    /// Whether it has been let out of its rate limit's line, and so need not queue again.
    pub has_turn: bool,
    /// Whether it has been part of a call.
    pub tried: bool,
    /// Changed only by `Engine::set_untried`.
    pub untried: Option<Untried>,
    pub phase: Phase,
    pub failure: Option<Box<FailureState>>,
}

impl Entry {
    /// The number of its next attempt.
    #[inline]
    pub fn attempt(&self) -> u32 {
        self.failure
            .as_ref()
            .map_or(0, |state| state.history.get_failure_count())
            .saturating_add(1)
    }

    #[inline]
    pub fn verdict(&self) -> Option<Verdict> {
        self.failure.as_ref()?.verdict
    }
}

/// Where a record is. Only the first record of a key is ever `Ready`, `Throttled`, `Waiting` or `Parked`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// Behind an earlier record of its key.
    Queued,
    /// In a ready queue.
    Ready,
    /// In the line of its key's or tenant's rate limit.
    Throttled,
    /// In a batch that has not closed.
    Gathered,
    /// In a call, of the handler or of the dead-letter sink.
    Running,
    /// In the timers, until its retry.
    Waiting,
    /// In no queue. It holds its key until an operator, a hand-over or the flood limit ends that.
    Parked,
}

/// The state of a record that has failed, or whose end is decided before its turn.
#[derive(Default)]
pub(super) struct FailureState {
    pub history: RecordHistory,
    pub last_attempt: Option<FailedAttempt>,
    pub error: Arc<str>,
    /// It does not start before this. While it is `Waiting`, its timer has this time.
    pub retry_at: Moment,
    /// Whether `retry_at` is the time to ask the policy again, and not that of an attempt.
    pub awaits_evidence: bool,
    /// The largest batch that it may be part of, while a culprit is being looked for.
    pub batch_size: Option<usize>,
    pub letter_failures: u32,
    /// Whether its dead letter is stored and counted, while it holds its key.
    pub is_letter_stored: bool,
    /// Carried out, in place of an attempt, when it is the first of its key.
    pub verdict: Option<Verdict>,
    pub by_operator: bool,
}

impl FailureState {
    /// For a record that the skip list names.
    #[cold]
    pub fn listed() -> Box<Self> {
        Box::new(Self {
            verdict: Some(Verdict::Skip),
            by_operator: true,
            error: "it is on the skip list".into(),
            ..Self::default()
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Skip,
    DeadLetter,
    /// It succeeded in a batch, behind a record whose dead letter must be stored first.
    Succeeded,
    AwaitFloodLimit,
    Park,
}

/// A counted reference to a record in [`Chunks`].
#[derive(Clone, Copy)]
pub(super) struct Held {
    chunk: u32,
    pub index: u32,
}

/// The chunks in use. Counting their users here costs no atomic operation per record.
#[derive(Default)]
pub(super) struct Chunks {
    slab: Slab<(Arc<Chunk>, usize)>,
    size: usize,
}

impl Chunks {
    /// Adds a chunk, and gives its first record. Each of its records must be released once.
    pub fn insert(&mut self, chunk: Arc<Chunk>) -> Held {
        self.size += chunk.size();
        let users = chunk.len();
        Held {
            chunk: self.slab.insert((chunk, users)) as u32,
            index: 0,
        }
    }

    #[inline]
    pub fn chunk(&self, held: Held) -> &Arc<Chunk> {
        &self.slab[held.chunk as usize].0
    }

    /// The record after `held` in its chunk.
    #[inline]
    pub fn next(&self, held: Held) -> Option<Held> {
        Some(Held {
            index: held.index + 1,
            ..held
        })
        .filter(|next| (next.index as usize) < self.chunk(held).len())
    }

    #[inline]
    pub fn key(&self, held: Held) -> Option<&[u8]> {
        self.chunk(held).fields(held.index as usize).key
    }

    #[inline]
    pub fn record(&self, held: Held) -> RawRecord {
        RawRecord {
            chunk: self.chunk(held).clone(),
            index: held.index,
        }
    }

    /// Lets go of a record, and gives its size.
    #[inline]
    pub fn release(&mut self, held: Held) -> usize {
        let (chunk, users) = &mut self.slab[held.chunk as usize];
        let size = chunk.size_of(held.index as usize);
        *users -= 1;
        if *users == 0 {
            self.size -= self.slab.remove(held.chunk as usize).0.size();
        }
        size
    }

    /// Whether the record's chunk also holds released records.
    pub fn is_sparse(&self, held: Held) -> bool {
        let (chunk, users) = &self.slab[held.chunk as usize];
        *users < chunk.len()
    }

    /// The memory of all chunks, released records included.
    pub fn size(&self) -> usize {
        self.size
    }
}
