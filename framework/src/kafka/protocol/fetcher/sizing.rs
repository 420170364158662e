//! How many bytes to request from a partition.
//!
//! A broker cuts a partition's data at the requested size, and the incomplete last batch is fetched again.
//! So a request is either for one batch or for so many that the incomplete one hardly counts.

use crate::kafka::protocol::batch::BatchScan;

/// With this many batches in a request, at most an eighth of it is an incomplete batch.
const MANY_BATCHES: usize = 8;
/// Requested beyond a batch, so that the response includes the length field of the next.
const HEADER_BYTES: usize = 61;
/// The request size while no batch size is known.
const PROBE_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Default)]
pub(super) struct BatchSizes {
    /// A decaying maximum of recent batch sizes, or 0 if none is known.
    typical_bytes: usize,
    /// The size of the batch at the fetch position.
    next_bytes: Option<usize>,
}

impl BatchSizes {
    /// Takes an estimate from another partition of the topic, unless there is one already.
    pub fn set_default(&mut self, typical_bytes: usize) {
        if self.typical_bytes == 0 {
            self.typical_bytes = typical_bytes;
        }
    }

    pub fn record_scan(&mut self, scan: &BatchScan) {
        let mean_bytes = scan.complete_bytes / scan.batch_count.max(1);
        self.next_bytes = scan.truncated_batch_bytes;
        self.typical_bytes = (self.typical_bytes - self.typical_bytes / 4)
            .max(mean_bytes)
            .max(self.next_bytes.unwrap_or(0));
    }

    /// The broker had data and sent none, as it does when the first batch exceeds `requested_bytes`.
    pub fn record_oversized_batch(&mut self, requested_bytes: usize) {
        if self.next_bytes.is_none() && requested_bytes < self.typical_bytes.saturating_mul(2) {
            self.typical_bytes = requested_bytes.saturating_add(requested_bytes / 2);
        }
    }

    pub fn reset_next_batch(&mut self) {
        self.next_bytes = None;
    }

    /// The request size that takes one batch.
    pub fn get_single_batch_bytes(&self) -> usize {
        let estimate = match self.typical_bytes {
            0 => PROBE_BYTES,
            bytes => bytes.saturating_add(bytes / 16),
        };
        self.next_bytes
            .unwrap_or(estimate)
            .saturating_add(HEADER_BYTES)
    }

    /// The smallest request size that takes many batches.
    pub fn get_many_batches_bytes(&self) -> usize {
        self.typical_bytes.saturating_mul(MANY_BATCHES)
    }

    /// At most `available_bytes`, or one batch if that is larger.
    pub fn get_request_bytes(&self, available_bytes: usize) -> usize {
        if self.typical_bytes > 0 && available_bytes >= self.get_many_batches_bytes() {
            available_bytes
        } else {
            self.get_single_batch_bytes()
        }
    }
}
