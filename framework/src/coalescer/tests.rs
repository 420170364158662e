//! The coalescer by itself, on a paused clock.

use std::future::{Ready, pending, ready};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tower::{Service, ServiceBuilder};

use super::{CoalesceError, Coalescer, CoalescerBuilder};
use crate::{BoxError, Failure, FailureClass};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Each downstream call: the millisecond at which it started, and its items.
type Calls = Arc<Mutex<Vec<(u128, Vec<u32>)>>>;

/// Doubles numbers, in 50 ms for each call.
fn doubler(builder: CoalescerBuilder<u32, u32>) -> (Coalescer<u32, u32>, Calls) {
    let (calls, start) = (Calls::default(), Instant::now());
    let seen = calls.clone();
    let coalescer = builder.build_fn(move |items: Vec<u32>| {
        let millis = start.elapsed().as_millis();
        seen.lock().push((millis, items.clone()));
        async move {
            sleep(ms(50)).await;
            Ok::<_, BoxError>(items.iter().map(|item| item * 2).collect())
        }
    });
    (coalescer.unwrap(), calls)
}

async fn call_all(
    coalescer: &Coalescer<u32, u32>,
    items: impl IntoIterator<Item = u32>,
) -> Vec<Result<u32, String>> {
    let results = join_all(items.into_iter().map(|item| coalescer.call(item))).await;
    let shown = |result: Result<_, CoalesceError>| result.map_err(|error| error.to_string());
    results.into_iter().map(shown).collect()
}

#[tokio::test(start_paused = true)]
async fn a_call_goes_out_when_it_is_full_or_its_wait_is_over() {
    let (coalescer, calls) = doubler(Coalescer::builder().size(3).wait(ms(20)));
    let results = call_all(&coalescer, 1..=4).await;
    assert_eq!(results, [Ok(2), Ok(4), Ok(6), Ok(8)]);
    assert_eq!(*calls.lock(), [(0, vec![1, 2, 3]), (20, vec![4])]);
}

#[tokio::test(start_paused = true)]
async fn callers_held_by_the_limit_on_calls_fill_the_next_one_and_wait_no_longer() {
    let (coalescer, calls) = doubler(Coalescer::builder().max_in_flight(1));
    join_all([(0, 1), (15, 2), (30, 3), (45, 4)].map(async |(at, item)| {
        sleep(ms(at)).await;
        assert_eq!(coalescer.call(item).await.unwrap(), item * 2);
    }))
    .await;
    assert_eq!(*calls.lock(), [(10, vec![1]), (60, vec![2, 3, 4])]);
}

#[tokio::test(start_paused = true)]
async fn no_more_calls_run_at_once_than_allowed() {
    let (coalescer, calls) = doubler(Coalescer::builder().size(2).max_in_flight(2));
    call_all(&coalescer, 0..10).await;
    let starts = Vec::from_iter(calls.lock().iter().map(|call| call.0));
    assert_eq!(starts, [0, 0, 50, 50, 100]);
}

