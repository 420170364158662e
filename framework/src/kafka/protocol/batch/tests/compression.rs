//! The memory and the work of decompression.

use std::io::Write;

use integer_encoding::VarInt;

use super::*;

const ONE_MEBIBYTE: Load = Load {
    records: 1_000,
    bytes: 1 << 20,
};

/// Compresses without declaring the size, as Java's producer does.
fn compress_zstd(bytes: &[u8], window_log: u32) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(window_log).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn large_batch_is_decompressed_in_bounded_memory() {
    for compression in Compression::ALL {
        let record_count = if compression == Compression::Zstd {
            400
        } else {
            40
        };
        let batch = TestBatch::new_dense(0..record_count, 100_000).with_compression(compression);
        let result = read_to_end(&mut create_reader(batch.encode(), 0), ONE_MEBIBYTE);
        assert_eq!(get_offsets(&result), Vec::from_iter(0..record_count));
        assert!(
            result.max_decoder_bytes < 3 << 19,
            "{compression:?}: {}",
            result.max_decoder_bytes
        );
    }
}

#[test]
fn passing_over_records_takes_several_reads() {
    let one_batch = TestBatch::new_dense(0..200, 100_000).with_compression(Compression::Zstd);
    let result = read_log(&[one_batch.encode()], 199);
    assert_eq!(get_offsets(&result), [199]);
    assert!(
        (4..=6).contains(&result.read_count),
        "{}",
        result.read_count
    );

    let batches = (0..200).map(|offset| TestBatch::new_dense(offset..offset + 1, 100_000).encode());
    let result = read_log(&Vec::from_iter(batches), 199);
    assert!(
        (4..=6).contains(&result.read_count),
        "{}",
        result.read_count
    );
}

#[test]
fn released_decoder_restarts_without_repeating_a_record() {
    for compression in &Compression::ALL[1..] {
        let batch = TestBatch::new_dense(0..30, 10_000).with_compression(*compression);
        let mut reader = create_reader(batch.encode(), 0);
        for start in [0, 10, 20] {
            assert!(reader.needs_new_decoder());
            let (chunks, _) = reader.read(Load {
                records: 10,
                ..UNLIMITED
            });
            let expected = (start..start + 10).map(|offset| TestRecord::new(offset, 10_000));
            assert!(
                copy_records(&chunks) == Vec::from_iter(expected),
                "{compression:?}"
            );
            assert_eq!(reader.get_decoder_bytes() > 0, start < 20);
            assert!(!reader.needs_new_decoder());
            reader.release_decoder();
            assert_eq!(reader.get_decoder_bytes(), 0);
        }
    }
}

#[test]
fn small_batch_that_is_partly_read_holds_only_its_records() {
    for compression in Compression::ALL {
        let batch = TestBatch::new_dense(0..10, 100).with_compression(compression);
        let limit = Load {
            records: 1,
            ..UNLIMITED
        };
        let result = read_to_end(&mut create_reader(batch.encode(), 0), limit);
        assert!(result.max_decoder_bytes < 2_000, "{compression:?}");
    }
}

#[test]
fn zstd_window_of_the_highest_level_is_accepted_and_counted_as_far_as_it_is_used() {
    let batch = TestBatch::new_dense(0..60, 100_000);
    let mut payload = compress_zstd(&batch.payload, 27);
    let accepted = batch
        .clone()
        .with_payload(Compression::Zstd, payload.clone());
    let result = read_to_end(&mut create_reader(accepted.encode(), 0), ONE_MEBIBYTE);
    assert_eq!(result.records.len(), 60);
    assert!((5_000_000..7_000_000).contains(&result.max_decoder_bytes));

    // The window descriptor's exponent.
    payload[5] += 1 << 3;
    let refused = batch.with_payload(Compression::Zstd, payload);
    assert_failure(&read_log(&[refused.encode()], 0), "too much memory", 0..60);
}

#[test]
fn concatenated_streams_are_read_as_one() {
    for compression in [
        Compression::Gzip,
        Compression::XerialSnappy,
        Compression::Zstd,
    ] {
        let batch = TestBatch::new_dense(0..10, 100);
        let parts = batch
            .payload
            .chunks(333)
            .flat_map(|part| compression.compress(part));
        let payload = parts.collect();
        let result = read_log(&[batch.with_payload(compression, payload).encode()], 0);
        assert_eq!(
            get_offsets(&result),
            Vec::from_iter(0..10),
            "{compression:?}"
        );
    }
}

#[test]
fn truncated_stream_fails_the_batch() {
    for compression in &Compression::ALL[1..] {
        let batch = TestBatch::new_dense(0..3, 10).with_compression(*compression);
        for length in 0..batch.payload.len() - 4 {
            let mut batch = batch.clone();
            batch.payload.truncate(length);
            assert_failure(&read_log(&[batch.encode()], 0), "", 0..3);
        }
    }
}

#[test]
fn snappy_length_is_checked_before_it_is_allocated() {
    let read_block = |declared_bytes: u32, elements: Vec<u8>| {
        let payload = [declared_bytes.encode_var_vec(), elements].concat();
        let batch = TestBatch::new_dense(0..1, 1).with_payload(Compression::RawSnappy, payload);
        read_log(&[batch.encode()], 0)
    };
    assert_failure(
        &read_block(u32::MAX, vec![0; 9]),
        "impossible length 4294967295",
        0..1,
    );
    assert_failure(
        &read_block(2 << 20, vec![0; 200_000]),
        "declared length",
        0..1,
    );
    // A literal and then copies of the previous byte, which cannot be split.
    let elements = [vec![0, 0], [63 << 2 | 2, 1, 0].repeat(50_000)].concat();
    assert_failure(
        &read_block(3_200_001, elements),
        "receive.message.max.bytes",
        0..1,
    );
}

#[test]
fn unknown_compression_type_fails_the_batch() {
    let mut batch = TestBatch::new_dense(0..3, 1);
    batch.attributes = 5;
    assert_failure(&read_log(&[batch.encode()], 0), "compression type 5", 0..3);
}
