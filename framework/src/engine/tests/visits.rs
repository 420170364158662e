//! How much a lane gets in one visit while calls are quick.

use super::*;
use crate::settings::batching::Batching;
use crate::settings::rate::Rate;

/// Runs so many rounds in no time, and gives the number of calls in the last.
fn run_quickly(bench: &mut Bench, rounds: usize, most: usize) -> usize {
    let round = |_| {
        let jobs = bench.take(most);
        for job in &jobs {
            bench.engine.complete(job.ticket, Outcome::Done);
        }
        jobs.len()
    };
    (0..rounds).map(round).fold(0, |_, last| last)
}

fn one_key(options: TopicOptions) -> Bench {
    let mut bench = Bench::new(options, partitions(1), 0);
    bench.log.key_count = Some(1);
    bench.log.set_log_end(20_000);
    bench.append();
    bench
}

#[test]
fn one_key_fills_a_round_unless_its_calls_are_slow_or_limited() {
    assert_eq!(run_quickly(&mut one_key(TopicOptions::new()), 60, 100), 100);

    let limited = TopicOptions::new().rate_limit(Rate::per_second(1_000_000));
    assert_eq!(run_quickly(&mut one_key(limited), 60, 100), 1);

    let mut slow = one_key(TopicOptions::new());
    (0..60).for_each(|_| assert!(slow.work(succeed)));
    assert_eq!(slow.take(100).len(), 1);
}

#[test]
fn quick_batches_find_their_records_taken_in_and_never_wait_for_them() {
    let batching = Batching::new(100, Duration::from_secs(1));
    let options = TopicOptions::new().batching(batching);
    let mut bench = Bench::new(options, partitions(1), 0);
    bench.engine.config.budget = Budget::DEFAULT;
    bench.log.set_log_end(100_000);
    bench.append();
    run_quickly(&mut bench, 250, 3);
    assert!(bench.engine.intake.pace.is_quick() && bench.engine.intake.window.records < 1_000);
    bench.engine.out.alarm = Moment::NEVER;
    bench.engine.take(3, &mut Vec::new());
    assert_eq!(
        (bench.engine.running, bench.engine.out.alarm),
        (3, Moment::NEVER)
    );
}

#[test]
fn quick_batches_leave_no_record_over_for_another_lane() {
    for size in [7, 100, 300] {
        let options = TopicOptions::new().batching(Batching::new(size, Duration::from_secs(1)));
        let mut bench = Bench::new(options, partitions(1), 0);
        bench.engine.config.budget = Budget::DEFAULT;
        bench.log.set_log_end(100_000);
        bench.append();
        run_quickly(&mut bench, 60_000 / size, 1);
        for _ in 0..10 {
            assert_eq!(run_quickly(&mut bench, 1, 1), 1);
            assert_eq!(bench.engine.intake.window.records % size, 0);
        }
    }
}
