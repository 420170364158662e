//! What key order gains: the same orders and the same slow handler, in partition order and in key order.
//!
//! Each order takes two calls of 50 ms. With one order per partition at a time, 6 partitions cannot
//! pass 60 a second. With one per customer, the partition count no longer matters.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use highmark::{Failure, Kafka, Mode, Pool, Record};
use highmark_examples::{Demo, Order, orders};
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

const ORDERS: u32 = 500;
const CUSTOMERS: u32 = 250;

#[highmark::handler(json)]
async fn fulfil(_order: Record<Order>, meter: &Meter) -> Result<(), Failure> {
    meter.start();
    slow_call().await; // reserve the stock
    slow_call().await; // charge the card
    meter.finish();
    Ok(())
}

async fn slow_call() {
    tokio::time::sleep(Duration::from_millis(50)).await;
}

#[tokio::main]
async fn main() -> Result<()> {
    let demo = Demo::with_orders(&orders(ORDERS, CUSTOMERS)).await?;
    println!("{ORDERS} orders of {CUSTOMERS} customers in 6 partitions; two 50 ms calls each");

    let by_partition = run(&demo, "partition", Mode::PartitionOrdered).await?;
    let by_key = run(&demo, "key", Mode::KeyOrdered).await?;
    println!("\nkey order is {:.0} times as fast", by_key / by_partition);
    Ok(())
}

/// Handles all orders in a group of its own, and gives the rate.
async fn run(demo: &Demo, order: &str, mode: Mode) -> Result<f64> {
    println!();
    let group = format!("{}-{order}", demo.group);
    let meter = Arc::new(Meter::new(order)?);
    let pool = Pool::builder(Kafka::new(&demo.brokers, &group))
        .topic(&demo.topic, fulfil(meter.clone()))
        .mode(mode)
        .build()?;
    let report = pool.run_until(demo.done(&group)?).await?;
    meter.bar.finish_and_clear();
    let finished = report.finished;
    ensure!(finished >= ORDERS.into(), "stopped after {finished} orders");

    let seconds = meter.busy.lock().as_secs_f64();
    let rate = finished as f64 / seconds;
    println!("{order} order: {finished} orders in {seconds:.1} s, {rate:.0} orders/s");
    let offsets = demo.offsets(&group)?.read().await?;
    let (committed, ends): (Vec<_>, Vec<_>) = offsets.into_iter().unzip();
    println!("  committed offsets {committed:?}\n  ends of the logs  {ends:?}");
    Ok(rate)
}

/// Shows progress, and times the run from its first order to its last: joining the group is left out.
struct Meter {
    bar: ProgressBar,
    first: OnceLock<Instant>,
    busy: Mutex<Duration>,
}

impl Meter {
    fn new(order: &str) -> Result<Self> {
        let style = ProgressStyle::with_template("{prefix} order {bar:40} {pos}/{len} {msg}")?;
        let bar = ProgressBar::new(ORDERS.into()).with_style(style);
        let bar = bar.with_prefix(order.to_owned());
        bar.set_message("joining the group");
        Ok(Self {
            bar,
            first: OnceLock::new(),
            busy: Mutex::default(),
        })
    }

    fn start(&self) -> Instant {
        *self.first.get_or_init(|| {
            self.bar.set_message("");
            Instant::now()
        })
    }

    fn finish(&self) {
        *self.busy.lock() = self.start().elapsed();
        self.bar.inc(1);
    }
}
