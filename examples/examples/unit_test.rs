//! A unit test with the test kit: the production engine, no broker, and hours of backoff in no time.
//!
//! In your own crate, mark the function `#[tokio::test(start_paused = true)]`.

use std::time::Duration;

use anyhow::Result;
use highmark::testing::{Cluster, Message};
use highmark::{Failure, Mode, Pool, Record, Retry};
use highmark_examples::{Order, orders};

#[highmark::handler(json)]
async fn bill(order: Record<Order>) -> Result<(), Failure> {
    match (order.id, order.attempt()) {
        (1, 1..=2) => Err(Failure::retry("the payment service is busy")),
        (2, _) => Err(Failure::dead_letter("the card is blocked")),
        _ => Ok(()),
    }
}

async fn a_busy_service_is_retried_and_a_blocked_card_is_set_aside() -> Result<()> {
    let cluster = Cluster::new();
    cluster.create_topic("orders", 1);
    cluster.create_topic("orders.dlq", 1);
    for order in orders(4, 4) {
        cluster.send("orders", Message::json(&order).key(&order.customer));
    }

    let hour = Duration::from_secs(3_600);
    let pool = Pool::builder(cluster.kafka("billing"))
        .topic("orders", bill())
        .mode(Mode::KeyOrdered)
        .retry(Retry::new().backoff(hour, hour))
        .dead_letter("orders.dlq")
        .build()?;
    let member = cluster.start(pool);
    member.caught_up().await;
    member.stop().await?;

    let group = cluster.group("billing");
    assert_eq!(group.succeeded().len(), 3);
    assert_eq!(group.retried()[0].offset(), 1);
    assert_eq!(group.dead_lettered()[0].offset(), 2);
    assert_eq!(group.committed("orders", 0), Some(4));
    Ok(())
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<()> {
    a_busy_service_is_retried_and_a_blocked_card_is_set_aside().await?;
    println!("the test passed");
    Ok(())
}
