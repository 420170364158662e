//! An HTTP server on loopback that stands for the downstream, and notes every call.
//!
//! It serves a set number of calls at once, each in a fixed time; the rest queue in arrival order.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

#[derive(Clone, Copy)]
pub struct Call {
    pub answered: Instant,
    /// With the time in the queue.
    pub latency: Duration,
    pub ok: bool,
}

/// Dropping it ends the server.
pub struct Server {
    pub url: String,
    capacity: usize,
    shared: Arc<Shared>,
    runtime: Runtime,
}

struct Shared {
    service_time: Duration,
    slots: Semaphore,
    down: AtomicBool,
    calls: Mutex<Vec<Call>>,
}

impl Server {
    pub fn start(service_time: Duration, capacity: usize) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let shared = Arc::new(Shared {
            service_time,
            slots: Semaphore::new(capacity),
            down: AtomicBool::new(false),
            calls: Mutex::default(),
        });
        let listener = runtime.block_on(async {
            let socket = TcpSocket::new_v4()?;
            socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
            // A pool opens hundreds of connections at once, and one that is dropped waits a second.
            socket.listen(4_096)
        })?;
        let url = format!("http://{}/", listener.local_addr()?);
        let router = Router::new()
            .route("/", post(serve))
            .with_state(shared.clone());
        runtime.spawn(axum::serve(listener, router).into_future());
        Ok(Self {
            url,
            capacity,
            shared,
            runtime,
        })
    }

    /// While it is down, it answers every call at once with 503.
    pub fn set_down(&self, down: bool) {
        self.shared.down.store(down, Relaxed);
    }

    pub fn set_capacity(&mut self, capacity: usize) -> Result<()> {
        let slots = &self.shared.slots;
        slots.add_permits(capacity.saturating_sub(self.capacity));
        let surplus = self.capacity.saturating_sub(capacity).try_into()?;
        self.runtime.block_on(slots.acquire_many(surplus))?.forget();
        self.capacity = capacity;
        Ok(())
    }

    pub fn was_called(&self) -> bool {
        !self.shared.calls.lock().is_empty()
    }

    /// The calls answered in the `length` of time that begins at `from`.
    pub fn calls(&self, from: Instant, length: Duration) -> Vec<Call> {
        let within = |call: &&Call| (from..from + length).contains(&call.answered);
        self.shared
            .calls
            .lock()
            .iter()
            .filter(within)
            .copied()
            .collect()
    }
}

async fn serve(State(shared): State<Arc<Shared>>) -> StatusCode {
    let (arrived, ok) = (Instant::now(), !shared.down.load(Relaxed));
    if ok && !shared.service_time.is_zero() {
        let _slot = shared.slots.acquire().await;
        tokio::time::sleep(shared.service_time).await;
    }
    let answered = Instant::now();
    shared.calls.lock().push(Call {
        answered,
        latency: answered - arrived,
        ok,
    });
    if ok {
        StatusCode::NO_CONTENT
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    }
}
