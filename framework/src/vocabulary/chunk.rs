//! Consecutive records of one partition, copied into one buffer.
//!
//! A chunk is small, so that a record which lives long pins little, and it never changes once built.

use std::sync::Arc;

use super::display::debug_as_name;
use super::partition::Source;
use super::varint::{read_nullable_bytes, write_nullable_bytes};

const MAX_RECORDS: usize = 128;
const MAX_BYTES: usize = 16 * 1024;
/// The length that stands for a null key or value.
const NULL: u32 = u32::MAX;
/// What a record adds to [`Chunk::size`], besides its key, value and encoded headers.
pub(crate) const RECORD_OVERHEAD_BYTES: usize = size_of::<Layout>();

/// A record's header. Kafka lets any bytes be a name, and lets a value be null.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Header<'a> {
    /// The name; text by convention only.
    pub name: &'a [u8],
    /// The value, or `None` if it is null.
    pub value: Option<&'a [u8]>,
}

debug_as_name!(Header<'a>);

/// A record that is borrowed from wherever it is stored, less its headers.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a> {
    pub offset: i64,
    pub leader_epoch: i32,
    /// Milliseconds since 1970; negative if the record has none.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

impl Fields<'_> {
    /// The size of the key and the value.
    #[inline]
    pub fn get_data_bytes(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len)
    }
}

/// Where a record's key, value and headers lie in the buffer, in that order. The headers are encoded as in a
/// record batch, so a record's length there bounds its size here.
struct Layout {
    offset: i64,
    timestamp: i64,
    leader_epoch: i32,
    start: u32,
    key_len: u32,
    value_len: u32,
    end: u32,
}

/// At least one record, in ascending order of offset.
pub(crate) struct Chunk {
    pub source: Arc<Source>,
    records: Box<[Layout]>,
    bytes: Box<[u8]>,
}

impl Chunk {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// The memory that the records take.
    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.records)
    }

    /// One record's part of [`size`](Self::size).
    #[inline]
    pub fn size_of(&self, index: usize) -> usize {
        let record = &self.records[index];
        (record.end - record.start) as usize + size_of::<Layout>()
    }

    #[inline]
    pub fn fields(&self, index: usize) -> Fields<'_> {
        self.split(index).0
    }

    #[inline]
    pub fn timestamp(&self, index: usize) -> i64 {
        self.records[index].timestamp
    }

    /// Loads the start of `most` records from `first` on, so that their cache misses overlap.
    pub fn warm(&self, first: usize, most: usize) {
        let starts = self.records[first..].iter().take(most);
        let bytes = starts.filter_map(|record| self.bytes.get(record.start as usize));
        std::hint::black_box(bytes.fold(0, |all, byte| all ^ byte));
    }

    pub fn headers(&self, index: usize) -> Headers<'_> {
        Headers(self.split(index).1)
    }

    #[inline]
    fn split(&self, index: usize) -> (Fields<'_>, &[u8]) {
        let record = &self.records[index];
        let mut rest = &self.bytes[record.start as usize..record.end as usize];
        let fields = Fields {
            offset: record.offset,
            leader_epoch: record.leader_epoch,
            timestamp: record.timestamp,
            key: take(&mut rest, record.key_len),
            value: take(&mut rest, record.value_len),
        };
        (fields, rest)
    }
}

#[inline]
fn take<'a>(bytes: &mut &'a [u8], len: u32) -> Option<&'a [u8]> {
    if len == NULL {
        None
    } else {
        bytes.split_off(..len as usize)
    }
}

/// A record's headers, in the order in which they were written.
#[derive(Clone)]
pub struct Headers<'a>(&'a [u8]);

debug_as_name!(Headers<'a>);

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    fn next(&mut self) -> Option<Header<'a>> {
        Some(Header {
            name: read_nullable_bytes(&mut self.0)??,
            value: read_nullable_bytes(&mut self.0)?,
        })
    }
}

/// Copies records of one partition into as many chunks as they need.
pub(crate) struct ChunkWriter {
    source: Arc<Source>,
    records: Vec<Layout>,
    bytes: Vec<u8>,
    full: Vec<Chunk>,
    /// Bounds on the capacity that a new chunk starts with.
    expected_records: usize,
    expected_bytes: usize,
    /// Reused to encode each record's headers.
    encoded_headers: Vec<u8>,
}

impl ChunkWriter {
    pub fn new(source: Arc<Source>) -> Self {
        Self {
            source,
            records: Vec::new(),
            bytes: Vec::new(),
            full: Vec::new(),
            expected_records: MAX_RECORDS,
            expected_bytes: MAX_BYTES,
            encoded_headers: Vec::new(),
        }
    }

    /// Says about how much is still to be pushed, so that a few records do not reserve a full chunk.
    pub fn set_size_hint(&mut self, record_count: usize, byte_count: usize) {
        self.expected_records = record_count.clamp(1, MAX_RECORDS);
        self.expected_bytes = byte_count.min(MAX_BYTES);
    }

    #[inline]
    pub fn push<'a>(&mut self, fields: Fields<'_>, headers: impl IntoIterator<Item = Header<'a>>) {
        let mut encoded = std::mem::take(&mut self.encoded_headers);
        encoded.clear();
        for header in headers {
            write_nullable_bytes(&mut encoded, Some(header.name));
            write_nullable_bytes(&mut encoded, header.value);
        }
        self.push_encoded(fields, &encoded);
        self.encoded_headers = encoded;
    }

    /// Takes headers as a record batch encodes them, without their count.
    ///
    /// Kafka keeps a whole record under 2 GiB, so its lengths fit in 32 bits.
    #[inline(always)]
    pub fn push_encoded(&mut self, fields: Fields<'_>, headers: &[u8]) {
        let size = fields.get_data_bytes() + headers.len();
        if self.records.is_empty()
            || self.records.len() == MAX_RECORDS
            || self.bytes.len() + size > MAX_BYTES
        {
            self.start_chunk(size);
        }
        let start = self.bytes.len() as u32;
        for part in [
            fields.key.unwrap_or_default(),
            fields.value.unwrap_or_default(),
            headers,
        ] {
            if !part.is_empty() {
                self.bytes.extend_from_slice(part);
            }
        }
        self.records.push(Layout {
            offset: fields.offset,
            timestamp: fields.timestamp,
            leader_epoch: fields.leader_epoch,
            start,
            key_len: len(fields.key),
            value_len: len(fields.value),
            end: self.bytes.len() as u32,
        });
    }

    pub fn finish(mut self) -> Vec<Chunk> {
        self.close();
        self.full
    }

    fn start_chunk(&mut self, first_record_bytes: usize) {
        self.close();
        let record_count =
            (self.expected_bytes / first_record_bytes.max(1)).clamp(1, self.expected_records);
        self.records.reserve_exact(record_count);
        self.bytes.reserve_exact(match record_count {
            1 => first_record_bytes,
            // Later records may be larger than the first.
            _ => (2 * record_count * first_record_bytes).min(self.expected_bytes),
        });
    }

    fn close(&mut self) {
        if !self.records.is_empty() {
            self.full.push(Chunk {
                source: self.source.clone(),
                records: std::mem::take(&mut self.records).into(),
                bytes: std::mem::take(&mut self.bytes).into(),
            });
        }
    }
}

fn len(part: Option<&[u8]>) -> u32 {
    part.map_or(NULL, |bytes| bytes.len() as u32)
}
