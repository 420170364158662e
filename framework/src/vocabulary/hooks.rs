//! The points in a pool's life at which users can run code.

use std::time::Duration;

use async_trait::async_trait;

use super::partition::TopicPartition;

/// Callbacks for a pool's life. They run one at a time, in order, and never on the poll thread.
///
/// A hook that panics or outlasts the [hook timeout](crate::Builder::hook_timeout) is logged and
/// dropped, and the pool goes on.
///
/// ```
/// use highmark::{Hooks, Rebalance, async_trait};
///
/// struct Announce;
///
/// #[async_trait]
/// impl Hooks for Announce {
///     async fn assigned(&self, rebalance: &Rebalance) {
///         println!("now also reading {:?}", rebalance.partitions);
///     }
/// }
/// ```
#[async_trait]
#[allow(unused_variables)]
pub trait Hooks: Send + Sync + 'static {
    /// The pool has started, and has no partitions yet.
    async fn started(&self) {}

    /// The partitions have been assigned. None of their records starts until this returns.
    async fn assigned(&self, rebalance: &Rebalance) {}

    /// The partitions have drained, and their last commit waits for this to return.
    ///
    /// This is no place to flush buffered writes: earlier commits did not wait for it.
    async fn revoking(&self, rebalance: &Rebalance) {}

    /// The partitions have been handed over.
    async fn revoked(&self, rebalance: &Rebalance) {}

    /// The partitions were taken away with no chance to commit. Another member may be running them.
    async fn lost(&self, rebalance: &Rebalance) {}

    /// Shutdown has come to `step`, `elapsed` after it began. Shutdown's deadline does not wait for this.
    async fn shutdown(&self, step: ShutdownStep, elapsed: Duration) {}
}

/// Partitions that came or went together.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rebalance {
    /// The partitions, sorted.
    pub partitions: Vec<TopicPartition>,
    /// The time since the member first saw this rebalance: since its revoke, or since it started.
    pub elapsed: Duration,
}

/// The steps of a shutdown, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ShutdownStep {
    /// No more records start, and the running ones get until the drain deadline.
    Draining,
    /// The last commit is being made.
    Committing,
    /// The member is leaving the group.
    Leaving,
    /// The pool is about to return.
    Stopped,
}
