//! No compressed payload makes the batch reader panic, hang or allocate what a length merely declares.
//!
//! Each input is tried as a payload, and as changes to a valid payload, since few random bytes get past a
//! codec's header.

#![no_main]

include!("batch_modules.rs");

use std::sync::LazyLock;

/// For each codec a small batch, and one that spans several blocks and is large enough for snappy to split it.
static VALID_BATCHES: LazyLock<Vec<[TestBatch; 2]>> = LazyLock::new(|| {
    let create_batches = |compression: &Compression| {
        [10, 140_000].map(|bytes| TestBatch::new_dense(0..8, bytes).with_compression(*compression))
    };
    Vec::from_iter(Compression::ALL[1..].iter().map(create_batches))
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[codec_index, options], bytes)) = input.split_first_chunk() else {
        return;
    };
    // A large batch takes a hundred times as long, so few inputs get one.
    let is_large = crc32fast::hash(input).is_multiple_of(64);
    let batches = &VALID_BATCHES[usize::from(codec_index) % VALID_BATCHES.len()];
    let mut batch = batches[usize::from(is_large)].clone();
    let payload = &mut batch.payload;
    if options & 1 == 0 {
        payload.truncate(usize::from(options >> 4) * 2);
        payload.extend_from_slice(bytes);
    } else {
        let length = payload.len();
        for &[low, high, byte] in bytes.as_chunks().0 {
            payload[usize::from(u16::from_le_bytes([low, high])) % length] = byte;
        }
    }
    let limit = Load {
        records: 3,
        bytes: 100,
    };
    kafka::harness::check_arbitrary_bytes(&batch.encode(), (options >> 1 & 7).into(), limit);
});
