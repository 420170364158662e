//! The smallest consumer with JSON, key order, retries, dead letters and graceful shutdown.

use anyhow::{Result, ensure};
use highmark::{Failure, Kafka, Mode, OrFailure, Pool, Record};
use highmark_examples::{Demo, Order, orders};

#[highmark::handler(json)]
async fn bill(order: Record<Order>) -> Result<(), Failure> {
    validate(&order).or_dead_letter()?;
    charge(&order, order.attempt()).await?; // any other error is retried
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut orders = orders(10, 4);
    orders[3].cents = -1;
    let demo = Demo::with_orders(&orders).await?;
    let shutdown = demo.done(&demo.group)?;

    let pool = Pool::builder(Kafka::new(&demo.brokers, &demo.group))
        .topic(&demo.topic, bill())
        .mode(Mode::KeyOrdered)
        .dead_letter(&demo.dead_letters)
        .build()?;
    let report = pool.run_until(shutdown).await?;

    println!("{report:?}");
    Ok(())
}

fn validate(order: &Order) -> Result<()> {
    ensure!(order.cents > 0, "the amount is not positive");
    Ok(())
}

/// A payment service that is busy when order 5 first comes.
async fn charge(order: &Order, attempt: u32) -> Result<()> {
    ensure!((order.id, attempt) != (5, 1), "the payment service is busy");
    println!("charged order {} at attempt {attempt}", order.id);
    Ok(())
}
