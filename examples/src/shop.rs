//! The two HTTP services behind the order service: stock and payments, both on loopback.
//!
//! Each honours an `Idempotency-Key`, as a real payment provider does: it acts on a key's first request,
//! and answers any later one without acting again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Json;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use parking_lot::Mutex;

use crate::Order;

/// Between acting and answering, which is when a caller's crash does harm.
const LATENCY: Duration = Duration::from_millis(20);

/// For each service and key, the order and how often it was asked for.
type Requests = Arc<Mutex<HashMap<(String, Vec<u8>), (u32, usize)>>>;

/// Serves `POST /reservations` and `POST /charges`, each of which takes an [`Order`].
pub struct Shop {
    pub url: String,
    requests: Requests,
}

impl Shop {
    /// Serves until the runtime ends.
    pub async fn open() -> Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let requests = Requests::default();
        let routes = axum::Router::new().route("/{service}", post(act));
        tokio::spawn(axum::serve(listener, routes.with_state(requests.clone())).into_future());
        Ok(Self { url, requests })
    }

    /// The order of each time that `service` has acted, sorted.
    pub fn acts(&self, service: &str) -> Vec<u32> {
        let requests = self.requests.lock();
        let acts = requests.iter().filter(|((name, _), _)| name == service);
        let mut orders = Vec::from_iter(acts.map(|(_, &(order, _))| order));
        orders.sort_unstable();
        orders
    }

    /// How many requests were repeats, and so had no effect.
    pub fn repeats(&self) -> usize {
        let requests = self.requests.lock();
        requests.values().map(|(_, times)| times - 1).sum()
    }
}

async fn act(
    State(requests): State<Requests>,
    Path(service): Path<String>,
    headers: HeaderMap,
    Json(order): Json<Order>,
) -> StatusCode {
    let Some(key) = headers.get("idempotency-key") else {
        return StatusCode::BAD_REQUEST;
    };
    let key = (service, key.as_bytes().to_vec());
    requests.lock().entry(key).or_insert((order.id, 0)).1 += 1;
    tokio::time::sleep(LATENCY).await;
    StatusCode::OK
}
