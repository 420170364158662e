//! What the handlers that the macros make do in a pool.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use highmark::testing::{Cluster, Group, Message, Outcome};
use highmark::{
    Batch, Breaker, Builder, Failure, Mode, Pool, Record, Retry, TopicOptions, batch_handler,
    handler,
};
use parking_lot::Mutex;
use tokio::time::sleep;

type Seen = Mutex<Vec<Vec<u32>>>;

/// Runs a pool over the JSON numbers in `records`, each with its key, to the end.
async fn run(records: &[(&str, u32)], build: impl FnOnce(Builder) -> Builder) -> Group {
    let cluster = Cluster::new();
    cluster.create_topic("t", 1);
    cluster.create_topic("dlq", 1);
    for (key, number) in records {
        cluster.send("t", Message::json(number).key(key));
    }
    let pool = build(Pool::builder(cluster.kafka("g"))).build().unwrap();
    let member = cluster.start(pool);
    member.caught_up().await;
    member.stop().await.unwrap();
    cluster.group("g")
}

fn note(seen: &Seen, batch: &Batch<u32>) {
    let numbers = batch.iter().map(|number| **number).collect();
    seen.lock().push(numbers);
}

#[tokio::test(start_paused = true)]
async fn each_argument_is_lent_its_own_state_across_awaits() {
    struct Scale(u32);

    impl Scale {
        #[handler(json)]
        async fn apply(
            &self,
            number: Record<u32>,
            add: &u32,
            take: &u32,
            seen: &Seen,
        ) -> Result<()> {
            sleep(Duration::from_secs(1)).await;
            seen.lock().push(vec![*number * self.0 + add - take]);
            Ok(())
        }
    }

    let seen = Arc::new(Seen::default());
    let handler = Scale(100).apply(20, 3, seen.clone());
    run(&[("a", 1), ("a", 2)], |pool| pool.topic("t", handler)).await;
    assert_eq!(*seen.lock(), [[117], [217]]);
}

#[tokio::test(start_paused = true)]
async fn any_error_type_is_retried_and_the_options_expression_applies() {
    fn twice() -> TopicOptions {
        let retry = Retry::new().attempts(2);
        let options = TopicOptions::new().breaker(Breaker::off());
        options.retry(retry).dead_letter("dlq")
    }

    #[handler(json, options = twice())]
    async fn odd(number: Record<u32>) -> Result<()> {
        ensure!(*number % 2 == 1, "even");
        Ok(())
    }

    let records = [("a", 1), ("b", 2), ("c", 3)];
    let group = run(&records, |pool| pool.topic("t", odd())).await;
    let attempts = group.attempts();
    let offsets = attempts.iter().map(|attempt| attempt.record.offset());
    assert_eq!(Vec::from_iter(offsets), [0, 1, 1, 2]);
    assert_eq!(group.dead_lettered()[0].offset(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_timeout_overrides_the_pools() {
    #[handler(json, timeout = "1m 30s")]
    async fn slow(seconds: Record<u64>) -> Result<(), Failure> {
        sleep(Duration::from_secs(*seconds / u64::from(seconds.attempt()))).await;
        Ok(())
    }

    let build = |pool: Builder| pool.topic("t", slow()).timeout(Duration::from_secs(1));
    let attempts = run(&[("a", 89), ("a", 91)], build).await.attempts();
    let succeeded = (attempts.iter()).map(|it| it.outcome == Some(Outcome::Succeeded));
    assert_eq!(Vec::from_iter(succeeded), [true, false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_closes_at_the_given_size_and_wait() {
    #[batch_handler(json, size = 2, wait = "7s")]
    async fn pairs(batch: Batch<u32>, seen: &Seen) -> Result<(), Failure> {
        note(seen, &batch);
        Ok(())
    }

    let seen = Arc::new(Seen::default());
    let records = [("a", 1), ("a", 2), ("a", 3)];
    let group = run(&records, |pool| pool.topic("t", pairs(seen.clone()))).await;
    assert_eq!(*seen.lock(), [vec![1, 2], vec![3]]);
    let attempts = group.attempts();
    assert_eq!((attempts[2].started - attempts[0].started).as_secs(), 7);
}

#[tokio::test(start_paused = true)]
async fn the_options_for_keys_and_bytes_shape_the_batches() {
    macro_rules! batches {
        ($($option:tt)*) => {{
            #[batch_handler(json, $($option)*)]
            async fn handle(batch: Batch<u32>, seen: &Seen) -> Result<(), Failure> {
                note(seen, &batch);
                Ok(())
            }

            let seen = Arc::new(Seen::default());
            let build = |pool: Builder| pool.topic("t", handle(seen.clone())).mode(Mode::KeyOrdered);
            run(&[("a", 1), ("a", 2), ("a", 3)], build).await;
            std::mem::take(&mut *seen.lock())
        }};
    }

    assert_eq!(batches!(), [[1, 2, 3]]);
    assert_eq!(batches!(one_per_key), [[1], [2], [3]]);
    assert_eq!(batches!(newest_per_key), [[3]]);
    assert_eq!(batches!(max_bytes = 4), [vec![1, 2], vec![3]]);
}

#[tokio::test(start_paused = true)]
async fn without_splitting_a_batch_shares_its_culprits_fate() {
    #[batch_handler(json, split = false)]
    async fn whole(batch: Batch<u32>) -> Result<(), Failure> {
        match batch.iter().any(|number| **number == 2) {
            true => Err(Failure::dead_letter("one is bad")),
            false => Ok(()),
        }
    }

    let build = |pool: Builder| {
        pool.topic("t", whole())
            .mode(Mode::SharedPool)
            .dead_letter("dlq")
    };
    let group = run(&[("a", 1), ("b", 2), ("c", 3)], build).await;
    assert_eq!(group.dead_lettered().len(), 3);
}
