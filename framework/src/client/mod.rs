//! The one seam between a pool and a cluster, real or simulated.
//!
//! No call here blocks on a broker. A [`Command`] returns at once, and its answer comes later as an
//! [`Event`]. The engine ignores events about an [`Epoch`] that it no longer has.

pub(crate) mod admin;
pub(crate) mod fetcher;

use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use self::admin::Admin;
use self::fetcher::Fetcher;
use crate::settings::dead_letters::TooLarge;
use crate::settings::subscription::Subscription;
use crate::vocabulary::diagnosis::Unavailable;
use crate::vocabulary::error::Error;
use crate::vocabulary::failure::PlainFailure;
use crate::vocabulary::letter::DeadLetterSink;
use crate::vocabulary::partition::{Epoch, Incarnation, Position, Source, TopicPartition};
use crate::vocabulary::record::RawRecord;

/// Checked settings for one member of one group. It has not touched the network yet.
pub(crate) trait Connector: Send + Sync {
    fn membership(&self) -> &Membership;

    /// Starts joining the group. The client wakes `waker` whenever a poll would find something new.
    fn connect(
        &self,
        subscription: Arc<Subscription>,
        waker: Waker,
    ) -> Result<Box<dyn Client>, Error>;

    /// The read path of the client that [`connect`](Self::connect) has started. It wakes `waker` whenever a
    /// poll would find something new.
    fn fetcher(&self, waker: Waker) -> Result<Box<dyn Fetcher>, Error>;

    /// A sink that writes letters to `topic`. All sinks of a connector share one producer.
    fn dead_letter_topic(
        &self,
        topic: &str,
        too_large: TooLarge,
    ) -> Result<Arc<dyn DeadLetterSink>, Error>;

    /// For requests about offsets. It shares the connections of the client and the fetcher.
    fn admin(&self) -> Result<Box<dyn Admin>, Error>;

    /// Whether the client is driven from a task, on the runtime's clock, instead of from a thread.
    fn is_simulated(&self) -> bool;

    /// The time since 1970, on the clock that stamps the cluster's records.
    #[cfg(feature = "metrics")]
    fn unix_time(&self) -> Duration {
        std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    /// Who is told of each attempt's start and end, if anybody is.
    fn observer(&self) -> Option<Arc<dyn Fn(Attempt) + Send + Sync>> {
        None
    }
}

/// The start or the end of one attempt at one record.
#[cfg_attr(not(feature = "testing"), expect(dead_code))]
pub(crate) struct Attempt {
    pub record: RawRecord,
    pub attempt: u32,
    pub step: AttemptStep,
}

#[cfg_attr(not(feature = "testing"), expect(dead_code))]
pub(crate) enum AttemptStep {
    Started,
    Succeeded,
    Failed(PlainFailure),
    Cancelled,
}

/// Who the member is, and the group's timings as they are in force.
#[derive(Clone, Debug)]
pub(crate) struct Membership {
    pub group: Arc<str>,
    pub client_id: String,
    pub instance_id: Option<String>,
    /// For the log, such as `cooperative-sticky`.
    pub protocol: String,
    /// Under KIP-848 the broker decides it, and this is the broker's default.
    pub session_timeout: Duration,
    pub poll_interval: Duration,
}

/// A member of a group. Dropping it ends its threads, and may block that thread for a while.
pub(crate) trait Client: Send {
    /// Appends what has happened, in order. A real client is polled at least every 100 ms.
    ///
    /// Returns whether another poll might find more at once.
    fn poll(&mut self, events: &mut Vec<Event>) -> bool;

    fn execute(&mut self, command: Command);
}

#[derive(Debug)]
pub(crate) enum Command {
    /// Find where each partition starts, and answer for each with [`Event::Located`]. It keeps trying
    /// until it can, or until the partition is revoked or lost.
    Locate(Vec<Arc<Source>>),
    /// Always answered by exactly one [`Event::Committed`]. Only one is in flight.
    Commit(Vec<Commit>),
    /// Read these logs' bounds and, for a `census`, count the group's members. While the member runs it is
    /// answered by exactly one [`Event::Surveyed`], and only one is in flight.
    Survey {
        sources: Vec<Arc<Source>>,
        census: bool,
    },
    /// Answers the oldest unanswered [`Event::Revoked`], which lets its partitions go.
    Release,
    /// Leave the group, and answer with [`Event::Closed`]. From here on the client answers rebalances
    /// by itself, waiting ones included. A static member stays in the group unless `for_good` is set.
    Close { for_good: bool },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Commit {
    pub partition: TopicPartition,
    /// The client may refuse the commit if the topic has been recreated since.
    pub incarnation: Incarnation,
    pub position: Position,
    /// Printable ASCII.
    pub metadata: String,
}

pub(crate) enum Event {
    /// These partitions, possibly none, are added. The client has already answered the group.
    Assigned(Vec<TopicPartition>),
    /// These partitions, possibly none, stay with the member until [`Command::Release`].
    Revoked(Vec<TopicPartition>),
    /// Every partition is gone, those that wait for a release included. It needs no release of its own,
    /// but each earlier `Revoked` still gets one.
    Lost,
    Located {
        epoch: Epoch,
        incarnation: Incarnation,
        position: Position,
        /// The commit's metadata, as it is. `None` if the group has no commit, and the position is the
        /// log's start or end as a real offset.
        metadata: Option<Vec<u8>>,
    },
    /// One result for each commit of the command, in its order.
    Committed(Vec<Result<(), CommitError>>),
    Surveyed(Survey),
    /// The client cannot go on, and the member has no partitions any more.
    Fatal(Error),
    Closed,
}

/// What the cluster told in time. The rest is left out.
pub(crate) struct Survey {
    /// The retained offsets of each log.
    pub logs: Vec<(Epoch, Range<i64>)>,
    pub members: Option<usize>,
    /// Subscribed topics that cannot be read, sorted.
    pub unavailable: Vec<(Arc<str>, Unavailable)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum CommitError {
    /// It may work later, as after a rebalance in progress or a stale member epoch.
    Retry(String),
    /// The metadata is above the broker's limit.
    TooLarge,
    /// Trying again soon cannot help: the member is unknown, or the topic is deleted or denied.
    Refused(String),
}
