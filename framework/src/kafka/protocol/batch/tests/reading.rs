//! Valid logs.

use super::*;

#[test]
fn keys_values_and_headers_are_kept_byte_for_byte() {
    let headers = vec![
        (b"a\0b".to_vec(), Some(b"\0".to_vec())),
        (b"\xff\xfe".to_vec(), None),
        (b"a\0b".to_vec(), Some(Vec::new())),
        (Vec::new(), Some(vec![7; 100_000])),
    ];
    let mut records = Vec::from_iter((5..9).map(|offset| TestRecord::new(offset, 0)));
    (records[0].key, records[1].value) = (None, None);
    (records[2].key, records[2].headers) = (Some(Vec::new()), headers);
    records[3].timestamp = -1;
    for compression in Compression::ALL {
        let batch = TestBatch::new(5..9, &records).with_compression(compression);
        assert!(
            read_log(&[batch.encode()], 5).records == records,
            "{compression:?}"
        );
    }
}

#[test]
fn log_append_time_replaces_each_timestamp() {
    let mut batch = TestBatch::new_dense(0..3, 1);
    batch.attributes |= 0x08;
    let records = read_log(&[batch.encode()], 0).records;
    let timestamps = Vec::from_iter(records.iter().map(|record| record.timestamp));
    assert_eq!(timestamps, [MAX_TIMESTAMP; 3]);
}

#[test]
fn position_passes_compacted_empty_and_control_batches_with_their_leader_epoch() {
    let compacted = TestBatch::new(3..10, &[TestRecord::new(4, 1), TestRecord::new(6, 1)]);
    let empty = TestBatch::new(3..10, &[]);
    let empty_gzip = empty.clone().with_payload(Compression::Gzip, Vec::new());
    let cases = [
        (compacted.clone(), vec![4, 6]),
        (compacted.with_compression(Compression::Zstd), vec![4, 6]),
        (empty, vec![]),
        (empty_gzip, vec![]),
        (TestBatch::new_marker(9, 1, true), vec![]),
    ];
    for (mut batch, expected_offsets) in cases {
        batch.leader_epoch = 9;
        let result = read_log(&[batch.encode()], 1);
        assert_eq!(get_offsets(&result), expected_offsets);
        assert!(result.records.iter().all(|record| record.leader_epoch == 9));
        assert_eq!(
            (result.position.offset, result.position.leader_epoch),
            (10, 9)
        );
        assert_eq!(
            scan_batches(&batch.encode()).next_position,
            Some(result.position)
        );
    }
}

#[test]
fn aborted_transactions_are_filtered_by_the_list_of_their_own_response() {
    let encode_data = |offsets, id| {
        TestBatch::new_dense(offsets, 1)
            .with_transaction(id)
            .encode()
    };
    let first = [
        encode_data(0..3, 1),
        encode_data(3..5, 2),
        TestBatch::new_marker(5, 1, false).encode(),
        encode_data(6..8, 1),
        TestBatch::new_marker(8, 1, true).encode(),
        encode_data(9..10, 1),
        TestBatch::new_dense(10..11, 1).encode(),
    ];
    // The rest of producer 1's aborted transaction was compacted, and its marker too.
    let second = [encode_data(20..21, 1), encode_data(21..22, 3)];
    let mut reader = create_empty_reader(1, SETTINGS);
    reader.push(create_response(first.concat(), &[(1, 9), (1, 0)]));
    reader.push(create_response(second.concat(), &[(3, 15)]));
    let result = read_to_end(&mut reader, UNLIMITED);
    assert_eq!(get_offsets(&result), [3, 4, 6, 7, 10, 20]);
    assert_eq!(result.position.offset, 22);
}

#[test]
fn scan_reports_a_truncated_last_batch_at_every_length() {
    let (first, last) = (TestBatch::new_dense(0..2, 1), TestBatch::new_dense(2..4, 1));
    let (first, last) = (first.encode(), last.encode());
    for length in 0..last.len() {
        let batches = [first.clone(), last[..length].to_vec()];
        let result = read_log(&batches, 0);
        let expected = BatchScan {
            complete_bytes: first.len(),
            batch_count: 1,
            next_position: Some(result.position),
            truncated_batch_bytes: (length >= 12).then_some(last.len()),
            has_invalid_batch: false,
        };
        assert_eq!(scan_batches(&batches.concat()), expected);
        assert_eq!(
            (get_offsets(&result), result.end),
            (vec![0, 1], ReadEnd::Exhausted)
        );
    }
}

#[test]
fn old_message_formats_fail_with_their_name() {
    for magic in [0, 1] {
        let message = [
            &4i64.to_be_bytes()[..],
            &[0, 0, 0, 14, 0, 0, 0, 0, magic],
            &[0; 9],
        ];
        let batches = [TestBatch::new_dense(0..2, 1).encode(), message.concat()];
        assert!(scan_batches(&batches.concat()).has_invalid_batch);
        let result = read_log(&batches, 0);
        assert_eq!(get_offsets(&result), [0, 1]);
        assert_failure(&result, &format!("message format v{magic}"), 2..5);
    }
}

#[test]
fn record_above_the_read_limit_is_not_buffered() {
    for compression in Compression::ALL {
        let mut record = TestRecord::new(0, 900_000);
        record.headers = vec![(Vec::new(), None); 1_000];
        let records = [record, TestRecord::new(1, 200_000)];
        let batch = TestBatch::new(0..2, &records).with_compression(compression);
        let mut reader = create_reader(batch.encode(), 0);
        let (chunks, end) = reader.read(Load {
            records: 9,
            bytes: 1_000,
        });
        let ReadEnd::Paused {
            next_record_bytes: bytes @ 900_000..903_000,
        } = end
        else {
            panic!("{compression:?}: {end:?}");
        };
        assert!(
            chunks.is_empty() && reader.get_decoder_bytes() < 800_000,
            "{compression:?}"
        );
        let (chunks, _) = reader.read(Load { records: 9, bytes });
        assert!(copy_records(&chunks) == records[..1], "{compression:?}");
    }
}

#[test]
fn record_above_the_record_limit_fails_alone_and_is_passed_over_unbuffered() {
    let records = [(0, 1), (1, 6 << 20), (2, 1), (3, 1)].map(|(at, len)| TestRecord::new(at, len));
    for compression in Compression::ALL {
        let batches = [TestBatch::new(0..4, &records)
            .with_compression(compression)
            .encode()];
        let before = read_log(&batches, 0);
        assert_eq!(get_offsets(&before), [0]);
        let expected =
            "offset 1 has 6291466 bytes, more than the 1048576 that `receive.message.max.bytes`";
        assert_failure(&before, expected, 1..2);
        let after = read_log(&batches, 2);
        assert_eq!(get_offsets(&after), [2, 3]);
        assert!(after.max_decoder_bytes < 2 << 20, "{compression:?}");
    }
}
