//! The stream of deliveries.

use std::time::Duration;

use highmark::testing::{Cluster, Member, Message, until};
use highmark::{Builder, Deliveries, Delivery, Error, Failure, Mode, Pool, Text, deliveries};
use tokio::time::{Instant, sleep, timeout};

const MINUTE: Duration = Duration::from_secs(60);

struct Rig {
    cluster: Cluster,
    member: Member,
    stream: Deliveries<String>,
}

/// A pool in key order over one partition. Each record's key is the first letter of its value.
fn rig(values: &[&str], build: impl FnOnce(Builder) -> Builder) -> Rig {
    let cluster = Cluster::new();
    cluster.create_topic("t", 1);
    cluster.create_topic("dlq", 1);
    for value in values {
        cluster.send("t", Message::new(value).key(&value[..1]));
    }
    let (handler, stream) = deliveries(Text, 2);
    let pool = Pool::builder(cluster.kafka("g")).topic("t", handler);
    let member = cluster.start(build(pool.mode(Mode::KeyOrdered)).build().unwrap());
    Rig {
        cluster,
        member,
        stream,
    }
}

impl Rig {
    async fn next(&mut self, value: &str, attempt: u32) -> Delivery<String> {
        let delivery = timeout(MINUTE, self.stream.recv()).await;
        let delivery = delivery.expect("nothing was delivered").unwrap();
        assert_eq!((&**delivery.value(), delivery.attempt()), (value, attempt));
        delivery
    }

    async fn nothing_for(&mut self, span: Duration) {
        let delivery = timeout(span, self.stream.recv()).await;
        assert!(delivery.is_err(), "{delivery:?}");
    }

    fn committed(&self) -> i64 {
        self.cluster.group("g").committed("t", 0).unwrap_or(0)
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_holds_its_key_and_the_commit_until_it_is_finished() {
    let mut rig = rig(&["a1", "b1"], |pool| pool);
    let (_, receipt) = rig.next("a1", 1).await.into_parts();
    rig.next("b1", 1).await.finish();
    rig.cluster.send("t", Message::new("a2").key("a"));
    rig.nothing_for(MINUTE).await;
    assert_eq!(rig.committed(), 0);

    receipt.finish();
    rig.next("a2", 1).await.finish();
    until(|| rig.committed() == 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_dropped_delivery_is_retried_and_a_failed_one_follows_its_class() {
    let mut rig = rig(&["a1", "a2"], |pool| pool.dead_letter("dlq"));
    drop(rig.next("a1", 1).await);
    rig.next("a1", 2).await.fail("busy");
    rig.next("a1", 3).await.fail(Failure::dead_letter("bad"));
    rig.next("a2", 1).await.finish();
    rig.member.caught_up().await;
    assert_eq!(rig.cluster.records("dlq")[0].value(), Some(&b"a1"[..]));
}

#[tokio::test(start_paused = true)]
async fn no_more_than_the_capacity_waits_unread() {
    let mut rig = rig(&["a", "b", "c", "d", "e"], |pool| pool);
    until(|| rig.member.status().running == 5).await;
    // With no await between these, the senders that are held back get no turn.
    let queued = std::iter::from_fn(|| futures::FutureExt::now_or_never(rig.stream.recv())?);
    assert_eq!(Vec::from_iter(queued).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_delivery_that_was_cancelled_unread_is_never_handed_out() {
    let mut rig = rig(&["a1", "a2"], |pool| pool.timeout(MINUTE));
    let group = rig.cluster.group("g");
    until(|| group.attempts().len() == 4).await;
    rig.next("a1", 4).await.finish();
    rig.next("a2", 1).await.finish();
    rig.member.caught_up().await;
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_delivery_holds_back_its_key_until_it_is_let_go_and_finishes_nothing() {
    let mut rig = rig(&["a1", "a2"], |pool| pool.timeout(MINUTE));
    let (_, mut late) = rig.next("a1", 1).await.into_parts();
    assert!(!late.is_cancelled());
    timeout(MINUTE * 2, late.cancelled()).await.unwrap();
    assert!(late.is_cancelled());

    rig.nothing_for(MINUTE / 2).await;
    rig.cluster.send("t", Message::new("b1").key("b"));
    rig.next("b1", 1).await.finish();

    late.finish();
    let again = rig.next("a1", 2).await;
    sleep(MINUTE / 10).await;
    assert_eq!(rig.committed(), 0);
    again.finish();
    rig.next("a2", 1).await.finish();
    rig.member.caught_up().await;
}

#[tokio::test(start_paused = true)]
async fn a_dropped_stream_stops_the_pool_with_a_clear_error() {
    for queued_first in [false, true] {
        let rig = rig(&["a1"], |pool| pool.dead_letter("dlq"));
        if queued_first {
            until(|| rig.member.status().running == 1).await;
        }
        drop(rig.stream);
        let error = rig.member.stopped().await.unwrap_err();
        assert!(matches!(error, Error::Fatal { .. }), "{error}");
        assert!(error.to_string().contains("deliveries was dropped"));
        assert!(rig.cluster.records("dlq").is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_waits_for_what_was_read_leaves_the_unread_and_ends_the_stream() {
    let once = highmark::Retry::new().attempts(1);
    let mut rig = rig(&["a", "b", "c", "d", "e"], |pool| {
        pool.retry(once).dead_letter("dlq")
    });
    let read = rig.next("a", 1).await;
    until(|| rig.member.status().running == 5).await;
    let began = Instant::now();
    rig.member.control().shutdown();
    sleep(Duration::from_secs(3)).await;
    read.finish();

    let report = rig.member.stopped().await.unwrap();
    assert_eq!((report.finished, report.abandoned), (1, 0));
    assert!(began.elapsed() < Duration::from_secs(5));
    assert_eq!(rig.cluster.group("g").committed("t", 0), Some(1));
    assert!(timeout(MINUTE, rig.stream.recv()).await.unwrap().is_none());
}

#[test]
#[should_panic(expected = "capacity: is 0")]
fn a_capacity_of_zero_is_refused() {
    drop(deliveries::<String, _>(Text, 0));
}
