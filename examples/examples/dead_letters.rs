//! Records that cannot succeed become dead letters, and are replayed once the cause is fixed.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use highmark::{Failure, Kafka, Mode, Pool, Record, replay_dead_letters};
use highmark_examples::{Demo, Order, orders};
use parking_lot::RwLock;

type Accounts = RwLock<HashSet<String>>;

#[highmark::handler(json)]
async fn bill(order: Record<Order>, accounts: &Accounts) -> Result<(), Failure> {
    if !accounts.read().contains(&order.customer) {
        return Err(Failure::dead_letter("the customer has no account"));
    }
    println!("billed order {}", order.id);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let demo = Demo::with_orders(&orders(6, 2)).await?;
    let kafka = Kafka::new(&demo.brokers, &demo.group);
    let accounts = Arc::new(RwLock::new(HashSet::from(["customer-0".to_owned()])));

    let pool = Pool::builder(kafka.clone())
        .topic(&demo.topic, bill(accounts.clone()))
        .mode(Mode::KeyOrdered)
        .dead_letter(&demo.dead_letters)
        .build()?;
    let control = pool.control();

    // What an operator would do, while the pool keeps running.
    let repair = async {
        demo.done(&demo.group)?.await;
        println!("opening the missing account");
        accounts.write().insert("customer-1".into());
        let replay = replay_dead_letters(kafka, &demo.dead_letters).await?;
        println!("replayed {} letters", replay.replayed);
        demo.done(&demo.group)?.await;
        control.shutdown();
        anyhow::Ok(())
    };
    let (report, ()) = tokio::try_join!(async { Ok(pool.run().await?) }, repair)?;
    println!("{report:?}");
    Ok(())
}
