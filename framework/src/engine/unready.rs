//! Topics that wait for their service to be ready.
//!
//! Many topics can share one service, which may become ready after each call. So they are woken one at
//! a time, and each that has had its try wakes the next while the service is still ready.

use std::collections::{BTreeMap, VecDeque};

use super::{Engine, TopicId};

/// A line for each route that has waiting topics.
#[derive(Default)]
pub(super) struct Unready(BTreeMap<usize, VecDeque<TopicId>>);

impl Unready {
    pub fn forget(&mut self, route: usize, topic: TopicId) {
        if let Some(line) = self.0.get_mut(&route) {
            line.retain(|&other| other != topic);
        }
    }
}

impl Engine {
    /// Says that a service which was not ready may be so now.
    pub fn on_readiness(&mut self) {
        let mut from = 0;
        while let Some((&route, _)) = self.unready.0.range(from..).next() {
            self.wake_next_of(route);
            from = route + 1;
        }
    }

    pub(super) fn await_readiness(&mut self, topic: TopicId) {
        let state = &mut self.topics[topic];
        if !std::mem::replace(&mut state.is_unready, true) {
            let line = self.unready.0.entry(state.route).or_default();
            line.push_back(topic);
        }
    }

    /// Follows each try of a topic at starting something.
    #[inline]
    pub(super) fn pass_readiness_on(&mut self, topic: TopicId) {
        if !self.unready.0.is_empty() {
            self.wake_next_of(self.topics[topic].route);
        }
    }

    fn wake_next_of(&mut self, route: usize) {
        if !self.config.routes[route].readiness.is_ready() {
            return;
        }
        match self.unready.0.get_mut(&route).and_then(VecDeque::pop_front) {
            Some(topic) => {
                self.topics[topic].is_unready = false;
                self.activate(topic);
            }
            None => _ = self.unready.0.remove(&route),
        }
    }
}
