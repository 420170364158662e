//! When a gathering of items closes: on count, on bytes or on waiting time.
//!
//! Batches and the coalescer both gather by this rule. It reads no clock, so `T` is any kind of time.

use std::ops::Add;
use std::time::Duration;

/// The limits of one gathering, and how far it has come.
#[derive(Clone, Debug)]
pub(crate) struct Gather<T> {
    size: usize,
    max_bytes: usize,
    count: usize,
    bytes: usize,
    full: bool,
    deadline: T,
}

impl<T: Copy + Ord + Add<Duration, Output = T>> Gather<T> {
    /// Opens a gathering at `now`, for its first item.
    pub fn open(size: usize, max_bytes: usize, wait: Duration, now: T) -> Self {
        // A longer wait is as good as for ever, and would overflow an `Instant`.
        let deadline = now + wait.min(Duration::from_secs(1 << 30));
        Self {
            size,
            max_bytes,
            count: 0,
            bytes: 0,
            full: false,
            deadline,
        }
    }

    /// Counts an item in if it fits. The first always does, and one that does not closes the gathering.
    pub fn admit(&mut self, bytes: usize) -> bool {
        let total = self.bytes.saturating_add(bytes);
        let fits = !self.full && (self.count == 0 || total <= self.max_bytes);
        if fits {
            (self.count, self.bytes) = (self.count + 1, total);
        }
        self.full = !fits || self.count >= self.size || self.bytes >= self.max_bytes;
        fits
    }

    /// Lowers the size to `size`, or to the present count if that is more.
    pub fn shrink(&mut self, size: usize) {
        self.size = self.size.min(size);
        self.full |= self.count >= self.size;
    }

    pub fn is_full(&self) -> bool {
        self.full
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn has_reached_size(&self) -> bool {
        self.count >= self.size
    }

    /// When the gathering closes, if it does not fill first.
    pub fn deadline(&self) -> T {
        self.deadline
    }

    pub fn is_closed(&self, now: T) -> bool {
        self.full || now >= self.deadline
    }
}
