//! The manual's code that is part of no example. It only has to compile.

#![allow(dead_code, unused_variables, unused_must_use)]

use std::time::{Duration, SystemTime};

use anyhow::Result;
use highmark::{
    BoxError, Builder, Control, DeadLetterSink, DeadLetters, Failure, Handler, HandlerExt, Json,
    Kafka, Letter, Mode, OrFailure, Pool, Publisher, Rate, Record, RecordId, Replay, Retry, Sasl,
    Settings, Start, Tls, Token, TopicOptions, shutdown_signal,
};
use highmark_examples::Order;
use tower::layer::util::Identity;
use tower::limit::{ConcurrencyLimitLayer, RateLimitLayer};
use tower::timeout::TimeoutLayer;

struct Db;

impl Db {
    async fn charge(&self, order: &Order) -> Result<u64> {
        Ok(0)
    }

    async fn insert(&self, value: Option<&[u8]>, error: &str) -> Result<()> {
        Ok(())
    }
}

fn validate(order: &Order) -> Result<()> {
    Ok(())
}

#[highmark::handler(json)]
async fn bill(order: Record<Order>, db: &Db) -> Result<(), Failure> {
    validate(&order).or_dead_letter()?; // an invalid order is set aside
    db.charge(&order).await?; // any other error is retried
    Ok(())
}

async fn first_pool(db: Db) -> Result<()> {
    tracing_subscriber::fmt().init();

    let pool = Pool::builder(Kafka::new("localhost:9092", "billing"))
        .topic("orders", bill(db))
        .mode(Mode::KeyOrdered)
        .dead_letter("orders.dlq")
        .build()?;
    let report = pool.run_until(shutdown_signal()).await?;
    Ok(())
}

fn mode(kafka: Kafka, db: Db) -> Builder {
    Pool::builder(kafka)
        .topic("orders", bill(db))
        .mode(Mode::KeyOrdered)
        .concurrency(1_000)
}

fn two_topics(kafka: Kafka, db: Db, refund: impl Handler) -> Builder {
    let refunds = TopicOptions::new()
        .rate_limit(Rate::per_second(50))
        .dead_letter("refunds.dlq");
    Pool::builder(kafka)
        .topic("orders", bill(db))
        .topic_with("refunds", refund, refunds)
        .dead_letter("orders.dlq")
}

#[highmark::handler(json)]
async fn invoice(order: Record<Order>, db: &Db, events: &Publisher<Json>) -> Result<(), Failure> {
    let invoice = db.charge(&order).await?;
    events.publish(&order, &invoice);
    Ok(())
}

fn pool(kafka: Kafka, db: Db) -> Result<Pool> {
    let events = kafka.publisher("invoices", Json)?;
    let builder = Pool::builder(kafka).topic("orders", invoice(db, events));
    Ok(builder.build()?)
}

fn retries(kafka: Kafka) -> Builder {
    let (first, longest) = (Duration::from_millis(200), Duration::from_secs(30));
    Pool::builder(kafka)
        .retry(Retry::new().attempts(8).backoff(first, longest))
        .timeout(Duration::from_secs(5))
        .dead_letter("orders.dlq")
}

fn fallback<H: Handler>(builder: Builder, live_price: H, cached_price: H) -> Builder {
    builder.topic("orders", live_price.fallback(cached_price))
}

fn hold_key(builder: Builder) -> Builder {
    builder.dead_letter(DeadLetters::topic("orders.dlq").hold_key())
}

struct Table(Db);

#[highmark::async_trait]
impl DeadLetterSink for Table {
    async fn send(&self, letter: &Letter) -> Result<(), BoxError> {
        let (value, error) = (letter.record().value(), letter.error());
        Ok(self.0.insert(value, error).await?)
    }
}

fn with_table(builder: Builder, db: Db) -> Builder {
    builder.dead_letter(DeadLetters::sink(Table(db)))
}

fn build_idempotency_key(id: RecordId, cutoff_millis: i64) -> String {
    match id.timestamp() {
        Some(timestamp) if timestamp >= cutoff_millis => id.to_string(),
        _ => id.without_timestamp().to_string(),
    }
}

async fn replay(db: Db) -> Result<()> {
    let kafka = Kafka::new("localhost:9092", "billing");
    let report = highmark::replay_dead_letters(kafka, "orders.dlq").await?;

    let report = Pool::builder(Kafka::new("localhost:9092", "billing"))
        .topic("orders", bill(db))
        .mode(Mode::KeyOrdered)
        .dead_letter("orders.dlq")
        .build_replay(Replay::new("orders.dlq").error_containing("no account"))?
        .run_until(shutdown_signal())
        .await?;
    Ok(())
}

