//! Limits the memory of live decompressors.
//!
//! Releasing a decompressor means decompressing its batch again. So a cursor that needs one while the limit
//! is reached waits for a batch to end or for a decompressor to become idle, up to [`MAX_WAIT`].

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{CursorKey, Map};

/// A decompressor that has not been read for this long may be released.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_millis(20);
/// After this wait a cursor takes the decompressor least recently read, even if that is not idle.
const MAX_WAIT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct DecoderPool {
    /// The size of each live decompressor, and when it was last read.
    decoders: Map<CursorKey, (usize, Instant)>,
    total_bytes: usize,
    waiters: VecDeque<(CursorKey, Instant)>,
}

impl DecoderPool {
    pub fn get_total_bytes(&self) -> usize {
        self.total_bytes
    }

    /// Notes the size of a cursor's decompressor, which is 0 if it has none.
    pub fn set_decoder_bytes(&mut self, key: CursorKey, bytes: usize, now: Instant) {
        let previous = match bytes {
            0 => self.decoders.remove(&key),
            _ => self.decoders.insert(key, (bytes, now)),
        };
        self.total_bytes = self.total_bytes + bytes - previous.map_or(0, |(bytes, _)| bytes);
    }

    /// Makes space for a new decompressor, and appends the cursors that must release theirs to `released`.
    /// Returns false if the cursor has to wait for [`Self::pop_waiters`] instead.
    pub fn try_acquire(
        &mut self,
        key: CursorKey,
        has_waited: bool,
        limit: usize,
        now: Instant,
        released: &mut Vec<CursorKey>,
    ) -> bool {
        while self.total_bytes >= limit
            && let Some((&oldest, &(_, last_read))) =
                self.decoders.iter().min_by_key(|(_, decoder)| decoder.1)
        {
            if !has_waited && now < last_read + IDLE_TIMEOUT {
                self.waiters.push_back((key, now));
                return false;
            }
            self.set_decoder_bytes(oldest, 0, now);
            released.push(oldest);
        }
        true
    }

    pub fn has_waiters(&self) -> bool {
        !self.waiters.is_empty()
    }

    /// The cursors whose wait is over.
    pub fn pop_waiters(&mut self, limit: usize, now: Instant) -> Vec<CursorKey> {
        if self.waiters.is_empty() {
            return Vec::new();
        }
        let idle_count = (self.decoders.values())
            .filter(|(_, last_read)| now >= *last_read + IDLE_TIMEOUT)
            .count();
        let mean_bytes = (self.total_bytes / self.decoders.len().max(1)).max(limit / 8);
        let free_count = (limit.saturating_sub(self.total_bytes)).div_ceil(mean_bytes.max(1));
        let expired_count = (self.waiters).partition_point(|(_, since)| now >= *since + MAX_WAIT);
        let count = (idle_count + free_count).max(expired_count);
        let waiters = self.waiters.drain(..count.min(self.waiters.len()));
        waiters.map(|(key, _)| key).collect()
    }
}
