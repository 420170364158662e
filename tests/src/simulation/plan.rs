//! What a seed chooses before the run: settings, workload, and which kinds of fault there are.

use std::time::Duration;

use fastrand::Rng;
use highmark::{
    Batching, Breaker, Builder, DeadLetters, Kafka, Mode, Overrun, Pool, Protocol, Rate, Retry,
    TopicOptions,
};

use super::handler::{Actor, Batched, Single, SlowHooks};
use crate::Order;
use crate::history::Promises;

pub(super) const GROUP: &str = "g";
pub(super) const TOPICS: [&str; 2] = ["a", "b"];
pub(super) const DLQ: &str = "dlq";
const BUFFER_BYTES: usize = 2 << 20;
/// The one fetch by which a buffer this small may be exceeded. Only large records come near it.
const FETCH_BYTES: usize = 1 << 20;
pub(super) const POLL_INTERVAL: Duration = Duration::from_secs(12);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Join,
    Leave,
    LeaveInHaste,
    Crash,
    Loss,
    Cut,
    ClientFailure,
    Rebalance,
    Revoke,
    NewPartition,
    Pause,
    Resize,
    FailedCommits,
    HeldCommits,
    ReorderedCommits,
    Latency,
    Gap,
    Repeat,
    Compaction,
    Retention,
    Truncation,
    FailedFetches,
    FailedLetters,
    SlowLetters,
}

impl Fault {
    #[rustfmt::skip]
    const ALL: [Self; 24] = {
        use Fault::*;
        [
            Join, Leave, LeaveInHaste, Crash, Loss, Cut, ClientFailure, Rebalance, Revoke, NewPartition,
            Pause, Resize, FailedCommits, HeldCommits, ReorderedCommits, Latency, Gap, Repeat, Compaction,
            Retention, Truncation, FailedFetches, FailedLetters, SlowLetters,
        ]
    };
}

/// Of a thousand attempts or records, how many misbehave in each way.
#[derive(Clone, Copy, Debug)]
pub(super) struct Behaviour {
    /// The longest that a call takes, in milliseconds.
    pub work: u64,
    /// Calls that take no time at all.
    pub instant: u32,
    pub fail: u32,
    pub panic: u32,
    pub hang: u32,
    pub skip: u32,
    /// Records that never succeed.
    pub poison: u32,
    /// Whether a batch fails as a whole for one record.
    pub bulk: bool,
    /// Whether a call gives up when its partition drains.
    pub yields: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub rng: Rng,
    pub mode: Mode,
    pub protocol: Protocol,
    pub is_static: bool,
    pub members: usize,
    /// For each topic in use.
    pub partitions: Vec<i32>,
    pub keys: u32,
    pub concurrency: usize,
    pub adaptive: bool,
    /// How long each rebalance hook takes, if there are hooks.
    pub hooks: Option<Duration>,
    pub buffer: usize,
    pub record_size: usize,
    pub fetch_size: usize,
    pub batching: Option<Batching>,
    pub superseding: bool,
    pub dead_letters: bool,
    pub retry: Retry,
    /// `None` is the default policy.
    pub attempts: Option<u32>,
    pub flood_limit: Option<(u32, u32)>,
    pub breaker: Breaker,
    pub timeout: Option<Duration>,
    pub overrun: Overrun,
    pub rate: Option<Rate>,
    pub key_rate: Option<Rate>,
    pub commit_interval: Duration,
    pub drain_deadline: Duration,
    pub session_timeout: Duration,
    pub metadata_limit: Option<usize>,
    pub behaviour: Behaviour,
    /// A few kinds in each run find more than all kinds in every run, where they mask each other.
    pub faults: Vec<Fault>,
    /// The longest pause between two steps, in milliseconds.
    pub pace: u64,
    pub steps: usize,
}

pub(super) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn one_in(rng: &mut Rng, n: u32) -> bool {
    rng.u32(..n) == 0
}

fn millis(rng: &mut Rng, choices: &[u64]) -> Duration {
    Duration::from_millis(pick(rng, choices))
}

