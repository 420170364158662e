//! Which batches of one fetch response belong to aborted transactions.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::AbortedTransaction;
use super::header::BatchHeader;
use super::records::parse_first_key;

/// The type in a control record's key, after its two-byte version.
const ABORT_MARKER: [u8; 2] = [0, 0];

pub(super) struct TransactionFilter {
    /// The transactions that start after the batches seen so far, in descending order of first offset.
    pending: Vec<AbortedTransaction>,
    /// The producers whose aborted transaction has started, and whose marker has not been seen.
    aborted_producer_ids: HashSet<i64>,
}

impl TransactionFilter {
    pub fn new(mut pending: Vec<AbortedTransaction>) -> Self {
        pending.sort_unstable_by_key(|transaction| Reverse(transaction.first_offset));
        Self {
            pending,
            aborted_producer_ids: HashSet::new(),
        }
    }

    /// Takes each batch of the response in order, and returns whether its records are delivered.
    pub fn accept_batch(&mut self, header: &BatchHeader, records: &[u8]) -> Result<bool, String> {
        let end_offset = header.get_end_offset();
        while let Some(started) = self.pending.pop_if(|next| next.first_offset < end_offset) {
            self.aborted_producer_ids.insert(started.producer_id);
        }
        let is_aborted =
            header.is_transactional() && self.aborted_producer_ids.contains(&header.producer_id);
        // Compaction can leave a control batch without its record.
        if is_aborted && header.is_control() && header.record_count > 0 {
            let key = parse_first_key(records).filter(|_| !header.is_compressed());
            let marker_type = key.and_then(|key| key.get(2..4));
            if marker_type.ok_or("its transaction marker is malformed")? == ABORT_MARKER {
                self.aborted_producer_ids.remove(&header.producer_id);
            }
        }
        Ok(!is_aborted && !header.is_control())
    }
}
