//! No bytes make the batch reader panic, exceed a limit, or give other records when it reads in parts.
//!
//! Each input is tried as it is, with right CRCs, and as the records of a batch with a valid header.

#![no_main]

include!("batch_modules.rs");

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[start_offset, record_limit, byte_limit], bytes)) = input.split_first_chunk() else {
        return;
    };
    let limit = Load {
        records: usize::from(record_limit) + 1,
        bytes: byte_limit.into(),
    };
    let mut repaired = bytes.to_vec();
    kafka::encoder::update_crcs(&mut repaired);
    let mut batch = TestBatch::new(0..8, &[]).with_payload(Compression::None, bytes.to_vec());
    batch.record_count = i32::from(record_limit % 8);
    for bytes in [bytes, &repaired, &batch.encode()] {
        kafka::harness::check_arbitrary_bytes(bytes, (start_offset % 16).into(), limit);
    }
});
