//! A pool's endpoints. Those here only read; the ones that act are in `admin`, and never served by default.
//!
//! A handler's error text may quote a record, so only `admin` shows it.

pub(crate) mod admin;
mod chart;
mod json;
mod page;

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use prometheus::{Registry, TextEncoder};

use crate::engine::observe::Sample;
use crate::vocabulary::diagnosis::{Diagnosis, Health};
use crate::vocabulary::failure::FailureClass;
use crate::vocabulary::status::Status;

/// What the endpoints need of a pool.
pub(crate) trait Watched: Send + Sync + 'static {
    fn health(&self) -> Health;
    /// Gives nothing if the pool does not answer.
    fn view(&self) -> Option<View>;
}

/// A pool at one moment.
pub(crate) struct View {
    pub health: Health,
    pub status: Status,
    pub diagnosis: Diagnosis,
    pub history: Vec<Sample>,
}

#[derive(Clone)]
struct Site {
    group: Arc<str>,
    registry: Registry,
    pool: Arc<dyn Watched>,
}

impl Site {
    /// The only view that the unauthenticated endpoints render.
    fn get_redacted_view(&self) -> Result<View, (StatusCode, &'static str)> {
        let mut view = self.pool.view().ok_or(HUNG)?;
        view.diagnosis = view.diagnosis.without_error_text();
        Ok(view)
    }
}

pub(crate) fn router(group: Arc<str>, registry: Registry, pool: impl Watched) -> Router {
    let live = |State(site): State<Site>| async move { probe(&site, Health::is_live) };
    let ready = |State(site): State<Site>| async move { probe(&site, Health::is_ready) };
    Router::new()
        .route("/", get(page))
        .route("/status", get(status))
        .route("/metrics", get(metrics))
        .route("/livez", get(live))
        .route("/readyz", get(ready))
        .with_state(Site {
            group,
            registry,
            pool: Arc::new(pool),
        })
}

fn get_class_name(class: FailureClass) -> &'static str {
    match class {
        FailureClass::Retry => "retry",
        FailureClass::RetryAfter(_) => "retry_after",
        FailureClass::DeadLetter => "dead_letter",
        FailureClass::Skip => "skip",
        FailureClass::Fatal => "fatal",
    }
}

fn probe(site: &Site, passes: fn(Health) -> bool) -> (StatusCode, String) {
    let health = site.pool.health();
    let code = if passes(health) {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    (code, format!("{}\n", health.name()))
}

async fn metrics(State(site): State<Site>) -> Response {
    let content_type = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    match TextEncoder::new().encode_to_string(&site.registry.gather()) {
        Ok(text) => (content_type, text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

const HUNG: (StatusCode, &str) = (
    StatusCode::SERVICE_UNAVAILABLE,
    "the pool does not answer\n",
);

async fn status(State(site): State<Site>) -> impl IntoResponse {
    let view = site.get_redacted_view();
    view.map(|view| Json(json::status(&site.group, &view)))
}

async fn page(State(site): State<Site>) -> impl IntoResponse {
    let headers = [
        (
            CONTENT_SECURITY_POLICY,
            "default-src 'none'; style-src 'unsafe-inline'",
        ),
        (CACHE_CONTROL, "no-store"),
    ];
    let view = site.get_redacted_view();
    view.map(|view| (headers, Html(page::render(&site.group, &view))))
}
