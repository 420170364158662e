//! Which delivered records of a partition are unfinished, and so what may be committed.
//!
//! The unfinished records form a list in order of offset. Finished ones leave it at once, so the cost
//! follows the number of unfinished records, never the distance between them.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut, Range};

use slab::Slab;

use super::checkpoint::Checkpoint;
use crate::vocabulary::partition::Position;

/// Names an unfinished record. It is used again once the record has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Id(NonZeroU32);

impl Id {
    #[inline]
    fn index(self) -> usize {
        #[cfg(test)]
        super::tests::count_visit();
        self.0.get() as usize - 1
    }
}

struct Node<T> {
    offset: i64,
    leader_epoch: i32,
    previous: Option<Id>,
    next: Option<Id>,
    /// Whether a finished record lies between this one and the next, and not only a gap in the log.
    finished_after: bool,
    value: T,
}

/// The unfinished records of all partitions, so that one partition's peak leaves no memory behind.
pub(super) struct Unfinished<T>(Slab<Node<T>>);

impl<T> Unfinished<T> {
    pub fn new() -> Self {
        Self(Slab::new())
    }

    pub fn offset(&self, id: Id) -> i64 {
        self.0[id.index()].offset
    }
}

impl<T> Index<Id> for Unfinished<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: Id) -> &T {
        &self.0[id.index()].value
    }
}

impl<T> IndexMut<Id> for Unfinished<T> {
    #[inline]
    fn index_mut(&mut self, id: Id) -> &mut T {
        &mut self.0[id.index()].value
    }
}

pub(super) struct Tracker {
    head: Option<Id>,
    tail: Option<Id>,
    /// Every record below it has been delivered.
    position: Position,
    /// What an earlier owner finished, ascending. Ranges leave as the position passes them.
    restored: VecDeque<Range<i64>>,
    /// The latest leader epoch that a finished record can be from.
    leader_epoch: i32,
}

impl Tracker {
    pub fn new(position: Position, checkpoint: Option<Checkpoint>) -> Self {
        let (leader_epoch, restored) = checkpoint
            .map_or((Position::NO_LEADER_EPOCH, VecDeque::new()), |c| {
                (c.leader_epoch, c.finished)
            });
        Self {
            head: None,
            tail: None,
            position,
            restored,
            leader_epoch,
        }
    }

    /// Takes in the next record. Gives `None` for a repeat, and for one that an earlier owner finished.
    #[inline]
    pub fn deliver<T>(
        &mut self,
        all: &mut Unfinished<T>,
        offset: i64,
        leader_epoch: i32,
        value: T,
    ) -> Option<Id> {
        if offset < self.position.offset {
            return None;
        }
        self.position = Position {
            offset: offset.saturating_add(1),
            leader_epoch,
        };
        if !self.restored.is_empty() && self.was_finished(offset, leader_epoch) {
            if let Some(tail) = self.tail {
                all.0[tail.index()].finished_after = true;
            }
            return None;
        }
        if self.restored.is_empty() {
            self.leader_epoch = leader_epoch;
        }
        let index = all.0.insert(Node {
            offset,
            leader_epoch,
            previous: self.tail,
            next: None,
            finished_after: false,
            value,
        });
        // The builder keeps the buffer far below four billion records.
        let id = Id(NonZeroU32::MIN.saturating_add(index as u32));
        match self.tail.replace(id) {
            Some(tail) => all.0[tail.index()].next = Some(id),
            None => self.head = Some(id),
        }
        Some(id)
    }

    fn was_finished(&mut self, offset: i64, leader_epoch: i32) -> bool {
        // The log was rewritten from here on, so the checkpoint speaks of other records.
        if leader_epoch > self.leader_epoch {
            self.restored.clear();
        }
        while self
            .restored
            .front()
            .is_some_and(|range| range.end <= offset)
        {
            self.restored.pop_front();
        }
        self.restored
            .front()
            .is_some_and(|range| range.contains(&offset))
    }

    /// Says that no more records lie below `position`.
    pub fn advance(&mut self, position: Position) {
        if position.offset > self.position.offset {
            self.position = position;
        }
    }

    /// Drops a restored checkpoint that claims records beyond the log's end, and says whether it did.
    pub fn drop_claims_beyond(&mut self, log_end: i64) -> bool {
        let beyond = self
            .restored
            .back()
            .is_some_and(|range| range.end > log_end);
        if beyond {
            self.restored.clear();
        }
        beyond
    }

    #[inline]
    pub fn finish<T>(&mut self, all: &mut Unfinished<T>, id: Id) -> T {
        let node = all.0.remove(id.index());
        match node.previous {
            Some(previous) => {
                let previous = &mut all.0[previous.index()];
                (previous.next, previous.finished_after) = (node.next, true);
            }
            None => self.head = node.next,
        }
        match node.next {
            Some(next) => all.0[next.index()].previous = node.previous,
            None => self.tail = node.previous,
        }
        node.value
    }

