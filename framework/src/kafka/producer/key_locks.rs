//! Serializes the sends of each key, for a producer that can reorder the records that it has in flight.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};

/// A fair lock for each hash of a topic and a key. A collision only serializes two keys.
#[derive(Default)]
pub(super) struct KeyLocks(parking_lot::Mutex<HashMap<u64, Weak<Mutex<()>>>>);

impl KeyLocks {
    pub async fn lock_key(&self, topic: &str, key: &[u8]) -> OwnedMutexGuard<()> {
        let hash = foldhash::quality::FixedState::default().hash_one((topic, key));
        self.get_lock(hash).lock_owned().await
    }

    fn get_lock(&self, hash: u64) -> Arc<Mutex<()>> {
        let mut locks = self.0.lock();
        if let Some(lock) = locks.get(&hash).and_then(Weak::upgrade) {
            return lock;
        }
        // Removing unused locks only when the map is full amortizes the scan.
        if locks.len() == locks.capacity() {
            locks.retain(|_, lock| lock.strong_count() > 0);
            let used_count = locks.len();
            locks.reserve(used_count);
        }
        let lock = Arc::default();
        locks.insert(hash, Arc::downgrade(&lock));
        lock
    }
}
