//! Backoff, attempts, requested delays, timeouts and panics.

use std::time::Duration;

use highmark::testing::{Message, Outcome, until};
use highmark::{
    BoxError, Breaker, Codec, Error, Failure, Mode, Rate, Record, Retry, Text, TopicOptions,
    handler_fn,
};
use tokio::time::sleep;

use crate::support::*;

fn steady(first: Duration, cap: Duration) -> Retry {
    Retry::new().backoff(first, cap).jitter(0.0)
}

/// The milliseconds between the starts of one record's attempts.
fn gaps(rig: &Rig, offset: i64) -> Vec<u128> {
    let mut attempts = rig.group.attempts();
    attempts.retain(|it| it.record.offset() == offset);
    let gaps = attempts.windows(2).map(|it| it[1].started - it[0].started);
    gaps.map(|gap| gap.as_millis()).collect()
}

#[tokio::test(start_paused = true)]
async fn the_delay_doubles_up_to_the_cap_and_without_dead_letters_never_ends() {
    let (rig, gate) = (Rig::filled(1, 1), Gate::failing(|_, _| true));
    let member = rig.start(rig.pool(&gate).retry(steady(secs(1), secs(5))));
    until(|| member.status().retried == 50).await;
    assert_eq!(gaps(&rig, 0)[..5], [1_000, 2_000, 4_000, 5_000, 5_000]);
    let numbers = rig.group.attempts().into_iter().map(|it| it.number);
    assert_eq!(Vec::from_iter(numbers), Vec::from_iter(1..=50));
    assert_logged(&["t[0]", "told to fail"]);
    gate.open();
    member.caught_up().await;
}

#[tokio::test(start_paused = true)]
async fn jitter_spreads_records_that_failed_together() {
    let (rig, gate) = (Rig::filled(1, 10), Gate::failing(|_, _| true));
    let retry = steady(secs(10), secs(10)).jitter(0.5);
    let member = rig.start(rig.pool(&gate).retry(retry));
    until(|| member.status().retried == 10).await;
    gate.open();
    member.caught_up().await;
    let mut gaps = sorted((0..10).flat_map(|offset| gaps(&rig, offset)));
    gaps.dedup();
    assert!(gaps.len() > 5, "{gaps:?}");
    assert!(gaps.iter().all(|gap| (5_000..=10_001).contains(gap)));
}

#[tokio::test(start_paused = true)]
async fn a_delay_that_the_handler_asks_for_replaces_the_backoff() {
    let rig = Rig::filled(1, 1);
    let handler = handler_fn(Text, |record: Record<String>| async move {
        match record.attempt() {
            1 => Err(Failure::retry_after(secs(90), "later")),
            2 => Err(Failure::retry_after(millis(7), "soon")),
            _ => Ok(()),
        }
    });
    let builder = rig.builder(Mode::KeyOrdered).topic(TOPIC, handler);
    rig.start(builder).caught_up().await;
    assert_eq!(gaps(&rig, 0), [90_000, 7]);
}

#[tokio::test(start_paused = true)]
async fn the_longest_delay_is_no_overflow_and_does_not_hold_up_shutdown() {
    let rig = Rig::filled(1, 1);
    let handler = handler_fn(Text, |_: Record<String>| async {
        Err(Failure::retry_after(Duration::MAX, "never"))
    });
    let member = rig.start(rig.builder(Mode::KeyOrdered).topic(TOPIC, handler));
    sleep(secs(600)).await;
    assert_eq!(member.stop().await.unwrap().finished, 0);
    assert_eq!(rig.started(), [0]);
}

