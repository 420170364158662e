//! The flood limit: how many of a topic's last records may be dead letters, and which records wait for it.

use std::collections::VecDeque;

use crate::engine::tracker::Id;

pub(in crate::engine) struct DeadLetterLimit {
    /// At most so many dead letters among so many records.
    limit: Option<(u32, u32)>,
    /// Records that have succeeded, been skipped or been given up.
    record_count: u64,
    /// The `record_count` of each dead letter that is among the last records.
    letter_indexes: VecDeque<u64>,
    waiting: VecDeque<Id>,
}

impl DeadLetterLimit {
    pub fn new(limit: Option<(u32, u32)>) -> Self {
        Self {
            limit,
            record_count: 0,
            letter_indexes: VecDeque::new(),
            waiting: VecDeque::new(),
        }
    }

    /// Whether one more dead letter would exceed the limit.
    pub fn is_reached(&self) -> bool {
        self.limit.is_some_and(|(max_letters, window)| {
            let indexes = &self.letter_indexes;
            let expired = indexes.partition_point(|&it| self.is_expired(it, window));
            indexes.len() - expired >= max_letters as usize
        })
    }

    /// Whether the dead letter with this `index` is outside the `window` that the next record ends.
    fn is_expired(&self, index: u64, window: u32) -> bool {
        index + u64::from(window) <= self.record_count + 1
    }

    #[inline]
    pub fn count_other_record(&mut self) {
        self.record_count += 1;
    }

    pub fn count_dead_letter(&mut self) {
        if let Some((_, window)) = self.limit {
            let expired = (self.letter_indexes).partition_point(|&it| self.is_expired(it, window));
            self.letter_indexes.drain(..expired);
            self.record_count += 1;
            self.letter_indexes.push_back(self.record_count);
        }
    }

    #[inline]
    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn push_waiting(&mut self, id: Id) {
        self.waiting.push_back(id);
    }

    /// The record that has waited longest, if the limit has room.
    pub fn pop_waiting(&mut self) -> Option<Id> {
        (!self.is_reached()).then(|| self.waiting.pop_front())?
    }

    pub fn retain_waiting(&mut self, keep: impl Fn(Id) -> bool) {
        self.waiting.retain(|&id| keep(id));
    }

    /// Forgets the dead letters so far.
    pub fn reset(&mut self) {
        self.letter_indexes.clear();
    }
}
