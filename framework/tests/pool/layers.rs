//! Stock tower layers on a handler and on the pool, and tower services as handlers.

use std::future::{Ready, ready};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use highmark::testing::{Member, Outcome, until};
use highmark::{
    Batch, BoxError, Error, Failure, FailureClass, HandlerExt, Mode, Record, Text,
    batch_handler_fn, from_batch_service, from_service, handler_fn,
};
use tokio::time::{Instant, sleep};
use tower::layer::layer_fn;
use tower::layer::util::Stack;
use tower::limit::{ConcurrencyLimitLayer, RateLimitLayer};
use tower::load_shed::LoadShedLayer;
use tower::timeout::TimeoutLayer;
use tower::util::MapErrLayer;
use tower::{Service, service_fn};

use crate::support::*;

/// Starts a pool with the layer on the handler, or else on the pool. The two take different requests.
macro_rules! start_with {
    ($rig:expr, $handler:expr, $layer:expr, $on_pool:expr) => {{
        let builder = $rig.builder(Mode::KeyOrdered).dead_letter(DLQ);
        $rig.start(if $on_pool {
            builder.topic(TOPIC, $handler).layer($layer)
        } else {
            builder.topic(TOPIC, $handler.layer($layer))
        })
    }};
}

fn failures(rig: &Rig) -> Vec<(FailureClass, String)> {
    let outcomes = rig.group.attempts().into_iter().map(|it| it.outcome);
    let failures = outcomes.filter_map(|outcome| match outcome? {
        Outcome::Failed { class, error } => Some((class, error)),
        _ => None,
    });
    failures.collect()
}

#[tokio::test(start_paused = true)]
async fn a_timeout_layer_fails_a_slow_attempt_which_is_retried() {
    for on_pool in [false, true] {
        let (rig, gate) = (Rig::filled(1, 2), Gate::holding(|_, offset| offset == 0));
        let member = start_with!(rig, gate.clone(), TimeoutLayer::new(secs(3)), on_pool);
        until(|| member.status().retried == 1).await;
        assert_eq!(gate.running(), 0);
        gate.open();
        member.caught_up().await;
        assert_eq!(
            failures(&rig),
            [(FailureClass::Retry, "request timed out".into())]
        );
        rig.assert_each_succeeded_once();
    }
}

