//! Each record of a batch has its own outcome, and order holds through failures.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use highmark::{Batch, DeadLetters, Failure, Mode, Retry};
use tokio::time::sleep;

use crate::batches::{Tally, of};
use crate::support::*;

/// Fails the record at `offset` alone, as a handler that goes through its batch does.
fn fail_one(
    offset: i64,
    failure: fn(u32) -> Option<Failure>,
) -> impl Fn(&Batch<String>) -> Result<(), Failure> {
    move |batch| {
        for record in batch.iter().filter(|record| record.offset() == offset) {
            failure(record.attempt())
                .into_iter()
                .for_each(|it| batch.fail(record, it));
        }
        Ok(())
    }
}

/// Fails every batch that holds the record at `offset`, as a bulk call does.
fn fail_all(
    offset: i64,
    failure: fn() -> Failure,
) -> impl Fn(&Batch<String>) -> Result<(), Failure> {
    move |batch| match batch.iter().any(|record| record.offset() == offset) {
        true => Err(failure()),
        false => Ok(()),
    }
}

fn dead_lettered(rig: &Rig) -> Vec<i64> {
    sorted(offsets(&rig.group.dead_lettered()))
}

#[tokio::test(start_paused = true)]
async fn one_bad_record_is_dead_lettered_alone_in_every_mode() {
    for mode in MODES {
        let rig = Rig::new(1);
        rig.send_keys(0, "abcdefghdj");
        let tally = Tally::judging(of(100), fail_one(3, |_| Some(Failure::retry("bad"))));
        rig.start(tally.pool(&rig, mode).dead_letter(DLQ))
            .caught_up()
            .await;
        assert_eq!(dead_lettered(&rig), [3], "{mode:?}");
        assert_eq!(sorted(rig.succeeded()), [0, 1, 2, 4, 5, 6, 7, 8, 9]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_records_behind_a_failed_one_run_again_after_it_and_use_no_attempt() {
    let expected = [
        (Mode::KeyOrdered, vec![1, 3]),
        (Mode::PartitionOrdered, vec![1, 2, 3]),
        (Mode::SharedPool, vec![1]),
    ];
    for (mode, again) in expected {
        let rig = Rig::new(1);
        rig.send_keys(0, "aaba");
        let once = |attempt| (attempt == 1).then(|| Failure::retry("once"));
        let tally = Tally::judging(of(100), fail_one(1, once));
        rig.start(tally.pool(&rig, mode)).caught_up().await;
        assert_eq!(tally.calls()[1..].concat(), again, "{mode:?}");
        assert_eq!(offsets(&rig.group.retried()), [1]);
        rig.assert_each_succeeded_once();
    }
}

#[tokio::test(start_paused = true)]
async fn a_skipped_record_does_not_stop_its_key() {
    let rig = Rig::new(1);
    rig.send_keys(0, "aaa");
    let tally = Tally::judging(of(100), fail_one(1, |_| Some(Failure::skip("stale"))));
    rig.start(tally.pool(&rig, Mode::KeyOrdered))
        .caught_up()
        .await;
    assert_eq!(
        (tally.sizes(), offsets(&rig.group.skipped())),
        (vec![3], vec![1])
    );
}

#[tokio::test(start_paused = true)]
async fn a_value_that_cannot_be_decoded_is_left_out_of_its_batch() {
    let (rig, tally) = (Rig::filled(1, 2), Tally::new(of(100)));
    rig.cluster.send(TOPIC, b"\xff");
    rig.fill(0, 2);
    rig.start(tally.pool(&rig, Mode::PartitionOrdered).dead_letter(DLQ))
        .caught_up()
        .await;
    assert_eq!(
        (tally.calls().concat(), dead_lettered(&rig)),
        (vec![0, 1, 3, 4], vec![2])
    );
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_keeps_failing_is_split_until_the_culprit_is_alone() {
    let failures: [fn() -> Failure; 3] = [
        || Failure::retry("bad"),
        || Failure::dead_letter("bad"),
        || panic!("bad"),
    ];
    for (mode, failure) in MODES
        .into_iter()
        .flat_map(|mode| failures.map(|it| (mode, it)))
    {
        let rig = Rig::new(1);
        rig.send_keys(0, &"abcdefgh".repeat(8));
        let tally = Tally::judging(of(64), fail_all(21, failure));
        let builder = tally.pool(&rig, mode).retry(Retry::new().attempts(5));
        rig.start(builder.dead_letter(DLQ)).caught_up().await;
        assert_eq!(dead_lettered(&rig), [21], "{mode:?}");
        assert_eq!(rig.succeeded().len(), 63);
        assert!(tally.sizes().len() < 40, "{mode:?}: {:?}", tally.sizes());
        if matches!(mode, Mode::KeyOrdered | Mode::PartitionOrdered) {
            assert!(
                rig.succeeded()
                    .iter()
                    .filter(|&offset| offset % 8 == 5)
                    .is_sorted()
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn without_splitting_a_batch_shares_the_fate_of_its_culprit() {
    let rig = Rig::filled(1, 8);
    let tally = Tally::judging(of(4).split(false), fail_all(1, || Failure::retry("bad")));
    let builder = tally.pool(&rig, Mode::SharedPool).dead_letter(DLQ);
    rig.start(builder.retry(Retry::new().attempts(3)))
        .caught_up()
        .await;
    assert_eq!(
        (dead_lettered(&rig), tally.sizes()),
        (vec![0, 1, 2, 3], vec![4; 4])
    );
}

#[tokio::test(start_paused = true)]
async fn older_records_do_not_finish_while_the_newest_of_their_key_fails() {
    let rig = Rig::new(1);
    rig.send_keys(0, "aab");
    let failing = fail_one(1, |_| Some(Failure::retry("down")));
    let tally = Tally::judging(of(100).newest_per_key(), failing);
    let member = rig.start(tally.pool(&rig, Mode::KeyOrdered));
    settle().await;
    assert_eq!((rig.committed(0), rig.succeeded()), (Some(0), vec![2]));
    member.stop().await.unwrap();
    assert_eq!(rig.finish().await, [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_fails_the_whole_batch_and_finishes_none_of_it() {
    let (rig, mut tally) = (Rig::filled(1, 8), Tally::new(of(8)));
    tally.per_record = secs(1);
    let member = rig.start(tally.pool(&rig, Mode::KeyOrdered).timeout(secs(3)));
    sleep(millis(3_010)).await;
    assert_eq!(member.status().finished, 0);
    member.caught_up().await;
    rig.assert_each_succeeded_once();
}

#[tokio::test(start_paused = true)]
async fn an_outage_opens_the_breaker_makes_no_dead_letter_and_batches_fill_again_after_it() {
    let rig = Rig::filled(2, 3_000);
    let down = Arc::new(AtomicBool::new(true));
    let is_down = down.clone();
    let tally = Tally::judging(of(50), move |_| match is_down.load(SeqCst) {
        true => Err(Failure::retry("down")),
        false => Ok(()),
    });
    let builder = tally.pool(&rig, Mode::KeyOrdered).concurrency(4);
    let member = rig.start(builder.dead_letter(DLQ));
    sleep(secs(60)).await;
    assert!(member.status().topics[0].breaker_open);
    let calls = tally.sizes().len();
    assert!(calls < 240, "{calls}");
    down.store(false, SeqCst);
    member.caught_up().await;
    rig.assert_each_succeeded_once();
    assert!(
        tally.sizes().len() - calls < 400,
        "{:?}",
        &tally.sizes()[calls..]
    );
}

/// Dead-letters every tenth record, and fails the record at `retried_offset` once.
fn reject_every_tenth(retried_offset: i64) -> Tally {
    Tally::judging(of(100), move |batch| {
        for record in batch {
            if record.offset() % 10 == 5 {
                batch.fail(record, Failure::dead_letter("bad"));
            } else if record.offset() == retried_offset && record.attempt() == 1 {
                batch.fail(record, Failure::retry_after(secs(20), "busy"));
            }
        }
        Ok(())
    })
}

#[tokio::test(start_paused = true)]
async fn the_records_behind_a_dead_letter_keep_their_results() {
    for mode in MODES {
        let (rig, tally) = (Rig::new(1), reject_every_tenth(-1));
        rig.send_keys(0, &"a".repeat(300));
        let member = rig.start(tally.pool(&rig, mode).dead_letter(DLQ));
        member.caught_up().await;
        assert_eq!(tally.calls().concat(), Vec::from_iter(0..300), "{mode:?}");
        let report = member.stop().await.unwrap();
        assert_eq!((report.finished, report.dead_lettered), (300, 30));
    }
}

#[tokio::test(start_paused = true)]
async fn the_records_behind_a_dead_letter_are_committed_only_after_it_and_a_drain_waits_for_that() {
    let (rig, tally) = (Rig::filled(1, 20), reject_every_tenth(-1));
    rig.faults.delay_writes(DLQ, secs(8));
    let member = rig.start(tally.pool(&rig, Mode::PartitionOrdered).dead_letter(DLQ));
    settle().await;
    assert_eq!((member.status().finished, rig.committed(0)), (5, Some(5)));
    assert_eq!(member.stop().await.unwrap().finished, 20);
    assert_eq!(rig.committed(0), Some(20));
}

#[tokio::test(start_paused = true)]
async fn a_retry_behind_a_dead_letter_keeps_its_delay_and_stops_its_run() {
    let (rig, tally) = (Rig::filled(1, 10), reject_every_tenth(7));
    let member = rig.start(tally.pool(&rig, Mode::PartitionOrdered).dead_letter(DLQ));
    sleep(secs(19)).await;
    assert_eq!((member.status().finished, tally.sizes()), (7, vec![10]));
    member.caught_up().await;
    assert_eq!(tally.calls()[1..], [[7, 8, 9]]);
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_that_holds_its_key_or_has_no_destination_stops_its_run() {
    for has_destination in [true, false] {
        let (rig, tally) = (Rig::filled(1, 10), reject_every_tenth(-1));
        let builder = tally.pool(&rig, Mode::PartitionOrdered);
        let _member = rig.start(match has_destination {
            true => builder.dead_letter(DeadLetters::topic(DLQ).hold_key()),
            false => builder,
        });
        settle().await;
        assert_eq!(
            (rig.succeeded(), rig.committed(0)),
            (vec![0, 1, 2, 3, 4], Some(5))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_records_behind_a_dead_letter_run_again_if_the_handler_left_its_loop_there() {
    let rig = Rig::filled(1, 6);
    let tally = Tally::judging(of(100), |batch| {
        for record in batch {
            if record.offset() == 2 {
                batch.fail(record, Failure::dead_letter("bad"));
                break;
            }
        }
        Ok(())
    });
    let member = rig.start(tally.pool(&rig, Mode::PartitionOrdered).dead_letter(DLQ));
    member.caught_up().await;
    assert_eq!(tally.calls()[1..], [[3, 4, 5]]);
}
