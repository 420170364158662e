//! The properties that concern fetching, with their defaults.

use std::time::Duration;

use crate::kafka::protocol::batch::DecodeSettings;

/// Larger responses were slower in measurements, since less of the transfer overlaps with decoding.
const MAX_DEFAULT_RESPONSE_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(super) struct FetchSettings {
    /// For undecoded batches and decompressors.
    pub buffer_bytes: usize,
    /// `fetch.max.bytes`
    pub max_response_bytes: usize,
    /// `max.partition.fetch.bytes`
    pub max_partition_bytes: usize,
    /// `fetch.min.bytes`
    pub min_bytes: i32,
    /// `fetch.wait.max.ms`
    pub max_wait: Duration,
    /// `fetch.error.backoff.ms`
    pub error_backoff: Duration,
    /// `client.rack`, or empty.
    pub rack: String,
    pub is_read_committed: bool,
    pub decode: DecodeSettings,
}

impl FetchSettings {
    /// `get_property` gives values that `Config::check` has accepted.
    pub fn new<'a>(buffer_bytes: usize, get_property: impl Fn(&str) -> Option<&'a str>) -> Self {
        let get_number = |key| get_property(key)?.trim().parse::<usize>().ok();
        let get_duration =
            |key, default| Duration::from_millis(get_number(key).unwrap_or(default).max(1) as u64);
        let buffer_bytes = get_number("queued.max.messages.kbytes")
            .map_or(buffer_bytes, |kilobytes| buffer_bytes.min(kilobytes << 10));
        let receive_bytes = get_number("receive.message.max.bytes");
        // Half of the receive limit is left for the partitions' headers.
        let default_response_bytes = (buffer_bytes / 4)
            .clamp(256 << 10, MAX_DEFAULT_RESPONSE_BYTES)
            .min(receive_bytes.map_or(usize::MAX, |bytes| bytes / 2));
        let max_response_bytes = get_number("fetch.max.bytes").unwrap_or(default_response_bytes);
        let max_partition_bytes = get_number("max.partition.fetch.bytes")
            .map_or(max_response_bytes, |bytes| bytes.min(max_response_bytes));
        Self {
            buffer_bytes: buffer_bytes.max(1),
            max_response_bytes,
            max_partition_bytes,
            min_bytes: get_number("fetch.min.bytes").map_or(1, |bytes| bytes as i32),
            max_wait: get_duration("fetch.wait.max.ms", 2_000),
            error_backoff: get_duration("fetch.error.backoff.ms", 100),
            rack: get_property("client.rack").unwrap_or_default().into(),
            is_read_committed: get_property("isolation.level") != Some("read_uncommitted"),
            decode: DecodeSettings {
                check_crcs: get_property("check.crcs") != Some("false"),
                max_record_bytes: receive_bytes.unwrap_or(100_000_000),
            },
        }
    }
}
