//! Record batches (magic 2), parsed in place.
//!
//! - [`header`] frames the fetched bytes into batches.
//! - [`reader`] validates each batch, and decides whether its records are delivered.
//! - [`records`] copies the records of one batch into chunks.
//! - [`compression`] gives it the decompressed bytes, a part at a time.
//!
//! No input panics. The position moves only past records that were delivered and batches that were validated.
//! The fuzz targets include these files, so they depend on nothing else in `kafka`.

mod compression;
mod header;
mod reader;
mod records;
mod snappy;
#[cfg(test)]
mod tests;
mod transactions;

use std::ops::Range;

use bytes::Bytes;

pub(in crate::kafka) use header::scan_batches;
pub(in crate::kafka) use reader::BatchReader;

use crate::vocabulary::partition::Position;

#[derive(Clone, Copy)]
pub(in crate::kafka) struct DecodeSettings {
    pub check_crcs: bool,
    /// The limit on one decompressed record, from `receive.message.max.bytes`.
    pub max_record_bytes: usize,
}

/// What the headers of one partition's fetched bytes say. Nothing has been checked against a CRC.
#[derive(Debug, Default, PartialEq, Eq)]
pub(in crate::kafka) struct BatchScan {
    /// The length of the complete batches. The rest is a batch that the broker has cut short.
    pub complete_bytes: usize,
    pub batch_count: usize,
    /// Where the next fetch starts, if there is a complete batch. A damaged header can make it wrong, and the
    /// reader then fails at that header, so only [`BatchReader::get_position`] may be reported as progress.
    pub next_position: Option<Position>,
    /// The full size of the batch that was cut short, if enough of it is there to tell.
    pub truncated_batch_bytes: Option<usize>,
    /// Whether the scan ended at a header that is invalid or of an old format. `complete_bytes` then
    /// includes it, so that the reader reports it, and nothing more should be fetched.
    pub has_invalid_batch: bool,
}

#[derive(Clone, Copy)]
pub(in crate::kafka) struct AbortedTransaction {
    pub producer_id: i64,
    pub first_offset: i64,
}

/// Complete batches of one partition, from one response.
pub(in crate::kafka) struct FetchedBatches {
    pub bytes: Bytes,
    /// Empty under `read_uncommitted`.
    pub aborted_transactions: Vec<AbortedTransaction>,
    /// No batch reaches past this.
    pub high_watermark: i64,
}

/// Why a read ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::kafka) enum ReadEnd {
    /// Every batch has been read.
    Exhausted,
    /// The next record does not fit the limit, or the read has done its share of work. The size is as in
    /// `FetchEvent::Readable`.
    Paused { next_record_bytes: usize },
    /// The fields are as in `FetchEvent::Failed`.
    Failed {
        reason: String,
        unreadable: Option<Range<i64>>,
    },
}
