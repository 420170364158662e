//! The records of one validated batch, copied into chunks.
//!
//! One loop parses a *window* of bytes: all records of an uncompressed batch, or what the decompressor has
//! buffered. A record's first few bytes give its length and offset, which decide whether it is passed over,
//! refused or left for a later read, so only a record that is delivered is ever buffered whole.

use std::sync::Arc;

use bytes::Bytes;

use super::ReadEnd;
use super::compression::Decompressor;
use super::header::BatchHeader;
use super::reader::build_batch_failure;
use crate::settings::budget::Load;
use crate::vocabulary::chunk::{Chunk, ChunkWriter, Fields, RECORD_OVERHEAD_BYTES};
use crate::vocabulary::partition::{Position, Source};
use crate::vocabulary::varint::{read_nullable_bytes, read_varint};

/// How many bytes one read checksums and decompresses beyond those that it returns, before it pauses.
const MAX_WORK_BYTES: usize = 4 << 20;
/// Three varints and the attributes.
const MAX_PREFIX_BYTES: usize = 31;

const SIZE_UNKNOWN: ReadEnd = ReadEnd::Paused {
    next_record_bytes: 0,
};

/// What one read has produced, and what it may still do.
pub(super) struct ReadOutput {
    writer: ChunkWriter,
    limit: Load,
    remaining: Load,
    work_bytes: usize,
}

impl ReadOutput {
    pub fn new(source: Arc<Source>, limit: Load) -> Self {
        Self {
            writer: ChunkWriter::new(source),
            limit,
            remaining: limit,
            work_bytes: 0,
        }
    }

    pub fn add_work(&mut self, bytes: usize) {
        self.work_bytes += bytes;
    }

    pub fn check_work_limit(&self) -> Result<(), ReadEnd> {
        let returned_bytes = self.limit.bytes - self.remaining.bytes;
        if self.work_bytes.saturating_sub(returned_bytes) > MAX_WORK_BYTES {
            return Err(SIZE_UNKNOWN);
        }
        Ok(())
    }

    /// Whether the read has records, and another of their mean size would not fit.
    fn is_full(&self) -> bool {
        let record_count = self.limit.records - self.remaining.records;
        (self.limit.bytes - self.remaining.bytes)
            .checked_div(record_count)
            .is_some_and(|mean| self.remaining.records == 0 || self.remaining.bytes < mean)
    }

    pub fn finish(self) -> Vec<Chunk> {
        self.writer.finish()
    }
}

pub(super) struct RecordDecoder {
    /// The batch after its header. If it is not compressed, the part of that which has not been parsed.
    bytes: Bytes,
    decompressor: Option<Decompressor>,
    parser: RecordParser,
}

impl RecordDecoder {
    pub fn new(header: BatchHeader, bytes: Bytes, max_record_bytes: usize) -> Self {
        Self {
            bytes,
            decompressor: None,
            parser: RecordParser::new(header, max_record_bytes),
        }
    }

    /// Decodes to the batch's end, or returns what ended the read before it. `later_bytes` is the size of the
    /// batches that follow, and only helps to size the chunks.
    pub fn decode_records(
        &mut self,
        position: &mut Position,
        output: &mut ReadOutput,
        later_bytes: usize,
    ) -> Result<(), ReadEnd> {
        let header = self.parser.header;
        let stop = if header.is_compressed() {
            self.decode_compressed(position, output, later_bytes)
        } else {
            let mut window = &self.bytes[..];
            let stop = (self.parser).parse_window(&mut window, position, output, later_bytes);
            let consumed_bytes = self.bytes.len() - window.len();
            bytes::Buf::advance(&mut self.bytes, consumed_bytes);
            stop
        };
        let cause = match stop {
            Stop::ReadEnded(end) => {
                if let Some(decompressor) = &mut self.decompressor {
                    decompressor.release_unused_memory();
                }
                return Err(end);
            }
            Stop::Malformed(cause) => cause,
            Stop::NeedsBytes(_) if self.parser.has_unparsed_records() => {
                "its data ends before its last record does".to_owned()
            }
            Stop::NeedsBytes(_) | Stop::LastOffsetReached => {
                *position = header.get_end_position();
                return Ok(());
            }
        };
        let end_offset = header.get_end_offset();
        Err(build_batch_failure(&cause, position.offset, end_offset))
    }

