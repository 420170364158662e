//! One cursor's fetched batches: their validation, and the range of offsets that a damaged one covers.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::header::{BatchHeader, FramingError, HEADER_BYTES};
use super::records::{ReadOutput, RecordDecoder};
use super::transactions::TransactionFilter;
use super::{DecodeSettings, FetchedBatches, ReadEnd};
use crate::settings::budget::Load;
use crate::vocabulary::chunk::Chunk;
use crate::vocabulary::partition::{Position, Source};

/// Decodes one cursor's batches, a part at a time.
pub(in crate::kafka) struct BatchReader {
    source: Arc<Source>,
    position: Position,
    settings: DecodeSettings,
    responses: VecDeque<Response>,
    buffered_bytes: usize,
    /// The batch of the first response that is partly read.
    open_batch: Option<RecordDecoder>,
    /// Every read after a failure repeats it.
    failure: Option<ReadEnd>,
}

impl BatchReader {
    /// Records below `position` are passed over.
    pub fn new(source: Arc<Source>, position: Position, settings: DecodeSettings) -> Self {
        Self {
            source,
            position,
            settings,
            responses: VecDeque::new(),
            buffered_bytes: 0,
            open_batch: None,
            failure: None,
        }
    }

    pub fn push(&mut self, batches: FetchedBatches) {
        self.buffered_bytes += batches.bytes.len();
        self.responses.push_back(Response {
            bytes: batches.bytes,
            next_index: 0,
            previous_end_offset: 0,
            high_watermark: batches.high_watermark,
            transactions: TransactionFilter::new(batches.aborted_transactions),
        });
    }

    /// Decodes records as far as their count and their `Chunk::size` fit into `limit`.
    pub fn read(&mut self, limit: Load) -> (Vec<Chunk>, ReadEnd) {
        if let Some(failure) = &self.failure {
            return (Vec::new(), failure.clone());
        }
        let mut output = ReadOutput::new(self.source.clone(), limit);
        let end = self.read_batches(&mut output).err();
        let end = end.unwrap_or(ReadEnd::Exhausted);
        if matches!(end, ReadEnd::Failed { .. }) {
            self.failure = Some(end.clone());
            self.open_batch = None;
        }
        (output.finish(), end)
    }

    /// An error is whatever ends the read before the last batch does.
    fn read_batches(&mut self, output: &mut ReadOutput) -> Result<(), ReadEnd> {
        while let Some(response) = self.responses.front_mut() {
            if let Some(batch) = &mut self.open_batch {
                let later_bytes = response.bytes.len() - response.next_index;
                batch.decode_records(&mut self.position, output, later_bytes)?;
                self.open_batch = None;
            }
            if response.next_index == response.bytes.len() {
                self.buffered_bytes -= response.bytes.len();
                self.responses.pop_front();
            } else {
                output.check_work_limit()?;
                let start_index = response.next_index;
                self.open_batch = response.open_next_batch(&mut self.position, self.settings)?;
                output.add_work(response.next_index - start_index);
            }
        }
        Ok(())
    }

    /// Every record below it has been read or passed over.
    pub fn get_position(&self) -> Position {
        self.position
    }

    /// The memory of the pushed batches that are still held.
    pub fn get_buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    /// The memory of the decompressor of a batch that is partly read, or 0.
    pub fn get_decoder_bytes(&self) -> usize {
        (self.open_batch.as_ref()).map_or(0, RecordDecoder::get_decompressor_bytes)
    }

    /// Whether the next read would have to make a decompressor.
    pub fn needs_new_decoder(&self) -> bool {
        match (&self.open_batch, self.responses.front()) {
            (Some(batch), _) => batch.needs_decompressor(),
            (None, Some(response)) => BatchHeader::parse(&response.bytes[response.next_index..])
                .is_ok_and(|header| header.is_compressed()),
            (None, None) => false,
        }
    }

    /// Frees the decompressor. The next read decompresses the batch from its start again.
    pub fn release_decoder(&mut self) {
        if let Some(batch) = &mut self.open_batch {
            batch.release_decompressor();
        }
    }
}

/// One partition's part of a fetch response.
struct Response {
    bytes: Bytes,
    /// Where the first batch that has not been opened starts.
    next_index: usize,
    /// The end offset of the last valid batch before `next_index`.
    previous_end_offset: i64,
    high_watermark: i64,
    transactions: TransactionFilter,
}

impl Response {
    /// Validates the next batch. If it has no record to deliver, moves `position` past it and returns `None`.
    fn open_next_batch(
        &mut self,
        position: &mut Position,
        settings: DecodeSettings,
    ) -> Result<Option<RecordDecoder>, ReadEnd> {
        let (start_index, offset) = (self.next_index, position.offset);
        let bytes = &self.bytes[start_index..];
        let header = match BatchHeader::parse(bytes) {
            Ok(header) => header,
            Err(error) => {
                self.next_index = self.bytes.len();
                return self
                    .build_framing_failure(error, offset)
                    .map_or(Ok(None), Err);
            }
        };
        self.next_index += header.batch_bytes;
        let next_base_offset = BatchHeader::parse(&bytes[header.batch_bytes..])
            .ok()
            .map(|next| next.base_offset);

        // Without a record for each offset, nothing but the CRC confirms the last offset.
        let is_dense = i64::from(header.record_count) == i64::from(header.last_offset_delta) + 1;
        let crc_result = if settings.check_crcs || !is_dense {
            header.verify_crc(bytes)
        } else {
            Ok(())
        };
        let result =
            crc_result.and_then(|()| self.check_offsets(&header, next_base_offset, offset));
        if let Err(cause) = result {
            let end_offset = self.estimate_end_offset(&header, next_base_offset, offset);
            if end_offset <= offset {
                return Ok(None);
            }
            return Err(build_batch_failure(&cause, offset, end_offset));
        }

        let end_offset = header.get_end_offset();
        self.previous_end_offset = end_offset;
        let records = start_index + HEADER_BYTES..self.next_index;
        match (self.transactions).accept_batch(&header, &self.bytes[records.clone()]) {
            _ if end_offset <= offset => Ok(None),
            Err(cause) => Err(build_batch_failure(&cause, offset, end_offset)),
            Ok(true) if header.record_count > 0 || !header.is_compressed() => {
                let records = self.bytes.slice(records);
                let decoder = RecordDecoder::new(header, records, settings.max_record_bytes);
                Ok(Some(decoder))
            }
            Ok(_) => {
                *position = header.get_end_position();
                Ok(None)
            }
        }
    }

