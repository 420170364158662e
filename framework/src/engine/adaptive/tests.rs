//! The controller against model downstreams, in virtual time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use fastrand::Rng;

use super::*;

const CEILING: usize = 5_000;

/// A caller with `demand` calls to make at all times, and a downstream.
struct Model {
    adaptive: Adaptive,
    demand: usize,
    capacity: usize,
    /// The mean time that the downstream takes, in seconds.
    latency: f64,
    /// A factor on the latency, with a mean of 1.
    spread: fn(&mut Rng) -> f64,
    /// Whether calls beyond the capacity fail after 1 ms, instead of waiting.
    rejects: bool,
    /// The share of calls that fail after 1 ms whatever the load.
    flaky: f64,
    random: Rng,
    now: Moment,
    /// When each call ends, when it started, and whether it fails.
    ends: BinaryHeap<Reverse<(Moment, Moment, bool)>>,
    waiting: VecDeque<Moment>,
    serving: usize,
}

/// Shares of the capacity, of the unloaded latency, and of all calls.
#[derive(Debug)]
struct Outcome {
    throughput: f64,
    latency: f64,
    failures: f64,
}

impl Model {
    fn new(seed: u64) -> Self {
        Self {
            adaptive: Adaptive::new(CEILING, Moment(0)),
            demand: usize::MAX,
            capacity: 200,
            latency: 0.05,
            spread: |random| 0.9 + 0.2 * random.f64(),
            rejects: false,
            flaky: 0.0,
            random: Rng::with_seed(seed),
            now: Moment(0),
            ends: BinaryHeap::new(),
            waiting: VecDeque::new(),
            serving: 0,
        }
    }

    fn running(&self) -> usize {
        self.ends.len() + self.waiting.len()
    }

    fn start_calls(&mut self) {
        while self.running() < self.adaptive.limit().min(self.demand) {
            let full = self.serving + self.waiting.len() >= self.capacity;
            if self.rejects && full || self.random.f64() < self.flaky {
                let end = self.now + Duration::from_millis(1);
                self.ends.push(Reverse((end, self.now, true)));
            } else {
                self.waiting.push_back(self.now);
            }
        }
        while self.serving < self.capacity
            && let Some(started) = self.waiting.pop_front()
        {
            let takes = Duration::from_secs_f64(self.latency * (self.spread)(&mut self.random));
            self.ends.push(Reverse((self.now + takes, started, false)));
            self.serving += 1;
        }
    }

    fn run(&mut self, seconds: u64) -> Outcome {
        let until = self.now + Duration::from_secs(seconds);
        let (mut successes, mut failures, mut waited) = (0.0, 0.0, 0.0);
        // Time spent serving, since a count of calls swings with how many slow ones were drawn.
        let mut busy = 0.0;
        while self.now < until {
            self.start_calls();
            let running = self.running();
            let Reverse((end, started, failed)) = self.ends.pop().unwrap();
            busy += self.serving as f64 * (end - self.now).as_secs_f64();
            self.now = end;
            self.adaptive.record(end, started, failed, running);
            if failed {
                failures += 1.0;
            } else {
                self.serving -= 1;
                successes += 1.0;
                waited += (end - started).as_secs_f64();
            }
        }
        Outcome {
            throughput: busy / (seconds as f64 * self.capacity as f64),
            latency: waited / successes / self.latency,
            failures: failures / (successes + failures),
        }
    }

    #[track_caller]
    fn assert_settles_within(&mut self, seconds: u64) {
        self.run(seconds);
        let outcome = self.run(10);
        assert!(
            outcome.throughput >= 0.85
                && outcome.latency < 2.0
                && outcome.failures < self.flaky + 0.03,
            "at a capacity of {} and {} s: {outcome:?}",
            self.capacity,
            self.latency
        );
    }
}

#[track_caller]
fn assert_follows_the_capacity(seconds: u64, set_up: impl Fn(&mut Model)) {
    for seed in 0..3 {
        let mut model = Model::new(seed);
        set_up(&mut model);
        for capacity in [200, 50, 400] {
            model.capacity = capacity;
            model.assert_settles_within(seconds);
        }
    }
}

#[test]
fn it_follows_a_downstream_that_queues() {
    assert_follows_the_capacity(2, |_| {});
}

#[test]
fn it_follows_a_downstream_that_rejects() {
    assert_follows_the_capacity(3, |model| model.rejects = true);
}

#[test]
fn noisy_latency_does_not_mislead_it() {
    assert_follows_the_capacity(4, |model| {
        model.spread = |random| -(1.0 - random.f64()).ln();
    });
}

#[test]
fn a_heavy_tail_does_not_mislead_it() {
    assert_follows_the_capacity(4, |model| {
        model.spread = |random| if random.u8(..100) == 0 { 50.5 } else { 0.5 };
    });
}

#[test]
fn failures_that_have_nothing_to_do_with_load_do_not_hold_it_down() {
    for (flaky, rejects) in [(0.05, false), (0.05, true), (0.3, false)] {
        assert_follows_the_capacity(5, |model| (model.flaky, model.rejects) = (flaky, rejects));
    }
}

#[test]
fn it_follows_a_lasting_change_of_the_unloaded_latency() {
    let mut model = Model::new(1);
    for latency in [0.05, 0.15, 0.04, 0.055, 0.065] {
        model.latency = latency;
        model.assert_settles_within(3);
    }
}

#[test]
fn it_finds_a_capacity_below_its_first_limit() {
    for capacity in [1, 3, 10] {
        let mut model = Model::new(1);
        model.capacity = capacity;
        model.assert_settles_within(20);
    }
}

#[test]
fn it_recovers_from_an_outage() {
    let mut model = Model::new(1);
    model.run(3);
    model.flaky = 1.0;
    model.run(3);
    assert_eq!(model.adaptive.limit(), 1);
    model.flaky = 0.0;
    model.assert_settles_within(2);
}

#[test]
fn a_limit_that_is_not_used_does_not_grow() {
    let mut model = Model::new(1);
    model.demand = 40;
    for _ in 0..20 {
        assert!(model.run(1).throughput > 0.15);
        assert!(model.adaptive.limit() <= 82);
    }
}

#[test]
fn calls_that_take_no_time_get_the_ceiling_and_no_more() {
    let mut adaptive = Adaptive::new(CEILING, Moment(0));
    let mut limits: Vec<_> = (0..1_000_000)
        .map(|_| {
            adaptive.record(Moment(0), Moment(0), false, adaptive.limit());
            adaptive.limit()
        })
        .collect();
    limits.sort_unstable();
    assert_eq!(limits[limits.len() / 20], CEILING);
    assert_eq!(limits.last(), Some(&CEILING));
}

#[test]
fn a_new_ceiling_holds_at_once() {
    let mut model = Model::new(1);
    model.run(3);
    model.adaptive.set_ceiling(10);
    assert_eq!(model.adaptive.limit(), 10);
    model.run(3);
    model.adaptive.set_ceiling(CEILING);
    model.assert_settles_within(3);
}