    /// Returns [`Stop::NeedsBytes`] only at the end of the decompressed data.
    fn decode_compressed(
        &mut self,
        position: &mut Position,
        output: &mut ReadOutput,
        later_bytes: usize,
    ) -> Stop {
        let decompressor = match &mut self.decompressor {
            Some(decompressor) => decompressor,
            None if output.is_full() => return Stop::ReadEnded(SIZE_UNKNOWN),
            None => {
                let (codec_id, bytes) = (self.parser.header.get_codec_id(), self.bytes.clone());
                match Decompressor::new(codec_id, bytes, self.parser.max_record_bytes) {
                    Ok(decompressor) => self.decompressor.insert(decompressor),
                    Err(cause) => return Stop::Malformed(cause),
                }
            }
        };
        loop {
            let mut window = decompressor.get_window();
            let window_bytes = window.len();
            let stop = (self.parser).parse_window(&mut window, position, output, later_bytes);
            decompressor.consume(window_bytes - window.len());
            let Stop::NeedsBytes(min_bytes) = stop else {
                return stop;
            };
            if decompressor.is_finished() {
                return stop;
            }
            if let Err(end) = output.check_work_limit() {
                return Stop::ReadEnded(end);
            }
            match decompressor.fill_window(min_bytes) {
                Ok(work_bytes) => output.add_work(work_bytes),
                Err(cause) => return Stop::Malformed(cause),
            }
        }
    }

    pub fn get_decompressor_bytes(&self) -> usize {
        (self.decompressor.as_ref()).map_or(0, Decompressor::get_memory_bytes)
    }

    pub fn needs_decompressor(&self) -> bool {
        self.parser.header.is_compressed() && self.decompressor.is_none()
    }

    /// Parsing restarts at the first record, and passes over those below the position.
    pub fn release_decompressor(&mut self) {
        if self.decompressor.take().is_some() {
            self.parser = RecordParser::new(self.parser.header, self.parser.max_record_bytes);
        }
    }
}

/// Why the parser has left a window.
enum Stop {
    /// It continues with a window of at least this size. After the last record, that would be excess data.
    NeedsBytes(usize),
    LastOffsetReached,
    ReadEnded(ReadEnd),
    Malformed(String),
}

struct RecordParser {
    header: BatchHeader,
    max_record_bytes: usize,
    remaining_records: i32,
    min_offset_delta: i64,
    /// What is left of a record that is being passed over.
    skip_bytes: usize,
}

impl RecordParser {
    fn new(header: BatchHeader, max_record_bytes: usize) -> Self {
        Self {
            header,
            max_record_bytes,
            remaining_records: header.record_count,
            min_offset_delta: 0,
            skip_bytes: 0,
        }
    }

    fn has_unparsed_records(&self) -> bool {
        self.remaining_records > 0 || self.skip_bytes > 0
    }