#[tokio::test(start_paused = true)]
async fn a_concurrency_limit_layer_is_reached_and_never_passed() {
    for on_pool in [false, true] {
        let (rig, gate) = (Rig::filled(4, 75), Gate::taking(millis(100)));
        let member = start_with!(rig, gate.clone(), ConcurrencyLimitLayer::new(3), on_pool);
        sleep(millis(10_050)).await;
        assert_eq!((gate.peak(), member.status().finished), (3, 300));
        assert_eq!(rig.started().len(), 300);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_layer_is_one_limit_for_all_workers() {
    for on_pool in [false, true] {
        let rig = Rig::filled(4, 50);
        let member = start_with!(rig, Gate::new(), RateLimitLayer::new(10, secs(1)), on_pool);
        sleep(millis(9_500)).await;
        assert_eq!(member.status().finished, 100);
        member.caught_up().await;
        assert_eq!(rig.started().len(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_load_shed_layer_sheds_is_retried_and_never_lost() {
    for on_pool in [false, true] {
        let (rig, gate) = (Rig::filled(1, 10), Gate::taking(millis(10)));
        let layer = || Stack::new(ConcurrencyLimitLayer::new(4), LoadShedLayer::new());
        start_with!(rig, gate.clone(), layer(), on_pool)
            .caught_up()
            .await;
        assert_eq!(gate.peak(), 4);
        assert_eq!(
            failures(&rig)[0],
            (FailureClass::Retry, "service overloaded".into())
        );
        rig.assert_each_succeeded_once();
    }
}

#[tokio::test(start_paused = true)]
async fn a_pools_layer_is_shared_by_its_topics_and_none_of_them_hoards_it() {
    let (rig, gate) = (Rig::filled(1, 50), Gate::taking(millis(100)));
    let mut builder = rig.pool(&gate).layer(ConcurrencyLimitLayer::new(2));
    for topic in ["idle", "busy"] {
        rig.cluster.create_topic(topic, 1);
        builder = builder.topic(topic, gate.clone());
    }
    for _ in 0..50 {
        rig.cluster.send("busy", "v");
    }
    let member = rig.start(builder);
    sleep(millis(5_050)).await;
    assert_eq!((gate.peak(), member.status().finished), (2, 100));
}

#[derive(Debug, thiserror::Error)]
#[error("wrapped")]
struct Wrapped(#[source] BoxError);

#[tokio::test(start_paused = true)]
async fn a_failures_class_survives_layers_that_box_and_wrap_it() {
    for on_pool in [false, true] {
        let rig = Rig::new(1);
        rig.send_keys(0, "aaaa");
        let handler = handler_fn(Text, |record: Record<String>| async move {
            Err(match (record.offset(), record.attempt()) {
                (0, 1) => Failure::retry_after(secs(50), "later"),
                (0, _) => Failure::skip("skip"),
                (1, _) => Failure::dead_letter("letter"),
                _ => Failure::fatal("fatal"),
            })
        });
        let layer = || Stack::new(TimeoutLayer::new(secs(1)), MapErrLayer::new(Wrapped));
        let error = start_with!(rig, handler, layer(), on_pool).stopped().await;
        assert!(matches!(error, Err(Error::Fatal { offset: 2, .. })));
        use FailureClass::*;
        let classes = failures(&rig).into_iter().map(|(class, _)| class);
        assert_eq!(
            Vec::from_iter(classes),
            [RetryAfter(secs(50)), Skip, DeadLetter, Fatal]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_handler_takes_layers_and_keeps_its_outcome_for_each_record() {
    for on_pool in [false, true] {
        let rig = Rig::filled(1, 10);
        let handler = batch_handler_fn(Text, |batch: Batch<String>| async move {
            batch.fail(&batch.records()[3], Failure::dead_letter("no"));
            Ok(())
        });
        start_with!(rig, handler, TimeoutLayer::new(secs(1)), on_pool)
            .caught_up()
            .await;
        assert_eq!(offsets(&rig.group.dead_lettered()), [3]);
        assert_eq!(rig.started().len(), 10);
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_over_records_or_batches_is_a_handler() {
    let rig = Rig::filled(1, 3);
    let single = service_fn(|record: Record<String>| async move {
        match (record.offset(), record.attempt()) {
            (0, 1) => Err("busy".into()),
            (1, _) => Err(Failure::dead_letter("no").into_error()),
            _ => Ok(()),
        }
    });
    let builder = rig.builder(Mode::PartitionOrdered).dead_letter(DLQ);
    rig.start(builder.topic(TOPIC, from_service(Text, single)))
        .caught_up()
        .await;
    assert_eq!(
        (rig.started(), rig.succeeded()),
        (vec![0, 0, 1, 2], vec![0, 2])
    );

    let rig = Rig::filled(1, 3);
    let batched = service_fn(|batch: Batch<String>| {
        ready(if batch.len() == 3 {
            Ok(())
        } else {
            Err(Failure::fatal("no batch").into_error())
        })
    });
    let builder = rig.builder(Mode::PartitionOrdered);
    rig.start(builder.topic(TOPIC, from_batch_service(Text, batched)))
        .caught_up()
        .await;
    rig.assert_each_succeeded_once();
}

/// A service that is ready as the test says.
#[derive(Clone, Default)]
struct Door(Arc<Mutex<(State, Option<std::task::Waker>)>>);

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Shut,
    Open,
    Broken,
}

impl Door {
    fn set(&self, state: State) {
        let (_, waker) = std::mem::replace(&mut *self.0.lock().unwrap(), (state, None));
        waker.into_iter().for_each(std::task::Waker::wake);
    }

    fn start(&self, rig: &Rig, mode: Mode) -> Member {
        rig.cluster.create_topic("other", 1);
        rig.faults.fetch_size(50);
        let builder = rig
            .builder(mode)
            .concurrency(4)
            .buffer(400, 1 << 20)
            .dead_letter(DLQ);
        let builder = builder.topic(TOPIC, from_service(Text, self.clone()));
        rig.start(builder.topic("other", Gate::taking(millis(10))))
    }
}

impl Service<Record<String>> for Door {
    type Response = ();
    type Error = BoxError;
    type Future = Ready<Result<(), BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        let (state, waker) = &mut *self.0.lock().unwrap();
        *waker = Some(context.waker().clone());
        match state {
            State::Shut => Poll::Pending,
            State::Open => Poll::Ready(Ok(())),
            State::Broken => Poll::Ready(Err("the door is broken".into())),
        }
    }

    fn call(&mut self, _: Record<String>) -> Self::Future {
        ready(Ok(()))
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_not_ready_slows_its_own_intake_and_no_other_topic() {
    for mode in MODES {
        let (rig, door) = (Rig::filled(2, 2_000), Door::default());
        let member = door.start(&rig, mode);
        sleep(secs(1_000)).await;
        for _ in 0..200 {
            rig.cluster.send("other", "v");
        }
        settle().await;
        let status = member.status();
        assert_eq!(
            (status.finished, status.retried, status.rebalances),
            (200, 0, 1),
            "{mode:?}"
        );
        assert!(status.buffered_records <= 500);
        door.set(State::Open);
        member.caught_up().await;
        assert_eq!(rig.group.succeeded().len(), 4_200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_not_ready_does_not_hold_up_shutdown() {
    let rig = Rig::filled(1, 10);
    let member = Door::default().start(&rig, Mode::KeyOrdered);
    settle().await;
    let asked = Instant::now();
    assert_eq!(member.stop().await.unwrap().finished, 0);
    assert!(asked.elapsed() < secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_service_that_breaks_stops_the_pool_and_costs_no_record() {
    let (rig, door) = (Rig::filled(1, 10), Door::default());
    let member = door.start(&rig, Mode::KeyOrdered);
    settle().await;
    door.set(State::Broken);
    let error = member.stopped().await.unwrap_err();
    assert!(error.to_string().contains("the door is broken"), "{error}");
    assert_eq!(
        (rig.committed(0), rig.cluster.records(DLQ).len()),
        (Some(0), 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_panics_fails_that_attempt_and_no_other() {
    for on_pool in [false, true] {
        let rig = Rig::filled(1, 5);
        start_with!(
            rig,
            Gate::new(),
            layer_fn(|inner| PanicsOnce(inner, false)),
            on_pool
        )
        .caught_up()
        .await;
        assert_eq!(
            failures(&rig),
            [(FailureClass::Retry, "panicked: in a layer".into())]
        );
        rig.assert_each_succeeded_once();
    }
}

/// A service, and whether it has panicked.
struct PanicsOnce<S>(S, bool);

impl<S: Service<R>, R> Service<R> for PanicsOnce<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: R) -> S::Future {
        assert!(std::mem::replace(&mut self.1, true), "in a layer");
        self.0.call(request)
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn workers_on_several_threads_lose_no_wake_up_of_a_limit() {
    let rig = Rig::filled(4, 2_000);
    let handler = handler_fn(Text, |_: Record<String>| async {
        tokio::task::yield_now().await;
        Ok(())
    });
    let builder = rig
        .builder(Mode::SharedPool)
        .layer(ConcurrencyLimitLayer::new(3));
    let member = rig.start(builder.topic(TOPIC, handler.layer(ConcurrencyLimitLayer::new(2))));
    tokio::time::timeout(secs(120), member.caught_up())
        .await
        .expect("the pool has stalled");
    rig.assert_each_succeeded_once();
}
