//! The checkpoint decoder never panics, and what it believes is in order and can be written again.
//!
//! Each input is tried as it is, and as the text and as the body of metadata with a right checksum.

#![no_main]

#[allow(dead_code)]
#[path = "../framework/src/engine/checkpoint.rs"]
mod checkpoint;
#[allow(dead_code)]
#[path = "../framework/src/vocabulary"]
mod vocabulary {
    pub mod partition;
}

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;

use checkpoint::{decode, encode};
use vocabulary::partition::{Incarnation, TopicPartition};

const HERE: Incarnation = Incarnation {
    cluster: 1,
    topic: 2,
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((offset, bytes)) = input.split_first_chunk() else {
        return;
    };
    let offset = i64::from_be_bytes(*offset);
    check(offset, bytes);
    let body = format!("0000000100000002.7.{}", BASE64.encode(bytes));
    for text in [&*String::from_utf8_lossy(bytes), &body] {
        let sum = crc32fast::hash(format!("t:0:{offset}:hm1.{text}").as_bytes());
        check(offset, format!("hm1.{text}.{sum:08x}").as_bytes());
    }
});

fn check(offset: i64, metadata: &[u8]) {
    let partition = TopicPartition::new("t", 0);
    let Ok(Some(read)) = decode(&partition, HERE, offset, metadata) else {
        return;
    };
    let edges = read.finished.iter().flat_map(|it| [it.start, it.end]);
    assert!(offset <= read.finished[0].start && edges.is_sorted_by(|a, b| a < b));
    let (epoch, ranges) = (read.leader_epoch, read.finished.iter().cloned());
    let text = encode(&partition, HERE, offset, epoch, ranges, metadata.len()).text;
    let again = decode(&partition, HERE, offset, text.as_bytes());
    assert_eq!(again, Ok(Some(read)));
}