#[tokio::test(start_paused = true)]
async fn a_waiting_record_holds_its_key_and_no_worker() {
    let (rig, gate) = (Rig::new(1), Gate::failing(|_, offset| offset == 0));
    rig.send_keys(0, "abacab");
    let retry = steady(secs(60), secs(60));
    let member = rig.start(rig.pool(&gate).concurrency(1).retry(retry));
    settle().await;
    assert_eq!(sorted(rig.succeeded()), [1, 3, 5]);
    assert_eq!((member.status().running, rig.committed(0)), (0, Some(0)));
    gate.open();
    member.caught_up().await;
    assert_eq!(rig.succeeded()[3..], [0, 2, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_topics_own_attempts_replace_the_pools() {
    let (rig, gate) = (Rig::filled(1, 1), Gate::failing(|_, _| true));
    rig.cluster.create_topic("other", 1);
    rig.cluster.send("other", "v");
    let two = TopicOptions::new().retry(Retry::new().attempts(2));
    let builder = rig.pool(&gate).retry(Retry::new().attempts(5));
    let builder = builder.topic_with("other", gate.clone(), two);
    rig.start(builder.dead_letter(DLQ)).caught_up().await;
    let attempts = rig.group.attempts();
    let of = |topic| attempts.iter().filter(move |it| it.record.topic() == topic);
    assert_eq!([TOPIC, "other"].map(|topic| of(topic).count()), [5, 2]);
    assert_eq!(rig.group.dead_lettered().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn used_up_attempts_with_nowhere_to_go_stop_the_pool_at_that_record() {
    let (rig, gate) = (Rig::filled(1, 4), Gate::failing(|_, offset| offset == 2));
    let member = rig.start(rig.pool(&gate).retry(Retry::new().attempts(3)));
    let error = member.stopped().await.unwrap_err();
    assert!(
        matches!(error, Error::Permanent { offset: 2, .. }),
        "{error}"
    );
    assert_eq!((gaps(&rig, 2).len(), rig.committed(0)), (2, Some(2)));
}

#[tokio::test(start_paused = true)]
async fn a_skip_finishes_a_record_and_a_fatal_failure_does_not() {
    let rig = Rig::filled(1, 3);
    let handler = handler_fn(Text, |record: Record<String>| async move {
        Err([Failure::skip, Failure::fatal][record.offset() as usize](
            "no",
        ))
    });
    let builder = rig.builder(Mode::PartitionOrdered).topic(TOPIC, handler);
    let error = rig.start(builder.dead_letter(DLQ)).stopped().await;
    assert!(matches!(error, Err(Error::Fatal { offset: 1, .. })));
    assert_eq!((rig.started(), rig.committed(0)), (vec![0, 1], Some(1)));
    assert!(rig.cluster.records(DLQ).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_timeout_drops_the_attempt_and_the_next_one_has_its_own() {
    let (rig, gate) = (Rig::filled(1, 1), Gate::holding(|_, _| true));
    let builder = rig.pool(&gate).retry(steady(secs(1), secs(1)));
    let member = rig.start(builder.timeout(secs(3)));
    until(|| member.status().retried == 2).await;
    assert_eq!(gate.running(), 0);
    gate.open();
    member.caught_up().await;
    assert_eq!(gaps(&rig, 0), [4_000, 4_000]);
    let first = rig.group.attempts().remove(0).outcome;
    assert!(matches!(first, Some(Outcome::Failed { error, .. }) if error.contains("3s")));
}

#[tokio::test(start_paused = true)]
async fn endless_retries_keep_one_timer_for_each_record_and_no_more_memory() {
    let (rig, gate) = (Rig::filled(1, 200), Gate::failing(|_, _| true));
    let builder = rig.pool(&gate).retry(steady(secs(1), secs(1)));
    let member = rig.start(builder.breaker(Breaker::off()));
    until(|| member.status().retried >= 200).await;
    let before = member.status();
    sleep(millis(200_500)).await;
    let after = member.status();
    // A second timer for any record would show as attempts beyond one a second.
    assert_eq!(after.retried, 200 * 201);
    assert_eq!(after.buffered_records, 200);
    assert!(after.buffered_bytes <= before.buffered_bytes);
}

struct Touchy;

impl Codec<()> for Touchy {
    fn decode(&self, bytes: &[u8]) -> Result<(), BoxError> {
        assert!(bytes != b"decoder", "in the decoder");
        Ok(())
    }
}

#[derive(Debug)]
struct Unprintable;

impl std::fmt::Display for Unprintable {
    fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        panic!("in an error's text")
    }
}

impl std::error::Error for Unprintable {}

#[tokio::test(start_paused = true)]
async fn every_record_gets_an_outcome_wherever_the_users_code_panics() {
    let rig = Rig::new(1);
    for place in ["decoder", "call", "future", "error", "tenant", "nowhere"] {
        rig.cluster.send(TOPIC, Message::new(place).key(place));
    }
    let handler = handler_fn(Touchy, |record: Record<()>| {
        assert!(record.key() != Some(b"call"), "before the future");
        async move {
            assert!(record.key() != Some(b"future"), "in the future");
            match record.key() {
                Some(b"error") => Err(Unprintable.into()),
                _ => Ok(()),
            }
        }
    });
    let options = TopicOptions::new().tenant_rate_limit(Rate::per_second(100), |record| {
        assert!(record.key() != Some(b"tenant"), "in the tenant function");
        None
    });
    let builder = rig.builder(Mode::KeyOrdered).dead_letter(DLQ);
    let member = rig.start(builder.topic_with(TOPIC, handler, options));
    member.caught_up().await;
    assert_eq!(sorted(offsets(&rig.group.dead_lettered())), [0, 1, 2, 3]);
    assert_eq!(sorted(rig.succeeded()), [4, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_log_subscriber_that_panics_costs_no_record() {
    let (rig, gate) = (Rig::filled(1, 3), Gate::failing(|_, offset| offset == 1));
    let broken = || -> std::io::Sink { panic!("in the subscriber") };
    let _log =
        tracing::subscriber::set_default(tracing_subscriber::fmt().with_writer(broken).finish());
    let member = rig.start(rig.pool(&gate).dead_letter(DLQ));
    member.caught_up().await;
    assert_eq!(member.stop().await.unwrap().dead_lettered, 1);
    assert_eq!(sorted(rig.succeeded()), [0, 2]);
}
