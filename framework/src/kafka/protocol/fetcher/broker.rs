//! The cursors that wait for one broker, and the timing of its polls.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::CursorKey;
use super::session::FetchSession;

/// The wait of a poll on the shared connection, and the least wait of a long poll.
pub(super) const SHORT_POLL_WAIT: Duration = Duration::from_millis(50);
/// Replaces [`SHORT_POLL_WAIT`] while a backlog is being read, whose requests queue behind the poll.
const BACKLOG_POLL_WAIT: Duration = Duration::from_millis(5);
/// How long after its last request a backlog counts as being read.
const BACKLOG_TIMEOUT: Duration = Duration::from_millis(200);
/// How long a leader gets no `client.rack` after a follower that it chose has failed.
const RACK_SUSPENSION: Duration = Duration::from_secs(30);
const BOUNDS_INTERVAL: Duration = Duration::from_millis(250);

/// Wakes the tasks of a broker's two connections.
#[derive(Default)]
pub(super) struct BrokerSignals {
    pub shared: Notify,
    pub long_poll: Notify,
}

#[derive(Default)]
pub(super) struct BrokerState {
    pub signals: Arc<BrokerSignals>,
    /// Cursors that are behind, in the order of admission.
    pub queue: BTreeMap<i64, CursorKey>,
    /// Caught-up cursors that are not in the session.
    pub joining: BTreeSet<CursorKey>,
    pub session: FetchSession,
    pub is_long_poll_outstanding: bool,
    pub timing: PollTiming,
}

impl BrokerState {
    pub fn needs_short_poll(&self) -> bool {
        self.is_long_poll_outstanding && !self.joining.is_empty()
    }

    pub fn needs_long_poll(&self) -> bool {
        !self.session.is_empty() || !self.joining.is_empty()
    }
}

#[derive(Default)]
pub(super) struct PollTiming {
    last_backlog_request: Option<Instant>,
    last_short_poll: Option<Instant>,
    /// When a cursor last had to wait for a long poll to end before it could join.
    last_late_join: Option<Instant>,
    last_bounds_report: Option<Instant>,
    last_follower_error: Option<Instant>,
}

fn is_within(instant: Option<Instant>, period: Duration, now: Instant) -> bool {
    instant.is_some_and(|instant| now < instant + period)
}

/// Sets `last` to `now` and returns true, unless it is within `interval`.
fn start_interval(last: &mut Option<Instant>, interval: Duration, now: Instant) -> bool {
    let is_due = !is_within(*last, interval, now);
    if is_due {
        *last = Some(now);
    }
    is_due
}

impl PollTiming {
    pub fn record_backlog_request(&mut self, now: Instant) {
        self.last_backlog_request = Some(now);
    }

    pub fn record_late_join(&mut self, now: Instant) {
        self.last_late_join = Some(now);
    }

    pub fn record_follower_error(&mut self, now: Instant) {
        self.last_follower_error = Some(now);
    }

    /// A leader that gets the rack redirects to the same follower again, without any records.
    pub fn is_rack_suspended(&self, now: Instant) -> bool {
        is_within(self.last_follower_error, RACK_SUSPENSION, now)
    }

    /// Whether a backlog request should also carry the joining cursors.
    pub fn start_short_poll(&mut self, now: Instant) -> bool {
        start_interval(&mut self.last_short_poll, BACKLOG_POLL_WAIT, now)
    }

    /// Whether to report the bounds of all the session's partitions.
    pub fn start_bounds_report(&mut self, now: Instant) -> bool {
        start_interval(&mut self.last_bounds_report, BOUNDS_INTERVAL, now)
    }

    pub fn get_short_poll_wait(&self, max_wait: Duration, now: Instant) -> Duration {
        if is_within(self.last_backlog_request, BACKLOG_TIMEOUT, now) {
            BACKLOG_POLL_WAIT.min(max_wait)
        } else {
            SHORT_POLL_WAIT.min(max_wait)
        }
    }

    /// Short while more cursors are likely to join, and then doubling up to `max_wait`.
    pub fn get_long_poll_wait(&self, max_wait: Duration, now: Instant) -> Duration {
        let last_activity = self.last_backlog_request.max(self.last_late_join);
        last_activity.map_or(max_wait, |instant| {
            (now - instant).max(SHORT_POLL_WAIT).min(max_wait)
        })
    }
}
