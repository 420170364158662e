//! Sends the requests that a broker answers at once.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::{
    ConsumerGroupDescribeResponse, DescribeGroupsResponse, FindCoordinatorResponse,
    ListOffsetsResponse, MetadataResponse, OffsetCommitResponse, OffsetFetchResponse, TopicName,
};
use kafka_protocol::protocol::{Request, StrBytes};

use super::pool::{ConnectionGuard, ConnectionPool, Endpoint};
use crate::kafka::protocol::connection::Connection;
use crate::kafka::protocol::error::ProtocolError;
use crate::vocabulary::partition::TopicPartition;

/// How long one broker may take before the next is asked as well.
const HEDGE_DELAY: Duration = Duration::from_secs(1);

pub(in crate::kafka) type PartitionResults<T> = BTreeMap<TopicPartition, Result<T, ProtocolError>>;

pub(super) trait ThrottledResponse {
    fn get_throttle_time_ms(&self) -> i32;
}

macro_rules! impl_throttled_response {
    ($($response:ty),+) => {$(
        impl ThrottledResponse for $response {
            fn get_throttle_time_ms(&self) -> i32 {
                self.throttle_time_ms
            }
        }
    )+};
}

impl_throttled_response!(
    ConsumerGroupDescribeResponse,
    DescribeGroupsResponse,
    FindCoordinatorResponse,
    ListOffsetsResponse,
    MetadataResponse,
    OffsetCommitResponse,
    OffsetFetchResponse
);

pub(super) fn create_topic_name(topic: &str) -> TopicName {
    TopicName(StrBytes::from_string(topic.into()))
}

pub(super) fn group_by_topic<'a, T>(
    entries: impl Iterator<Item = (&'a TopicPartition, T)>,
) -> impl Iterator<Item = (TopicName, Vec<T>)> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (partition, entry) in entries {
        topics.entry(partition.topic()).or_default().push(entry);
    }
    let topics = topics.into_iter();
    topics.map(|(topic, entries)| (create_topic_name(topic), entries))
}

/// For a partition or group that a request named and its response has no result for.
pub(super) fn create_missing_result_error(api: &str) -> ProtocolError {
    ProtocolError::InvalidResponse(format!("the {api} response lacks a result"))
}

pub(super) fn check_error_code(code: i16) -> Result<(), ProtocolError> {
    code.err().map_or(Ok(()), |error| Err(error.into()))
}

/// Sends a request, and applies its response's throttle time to the connection.
pub(super) async fn send_request<R: Request<Response: ThrottledResponse>>(
    connection: &mut Connection,
    request: &R,
    version: i16,
) -> Result<R::Response, ProtocolError> {
    let response = connection.send(request, version, Duration::ZERO).await?;
    connection.throttle(response.get_throttle_time_ms());
    Ok(response)
}

pub(super) struct Reply<T> {
    pub response: T,
    pub version: i16,
    pub endpoint: Endpoint,
    pub connection: ConnectionGuard,
}

/// Returns the first response that passes `check_response`. It tries the next endpoint when one fails or
/// takes longer than [`HEDGE_DELAY`], and the bootstrap servers only after every healthy broker has failed.
pub(super) async fn send_to_any_broker<R: Request<Response: ThrottledResponse>>(
    pool: &Arc<ConnectionPool>,
    request: &R,
    versions: RangeInclusive<i16>,
    check_response: impl Fn(&R::Response) -> Result<(), ProtocolError>,
) -> Result<Reply<R::Response>, ProtocolError> {
    let (versions, check_response) = (&versions, &check_response);
    let send = |endpoint: Endpoint| async move {
        let mut connection = pool.acquire_endpoint(&endpoint).await?;
        let version = connection.get_version::<R>(versions.clone())?;
        let response = send_request(&mut connection, request, version).await?;
        check_response(&response)?;
        Ok::<_, ProtocolError>(Reply {
            response,
            version,
            endpoint,
            connection,
        })
    };
    let mut errors = Vec::new();
    for endpoints in pool.list_endpoints() {
        let mut endpoints = endpoints.into_iter();
        let mut attempts = FuturesUnordered::new();
        loop {
            attempts.extend(endpoints.next().map(send));
            match tokio::time::timeout(HEDGE_DELAY, attempts.next()).await {
                Ok(Some(Ok(reply))) => {
                    if let Endpoint::Broker(id) = reply.endpoint {
                        pool.set_preferred_broker(id);
                    }
                    return Ok(reply);
                }
                Ok(Some(Err(error))) => errors.push(error),
                Ok(None) => break,
                Err(_) => {}
            }
        }
    }
    // An error from a broker that was reached says more than one from a broker that is down.
    let is_unreachable = |error: &_| {
        matches!(
            error,
            ProtocolError::Transport(_) | ProtocolError::Timeout(_)
        )
    };
    let error = errors.into_iter().min_by_key(is_unreachable);
    let error = error.unwrap_or(ResponseError::BrokerNotAvailable.into());
    if is_unreachable(&error) && pool.is_every_broker_down() {
        pool.get_log().log_all_brokers_down(&error);
    }
    Err(error)
}
