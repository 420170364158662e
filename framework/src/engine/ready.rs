//! Records that could start now, oldest first.
//!
//! Most arrive in order and take a plain queue. Only those that come back late pay for a heap.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::tracker::Id;

#[derive(Default)]
pub(super) struct Ready {
    in_order: VecDeque<(u64, Id)>,
    late: BinaryHeap<Reverse<(u64, Id)>>,
}

impl Ready {
    #[inline]
    pub fn push(&mut self, arrival: u64, id: Id) {
        if self.in_order.back().is_none_or(|&(last, _)| last < arrival) {
            self.in_order.push_back((arrival, id));
        } else {
            self.late.push(Reverse((arrival, id)));
        }
    }

    #[inline]
    pub fn oldest_arrival(&self) -> Option<u64> {
        let late = self.late.peek().map(|late| &late.0);
        self.in_order
            .front()
            .into_iter()
            .chain(late)
            .map(|&(arrival, _)| arrival)
            .min()
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Id> {
        match self.late.peek() {
            Some(Reverse(late)) if self.in_order.front().is_none_or(|first| late < first) => {
                self.late.pop().map(|late| late.0.1)
            }
            _ => self.in_order.pop_front().map(|(_, id)| id),
        }
    }

    /// Takes out a record that came in order, and says whether it was there.
    pub fn remove(&mut self, arrival: u64, id: Id) -> bool {
        let place = self.in_order.binary_search(&(arrival, id));
        place.is_ok_and(|place| self.in_order.remove(place).is_some())
    }

    /// The newest of the records that have had the fewest attempts, or the oldest if `in_turn`.
    #[cold]
    pub fn pop_least_tried(&mut self, in_turn: bool, attempt: impl Fn(Id) -> u32) -> Option<Id> {
        let all = self
            .in_order
            .iter()
            .chain(self.late.iter().map(|late| &late.0));
        let rank =
            |&&(arrival, id): &&(u64, Id)| (attempt(id), if in_turn { arrival } else { !arrival });
        // The usual answer, which saves a batch of probes from searching once for each record.
        let mut from_newest = self.in_order.iter().rev().take_while(|_| !in_turn);
        let newest = from_newest.find(|&&(_, id)| attempt(id) == 1);
        let &(_, id) = newest.or_else(|| all.min_by_key(rank))?;
        match self.in_order.iter().rposition(|&(_, other)| other == id) {
            Some(place) => _ = self.in_order.remove(place),
            None => self.late.retain(|late| late.0.1 != id),
        }
        Some(id)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.in_order.len() + self.late.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn retain(&mut self, keep: impl Fn(Id) -> bool) {
        self.in_order.retain(|&(_, id)| keep(id));
        self.late.retain(|late| keep(late.0.1));
    }

    pub fn shrink(&mut self) {
        self.in_order.shrink_to(self.in_order.len() * 4 + 64);
        self.late.shrink_to(self.late.len() * 4 + 64);
    }
}
