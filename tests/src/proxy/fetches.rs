//! Records Fetch requests, and imitates brokers that are older or have no fetch sessions.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse, FetchRequest};
use kafka_protocol::protocol::{
    Decodable, Encodable, HeaderVersion, decode_request_header_from_buffer,
};

use super::injection::edit_response;
use crate::wire::Reader;

/// The highest versions in Kafka 2.1 of the APIs that a pool uses.
const KAFKA_2_1_VERSIONS: [(ApiKey, i16); 17] = [
    (ApiKey::Produce, 7),
    (ApiKey::Fetch, 10),
    (ApiKey::ListOffsets, 4),
    (ApiKey::Metadata, 7),
    (ApiKey::OffsetCommit, 6),
    (ApiKey::OffsetFetch, 5),
    (ApiKey::FindCoordinator, 2),
    (ApiKey::JoinGroup, 3),
    (ApiKey::Heartbeat, 2),
    (ApiKey::LeaveGroup, 2),
    (ApiKey::SyncGroup, 2),
    (ApiKey::DescribeGroups, 2),
    (ApiKey::SaslHandshake, 1),
    (ApiKey::ApiVersions, 2),
    (ApiKey::InitProducerId, 1),
    (ApiKey::OffsetForLeaderEpoch, 2),
    (ApiKey::SaslAuthenticate, 0),
];

/// A Fetch request, as the client sent it.
#[derive(Clone, Copy, Debug)]
pub struct FetchSummary {
    /// The API version.
    pub version: i16,
    /// How long the broker may hold it.
    pub max_wait: Duration,
    /// 0 without a session.
    pub session_id: i32,
    /// 0 opens a session, and -1 closes it or uses none.
    pub session_epoch: i32,
    /// How many partitions it lists.
    pub partition_count: usize,
}

/// With `removes_session`, also rewrites the request so that the broker opens no session.
pub(super) fn inspect_fetch(frame: &mut Vec<u8>, removes_session: bool) -> Result<FetchSummary> {
    let mut bytes = Bytes::copy_from_slice(frame);
    let header = decode_request_header_from_buffer(&mut bytes)?;
    let version = header.request_api_version;
    let request = FetchRequest::decode(&mut bytes, version)?;
    let summary = FetchSummary {
        version,
        max_wait: Duration::from_millis(request.max_wait_ms.try_into()?),
        session_id: request.session_id,
        session_epoch: request.session_epoch,
        partition_count: request.topics.iter().map(|it| it.partitions.len()).sum(),
    };
    if removes_session {
        frame.clear();
        header.encode(frame, FetchRequest::header_version(version))?;
        request.with_session_epoch(-1).encode(frame, version)?;
    }
    Ok(summary)
}

/// Reduces an ApiVersions response to what Kafka 2.1 has.
pub(super) fn limit_api_versions(frame: &mut Vec<u8>, version: i16) -> Result<()> {
    let mut reader = Reader(frame);
    let (_correlation_id, error_code) = (reader.i32()?, reader.i16()?);
    if error_code != 0 {
        return Ok(());
    }
    edit_response(frame, version, |response: &mut ApiVersionsResponse| {
        response.api_keys.retain_mut(|api| {
            let mut limits = KAFKA_2_1_VERSIONS.iter();
            let limit = limits.find(|(key, _)| *key as i16 == api.api_key);
            limit
                .inspect(|(_, max_version)| api.max_version = *max_version)
                .is_some()
        });
    })
}
