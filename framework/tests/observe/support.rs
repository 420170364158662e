//! A cluster with one topic, a handler that its records steer, and ways to read a pool's endpoints.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use highmark::prometheus::{Registry, TextEncoder};
use highmark::testing::{Cluster, Member, Message};
use highmark::{Builder, Failure, Handler, Mode, Pool, Record, Text, handler_fn};
use tokio::time::sleep;
use tower::ServiceExt;

/// The error of a record whose value is `fail`.
pub const ERROR: &str = "<script>alert(1)</script> & more";

pub const fn secs(secs: u64) -> Duration {
    Duration::from_secs(secs)
}

/// A value is `stuck`, `fail`, `flaky`, `bad` or `skip`, or else the milliseconds that its record takes.
pub fn handler() -> impl Handler<Value = String> {
    handler_fn(Text, |record: Record<String>| async move {
        match record.as_str() {
            "stuck" => std::future::pending().await,
            "fail" => Err(Failure::retry(ERROR)),
            "flaky" if record.attempt() == 1 => Err(Failure::retry("not yet")),
            "bad" => Err(Failure::dead_letter("bad")),
            "skip" => Err(Failure::skip("not wanted")),
            other => {
                if let Ok(millis) = other.parse() {
                    sleep(Duration::from_millis(millis)).await;
                }
                Ok(())
            }
        }
    })
}

/// A cluster with the topics `t` and `dlq`.
pub struct Rig {
    pub cluster: Cluster,
    pub registry: Registry,
}

impl Rig {
    pub fn new(partitions: i32) -> Self {
        crate::tracing::subscribe();
        let cluster = Cluster::new();
        cluster.create_topic("t", partitions);
        cluster.create_topic("dlq", 1);
        let registry = Registry::new();
        Self { cluster, registry }
    }

    /// Sends records without keys.
    pub fn send(&self, partition: i32, count: usize, value: &str) {
        for _ in 0..count {
            self.cluster
                .send("t", Message::new(value).partition(partition));
        }
    }

    /// A member of the group `g` with no topics yet, and no metrics.
    pub fn bare(&self) -> Builder {
        Pool::builder(self.cluster.kafka("g")).mode(Mode::KeyOrdered)
    }

    /// A member of `g` that reads `t`, and has no metrics.
    pub fn peer(&self) -> Builder {
        self.bare().topic("t", handler())
    }

    /// The member whose metrics [`scrape`](Self::scrape) reads.
    pub fn pool(&self) -> Builder {
        self.peer().metrics(&self.registry)
    }

    #[track_caller]
    pub fn start(&self, builder: Builder) -> Member {
        self.cluster.start(builder.build().unwrap())
    }

    /// Also gives the read-only routes, with the admin's under `/admin`.
    #[track_caller]
    pub fn serve(&self, builder: Builder) -> (Member, Site) {
        let pool = builder.build().unwrap();
        let site = Site(pool.router().nest("/admin", pool.admin_router()));
        (self.cluster.start(pool), site)
    }

    pub fn scrape(&self) -> Scrape {
        let text = TextEncoder::new().encode_to_string(&self.registry.gather());
        let (text, mut series) = (text.unwrap(), BTreeMap::new());
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            let (name, value) = line.rsplit_once(' ').unwrap();
            let name = name
                .replace('"', "")
                .replace("{group=g}", "")
                .replace("group=g,", "");
            assert_eq!(series.insert(name, value.parse().unwrap()), None, "{line}");
        }
        Scrape(series)
    }
}

/// Series named as `name{label=value}`, less the label of the group `g`.
#[derive(Debug)]
pub struct Scrape(pub BTreeMap<String, f64>);

impl Scrape {
    pub fn get(&self, series: &str) -> Option<f64> {
        self.0.get(series).copied()
    }

    #[track_caller]
    pub fn has(&self, series: &str, value: f64) {
        assert_eq!(self.get(series), Some(value), "{series} in {self:#?}");
    }

    pub fn count(&self, part: &str) -> usize {
        self.0.keys().filter(|name| name.contains(part)).count()
    }
}

pub struct Site(pub Router);

impl Site {
    pub async fn get(&self, path: &str) -> (u16, String) {
        self.ask(Request::get(path).body(Body::empty()).unwrap())
            .await
    }

    pub async fn post(&self, path: &str, json: &str) -> (u16, String) {
        let request = Request::post(path).header("content-type", "application/json");
        self.ask(request.body(json.to_owned().into()).unwrap())
            .await
    }

    pub async fn ask(&self, request: Request<Body>) -> (u16, String) {
        let response = self.0.clone().oneshot(request).await.unwrap();
        let status = response.status().as_u16();
        let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
        (status, String::from_utf8(body.into()).unwrap())
    }

    /// The status codes of liveness and readiness.
    pub async fn probes(&self) -> (u16, u16) {
        (self.get("/livez").await.0, self.get("/readyz").await.0)
    }
}
