//! Batched upserts into SQLite: one transaction for many records, and a bad record fails alone.

use std::sync::Arc;

use anyhow::Result;
use highmark::{Batch, Failure, Kafka, Pool};
use highmark_examples::{Demo, Order, orders};
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode};

const SCHEMA: &str = "CREATE TABLE orders (
    id INTEGER PRIMARY KEY, customer TEXT NOT NULL, cents INTEGER NOT NULL CHECK (cents > 0))";

/// An upsert can be repeated, as it will be after a crash.
const UPSERT: &str = "INSERT INTO orders VALUES (?1, ?2, ?3)
    ON CONFLICT (id) DO UPDATE SET customer = ?2, cents = ?3";

#[highmark::batch_handler(json, size = 100, wait = "50ms")]
async fn store(batch: Batch<Order>, db: &Arc<Mutex<Connection>>) -> Result<(), Failure> {
    let db = db.clone();
    // SQLite blocks its thread, which a handler must not do.
    tokio::task::spawn_blocking(move || upsert(&mut db.lock(), &batch)).await?
}

fn upsert(db: &mut Connection, batch: &Batch<Order>) -> Result<(), Failure> {
    let transaction = db.transaction()?;
    for order in batch {
        let row = (order.id, &order.customer, order.cents);
        match transaction.prepare_cached(UPSERT)?.execute(row) {
            Ok(_) => {}
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) => {
                batch.fail(order, Failure::dead_letter(error));
            }
            Err(error) => return Err(error.into()), // rolls back; the batch is retried
        }
    }
    Ok(transaction.commit()?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut orders = orders(1_000, 50);
    orders[500].cents = -1;
    let demo = Demo::with_orders(&orders).await?;

    let folder = tempfile::tempdir()?;
    let db = Connection::open(folder.path().join("orders.db"))?;
    db.execute(SCHEMA, ())?;
    let db = Arc::new(Mutex::new(db));

    let pool = Pool::builder(Kafka::new(&demo.brokers, &demo.group))
        .topic(&demo.topic, store(db.clone()))
        .concurrency(1) // SQLite has one writer
        .dead_letter(&demo.dead_letters)
        .build()?;
    let report = pool.run_until(demo.done(&demo.group)?).await?;

    let count = "SELECT count(*) FROM orders";
    let rows: u32 = db.lock().query_one(count, (), |row| row.get(0))?;
    println!("{rows} rows, {} dead letter", report.dead_lettered);
    Ok(())
}