    /// Advances `window` past what it has delivered or passed over.
    fn parse_window(
        &mut self,
        window: &mut &[u8],
        position: &mut Position,
        output: &mut ReadOutput,
        later_bytes: usize,
    ) -> Stop {
        let expected_bytes = (window.len() + later_bytes).min(output.remaining.bytes);
        (output.writer).set_size_hint(output.remaining.records, expected_bytes);
        let (header, end_offset) = (self.header, self.header.get_end_offset());
        while position.offset < end_offset {
            if self.skip_bytes > 0 {
                let skipped_bytes = self.skip_bytes.min(window.len());
                *window = &window[skipped_bytes..];
                self.skip_bytes -= skipped_bytes;
            }
            if window.is_empty() {
                return Stop::NeedsBytes(1);
            }
            if self.remaining_records == 0 {
                let count = header.record_count;
                return Stop::Malformed(format!("it has data after its {count} records"));
            }
            let Some(prefix) = RecordPrefix::parse(window) else {
                if window.len() < MAX_PREFIX_BYTES {
                    return Stop::NeedsBytes(window.len() + 1);
                }
                return Stop::Malformed("a record has an invalid length or varint".to_owned());
            };
            let delta = prefix.offset_delta;
            if delta < self.min_offset_delta || delta > header.last_offset_delta.into() {
                return Stop::Malformed(format!(
                    "a record has the offset delta {delta}, outside {} to {}, so offsets do not ascend",
                    self.min_offset_delta, header.last_offset_delta
                ));
            }
            let offset = header.base_offset + delta;
            if offset < position.offset {
                self.skip_bytes = prefix.end_index;
            } else {
                if prefix.length > self.max_record_bytes {
                    // An uncompressed record cannot be larger than its batch.
                    if !header.is_compressed() && prefix.end_index > window.len() {
                        return Stop::NeedsBytes(prefix.end_index);
                    }
                    return self.build_size_failure(offset, prefix.length);
                }
                let Some(body) = window.get(prefix.body_index..prefix.end_index) else {
                    // A chunk stores a part of the body, so this is an upper bound.
                    let size = prefix.end_index - prefix.body_index + RECORD_OVERHEAD_BYTES;
                    return check_limit(output.remaining, size)
                        .unwrap_or(Stop::NeedsBytes(prefix.end_index));
                };
                let Some(RecordBody {
                    key,
                    value,
                    headers,
                }) = RecordBody::parse(body)
                else {
                    return Stop::Malformed(format!(
                        "the fields of the record at offset {offset} do not match its length"
                    ));
                };
                let fields = Fields {
                    offset,
                    leader_epoch: header.leader_epoch,
                    timestamp: header.get_timestamp(prefix.timestamp_delta),
                    key,
                    value,
                };
                let size = fields.get_data_bytes() + headers.len() + RECORD_OVERHEAD_BYTES;
                if let Some(stop) = check_limit(output.remaining, size) {
                    return stop;
                }
                output.writer.push_encoded(fields, headers);
                output.remaining.records -= 1;
                output.remaining.bytes -= size;
                *position = Position {
                    offset: offset + 1,
                    leader_epoch: header.leader_epoch,
                };
                *window = &window[prefix.end_index..];
            }
            self.remaining_records -= 1;
            self.min_offset_delta = delta + 1;
        }
        Stop::LastOffsetReached
    }

    #[cold]
    fn build_size_failure(&self, offset: i64, length: usize) -> Stop {
        Stop::ReadEnded(ReadEnd::Failed {
            reason: format!(
                "the record at offset {offset} has {length} bytes, more than the {} that \
                 `receive.message.max.bytes` allows",
                self.max_record_bytes
            ),
            unreadable: Some(offset..offset + 1),
        })
    }
}

#[inline]
fn check_limit(remaining: Load, next_record_bytes: usize) -> Option<Stop> {
    (remaining.records == 0 || next_record_bytes > remaining.bytes)
        .then_some(Stop::ReadEnded(ReadEnd::Paused { next_record_bytes }))
}

/// The fields of a record before its key. The indices count from the record's first byte.
struct RecordPrefix {
    length: usize,
    timestamp_delta: i64,
    offset_delta: i64,
    body_index: usize,
    end_index: usize,
}

impl RecordPrefix {
    #[inline(always)]
    fn parse(bytes: &[u8]) -> Option<Self> {
        let mut rest = bytes;
        let length = usize::try_from(i32::try_from(read_varint(&mut rest)?).ok()?).ok()?;
        let end_index = bytes.len() - rest.len() + length;
        let _attributes = rest.split_off_first()?;
        let (timestamp_delta, offset_delta) = (read_varint(&mut rest)?, read_varint(&mut rest)?);
        let body_index = bytes.len() - rest.len();
        (body_index < end_index).then_some(Self {
            length,
            timestamp_delta,
            offset_delta,
            body_index,
            end_index,
        })
    }
}

struct RecordBody<'a> {
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    /// Validated, and without their count.
    headers: &'a [u8],
}

impl<'a> RecordBody<'a> {
    #[inline(always)]
    fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let key = read_nullable_bytes(&mut bytes)?;
        let value = read_nullable_bytes(&mut bytes)?;
        let header_count = u64::try_from(read_varint(&mut bytes)?).ok()?;
        let headers = bytes;
        for _ in 0..header_count {
            let _name = read_nullable_bytes(&mut bytes)??;
            let _value = read_nullable_bytes(&mut bytes)?;
        }
        bytes.is_empty().then_some(Self {
            key,
            value,
            headers,
        })
    }
}

/// The key of the first of some uncompressed records.
pub(super) fn parse_first_key(records: &[u8]) -> Option<&[u8]> {
    let prefix = RecordPrefix::parse(records)?;
    RecordBody::parse(records.get(prefix.body_index..prefix.end_index)?)?.key
}
