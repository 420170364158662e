//! Dead letters replayed straight to a handler, and the id that a record keeps through it all.

use std::time::{Duration, SystemTime};

use highmark::testing::{Message, until};
use highmark::{
    Batch, Builder, DeadLetters, Failure, Handler, Mode, Pool, RawRecord, Record, Replay, Report,
    Stop, Text, TooLarge, batch_handler_fn, handler_fn,
};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::support::{DLQ, GROUP, Gate, Rig, TOPIC, settle};

/// Gives up on every record, with its value as the error.
fn broken() -> impl Handler<Value = String> {
    handler_fn(Text, |record: Record<String>| async {
        Err(Failure::dead_letter(record.into_value()))
    })
}

async fn fail_all(rig: &Rig, group: &str, topic: &str) {
    let letters = DeadLetters::topic(DLQ).too_large(TooLarge::OmitValue);
    let pool = Pool::builder(rig.cluster.kafka(group)).topic(topic, broken());
    let member = rig.start(pool.dead_letter(letters).stop_at(Stop::End));
    member.stopped().await.unwrap();
}

/// Sends each value with its first letter as the key, and makes letters of them all.
async fn failed(values: &[&str]) -> Rig {
    let rig = Rig::new(1);
    for value in values {
        let message = Message::new(value).key(&value[..1]).header("h", "1");
        rig.cluster.send(TOPIC, message);
    }
    fail_all(&rig, GROUP, TOPIC).await;
    rig
}

async fn replay(rig: &Rig, builder: Builder, letters: impl Into<Replay>) -> Report {
    let member = rig.cluster.start(builder.build_replay(letters).unwrap());
    member.stopped().await.unwrap()
}

fn recording(rig: &Rig) -> (Builder, UnboundedReceiver<RawRecord>) {
    let (sender, seen) = unbounded_channel();
    let handler = handler_fn(Text, move |record: Record<String>| {
        std::future::ready(sender.send(record.raw().clone()).map_err(Failure::fatal))
    });
    (rig.builder(Mode::KeyOrdered).topic(TOPIC, handler), seen)
}

async fn replayed(rig: &Rig, letters: impl Into<Replay>) -> Vec<RawRecord> {
    let (builder, mut seen) = recording(rig);
    assert!(replay(rig, builder, letters).await.reached_stop);
    std::iter::from_fn(|| seen.try_recv().ok()).collect()
}

