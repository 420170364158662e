//! Damaged and malformed batches, and the ranges that get a reader past them.

use super::*;

const LAST_OFFSET_DELTA_INDEX: usize = 23;

fn encode_log() -> [Vec<u8>; 3] {
    [0..10, 10..20, 20..30].map(|offsets| TestBatch::new_dense(offsets, 3).encode())
}

#[test]
fn crc_failure_covers_the_rest_of_the_batch_and_a_reader_at_its_end_passes_it() {
    let mut log = encode_log();
    *log[1].last_mut().unwrap() ^= 1;
    for batch_count in [2, 3] {
        let log = &log[..batch_count];
        let result = read_log(log, 0);
        assert_eq!(get_offsets(&result), Vec::from_iter(0..10));
        assert_failure(&result, "CRC", 10..20);
        assert_failure(&read_log(log, 14), "CRC", 14..20);
        let after = read_log(log, 20);
        assert_eq!(
            get_offsets(&after),
            Vec::from_iter(20..10 * batch_count as i64)
        );
        assert_eq!(after.end, ReadEnd::Exhausted);
    }
}

#[test]
fn damaged_last_offset_delta_skips_no_valid_record_even_without_crc_checks() {
    for delta in [i32::MIN, -1, 15, 5_000, i32::MAX] {
        let mut log = encode_log();
        log[1][LAST_OFFSET_DELTA_INDEX..][..4].copy_from_slice(&delta.to_be_bytes());
        for (check_crcs, batch_count) in [(true, 2), (true, 3), (false, 2), (false, 3)] {
            if delta < 0 && batch_count == 2 {
                // Nothing tells which of the two counts is damaged, so the range is the shorter.
                assert_failure(&read_log(&log[..2], 0), "CRC", 10..11);
                continue;
            }
            let mut reader = create_empty_reader(
                0,
                DecodeSettings {
                    check_crcs,
                    ..SETTINGS
                },
            );
            reader.push(create_response(log[..batch_count].concat(), &[]));
            // The response to a fetch that the damaged header has sent too far.
            reader.push(create_response(
                TestBatch::new_dense(9_000..9_001, 1).encode(),
                &[],
            ));
            assert_failure(&read_to_end(&mut reader, UNLIMITED), "CRC", 10..20);
        }
        assert_eq!(
            get_offsets(&read_log(&log[1..], 20)),
            Vec::from_iter(20..30)
        );
    }
}

#[test]
fn damaged_base_offset_fails_although_the_crc_matches() {
    for base_offset in [i64::MIN, 0, 5, 15, 500, HIGH_WATERMARK, i64::MAX] {
        let mut log = encode_log();
        log[1][..8].copy_from_slice(&base_offset.to_be_bytes());
        let result = read_log(&log, 0);
        assert_eq!(get_offsets(&result), Vec::from_iter(0..10), "{base_offset}");
        assert_failure(&result, "offset", 10..20);
        assert_eq!(
            get_offsets(&read_log(&log, 20)),
            Vec::from_iter(20..30),
            "{base_offset}"
        );
    }
}

#[test]
fn reader_that_starts_where_two_batches_overlap_reads_the_undamaged_one() {
    let mut log = encode_log().to_vec();
    log.push(TestBatch::new_dense(30..40, 3).encode());
    let create_records =
        |offsets: Range<i64>| Vec::from_iter(offsets.map(|offset| TestRecord::new(offset, 3)));

    log[1][..8].copy_from_slice(&15i64.to_be_bytes());
    assert_eq!(read_log(&log[1..], 22).records, create_records(22..40));
    log[1][..8].copy_from_slice(&5i64.to_be_bytes());
    let result = read_log(&log, 7);
    assert_eq!(result.records, create_records(7..10));
    assert_failure(&result, "do not ascend", 10..20);
}

#[test]
fn offsets_that_do_not_ascend_fail_the_rest_of_the_batch() {
    for third_offset in [9, 11, 12, 20] {
        let records = [10, 12, third_offset].map(|offset| TestRecord::new(offset, 1));
        let result = read_log(&[TestBatch::new(10..20, &records).encode()], 10);
        assert_eq!(get_offsets(&result), [10, 12]);
        assert_failure(&result, "do not ascend", 13..20);
    }
}

#[test]
fn wrong_record_count_fails_the_rest_of_the_batch() {
    let records = [0, 1, 2].map(|offset| TestRecord::new(offset, 1));
    for compression in Compression::ALL {
        for (count, text, start) in [(2, "data after", 2), (4, "data ends", 3), (6, "count", 0)] {
            let mut batch = TestBatch::new(0..5, &records).with_compression(compression);
            batch.record_count = count;
            assert_failure(&read_log(&[batch.encode()], 0), text, start..5);
        }
    }
}

#[test]
fn invalid_framing_ends_the_scan_and_fails_the_read() {
    for (index, byte, text) in [
        (8, 0x80, "length"),
        (11, 20, "length"),
        (16, 3, "magic byte 3"),
    ] {
        let mut log = encode_log();
        log[1][index] = byte;
        let scan = scan_batches(&log.concat());
        assert!(scan.has_invalid_batch);
        let result = read_log(&[log.concat()[..scan.complete_bytes].to_vec()], 0);
        assert_failure(&result, text, 10..11);
    }
}

#[test]
fn failure_is_repeated_by_later_reads() {
    let mut log = encode_log();
    *log[0].last_mut().unwrap() ^= 1;
    let mut reader = create_reader(log.concat(), 0);
    for _ in 0..2 {
        assert_failure(&read_to_end(&mut reader, UNLIMITED), "CRC", 0..10);
    }
}
