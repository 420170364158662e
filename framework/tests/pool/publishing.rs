//! Outputs: when they are sent, and when their input finishes.

use highmark::testing::{Member, Message, until};
use highmark::{
    Batch, Bottleneck, Failure, Handler, Mode, Pool, Published, Publisher, Record, Retry, Text,
    Unavailable, batch_handler_fn, handler_fn,
};
use tokio::time::sleep;

use crate::support::{
    DLQ, MODES, Rig, TOPIC, assert_logged, logged, millis, offsets, secs, settle,
};

const OUT: &str = "out";

fn rig(keys: &str) -> (Rig, Publisher<Text>) {
    let rig = Rig::new(1);
    rig.cluster.create_topic(OUT, 1);
    rig.send_keys(0, keys);
    let publisher = rig.kafka().publisher(OUT, Text).unwrap();
    (rig, publisher)
}

fn offset_of(record: &Record<String>, out: &Publisher<Text>) -> Published {
    out.publish(record, &record.offset().to_string())
}

#[highmark::handler(text)]
async fn relay(record: Record<String>, out: &Publisher<Text>) -> Result<(), Failure> {
    offset_of(&record, out);
    Ok(())
}

fn published(rig: &Rig) -> Vec<String> {
    let records = rig.cluster.records(OUT);
    let values = records.iter().map(|it| it.value().unwrap_or(b"null"));
    values
        .map(|it| String::from_utf8_lossy(it).into())
        .collect()
}

async fn consume(rig: &Rig, handler: impl Handler) {
    let pool = rig.builder(Mode::KeyOrdered).topic(TOPIC, handler);
    rig.start(pool.dead_letter(DLQ)).caught_up().await;
}

#[tokio::test(start_paused = true)]
async fn an_input_holds_its_key_and_no_worker_until_its_output_is_acknowledged() {
    let (rig, out) = rig("aab");
    rig.faults.delay_writes(OUT, secs(10));
    let pool = rig.builder(Mode::KeyOrdered).concurrency(1);
    let member = rig.start(pool.topic(TOPIC, relay(out)));
    settle().await;
    assert_eq!(published(&rig), ["0", "2"]);
    assert_eq!((rig.committed(0), member.status().finished), (Some(0), 0));
    member.caught_up().await;
    assert_eq!(published(&rig), ["0", "2", "1"]);
}

#[tokio::test(start_paused = true)]
async fn a_drain_waits_for_outputs_and_one_that_is_cut_short_leaves_the_input_unfinished() {
    for (deadline, committed) in [(secs(20), 1), (secs(1), 0)] {
        let (rig, out) = rig("a");
        rig.faults.delay_writes(OUT, secs(10));
        let pool = rig.builder(Mode::KeyOrdered).drain_deadline(deadline);
        let member = rig.start(pool.topic(TOPIC, relay(out)));
        settle().await;
        member.stop().await.unwrap();
        assert_eq!(rig.committed(0), Some(committed));
    }
}

#[track_caller]
fn assert_output_unavailable(member: &Member, expected: Unavailable) {
    let bottleneck = member.control().diagnosis().bottleneck;
    let is_expected = matches!(&bottleneck, Some(Bottleneck::OutputUnavailable { topic, reason, .. }) if topic == OUT && *reason == expected);
    assert!(is_expected, "{bottleneck:?}");
}

