//! Drives a reader as the fetcher does, and checks what holds for any input. The fuzz targets use it too.

use super::encoder::TestRecord;
use crate::kafka::protocol::batch::{
    AbortedTransaction, BatchReader, DecodeSettings, FetchedBatches, ReadEnd, scan_batches,
};
use crate::settings::budget::Load;
use crate::vocabulary::chunk::Chunk;
use crate::vocabulary::partition::{Epoch, Position, Source, TopicPartition};

pub(in crate::kafka) const UNLIMITED: Load = Load {
    records: usize::MAX,
    bytes: usize::MAX,
};
pub(in crate::kafka) const SETTINGS: DecodeSettings = DecodeSettings {
    check_crcs: true,
    max_record_bytes: 1 << 20,
};
pub const HIGH_WATERMARK: i64 = 1 << 20;

pub(in crate::kafka) struct ReadResult {
    pub records: Vec<TestRecord>,
    pub position: Position,
    pub end: ReadEnd,
    pub read_count: usize,
    pub max_decoder_bytes: usize,
}

pub(in crate::kafka) fn create_empty_reader(offset: i64, settings: DecodeSettings) -> BatchReader {
    let source = Source::new(
        TopicPartition::new("orders", 0),
        Epoch { slot: 0, serial: 1 },
    );
    BatchReader::new(source, Position::at(offset), settings)
}

pub(in crate::kafka) fn create_reader(bytes: Vec<u8>, offset: i64) -> BatchReader {
    let mut reader = create_empty_reader(offset, SETTINGS);
    reader.push(create_response(bytes, &[]));
    reader
}

/// `aborted` holds each aborted transaction's producer id and first offset.
pub(in crate::kafka) fn create_response(bytes: Vec<u8>, aborted: &[(i64, i64)]) -> FetchedBatches {
    let aborted = aborted
        .iter()
        .map(|&(producer_id, first_offset)| AbortedTransaction {
            producer_id,
            first_offset,
        });
    FetchedBatches {
        bytes: bytes.into(),
        aborted_transactions: aborted.collect(),
        high_watermark: HIGH_WATERMARK,
    }
}

pub(in crate::kafka) fn copy_records(chunks: &[Chunk]) -> Vec<TestRecord> {
    let copy_record = |chunk: &Chunk, index| {
        let fields = chunk.fields(index);
        let headers = (chunk.headers(index)).map(|it| (it.name.into(), it.value.map(Vec::from)));
        TestRecord {
            offset: fields.offset,
            leader_epoch: fields.leader_epoch,
            timestamp: fields.timestamp,
            key: fields.key.map(Vec::from),
            value: fields.value.map(Vec::from),
            headers: headers.collect(),
        }
    };
    let copy_chunk = |chunk| (0..Chunk::len(chunk)).map(move |index| copy_record(chunk, index));
    chunks.iter().flat_map(copy_chunk).collect()
}

/// Reads until the reader is exhausted or fails. Each limit is `limit`, raised to the next record's size.
pub(in crate::kafka) fn read_to_end(reader: &mut BatchReader, limit: Load) -> ReadResult {
    let (mut records, mut read_count, mut max_decoder_bytes) = (Vec::new(), 0, 0);
    let mut required_bytes = 0;
    loop {
        let bytes = limit.bytes.max(required_bytes);
        let mut min_offset = reader.get_position().offset;
        let (chunks, end) = reader.read(Load { bytes, ..limit });
        let (new_records, position) = (copy_records(&chunks), reader.get_position());
        assert!(new_records.len() <= limit.records);
        assert!(chunks.iter().map(Chunk::size).sum::<usize>() <= bytes);
        assert!(
            required_bytes == 0 || !chunks.is_empty() || matches!(end, ReadEnd::Failed { .. }),
            "a limit of next_record_bytes={required_bytes} took no record"
        );
        for record in &new_records {
            assert!(record.offset >= min_offset);
            min_offset = record.offset + 1;
        }
        assert!(position.offset >= min_offset);
        records.extend(new_records);
        read_count += 1;
        max_decoder_bytes = max_decoder_bytes.max(reader.get_decoder_bytes());
        match &end {
            &ReadEnd::Paused { next_record_bytes } => {
                required_bytes = next_record_bytes;
                continue;
            }
            ReadEnd::Exhausted => {
                assert_eq!(reader.get_buffered_bytes() + reader.get_decoder_bytes(), 0);
            }
            ReadEnd::Failed { unreadable, .. } => {
                let range = unreadable.as_ref().unwrap();
                assert!(position.offset <= range.start && range.start < range.end);
            }
        }
        return ReadResult {
            records,
            position,
            end,
            read_count,
            max_decoder_bytes,
        };
    }
}

/// Reads any bytes whole and in parts, and then skips what is unreadable.
pub fn check_arbitrary_bytes(bytes: &[u8], start_offset: i64, limit: Load) {
    let scan = scan_batches(bytes);
    let read_from = |offset, limit| {
        let mut reader = create_empty_reader(offset, SETTINGS);
        let complete = bytes[..scan.complete_bytes].to_vec();
        reader.push(create_response(complete, &[(0, 2), (1, 0)]));
        read_to_end(&mut reader, limit)
    };
    let (whole, parts) = (
        read_from(start_offset, UNLIMITED),
        read_from(start_offset, limit),
    );
    assert_eq!(whole.records, parts.records);
    assert_eq!((whole.position, &whole.end), (parts.position, &parts.end));
    assert!(whole.position.offset <= HIGH_WATERMARK);
    if let ReadEnd::Failed { unreadable, .. } = whole.end {
        read_from(unreadable.unwrap().end, limit);
    } else {
        // The fetcher continues where the scan says, which must not be past what has been read.
        assert!(!scan.has_invalid_batch);
        assert!((scan.next_position).is_none_or(|next| next.offset <= whole.position.offset));
    }
}
