//! Faults that a test injects into the responses to selected requests, at any API version.

use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, BrokerId, FetchResponse, ListOffsetsRequest, ListOffsetsResponse, MetadataResponse,
    OffsetCommitResponse, OffsetFetchResponse, ResponseHeader, SaslAuthenticateResponse,
};
use kafka_protocol::protocol::{
    Decodable, Encodable, HeaderVersion, StrBytes, decode_request_header_from_buffer,
};

const READ_COMMITTED: i8 = 1;

/// Selects the requests that a [`ResponseFault`] applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestFilter {
    /// Every request of this API.
    Api(ApiKey),
    /// A `read_committed` ListOffsets request for the log start offset of this partition index. Lag
    /// queries are `read_uncommitted`, and do not match.
    EarliestOffset(i32),
    /// A `read_committed` ListOffsets request for the last stable offset of this partition index.
    LatestOffset(i32),
    /// A `read_committed` ListOffsets request for a timestamp in this partition index.
    TimestampOffset(i32),
}

/// What happens to a response. The broker has processed the request in every case.
#[derive(Clone, Debug)]
pub enum ResponseFault {
    /// The connection closes instead.
    Disconnect,
    /// The response is delayed, and so are the later ones on its connection.
    Delay(Duration),
    /// A Fetch, ListOffsets, OffsetFetch or OffsetCommit response lacks this partition index.
    ///
    /// librdkafka 2.16 crashes on a ListOffsets response that has only some of the requested partitions.
    OmitPartition(i32),
    /// A Fetch response has this top-level error, and no partitions.
    FetchError(ResponseError),
    /// Each partition of a Fetch response has this error, and no records.
    FetchPartitionError(ResponseError),
    /// A Metadata response lacks this topic.
    OmitTopic(String),
    /// A Metadata response has this error for this topic.
    TopicError(String, ResponseError),
    /// A SaslAuthenticate response fails with this message.
    SaslError(&'static str),
}

pub(super) struct Injection {
    pub filter: RequestFilter,
    pub fault: ResponseFault,
    pub remaining_count: usize,
}

impl RequestFilter {
    pub(super) fn matches(self, api_key: i16, request: &[u8]) -> Result<bool> {
        if let Self::Api(expected) = self {
            return Ok(api_key == expected as i16);
        }
        if api_key != ApiKey::ListOffsets as i16 {
            return Ok(false);
        }
        let mut bytes = Bytes::copy_from_slice(request);
        let header = decode_request_header_from_buffer(&mut bytes)?;
        let request = ListOffsetsRequest::decode(&mut bytes, header.request_api_version)?;
        let mut partitions = request.topics.iter().flat_map(|topic| &topic.partitions);
        Ok(request.isolation_level == READ_COMMITTED
            && partitions.any(|partition| match partition.timestamp {
                -2 => self == Self::EarliestOffset(partition.partition_index),
                -1 => self == Self::LatestOffset(partition.partition_index),
                _ => self == Self::TimestampOffset(partition.partition_index),
            }))
    }
}

impl ResponseFault {
    /// An error closes the connection.
    pub(super) fn apply(&self, api_key: i16, version: i16, frame: &mut Vec<u8>) -> Result<()> {
        match (self, ApiKey::try_from(api_key)) {
            (Self::Disconnect, _) => bail!("injected disconnect"),
            (Self::Delay(delay), _) => {
                std::thread::sleep(*delay);
                Ok(())
            }
            (Self::OmitPartition(index), Ok(ApiKey::Fetch)) => {
                edit_response(frame, version, |response: &mut FetchResponse| {
                    for topic in &mut response.responses {
                        topic.partitions.retain(|it| it.partition_index != *index);
                    }
                })
            }
            (Self::FetchError(error), Ok(ApiKey::Fetch)) => {
                edit_response(frame, version, |response: &mut FetchResponse| {
                    *response = FetchResponse::default().with_error_code(error.code());
                })
            }
            (Self::FetchPartitionError(error), Ok(ApiKey::Fetch)) => {
                edit_response(frame, version, |response: &mut FetchResponse| {
                    for partition in response
                        .responses
                        .iter_mut()
                        .flat_map(|it| &mut it.partitions)
                    {
                        partition.error_code = error.code();
                        partition.records = None;
                    }
                })
            }
            (Self::OmitPartition(index), Ok(ApiKey::ListOffsets)) => {
                edit_response(frame, version, |response: &mut ListOffsetsResponse| {
                    for topic in &mut response.topics {
                        topic.partitions.retain(|it| it.partition_index != *index);
                    }
                })
            }
            (Self::OmitPartition(index), Ok(ApiKey::OffsetCommit)) => {
                edit_response(frame, version, |response: &mut OffsetCommitResponse| {
                    for topic in &mut response.topics {
                        topic.partitions.retain(|it| it.partition_index != *index);
                    }
                })
            }
            (Self::OmitPartition(index), Ok(ApiKey::OffsetFetch)) => {
                edit_response(frame, version, |response: &mut OffsetFetchResponse| {
                    // Version 8 moved the topics into groups.
                    for topic in &mut response.topics {
                        topic.partitions.retain(|it| it.partition_index != *index);
                    }
                    for topic in response.groups.iter_mut().flat_map(|it| &mut it.topics) {
                        topic.partitions.retain(|it| it.partition_index != *index);
                    }
                })
            }
            (Self::OmitTopic(name), Ok(ApiKey::Metadata)) => {
                edit_response(frame, version, |response: &mut MetadataResponse| {
                    (response.topics)
                        .retain(|topic| topic.name.as_ref().is_none_or(|it| it.as_str() != name));
                })
            }
            (Self::TopicError(name, error), Ok(ApiKey::Metadata)) => {
                edit_response(frame, version, |response: &mut MetadataResponse| {
                    for topic in &mut response.topics {
                        if topic.name.as_ref().is_some_and(|it| it.as_str() == name) {
                            topic.error_code = error.code();
                            topic.partitions.clear();
                        }
                    }
                })
            }
            (Self::SaslError(message), Ok(ApiKey::SaslAuthenticate)) => {
                edit_response(frame, version, |response: &mut SaslAuthenticateResponse| {
                    response.error_code = ResponseError::SaslAuthenticationFailed.code();
                    response.error_message = Some(StrBytes::from_static_str(message));
                })
            }
            _ => panic!("{self:?} does not apply to API key {api_key}"),
        }
    }
}

/// Lists the broker a second time in a Metadata response, under another id, as the leader of the odd
/// partitions.
pub(super) fn add_second_leader(frame: &mut Vec<u8>, version: i16) -> Result<()> {
    edit_response(frame, version, |response: &mut MetadataResponse| {
        let Some(mut broker) = response.brokers.first().cloned() else {
            return;
        };
        broker.node_id = BrokerId(broker.node_id.0 + 1);
        let partitions = response.topics.iter_mut().flat_map(|it| &mut it.partitions);
        for partition in partitions.filter(|it| it.partition_index % 2 == 1) {
            partition.leader_id = broker.node_id;
            partition.replica_nodes = vec![broker.node_id];
            partition.isr_nodes = vec![broker.node_id];
        }
        response.brokers.push(broker);
    })
}

pub(super) fn edit_response<T: Decodable + Encodable + HeaderVersion>(
    frame: &mut Vec<u8>,
    version: i16,
    edit: impl FnOnce(&mut T),
) -> Result<()> {
    let mut bytes = Bytes::from(std::mem::take(frame));
    let header = ResponseHeader::decode(&mut bytes, T::header_version(version))?;
    let mut response = T::decode(&mut bytes, version)?;
    edit(&mut response);
    header.encode(frame, T::header_version(version))?;
    response.encode(frame, version)
}
