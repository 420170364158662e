//! HTTP enrichment: each handler looks up one customer, and the coalescer makes bulk requests of that.
//! Tower layers guard both the requests and the handler.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, anyhow};
use axum::routing::post;
use highmark::{Coalescer, Failure, HandlerExt, Kafka, Mode, Pool, Record};
use highmark_examples::{Demo, Order, orders};
use tower::ServiceBuilder;
use tower::timeout::TimeoutLayer;

#[derive(serde::Serialize, serde::Deserialize, Clone)]
struct Profile {
    customer: String,
    country: String,
}

type Profiles = Coalescer<String, Profile>;

#[highmark::handler(json)]
async fn enrich(order: Record<Order>, profiles: &Profiles) -> Result<(), Failure> {
    let profile = profiles.call(order.customer.clone()).await?;
    ship(&order, &profile).await?;
    Ok(())
}

fn profiles(url: String) -> Result<Profiles> {
    let http = reqwest::Client::builder().no_proxy().build()?;
    let bulk_lookup = ServiceBuilder::new()
        .rate_limit(50, Duration::from_secs(1))
        .timeout(Duration::from_secs(5))
        .service_fn(move |customers: Vec<String>| {
            let response = http.post(&url).json(&customers).send();
            async { response.await?.error_for_status()?.json().await }
        });
    let builder = Coalescer::builder()
        .size(100)
        .wait(Duration::from_millis(20));
    Ok(builder.max_in_flight(8).merge_equal().build(bulk_lookup)?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let demo = Demo::with_orders(&orders(2_000, 1_000)).await?;
    let requests = Arc::new(AtomicUsize::new(0));
    let url = serve_profiles(requests.clone()).await?;

    let handler = enrich(profiles(url)?).layer(TimeoutLayer::new(Duration::from_secs(10)));
    let pool = Pool::builder(Kafka::new(&demo.brokers, &demo.group))
        .topic(&demo.topic, handler)
        .mode(Mode::KeyOrdered)
        .concurrency(1_000)
        .build()?;
    let report = pool.run_until(demo.done(&demo.group)?).await?;

    let requests = requests.load(Relaxed);
    println!("{} orders enriched in {requests} requests", report.finished);
    Ok(())
}

async fn ship(order: &Order, profile: &Profile) -> Result<()> {
    let is_own = profile.customer == order.customer;
    is_own.then_some(()).ok_or(anyhow!("another's profile"))
}

/// A service on loopback that takes 50 ms for any number of customers. Gives its URL.
async fn serve_profiles(requests: Arc<AtomicUsize>) -> Result<String> {
    let lookup = move |axum::Json(customers): axum::Json<Vec<String>>| async move {
        requests.fetch_add(1, Relaxed);
        tokio::time::sleep(Duration::from_millis(50)).await;
        let profile = |customer| Profile {
            customer,
            country: "NZ".into(),
        };
        axum::Json(Vec::from_iter(customers.into_iter().map(profile)))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/profiles", listener.local_addr()?);
    let routes = axum::Router::new().route("/profiles", post(lookup));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(url)
}
