//! The coalescer behind a pool's handlers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use highmark::testing::{Cluster, Message};
use highmark::{BoxError, Coalescer, Failure, Mode, Pool, Record, handler};
use tokio::time::sleep;

#[handler(json)]
async fn look_up(number: Record<u32>, doubles: &Coalescer<u32, u32>) -> Result<(), Failure> {
    // Uneven work before the call keeps the handlers from arriving in step.
    sleep(Duration::from_millis(u64::from(*number % 37))).await;
    match doubles.call(*number).await? == *number * 2 {
        true => Ok(()),
        false => Err(Failure::fatal("another caller's result")),
    }
}

#[tokio::test(start_paused = true)]
async fn a_thousand_handlers_make_at_most_one_call_for_every_90_records() {
    const RECORDS: u32 = 20_000;
    let cluster = Cluster::new();
    cluster.create_topic("t", 6);
    for number in 0..RECORDS {
        let key = (number % 5_000).to_string();
        cluster.send("t", Message::json(&number).key(key));
    }

    let calls = Arc::new(AtomicU32::new(0));
    let counted = calls.clone();
    let doubles = Coalescer::builder()
        .size(100)
        .build_fn(move |numbers: Vec<u32>| {
            counted.fetch_add(1, Relaxed);
            async move {
                sleep(Duration::from_millis(50)).await;
                Ok::<_, BoxError>(numbers.iter().map(|number| number * 2).collect())
            }
        });
    let pool = Pool::builder(cluster.kafka("g"))
        .topic("t", look_up(doubles.unwrap()))
        .mode(Mode::KeyOrdered)
        .concurrency(1_000);
    let member = cluster.start(pool.build().unwrap());
    member.caught_up().await;

    assert_eq!(member.stop().await.unwrap().finished, u64::from(RECORDS));
    let calls = calls.load(Relaxed);
    assert!(calls * 90 <= RECORDS, "{calls} calls");
}