#[tokio::test(start_paused = true)]
async fn equal_items_are_sent_once_and_all_are_answered() {
    let (coalescer, calls) = doubler(Coalescer::builder().merge_equal());
    let results = call_all(&coalescer, [7, 3, 7, 5, 3]).await;
    assert_eq!(results, [14, 6, 14, 10, 6].map(Ok));
    assert_eq!(*calls.lock(), [(10, vec![7, 3, 5])]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_caller_harms_no_other_and_its_unsent_item_is_left_out() {
    let (coalescer, calls) = doubler(Coalescer::builder());
    let (unsent, sent, patient) = tokio::join!(
        biased;
        timeout(ms(5), coalescer.call(1)),
        timeout(ms(30), coalescer.call(2)),
        coalescer.call(3),
    );
    assert!(unsent.is_err() && sent.is_err());
    assert_eq!(patient.unwrap(), 6);
    assert_eq!(*calls.lock(), [(10, vec![2, 3])]);
}

#[tokio::test(start_paused = true)]
async fn a_hung_call_gives_up_its_slot_when_its_callers_have_left() {
    let builder = Coalescer::builder().max_in_flight(1);
    let coalescer = builder.build_fn(async |items: Vec<u32>| {
        if items == [0] {
            pending::<()>().await;
        }
        Ok::<_, BoxError>(items)
    });
    let coalescer = coalescer.unwrap();
    assert!(timeout(ms(100), coalescer.call(0)).await.is_err());
    let next = timeout(ms(100), coalescer.call(1)).await;
    assert_eq!(next.unwrap().unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_length_or_a_panic_fails_its_callers_clearly_and_no_later_ones() {
    let coalescer = Coalescer::builder().build_fn(|mut items: Vec<u32>| {
        assert!(items[0] != 0, "at once");
        async move {
            match items[0] {
                1 => panic!("later"),
                2 => items.truncate(1),
                3 => items.push(0),
                _ => {}
            }
            Ok::<_, BoxError>(items)
        }
    });
    let coalescer = coalescer.unwrap();
    let problems = [
        "panicked: at once",
        "panicked: later",
        "returned 1 results for 2 items",
        "returned 3 results for 2 items",
    ];
    for (first, problem) in (0..).zip(problems) {
        for result in call_all(&coalescer, [first, 9]).await {
            let error = result.unwrap_err();
            assert!(error.contains(problem), "{error}");
        }
    }
    assert_eq!(call_all(&coalescer, [4, 9]).await, [Ok(4), Ok(9)]);
}

#[tokio::test(start_paused = true)]
async fn a_downstream_failure_keeps_its_class_for_every_caller() {
    let coalescer = Coalescer::<u32, u32>::builder()
        .build_fn(|_| ready(Err(Failure::retry_after(ms(7), "busy").into_error())))
        .unwrap();
    for result in join_all([coalescer.call(1), coalescer.call(2)]).await {
        let failure = Failure::from(result.unwrap_err());
        assert_eq!(failure.class(), FailureClass::RetryAfter(ms(7)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_is_called_only_when_it_is_ready() {
    let service = ServiceBuilder::new()
        .rate_limit(1, ms(1_000))
        .service_fn(|items: Vec<u32>| ready(Ok::<_, BoxError>(items)));
    let coalescer = Coalescer::builder().size(2).build(service).unwrap();
    let start = Instant::now();
    let results = call_all(&coalescer, 0..6).await;
    assert_eq!(results, [0, 1, 2, 3, 4, 5].map(Ok));
    assert_eq!(start.elapsed(), ms(2_000));
}

#[tokio::test(start_paused = true)]
async fn a_readiness_error_fails_one_call_only() {
    struct DownOnce(bool);

    impl Service<Vec<u32>> for DownOnce {
        type Response = Vec<u32>;
        type Error = std::fmt::Error;
        type Future = Ready<Result<Vec<u32>, Self::Error>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
            let down = std::mem::take(&mut self.0);
            Poll::Ready(if down { Err(std::fmt::Error) } else { Ok(()) })
        }

        fn call(&mut self, items: Vec<u32>) -> Self::Future {
            ready(Ok(items))
        }
    }

    let coalescer = Coalescer::builder().build(DownOnce(true)).unwrap();
    let error = coalescer.call(1).await.unwrap_err();
    assert!(matches!(error, CoalesceError::Failed(error) if error.is::<std::fmt::Error>()));
    assert_eq!(coalescer.call(2).await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_service_is_dropped_with_the_last_handle() {
    let (coalescer, calls) = doubler(Coalescer::builder());
    coalescer.clone().call(1).await.unwrap();
    drop(coalescer);
    sleep(ms(1)).await;
    assert_eq!(Arc::strong_count(&calls), 1);
}

#[test]
fn a_call_after_the_first_runtime_has_ended_fails_and_does_not_hang() {
    let (coalescer, _) = doubler(Coalescer::builder().size(1));
    let [first, second] = [1, 2].map(|item| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(coalescer.call(item))
    });
    assert_eq!(first.unwrap(), 2);
    assert!(matches!(second, Err(CoalesceError::Stopped)));
}

#[test]
fn limits_of_zero_are_refused_by_name_and_huge_ones_are_not() {
    let build = |size, calls| {
        let builder = Coalescer::<u32, u32>::builder().size(size);
        (builder.max_in_flight(calls)).build_fn(|items| ready(Ok::<_, BoxError>(items)))
    };
    assert_eq!(build(0, 1).unwrap_err().setting(), "coalescer size");
    let error = build(1, 0).unwrap_err();
    assert_eq!(error.setting(), "coalescer max_in_flight");
    assert!(build(usize::MAX, usize::MAX).is_ok());
}
