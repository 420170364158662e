//! Notices a member that is not in the group and makes no attempt to be, which librdkafka never reports.
//!
//! Under KIP-848 its heartbeats may never begin, with an old broker, and they can end for good when the
//! coordinator fails.

use std::time::{Duration, Instant};

use super::{Member, Phase};
use crate::client::Event;
use crate::kafka::consumer::admin_task::Request;
use crate::kafka::consumer::refusal;
use crate::kafka::properties::Protocol;
use crate::logging::warn;
use crate::vocabulary::error::Error;

/// How often a member in doubt asks.
const INTERVAL: Duration = Duration::from_secs(5);
/// How many of the coordinator's answers show a member that has not joined that the trouble is its own.
const PROOFS: u32 = 4;
/// How often a member must be missing from the group. Once may be just before it joins again by itself.
const ABSENCES: u32 = 2;

pub(super) struct Doubts {
    pub commits_fail: bool,
    asked: Instant,
    proofs: u32,
    absences: u32,
}

impl Doubts {
    pub fn new() -> Self {
        Self {
            commits_fail: false,
            asked: Instant::now(),
            proofs: 0,
            absences: 0,
        }
    }
}

impl Member {
    /// What it is time to ask the coordinator, if anything.
    pub fn poll_probe(&mut self) -> Option<Request> {
        if (self.has_joined && !self.may_be_stranded()) || self.doubts.asked.elapsed() < INTERVAL {
            return None;
        }
        self.doubts.asked = Instant::now();
        if self.has_joined {
            let member_id = self.handle().get_group_metadata().member_id;
            member_id.map(Request::ProbeMembership)
        } else {
            Some(Request::ProbeCoordinator)
        }
    }

    /// A commit that lands shows that the member is one.
    fn may_be_stranded(&self) -> bool {
        self.context.config.protocol == Protocol::Consumer
            && self.phase == Phase::Active
            && (self.owned.is_empty() || self.doubts.commits_fail)
    }

    pub fn handle_membership_probe(&mut self, is_listed: bool, events: &mut Vec<Event>) {
        let is_absent = !is_listed && self.may_be_stranded();
        self.doubts.absences = if is_absent {
            self.doubts.absences + 1
        } else {
            0
        };
        if self.doubts.absences >= ABSENCES {
            warn!(
                "the group has dropped this member, whose heartbeats have stopped; joining with a new client"
            );
            self.give_up_client(events);
        }
    }

    pub fn handle_coordinator_probe(&mut self, is_reachable: bool) -> Result<(), Error> {
        self.doubts.proofs = if is_reachable {
            self.doubts.proofs + 1
        } else {
            0
        };
        if is_reachable {
            self.sasl_retry.record_success();
        }
        if self.has_joined || self.doubts.proofs < PROOFS {
            return Ok(());
        }
        // Under KIP-848 a join waits for nobody.
        if self.context.config.protocol == Protocol::Consumer {
            return Err(refusal::of_silence());
        }
        if self.context.cluster.get_log().is_due("join") {
            warn!(
                "has not joined the group after {} s; a rebalance waits for its slowest member, or \
                 for the session of one that crashed",
                self.started.elapsed().as_secs()
            );
        }
        Ok(())
    }
}
