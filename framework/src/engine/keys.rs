//! A queue for each live key of a partition. Only a queue's first record may run.
//!
//! The queues are linked through [`Entry::successor`], and a queue exists only while it has records.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry as Place;

use super::entry::Entry;
use super::tracker::{Id, Unfinished};

struct KeyQueue {
    hash: u32,
    first: Id,
    last: Id,
    len: u32,
}

/// The table wants entropy in both the lowest and the highest bits.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

#[derive(Default)]
pub(super) struct Keys(HashTable<KeyQueue>);

impl Keys {
    /// Puts a record at the end of its key's queue, and gives the queue's first record and its length.
    #[inline]
    pub fn push(
        &mut self,
        entries: &mut Unfinished<Entry>,
        id: Id,
        same_key: impl Fn(&Entry) -> bool,
    ) -> (Id, usize) {
        let hash = entries[id].hash;
        match self.0.entry(
            widen(hash),
            |queue| queue.hash == hash && same_key(&entries[queue.last]),
            |queue| widen(queue.hash),
        ) {
            Place::Occupied(mut place) => {
                let queue = place.get_mut();
                entries[queue.last].successor = Some(id);
                (queue.last, queue.len) = (id, queue.len + 1);
                (queue.first, queue.len as usize)
            }
            Place::Vacant(place) => {
                place.insert(KeyQueue {
                    hash,
                    first: id,
                    last: id,
                    len: 1,
                });
                (id, 1)
            }
        }
    }

    pub fn is_first(&self, id: Id, entry: &Entry) -> bool {
        let queue = self.0.find(widen(entry.hash), |queue| queue.first == id);
        queue.is_some()
    }

    /// Takes out the first record of a queue, and gives the length of what is left.
    #[inline]
    pub fn pop(&mut self, id: Id, entry: &Entry) -> usize {
        let Ok(mut place) = self
            .0
            .find_entry(widen(entry.hash), |queue| queue.first == id)
        else {
            unreachable!("a record finished ahead of an earlier one of its key");
        };
        let Some(successor) = entry.successor else {
            place.remove();
            return 0;
        };
        let queue = place.get_mut();
        (queue.first, queue.len) = (successor, queue.len - 1);
        queue.len as usize
    }

    /// The first record and the length of the longest queue.
    pub fn longest(&self) -> Option<(Id, usize)> {
        let longest = self.0.iter().max_by_key(|queue| queue.len)?;
        Some((longest.first, longest.len as usize))
    }

    pub fn shrink(&mut self) {
        self.0
            .shrink_to(self.0.len() * 4 + 64, |queue| widen(queue.hash));
    }
}
