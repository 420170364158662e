//! Moves records that were read ahead into the window, where they are tracked and scheduled.
//!
//! Three quarters of the window go to whichever partitions have records. The last quarter is shared
//! out evenly, so that a stuck partition cannot starve the others. Records that are larger than a share
//! get only half of that quarter, and none of it while they cannot run.
//!
//! Looking far ahead finds the keys that are the critical path. While nearly all calls are quick there
//! is none worth finding. Records are then taken in only as they can start, so that each is taken in,
//! run and settled by one lane, out of one processor's cache.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use super::calls::{Members, Purpose};
use super::config::Config;
use super::entry::{Entry, FailureState, Held, Phase};
use super::job::Work;
use super::pace::Pace;
use super::untried::Untried;
use super::{Engine, Slot};
use crate::settings::budget::Load;
use crate::settings::pool::Mode;
use crate::vocabulary::chunk::{Chunk, ChunkWriter};

#[derive(Default)]
pub(super) struct Intake {
    pub window: Load,
    /// Assignments with records to take in, in turn.
    hungry: VecDeque<Slot>,
    /// Those of them that hold less than their own share.
    starved: VecDeque<Slot>,
    arrivals: u64,
    /// The memory of released records that the last repacking could not free.
    unavoidable_waste: usize,
    /// The least and the most records that make a full call, over all routes.
    smallest_call: usize,
    pub largest_call: usize,
    pub pace: Pace,
}

impl Intake {
    pub fn new(config: &Config) -> Self {
        let batchings = config.routes.iter().map(|it| it.options.batching);
        let sizes = batchings.map(|batching| batching.map_or(1, |it| it.size));
        Self {
            smallest_call: sizes.clone().min().unwrap_or(1),
            largest_call: sizes.max().unwrap_or(1),
            ..Self::default()
        }
    }

    pub fn forget(&mut self, slot: Slot, window: Load) {
        self.window -= window;
        self.hungry.retain(|&other| other != slot);
        self.starved.retain(|&other| other != slot);
    }
}

impl Engine {
    /// Queues an assignment for intake, if it has anything to take in.
    #[inline]
    pub(super) fn offer_intake(&mut self, slot: Slot) {
        let assignment = &mut self.assignments[slot];
        if assignment.fetch.is_empty() {
            return;
        }
        if assignment.runnable && !std::mem::replace(&mut assignment.in_hungry, true) {
            self.intake.hungry.push_back(slot);
        }
        if !assignment.in_starved
            && assignment
                .window
                .is_below(self.config.budget.window().part(4 * self.owned.len()))
        {
            assignment.in_starved = true;
            self.intake.starved.push_back(slot);
        }
    }

    /// The part of the window that is open to every partition.
    pub(super) fn common_window(&self) -> Load {
        let Load { records, bytes } = self.config.budget.window();
        Load {
            records: records - records / 4,
            bytes: bytes - bytes / 4,
        }
    }

    /// One assignment's part of the last quarter.
    #[inline]
    pub(super) fn share(&self) -> Load {
        self.config.budget.window().part(4 * self.owned.len())
    }

    /// The size of the window up to which an assignment may add a record that is larger than its share.
    fn limit_for_large(&self, slot: Slot) -> usize {
        let bytes = self.config.budget.window().bytes;
        bytes
            - bytes
                / if self.assignments[slot].runnable {
                    8
                } else {
                    4
                }
    }

    /// Whether an assignment's next record, of `size` bytes, would find room in the window now.
    pub(super) fn has_room_for(&self, slot: Slot, size: usize) -> bool {
        let (assignment, window) = (&self.assignments[slot], self.intake.window);
        (assignment.runnable && window.is_below(self.common_window()))
            || (window.is_below(self.config.budget.window())
                && assignment.window.is_below(self.share())
                && (size <= self.share().bytes || window.bytes < self.limit_for_large(slot)))
    }

    pub(super) fn refill(&mut self) {
        if self.prefetch.total.records > 0 {
            self.intake
                .pace
                .check_rate(self.out.now, self.counts.finished);
            let window = self.config.budget.window();
            let (common, share) = (self.common_window(), self.share());
            self.take_turns(true, window, share);
            self.take_turns(false, common, common);
        }
        self.repack();
    }

