//! What the planner requests, without I/O.

use std::collections::VecDeque;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;

use super::fixture::{LEADER, LEADER_EPOCH, PlannerFixture};
use crate::kafka::protocol::fetcher::cursor::Delivery;
use crate::kafka::protocol::fetcher::responses::handle_position_check;
use crate::vocabulary::partition::Position;

const MIB: usize = 1 << 20;
const FOLLOWER: i32 = 2;

fn build_position(offset: i64, leader_epoch: i32) -> Position {
    Position {
        offset,
        leader_epoch,
    }
}

fn advance_clock(fixture: &mut PlannerFixture, duration: Duration) {
    fixture.now += duration;
    fixture.planner.handle_timeout(fixture.now);
}

#[test]
fn backlog_of_any_shape_is_fetched_once_within_the_buffer() {
    const BUFFER_BYTES: usize = 3 * MIB;
    let mut random = fastrand::Rng::with_seed(1);
    // Partitions, batches in each, and the range of batch sizes.
    for (partition_count, batch_count, sizes) in [
        (1, 4_000, 100..=3_000),
        (1, 30, 200_000..=600_000),
        (2, 2, 5 * MIB..=5 * MIB),
        (8, 30, 60_000..=100_000),
        (30, 40, 100..=40_000),
        (300, 4, 15_000..=16_000),
        (300, 100, 200..=300),
    ] {
        let mut build_log =
            |_| Vec::from_iter((0..batch_count).map(|_| random.usize(sizes.clone())));
        let logs = Vec::from_iter((0..partition_count).map(&mut build_log));
        let total_bytes: usize = logs.iter().flatten().sum();
        let mut fixture = PlannerFixture::new(BUFFER_BYTES, logs);
        for partition in 0..partition_count {
            fixture.open_cursor(partition, Position::at(0));
        }
        let (mut unread, mut read_bytes, mut request_count) = (VecDeque::new(), 0, 0);
        while read_bytes < total_bytes {
            while fixture.fetch_shared(LEADER, |_| {}).is_some() {
                request_count += 1;
                unread.extend(fixture.take_delivered_bytes());
                let used_bytes = fixture.planner.get_usage().get_used_bytes();
                assert!(used_bytes <= BUFFER_BYTES + sizes.end(), "{sizes:?}");
            }
            assert!(!unread.is_empty(), "{sizes:?}: nothing is fetched");
            for (key, bytes) in unread.drain(..unread.len().div_ceil(4)) {
                fixture.planner.release_bytes(key, bytes, fixture.now);
                read_bytes += bytes;
            }
        }
        let ratio = fixture.fetched_bytes as f64 / total_bytes as f64;
        assert_eq!(read_bytes, total_bytes);
        assert!(ratio < 1.2, "{sizes:?}: {ratio}");
        let mean_bytes = total_bytes / request_count;
        assert!(
            mean_bytes > 64 << 10,
            "{sizes:?}: {mean_bytes} bytes in a request"
        );
    }
}

#[test]
fn full_backlog_leaves_a_reserve_for_caught_up_cursors_and_is_evicted_after_a_second() {
    let mut logs = vec![vec![50_000; 10]; 40];
    logs[0].clear();
    let mut fixture = PlannerFixture::new(MIB, logs);
    let keys = Vec::from_iter((0..40).map(|index| fixture.open_cursor(index, Position::at(0))));
    while fixture.fetch_shared(LEADER, |_| {}).is_some() {}
    let admitted = fixture.take_delivered_bytes();
    assert!((15..20).contains(&admitted.len()), "{admitted:?}");

    fixture.logs[0].push(100);
    let plan = fixture.plan_long_poll().expect("the reserve is free");
    fixture.answer_long_poll(&plan);
    assert_eq!(fixture.take_delivered_bytes()[&keys[0]], 100);

    for (elapsed_ms, is_expected) in [(0, false), (700, false), (300, true)] {
        advance_clock(&mut fixture, Duration::from_millis(elapsed_ms));
        let eviction_bytes = fixture.planner.take_output().eviction_bytes;
        assert_eq!(eviction_bytes > 0, is_expected);
    }
    for &key in admitted.keys() {
        fixture.planner.evict(key, Position::at(0), fixture.now);
    }
    while fixture.fetch_shared(LEADER, |_| {}).is_some() {}
    let next = fixture.take_delivered_bytes();
    assert!(!next.is_empty() && next.keys().all(|key| !admitted.contains_key(key)));
}

#[test]
fn long_poll_lists_only_changes_and_confirms_the_bounds_of_omitted_partitions() {
    let mut fixture = PlannerFixture::new(MIB, vec![vec![]; 3]);
    let keys = [0, 1, 2].map(|partition| fixture.open_cursor(partition, Position::at(0)));
    fixture.fetch_shared(LEADER, |_| {});
    let full = fixture.plan_long_poll().unwrap();
    assert_eq!((full.session.epoch, full.partitions.len()), (0, 3));
    fixture.logs[1].push(100);
    fixture.answer_long_poll(&full);
    fixture.planner.close(keys[2]);

    advance_clock(&mut fixture, Duration::from_secs(5));
    let mut next = fixture.plan_long_poll().unwrap();
    assert_eq!((next.session.id, next.session.epoch), (7, 1));
    assert_eq!(next.max_wait, Duration::from_secs(2));
    assert_eq!((next.partitions.len(), next.forgotten.len()), (1, 1));
    assert_eq!(next.partitions[0].position.offset, 1);
    next.partitions.clear();
    let mut bounds = fixture.answer_long_poll(&next);
    bounds.sort_by_key(|(partition, _)| partition.partition);
    let bounds = Vec::from_iter(bounds.into_iter().map(|(_, range)| range));
    assert_eq!(bounds, [0..0, 0..1]);
}

