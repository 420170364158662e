//! Builds the next request of each connection from the [`Planner`]'s cursors.

use std::time::{Duration, Instant};

use super::messages::{
    FIRST_VERSION_WITH_DIVERGENCE, FetchPlan, PartitionRequest, SessionHeader, select_version,
};
use super::planner::Planner;
use super::table::Phase;
use super::{CursorKey, Set};
use crate::kafka::protocol::cluster::ConnectionRole;

/// The least size of a response, so that a nearly full buffer is not filled in tiny parts.
const MIN_RESPONSE_BYTES: usize = 64 << 10;

/// A request for the shared connection.
pub(super) struct SharedPlan {
    pub fetch: FetchPlan,
    /// The cursor of each of `fetch.partitions`.
    pub cursors: Vec<CursorKey>,
    /// Whether to send OffsetForLeaderEpoch for the partitions instead of a fetch.
    pub is_validation: bool,
}

fn is_isolated(planner: &mut Planner, key: CursorKey) -> bool {
    let entry = planner.get_table().get(key);
    entry.is_some_and(|(cursor, _)| cursor.is_isolated())
}

fn get_response_bytes(planner: &Planner, free_bytes: usize) -> usize {
    (free_bytes.max(MIN_RESPONSE_BYTES)).min(planner.get_settings().max_response_bytes)
}

pub(super) fn has_request(planner: &mut Planner, broker: i32, role: ConnectionRole) -> bool {
    let (can_admit, can_poll) = (
        planner.get_usage().can_admit(),
        planner.get_usage().can_poll(),
    );
    let state = planner.get_table().get_broker(broker);
    if role == ConnectionRole::LongPoll {
        can_poll && state.needs_long_poll()
    } else {
        (can_admit && !state.queue.is_empty()) || (can_poll && state.needs_short_poll())
    }
}

/// Takes cursors from the front of a broker's queue, as far as one response holds their data.
fn admit_cursors(planner: &mut Planner, broker: i32) -> Vec<(CursorKey, PartitionRequest)> {
    let waiting_broker_count = (planner.get_table().get_brokers())
        .filter(|(_, state)| !state.queue.is_empty())
        .count();
    let free_bytes = planner.get_usage().get_free_backlog_bytes();
    let response_bytes = get_response_bytes(planner, free_bytes / waiting_broker_count.max(1));
    let (mut admitted, mut partitions) = (Vec::new(), Set::default());
    let (mut next_sequence, mut total_bytes) = (i64::MIN, 0);
    while free_bytes > 0
        && let queue = &planner.get_table().get_broker(broker).queue
        && let Some((&sequence, &key)) = queue.range(next_sequence..).next()
    {
        next_sequence = sequence + 1;
        let Some(request) = planner.build_request(key, response_bytes) else {
            continue;
        };
        let is_alone = is_isolated(planner, key);
        if !admitted.is_empty() && (is_alone || total_bytes + request.max_bytes > response_bytes) {
            break;
        }
        if partitions.insert(request.partition.clone()) {
            total_bytes += request.max_bytes;
            planner
                .get_table()
                .set_phase(key, Phase::InFlight { broker });
            admitted.push((key, request));
        }
        if is_alone {
            break;
        }
    }
    admitted
}

pub(super) fn plan_shared_request(
    planner: &mut Planner,
    broker: i32,
    max_version: i16,
    now: Instant,
) -> Option<SharedPlan> {
    let max_wait = planner.get_settings().max_wait;
    let mut requests = admit_cursors(planner, broker);
    let has_backlog = !requests.is_empty();
    let mut max_bytes: usize = requests.iter().map(|(_, request)| request.max_bytes).sum();
    if has_backlog {
        planner.record_admission();
        let timing = &mut planner.get_table().get_broker(broker).timing;
        timing.record_backlog_request(now);
    }
    let free_bytes = planner.get_usage().get_free_bytes();
    let is_alone = requests
        .first()
        .is_some_and(|(key, _)| is_isolated(planner, *key));
    let state = planner.get_table().get_broker(broker);
    if free_bytes > 0
        && !is_alone
        && state.needs_short_poll()
        && (!has_backlog || state.timing.start_short_poll(now))
    {
        let mut joining = Vec::from_iter(state.joining.iter().copied());
        // A request holds a partition once, so its cursors have to take turns.
        fastrand::shuffle(&mut joining);
        let response_bytes = get_response_bytes(planner, free_bytes);
        let mut partitions = Set::from_iter(requests.iter().map(|it| it.1.partition.clone()));
        let polls = (joining.into_iter())
            .filter_map(|key| Some((key, planner.build_request(key, response_bytes)?)))
            .filter(|(_, request)| partitions.insert(request.partition.clone()));
        requests.extend(polls);
        max_bytes = max_bytes.max(response_bytes);
    }
    let has_topic_ids = requests.iter().all(|it| !it.1.route.topic_id.is_nil());
    let version = select_version(max_version, has_topic_ids);
    let mut needs_validation = |key| {
        planner
            .get_table()
            .get(key)
            .is_some_and(|it| it.0.needs_validation())
    };
    let is_validation = version < FIRST_VERSION_WITH_DIVERGENCE
        && requests.iter().any(|(key, _)| needs_validation(*key));
    if is_validation {
        let (unvalidated, others): (Vec<_>, Vec<_>) =
            (requests.into_iter()).partition(|(key, _)| needs_validation(*key));
        requests = unvalidated;
        for (key, _) in others.into_iter().rev() {
            planner.schedule(key, true, now);
        }
    }
    if requests.is_empty() {
        return None;
    }
    let (cursors, partitions) = requests.into_iter().unzip();
    let timing = &planner.get_table().get_broker(broker).timing;
    let fetch = FetchPlan {
        version,
        session: SessionHeader::SESSIONLESS,
        partitions,
        forgotten: Vec::new(),
        max_bytes,
        max_wait: if has_backlog {
            Duration::ZERO
        } else {
            timing.get_short_poll_wait(max_wait, now)
        },
        has_rack: !timing.is_rack_suspended(now),
    };
    Some(SharedPlan {
        fetch,
        cursors,
        is_validation,
    })
}

pub(super) fn plan_long_poll(
    planner: &mut Planner,
    broker: i32,
    max_version: i16,
    now: Instant,
) -> Option<FetchPlan> {
    if !has_request(planner, broker, ConnectionRole::LongPoll) {
        return None;
    }
    let max_wait = planner.get_settings().max_wait;
    let max_bytes = get_response_bytes(planner, planner.get_usage().get_free_bytes());
    for key in planner.get_table().get_broker(broker).joining.clone() {
        if let Some(request) = planner.build_request(key, usize::MAX)
            && planner
                .get_table()
                .get_broker(broker)
                .session
                .add_cursor(key, request)
        {
            planner
                .get_table()
                .set_phase(key, Phase::LongPolling { broker });
        }
    }
    let state = planner.get_table().get_broker(broker);
    state.is_long_poll_outstanding = true;
    if state.needs_short_poll() {
        state.signals.shared.notify_one();
    }
    let request = state.session.build_request(max_version);
    Some(FetchPlan {
        version: request.version,
        session: request.header,
        partitions: request.partitions,
        forgotten: request.forgotten,
        max_bytes,
        max_wait: state.timing.get_long_poll_wait(max_wait, now),
        has_rack: !state.timing.is_rack_suspended(now),
    })
}
