//! The fixed-size header of a record batch, and the framing of fetched bytes into batches.

use bytes::Buf;

use super::BatchScan;
use crate::vocabulary::partition::Position;

pub(super) const HEADER_BYTES: usize = 61;
/// The base offset and the length, which the length does not count.
const PREFIX_BYTES: usize = 12;
const MAGIC_INDEX: usize = 16;
/// The CRC covers the batch from here on: not the base offset, the length, the leader epoch or the magic.
const ATTRIBUTES_INDEX: usize = 21;

const CODEC_MASK: u16 = 0x07;
const LOG_APPEND_TIME_FLAG: u16 = 0x08;
const TRANSACTIONAL_FLAG: u16 = 0x10;
const CONTROL_FLAG: u16 = 0x20;

#[derive(Clone, Copy)]
pub(super) struct BatchHeader {
    pub base_offset: i64,
    /// The size of the whole batch, with this header.
    pub batch_bytes: usize,
    pub leader_epoch: i32,
    crc: u32,
    attributes: u16,
    pub last_offset_delta: i32,
    base_timestamp: i64,
    max_timestamp: i64,
    pub producer_id: i64,
    pub record_count: i32,
}

/// Why some bytes do not start with a complete batch.
pub(super) enum FramingError {
    Truncated { batch_bytes: Option<usize> },
    OldFormat { magic: u8, offset: i64 },
    InvalidMagic(u8),
    InvalidLength(i32),
}

impl BatchHeader {
    /// Parses the header of the batch at the start of `bytes`, if all of the batch is there.
    pub fn parse(bytes: &[u8]) -> Result<Self, FramingError> {
        if bytes.len() < PREFIX_BYTES {
            return Err(FramingError::Truncated { batch_bytes: None });
        }
        let mut fields = bytes;
        let (base_offset, length) = (fields.get_i64(), fields.get_i32());
        let batch_bytes = PREFIX_BYTES + length.max(0) as usize;
        match bytes.get(MAGIC_INDEX) {
            _ if batch_bytes <= MAGIC_INDEX => return Err(FramingError::InvalidLength(length)),
            Some(&magic @ (0 | 1)) => {
                let offset = base_offset;
                return Err(FramingError::OldFormat { magic, offset });
            }
            Some(&magic @ 3..) => return Err(FramingError::InvalidMagic(magic)),
            Some(2) if batch_bytes < HEADER_BYTES => {
                return Err(FramingError::InvalidLength(length));
            }
            _ if bytes.len() < batch_bytes => {
                let batch_bytes = Some(batch_bytes);
                return Err(FramingError::Truncated { batch_bytes });
            }
            _ => {}
        }
        let (leader_epoch, _magic) = (fields.get_i32(), fields.get_u8());
        let (crc, attributes) = (fields.get_u32(), fields.get_u16());
        let last_offset_delta = fields.get_i32();
        let (base_timestamp, max_timestamp) = (fields.get_i64(), fields.get_i64());
        let producer_id = fields.get_i64();
        let (_producer_epoch, _base_sequence) = (fields.get_i16(), fields.get_i32());
        Ok(Self {
            base_offset,
            batch_bytes,
            leader_epoch,
            crc,
            attributes,
            last_offset_delta,
            base_timestamp,
            max_timestamp,
            producer_id,
            record_count: fields.get_i32(),
        })
    }

    /// The offset after the last one that the batch was written with. Compaction does not change it.
    pub fn get_end_offset(&self) -> i64 {
        self.base_offset
            .saturating_add(i64::from(self.last_offset_delta) + 1)
    }

    pub fn get_end_position(&self) -> Position {
        Position {
            offset: self.get_end_offset(),
            leader_epoch: self.leader_epoch,
        }
    }

    #[inline]
    pub fn get_timestamp(&self, timestamp_delta: i64) -> i64 {
        if self.attributes & LOG_APPEND_TIME_FLAG == 0 {
            self.base_timestamp.wrapping_add(timestamp_delta)
        } else {
            self.max_timestamp
        }
    }

    pub fn get_codec_id(&self) -> u16 {
        self.attributes & CODEC_MASK
    }

    pub fn is_compressed(&self) -> bool {
        self.get_codec_id() != 0
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL_FLAG != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL_FLAG != 0
    }

    /// `bytes` starts with the batch that this header was parsed from.
    pub fn verify_crc(&self, bytes: &[u8]) -> Result<(), String> {
        let stored = self.crc;
        let computed = crc_fast::crc32_iscsi(&bytes[ATTRIBUTES_INDEX..self.batch_bytes]);
        if computed == stored {
            return Ok(());
        }
        Err(format!(
            "it fails its CRC32C check (stored {stored:#010x}, computed {computed:#010x})"
        ))
    }
}

pub(in crate::kafka) fn scan_batches(bytes: &[u8]) -> BatchScan {
    let mut scan = BatchScan::default();
    loop {
        match BatchHeader::parse(&bytes[scan.complete_bytes..]) {
            Ok(header) => {
                scan.complete_bytes += header.batch_bytes;
                scan.batch_count += 1;
                scan.next_position = Some(header.get_end_position());
            }
            Err(FramingError::Truncated { batch_bytes }) => {
                scan.truncated_batch_bytes = batch_bytes;
                return scan;
            }
            Err(_) => {
                scan.complete_bytes = bytes.len();
                scan.batch_count += 1;
                scan.has_invalid_batch = true;
                return scan;
            }
        }
    }
}