    /// The CRC does not cover the base offset, so it is checked against the adjacent batches.
    fn check_offsets(
        &self,
        header: &BatchHeader,
        next_base_offset: Option<i64>,
        position_offset: i64,
    ) -> Result<(), String> {
        let (base_offset, end_offset) = (header.base_offset, header.get_end_offset());
        let (delta, count) = (header.last_offset_delta, header.record_count);
        if delta < 0 || count < 0 || count - 1 > delta {
            Err(format!(
                "its record count {count} does not fit its last offset delta {delta}"
            ))
        } else if base_offset < self.previous_end_offset {
            Err(format!(
                "its base offset {base_offset} is below {}, so offsets do not ascend",
                self.previous_end_offset
            ))
        } else if end_offset > self.high_watermark || end_offset == i64::MAX {
            Err(format!(
                "its end offset {end_offset} is above the high watermark {}",
                self.high_watermark
            ))
        } else if let Some(next) = next_base_offset.filter(|&next| next < end_offset)
            && self.is_overlap_caused_by_first(base_offset, next, position_offset)
        {
            Err(format!(
                "its base offset is {base_offset} and the next batch's is {next}, so offsets do not ascend"
            ))
        } else {
            Ok(())
        }
    }

    /// Of two batches that overlap, one has a damaged base offset. The second is the one at `next_index`.
    fn is_overlap_caused_by_first(
        &self,
        first_base_offset: i64,
        second_base_offset: i64,
        position_offset: i64,
    ) -> bool {
        // A batch is confirmed by starting at the position, or by ending where the log continues.
        let is_second_confirmed = || {
            let bytes = &self.bytes[self.next_index..];
            BatchHeader::parse(bytes).is_ok_and(|second| {
                let third = BatchHeader::parse(&bytes[second.batch_bytes..]);
                second.get_end_offset() == third.map_or(self.high_watermark, |it| it.base_offset)
            })
        };
        match first_base_offset.cmp(&position_offset) {
            Ordering::Greater => true,
            Ordering::Equal => false,
            Ordering::Less => second_base_offset == position_offset || is_second_confirmed(),
        }
    }

    /// Where a batch with an untrusted header ends. Of several estimates the lowest is taken, so that a skip
    /// drops no valid record. A result at or below `position_offset` means that the batch is passed over.
    fn estimate_end_offset(
        &self,
        header: &BatchHeader,
        next_base_offset: Option<i64>,
        position_offset: i64,
    ) -> i64 {
        let base_offset = header.base_offset.max(self.previous_end_offset);
        if let Some(next) = next_base_offset
            && next <= self.high_watermark
            && (next > base_offset || next >= position_offset && next > self.previous_end_offset)
        {
            return next;
        }
        let estimates = [
            i64::from(header.last_offset_delta) + 1,
            i64::from(header.record_count),
        ]
        .map(|offset_count| base_offset.saturating_add(offset_count.max(1)));
        if estimates.iter().all(|&end| end <= position_offset) {
            return position_offset;
        }
        (estimates.into_iter())
            .filter(|&end| position_offset < end && end <= self.high_watermark)
            .min()
            .unwrap_or(position_offset.saturating_add(1))
    }

    /// A truncated batch is no failure: the next fetch starts with it.
    fn build_framing_failure(&self, error: FramingError, position_offset: i64) -> Option<ReadEnd> {
        let mut end_offset = position_offset.saturating_add(1);
        let cause = match error {
            FramingError::Truncated { .. } => return None,
            FramingError::OldFormat { magic, offset } => {
                // A compressed message set has the offset of its last message.
                if offset < self.high_watermark {
                    end_offset = end_offset.max(offset + 1);
                }
                format!(
                    "it has message format v{magic}, from before Kafka 0.11, and only v2 is supported"
                )
            }
            FramingError::InvalidMagic(magic) => format!("it has the unknown magic byte {magic}"),
            FramingError::InvalidLength(length) => format!("it has the invalid length {length}"),
        };
        Some(build_batch_failure(&cause, position_offset, end_offset))
    }
}

pub(super) fn build_batch_failure(cause: &str, start_offset: i64, end_offset: i64) -> ReadEnd {
    ReadEnd::Failed {
        reason: format!(
            "the record batch at offsets {start_offset} to {} is unreadable: {cause}",
            end_offset - 1
        ),
        unreadable: Some(start_offset..end_offset),
    }
}