#[test]
fn second_cursor_is_polled_on_the_shared_connection_and_then_shares_the_long_poll() {
    let mut fixture = PlannerFixture::new(MIB, vec![vec![]]);
    let first = fixture.open_cursor(0, Position::at(0));
    fixture.fetch_shared(LEADER, |_| {});
    let outstanding = fixture.plan_long_poll().unwrap();
    let second = fixture.open_cursor(0, Position::at(0));
    fixture.fetch_shared(LEADER, |_| {});
    advance_clock(&mut fixture, Duration::from_secs(1));
    let short_poll = fixture.fetch_shared(LEADER, |_| {}).unwrap();
    assert_eq!(short_poll.max_wait, Duration::from_millis(50));

    fixture.answer_long_poll(&outstanding);
    let mut plan = fixture.plan_long_poll().unwrap();
    assert!(fixture.plan_shared(LEADER).is_none());
    fixture.logs[0].push(100);
    plan.partitions = outstanding.partitions;
    fixture.answer_long_poll(&plan);
    let delivered = Vec::from_iter(fixture.take_delivered_bytes());
    assert_eq!(delivered, [(first, 100), (second, 100)]);
}

fn redirect_to_follower(data: &mut PartitionData) {
    data.preferred_read_replica = FOLLOWER.into();
    data.records = None;
}

#[test]
fn error_from_a_follower_returns_the_cursor_to_the_leader_without_the_rack() {
    let mut fixture = PlannerFixture::new(MIB, vec![vec![100]]);
    let key = fixture.open_cursor(0, Position::at(0));
    assert!(
        fixture
            .fetch_shared(LEADER, redirect_to_follower)
            .unwrap()
            .has_rack
    );
    let code = ResponseError::OffsetOutOfRange.code();
    let request = fixture.fetch_shared(FOLLOWER, |data| data.error_code = code);
    assert!(request.is_some());
    assert!(
        fixture
            .planner
            .get_table()
            .take_position_checks()
            .is_empty()
    );
    assert!(fixture.plan_shared(LEADER).is_none(), "it must back off");

    advance_clock(&mut fixture, Duration::from_millis(100));
    assert!(!fixture.fetch_shared(LEADER, |_| {}).unwrap().has_rack);
    assert_eq!(fixture.take_delivered_bytes()[&key], 100);
}

#[test]
fn preferred_replica_expires() {
    let mut fixture = PlannerFixture::new(MIB, vec![vec![]]);
    fixture.open_cursor(0, Position::at(0));
    fixture.fetch_shared(LEADER, redirect_to_follower);
    advance_clock(&mut fixture, Duration::from_secs(299));
    assert!(fixture.plan_shared(LEADER).is_none());
    advance_clock(&mut fixture, Duration::from_secs(1));
    assert!(fixture.plan_shared(LEADER).unwrap().fetch.has_rack);
}

fn diverge_at(end_offset: i64) -> impl Fn(&mut PartitionData) {
    move |data| {
        data.diverging_epoch.epoch = 2;
        data.diverging_epoch.end_offset = end_offset;
        data.records = None;
    }
}

#[test]
fn divergence_at_the_position_is_no_truncation() {
    let mut fixture = PlannerFixture::new(MIB, vec![vec![100; 20]]);
    fixture.open_cursor(0, build_position(10, 3));
    fixture.fetch_shared(LEADER, diverge_at(10));
    let request = fixture.fetch_shared(LEADER, |_| {}).unwrap();
    assert_eq!(request.partitions[0].position, build_position(10, 2));
}

#[test]
fn truncation_is_reported_after_the_buffered_batches_have_been_read() {
    let mut fixture = PlannerFixture::new(MIB, vec![vec![1_000; 100]]);
    let key = fixture.open_cursor(0, Position::at(0));
    fixture.fetch_shared(LEADER, |_| {});
    let buffered_bytes = fixture.take_delivered_bytes()[&key];
    fixture.fetch_shared(LEADER, diverge_at(4)).unwrap();
    let (planner, now) = (&mut fixture.planner, fixture.now);
    assert!(planner.get_table().take_position_checks().is_empty());

    planner.release_bytes(key, buffered_bytes, now);
    assert_eq!(planner.get_table().take_position_checks().len(), 1);
    let log = (fixture.metadata, 0, build_position(100, LEADER_EPOCH));
    handle_position_check(planner, key, Some(log), now);
    let deliveries = planner.take_output().deliveries;
    assert!(matches!(
        deliveries[..],
        [(_, Delivery::OutOfRange { resume: 4, .. })]
    ));
}

#[test]
fn batches_that_continue_from_a_stale_high_watermark_raise_it() {
    let mut fixture = PlannerFixture::new(MIB, vec![vec![100; 5]]);
    fixture.open_cursor(0, Position::at(0));
    fixture.fetch_shared(LEADER, |data| data.high_watermark = 3);
    let deliveries = fixture.planner.take_output().deliveries;
    assert!(matches!(&deliveries[0].1, Delivery::Batches(it) if it.high_watermark == 5));
}
