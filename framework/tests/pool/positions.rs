//! Where a pool starts and stops, and rewinding it.

use std::time::{Duration, SystemTime};

use highmark::testing::{Message, until};
use highmark::{Builder, ControlError, Error, Report, Scope, Start, Stop};
use tokio::time::{Instant, sleep};

use crate::support::{GROUP, Gate, PROTOCOLS, Rig, TOPIC, millis, secs, settle, sorted};

fn at(second: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(second)
}

/// Partition 0 has a record at each of these seconds, and partition 1 is empty.
fn timed(seconds: impl IntoIterator<Item = i64>) -> Rig {
    let rig = Rig::new(2);
    for second in seconds {
        let message = Message::new("v").partition(0).timestamp(second * 1_000);
        rig.cluster.send(TOPIC, message);
    }
    rig
}

async fn run(rig: &Rig, builder: Builder) -> Result<Report, Error> {
    rig.start(builder).stopped().await
}

fn from(rig: &Rig, start: Start) -> Builder {
    Gate::new().pool(rig.kafka().start_at(start))
}

#[tokio::test(start_paused = true)]
async fn a_start_applies_once_and_a_later_run_goes_on_from_the_stop() {
    let rig = timed(0..10);
    let pool = || from(&rig, Start::Time(at(3)));
    let report = run(&rig, pool().stop_at(Stop::Time(at(7)))).await.unwrap();
    assert!(report.reached_stop && report.committed);
    assert_eq!(
        (rig.started(), rig.committed(0)),
        (vec![3, 4, 5, 6], Some(7))
    );
    run(&rig, pool().stop_at(Stop::End)).await.unwrap();
    assert_eq!(rig.started(), Vec::from_iter(3..10));
}

#[tokio::test(start_paused = true)]
async fn a_time_after_the_logs_end_means_its_end() {
    let rig = timed(0..3);
    let pool = from(&rig, Start::Time(at(50))).stop_at(Stop::Time(at(60)));
    let report = run(&rig, pool).await.unwrap();
    assert!(report.reached_stop && report.finished == 0);
    assert_eq!((rig.committed(0), rig.committed(1)), (Some(3), Some(0)));
}

