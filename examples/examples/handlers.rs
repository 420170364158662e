//! One handler written four ways: as a function, a method, a closure and a hand-written `Handler`.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use highmark::{Codec, Failure, Handler, Json, Kafka, Pool, Record, TopicOptions, handler_fn};
use highmark_examples::{Demo, Order, orders};

#[derive(Default)]
struct Till(AtomicI64);

impl Till {
    async fn add(&self, cents: i64) -> Result<()> {
        self.0.fetch_add(cents, Relaxed);
        Ok(())
    }
}

#[highmark::handler(json, timeout = "5s")]
async fn bill(order: Record<Order>, till: &Till) -> Result<(), Failure> {
    till.add(order.cents).await?;
    Ok(())
}

struct Shop {
    till: Arc<Till>,
}

impl Shop {
    #[highmark::handler(json, name = "shop")]
    async fn bill(&self, order: Record<Order>) -> Result<(), Failure> {
        self.till.add(order.cents).await?;
        Ok(())
    }
}

fn closure(till: Arc<Till>) -> impl Handler {
    handler_fn(Json, move |order: Record<Order>| {
        let till = till.clone();
        async move { Ok(till.add(order.cents).await?) }
    })
}

struct Billing {
    till: Arc<Till>,
}

impl Handler for Billing {
    type Value = Order;

    fn codec(&self) -> impl Codec<Order> {
        Json
    }

    async fn handle(&self, order: Record<Order>) -> Result<(), Failure> {
        self.till.add(order.cents).await?;
        Ok(())
    }

    fn options(&self) -> TopicOptions {
        TopicOptions::new().timeout(Duration::from_secs(5))
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let demo = Demo::with_orders(&orders(100, 10)).await?;
    tokio::try_join!(
        run(&demo, "function", bill),
        run(&demo, "method", |till| Shop { till }.bill()),
        run(&demo, "closure", closure),
        run(&demo, "trait", |till| Billing { till }),
    )?;
    Ok(())
}

/// Reads the topic in a group of its own.
async fn run<H: Handler>(demo: &Demo, way: &str, make: impl Fn(Arc<Till>) -> H) -> Result<()> {
    let group = format!("{}-{way}", demo.group);
    let till = Arc::new(Till::default());
    let pool = Pool::builder(Kafka::new(&demo.brokers, &group))
        .topic(&demo.topic, make(till.clone()))
        .build()?;
    pool.run_until(demo.done(&group)?).await?;
    println!("{way}: {} cents", till.0.load(Relaxed));
    Ok(())
}
