//! The pool's tower layers with a layered handler, with a fallback, and with a service that fails.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::task::{Context, Poll};

use anyhow::Result;
use highmark::{
    BoxError, Breaker, Call, CallService, Failure, HandlerExt, Mode, Pool, Record, Text, handler_fn,
};
use highmark_tests::{Message, wait_until};
use tower::layer::layer_fn;
use tower::layer::util::Identity;
use tower::{Service, ServiceExt};

use super::{Seen, run};
use crate::stage::{Running, Stage, keyed};

#[test]
fn a_slow_decoder_does_not_block_other_calls_through_the_pools_layers() -> Result<()> {
    let mut stage = Stage::new("decoding", 1)?;
    let (is_decoding, barrier) = (Arc::new(AtomicBool::new(false)), Arc::new(Barrier::new(2)));
    let decode = {
        let (is_decoding, barrier) = (is_decoding.clone(), barrier.clone());
        move |bytes: &[u8]| {
            if bytes == b"slow" {
                is_decoding.store(true, SeqCst);
                // Hands this thread's other tasks to another thread.
                tokio::task::block_in_place(|| barrier.wait());
            }
            Ok::<(), BoxError>(())
        }
    };
    let handler = handler_fn(decode, |_: Record<()>| async { Ok(()) });
    let pool = Pool::builder(stage.kafka())
        .mode(Mode::SharedPool)
        .topic(&stage.topic, handler.layer(Identity::new()))
        .layer(Identity::new())
        .build()?;
    let control = pool.control();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).enable_all().build()?;
    runtime.spawn(pool.run());
    stage.send([Message::new("slow")])?;
    wait_until("the slow decoder", || Ok(is_decoding.load(SeqCst)))?;
    stage.send([Message::new("fast")])?;
    let result = wait_until("the other record", || Ok(control.status().finished == 1));
    barrier.wait();
    result
}

#[test]
fn the_pools_layers_wrap_the_fallback() -> Result<()> {
    let mut stage = Stage::new("fallback", 1)?;
    stage.send(keyed(30, 30, 0))?;
    let success_count = Arc::new(AtomicUsize::new(0));
    let count_successes = layer_fn(|inner: CallService| {
        let success_count = success_count.clone();
        inner.map_response(move |()| success_count.fetch_add(1, SeqCst))
    });
    let failing = handler_fn(Text, |_: Record<String>| async {
        Err(Failure::retry("unavailable"))
    });
    let pool = Pool::builder(stage.kafka())
        .mode(Mode::KeyOrdered)
        .breaker(Breaker::new().threshold(5))
        .topic(&stage.topic, failing.fallback(Seen::default().handler()))
        .layer(count_successes);
    let _running = Running::start(pool.build()?);
    stage.caught_up()?;
    assert_eq!(success_count.load(SeqCst), 30);
    Ok(())
}

/// Accepts `remaining_calls` calls, so that the pool starts many at once, and then fails in `poll_ready`.
struct FailingService {
    remaining_calls: usize,
    failure_count: Arc<AtomicUsize>,
}

impl Service<Call> for FailingService {
    type Response = ();
    type Error = BoxError;
    type Future = std::future::Ready<Result<(), BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        if self.remaining_calls > 0 {
            return Poll::Ready(Ok(()));
        }
        self.failure_count.fetch_add(1, SeqCst);
        Poll::Ready(Err("connection closed".into()))
    }

    fn call(&mut self, _: Call) -> Self::Future {
        self.remaining_calls -= 1;
        std::future::ready(Ok(()))
    }
}

#[test]
fn a_service_whose_poll_ready_failed_is_not_polled_again() -> Result<()> {
    let mut stage = Stage::new("failed-service", 1)?;
    stage.send(keyed(1_000, 1_000, 0))?;
    let failure_count = Arc::new(AtomicUsize::new(0));
    let layer = layer_fn(|_: CallService| FailingService {
        remaining_calls: 500,
        failure_count: failure_count.clone(),
    });
    let builder = Seen::default().pool(stage.kafka(), &stage.topic);
    let error = run(builder.mode(Mode::SharedPool).layer(layer).build()?)?.unwrap_err();
    assert!(error.to_string().contains("connection closed"), "{error}");
    assert_eq!(failure_count.load(SeqCst), 1);
    Ok(())
}
