//! The test kit itself.

use highmark::testing::{Cluster, Message, Outcome};
use highmark::{Failure, FailureClass, Mode, Record, Retry, Text, handler_fn};
use tokio::time::{Instant, sleep};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_group_tells_what_became_of_each_record() {
    let rig = Rig::new(1);
    for value in ["fine", "flaky", "stale", "bad"] {
        rig.cluster
            .send(TOPIC, Message::new(value).key(value).header("h", "1"));
    }
    let handler = handler_fn(Text, |record: Record<String>| async move {
        match record.as_str() {
            "flaky" if record.attempt() < 3 => Err(Failure::retry("not yet")),
            "stale" => Err(Failure::skip("too old")),
            "bad" => Err(Failure::dead_letter("no such account")),
            _ => Ok(()),
        }
    });
    let builder = rig.builder(Mode::PartitionOrdered).topic(TOPIC, handler);
    rig.start(builder.dead_letter(DLQ)).caught_up().await;

    let group = &rig.group;
    let lists = [
        group.succeeded(),
        group.retried(),
        group.skipped(),
        group.dead_lettered(),
    ];
    assert_eq!(
        lists.map(|it| offsets(&it)),
        [vec![0, 1], vec![1], vec![2], vec![3]]
    );
    let failed = Outcome::Failed {
        class: FailureClass::Retry,
        error: "not yet".into(),
    };
    assert_eq!(group.attempts()[1].outcome, Some(failed));
    let letter = &rig.cluster.records(DLQ)[0];
    assert_eq!(
        (letter.value(), letter.header("h")),
        (Some(&b"bad"[..]), Some(&b"1"[..]))
    );
    assert!(
        letter
            .headers()
            .any(|it| it.value == Some(b"no such account"))
    );
}

#[tokio::test(start_paused = true)]
async fn groups_do_not_see_each_other() {
    let rig = Rig::filled(1, 2);
    rig.finish().await;
    let other = rig.cluster.group("other");
    assert_eq!(
        (other.attempts().len(), other.committed(TOPIC, 0)),
        (0, None)
    );
    rig.start(Gate::new().pool(rig.cluster.kafka("other")))
        .caught_up()
        .await;
    assert_eq!((other.succeeded().len(), rig.succeeded().len()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn hours_of_backoff_pass_on_the_virtual_clock() {
    let (rig, gate) = (Rig::filled(1, 1), Gate::failing(|_, _| true));
    let retry = Retry::new().backoff(secs(3_600), secs(7_200)).jitter(0.0);
    let builder = rig.pool(&gate).retry(retry.attempts(3));
    rig.start(builder.dead_letter(DLQ)).caught_up().await;
    let starts = rig
        .group
        .attempts()
        .into_iter()
        .map(|it| it.started.as_secs());
    assert_eq!(Vec::from_iter(starts), [0, 3_600, 10_800]);
}

#[tokio::test(start_paused = true)]
async fn a_crashed_member_does_nothing_more_and_keeps_its_partitions_for_a_session() {
    let (rig, gate) = (Rig::filled(1, 100), Gate::taking(millis(100)));
    let member = rig.start(rig.pool(&gate).concurrency(1));
    sleep(millis(2_550)).await;
    let (committed, start) = (rig.committed(0), Instant::now());
    member.crash();
    let heir = rig.start(rig.pool(&Gate::new()));
    sleep(SESSION - millis(1)).await;
    assert_eq!(
        (gate.running(), rig.started().len(), rig.committed(0)),
        (0, 26, committed)
    );
    heir.caught_up().await;
    assert!(start.elapsed() < SESSION + secs(2));
    assert_eq!(rig.group.attempts()[25].outcome, None);
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "t[0] ends at 3, and its committed offset is Some(1)")]
async fn waiting_for_a_pool_that_is_stuck_fails_and_says_where() {
    let rig = Rig::filled(1, 3);
    let member = rig.start(rig.pool(&Gate::holding(|_, offset| offset == 1)));
    member.caught_up().await;
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "failed for good: told to fail")]
async fn waiting_for_a_pool_that_has_stopped_fails_with_its_error() {
    let rig = Rig::filled(1, 1);
    let builder = rig.pool(&Gate::failing(|_, _| true));
    rig.start(builder.retry(Retry::new().attempts(1)))
        .caught_up()
        .await;
}

#[test]
#[should_panic(expected = "the topic \"orders\" does not exist; call `create_topic` first")]
fn sending_to_a_missing_topic_says_what_to_do() {
    Cluster::new().send("orders", "v");
}

#[test]
fn equal_keys_share_a_partition_and_records_without_one_take_turns() {
    let rig = Rig::new(3);
    let send = |message| rig.cluster.send(TOPIC, message).partition();
    assert_eq!([(); 4].map(|()| send(Message::new("v"))), [0, 1, 2, 0]);
    let partitions = || ["a", "b", "c", "d", "g"].map(|key| send(Message::tombstone(key)));
    assert_eq!(partitions(), partitions());
    assert!(partitions().iter().any(|&it| it != partitions()[0]));
}
