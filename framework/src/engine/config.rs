//! The checked settings that the engine runs on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::client::Membership;
use crate::settings::budget::Budget;
use crate::settings::pool::{Mode, OutOfRange, Overrun, Skips};
use crate::settings::rate::Rate;
use crate::settings::subscription::Subscription;
use crate::settings::topic::TopicOptions;

pub(crate) struct Config {
    pub membership: Membership,
    pub subscription: Arc<Subscription>,
    /// In the subscription's order.
    pub routes: Vec<RouteConfig>,
    pub mode: Mode,
    pub concurrency: usize,
    pub adaptive: bool,
    pub budget: Budget,
    pub commit_interval: Duration,
    pub drain_deadline: Duration,
    pub overrun: Overrun,
    pub out_of_range: OutOfRange,
    pub skips: Skips,
    pub rate_limit: Option<Rate>,
    pub leave_for_good: bool,
    /// Of the pool's own layers.
    pub readiness: Readiness,
    pub seed: u64,
}

pub(crate) struct RouteConfig {
    pub handler: String,
    /// `batching` is set if and only if the handler takes batches.
    pub options: TopicOptions,
    pub has_fallback: bool,
    pub readiness: Readiness,
}

/// Whether a tower service would take a call. The engine starts nothing for one that would not.
#[derive(Clone, Default)]
pub(crate) struct Readiness(Arc<AtomicBool>);

impl Readiness {
    #[inline]
    pub fn is_ready(&self) -> bool {
        !self.0.load(Ordering::SeqCst)
    }

    /// Gives the earlier state.
    pub fn set(&self, ready: bool) -> bool {
        !self.0.swap(!ready, Ordering::SeqCst)
    }
}
