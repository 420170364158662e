//! Code that runs when partitions come and go, and at each step of a shutdown.

use std::time::Duration;

use anyhow::Result;
use highmark::{Hooks, Json, Kafka, Pool, Rebalance, Record, ShutdownStep, handler_fn};
use highmark_examples::{Demo, Order, orders};

struct Narrator;

#[highmark::async_trait]
impl Hooks for Narrator {
    async fn assigned(&self, rebalance: &Rebalance) {
        println!("assigned {} partitions", rebalance.partitions.len());
    }

    async fn revoked(&self, rebalance: &Rebalance) {
        println!("handed over {} partitions", rebalance.partitions.len());
    }

    async fn shutdown(&self, step: ShutdownStep, elapsed: Duration) {
        println!("shutdown: {step:?} after {elapsed:.0?}");
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let demo = Demo::with_orders(&orders(100, 10)).await?;
    let handler = handler_fn(Json, |_: Record<Order>| async { Ok(()) });
    let pool = Pool::builder(Kafka::new(&demo.brokers, &demo.group))
        .topic(&demo.topic, handler)
        .hooks(Narrator)
        .drain_deadline(Duration::from_secs(10))
        .build()?;
    let report = pool.run_until(demo.done(&demo.group)?).await?;
    println!("{report:?}");
    Ok(())
}