fn rates(kafka: Kafka, send: impl Handler) -> Builder {
    let emails = TopicOptions::new()
        .rate_limit(Rate::per_second(500))
        .tenant_rate_limit(Rate::per_minute(600), |record| {
            record.header("tenant").map(Vec::from)
        });
    Pool::builder(kafka)
        .rate_limit(Rate::per_second(2_000))
        .topic_with("emails", send, emails)
}

fn adaptive(builder: Builder) -> Builder {
    builder.mode(Mode::KeyOrdered).adaptive_concurrency(5_000)
}

fn layers(kafka: Kafka, db: Db) -> Builder {
    let refund_service = tower::service_fn(|_: Record<Order>| async { Ok::<_, BoxError>(()) });
    let orders = bill(db)
        .layer(ConcurrencyLimitLayer::new(50))
        .layer(TimeoutLayer::new(Duration::from_secs(5)));
    Pool::builder(kafka)
        .topic("orders", orders)
        .topic("refunds", highmark::from_service(Json, refund_service))
        .layer(RateLimitLayer::new(1_000, Duration::from_secs(1)))
}

async fn control(pool: Pool) -> Result<()> {
    let control = pool.control();
    let running = tokio::spawn(pool.run_until(shutdown_signal()));

    control.pause("refunds")?;
    control.set_concurrency(100)?;

    let report = running.await??;

    control.dead_letter("orders", 3, 1_041)?; // or control.skip("orders", 3, 1_041)
    Ok(())
}

fn admin(pool: Pool, your_authentication: Identity) {
    let admin = pool.admin_router().layer(your_authentication);
    let app = pool.router().nest("/admin", admin);
}

async fn positions(control: Control, yesterday: SystemTime) -> Result<()> {
    let kafka = Kafka::new("localhost:9092", "audit")
        .start_at(Start::Time(yesterday))
        .start_partition_at("orders", 3, Start::Offset(1_200));

    let offsets = control.rewind("orders", Start::Time(yesterday)).await?;
    Ok(())
}

async fn backfill(db: Db, from: SystemTime, until: SystemTime) -> Result<()> {
    let pool = Pool::builder(Kafka::new("localhost:9092", "billing-backfill"))
        .topic("orders", bill(db))
        .between(from..until)
        .build()?;
    let report = pool.run_until(shutdown_signal()).await?;
    anyhow::ensure!(report.reached_stop, "interrupted; run it again to go on");
    Ok(())
}

fn settings(db: Db) -> Result<()> {
    let settings = Settings::new().file("highmark.toml")?.env("HIGHMARK")?;

    let pool = Pool::builder(settings.kafka())
        .topic("orders.eu", bill(db))
        .concurrency(500) // unless the file or a variable says otherwise
        .settings(&settings)
        .build()?;

    let kafka = Kafka::from_properties_file("client.properties")?.group("billing");
    Ok(())
}

struct Grant {
    access_token: String,
    expires_in: Duration,
}

async fn request_token() -> Result<Grant, BoxError> {
    Err("there is no identity provider".into())
}

fn security(password: &str) {
    let public = Tls::new(); // trusts the system's authorities
    let private = Tls::new().ca_file("ca.pem");
    let mutual = Tls::new()
        .ca_file("ca.pem")
        .identity_files("client.pem", "client.key");

    let kafka = Kafka::new("kafka.example.com:9093", "billing").tls(mutual);

    let kafka = Kafka::new("kafka.example.com:9093", "billing")
        .tls(Tls::new())
        .sasl(Sasl::scram_sha_512("billing", password)); // or scram_sha_256, or plain

    let kafka = Kafka::new("kafka.example.com:9093", "billing")
        .tls(Tls::new())
        .sasl(Sasl::oauth(|| async {
            let grant = request_token().await?;
            let expiry = SystemTime::now() + grant.expires_in;
            Ok(Token::new(grant.access_token, expiry))
        }));
}

async fn in_a_pod(kafka: Kafka, brokers: &str, db: Db) -> Result<()> {
    let pool = Pool::builder(kafka)
        .topic("orders", bill(db))
        .http("0.0.0.0:9464")
        .build()?;
    pool.run_until(shutdown_signal()).await?;

    let kafka = Kafka::new(brokers, "billing")
        .instance_id_from_env("POD_NAME")
        .session_timeout(Duration::from_secs(90));
    Ok(())
}
