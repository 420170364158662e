//! Finished records above the commit are not repeated, and no other record is ever skipped.

use highmark::testing::faults::CommitFault;
use highmark::testing::until;
use highmark::{Error, OutOfRange, Stop};
use tokio::time::sleep;

use crate::support::*;

/// Runs a member that finishes all but the chosen offsets, and returns the checkpoint that it leaves.
async fn leave_unfinished(rig: &Rig, chosen: fn(i64) -> bool) -> Vec<u8> {
    let gate = Gate::holding(move |_, offset| chosen(offset));
    let member = rig.start(rig.pool(&gate).concurrency(50_000));
    settle().await;
    assert!(member.stop().await.unwrap().committed);
    rig.faults.metadata(GROUP, TOPIC, 0).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_crash_behind_a_stuck_record_repeats_only_what_was_running() {
    let (rig, gate) = (
        Rig::filled(1, 1_000),
        Gate::holding(|_, offset| offset % 400 == 3),
    );
    let member = rig.start(rig.pool(&gate));
    settle().await;
    member.crash();
    assert_eq!(sorted(rig.finish().await), [3, 403, 803]);
}

#[tokio::test(start_paused = true)]
async fn a_change_of_the_checkpoint_alone_is_committed() {
    let (rig, gate) = (Rig::filled(1, 3), Gate::holding(|_, _| true));
    let member = rig.start(rig.pool(&gate));
    settle().await;
    gate.hold(|_, offset| offset == 0);
    sleep(secs(2)).await;
    member.crash();
    assert_eq!(rig.finish().await, [0]);
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_is_carried_by_an_owner_that_never_reaches_its_records() {
    let rig = Rig::filled(1, 2_000);
    leave_unfinished(&rig, |offset| offset < 500).await;
    rig.faults.fetch_size(5);
    let gate = Gate::holding(|_, offset| offset > 9);
    let member = rig.start(rig.pool(&gate).concurrency(5).buffer(40, 1 << 20));
    settle().await;
    member.stop().await.unwrap();
    assert_eq!(rig.committed(0), Some(10));
    assert_eq!(sorted(rig.finish().await), Vec::from_iter(10..500));
}

#[tokio::test(start_paused = true)]
async fn an_unfinished_record_that_has_vanished_does_not_pin_the_commit() {
    let rig = Rig::filled(1, 21);
    leave_unfinished(&rig, |offset| offset == 10).await;
    rig.faults.delete_below(TOPIC, 0, 15);
    rig.finish().await;
    assert_eq!(rig.committed(0), Some(21));
    assert_logged(&["t[0]", "10", "15"]);

    let rig = Rig::filled(1, 21);
    leave_unfinished(&rig, |offset| offset == 10 || offset == 20).await;
    rig.faults.compact(TOPIC, 0, 10);
    rig.faults.compact(TOPIC, 0, 20);
    assert_eq!(rig.finish().await, [0; 0]);
}

#[tokio::test(start_paused = true)]
async fn foreign_or_damaged_metadata_skips_nothing() {
    let good = leave_unfinished(&Rig::filled(1, 20), |offset| offset == 7).await;
    let mut samples = vec![b"kafka-streams:42".to_vec(), b"a\0b\xff\xfe".to_vec()];
    samples.extend((0..good.len()).map(|cut| good[..cut].to_vec()));
    samples.extend((0..good.len()).map(|at| {
        let mut changed = good.clone();
        changed[at] = if changed[at] == b'2' { b'3' } else { b'2' };
        changed
    }));
    for metadata in samples {
        let rig = Rig::filled(1, 20);
        rig.faults.plant(GROUP, TOPIC, 0, 7, &metadata);
        assert_eq!(sorted(rig.finish().await), Vec::from_iter(7..20));
        let warnings = logged(&["WARN", "t[0]"]).len();
        assert_eq!(warnings, usize::from(!metadata.is_empty()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_counts_only_where_it_was_written() {
    let checkpoint = leave_unfinished(&Rig::filled(1, 20), |offset| offset == 7).await;
    for (partition, offset, expected) in [(0, 7, 1), (0, 6, 14), (0, 8, 12), (1, 7, 13)] {
        let rig = Rig::new(2);
        rig.fill(partition, 20);
        rig.faults
            .plant(GROUP, TOPIC, partition, offset, &checkpoint);
        assert_eq!(rig.finish().await.len(), expected, "{partition}@{offset}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_that_reaches_past_the_log_is_dropped_whole() {
    let checkpoint = leave_unfinished(&Rig::filled(1, 1_000), |offset| offset == 4).await;
    let rig = Rig::filled(1, 20);
    rig.faults.plant(GROUP, TOPIC, 0, 4, &checkpoint);
    assert_eq!(sorted(rig.finish().await), Vec::from_iter(4..20));
    assert_eq!(rig.committed(0), Some(20));
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_that_does_not_fit_is_trimmed_from_the_top() {
    let rig = Rig::filled(1, 30_000);
    let unfinished = |offset: i64| offset == 0 || (offset * offset / 7) % 2 == 1;
    let checkpoint = leave_unfinished(&rig, unfinished).await;
    assert!(
        (1_000..=4_096).contains(&checkpoint.len()),
        "{}",
        checkpoint.len()
    );
    let replayed = sorted(rig.finish().await);
    let first_repeat = replayed.iter().find(|&&offset| !unfinished(offset));
    let first_repeat = *first_repeat.unwrap();
    assert!(first_repeat > 1_000, "{first_repeat}");
    let expected = (0..30_000).filter(|&offset| unfinished(offset) || offset >= first_repeat);
    assert_eq!(replayed, Vec::from_iter(expected));
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_refuses_the_checkpoint_still_gets_the_offset() {
    for limit in [0, 29, 47] {
        let rig = Rig::filled(1, 600);
        rig.faults.metadata_limit(limit);
        leave_unfinished(&rig, |offset| offset > 4 && offset * offset % 7 == 4).await;
        assert_eq!(rig.committed(0), Some(5));
        assert!(rig.finish().await.contains(&5));
    }
}

#[tokio::test(start_paused = true)]
async fn new_records_at_the_offsets_of_a_truncated_log_all_run() {
    for (cut, added) in [(90, 5), (90, 30), (105, 20)] {
        let rig = Rig::filled(1, 111);
        leave_unfinished(&rig, |offset| (100..102).contains(&offset)).await;
        rig.faults.truncate(TOPIC, 0, cut);
        rig.fill(0, added as usize);
        let replayed = rig.finish().await;
        let mut new = cut..cut + added;
        assert!(new.all(|offset| replayed.contains(&offset)), "{replayed:?}");
        assert!(replayed.iter().all(|&offset| offset >= 90), "{replayed:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn truncation_is_noticed_after_a_commit_that_lies_beyond_a_gap() {
    let rig = Rig::filled(1, 10);
    rig.faults.gap(TOPIC, 0, 1);
    rig.finish().await;
    rig.faults.truncate(TOPIC, 0, 5);
    rig.fill(0, 10);
    assert_eq!(sorted(rig.finish().await), Vec::from_iter(5..15));
}

#[tokio::test(start_paused = true)]
async fn a_log_that_is_truncated_under_a_running_pool_loses_no_record_that_remains() {
    let (rig, gate) = (Rig::filled(1, 20), Gate::holding(|_, offset| offset == 3));
    let member = rig.start(rig.pool(&gate));
    settle().await;
    rig.faults.truncate(TOPIC, 0, 10);
    rig.fill(0, 15);
    settle().await;
    assert_eq!(rig.committed(0), Some(3));
    gate.open();
    until(|| member.status().buffered_records == 0).await;
    member.caught_up().await;
    let succeeded = rig.succeeded();
    for (offset, times) in [(3, 1), (10, 2), (19, 2), (24, 1)] {
        assert_eq!(succeeded.iter().filter(|&&it| it == offset).count(), times);
    }
}

#[tokio::test(start_paused = true)]
async fn a_marker_from_a_later_leader_is_not_taken_for_a_truncation() {
    let rig = Rig::filled(1, 3);
    // An election that loses nothing, and then the end of a transaction.
    rig.faults.truncate(TOPIC, 0, 3);
    rig.faults.gap(TOPIC, 0, 1);
    rig.finish().await;
    assert_eq!(rig.committed(0), Some(4));
    rig.fill(0, 1);
    let builder = rig.pool(&Gate::new());
    let member = rig.start(builder.on_out_of_range(OutOfRange::Stop));
    settle().await;
    member.stop().await.unwrap();
    rig.assert_each_succeeded_once();
}

/// A topic of 20 records, which has been given the last commit of the earlier topic of its name.
async fn recreated_before_a_last_commit() -> Rig {
    let (rig, gate) = (Rig::filled(1, 20), Gate::holding(|_, offset| offset == 19));
    let member = rig.start(rig.pool(&gate));
    settle().await;
    member.control().shutdown();
    rig.faults.delete_topic(TOPIC);
    rig.cluster.create_topic(TOPIC, 1);
    rig.fill(0, 20);
    gate.open();
    member.stopped().await.unwrap();
    assert_eq!(rig.committed(0), Some(20));
    rig
}

#[tokio::test(start_paused = true)]
async fn a_commit_for_an_earlier_topic_of_the_name_skips_nothing() {
    let rig = recreated_before_a_last_commit().await;
    assert_eq!(sorted(rig.finish().await), Vec::from_iter(0..20));
    assert_logged(&["ERROR", "t[0]", "recreated"]);
    assert_eq!(rig.finish().await, [0; 0]);

    let rig = recreated_before_a_last_commit().await;
    let backfill = rig.pool(&Gate::taking(secs(1))).concurrency(1);
    let report = rig.start(backfill.stop_at(Stop::End)).stopped().await;
    assert_eq!(report.unwrap().finished, 20);
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_stops_at_a_commit_for_an_earlier_topic_goes_on_after_a_reset() {
    let rig = recreated_before_a_last_commit().await;
    for _ in 0..2 {
        let pool = rig.pool(&Gate::new()).on_out_of_range(OutOfRange::Stop);
        let error = rig.start(pool).stopped().await.unwrap_err();
        assert!(matches!(
            error,
            Error::OutOfRange {
                offset: 20,
                resume: 0,
                ..
            }
        ));
    }
    // A tool may leave the metadata as it finds it.
    let metadata = rig.faults.metadata(GROUP, TOPIC, 0).unwrap();
    rig.faults.plant(GROUP, TOPIC, 0, 15, &metadata);
    assert_eq!(sorted(rig.finish().await), Vec::from_iter(15..20));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_repeated_below_a_cut_while_the_broker_holds_the_old_checkpoint() {
    for runs_at_the_cut in [true, false] {
        let (rig, gate) = (Rig::filled(1, 20), Gate::holding(|_, offset| offset == 3));
        leave_unfinished(&rig, |offset| offset == 3).await;
        let early = runs_at_the_cut.then(|| rig.start(rig.pool(&gate)));
        settle().await;
        let earlier = rig.started().len();
        rig.faults.fail_commits(usize::MAX, CommitFault::Retry);
        rig.faults.truncate(TOPIC, 0, 10);
        let member = early.unwrap_or_else(|| rig.start(rig.pool(&gate)));
        settle().await;
        assert_eq!(rig.started().len(), earlier);

        rig.faults.fail_commits(0, CommitFault::Retry);
        gate.open();
        member.caught_up().await;
        let repeated = rig.started().split_off(earlier);
        assert_eq!(sorted(repeated), Vec::from_iter(3..10));
    }
}