impl Plan {
    pub fn draw(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let size = pick(rng, &[2, 5, 20]);
        let mut batching = Batching::new(size, millis(rng, &[0, 10, 300])).split(!one_in(rng, 4));
        let (batched, per_key) = (one_in(rng, 3), rng.u32(..6));
        batching = match per_key {
            0 => batching.newest_per_key(),
            1 => batching.one_per_key(),
            2 => batching.max_bytes(30),
            _ => batching,
        };
        let least = if batched { size } else { 1 };
        let modes = [
            Mode::PartitionOrdered,
            Mode::KeyOrdered,
            Mode::KeyOrdered,
            Mode::SharedPool,
            Mode::BoundedChannel {
                capacity: least * pick(rng, &[1, 4]),
            },
        ];
        let protocols = [
            Protocol::CooperativeSticky,
            Protocol::Consumer,
            Protocol::Range,
        ];
        let dead_letters = rng.bool();
        let backoff = millis(rng, &[1, 50, 700]);
        let retry = Retry::new().backoff(backoff, backoff * 4);
        let breaker = Breaker::new()
            .threshold(pick(rng, &[3, 20]))
            .letter_period(Duration::from_secs(2));
        let density = pick(rng, &[2, 3, 6]);
        let mut faults = Fault::ALL.to_vec();
        faults.retain(|_| one_in(rng, density));
        let mut plan = Self {
            mode: pick(rng, &modes),
            protocol: pick(rng, &protocols),
            is_static: one_in(rng, 4),
            members: rng.usize(1..=3),
            partitions: (0..rng.usize(1..=2)).map(|_| rng.i32(1..=4)).collect(),
            keys: pick(rng, &[1, 4, 30, 1_000]),
            concurrency: pick(rng, &[1, 3, 8, 64]),
            buffer: pick(rng, &[16, 60, 10_000]) * least,
            record_size: pick(rng, &[1, 1, 60_000]),
            fetch_size: pick(rng, &[1, 7, 50]),
            batching: batched.then_some(batching),
            superseding: batched && per_key == 0,
            dead_letters,
            retry,
            attempts: dead_letters.then(|| rng.u32(1..=4)),
            breaker: pick(rng, &[breaker, breaker, Breaker::off()]),
            timeout: one_in(rng, 3).then(|| millis(rng, &[500, 3_000])),
            overrun: pick(rng, &[Overrun::Report, Overrun::Cancel, Overrun::Leave]),
            rate: one_in(rng, 8).then_some(Rate::per_second(100)),
            key_rate: one_in(rng, 8).then_some(Rate::per_second(20)),
            commit_interval: millis(rng, &[20, 300, 1_000]),
            drain_deadline: millis(rng, &[50, 1_000, 8_000]),
            session_timeout: millis(rng, &[6_000, 10_000]),
            metadata_limit: one_in(rng, 8).then(|| pick(rng, &[0, 47])),
            behaviour: Behaviour {
                work: pick(rng, &[0, 5, 60, 400]),
                instant: pick(rng, &[0, 0, 950]),
                fail: pick(rng, &[0, 30, 300]),
                panic: pick(rng, &[0, 0, 20]),
                hang: pick(rng, &[0, 0, 10]),
                skip: pick(rng, &[0, 20]),
                poison: pick(rng, &[0, 10, 60]) * u32::from(dead_letters),
                bulk: rng.bool(),
                yields: one_in(rng, 4),
            },
            faults,
            pace: pick(rng, &[10, 200, 2_000]),
            steps: rng.usize(20..80),
            adaptive: one_in(rng, 6),
            hooks: one_in(rng, 4).then(|| millis(rng, &[1, 200, 60_000])),
            rng: rng.fork(),
            flood_limit: one_in(rng, 5).then_some((2, 6)),
        };
        plan.attempts.take_if(|_| one_in(rng, 3));
        plan
    }

    pub fn promises(&self) -> Promises {
        let order = match self.mode {
            Mode::PartitionOrdered => Order::Partition,
            Mode::KeyOrdered => Order::Key,
            // A throttled key leaves its turn, and a batch holds many records for one worker.
            Mode::BoundedChannel { .. } if self.batching.is_none() && self.key_rate.is_none() => {
                Order::Arrival {
                    concurrency: self.concurrency,
                }
            }
            _ => Order::Any,
        };
        Promises {
            order,
            concurrency: self.concurrency,
            buffer: self.buffer.min(BUFFER_BYTES / self.record_size)
                + FETCH_BYTES.div_ceil(self.record_size),
            checkpoints: self.metadata_limit.is_none(),
            superseding: self.superseding,
        }
    }

    /// The pool of the member in `seat`, which gives a static member its id.
    pub fn pool(&self, kafka: Kafka, seat: usize, actor: &Actor) -> Builder {
        let mut kafka = kafka
            .protocol(self.protocol)
            .max_poll_interval(POLL_INTERVAL);
        if self.protocol != Protocol::Consumer {
            let heartbeat = Duration::from_secs(1);
            kafka = kafka
                .session_timeout(self.session_timeout)
                .heartbeat_interval(heartbeat);
        }
        if self.is_static {
            kafka = kafka.instance_id(format!("seat-{seat}"));
        }
        let mut builder = Pool::builder(kafka)
            .mode(self.mode)
            .concurrency(self.concurrency)
            .buffer(self.buffer, BUFFER_BYTES)
            .commit_interval(self.commit_interval)
            .drain_deadline(self.drain_deadline)
            .on_overrun(self.overrun);
        if self.adaptive {
            builder = builder.adaptive_concurrency(self.concurrency);
        }
        if let Some(delay) = self.hooks {
            builder = builder
                .hooks(SlowHooks(delay))
                .hook_timeout(Duration::from_secs(2));
        }
        if let Some(rate) = self.rate {
            builder = builder.rate_limit(rate);
        }
        for topic in &TOPICS[..self.partitions.len()] {
            let (actor, options) = (actor.clone(), self.options());
            builder = match self.batching {
                Some(batching) => {
                    builder.topic_with(*topic, Batched(actor), options.batching(batching))
                }
                None => builder.topic_with(*topic, Single(actor), options),
            };
        }
        builder
    }

    fn options(&self) -> TopicOptions {
        let retry = self
            .attempts
            .map_or(self.retry, |it| self.retry.attempts(it));
        let mut options = TopicOptions::new().retry(retry).breaker(self.breaker);
        if self.dead_letters {
            options = options.dead_letter(DeadLetters::topic(DLQ).flood_limit(self.flood_limit));
        }
        if let Some(timeout) = self.timeout {
            options = options.timeout(timeout);
        }
        if let Some(rate) = self.key_rate {
            options = options.key_rate_limit(rate);
        }
        options
    }
}
