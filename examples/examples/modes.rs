//! The same records in each of the four modes: how many run at once, and whether keys keep their order.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use highmark::{Failure, Kafka, Mode, Pool, Record};
use highmark_examples::{Demo, Order, orders};
use parking_lot::Mutex;

#[derive(Default)]
struct Watch {
    running: usize,
    most_running: usize,
    last_of_customer: HashMap<String, u32>,
    overtaken: usize,
}

#[highmark::handler(json)]
async fn work(order: Record<Order>, watch: &Mutex<Watch>) -> Result<(), Failure> {
    {
        let mut watch = watch.lock();
        watch.running += 1;
        watch.most_running = watch.most_running.max(watch.running);
    }
    // A customer's first order is the slowest, so later ones overtake it if they may.
    let millis = if order.id < 20 { 500 } else { 10 };
    tokio::time::sleep(Duration::from_millis(millis)).await;

    let mut watch = watch.lock();
    watch.running -= 1;
    let Order { id, customer, .. } = order.into_value();
    if watch.last_of_customer.insert(customer, id) > Some(id) {
        watch.overtaken += 1;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let demo = Demo::with_orders(&orders(200, 20)).await?;
    tokio::try_join!(
        run(&demo, "partition-ordered", Mode::PartitionOrdered),
        run(&demo, "key-ordered", Mode::KeyOrdered),
        run(&demo, "shared-pool", Mode::SharedPool),
        run(
            &demo,
            "bounded-channel",
            Mode::BoundedChannel { capacity: 100 }
        ),
    )?;
    Ok(())
}

/// Reads the topic in a group of its own.
async fn run(demo: &Demo, name: &str, mode: Mode) -> Result<()> {
    let group = format!("{}-{name}", demo.group);
    let watch = Arc::new(Mutex::new(Watch::default()));
    let pool = Pool::builder(Kafka::new(&demo.brokers, &group))
        .topic(&demo.topic, work(watch.clone()))
        .mode(mode)
        .concurrency(50)
        .build()?;
    let report = pool.run_until(demo.done(&group)?).await?;

    let watch = watch.lock();
    let order = if watch.overtaken == 0 {
        "kept"
    } else {
        "not kept"
    };
    println!(
        "{name}: {} orders, up to {} at once, key order {order}",
        report.finished, watch.most_running
    );
    Ok(())
}
