mod compression;
mod damage;
mod encoder;
mod harness;
mod properties;
mod reading;

use super::*;
use crate::settings::budget::Load;
use encoder::*;
use harness::*;

/// Reads one response from `offset` on, without a limit.
fn read_log(batches: &[Vec<u8>], offset: i64) -> ReadResult {
    read_to_end(&mut create_reader(batches.concat(), offset), UNLIMITED)
}

fn get_offsets(result: &ReadResult) -> Vec<i64> {
    Vec::from_iter(result.records.iter().map(|record| record.offset))
}

#[track_caller]
fn assert_failure(result: &ReadResult, expected_text: &str, expected_range: Range<i64>) {
    let ReadEnd::Failed { reason, unreadable } = &result.end else {
        panic!("expected a failure, got {:?}", result.end);
    };
    assert!(reason.contains(expected_text), "{reason}");
    assert_eq!(*unreadable, Some(expected_range), "{reason}");
}