#[tokio::test(start_paused = true)]
async fn no_handler_starts_until_the_output_topic_exists() {
    for mode in MODES {
        let rig = Rig::filled(1, 3);
        let kafka = rig.kafka();
        let out = kafka.clone().client_id("other").publisher(OUT, Text);
        drop(kafka.publisher("dropped", Text));
        let builder = Pool::builder(kafka).mode(mode).dead_letter(DLQ);
        let member = rig.start(builder.topic(TOPIC, relay(out.unwrap())));
        sleep(secs(100)).await;
        assert_eq!(rig.started(), [0; 0]);
        assert_output_unavailable(&member, Unavailable::Missing);
        assert_eq!(logged(&["\"out\"", "does not exist"]).len(), 4);
        rig.cluster.create_topic(OUT, 1);
        member.caught_up().await;
        assert_eq!((rig.started().len(), published(&rig).len()), (3, 3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_send_is_retried_without_the_handler_and_stops_handler_starts() {
    for mode in MODES {
        for is_adaptive in [false, true] {
            let (rig, out) = rig("a");
            rig.faults.fail_writes(OUT, true);
            let mut builder = rig.builder(mode).timeout(secs(1)).dead_letter(DLQ);
            if is_adaptive {
                builder = builder.adaptive_concurrency(100);
            }
            let builder = builder.retry(Retry::new().attempts(1));
            let member = rig.start(builder.topic(TOPIC, relay(out)));
            settle().await;
            rig.send_keys(0, "ab");
            sleep(secs(1_000)).await;
            assert_eq!((rig.committed(0), rig.started()), (Some(0), vec![0]));
            assert_output_unavailable(&member, Unavailable::Denied);
            let line_count = logged(&["cannot publish to the topic \"out\"", "denied"]).len();
            assert!((1..=34).contains(&line_count), "{line_count}");

            rig.faults.fail_writes(OUT, false);
            member.caught_up().await;
            assert_eq!(crate::support::sorted(rig.started()), [0, 1, 2]);
            assert_eq!((published(&rig).len(), &*published(&rig)[0]), (3, "0"));
            assert_eq!(
                (member.status().retried, rig.group.dead_lettered().len()),
                (0, 0)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_resends_only_its_failed_outputs_in_key_order() {
    for idempotence in ["true", "false"] {
        let (rig, _) = rig("aaa");
        rig.cluster.create_topic("healthy", 1);
        let kafka = rig.kafka().set("enable.idempotence", idempotence);
        let publishers = [OUT, "healthy"].map(|topic| kafka.publisher(topic, Text).unwrap());
        let handler = batch_handler_fn(Text, move |batch: Batch<String>| {
            let publishers = publishers.clone();
            async move {
                for record in batch.records() {
                    for publisher in &publishers {
                        offset_of(record, publisher);
                    }
                }
                Ok(())
            }
        });
        rig.faults.fail_writes(OUT, true);
        let member = rig.start(Pool::builder(kafka).topic(TOPIC, handler));
        settle().await;
        rig.faults.fail_writes(OUT, false);
        member.caught_up().await;
        assert_eq!(rig.started(), [0, 1, 2]);
        assert_eq!(published(&rig), ["0", "1", "2"]);
        assert_eq!(rig.cluster.records("healthy").len(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn without_idempotence_one_output_of_a_key_is_in_flight_at_a_time() {
    #[highmark::handler(text)]
    async fn publish_three(record: Record<String>, out: &Publisher<Text>) -> Result<(), Failure> {
        out.publish(&record, "first");
        out.publish(&record, "second");
        out.publish(&record, "other key").key("b");
        Ok(())
    }
    let (rig, _) = rig("a");
    rig.faults.delay_writes(OUT, secs(10));
    let kafka = rig.kafka().set("enable.idempotence", "false");
    let handler = publish_three(kafka.publisher(OUT, Text).unwrap());
    let member = rig.start(Pool::builder(kafka).topic(TOPIC, handler));
    settle().await;
    assert_eq!(published(&rig), ["first", "other key"]);
    member.caught_up().await;
    assert_eq!(published(&rig), ["first", "other key", "second"]);
}

#[tokio::test(start_paused = true)]
async fn a_drain_deadline_cancels_a_send_that_is_being_retried() {
    let (rig, out) = rig("a");
    rig.faults.fail_writes(OUT, true);
    let member = rig.start(rig.builder(Mode::KeyOrdered).topic(TOPIC, relay(out)));
    settle().await;
    assert_eq!(member.stop().await.unwrap().abandoned, 1);
    rig.faults.fail_writes(OUT, false);
    sleep(secs(60)).await;
    assert_eq!((rig.committed(0), published(&rig)), (Some(0), vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_skip_cancels_a_send_and_handlers_wait_while_its_topic_is_missing() {
    let rig = Rig::new(1);
    rig.send_keys(0, "aa");
    let out = rig.kafka().publisher(OUT, Text).unwrap();
    let member = rig.start(rig.builder(Mode::KeyOrdered).topic(TOPIC, relay(out)));
    settle().await;
    member.control().skip(TOPIC, 0, 0).unwrap();
    sleep(secs(60)).await;
    assert_eq!((rig.committed(0), rig.started()), (Some(1), vec![0]));
    rig.cluster.create_topic(OUT, 1);
    member.caught_up().await;
    assert_eq!(published(&rig), ["1"]);
}

#[tokio::test(start_paused = true)]
async fn interleaved_attempts_keep_their_own_outputs_and_one_that_fails_publishes_nothing() {
    #[highmark::handler(text, timeout = "1s")]
    async fn fickle(record: Record<String>, out: &Publisher<Text>) -> Result<(), Failure> {
        out.publish(
            &record,
            &format!("{} at {}", record.offset(), record.attempt()),
        );
        sleep(millis(10)).await;
        match (record.offset(), record.attempt()) {
            (0, 1) => return Err(Failure::retry("no")),
            (1, 1) => panic!("no"),
            (2, 1) => sleep(secs(2)).await,
            (3, _) => return Err(Failure::skip("no")),
            _ => {}
        }
        Ok(())
    }
    let (rig, out) = rig("abcde");
    consume(&rig, fickle(out)).await;
    let expected = ["0 at 2", "1 at 2", "2 at 2", "4 at 1"];
    assert_eq!(crate::support::sorted(published(&rig)), expected);
}

#[tokio::test(start_paused = true)]
async fn an_output_takes_its_inputs_key_unless_it_is_given_another() {
    #[highmark::handler(text)]
    async fn varied(record: Record<String>, out: &Publisher<Text>) -> Result<(), Failure> {
        out.publish(&record, "same").header("h", "1");
        out.publish(&record, "other").key("b");
        out.publish(&record, "none").no_key();
        out.tombstone(&record);
        Ok(())
    }
    let (rig, out) = rig("a");
    consume(&rig, varied(out)).await;
    assert_eq!(published(&rig), ["same", "other", "none", "null"]);
    let records = rig.cluster.records(OUT);
    let keys = Vec::from_iter(records.iter().map(|it| it.key().map(|key| key[0])));
    assert_eq!(keys, [Some(b'a'), Some(b'b'), None, Some(b'a')]);
    assert_eq!(records[0].header("h"), Some(&b"1"[..]));
}

#[tokio::test(start_paused = true)]
async fn an_output_that_cannot_be_encoded_or_is_too_large_makes_a_letter_of_its_input() {
    let (rig, _) = rig("");
    for size in ["1", "big", "1000"] {
        rig.cluster.send(TOPIC, Message::new(size).key("k"));
    }
    rig.faults.max_message_bytes(OUT, 100);
    let encode = |size: &str| size.parse().map(|size| vec![b'x'; size]);
    let out = rig.kafka().publisher(OUT, encode).unwrap();
    let handler = handler_fn(Text, move |record: Record<String>| {
        let out = out.clone();
        async move {
            out.publish(&record, record.as_str());
            Ok(())
        }
    });
    consume(&rig, handler).await;
    assert_eq!(published(&rig), ["x"]);
    assert_eq!(offsets(&rig.group.dead_lettered()), [1, 2]);
    assert_eq!(rig.started(), [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_publishes_only_for_the_records_that_succeed() {
    let (rig, out) = rig("aaab");
    let handler = batch_handler_fn(Text, move |batch: Batch<String>| {
        let out = out.clone();
        async move {
            for record in batch.records() {
                offset_of(record, &out);
                if record.offset() == 1 {
                    batch.fail(record, Failure::dead_letter("no"));
                }
            }
            Ok(())
        }
    });
    let pool = rig.builder(Mode::KeyOrdered).topic(TOPIC, handler);
    rig.start(pool.dead_letter(DLQ)).caught_up().await;
    assert_eq!(published(&rig), ["0", "2", "3"]);
}

#[tokio::test(start_paused = true)]
async fn publishing_from_a_spawned_task_panics_and_says_what_to_do() {
    #[highmark::handler(text)]
    async fn astray(record: Record<String>, out: &Publisher<Text>) -> Result<(), Failure> {
        let out = out.clone();
        let task = tokio::spawn(async move {
            offset_of(&record, &out);
        });
        Ok(task.await?)
    }
    let (rig, out) = rig("a");
    let member = rig.start(rig.builder(Mode::KeyOrdered).topic(TOPIC, astray(out)));
    until(|| member.status().retried > 0).await;
    settle().await;
    assert_logged(&["publish it in the handler"]);
    assert_eq!((rig.committed(0), published(&rig)), (Some(0), vec![]));
}

#[test]
fn a_publisher_refuses_a_bad_topic_name() {
    let kafka = highmark::Kafka::new("127.0.0.1:1", "g");
    let error = kafka.publisher("two words", Text).unwrap_err();
    assert_eq!(error.setting(), "publisher");
}

#[tokio::test(start_paused = true)]
async fn the_poll_budget_guard_only_reports_a_call_that_waits_for_its_send() {
    for overrun in [highmark::Overrun::Cancel, highmark::Overrun::Leave] {
        for is_adaptive in [false, true] {
            let (rig, out) = rig("a");
            rig.faults.fail_writes(OUT, true);
            let mut builder = rig.builder(Mode::KeyOrdered).on_overrun(overrun);
            if is_adaptive {
                builder = builder.adaptive_concurrency(100);
            }
            let member = rig.start(builder.topic(TOPIC, relay(out)));
            sleep(secs(1_000)).await;
            assert_logged(&["past the poll budget"]);
            rig.faults.fail_writes(OUT, false);
            member.caught_up().await;
            assert_eq!((rig.started(), member.status().retried), (vec![0], 0));
        }
    }
}
