//! Hands out the records behind a call with it, while a topic's calls end as soon as they start.
//!
//! A key or a partition would otherwise move by one record for each meeting of a lane with the engine. A
//! *follower* is a call of its own, which the lane starts only if the one before it has already succeeded.
//! Any other is refused, and goes back behind the first record of its key.

use super::calls::{Call, Members, Purpose};
use super::entry::Phase;
use super::failure::circuit_breaker::Admit;
use super::job::{Job, Outcome, Ticket};
use super::tracker::Id;
use super::{Engine, TopicId};

/// How many quick calls earn one follower. So at most one call in so many is handed out in vain.
const CALLS_PER_FOLLOWER: usize = 8;

impl Engine {
    /// Adds at most `room` followers to the last of `jobs`, and says how many.
    #[inline]
    pub(super) fn add_followers(
        &mut self,
        topic: TopicId,
        room: usize,
        jobs: &mut Vec<Job>,
    ) -> usize {
        let most = room.min(self.topics[topic].quick_calls / CALLS_PER_FOLLOWER);
        let mut added = 0;
        while added < most
            && let Some(leader) = jobs.last().map(|job| job.ticket)
            && let Some(id) = self.follower_of(leader)
        {
            let job = self.begin_handling(topic, Members::One(id), false);
            jobs.push(Job {
                after: Some(leader),
                ..job
            });
            added += 1;
        }
        added
    }

    /// A record under a rate limit follows none, since a refusal would waste its permit.
    #[inline]
    fn follower_of(&self, leader: Ticket) -> Option<Id> {
        let call = &self.calls[leader.0];
        let (&Members::One(first), Purpose::Handle) = (&call.members, &call.purpose) else {
            return None;
        };
        let id = self.entries[first].successor?;
        let (entry, topic) = (&self.entries[id], &self.topics[call.topic]);
        let is_plain = entry.phase == Phase::Queued && entry.failure.is_none();
        let is_limited = entry.limit_key != 0 || topic.throttle.is_on() || self.throttle.is_on();
        let is_admitted = topic.breaker.admit(self.out.now, topic.running) == Admit::Any;
        (is_plain && !is_limited && is_admitted).then_some(id)
    }

    /// A slow success changes nothing, since a thread that loses its processor makes any call look slow.
    #[inline]
    pub(super) fn count_quick_call(&mut self, call: &Call, outcome: &Outcome) {
        let count = &mut self.topics[call.topic].quick_calls;
        *count = match outcome {
            Outcome::Done => count.saturating_add(call.was_quick(self.out.now).into()),
            _ => 0,
        };
    }

    /// Whether an earlier record of its key is unfinished.
    pub(super) fn is_following(&self, id: Id) -> bool {
        let entry = &self.entries[id];
        let keys = &self.assignments[entry.slot as usize].keys;
        entry.ordered && !keys.is_first(id, entry)
    }
}