    /// Takes in a chunk from each assignment of one queue in turn, while the window is below `limit`.
    fn take_turns(&mut self, starved: bool, limit: Load, own_limit: Load) {
        let mut blocked = 0;
        while self.intake.window.is_below(limit) && !self.channel_is_full() && !self.has_enough() {
            let queue = if starved {
                &mut self.intake.starved
            } else {
                &mut self.intake.hungry
            };
            if blocked >= queue.len() {
                return;
            }
            let Some(slot) = queue.pop_front() else {
                return;
            };
            let assignment = &mut self.assignments[slot];
            *(if starved {
                &mut assignment.in_starved
            } else {
                &mut assignment.in_hungry
            }) = false;
            let progress = (starved || assignment.runnable) && self.take_in(slot, limit, own_limit);
            self.offer_intake(slot);
            let assignment = &self.assignments[slot];
            let is_back = if starved {
                assignment.in_starved
            } else {
                assignment.in_hungry
            };
            blocked = if progress {
                0
            } else {
                blocked + usize::from(is_back)
            };
        }
    }

    fn has_enough(&self) -> bool {
        self.intake.pace.is_quick()
            && !self.active.is_empty()
            && self.waiting_records() >= self.intake.largest_call
    }

    /// The records in the window that are in no call.
    fn waiting_records(&self) -> usize {
        self.intake.window.records.saturating_sub(self.busy)
    }

    /// How many records to take from `first` on while calls are quick: those of its chunk, less any
    /// that a full batch would leave over for another lane.
    fn quick_helping(&self, first: Held) -> usize {
        let rest = self.chunks.chunk(first).len() - first.index as usize;
        let left_over = (self.waiting_records() + rest) % self.intake.smallest_call;
        if left_over < rest {
            rest - left_over
        } else {
            rest
        }
    }

    fn channel_capacity(&self) -> usize {
        if let Mode::BoundedChannel { capacity } = self.config.mode {
            capacity
        } else {
            usize::MAX
        }
    }

    /// A topic that is held back does not count, so that it cannot block the others.
    fn channel_is_full(&self) -> bool {
        let capacity = self.channel_capacity();
        capacity != usize::MAX
            && self
                .active
                .iter()
                .map(|&topic| self.topics[topic].urgent.len())
                .sum::<usize>()
                >= capacity
    }

    /// Takes in at most the rest of one chunk, and says whether it took anything.
    fn take_in(&mut self, slot: Slot, limit: Load, own_limit: Load) -> bool {
        let limit_for_large = self.limit_for_large(slot);
        let assignment = &mut self.assignments[slot];
        let topic = assignment.topic;
        // A chunk that is begun can no longer be trimmed.
        if self.intake.window.bytes >= limit_for_large
            && assignment.fetch.cursor.is_none()
            && let Some(fetched) = assignment.fetch.chunks.front()
            && fetched.chunk.size_of(0) > own_limit.bytes
        {
            return false;
        }
        let cursor = assignment.fetch.cursor.take().or_else(|| {
            let tenants = assignment.fetch.chunks.front_mut()?.tenants.take()?;
            assignment.fetch.arrived = assignment.fetch.chunks.front()?.arrived;
            Some((
                self.chunks
                    .insert(assignment.fetch.chunks.pop_front()?.chunk),
                tenants,
            ))
        });
        let Some((first, tenants)) = cursor else {
            return false;
        };
        let (capacity, by_key) = (
            self.channel_capacity(),
            self.topics[topic].key_limit.is_by_key(),
        );
        let (mut cursor, mut taken) = (Some(first), Load::default());
        let mut most = usize::MAX;
        if self.intake.pace.is_quick() {
            most = self.quick_helping(first).min(capacity);
            self.chunks.chunk(first).warm(first.index as usize, most);
        }
        while let Some(held) = cursor
            && taken.records < most
            && self.intake.window.is_below(limit)
            && self.assignments[slot].window.is_below(own_limit)
            && self.topics[topic].urgent.len() < capacity
            && (self.intake.window.bytes < limit_for_large
                || self.chunks.chunk(held).size_of(held.index as usize) <= own_limit.bytes)
        {
            cursor = self.chunks.next(held);
            let tenant = tenants.get(held.index as usize).copied().unwrap_or(0);
            taken += self.track(slot, held, by_key, tenant);
        }
        self.assignments[slot].fetch.cursor = cursor.map(|held| (held, tenants));
        if taken.records > 0 {
            self.on_taken_in(slot, taken);
        }
        taken.records > 0
    }

