//! Requests for a cluster's offsets, for pools that start, stop or rewind at a chosen position, and for replays.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;

use crate::settings::subscription::Subscription;
use crate::vocabulary::partition::TopicPartition;

pub(crate) type Offsets = BTreeMap<TopicPartition, i64>;

#[derive(Clone)]
pub(crate) enum Request {
    /// Where each log starts, for every partition of the topics that exist. The other requests are about
    /// partitions that this one has returned.
    Starts(Arc<Subscription>),
    /// Where each log ends for this consumer: before any open transaction that it may not read.
    Ends(Vec<TopicPartition>),
    /// The first record whose timestamp is this or later, where there is one.
    Time(Vec<TopicPartition>, i64),
    /// The group's commits, where it has any that were not made for an earlier topic of the name.
    Commits(Vec<TopicPartition>),
}

#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub(crate) struct AdminError {
    pub reason: String,
    /// Whether a retry fails too, until the settings or the client's permissions change.
    pub is_permanent: bool,
}

pub(crate) trait Admin: Send + Sync {
    /// Makes one attempt, which ends within seconds. It fails unless it has a result for every partition.
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Offsets, AdminError>>;
}
