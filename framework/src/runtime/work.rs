//! Makes the future for each kind of job.

use std::hash::BuildHasher;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use crate::layers::endpoint::{Route, Running};
use crate::layers::gate::Gate;
use crate::layers::pool::CallService;
use crate::layers::request::Request;
use crate::observe::span;
use crate::settings::topic::TenantOf;
use crate::vocabulary::chunk::Chunk;
use crate::vocabulary::failure::Failure;
use crate::vocabulary::letter::{DeadLetterSink, Letter};
use crate::vocabulary::record::RawRecord;

/// The most letters that one topic's sink is given at once.
const LETTERS_AT_ONCE: usize = 256;
/// How long a sink may take before its call is dropped and made again.
pub(super) const SINK_DEADLINE: Duration = Duration::from_secs(60);

/// The user's code for one route.
#[derive(Clone)]
pub(crate) struct RouteRunner {
    pub group: Arc<str>,
    pub handler: Arc<dyn Route>,
    pub fallback: Option<Arc<dyn Route>>,
    pub pool_layers: Option<Arc<Gate<CallService>>>,
    pub timeout: Option<Duration>,
    pub newest_per_key: bool,
    pub tenant: Option<TenantOf>,
    pub sink: Option<Arc<Sink>>,
}

pub(crate) struct Sink {
    pub inner: Arc<dyn DeadLetterSink>,
    turns: Semaphore,
}

impl Sink {
    pub fn new(inner: Arc<dyn DeadLetterSink>) -> Arc<Self> {
        Arc::new(Self {
            inner,
            turns: Semaphore::new(LETTERS_AT_ONCE),
        })
    }
}

impl RouteRunner {
    /// A copy for one lane.
    pub(super) fn fork(&self) -> Self {
        Self {
            handler: self.handler.fork(),
            ..self.clone()
        }
    }

    /// Starts a handler call, unless a service is not ready.
    #[inline]
    pub(super) fn handle(&self, mut request: Request, to_fallback: bool) -> Option<Running> {
        let span = span::attempt(&self.group, &request);
        request.1.clone_from(&self.pool_layers);
        let fallback = self.fallback.as_ref().filter(|_| to_fallback);
        let running = fallback.unwrap_or(&self.handler).clone().start(request)?;
        let running = match self.timeout {
            Some(timeout) => Box::pin(within(timeout, running)),
            None => running,
        };
        Some(match span {
            Some(span) => span::within(span, running),
            None => running,
        })
    }

    pub(super) fn send(&self, letter: Box<Letter>) -> Running {
        let sink = self.sink.clone();
        Box::pin(async move {
            let sink =
                sink.ok_or_else(|| Failure::fatal("the topic has no dead-letter destination"))?;
            let _turn = sink.turns.acquire().await?;
            within(SINK_DEADLINE, async { Ok(sink.inner.send(&letter).await?) }).await
        })
    }

    /// A number for each record's tenant, 0 for none. Records whose function panics share one tenant.
    pub(super) fn tenants(&self, chunk: &Arc<Chunk>) -> Box<[u64]> {
        let Some(tenant_of) = &self.tenant else {
            return Box::default();
        };
        let hasher = foldhash::quality::FixedState::default();
        let tenant = |index: usize| {
            let record = RawRecord {
                chunk: chunk.clone(),
                index: index as u32,
            };
            let tenant = catch_unwind(AssertUnwindSafe(|| tenant_of(&record)));
            tenant.map_or(1, |tenant| {
                tenant.map_or(0, |name| hasher.hash_one(name).max(2))
            })
        };
        (0..chunk.len()).map(tenant).collect()
    }
}

async fn within(
    limit: Duration,
    future: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    tokio::time::timeout(limit, future)
        .await
        .unwrap_or_else(|_| Err(Failure::retry(format!("timed out after {limit:?}"))))
}
