//! Takes a member to the point at which closing its client is certain to have left the group.
//!
//! librdkafka's close alone leaves the member in the group until its session times out, in three cases:
//!
//! - The response to the first join is in flight. The coordinator has registered the member, but the
//!   client does not know yet. So the leave waits for that response.
//! - Under the classic protocol, a cooperative member has no partitions, or any member is joining.
//!   So the leave unsubscribes, which sends LeaveGroup whatever the assignment.
//! - A JoinGroup or SyncGroup request is blocked by another member. librdkafka postpones the
//!   unsubscription until the response, and the broker reads nothing else from that connection. So
//!   the leave disconnects, and librdkafka sends LeaveGroup on the next connection.

use std::time::{Duration, Instant};

use crate::kafka::ffi::{Handle, JoinMonitor};
use crate::kafka::properties::Protocol;

/// How long a member that knows its coordinator may take to send its first join request. One that
/// has sent none by then has no topic to join for, or cannot connect.
const FIRST_JOIN_TIMEOUT: Duration = Duration::from_secs(1);
/// The age at which a JoinGroup or SyncGroup request counts as blocked.
const BLOCKED_REQUEST_AGE: Duration = Duration::from_millis(100);
/// The time after which the client is closed in any case.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Leave {
    protocol: Protocol,
    started_at: Instant,
    is_unsubscribed: bool,
}

impl Leave {
    pub fn new(protocol: Protocol) -> Self {
        Self {
            protocol,
            started_at: Instant::now(),
            is_unsubscribed: false,
        }
    }

    /// Takes the next step, and returns whether the client can be closed.
    pub fn advance(&mut self, handle: &Handle, monitor: &JoinMonitor) -> bool {
        let elapsed = self.started_at.elapsed();
        if elapsed >= LEAVE_TIMEOUT || handle.fatal_error().is_some() {
            return true;
        }
        // Read before the member id: a response that arrives between the two reads shows in one.
        let may_be_joining = monitor.has_request_in_flight()
            || (monitor.has_coordinator_response() && elapsed < FIRST_JOIN_TIMEOUT);
        let metadata = handle.get_group_metadata();
        if self.protocol == Protocol::Consumer {
            return metadata.has_joined() || !may_be_joining;
        }
        if metadata.member_id.is_none() {
            // librdkafka clears the id when it sends LeaveGroup, and close waits for the response.
            return self.is_unsubscribed || !may_be_joining;
        }
        if !self.is_unsubscribed && handle.unsubscribe().is_err() {
            return true;
        }
        self.is_unsubscribed = true;
        monitor.abort_blocked_request(BLOCKED_REQUEST_AGE);
        false
    }
}
