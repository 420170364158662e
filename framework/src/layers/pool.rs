//! One stack of tower layers around the calls of every topic.

use std::fmt;
use std::sync::Arc;

use futures::TryFutureExt;
use tower::util::BoxService;
use tower::{Layer, Service, ServiceExt};

use super::endpoint::Running;
use super::gate::Gate;
use super::request::Request;
use crate::vocabulary::failure::{BoxError, Failure};
use crate::vocabulary::record::RawRecord;

/// One handler call of any topic, as the [pool's layers](crate::Builder::layer) see it.
pub struct Call {
    first: Option<RawRecord>,
    records: usize,
    running: Running,
}

impl Call {
    /// The topic that the records came from.
    pub fn topic(&self) -> &str {
        self.first.as_ref().map_or("", RawRecord::topic)
    }

    /// How many records the call holds.
    pub fn records(&self) -> usize {
        self.records
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("topic", &self.topic())
            .field("records", &self.records)
            .finish()
    }
}

/// The service that a layer of the pool wraps.
pub type CallService = BoxService<Call, (), BoxError>;

/// Adds a layer around `stack`, or around the calls themselves.
pub(crate) fn wrap<L>(stack: Option<CallService>, layer: L) -> CallService
where
    L: Layer<
            CallService,
            Service: Service<Call, Error: Into<BoxError>, Future: Send + 'static> + Send + 'static,
        >,
{
    let calls = || {
        BoxService::new(tower::service_fn(|call: Call| {
            call.running.map_err(Failure::into_error)
        }))
    };
    BoxService::new(
        layer
            .layer(stack.unwrap_or_else(calls))
            .map_response(drop)
            .map_err(Into::into),
    )
}

/// The pool's layers, if it has any, with their description of one call.
///
/// A route takes this from its request, decodes the request, and only then calls [`start_call`](Self::start_call).
/// So decoding never runs under the layers' lock.
pub(super) struct PoolLayers(Option<(Arc<Gate<CallService>>, Option<RawRecord>, usize)>);

impl PoolLayers {
    #[inline]
    pub fn take_from(request: &mut Request) -> Self {
        Self(request.1.take().map(|gate| {
            let first = request.first().map(|item| item.record.clone());
            (gate, first, request.len())
        }))
    }

    /// Only a hint, since the layers are not polled.
    pub fn is_ready(&self) -> bool {
        (self.0.as_ref()).is_none_or(|(gate, ..)| gate.readiness().is_ready())
    }

    /// Runs `start` if the layers are ready, and wraps its call in them.
    #[inline]
    pub fn start_call(self, start: impl FnOnce() -> Option<Running>) -> Option<Running> {
        let Some((gate, first, records)) = self.0 else {
            return start();
        };
        gate.call(|| {
            Some(Call {
                first,
                records,
                running: start()?,
            })
        })
    }
}