    #[inline]
    fn track(&mut self, slot: Slot, held: Held, limit_by_key: bool, tenant: u64) -> Load {
        let chunk = self.chunks.chunk(held);
        let fields = chunk.fields(held.index as usize);
        let load = Load {
            records: 1,
            bytes: chunk.size_of(held.index as usize),
        };
        let by_key = self.config.mode == Mode::KeyOrdered;
        let hash = fields
            .key
            .filter(|_| by_key || limit_by_key)
            .map_or(0, |key| self.hash_key(key));
        let ordered = if by_key {
            fields.key.is_some()
        } else {
            self.config.mode == Mode::PartitionOrdered
        };
        self.intake.arrivals += 1;
        let skips = self.config.skips.get(self.assignments[slot].partition());
        let is_listed = skips.is_some_and(|skips| skips.contains(&fields.offset));
        let entry = Entry {
            slot: slot as u32,
            bytes: held,
            arrival: self.intake.arrivals,
            arrived: self.assignments[slot].fetch.arrived,
            hash: if by_key { hash as u32 } else { 0 },
            ordered,
            successor: None,
            limit_key: if limit_by_key { hash } else { tenant },
            has_turn: false,
            tried: false,
            untried: None,
            phase: Phase::Queued,
            failure: is_listed.then(FailureState::listed),
        };
        let assignment = &mut self.assignments[slot];
        let Some(id) = assignment.tracker.deliver(
            &mut self.entries,
            fields.offset,
            fields.leader_epoch,
            entry,
        ) else {
            self.chunks.release(held);
            return load;
        };
        assignment.window += load;
        self.intake.window += load;
        let topic = assignment.topic;
        let same_key = |other: &Entry| !by_key || self.chunks.key(other.bytes) == fields.key;
        let (first, queue) = if ordered {
            assignment.keys.push(&mut self.entries, id, same_key)
        } else {
            (id, 1)
        };
        if queue == 1 {
            self.make_ready(id);
            return load;
        }
        self.set_untried(id, Some(Untried::Blocked));
        if by_key {
            self.on_queue_grown(first, queue);
        }
        if let Some(forming) = &mut self.topics[topic].forming {
            forming.note_growth(first);
            self.activate(topic);
        }
        load
    }

    /// Never 0, which stands for no key.
    #[inline]
    pub(super) fn hash_key(&self, key: &[u8]) -> u64 {
        self.hasher.hash_one(key).max(1)
    }

    /// Gives a chunk's tenants if it has none to find. Otherwise the user's function runs in a job.
    pub(super) fn classify(&mut self, slot: Slot, chunk: &Arc<Chunk>) -> Option<Box<[u64]>> {
        let topic = self.assignments[slot].topic;
        let route = &self.config.routes[self.topics[topic].route];
        if !matches!(route.options.key_rate_limit, Some((_, Some(_)))) {
            return Some(Box::default());
        }
        let job = self.begin_call(
            topic,
            Members::Many(Vec::new()),
            Purpose::Classify(chunk.clone()),
            Work::Classify(chunk.clone()),
        );
        self.outbox.push(job);
        None
    }

    pub(super) fn on_tenants(&mut self, chunk: &Arc<Chunk>, tenants: Box<[u64]>) {
        let Some(slot) = self.slot_of(chunk.source.epoch) else {
            return;
        };
        let mut chunks = self.assignments[slot].fetch.chunks.iter_mut();
        if let Some(fetched) = chunks.find(|fetched| Arc::ptr_eq(&fetched.chunk, chunk)) {
            fetched.tenants = Some(tenants);
        }
    }

    /// Copies records that live long out of their chunks, once those waste an eighth of the buffer.
    fn repack(&mut self) {
        let waste = |engine: &Self| engine.chunks.size() - engine.intake.window.bytes;
        self.intake.unavoidable_waste = self.intake.unavoidable_waste.min(waste(self));
        if waste(self) <= self.intake.unavoidable_waste + self.config.budget.waste() {
            return;
        }
        for (_, assignment) in &self.assignments {
            // A running record's handler keeps its chunk alive in any case.
            let sparse = assignment.tracker.unfinished(&self.entries).filter(|&id| {
                self.entries[id].phase != Phase::Running
                    && self.chunks.is_sparse(self.entries[id].bytes)
            });
            let sparse = Vec::from_iter(sparse);
            let mut writer = ChunkWriter::new(assignment.source.clone());
            for &id in &sparse {
                let held = self.entries[id].bytes;
                let (chunk, index) = (self.chunks.chunk(held), held.index as usize);
                writer.push(chunk.fields(index), chunk.headers(index));
                self.chunks.release(held);
            }
            let mut moved = sparse.into_iter();
            for chunk in writer.finish() {
                let first = self.chunks.insert(Arc::new(chunk));
                for (held, id) in std::iter::successors(Some(first), |&held| self.chunks.next(held))
                    .zip(&mut moved)
                {
                    self.entries[id].bytes = held;
                }
            }
        }
        self.intake.unavoidable_waste = waste(self);
    }
}
