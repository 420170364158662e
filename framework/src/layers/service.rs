//! Handlers as tower services, and tower services as handlers.

use std::any::type_name;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures::future::{self, BoxFuture};
use tower::util::MapErr;
use tower::{Layer, Service};

use super::endpoint::{Endpoint, Route, Routed, Running};
use super::gate::Gate;
use super::pool::PoolLayers;
use super::request::{Decoded, Input, Request, Serve};
use crate::settings::topic::TopicOptions;
use crate::vocabulary::batch::Batch;
use crate::vocabulary::codec::Codec;
use crate::vocabulary::display::debug_as_name;
use crate::vocabulary::failure::{BoxError, Failure};
use crate::vocabulary::record::Record;

/// A handler as the innermost service of a stack. Its error keeps the failure's class.
pub struct HandlerService<H>(Arc<H>);

debug_as_name!(HandlerService<H>);

impl<H> Clone for HandlerService<H> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<H: Serve<In>, In: Input> Service<In> for HandlerService<H> {
    type Response = ();
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<(), BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, input: In) -> Self::Future {
        let handler = self.0.clone();
        Box::pin(async move { handler.serve(input).await.map_err(Failure::into_error) })
    }
}

type Decoder<In> = Box<dyn Fn(Request) -> Decoded<In> + Send + Sync>;

/// A tower service that takes a topic's records, with the codec for them.
pub struct Layered<S, In> {
    service: S,
    decoder: Decoder<In>,
    name: String,
    options: TopicOptions,
}

debug_as_name!(Layered<S, In>);

impl<H: Serve<In>, In> Layered<HandlerService<H>, In> {
    pub(super) fn of_handler(handler: H) -> Self {
        let (name, options) = handler.describe();
        let handler = Arc::new(handler);
        Self {
            service: HandlerService(handler.clone()),
            decoder: Box::new(move |request| handler.decode(request)),
            name,
            options,
        }
    }
}

impl<S, In> Layered<S, In> {
    /// Wraps the stack in one more layer.
    pub fn layer<L: Layer<S>>(self, layer: L) -> Layered<L::Service, In> {
        Layered {
            service: layer.layer(self.service),
            decoder: self.decoder,
            name: self.name,
            options: self.options,
        }
    }
}

/// A service whose errors are made ready for stock layers.
type Classed<S, In> = MapErr<S, fn(<S as Service<In>>::Error) -> BoxError>;

fn of_service<S, In>(
    codec: impl Codec<In::Value> + 'static,
    service: S,
) -> Layered<Classed<S, In>, In>
where
    S: Service<In, Error: Into<Failure>>,
    In: Input,
{
    Layered {
        service: MapErr::new(service, |error| error.into().into_error()),
        decoder: Box::new(move |request| In::decode(&codec, request)),
        name: type_name::<S>().to_owned(),
        options: TopicOptions::new(),
    }
}

/// Makes a handler of any tower service over records. Its error may be a [`Failure`], or any error, which
/// is retried. An error from `poll_ready` stops the pool.
///
/// ```
/// use highmark::{Failure, Record, Text, from_service};
///
/// let service = tower::service_fn(|line: Record<String>| async move {
///     println!("{}", line.value());
///     Ok::<(), Failure>(())
/// });
/// let handler = from_service(Text, service);
/// ```
pub fn from_service<S, T>(
    codec: impl Codec<T> + 'static,
    service: S,
) -> Layered<Classed<S, Record<T>>, Record<T>>
where
    S: Service<Record<T>, Error: Into<Failure>>,
    T: Send + 'static,
{
    of_service(codec, service)
}

/// Like [`from_service`], for a service over batches.
pub fn from_batch_service<S, T>(
    codec: impl Codec<T> + 'static,
    service: S,
) -> Layered<Classed<S, Batch<T>>, Batch<T>>
where
    S: Service<Batch<T>, Error: Into<Failure>>,
    T: Send + 'static,
{
    of_service(codec, service)
}

impl<S, In: Input> Endpoint<In> for Layered<S, In>
where
    S: Service<In, Error: Into<BoxError>, Future: Send + 'static> + Send + 'static,
{
    fn into_route(self, ready: &Waker) -> Routed {
        let Self {
            service,
            decoder,
            name,
            options,
        } = self;
        let gate = Gate::new(service, ready);
        let readiness = gate.readiness().clone();
        let route = Arc::new(Gated(Arc::new((gate, decoder))));
        Routed {
            name,
            options,
            takes_batches: In::IS_BATCH,
            readiness,
            route,
            fallback: None,
        }
    }
}

#[repr(align(128))]
struct Gated<S, In>(Arc<(Gate<S>, Decoder<In>)>);

impl<S, In: Input> Route for Gated<S, In>
where
    S: Service<In, Error: Into<BoxError>, Future: Send + 'static> + Send + 'static,
{
    fn start(self: Arc<Self>, mut request: Request) -> Option<Running> {
        let (gate, decoder) = &*self.0;
        let pool_layers = PoolLayers::take_from(&mut request);
        // Only a hint, which saves decoding a record that would be refused.
        if !gate.readiness().is_ready() || !pool_layers.is_ready() {
            return None;
        }
        let decoded = decoder(request);
        pool_layers.start_call(|| match decoded {
            Ok(input) => gate.call(|| Some(input)),
            Err(result) => Some(Box::pin(future::ready(result))),
        })
    }

    fn fork(&self) -> Arc<dyn Route> {
        Arc::new(Self(self.0.clone()))
    }
}
