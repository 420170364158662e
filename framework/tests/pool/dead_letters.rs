//! Records that fail for good: where they go, when they finish, and the limits on them.

use std::sync::{Arc, Mutex};

use highmark::testing::{Message, until};
use highmark::{
    BoxError, Builder, Control, DeadLetterSink, DeadLetters, Error, Failure, Handler, Letter, Mode,
    RawRecord, Record, Retry, Text, TooLarge, TopicOptions, Topics, async_trait, handler_fn,
};
use tokio::time::sleep;

use crate::support::*;

/// Gives up on the records whose value starts with `bad`, with a long error.
fn picky() -> impl Handler {
    handler_fn(Text, |record: Record<String>| async move {
        if record.starts_with("bad") {
            return Err(Failure::dead_letter("x".repeat(1 << 20)));
        }
        Ok(())
    })
}

fn picky_pool(rig: &Rig, letters: impl Into<DeadLetters>) -> Builder {
    let builder = rig.builder(Mode::KeyOrdered).dead_letter(letters);
    builder.topic(TOPIC, picky())
}

/// A bad record, a good one of the same key, and a good one of another.
fn one_bad_record() -> Rig {
    let rig = Rig::new(1);
    for (key, value) in [("a", "bad"), ("a", "good"), ("b", "good")] {
        rig.cluster.send(TOPIC, Message::new(value).key(key));
    }
    rig
}

fn header<'a>(letter: &'a RawRecord, name: &str) -> &'a str {
    str::from_utf8(letter.header(name).expect(name)).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_letter_releases_its_key() {
    let rig = one_bad_record();
    let member = rig.start(picky_pool(&rig, DLQ));
    member.caught_up().await;
    let report = member.stop().await.unwrap();
    assert_eq!((report.finished, report.dead_lettered), (3, 1));
    assert_eq!(sorted(rig.started()), [0, 1, 2]);
    assert_eq!(
        header(&rig.cluster.records(DLQ)[0], "highmark.error").len(),
        1_024
    );
}

