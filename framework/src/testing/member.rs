//! A pool that runs in the background of a test.

use std::panic::{Location, resume_unwind};
use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::journal::MemberId;
use super::simulated::Shared;
use super::wait::{WAIT_TIMEOUT, holds_in_time};
use crate::vocabulary::display::debug_as_name;
use crate::{Control, Error, Pool, Report, Status, TopicPartition};

/// A running pool, from [`Cluster::start`](super::Cluster::start). Dropping it drops the pool's future.
#[must_use = "dropping a member ends its pool"]
pub struct Member {
    world: Shared,
    id: MemberId,
    control: Control,
    run: JoinHandle<Result<Report, Error>>,
    /// Why the pool stopped by itself, for the message of a wait that fails.
    error: Arc<std::sync::OnceLock<Error>>,
}

debug_as_name!(Member);

impl Member {
    #[track_caller]
    pub(super) fn start(world: &Shared, pool: Pool) -> Self {
        let is_own = |membership| std::ptr::eq(membership, pool.membership());
        let memberships: Vec<_> = (world.lock().nodes.iter())
            .map(|node| node.membership.clone())
            .collect();
        let id = memberships.iter().position(|it| is_own(&**it));
        let id = id.expect("the pool must be built from this cluster's `kafka`");
        let error = Arc::new(std::sync::OnceLock::new());
        let keep = error.clone();
        Self {
            world: world.clone(),
            id,
            control: pool.control(),
            run: tokio::spawn(async move {
                let result = pool.run().await;
                result.map_err(|error| keep.get_or_init(|| error).clone())
            }),
            error,
        }
    }

    /// The pool's controls.
    pub fn control(&self) -> &Control {
        &self.control
    }

    /// A snapshot of the pool.
    pub fn status(&self) -> Status {
        self.control.status()
    }

    /// The partitions that the group has given this member, less those that it is handing over.
    pub fn partitions(&self) -> Vec<TopicPartition> {
        let world = self.world.lock();
        let seat = world.seat(self.id);
        seat.map_or(Vec::new(), |seat| seat.kept.iter().cloned().collect())
    }

    /// Lets time pass until no hand-over is under way, and the group has committed the end of every
    /// partition of the pool's topics.
    ///
    /// # Panics
    ///
    /// If the pool stops first, or a day passes on tokio's clock. The message says what is behind.
    #[track_caller]
    pub fn caught_up(&self) -> impl Future<Output = ()> {
        let caller = Location::caller();
        async move {
            holds_in_time(|| self.has_stopped() || self.behind().is_none()).await;
            if self.has_stopped() {
                let why = self.error.get().map(Error::to_string);
                let why = why.as_deref().unwrap_or("it was shut down");
                panic!("the pool stopped before it caught up at {caller}: {why}");
            }
            if let Some(behind) = self.behind() {
                panic!("the pool did not catch up within a day at {caller}: {behind}");
            }
        }
    }

    /// Whether the pool has returned.
    pub fn has_stopped(&self) -> bool {
        self.run.is_finished()
    }

    /// Shuts the pool down gracefully, and gives what it returns.
    pub async fn stop(self) -> Result<Report, Error> {
        self.control.shutdown();
        self.stopped().await
    }

    /// Waits for the pool to stop by itself or through its [controls](Self::control).
    ///
    /// # Panics
    ///
    /// If it still runs after a day on tokio's clock.
    pub async fn stopped(mut self) -> Result<Report, Error> {
        let joined = timeout(WAIT_TIMEOUT, &mut self.run).await;
        joined
            .expect("the pool did not stop within a day")
            .unwrap_or_else(|error| resume_unwind(error.into_panic()))
    }

    /// Kills the pool as SIGKILL would: it commits nothing more, and does not leave. The group keeps
    /// its partitions from other members until its session times out.
    pub fn crash(self) {
        self.world.lock().crash(self.id);
    }

    /// Takes all partitions away with no hand-over, as when a session times out. The pool joins again.
    pub fn lose_partitions(&self) {
        self.world.lock().evict(self.id);
    }

    /// What keeps [`caught_up`](Self::caught_up) waiting.
    #[doc(hidden)]
    pub fn behind(&self) -> Option<String> {
        self.world.lock().behind(self.id)
    }

    #[doc(hidden)]
    pub fn id(&self) -> MemberId {
        self.id
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.run.abort();
    }
}
