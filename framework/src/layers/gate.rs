//! Shares one tower service among all workers.
//!
//! Readiness and the call are one step under one lock, so no worker holds a permit that it is not using.
//! A service that is not ready refuses the call, and the engine hands out no more until it wakes.
//! A service whose `poll_ready` has failed is never polled or called again, as tower requires.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use futures::future;
use parking_lot::Mutex;
use tower::Service;

use super::endpoint::Running;
use crate::engine::config::Readiness;
use crate::vocabulary::failure::{BoxError, Failure};

pub(crate) struct Gate<S> {
    /// The service, and the error of its `poll_ready` once there is one.
    state: Mutex<(S, Option<Broken>)>,
    wake: Arc<ReadyWaker>,
    waker: Waker,
}

struct ReadyWaker {
    readiness: Readiness,
    /// Whether the service has woken since it was last asked.
    woken: AtomicBool,
    workers: Waker,
}

impl Wake for ReadyWaker {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, SeqCst);
        if !self.readiness.set(true) {
            self.workers.wake_by_ref();
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("the service has failed, and tower allows it no further calls")]
struct Broken(#[source] Arc<dyn Error + Send + Sync>);

impl Broken {
    fn fail_call(&self) -> Running {
        Box::pin(future::ready(Err(Failure::fatal(self.clone()))))
    }
}

impl<S> Gate<S> {
    pub fn new(service: S, workers: &Waker) -> Self {
        let wake = Arc::new(ReadyWaker {
            readiness: Readiness::default(),
            woken: AtomicBool::new(false),
            workers: workers.clone(),
        });
        Self {
            state: Mutex::new((service, None)),
            waker: wake.clone().into(),
            wake,
        }
    }

    pub fn readiness(&self) -> &Readiness {
        &self.wake.readiness
    }

    /// Calls the service if it is ready, and if `request` then gives something to call it with.
    #[inline]
    pub fn call<R>(&self, request: impl FnOnce() -> Option<R>) -> Option<Running>
    where
        S: Service<R, Error: Into<BoxError>, Future: Send + 'static>,
    {
        let mut state = self.state.lock();
        let (service, failure) = &mut *state;
        if let Some(failure) = failure {
            return Some(failure.fail_call());
        }
        if self.wake.woken.load(SeqCst) {
            self.wake.woken.store(false, SeqCst);
        }
        match service.poll_ready(&mut Context::from_waker(&self.waker)) {
            Poll::Ready(Ok(())) => {
                let response = service.call(request()?);
                drop(state);
                Some(Box::pin(async move {
                    response.await.map(drop).map_err(Failure::from)
                }))
            }
            Poll::Ready(Err(error)) => {
                let error: BoxError = error.into();
                Some(failure.insert(Broken(error.into())).fail_call())
            }
            Poll::Pending => {
                self.wake.readiness.set(false);
                // The service may have woken between its answer and the line above.
                if self.wake.woken.load(SeqCst) {
                    self.waker.wake_by_ref();
                }
                None
            }
        }
    }
}
