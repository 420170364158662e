//! What a handler is given, and from which topics.

use std::sync::Arc;

use highmark::testing::{Message, Outcome};
use highmark::{Bytes, Error, Failure, Json, Mode, Raw, Record, Text, Topics, handler_fn};
use parking_lot::Mutex;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_record_arrives_whole_with_null_and_empty_apart() {
    let rig = Rig::new(2);
    let full = Message::new("v").key("k").header("h", "1").header("h", "2");
    for message in [full.timestamp(7), Message::new(""), Message::tombstone("")] {
        rig.cluster.send(TOPIC, message.partition(1));
    }
    let seen = Arc::new(Mutex::new(Vec::new()));
    let keep = seen.clone();
    let handler = handler_fn(Raw, move |record: Record<Option<Bytes>>| {
        keep.lock().push(record);
        async { Ok(()) }
    });
    let member = rig.start(rig.builder(Mode::PartitionOrdered).topic(TOPIC, handler));
    member.caught_up().await;

    let seen = seen.lock();
    let parts: Vec<_> = seen.iter().map(|it| (it.key(), it.as_deref())).collect();
    let (k, v, empty) = (Some(&b"k"[..]), Some(&b"v"[..]), Some(&b""[..]));
    assert_eq!(parts, [(k, v), (None, empty), (empty, None)]);
    let first = &seen[0];
    assert_eq!(
        (first.topic(), first.partition(), first.offset()),
        (TOPIC, 1, 0)
    );
    assert_eq!((first.timestamp(), first.attempt()), (Some(7), 1));
    assert_eq!(
        (first.headers().count(), first.header("h")),
        (2, Some(&b"2"[..]))
    );
}

#[tokio::test(start_paused = true)]
async fn each_topic_goes_to_its_own_handler_and_codec() {
    let rig = Rig::new(1);
    rig.cluster.create_topic("numbers", 1);
    rig.cluster.send(TOPIC, "words");
    rig.cluster.send("numbers", Message::json(&[1, 2]));
    rig.cluster.send("numbers", Message::tombstone("k"));
    let words = handler_fn(Text, |record: Record<String>| async move {
        assert_eq!(*record, "words");
        Ok(())
    });
    let numbers = handler_fn(Json, |record: Record<Option<Vec<u8>>>| async move {
        assert_eq!(*record, (record.offset() == 0).then(|| vec![1, 2]));
        Ok(())
    });
    let builder = rig.builder(Mode::KeyOrdered).topic(TOPIC, words);
    rig.start(builder.topic("numbers", numbers))
        .caught_up()
        .await;
    assert_eq!(rig.group.succeeded().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn topics_and_partitions_that_appear_later_are_taken_up() {
    let rig = Rig::filled(1, 1);
    let topics = Topics::matching("eu\\..*").except(".*tmp");
    let builder = rig.pool(&Gate::new()).topic("late", Gate::new());
    let member = rig.start(builder.topic(topics, Gate::new()));
    member.caught_up().await;
    for topic in ["late", "eu.orders", "eu.tmp", "us.orders"] {
        rig.cluster.create_topic(topic, 1);
        rig.cluster.send(topic, "v");
    }
    rig.cluster.add_partitions(TOPIC, 1);
    rig.fill(1, 1);
    member.caught_up().await;
    let succeeded = rig.group.succeeded();
    let topics = sorted(succeeded.iter().map(|record| record.topic()));
    assert_eq!(topics, ["eu.orders", "late", TOPIC, TOPIC]);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_cannot_be_decoded_stops_the_pool_after_committing_what_is_finished() {
    let rig = Rig::new(1);
    for value in ["1", "2", "secret", "4"] {
        rig.cluster.send(TOPIC, value);
    }
    let handler = handler_fn(Json, |_: Record<u32>| async { Ok(()) });
    let member = rig.start(rig.builder(Mode::PartitionOrdered).topic(TOPIC, handler));
    let error = member.stopped().await.unwrap_err();
    assert!(
        matches!(error, Error::Permanent { offset: 2, .. }),
        "{error}"
    );
    assert!(error.to_string().contains("topic t, partition 0, offset 2"));
    assert_eq!((rig.succeeded(), rig.committed(0)), (vec![0, 1], Some(2)));
    assert_eq!(rig.group.members(), 0);
}

#[tokio::test(start_paused = true)]
async fn no_key_or_value_reaches_the_log() {
    let rig = Rig::new(1);
    for value in ["1", "\"hunter2\"", "hunter2"] {
        let message = Message::new(value).key("hunter2").header("h", "hunter2");
        rig.cluster.send(TOPIC, message);
    }
    let handler = handler_fn(Json, |record: Record<u32>| async move {
        Err(Failure::retry(format!("cannot do {record:?}")))
    });
    let builder = rig.builder(Mode::KeyOrdered).topic(TOPIC, handler);
    let builder = builder.retry(highmark::Retry::new().attempts(5));
    rig.start(builder.dead_letter(DLQ)).caught_up().await;
    assert_logged(&["cannot do"]);
    assert_eq!(logged(&["hunter2"]), [""; 0]);
    let mut outcomes = rig.group.attempts().into_iter().map(|it| it.outcome);
    assert!(outcomes.all(|it| matches!(it, Some(Outcome::Failed { .. }))));
}
