//! Applies responses and failed requests to the [`Planner`]'s cursors.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::ResponseError;

use super::cursor::{Cursor, Delivery, Outcome};
use super::messages::{FetchResult, PartitionRequest, PartitionResponse};
use super::planner::Planner;
use super::recovery::{PositionError, find_resume_offset};
use super::requests::SharedPlan;
use super::table::Phase;
use super::{CursorKey, Map};
use crate::kafka::protocol::cluster::{ConnectionRole, TopicMetadata};
use crate::kafka::protocol::error::ProtocolError;
use crate::vocabulary::partition::{Position, TopicPartition};

pub(super) type LogBounds = Vec<(TopicPartition, Range<i64>)>;

/// The cursor, if it still waits for the response to `request` on the shared connection.
fn get_waiting_cursor<'a>(
    planner: &'a mut Planner,
    broker: i32,
    key: CursorKey,
    request: &PartitionRequest,
) -> Option<&'a mut Cursor> {
    let (cursor, phase) = planner.get_table().get(key)?;
    let is_waiting = (phase == Phase::InFlight { broker } || phase == Phase::Joining { broker })
        && cursor.get_route() == Some(request.route)
        && cursor.get_position() == request.position;
    is_waiting.then_some(cursor)
}

pub(super) fn handle_shared_response(
    planner: &mut Planner,
    broker: i32,
    plan: &SharedPlan,
    result: &FetchResult,
    now: Instant,
) -> LogBounds {
    let responses = Map::from_iter(result.partitions.iter().map(|it| (&it.partition, it)));
    let mut bounds = Vec::new();
    for (&key, request) in plan.cursors.iter().zip(&plan.fetch.partitions) {
        if get_waiting_cursor(planner, broker, key, request).is_none() {
            continue;
        }
        match responses.get(&request.partition) {
            Some(response) => {
                bounds.extend(get_leader_bounds(broker, request, response));
                planner.apply_response(key, request, response, result.has_records, now);
            }
            None if result.is_throttled => planner.schedule(key, true, now),
            None => planner.apply_outcome(key, Outcome::Backoff, now),
        }
    }
    bounds
}

pub(super) fn handle_long_poll_response(
    planner: &mut Planner,
    broker: i32,
    result: &FetchResult,
    now: Instant,
) -> LogBounds {
    let state = planner.get_table().get_broker(broker);
    state.is_long_poll_outstanding = false;
    state.session.advance(result);
    let mut bounds = Vec::new();
    for response in &result.partitions {
        let session = &mut planner.get_table().get_broker(broker).session;
        let member = session.record_response(&response.partition, response.log_bounds.clone());
        let Some((request, cursors)) = member else {
            continue;
        };
        bounds.extend(get_leader_bounds(broker, &request, response));
        for key in cursors {
            planner.apply_response(key, &request, response, result.has_records, now);
        }
    }
    let state = planner.get_table().get_broker(broker);
    if !result.is_throttled && result.session_id != 0 && state.timing.start_bounds_report(now) {
        let confirmed = state.session.get_log_bounds(broker);
        bounds.extend(confirmed.filter(|(_, bounds)| bounds.start >= 0));
    }
    bounds
}

/// Takes the end of each partition's epoch, as in [`Cursor::apply_epoch_end`].
pub(super) fn handle_epoch_ends(
    planner: &mut Planner,
    broker: i32,
    plan: &SharedPlan,
    get_epoch_end: impl Fn(&TopicPartition) -> Result<Option<Position>, ResponseError>,
    now: Instant,
) {
    for (&key, request) in plan.cursors.iter().zip(&plan.fetch.partitions).rev() {
        if let Some(cursor) = get_waiting_cursor(planner, broker, key, request) {
            let outcome = match get_epoch_end(&request.partition) {
                Ok(epoch_end) => cursor.apply_epoch_end(epoch_end),
                Err(error) => cursor.classify_error(error),
            };
            planner.apply_outcome(key, outcome, now);
        }
    }
}

/// A request has failed as a whole, or its connection could not be opened.
pub(super) fn handle_request_error(
    planner: &mut Planner,
    broker: i32,
    role: ConnectionRole,
    error: &ProtocolError,
    now: Instant,
) {
    let keys = if role == ConnectionRole::LongPoll {
        let state = planner.get_table().get_broker(broker);
        state.is_long_poll_outstanding = false;
        if state.session.reset_after_error(error) {
            return;
        }
        Vec::from_iter(state.session.get_cursors().chain(state.joining.clone()))
    } else {
        planner.get_table().find_cursors(|_, phase| match phase {
            Phase::Queued { broker: id, .. } => id == broker && is_connection_error(error),
            Phase::InFlight { broker: id } | Phase::Joining { broker: id } => id == broker,
            _ => false,
        })
    };
    for key in keys {
        let Some((cursor, _)) = planner.get_table().get(key) else {
            continue;
        };
        let is_on_leader = cursor.get_route().is_some_and(|it| it.leader == broker);
        let outcome = match error {
            ProtocolError::Broker(error) => cursor.classify_error(*error),
            ProtocolError::InvalidResponse(_) => {
                cursor.apply_invalid_response(format!("fetch from broker {broker} failed: {error}"))
            }
            ProtocolError::UnsupportedVersion(_) if is_on_leader => {
                Outcome::Fail(format!("fetch from broker {broker} failed: {error}"))
            }
            _ => Outcome::Backoff,
        };
        planner.apply_outcome(key, outcome, now);
    }
}

/// Takes a log's start offset and its end with the metadata that named its leader, or `None` if the
/// requests failed.
pub(super) fn handle_position_check(
    planner: &mut Planner,
    key: CursorKey,
    log: Option<(Arc<TopicMetadata>, i64, Position)>,
    now: Instant,
) {
    let Some((cursor, Phase::CheckingPosition(error))) = planner.get_table().get(key) else {
        return;
    };
    let delivery = log.and_then(|(metadata, start, end)| {
        let error = match error {
            _ if cursor.is_recreated(&metadata) => PositionError::TopicRecreated,
            // The metadata that showed another topic id was stale.
            PositionError::TopicRecreated => return None,
            error => error,
        };
        // Another leader's log may diverge elsewhere, so the fetch is repeated there.
        if cursor.update_route(Some(&metadata)) && error != PositionError::TopicRecreated {
            return None;
        }
        Some(Delivery::OutOfRange {
            incarnation: metadata.incarnation,
            resume: find_resume_offset(cursor.get_position(), error, start, end)?,
        })
    });
    let outcome = match delivery {
        Some(delivery) => {
            planner.deliver(key, delivery);
            Outcome::Stop
        }
        None => Outcome::Backoff,
    };
    planner.apply_outcome(key, outcome, now);
}

/// Whether cursors that were not in the request are affected too.
fn is_connection_error(error: &ProtocolError) -> bool {
    !matches!(error, ProtocolError::InvalidResponse(_))
}

/// A follower's bounds may lag.
fn get_leader_bounds(
    broker: i32,
    request: &PartitionRequest,
    response: &PartitionResponse,
) -> Option<(TopicPartition, Range<i64>)> {
    let is_valid = broker == request.route.leader
        && response.error.is_none()
        && response.log_bounds.start >= 0;
    is_valid.then(|| (response.partition.clone(), response.log_bounds.clone()))
}
