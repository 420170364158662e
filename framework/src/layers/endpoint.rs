//! What a topic can be given to, and the form in which the runtime calls it.

use std::marker::PhantomData;
use std::sync::Arc;
use std::task::Waker;

use futures::future::BoxFuture;
use tower::Layer;

use super::pool::PoolLayers;
use super::request::{Input, Request, Serve};
use super::service::{HandlerService, Layered};
use crate::engine::config::Readiness;
use crate::handlers::{BatchHandler, Handler};
use crate::settings::topic::TopicOptions;
use crate::vocabulary::batch::Batch;
use crate::vocabulary::display::debug_as_name;
use crate::vocabulary::failure::Failure;
use crate::vocabulary::record::Record;

pub(crate) type Running = BoxFuture<'static, Result<(), Failure>>;

pub(crate) trait Route: Send + Sync {
    /// Starts a call within the request's pool layers, or gives `None` if they or the service are not ready.
    fn start(self: Arc<Self>, request: Request) -> Option<Running>;

    /// The same route behind a reference count of its own, so that workers do not contend for one.
    fn fork(&self) -> Arc<dyn Route>;
}

/// An endpoint with its types erased.
pub struct Routed {
    pub(crate) name: String,
    pub(crate) options: TopicOptions,
    pub(crate) takes_batches: bool,
    pub(crate) readiness: Readiness,
    pub(crate) route: Arc<dyn Route>,
    pub(crate) fallback: Option<Arc<dyn Route>>,
}

debug_as_name!(Routed);

/// Something that takes a topic's records: a [`Handler`], a [`BatchHandler`], or one of them with
/// [layers or a fallback](HandlerExt).
///
/// `In` is a [`Record`] or a [`Batch`]. The trait cannot be implemented elsewhere.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a handler",
    note = "implement `Handler` or `BatchHandler`, wrap a closure in `handler_fn`, call a `#[handler]` function with its state, or wrap a tower service in `from_service`"
)]
pub trait Endpoint<In> {
    /// `ready` is woken when a service that refused a call may take one.
    #[doc(hidden)]
    fn into_route(self, ready: &Waker) -> Routed;
}

/// Aligned, so that two workers' reference counts never share a cache line.
#[repr(align(128))]
struct Direct<H, In>(Arc<H>, PhantomData<fn(In)>);

impl<H: Serve<In>, In: Input> Route for Direct<H, In> {
    fn start(self: Arc<Self>, mut request: Request) -> Option<Running> {
        PoolLayers::take_from(&mut request).start_call(|| {
            Some(Box::pin(async move {
                let input = match self.0.decode(request) {
                    Ok(input) => input,
                    Err(result) => return result,
                };
                self.0.serve(input).await
            }))
        })
    }

    fn fork(&self) -> Arc<dyn Route> {
        Arc::new(Self(self.0.clone(), PhantomData))
    }
}

fn direct<H: Serve<In>, In: Input>(handler: H) -> Routed {
    let (name, options) = handler.describe();
    let route = Arc::new(Direct(Arc::new(handler), PhantomData));
    Routed {
        name,
        options,
        takes_batches: In::IS_BATCH,
        readiness: Readiness::default(),
        route,
        fallback: None,
    }
}

#[diagnostic::do_not_recommend]
impl<H: Handler> Endpoint<Record<H::Value>> for H {
    fn into_route(self, _: &Waker) -> Routed {
        direct::<H, Record<H::Value>>(self)
    }
}

#[diagnostic::do_not_recommend]
impl<H: BatchHandler> Endpoint<Batch<H::Value>> for H {
    fn into_route(self, _: &Waker) -> Routed {
        direct::<H, Batch<H::Value>>(self)
    }
}

/// Adds tower layers or a fallback to a handler.
pub trait HandlerExt<In>: Endpoint<In> + Sized {
    /// Wraps the handler in a tower layer. A later layer goes around an earlier one.
    ///
    /// The stack is built once for all workers, so a limit in it holds for the whole topic. While it is
    /// not ready, records wait in the buffer and hold no worker.
    ///
    /// ```
    /// use highmark::HandlerExt;
    /// use tower::limit::ConcurrencyLimitLayer;
    /// # let bill = highmark::handler_fn(highmark::Text, |_: highmark::Record<String>| async { Ok(()) });
    ///
    /// let limited = bill.layer(ConcurrencyLimitLayer::new(20));
    /// ```
    fn layer<L: Layer<HandlerService<Self>>>(self, layer: L) -> Layered<L::Service, In>
    where
        Self: Serve<In>,
    {
        Layered::of_handler(self).layer(layer)
    }

    /// Hands records to `fallback` while the topic's circuit breaker holds them back from this handler.
    /// Its success finishes a record like any other. The pool's layers wrap it, and this handler's do not.
    fn fallback<F: Serve<In>>(self, fallback: F) -> WithFallback<Self, F> {
        WithFallback(self, fallback)
    }
}

impl<E: Endpoint<In>, In> HandlerExt<In> for E {}

/// A handler with a [fallback](HandlerExt::fallback).
pub struct WithFallback<E, F>(E, F);

debug_as_name!(WithFallback<E, F>);

impl<E: Endpoint<In>, F: Serve<In>, In: Input> Endpoint<In> for WithFallback<E, F> {
    fn into_route(self, ready: &Waker) -> Routed {
        Routed {
            fallback: Some(direct(self.1).route),
            ..self.0.into_route(ready)
        }
    }
}
