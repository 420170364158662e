//! An order service: two HTTP calls, a row in SQLite and an event, each of which bears a repeat.
//!
//! `order_service run --help` shows how to run it on your own topics, until it is stopped.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use highmark::{Failure, Json, Kafka, Mode, Pool, Publisher, Record, shutdown_signal};
use highmark_examples::{Demo, Order, Shop, orders, own_settings};
use parking_lot::Mutex;
use rusqlite::Connection;

const SCHEMA: &str = "PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS paid (record TEXT PRIMARY KEY, id INTEGER, cents INTEGER)";

/// Takes orders from a topic, charges them, and publishes an event for each.
#[derive(clap::Parser)]
struct Settings {
    #[arg(long, value_name = "HOST:PORT")]
    brokers: String,
    #[arg(long)]
    group: String,
    /// Makes it a static member, which takes its partitions back at once after a crash
    #[arg(long)]
    instance_id: Option<String>,
    #[arg(long, value_name = "TOPIC")]
    orders: String,
    #[arg(long, value_name = "TOPIC")]
    events: String,
    /// Serves /reservations and /charges
    #[arg(long, value_name = "URL")]
    shop: String,
    #[arg(long, value_name = "FILE")]
    database: PathBuf,
}

struct Service {
    http: reqwest::Client,
    shop: String,
    db: Arc<Mutex<Connection>>,
    events: Publisher<Json>,
}

#[derive(serde::Serialize)]
struct Paid {
    order: u32,
    cents: i64,
}

#[highmark::handler(json, timeout = "30s")]
async fn take_order(order: Record<Order>, service: &Service) -> Result<(), Failure> {
    // The same at every repeat of this record, so each step below takes effect once.
    let id = order.id().to_string();

    for step in ["reservations", "charges"] {
        let request = service.http.post(format!("{}/{step}", service.shop));
        let request = request.header("Idempotency-Key", &id).json(order.value());
        request.send().await?.error_for_status()?;
    }

    let (db, row) = (service.db.clone(), (id.clone(), order.id, order.cents));
    let insert = "INSERT OR IGNORE INTO paid VALUES (?1, ?2, ?3)";
    tokio::task::spawn_blocking(move || db.lock().execute(insert, row)).await??;

    // Also when the row was there already: a crash may have come between the two.
    let paid = Paid {
        order: order.id,
        cents: order.cents,
    };
    service.events.publish(&order, &paid).header("cause", id);
    Ok(())
}

fn pool(settings: &Settings) -> Result<Pool> {
    let mut kafka = Kafka::new(&settings.brokers, &settings.group);
    if let Some(id) = &settings.instance_id {
        kafka = kafka.instance_id(id);
    }
    let db = Connection::open(&settings.database)?;
    db.busy_timeout(Duration::from_secs(10))?;
    db.execute_batch(SCHEMA)?;
    let service = Service {
        http: reqwest::Client::builder().no_proxy().build()?,
        shop: settings.shop.clone(),
        db: Arc::new(Mutex::new(db)),
        events: kafka.publisher(&settings.events, Json)?,
    };
    let builder = Pool::builder(kafka).topic(&settings.orders, take_order(service));
    Ok(builder.mode(Mode::KeyOrdered).concurrency(50).build()?)
}

#[tokio::main]
async fn main() -> Result<()> {
    if let Some(settings) = own_settings() {
        println!("{:?}", pool(&settings)?.run_until(shutdown_signal()).await?);
        return Ok(());
    }

    let demo = Demo::with_orders(&orders(200, 50)).await?;
    let (shop, folder) = (Shop::open().await?, tempfile::tempdir()?);
    let settings = Settings {
        brokers: demo.brokers.clone(),
        group: demo.group.clone(),
        instance_id: None,
        orders: demo.topic.clone(),
        events: demo.events.clone(),
        shop: shop.url.clone(),
        database: folder.path().join("orders.db"),
    };
    pool(&settings)?.run_until(demo.done(&demo.group)?).await?;

    let db = Connection::open(&settings.database)?;
    let rows: u32 = db.query_one("SELECT count(*) FROM paid", (), |row| row.get(0))?;
    let (charges, events) = (shop.acts("charges").len(), demo.count_events().await?);
    println!("{charges} charges, {rows} rows, {events} events");
    Ok(())
}
