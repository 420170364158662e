//! The engine asks for each wake-up that it needs.

use super::*;

#[test]
fn a_call_that_ends_a_doze_is_committed_within_the_interval() {
    let mut bench = Bench::new(TopicOptions::new(), partitions(1), 1);
    bench.pass(Duration::from_secs(3));
    assert!(bench.alarm - bench.now() > Duration::from_secs(10));
    assert!(bench.work(succeed));
    bench.pass(Duration::from_secs(1));
    assert_eq!(Vec::from_iter(bench.committed.into_values()), [1]);
}

#[test]
fn a_service_that_stays_ready_gets_the_records_of_every_topic_that_waited() {
    let mut bench = Bench::new(TopicOptions::new(), topics(10), 1);
    let service = bench.engine.config.routes[0].readiness.clone();
    service.set(false);
    assert!(bench.take(usize::MAX).is_empty());
    service.set(true);
    bench.engine.on_readiness();
    assert_eq!(bench.take(usize::MAX).len(), 10);
}
