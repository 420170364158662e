//! Work and memory for each record stay flat as partitions, keys, failures and time grow.

use super::*;
use crate::{Batching, Breaker, DeadLetters, Retry};

/// Runs at `size` and at ten times that, and compares the visits for each unit of size.
#[track_caller]
fn assert_flat(size: usize, run: impl Fn(usize)) {
    let [small, large] = [size, size * 10].map(|size| {
        run(size);
        VISITS.get() as f64 / size as f64
    });
    assert!(large < small * 1.5, "{small} visits became {large}");
}

fn retrying_after(delay: Duration) -> TopicOptions {
    let retry = Retry::new().backoff(delay, delay).jitter(0.0);
    TopicOptions::new().retry(retry).breaker(Breaker::off())
}

#[test]
fn work_is_flat_in_the_number_of_partitions() {
    assert_flat(100, |size| {
        Bench::new(TopicOptions::new(), partitions(size), 10).finish(succeed, size * 10);
    });
}

#[test]
fn work_is_flat_in_the_number_of_live_keys() {
    assert_flat(2_000, |size| {
        let mut bench = Bench::new(TopicOptions::new(), partitions(1), size);
        assert_eq!(bench.engine.intake.window.records, size);
        bench.finish(succeed, size);
    });
}

#[test]
fn records_that_finish_behind_a_stuck_one_leave_no_work_and_no_memory() {
    assert_flat(2_000, |size| {
        let mut bench = Bench::new(TopicOptions::new(), partitions(1), size);
        bench.finish(
            |it| (it.record.offset() > 0).then_some(Outcome::Done),
            size - 1,
        );
        bench.pass(Duration::from_secs(100));
        let [records, bytes, timers, ..] = bench.memory();
        assert!(records == 1 && bytes < 20_000 && timers == 0);
    });
}

#[test]
fn work_is_flat_in_the_number_of_records_that_keep_failing() {
    assert_flat(200, |size| {
        let options = TopicOptions::new()
            .retry(Retry::new().attempts(5))
            .breaker(Breaker::new().threshold(u32::MAX));
        let letters = DeadLetters::topic("letters").flood_limit(None);
        Bench::new(options.dead_letter(letters), partitions(1), size).finish(fail, size);
    });
}

#[test]
fn a_hand_over_of_many_topics_looks_at_each_waiting_record_once() {
    assert_flat(20, |size| {
        let mut bench = Bench::new(retrying_after(Duration::from_secs(60)), topics(size * 2), 5);
        while bench.work(fail) {}
        assert_eq!(bench.engine.timers.len(), size * 10);
        bench.events.push(Event::Revoked(topics(size)));
        bench.drive();
        assert_eq!(bench.engine.timers.len(), size * 5);
    });
}

#[test]
fn work_is_flat_in_the_size_of_a_batch_that_fills_slowly() {
    assert_flat(200, |size| {
        let options = TopicOptions::new().batching(Batching::new(size, Duration::from_secs(60)));
        let mut bench = Bench::new(options, partitions(1), 0);
        for _ in 0..size {
            assert_eq!(bench.engine.counts.finished, 0);
            bench.append();
            bench.work(succeed);
        }
        assert_eq!(bench.engine.counts.finished, size as u64);
    });
}

#[test]
fn a_service_that_takes_one_call_at_a_time_wakes_few_of_its_topics_for_each() {
    let mut bench = Bench::new(TopicOptions::new(), topics(100), 2);
    let service = bench.engine.config.routes[0].readiness.clone();
    for _ in 0..200 {
        service.set(false);
        assert!(bench.take(1).is_empty());
        service.set(true);
        bench.engine.on_readiness();
        assert_eq!(bench.engine.active.len(), 1);
        let job = bench.take(1).remove(0);
        bench.engine.complete(job.ticket, Outcome::Done);
    }
}

#[test]
fn two_million_retries_of_200_records_take_no_more_memory_than_the_first() {
    let mut bench = Bench::new(retrying_after(CALL), partitions(1), 200);
    bench.work(fail);
    let first = bench.memory();
    assert_eq!(first[2], 200);
    bench.work_until(fail, |engine| engine.counts.retried >= 2_000_000);
    assert_eq!(bench.memory(), first);
}

#[test]
fn memory_is_level_through_100_000_commits_and_1_000_assignments_of_new_topics() {
    let mut bench = Bench::new(TopicOptions::new(), Vec::new(), 0);
    let mut halfway = None;
    for (round, partition) in topics(1_000).into_iter().enumerate() {
        bench.log.set_log_end(0);
        bench.events.push(Event::Assigned(vec![partition.clone()]));
        bench.drive();
        for _ in 0..100 {
            bench.append();
            bench.work(succeed);
            bench.pass(Duration::from_secs(1));
        }
        bench.events.push(Event::Revoked(vec![partition]));
        bench.drive();
        if round == 500 {
            halfway = Some(bench.memory());
        }
    }
    assert!(bench.engine.counts.commits >= 100_000);
    assert_eq!(Some(bench.memory()), halfway);
    assert_eq!(bench.memory()[..3], [0; 3]);
}
