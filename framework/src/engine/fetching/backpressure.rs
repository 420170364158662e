//! Decides which cursors are read, and how far, so that the decoded records stay within the prefetch budget.
//!
//! Three quarters of the budget are common. An assignment may hold as much of that as is still free, so one
//! that is stuck leaves room for the next. The last quarter is shared out evenly, and serves any assignment
//! that has nothing. Backpressure is not reading: nothing is dropped, and nothing is fetched twice.

use crate::client::fetcher::FetchCommand;
use crate::engine::{Engine, Slot};
use crate::settings::budget::Load;

/// One read's limit: enough to spread its fixed costs, and little enough to stay in the cache.
const MAX_READ: Load = Load {
    records: 2_048,
    bytes: 1 << 20,
};

impl Engine {
    fn get_common_prefetch(&self) -> Load {
        let limit = self.config.budget.prefetch();
        limit.zip_with(limit.part(4), usize::saturating_sub)
    }

    /// Queues an assignment for a read, if its cursor has data.
    pub(in crate::engine) fn request_read(&mut self, slot: Slot) {
        let assignment = &mut self.assignments[slot];
        let fetch = &mut assignment.fetch;
        if fetch.next_record_bytes.is_some() && !std::mem::replace(&mut fetch.is_queued, true) {
            self.prefetch.read_queue.push(assignment.source.epoch);
        }
    }

    /// Accounts for records that have moved on into the window.
    pub(in crate::engine) fn on_taken_in(&mut self, slot: Slot, load: Load) {
        let assignment = &mut self.assignments[slot];
        assignment.fetch.load -= load;
        self.prefetch.total -= load;
        let is_empty = assignment.fetch.is_empty();
        if is_empty {
            assignment.tracker.advance(assignment.fetch.next);
        }
        if assignment.fetch.load.records <= assignment.fetch.refill_level {
            self.request_read(slot);
        }
        // While there is plenty, reads wait for each other, so that one wake-up serves many.
        if self.prefetch.has_queued_reads()
            && (is_empty || (self.prefetch.total).is_below(self.get_common_prefetch().part(2)))
        {
            self.out.wake();
        }
    }

    /// Each read is answered before this runs again.
    pub(in crate::engine) fn schedule_reads(&mut self) {
        let mut reserved = self.prefetch.total;
        for epoch in std::mem::take(&mut self.prefetch.read_queue) {
            let Some(slot) = self.slot_of(epoch) else {
                continue;
            };
            let Some(record_bytes) = self.assignments[slot].fetch.next_record_bytes else {
                self.assignments[slot].fetch.is_queued = false;
                continue;
            };
            let limit = self
                .get_read_limit(slot, reserved, record_bytes)
                .or_else(|| self.reserve_large_record(slot, reserved, record_bytes));
            let cursor = self.get_cursor(slot);
            let fetch = &mut self.assignments[slot].fetch;
            if let Some(limit) = limit {
                (fetch.next_record_bytes, fetch.is_queued) = (None, false);
                reserved += limit;
                self.out.fetch_command(FetchCommand::Read(cursor, limit));
                continue;
            }
            self.counts.fetch_stops += u64::from(!std::mem::replace(&mut fetch.is_throttled, true));
            fetch.refill_level = fetch.load.records / 2;
            // No admission will queue an assignment that has nothing.
            fetch.is_queued = fetch.is_empty();
            if fetch.is_queued {
                self.prefetch.read_queue.push(epoch);
            }
        }
    }

    fn get_read_limit(&self, slot: Slot, reserved: Load, record_bytes: usize) -> Option<Load> {
        let assignment = &self.assignments[slot];
        let own = assignment.fetch.load;
        let free = (self.get_common_prefetch()).zip_with(reserved, usize::saturating_sub);
        let mut limit = match assignment.runnable {
            true => free.zip_with(own, |free, own| free.saturating_sub(own) / 2),
            false => Load::default(),
        };
        if assignment.fetch.is_empty() {
            let own_share = self.config.budget.prefetch().part(4 * self.owned.len());
            limit = limit.zip_with(own_share, usize::max);
        }
        // A small addition to a large load is not worth a read.
        let is_worthwhile = limit.records > own.records / 8 && limit.bytes > own.bytes / 8;
        Some(limit.zip_with(MAX_READ, usize::min))
            .filter(|limit| is_worthwhile && limit.bytes >= record_bytes)
    }

    /// The limit for one record that is larger than its assignment's part of the budget, if it may be read.
    fn reserve_large_record(&mut self, slot: Slot, reserved: Load, bytes: usize) -> Option<Load> {
        let assignment = &self.assignments[slot];
        if !assignment.fetch.is_empty() {
            return None;
        }
        let limit = Load { records: 1, bytes };
        let budget = self.config.budget.prefetch();
        if assignment.runnable && reserved.bytes.saturating_add(bytes) <= budget.bytes {
            return Some(limit);
        }
        // One record at a time may exceed the budget, on its way into the window.
        let is_on_its_way = |(epoch, bytes)| {
            self.slot_of(epoch).is_some_and(|other| {
                let fetch = &self.assignments[other].fetch;
                let is_being_read =
                    other != slot && reserved.bytes >= self.prefetch.total.bytes + bytes;
                (is_being_read || !fetch.is_empty()) && self.has_room_for(other, bytes)
            })
        };
        if !self.has_room_for(slot, bytes) || self.prefetch.excess_record.is_some_and(is_on_its_way)
        {
            return None;
        }
        self.prefetch.excess_record = Some((assignment.source.epoch, bytes));
        Some(limit)
    }
}