#[tokio::test(start_paused = true)]
async fn a_held_key_waits_behind_its_letter_until_the_record_is_skipped() {
    let rig = one_bad_record();
    let member = rig.start(picky_pool(&rig, DeadLetters::topic(DLQ).hold_key()));
    sleep(secs(600)).await;
    assert_eq!((rig.succeeded(), rig.committed(0)), (vec![2], Some(0)));
    member.control().skip(TOPIC, 0, 0).unwrap();
    member.caught_up().await;
    assert_eq!(rig.succeeded(), [2, 1]);
    assert_eq!(rig.cluster.records(DLQ).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn releasing_a_held_key_neither_counts_nor_writes_its_dead_letter_again() {
    for release in [Control::skip, Control::dead_letter] {
        let rig = one_bad_record();
        let member = rig.start(picky_pool(&rig, DeadLetters::topic(DLQ).hold_key()));
        settle().await;
        release(member.control(), TOPIC, 0, 0).unwrap();
        member.caught_up().await;
        let report = member.stop().await.unwrap();
        let counts = (report.finished, report.dead_lettered, report.skipped);
        assert_eq!((counts, rig.cluster.records(DLQ).len()), ((3, 1, 0), 1));
    }
}

#[tokio::test(start_paused = true)]
async fn dead_lettering_a_record_whose_letter_is_in_flight_writes_it_once() {
    let (rig, sink) = (one_bad_record(), SlowSink::default());
    let member = rig.start(picky_pool(&rig, DeadLetters::sink(sink.clone()).hold_key()));
    settle().await;
    member.control().dead_letter(TOPIC, 0, 0).unwrap();
    member.caught_up().await;
    assert_eq!(*sink.0.lock().unwrap(), [0]);
}

/// Stores a letter at once, and acknowledges it after ten seconds.
#[derive(Clone, Default)]
struct SlowSink(Arc<Mutex<Vec<i64>>>);

#[async_trait]
impl DeadLetterSink for SlowSink {
    async fn send(&self, letter: &Letter) -> Result<(), BoxError> {
        self.0.lock().unwrap().push(letter.record().offset());
        sleep(secs(10)).await;
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_that_cannot_be_decoded_becomes_a_letter_at_once() {
    let rig = Rig::new(1);
    rig.cluster.send(TOPIC, b"\xff");
    rig.start(picky_pool(&rig, DLQ)).caught_up().await;
    let letter = &rig.cluster.records(DLQ)[0];
    assert_eq!(letter.value(), Some(&b"\xff"[..]));
    assert_eq!(header(letter, "highmark.attempts"), "1");
}

#[tokio::test(start_paused = true)]
async fn an_origin_is_kept_only_if_it_names_the_records_own_topic() {
    let rig = Rig::new(1);
    for origin in ["t:4:70", "other:4:70", "t:-1:70", "t:4"] {
        let message = Message::new("bad").key("a").header("highmark.error", "old");
        rig.cluster
            .send(TOPIC, message.header("highmark.origin", origin));
    }
    rig.start(picky_pool(&rig, DLQ)).caught_up().await;
    let letters = rig.cluster.records(DLQ);
    let origins = letters.iter().map(|it| header(it, "highmark.origin"));
    assert_eq!(
        Vec::from_iter(origins),
        ["t:4:70", "t:0:1", "t:0:2", "t:0:3"]
    );
    // An origin without a timestamp gets no `highmark.id`.
    let header_counts = letters.iter().map(|letter| letter.headers().count());
    assert_eq!(Vec::from_iter(header_counts), [8, 9, 9, 9]);
}

#[tokio::test(start_paused = true)]
async fn a_topics_own_destination_wins_and_no_pattern_matches_either() {
    let rig = one_bad_record();
    for topic in ["own", "own.dlq"] {
        rig.cluster.create_topic(topic, 1);
    }
    rig.cluster.send("own", "bad");
    let own = TopicOptions::new().dead_letter("own.dlq");
    let builder = rig.builder(Mode::KeyOrdered).dead_letter(DLQ);
    let builder = builder.topic(Topics::matching(".*"), picky());
    let member = rig.start(builder.topic_with("own", picky(), own));
    member.caught_up().await;
    settle().await;
    assert_eq!(member.partitions().len(), 2);
    for (letters, source) in [(DLQ, TOPIC), ("own.dlq", "own")] {
        let letters = rig.cluster.records(letters);
        let sources = letters.iter().map(|it| header(it, "highmark.source.topic"));
        assert_eq!(Vec::from_iter(sources), [source]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_topic_is_reported_before_any_record_fails() {
    let rig = Rig::filled(1, 1);
    rig.start(picky_pool(&rig, "absent")).caught_up().await;
    assert_logged(&["ERROR", "absent", "does not exist"]);
}

#[tokio::test(start_paused = true)]
async fn a_record_stays_unfinished_while_its_letter_cannot_be_stored() {
    let rig = one_bad_record();
    let member = rig.start(picky_pool(&rig, "late"));
    let assert_waits = async |reason: &str| {
        sleep(secs(120)).await;
        assert_eq!((rig.succeeded(), rig.committed(0)), (vec![2], Some(0)));
        assert_logged(&["t[0]", "not stored", reason]);
    };
    assert_waits("does not exist").await;
    rig.cluster.create_topic("late", 1);
    rig.faults.fail_writes("late", true);
    assert_waits("denied").await;
    rig.faults.fail_writes("late", false);
    rig.faults.max_message_bytes("late", 100);
    assert_waits("max.message.bytes").await;
    rig.faults.max_message_bytes("late", usize::MAX);
    rig.faults.delay_writes("late", secs(50));
    sleep(secs(49)).await;
    assert_eq!(rig.committed(0), Some(0));
    member.caught_up().await;
    assert_eq!(rig.cluster.records("late").len(), 1);
    assert_eq!(sorted(rig.started()), [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn shutdown_waits_for_a_slow_letter_and_does_not_commit_a_refused_one() {
    for refused in [false, true] {
        let rig = one_bad_record();
        rig.faults.delay_writes(DLQ, secs(10));
        rig.faults.fail_writes(DLQ, refused);
        let member = rig.start(picky_pool(&rig, DLQ));
        settle().await;
        let stored = member.stop().await.unwrap().dead_lettered;
        assert_eq!(stored, u64::from(!refused));
        assert_eq!(rig.committed(0), Some(stored as i64));
    }
}

#[tokio::test(start_paused = true)]
async fn too_large_a_letter_can_lose_its_value_or_stop_the_pool() {
    let start = |policy| {
        let rig = Rig::new(1);
        rig.cluster.send(TOPIC, "bad".repeat(1_000));
        rig.faults.max_message_bytes(DLQ, 3_000);
        let member = rig.start(picky_pool(&rig, DeadLetters::topic(DLQ).too_large(policy)));
        (rig, member)
    };
    let (rig, member) = start(TooLarge::OmitValue);
    member.caught_up().await;
    let letter = &rig.cluster.records(DLQ)[0];
    assert_eq!(
        (letter.value(), header(letter, "highmark.value.omitted")),
        (None, "3000")
    );

    let (rig, member) = start(TooLarge::Stop);
    let error = member.stopped().await.unwrap_err();
    assert!(matches!(error, Error::Fatal { offset: 0, .. }));
    assert!(error.to_string().contains("max.message.bytes"));
    assert_eq!(rig.committed(0), Some(0));
}

/// Fails its first letter, panics at its second, and keeps the rest.
#[derive(Clone, Default)]
struct Shaky(Arc<Mutex<Vec<Letter>>>);

#[async_trait]
impl DeadLetterSink for Shaky {
    async fn send(&self, letter: &Letter) -> Result<(), BoxError> {
        self.0.lock().unwrap().push(letter.clone());
        let calls = self.0.lock().unwrap().len();
        match calls {
            1 => Err("busy".into()),
            2 => panic!("in the sink"),
            _ => Ok(()),
        }
    }

    async fn check(&self) -> Result<(), BoxError> {
        panic!("in the check")
    }
}

#[tokio::test(start_paused = true)]
async fn a_sink_gets_its_letter_again_after_an_error_or_a_panic() {
    let (rig, sink) = (Rig::filled(1, 2), Shaky::default());
    let builder = rig.pool(&Gate::failing(|_, offset| offset == 1));
    let builder = builder.retry(Retry::new().attempts(5));
    let member = rig.start(builder.dead_letter(DeadLetters::sink(sink.clone())));
    member.caught_up().await;
    assert_logged(&["ERROR", "check panicked"]);
    let letters = sink.0.lock().unwrap();
    let seen = letters
        .iter()
        .map(|it| (it.record().offset(), it.group(), it.attempts(), it.error()));
    assert_eq!(Vec::from_iter(seen), [(1, GROUP, 5, "told to fail"); 3]);
}

#[tokio::test(start_paused = true)]
async fn a_last_attempt_that_ends_after_its_partition_has_gone_makes_no_letter() {
    for lost in [false, true] {
        let (rig, gate) = (Rig::filled(1, 1), Gate::taking(secs(10)));
        gate.fail(|_, _| true);
        let builder = rig.pool(&gate).retry(Retry::new().attempts(2));
        let member = rig.start(builder.dead_letter(DLQ));
        until(|| rig.started().len() == 2).await;
        if lost {
            member.lose_partitions();
        } else {
            rig.group.rebalance();
        }
        member.caught_up().await;
        let numbers = rig.group.attempts().into_iter().map(|it| it.number);
        assert_eq!(Vec::from_iter(numbers), [1, 2, 1, 2]);
        assert_eq!(rig.cluster.records(DLQ).len(), 1);
    }
}

fn fill_undecodable(rig: &Rig, records: usize) {
    for _ in 0..records {
        rig.cluster.send(TOPIC, b"\xff");
    }
}

#[tokio::test(start_paused = true)]
async fn the_flood_limit_is_for_each_topic_and_resume_resets_it() {
    for mode in MODES {
        let rig = Rig::new(1);
        fill_undecodable(&rig, 900);
        rig.cluster.create_topic("other", 1);
        let member = rig.start(picky_pool(&rig, DLQ).mode(mode).topic("other", picky()));
        sleep(secs(300)).await;
        rig.cluster.send("other", "good");
        until(|| rig.group.committed("other", 0) == Some(1)).await;
        assert_eq!(rig.cluster.records(DLQ).len(), 500, "{mode:?}");
        assert_eq!(rig.committed(0), Some(500));
        let topics = member.status().topics;
        assert!(topics.iter().all(|it| it.flooded == (it.name == TOPIC)));
        assert_logged(&["ERROR", "flood limit"]);

        member.control().resume(TOPIC).unwrap();
        member.caught_up().await;
        let letters = sorted(offsets(&rig.group.dead_lettered()));
        assert_eq!(letters, Vec::from_iter(0..900));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reached_flood_limit_outlasts_a_rebalance() {
    let rig = Rig::new(1);
    fill_undecodable(&rig, 50);
    let letters = DeadLetters::topic(DLQ).flood_limit(Some((10, 20)));
    let _member = rig.start(picky_pool(&rig, letters));
    settle().await;
    rig.group.rebalance();
    sleep(secs(1_000)).await;
    assert_eq!(rig.cluster.records(DLQ).len(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_minority_of_letters_is_no_flood_and_the_limit_can_be_lifted() {
    for (good, limit) in [(2, Some((500, 1_000))), (0, None)] {
        let rig = Rig::new(1);
        for _ in 0..1_200 {
            fill_undecodable(&rig, 1);
            rig.send_keys(0, &"-".repeat(good));
        }
        let letters = DeadLetters::topic(DLQ).flood_limit(limit);
        rig.start(picky_pool(&rig, letters)).caught_up().await;
        assert_eq!(rig.cluster.records(DLQ).len(), 1_200);
    }
}