    /// The unfinished records, oldest first.
    pub fn unfinished<'a, T>(
        &self,
        all: &'a Unfinished<T>,
    ) -> impl Iterator<Item = Id> + use<'a, T> {
        std::iter::successors(self.head, |id| all.0[id.index()].next)
    }

    /// The first unfinished record, or the position if there is none.
    pub fn highmark<T>(&self, all: &Unfinished<T>) -> Position {
        self.head.map_or(self.position, |head| {
            let node = &all.0[head.index()];
            Position {
                offset: node.offset,
                leader_epoch: node.leader_epoch,
            }
        })
    }

    /// The ranges above the highmark that hold only finished records, ascending.
    pub fn finished<'a, T>(
        &'a self,
        all: &'a Unfinished<T>,
    ) -> impl Iterator<Item = Range<i64>> + 'a {
        let position = self.position.offset;
        let own = self
            .unfinished(all)
            .map(|id| &all.0[id.index()])
            .filter(|node| node.finished_after);
        own.map(move |node| {
            node.offset.saturating_add(1)..node.next.map_or(position, |next| all.offset(next))
        })
        .chain(
            self.restored
                .iter()
                .map(move |range| range.start.max(position)..range.end),
        )
        .filter(|range| !range.is_empty())
    }

    /// Every record below it has been delivered.
    pub fn position(&self) -> i64 {
        self.position.offset
    }

    pub fn leader_epoch(&self) -> i32 {
        self.leader_epoch
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_highmark_is_the_first_unfinished_record() {
        let (mut all, mut tracker) = (Unfinished::new(), Tracker::new(Position::at(100), None));
        let ids =
            [100, 101, 102, 103].map(|offset| tracker.deliver(&mut all, offset, 0, ()).unwrap());
        for finished in [0, 1, 3] {
            tracker.finish(&mut all, ids[finished]);
        }
        assert_eq!(tracker.highmark(&all).offset, 102);
        assert_eq!(
            Vec::from_iter(tracker.finished(&all).map(|range| (range.start, range.end))),
            [(103, 104)]
        );
    }

    #[test]
    fn a_record_from_a_later_leader_epoch_voids_the_checkpoint() {
        let checkpoint = Checkpoint {
            leader_epoch: 3,
            finished: std::iter::once(1..10).collect(),
        };
        let (mut all, mut tracker) = (
            Unfinished::new(),
            Tracker::new(Position::at(0), Some(checkpoint)),
        );
        let tracked = [(0, 3), (1, 3), (2, 4), (3, 4)]
            .map(|(offset, epoch)| tracker.deliver(&mut all, offset, epoch, ()).is_some());
        assert_eq!(tracked, [true, false, true, true]);
    }

    /// The model is the log and the set of finished offsets.
    #[test]
    fn gaps_repeats_and_restarts_never_lose_or_repeat_a_record() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let steps = std::iter::repeat_with(|| [1, 1, 1, 2, 5, 3_000_000_000][rng.usize(..6)]);
            let log = Vec::from_iter(steps.take(60).scan(0, |offset, step| {
                Some(std::mem::replace(offset, *offset + step))
            }));
            let (mut all, mut tracker) = (Unfinished::new(), Tracker::new(Position::at(0), None));
            let (mut finished, mut open, mut next) = (BTreeSet::new(), Vec::new(), 0usize);
            while finished.len() < log.len() {
                match rng.u8(..20) {
                    0 => {
                        let highmark = tracker.highmark(&all);
                        let checkpoint = Checkpoint {
                            leader_epoch: 0,
                            finished: tracker.finished(&all).collect(),
                        };
                        (all, tracker) =
                            (Unfinished::new(), Tracker::new(highmark, Some(checkpoint)));
                        next = log.partition_point(|&offset| offset < highmark.offset);
                        open.clear();
                    }
                    1 => next = next.saturating_sub(rng.usize(..4)),
                    2..12 if next < log.len() => {
                        open.extend(tracker.deliver(&mut all, log[next], 0, log[next]));
                        next += 1;
                    }
                    _ if !open.is_empty() => {
                        let offset =
                            tracker.finish(&mut all, open.swap_remove(rng.usize(..open.len())));
                        assert!(finished.insert(offset), "seed {seed}: {offset} ran twice");
                    }
                    _ => {}
                }
                let (highmark, ranges) = (
                    tracker.highmark(&all).offset,
                    Vec::from_iter(tracker.finished(&all)),
                );
                for offset in &log {
                    let claimed =
                        *offset < highmark || ranges.iter().any(|range| range.contains(offset));
                    assert_eq!(claimed, finished.contains(offset), "seed {seed}: {offset}");
                }
            }
        }
    }
}