fn ids(records: &[RawRecord]) -> Vec<String> {
    let ids = records.iter().map(|it| it.id().without_timestamp());
    ids.map(|id| id.to_string()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_handler_sees_its_own_groups_letters_of_its_own_topic_as_it_first_did() {
    let rig = failed(&["a1", "a2"]).await;
    rig.cluster.create_topic("other", 1);
    rig.cluster.send("other", "x");
    fail_all(&rig, GROUP, "other").await;
    fail_all(&rig, "another group", TOPIC).await;

    let facts = |it: &RawRecord| {
        let bytes = [
            it.key(),
            it.value(),
            it.header("h"),
            it.header("highmark.error"),
        ];
        format!("{it:?} {} {:?} {bytes:?}", it.id(), it.timestamp())
    };
    let all = |records: Vec<RawRecord>| Vec::from_iter(records.iter().map(facts));
    assert_eq!(
        all(replayed(&rig, DLQ).await),
        all(rig.cluster.records(TOPIC))
    );
    assert_eq!(rig.cluster.records(TOPIC).len(), 2);
    assert!(replayed(&rig, DLQ).await.is_empty());
    assert_eq!(rig.cluster.group("g.replay.t").committed(DLQ, 0), Some(5));
}

#[tokio::test(start_paused = true)]
async fn each_filter_takes_its_own_letters_and_leaves_the_rest() {
    let rig = failed(&["a slow", "b bad"]).await;
    rig.cluster.send(TOPIC, "late");
    settle().await;
    fail_all(&rig, GROUP, TOPIC).await;
    let last = rig.cluster.records(DLQ)[2].timestamp().unwrap();
    let last = SystemTime::UNIX_EPOCH + Duration::from_millis(last as u64);
    let all = || Replay::new(DLQ);
    for (letters, expected) in [
        (all().error_containing("slow"), &["t:0:0"][..]),
        (all().key("b"), &["t:0:1"]),
        (all().key("b").error_containing("slow"), &[]),
        (
            all().failed_between(SystemTime::UNIX_EPOCH..last),
            &["t:0:0", "t:0:1"],
        ),
        (all().source("other"), &[]),
        (all().group("other"), &[]),
        (
            all().source(TOPIC).group(GROUP),
            &["t:0:0", "t:0:1", "t:0:2"],
        ),
    ] {
        assert_eq!(ids(&replayed(&rig, letters).await), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_replay_goes_on_with_only_what_was_unfinished() {
    let rig = failed(&["a", "b", "c"]).await;
    let gate = Gate::holding(|_, offset| offset == 1);
    let member = rig
        .cluster
        .start(rig.pool(&gate).build_replay(DLQ).unwrap());
    settle().await;
    member.crash();
    assert_eq!(ids(&replayed(&rig, DLQ).await), ["t:0:1"]);
}

#[tokio::test(start_paused = true)]
async fn a_record_that_fails_again_gets_a_letter_like_its_first_for_the_next_replay() {
    let rig = failed(&["a"]).await;
    let pool = rig.builder(Mode::KeyOrdered).topic(TOPIC, broken());
    let pool = pool.dead_letter(DeadLetters::topic(DLQ).hold_key());
    assert_eq!(replay(&rig, pool, DLQ).await.dead_lettered, 1);
    let letters = rig.cluster.records(DLQ);
    assert!(letters.len() == 2 && letters[0].headers().eq(letters[1].headers()));
    assert_eq!(ids(&replayed(&rig, DLQ).await), ["t:0:0"]);
}

#[tokio::test(start_paused = true)]
async fn a_letter_without_its_value_is_skipped_alone_and_in_a_batch() {
    let rig = Rig::new(1);
    rig.faults.max_message_bytes(DLQ, 2_000);
    for value in ["a".into(), "b".repeat(5_000), "c".into()] {
        rig.cluster.send(TOPIC, value);
    }
    fail_all(&rig, GROUP, TOPIC).await;
    assert_eq!(ids(&replayed(&rig, DLQ).await), ["t:0:0", "t:0:2"]);

    let handler = batch_handler_fn(Text, |batch: Batch<String>| async move {
        let whole = batch
            .records()
            .iter()
            .all(|it| it.topic() == TOPIC && it.len() == 1);
        whole.then_some(()).ok_or(Failure::fatal("not restored"))
    });
    let pool = rig.builder(Mode::PartitionOrdered).topic(TOPIC, handler);
    let report = replay(&rig, pool, Replay::new(DLQ).source(TOPIC)).await;
    assert_eq!((report.finished, report.skipped), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn a_replay_takes_one_handler_and_no_stop_of_its_own() {
    let rig = Rig::new(1);
    let pool = || rig.pool(&Gate::new());
    for builder in [
        pool().topic("other", Gate::new()),
        pool().stop_at(Stop::End),
    ] {
        assert_eq!(
            builder.build_replay(DLQ).unwrap_err().setting(),
            "build_replay"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_id_outlasts_retries_and_hand_overs_and_ignores_a_header_that_is_not_its_own() {
    let rig = Rig::new(1);
    for origin in ["t:0:77", "other:0:77", "t:0:-1", "t:0", "tt:0:77"] {
        rig.cluster
            .send(TOPIC, Message::new("v").header("highmark.origin", origin));
    }
    let expected = ["t:0:77", "t:0:1", "t:0:2", "t:0:3", "t:0:4"];
    let member = rig.start(rig.pool(&Gate::failing(|_, _| true)));
    until(|| member.status().retried > 5).await;
    member.stop().await.unwrap();
    rig.finish().await;
    for attempt in rig.group.attempts() {
        let record = attempt.record;
        let id = record.id();
        assert_eq!(
            id.without_timestamp().to_string(),
            expected[record.offset() as usize]
        );
        assert_eq!(
            id.timestamp(),
            record.timestamp().filter(|_| record.offset() > 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_id_ends_with_the_first_timestamp_if_there_is_one_and_a_letter_keeps_it() {
    let rig = Rig::new(1);
    let written_back = |id| {
        let message = Message::new("v").header("highmark.origin", "t:0:77");
        message.header("highmark.id", id)
    };
    let cases = [
        (Message::new("v").timestamp(5), "t:0:0:5"),
        (Message::new("v").timestamp(-1), "t:0:1"),
        (written_back("t:0:77:5"), "t:0:77:5"),
        (written_back("t:0:770:5"), "t:0:77"),
        (written_back("other:0:77:5"), "t:0:77"),
        (written_back("t:0:77:-5"), "t:0:77"),
        (
            Message::new("v")
                .header("highmark.id", "t:0:77:5")
                .timestamp(9),
            "t:0:6:9",
        ),
    ];
    let expected = Vec::from_iter(cases.iter().map(|(_, id)| *id));
    for (message, _) in cases {
        rig.cluster.send(TOPIC, message.key("k"));
    }
    fail_all(&rig, GROUP, TOPIC).await;
    for records in [rig.cluster.records(TOPIC), replayed(&rig, DLQ).await] {
        assert_eq!(
            Vec::from_iter(records.iter().map(|it| it.id().to_string())),
            expected
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_replay_to_a_handler_rejects_all_groups() {
    let pool = Rig::new(1).pool(&Gate::new());
    let error = pool
        .build_replay(Replay::new(DLQ).all_groups())
        .unwrap_err();
    assert!(error.to_string().contains("all_groups"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_replay_in_which_every_letter_fails_again_ends_under_the_default_policy() {
    let (rig, gate) = (Rig::filled(1, 2), Gate::failing(|_, _| true));
    let builder = rig.pool(&gate).dead_letter(DLQ);
    let member = rig.start(builder.retry(highmark::Retry::new().attempts(1)));
    member.caught_up().await;
    let replay = rig.pool(&gate).dead_letter(DLQ).build_replay(DLQ).unwrap();
    let report = rig.cluster.start(replay).stopped().await.unwrap();
    assert_eq!((report.reached_stop, report.dead_lettered), (true, 2));
}
