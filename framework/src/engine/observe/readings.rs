//! A copy of all that the metrics show, taken under the lock and formatted outside it.

use std::sync::Arc;

use super::meters::{Rebalances, Tally};
use crate::engine::Engine;
use crate::engine::assignment::Stage;
use crate::engine::calls::Purpose;
use crate::vocabulary::diagnosis::{Diagnosis, Health};
use crate::vocabulary::status::Status;

pub(crate) struct Readings {
    pub status: Status,
    pub diagnosis: Diagnosis,
    pub health: Health,
    pub rebalances: Rebalances,
    pub members: Option<usize>,
    pub abandoned: u64,
    pub commits: u64,
    pub commit_failures: u64,
    /// The longest running call, as a share of `max.poll.interval.ms`.
    pub poll_budget_used: f64,
    /// How many partitions stand still for each reason.
    pub pauses: [(&'static str, usize); 6],
    /// In the order of the diagnosis' partitions.
    pub checkpoint_bytes: Vec<Option<usize>>,
    /// Topics whose last partition left a short while ago are included, so their counters stay whole.
    pub tallies: Vec<(Arc<str>, Tally)>,
}

impl Engine {
    pub fn readings(&self) -> Readings {
        let calls = self.calls.iter().map(|(_, call)| call);
        let calls =
            calls.filter(|call| matches!(call.purpose, Purpose::Handle | Purpose::Fallback));
        let longest = calls.map(|call| self.out.now - call.started).max();
        let mut pauses =
            ["operator", "flood", "breaker", "buffer", "drain", "group"].map(|it| (it, 0));
        for &slot in self.owned.values() {
            let assignment = &self.assignments[slot];
            let topic = &self.topics[assignment.topic];
            let reasons = [
                self.is_paused(slot),
                topic.dead_letter_limit.has_waiting(),
                topic.breaker.is_open(),
                assignment.fetch.is_full(),
                assignment.stage == Stage::Draining,
                !self.holds_lease(),
            ];
            for ((_, count), holds) in pauses.iter_mut().zip(reasons) {
                *count += usize::from(holds);
            }
        }
        let commits = self.owned_assignments().map(|it| it.acknowledged.as_ref());
        let topics = self.topics.iter().map(|(_, topic)| topic);
        Readings {
            status: self.status(),
            diagnosis: self.diagnosis(),
            health: self.health(),
            rebalances: self.observation.rebalances,
            members: self.observation.members,
            abandoned: self.counts.abandoned,
            commits: self.counts.commits,
            commit_failures: self.counts.commit_failures,
            poll_budget_used: (longest.unwrap_or_default())
                .div_duration_f64(self.config.membership.poll_interval),
            pauses,
            checkpoint_bytes: Vec::from_iter(commits.map(|it| Some(it?.metadata.len()))),
            tallies: Vec::from_iter(topics.map(|it| (it.name.clone(), it.tally.clone()))),
        }
    }
}
