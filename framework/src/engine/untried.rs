//! Counts each assignment's records that wait for their first call, which every failure may ask about.

use super::failure::policy::Backlog;
use super::tracker::Id;
use super::{Engine, TopicId};

/// What keeps a record from its first call.
#[derive(Clone, Copy)]
pub(super) enum Untried {
    /// An earlier record of its key.
    Blocked,
    /// Only a worker, a limit or its batch.
    Ready,
}

/// How many records are [`Untried`] in each way.
#[derive(Default)]
pub(super) struct UntriedCounts([usize; 2]);

impl Engine {
    #[inline]
    pub(super) fn set_untried(&mut self, id: Id, untried: Option<Untried>) {
        let entry = &mut self.entries[id];
        let counts = &mut self.assignments[entry.slot as usize].untried.0;
        let untried = untried.filter(|_| !entry.tried);
        if let Some(was) = std::mem::replace(&mut entry.untried, untried) {
            counts[was as usize] -= 1;
        }
        if let Some(is) = untried {
            counts[is as usize] += 1;
        }
    }

    pub(super) fn get_backlog(&self, topic: TopicId) -> Backlog {
        let (topic, mut backlog) = (&self.topics[topic], Backlog::Empty);
        for assignment in topic.slots.iter().map(|&slot| &self.assignments[slot]) {
            let [blocked, ready] = assignment.untried.0;
            if ready > 0 && assignment.runnable {
                return Backlog::Runnable;
            }
            if blocked + ready > 0 || assignment.fetch.behind || !assignment.fetch.is_empty() {
                backlog = Backlog::Blocked;
            }
        }
        match backlog {
            // A call that succeeds lets its key's next record run.
            Backlog::Blocked if topic.running > 0 => Backlog::Runnable,
            backlog => backlog,
        }
    }
}
