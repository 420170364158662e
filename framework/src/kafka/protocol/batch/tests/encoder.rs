//! Writes record batches, valid or not. The fuzz targets use it too.

use std::io::Write;
use std::ops::Range;

use bytes::BufMut;
use integer_encoding::VarInt;

pub const BASE_TIMESTAMP: i64 = 1_700_000_000_000;
pub const MAX_TIMESTAMP: i64 = BASE_TIMESTAMP + 999_999;
pub const LEADER_EPOCH: i32 = 7;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TestRecord {
    pub offset: i64,
    pub leader_epoch: i32,
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl TestRecord {
    pub fn new(offset: i64, value_bytes: usize) -> Self {
        Self {
            offset,
            leader_epoch: LEADER_EPOCH,
            timestamp: BASE_TIMESTAMP + offset,
            key: Some(offset.to_string().into()),
            value: Some(vec![offset as u8; value_bytes]),
            headers: Vec::new(),
        }
    }

    fn encode(&self, base_offset: i64, output: &mut Vec<u8>) {
        let put_varint = |body: &mut Vec<u8>, number: i64| body.extend(number.encode_var_vec());
        let put_bytes = |body: &mut Vec<u8>, bytes: Option<&Vec<u8>>| {
            put_varint(body, bytes.map_or(-1, |bytes| bytes.len() as i64));
            body.put_slice(bytes.map_or(&[], Vec::as_slice));
        };
        let mut body = vec![0];
        put_varint(&mut body, self.timestamp - BASE_TIMESTAMP);
        put_varint(&mut body, self.offset - base_offset);
        put_bytes(&mut body, self.key.as_ref());
        put_bytes(&mut body, self.value.as_ref());
        put_varint(&mut body, self.headers.len() as i64);
        for (name, value) in &self.headers {
            put_bytes(&mut body, Some(name));
            put_bytes(&mut body, value.as_ref());
        }
        put_bytes(output, Some(&body));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    RawSnappy,
    XerialSnappy,
    Lz4,
    Zstd,
}

impl Compression {
    pub const ALL: [Self; 6] = [
        Self::None,
        Self::Gzip,
        Self::RawSnappy,
        Self::XerialSnappy,
        Self::Lz4,
        Self::Zstd,
    ];

    pub fn get_codec_id(self) -> u16 {
        [0, 1, 2, 2, 3, 4][self as usize]
    }

    pub fn compress(self, bytes: &[u8]) -> Vec<u8> {
        let compress_snappy = |block| snap::raw::Encoder::new().compress_vec(block).unwrap();
        match self {
            Self::None => bytes.to_vec(),
            Self::Gzip => {
                let level = flate2::Compression::fast();
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
                encoder.write_all(bytes).unwrap();
                encoder.finish().unwrap()
            }
            Self::RawSnappy => compress_snappy(bytes),
            Self::XerialSnappy => {
                let mut output = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
                for block in bytes.chunks(32 << 10).map(compress_snappy) {
                    output.put_u32(block.len() as u32);
                    output.put_slice(&block);
                }
                output
            }
            Self::Lz4 => {
                use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
                encoder.write_all(bytes).unwrap();
                encoder.finish().unwrap()
            }
            Self::Zstd => zstd::encode_all(bytes, 1).unwrap(),
        }
    }
}

#[derive(Clone)]
pub struct TestBatch {
    pub offsets: Range<i64>,
    pub leader_epoch: i32,
    pub attributes: u16,
    pub producer_id: i64,
    pub record_count: i32,
    /// All that follows the header.
    pub payload: Vec<u8>,
}

impl TestBatch {
    pub fn new(offsets: Range<i64>, records: &[TestRecord]) -> Self {
        let mut payload = Vec::new();
        for record in records {
            record.encode(offsets.start, &mut payload);
        }
        Self {
            offsets,
            leader_epoch: LEADER_EPOCH,
            attributes: 0,
            producer_id: -1,
            record_count: records.len() as i32,
            payload,
        }
    }

    /// A batch with a record at each offset.
    pub fn new_dense(offsets: Range<i64>, value_bytes: usize) -> Self {
        let records = (offsets.clone()).map(|offset| TestRecord::new(offset, value_bytes));
        Self::new(offsets, &Vec::from_iter(records))
    }

    pub fn new_marker(offset: i64, producer_id: i64, is_commit: bool) -> Self {
        let record = TestRecord {
            key: Some(vec![0, 0, 0, is_commit.into()]),
            ..TestRecord::new(offset, 6)
        };
        let mut batch = Self::new(offset..offset + 1, &[record]).with_transaction(producer_id);
        batch.attributes |= 0x20;
        batch
    }

    pub fn with_transaction(mut self, producer_id: i64) -> Self {
        self.attributes |= 0x10;
        self.producer_id = producer_id;
        self
    }

    pub fn with_compression(self, compression: Compression) -> Self {
        let payload = compression.compress(&self.payload);
        self.with_payload(compression, payload)
    }

    pub fn with_payload(mut self, compression: Compression, payload: Vec<u8>) -> Self {
        self.attributes |= compression.get_codec_id();
        self.payload = payload;
        self
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_i64(self.offsets.start);
        bytes.put_i32(49 + self.payload.len() as i32);
        bytes.put_i32(self.leader_epoch);
        bytes.put_u8(2);
        bytes.put_u32(0);
        bytes.put_u16(self.attributes);
        bytes.put_i32((self.offsets.end - self.offsets.start - 1) as i32);
        bytes.put_i64(BASE_TIMESTAMP);
        bytes.put_i64(MAX_TIMESTAMP);
        bytes.put_i64(self.producer_id);
        bytes.put_slice(&[0; 6]);
        bytes.put_i32(self.record_count);
        bytes.put_slice(&self.payload);
        update_crcs(&mut bytes);
        bytes
    }
}

/// Writes the right CRC into each complete batch.
pub fn update_crcs(mut bytes: &mut [u8]) {
    while let Some(&[.., a, b, c, d]) = bytes.first_chunk::<12>()
        && let length @ 49.. = u32::from_be_bytes([a, b, c, d]) as usize
        && let Some(batch) = bytes.split_off_mut(..12 + length)
    {
        let crc = crc_fast::crc32_iscsi(&batch[21..]);
        batch[17..21].copy_from_slice(&crc.to_be_bytes());
    }
}
