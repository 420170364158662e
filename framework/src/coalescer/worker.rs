//! The task that gathers requests and starts downstream calls. It ends with the last coalescer handle.
//!
//! It takes a slot before it gathers, so requests that wait for a slot make the next call fuller.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::sleep_until;
use tower::Service;

use super::Request;
use super::call::{Callers, Merge, Spread, failed, guarded};
use crate::engine::gather::Gather;
use crate::vocabulary::failure::BoxError;

pub struct Worker<I, O, S> {
    pub queue: mpsc::Receiver<Request<I, O>>,
    pub slots: Arc<Semaphore>,
    pub size: usize,
    pub wait: Duration,
    pub merge: Option<Merge<I, O>>,
    pub service: S,
}

impl<I, O, S> Worker<I, O, S>
where
    O: Send + 'static,
    S: Service<Vec<I>, Response = Vec<O>>,
    S::Future: Send + 'static,
    S::Error: Into<BoxError>,
{
    pub async fn run(mut self) {
        while let Ok(slot) = self.slots.clone().acquire_owned().await
            && let Some(requests) = self.gather().await
        {
            self.start(requests, slot).await;
        }
    }

    /// The requests of the next call, or `None` when no more can come.
    async fn gather(&mut self) -> Option<Vec<Request<I, O>>> {
        let mut first = self.queue.recv().await?;
        while first.reply.is_closed() {
            first = self.queue.recv().await?;
        }
        let mut gather = Gather::open(self.size, usize::MAX, self.wait, first.made);
        let mut requests = Vec::new();
        let mut admit = |gather: &mut Gather<_>, request: Request<I, O>| {
            if !request.reply.is_closed() && gather.admit(0) {
                requests.push(request);
            }
        };
        admit(&mut gather, first);

        let mut deadline = std::pin::pin!(sleep_until(gather.deadline()));
        while !gather.is_full() {
            tokio::select! {
                biased;
                () = &mut deadline => break,
                request = self.queue.recv() => admit(&mut gather, request?),
            }
        }
        // Whoever is queued by now costs no more waiting.
        for _ in 0..self.queue.len() {
            if !gather.is_full()
                && let Ok(request) = self.queue.try_recv()
            {
                admit(&mut gather, request);
            }
        }
        Some(requests)
    }

    async fn start(&mut self, requests: Vec<Request<I, O>>, slot: OwnedSemaphorePermit) {
        let (items, replies): (Vec<_>, _) = (requests.into_iter())
            .map(|request| (request.item, request.reply))
            .unzip();
        let mut callers = Callers(replies);
        let ready = poll_fn(|cx| self.service.poll_ready(cx).map_err(failed));
        match callers.attend(ready).await {
            Some(Ok(())) => {}
            Some(Err(error)) => return callers.answer(Err(error)),
            None => return,
        }

        // Callers may have left while the call filled, or while the service made it wait.
        let (items, replies): (Vec<_>, _) = (items.into_iter().zip(callers.0))
            .filter(|(_, reply)| !reply.is_closed())
            .unzip();
        if items.is_empty() {
            return;
        }
        let mut callers = Callers(replies);
        let started = guarded(|| {
            let (items, spread) = Spread::plan(items, self.merge.as_ref());
            (self.service.call(items), spread)
        });
        tokio::spawn(async move {
            let call = async move {
                let (call, spread) = started?;
                spread.apply(call.await.map_err(failed)?)
            };
            if let Some(results) = callers.attend(call).await {
                callers.answer(results);
            }
            drop(slot);
        });
    }
}
