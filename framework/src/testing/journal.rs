//! Everything that happened in a cluster, in order. It serves highmark's own tests, and may change.

use std::time::Duration;

use crate::{FailureClass, RawRecord, TopicPartition};

/// A pool, by the order in which the cluster's pools were built, from 0.
pub type MemberId = usize;

/// One thing that a member did or was told.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The time since the cluster was made.
    pub at: Duration,
    pub member: MemberId,
    pub fact: Fact,
}

#[derive(Clone, Debug)]
pub enum Fact {
    /// An attempt, with its number, has started.
    Started(RawRecord, u32),
    Ended(RawRecord, Outcome),
    /// The record's dead letter is stored.
    DeadLettered(RawRecord),
    /// The broker has stored an offset.
    Committed {
        partition: TopicPartition,
        offset: i64,
        /// Where a reader would go on from it: elsewhere, if the log has been cut.
        resume: i64,
        /// When the member sent the commit.
        sent: Duration,
        /// For a copy of a stalled commit, how long ago the member had its answer.
        late_by: Option<Duration>,
    },
    /// The member has been answered that its commit of the partition failed.
    CommitFailed(TopicPartition),
    /// The member has read where the partition starts.
    Located(TopicPartition, i64),
    /// The group has given the member these partitions.
    Assigned(Vec<TopicPartition>),
    /// The member has been told to hand these over.
    Revoked(Vec<TopicPartition>),
    /// The member has let these go.
    Released(Vec<TopicPartition>),
    /// The group has taken these from the member without asking.
    Evicted(Vec<TopicPartition>),
    /// The member has been told that it has no partitions any more.
    Lost,
    /// The member has closed its client.
    Closed,
    Crashed,
}

/// How an attempt ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The handler succeeded.
    Succeeded,
    /// The handler failed, panicked or timed out, or the value could not be decoded.
    Failed {
        /// What the failure asks the pool to do.
        class: FailureClass,
        /// The error and its causes.
        error: String,
    },
    /// It was cut off, or stood behind a failed record of its batch. The record is unfinished.
    Cancelled,
}
