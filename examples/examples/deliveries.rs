//! A pipeline of your own: read records from a stream, and finish each once its effect is durable.

use anyhow::Result;
use futures::StreamExt;
use highmark::{Deliveries, Json, Kafka, Mode, Pool, deliveries};
use highmark_examples::{Demo, Order, orders};

async fn pipeline(orders: Deliveries<Order>) -> i64 {
    let mut total = 0;
    let mut chunks = orders.ready_chunks(32);
    while let Some(chunk) = chunks.next().await {
        total += chunk.iter().map(|order| order.cents).sum::<i64>();
        for order in chunk {
            order.finish();
        }
    }
    total
}

#[tokio::main]
async fn main() -> Result<()> {
    let demo = Demo::with_orders(&orders(100, 10)).await?;
    let shutdown = demo.done(&demo.group)?;

    let (handler, orders) = deliveries(Json, 64);
    let pool = Pool::builder(Kafka::new(&demo.brokers, &demo.group))
        .topic(&demo.topic, handler)
        .mode(Mode::KeyOrdered)
        .build()?;
    // The stream ends when the pool has stopped.
    let (report, total) = tokio::join!(pool.run_until(shutdown), pipeline(orders));

    println!("{} orders, {total} cents", report?.finished);
    Ok(())
}
