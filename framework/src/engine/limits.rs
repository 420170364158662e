//! Rate limits as the scheduler meets them. A record that waits for one holds no worker.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use super::entry::Phase;
use super::moment::Moment;
use super::rate::{KeyedLimiter, Limiter};
use super::tracker::Id;
use super::{Engine, Timer, TopicId};
use crate::settings::rate::Rate;
use crate::settings::topic::TenantOf;

/// When a line lets out its next record, if the one that has the turn is held up by something else.
const TURN: Duration = Duration::from_millis(100);

/// A limit on calls. A start needs several permits, so each is checked first and taken only at the start.
pub(super) struct Throttle {
    limiter: Option<Limiter>,
    closed_until: Moment,
}

impl Throttle {
    pub fn new(rate: Option<Rate>) -> Self {
        Self {
            limiter: rate.map(Limiter::new),
            closed_until: Moment::default(),
        }
    }

    /// Starts that have been made count against the new rate too.
    pub fn set_rate(&mut self, rate: Option<Rate>) {
        match (&mut self.limiter, rate) {
            (Some(limiter), Some(rate)) => limiter.set_rate(rate),
            (limiter, rate) => *limiter = rate.map(Limiter::new),
        }
        self.closed_until = Moment::default();
    }

    /// Says whether a call may start, or else when to ask again.
    #[inline]
    pub fn check(&mut self, now: Moment) -> Result<(), Moment> {
        let result = self.limiter.as_ref().map_or(Ok(()), |it| it.check(now));
        result.inspect_err(|&until| self.closed_until = until)
    }

    #[inline]
    pub fn spend(&mut self, now: Moment) {
        if let Some(limiter) = &mut self.limiter {
            limiter.spend(now);
        }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.limiter.is_some()
    }

    /// Whether it has held a call back within the last second.
    pub fn was_closed_lately(&self, now: Moment) -> bool {
        self.is_on() && now < self.closed_until + Duration::from_secs(1)
    }

    pub fn is_closed(&self, now: Moment) -> bool {
        now < self.closed_until
    }
}

/// A limit for each key or tenant, with a line for each that is over it, so that the oldest goes first.
pub(super) struct KeyLimit {
    limiter: Option<KeyedLimiter>,
    by_tenant: bool,
    lines: HashMap<u64, Line>,
}

#[derive(Default)]
struct Line {
    waiting: VecDeque<Id>,
    due: Moment,
}

impl KeyLimit {
    pub fn new(limit: Option<&(Rate, Option<TenantOf>)>, now: Moment) -> Self {
        let limiter = limit.map(|(rate, _)| KeyedLimiter::new(*rate, now));
        Self {
            limiter,
            by_tenant: matches!(limit, Some((_, Some(_)))),
            lines: HashMap::new(),
        }
    }

    /// Whether records count against their key.
    pub fn is_by_key(&self) -> bool {
        self.limiter.is_some() && !self.by_tenant
    }

    pub fn has_lines(&self) -> bool {
        !self.lines.is_empty()
    }

    /// Says whether keys that were not idle have been forgotten too.
    pub fn forget_idle(&mut self, now: Moment) -> bool {
        self.lines.shrink_to(self.lines.len() * 4);
        let limiter = self.limiter.as_mut();
        limiter.is_some_and(|limiter| limiter.forget_idle(now))
    }

    pub fn retain(&mut self, keep: impl Fn(Id) -> bool) {
        self.lines
            .values_mut()
            .for_each(|line| line.waiting.retain(|&id| keep(id)));
    }

    /// Takes a permit for a record that would jump no line.
    pub fn try_now(&mut self, key: u64, now: Moment) -> bool {
        key == 0
            || (!self.lines.contains_key(&key)
                && self
                    .limiter
                    .as_mut()
                    .is_none_or(|limiter| limiter.try_start(key, now).is_ok()))
    }
}

impl Engine {
    /// Takes a permit for a ready record, or puts the record in its line.
    #[inline]
    pub(super) fn pass_key_limit(&mut self, topic: TopicId, id: Id) -> bool {
        self.entries[id].limit_key == 0 || self.queue_for_permit(topic, id)
    }

    fn queue_for_permit(&mut self, topic: TopicId, id: Id) -> bool {
        let (entry, limit, now) = (
            &mut self.entries[id],
            &mut self.topics[topic].key_limit,
            self.out.now,
        );
        let (key, has_turn) = (entry.limit_key, std::mem::take(&mut entry.has_turn));
        let Some(limiter) = &mut limit.limiter else {
            return true;
        };
        if let Some(line) = limit.lines.get_mut(&key).filter(|_| !has_turn) {
            entry.phase = Phase::Throttled;
            line.waiting.push_back(id);
            return false;
        }
        let Err(due) = limiter.try_start(key, now) else {
            self.give_turn(topic, key);
            return true;
        };
        entry.phase = Phase::Throttled;
        limit.lines.entry(key).or_default().waiting.push_front(id);
        self.set_line_timer(topic, key, due);
        false
    }

    /// Lets the first record of a line try for a permit.
    pub(super) fn give_turn(&mut self, topic: TopicId, key: u64) {
        let lines = &mut self.topics[topic].key_limit.lines;
        let Some(line) = lines.get_mut(&key) else {
            return;
        };
        let Some(id) = line.waiting.pop_front() else {
            self.timers.remove(&(line.due, Timer::Line(topic, key)));
            lines.remove(&key);
            return;
        };
        self.set_line_timer(topic, key, self.out.now + TURN);
        self.entries[id].has_turn = true;
        self.make_ready(id);
    }

    fn set_line_timer(&mut self, topic: TopicId, key: u64, due: Moment) {
        if let Some(line) = self.topics[topic].key_limit.lines.get_mut(&key) {
            self.timers.remove(&(
                std::mem::replace(&mut line.due, due),
                Timer::Line(topic, key),
            ));
            self.set_timer(due, Timer::Line(topic, key));
        }
    }

    /// Changes a topic's limit per key or tenant, for the records that are in the window too.
    pub(super) fn set_key_limit(&mut self, topic: TopicId, rate: Option<Rate>) {
        let limit = &mut self.topics[topic].key_limit;
        match (&mut limit.limiter, rate) {
            (Some(limiter), Some(rate)) => limiter.set_rate(rate),
            (limiter, rate) => *limiter = rate.map(|rate| KeyedLimiter::new(rate, self.out.now)),
        }
        let (lines, by_key) = (std::mem::take(&mut limit.lines), limit.is_by_key());
        for slot in self.topics[topic]
            .slots
            .clone()
            .into_iter()
            .filter(|_| by_key)
        {
            for id in Vec::from_iter(self.assignments[slot].tracker.unfinished(&self.entries)) {
                self.entries[id].limit_key = self
                    .chunks
                    .key(self.entries[id].bytes)
                    .map_or(0, |key| self.hash_key(key));
            }
        }
        for id in lines.into_values().flat_map(|line| line.waiting) {
            self.make_ready(id);
        }
    }
}