#[tokio::test(start_paused = true)]
async fn an_offset_that_has_been_applied_may_leave_the_log() {
    let rig = Rig::filled(2, 5);
    let pool = || {
        let kafka = rig.kafka().start_at(Start::Latest);
        let kafka = kafka.start_partition_at(TOPIC, 1, Start::Offset(3));
        Gate::new().pool(kafka).stop_at(Stop::End)
    };
    run(&rig, pool()).await.unwrap();
    rig.faults.delete_below(TOPIC, 1, 5);
    run(&rig, pool()).await.unwrap();
    assert_eq!(rig.started(), [3, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_start_outside_the_logs_stops_the_pool_before_anything_is_committed() {
    let rig = timed(0..10);
    rig.faults.delete_below(TOPIC, 0, 2);
    for (partition, offset, text) in [
        (
            0,
            1,
            "offset 1 is outside the log of t[0]; choose one from 2 to 10",
        ),
        (0, 11, "offset 11 is outside"),
        (1, 1, "from 0 to 0"),
        (2, 0, "t[2] does not exist; its topic has 2 partitions"),
    ] {
        let kafka = rig
            .kafka()
            .start_partition_at(TOPIC, partition, Start::Offset(offset));
        let error = run(&rig, Gate::new().pool(kafka)).await.unwrap_err();
        assert!(
            matches!(&error, Error::Position(it) if it.contains(text)),
            "{error}"
        );
    }
    let missing = rig.pool(&Gate::new()).topic("other", Gate::new());
    let error = run(&rig, missing.stop_at(Stop::End)).await.unwrap_err();
    assert!(error.to_string().contains("\"other\" does not exist"));
    assert_eq!((rig.started(), rig.committed(0)), (vec![], None));
}

#[tokio::test(start_paused = true)]
async fn positions_that_cannot_work_are_refused_by_name() {
    let rig = Rig::new(1);
    let pool = || rig.pool(&Gate::new());
    let own = |topic, partition| {
        Gate::new().pool(
            rig.kafka()
                .start_partition_at(topic, partition, Start::Latest),
        )
    };
    for (builder, setting) in [
        (from(&rig, Start::Offset(-1)), "start_at"),
        (own("other", 0), "start_partition_at"),
        (own(TOPIC, -1), "start_partition_at"),
        (pool().between(at(2)..at(1)), "between"),
        (pool().between(at(1)..at(2)).stop_at(Stop::End), "between"),
        (pool().lateness(secs(1)), "lateness"),
    ] {
        assert_eq!(builder.build().unwrap_err().setting(), setting);
    }
}

#[tokio::test(start_paused = true)]
async fn the_end_is_where_the_log_ended_at_the_start_and_progress_counts_up_to_it() {
    let rig = Rig::filled(1, 10);
    rig.faults.gap(TOPIC, 0, 2);
    let gate = Gate::holding(|_, offset| offset == 4);
    let member = rig.start(rig.pool(&gate).stop_at(Stop::End));
    settle().await;
    rig.cluster.add_partitions(TOPIC, 1);
    (0..2).for_each(|partition| rig.fill(partition, 5));
    settle().await;
    let progress = member.status().progress.unwrap();
    assert_eq!((progress.done, progress.total), (4, 12));
    gate.open();
    assert!(member.stopped().await.unwrap().reached_stop);
    assert_eq!(sorted(rig.started()), Vec::from_iter(0..10));
    assert_eq!(rig.committed(0), Some(12));
}

#[tokio::test(start_paused = true)]
async fn a_stop_is_reached_in_a_log_that_was_truncated_below_it() {
    let (rig, gate) = (Rig::filled(1, 10), Gate::holding(|_, offset| offset > 2));
    let member = rig.start(rig.pool(&gate).stop_at(Stop::End));
    settle().await;
    rig.faults.truncate(TOPIC, 0, 3);
    gate.open();
    assert!(member.stopped().await.unwrap().reached_stop);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_done_stays_to_inherit_from_one_that_dies() {
    for protocol in PROTOCOLS {
        let rig = Rig::filled(2, 5);
        let pool = |gate: Gate| gate.pool(rig.kafka().protocol(protocol)).stop_at(Stop::End);
        let stuck = rig.start(pool(Gate::holding(|_, _| true)));
        settle().await;
        let healthy = rig.start(pool(Gate::new()));
        sleep(secs(120)).await;
        assert!(rig.succeeded().len() == 5 && !healthy.has_stopped());
        stuck.crash();
        assert!(healthy.stopped().await.unwrap().reached_stop);
        rig.assert_each_succeeded_once();
    }
}

#[tokio::test(start_paused = true)]
async fn a_backfill_takes_exactly_its_period_however_the_timestamps_lie() {
    let seconds = [5, 10, 9, 15, 20, 19, 900, 12, 30];
    for (lateness, handled) in [(None, &[1, 3, 5, 7][..]), (Some(secs(60)), &[1, 3, 5])] {
        let rig = timed(seconds);
        let mut pool = rig.pool(&Gate::new()).between(at(10)..at(20));
        if let Some(lateness) = lateness {
            pool = pool.lateness(lateness);
        }
        assert!(run(&rig, pool).await.unwrap().reached_stop);
        assert_eq!(rig.started(), handled);
    }
}

#[tokio::test(start_paused = true)]
async fn a_backfill_in_a_small_buffer_repeats_nothing_through_rebalances_and_restarts() {
    let rig = Rig::new(4);
    for n in 0..4_000 {
        let second = n / 10 - if n % 7 == 0 { 30 } else { 0 };
        let message = Message::new(vec![0; 3_000]).key((n % 50).to_string());
        rig.cluster
            .send(TOPIC, message.timestamp((100 + second) * 1_000));
    }
    let pool = || {
        let pool = rig.pool(&Gate::taking(millis(100))).buffer(200, 100_000);
        pool.concurrency(5)
            .between(at(150)..at(450))
            .lateness(secs(35))
    };
    let first = rig.start(pool());
    settle().await;
    let second = rig.start(pool());
    settle().await;
    for member in [first, second] {
        assert!(!member.stop().await.unwrap().reached_stop);
    }
    assert!(run(&rig, pool()).await.unwrap().reached_stop);
    let mut wanted = rig.cluster.records(TOPIC);
    wanted.retain(|it| (150_000..450_000).contains(&it.timestamp().unwrap()));
    let ids = |records: Vec<highmark::RawRecord>| sorted(records.iter().map(|it| it.id()));
    assert_eq!(ids(rig.group.succeeded()), ids(wanted));
}

#[tokio::test(start_paused = true)]
async fn a_rewind_drains_drops_the_checkpoint_and_leaves_other_partitions_alone() {
    let (rig, gate) = (
        Rig::filled(2, 6),
        Gate::holding(|p, offset| (p, offset) == (0, 3)),
    );
    let member = rig.start(rig.pool(&gate));
    settle().await;
    let metadata_len = || rig.faults.metadata(GROUP, TOPIC, 0).unwrap().len();
    let with_finished_records = metadata_len();
    let rewind = member.control().rewind((TOPIC, 0), Start::Offset(2));
    let (rewound, ()) = tokio::join!(rewind, async {
        settle().await;
        assert_eq!((rig.started().len(), gate.running()), (12, 1));
        member.control().pause(Scope::Pool).unwrap();
        gate.open();
    });
    assert_eq!(rewound.unwrap()[0].1, 2);
    assert_eq!(rig.committed(0), Some(2));
    assert!(metadata_len() < with_finished_records);
    member.control().resume(Scope::Pool).unwrap();
    member.caught_up().await;
    assert_eq!(rig.started()[12..], [2, 3, 4, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_rewind_cancels_at_the_drain_deadline_and_never_passes_an_unfinished_record() {
    let (rig, gate) = (Rig::filled(1, 4), Gate::holding(|_, offset| offset == 1));
    let member = rig.start(rig.pool(&gate).drain_deadline(secs(7)));
    settle().await;
    let began = Instant::now();
    let rewound = member.control().rewind(TOPIC, Start::Latest).await;
    assert_eq!((rewound.unwrap()[0].1, began.elapsed().as_secs()), (1, 7));
    until(|| rig.started()[4..] == [1, 2, 3]).await;
}

#[tokio::test(start_paused = true)]
async fn a_rewind_that_cannot_be_done_says_why_and_changes_nothing() {
    let (rig, gate) = (Rig::filled(1, 4), Gate::holding(|_, offset| offset == 3));
    let member = rig.start(rig.pool(&gate));
    settle().await;
    let rewind = async |scope: Scope, to| member.control().rewind(scope, to).await.unwrap_err();
    let errors = [
        rewind("other".into(), Start::Earliest).await,
        rewind((TOPIC, 9).into(), Start::Earliest).await,
        rewind(Scope::Pool, Start::Offset(5)).await,
        rewind(Scope::Pool, Start::Offset(-5)).await,
    ];
    use ControlError::*;
    let as_stated = matches!(
        errors,
        [UnknownTopic(_), NotAssigned(_), Position(_), Invalid(_)]
    );
    assert!(as_stated, "{errors:?}");

    let (overtaken, ()) = tokio::join!(rewind(Scope::Pool, Start::Earliest), async {
        settle().await;
        member.control().shutdown();
        gate.open();
    });
    assert!(matches!(overtaken, RewindUnconfirmed(_)));
    assert!(member.stopped().await.unwrap().committed);
    assert_eq!((rig.started().len(), rig.committed(0)), (4, Some(4)));
}
