//! Parts of the engine in a steady state, for the criterion benchmarks. No part of the API.
//!
//! Each drill is set up once. A step then leaves it as large as it was, so steps can be timed in any
//! number.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::config::{Config, Readiness, RouteConfig};
use super::job::{Job, Outcome, Ticket};
use super::moment::Moment;
use super::output::Actions;
use super::synthetic_log::SyntheticLog;
use super::tracker::{Id, Tracker, Unfinished};
use super::{Engine, checkpoint};
use crate::client::fetcher::Fetcher;
use crate::client::{Command, Event, Membership};
use crate::settings::budget::{Budget, Load};
use crate::settings::pool::Mode;
use crate::settings::subscription::Subscription;
use crate::vocabulary::partition::{Incarnation, Position, TopicPartition};

const TOPIC: &str = "drill";
/// The broker's default `offset.metadata.max.bytes`.
const METADATA_BYTES: usize = 4_096;

/// Partitions whose records finish in a random order. The first record of the first never does.
pub struct Trackers {
    all: Unfinished<()>,
    trackers: Vec<Tracker>,
    open: Vec<(usize, Id)>,
    rng: fastrand::Rng,
}

impl Trackers {
    pub fn new(partitions: usize, unfinished: usize) -> Self {
        let new = |_| Tracker::new(Position::at(0), None);
        let mut drill = Self {
            all: Unfinished::new(),
            trackers: (0..partitions).map(new).collect(),
            open: Vec::new(),
            rng: fastrand::Rng::with_seed(0),
        };
        drill.deliver(0);
        drill.open = (0..unfinished)
            .map(|nth| drill.deliver(nth % partitions))
            .collect();
        drill
    }

    fn deliver(&mut self, partition: usize) -> (usize, Id) {
        let tracker = &mut self.trackers[partition];
        let id = tracker.deliver(&mut self.all, tracker.position(), 0, ());
        (partition, id.expect("the offset is new"))
    }

    /// Finishes one record and delivers another.
    pub fn step(&mut self) {
        let place = self.rng.usize(..self.open.len());
        let (partition, id) = self.open[place];
        self.trackers[partition].finish(&mut self.all, id);
        self.open[place] = self.deliver(partition);
    }

    /// The first partition's checkpoint, as a commit would carry it.
    pub fn encode(&self) -> String {
        let finished = self.trackers[0].finished(&self.all);
        checkpoint::encode(
            &partition(0),
            Incarnation::default(),
            0,
            0,
            finished,
            METADATA_BYTES,
        )
        .text
    }

    /// The ranges that such a checkpoint holds.
    pub fn decode(text: &str) -> VecDeque<Range<i64>> {
        let read = checkpoint::decode(&partition(0), Incarnation::default(), 0, text.as_bytes());
        read.ok()
            .flatten()
            .expect("the checkpoint is sound")
            .finished
    }
}

/// A whole engine between an endless log and workers that do nothing. Its first call never ends.
pub struct Scheduler {
    engine: Engine,
    now: Moment,
    log: SyntheticLog,
    running: VecDeque<Ticket>,
    jobs: Vec<Job>,
    actions: Actions,
}

impl Scheduler {
    /// The most calls that a round ends.
    const ROUND: usize = 100;
    /// So that the engine takes its calls for slow ones, and looks far ahead.
    const ROUND_TIME: Duration = Duration::from_millis(1);

    /// Each partition has `keys` keys, which take turns.
    pub fn new(mode: Mode, partitions: i32, keys: u64, concurrency: usize) -> Self {
        let mut drill = Self {
            engine: Engine::new(config(mode, concurrency)),
            now: Moment::default(),
            log: SyntheticLog::default(),
            running: VecDeque::new(),
            jobs: Vec::new(),
            actions: Actions::default(),
        };
        (drill.log.key_count, drill.log.has_distinct_first_key) = (Some(keys as i64), true);
        drill.log.set_log_end(i64::MAX);
        let assigned = (0..partitions).map(partition).collect();
        drill.engine.handle(Event::Assigned(assigned));
        while drill.running.is_empty() {
            drill.start_calls();
        }
        drill.running.pop_front();
        drill.finish(2 * concurrency as u64);
        drill
    }

    /// How many calls are running.
    pub fn running(&self) -> usize {
        self.engine.running
    }

    /// Takes this many records all the way, from their fetch to their commit.
    pub fn finish(&mut self, records: u64) {
        let mut left = records as usize;
        while left > 0 {
            self.now = self.now + Self::ROUND_TIME;
            self.engine.set_time(self.now);
            let ended = left.min(Self::ROUND).min(self.running.len());
            for ticket in self.running.drain(..ended) {
                self.engine.complete(ticket, Outcome::Done);
            }
            left -= ended;
            self.start_calls();
        }
    }

    fn start_calls(&mut self) {
        self.advance();
        while self.deliver_fetch_events() {
            self.advance();
        }
        self.engine.take(usize::MAX, &mut self.jobs);
        self.running
            .extend(self.jobs.drain(..).map(|job| job.ticket));
    }

    fn advance(&mut self) {
        self.engine.advance(&mut self.actions);
        for command in std::mem::take(&mut self.actions.commands) {
            self.execute(command);
        }
        for command in self.actions.fetch_commands.drain(..) {
            command.execute(&mut self.log);
        }
        for _ in self.actions.hooks.drain(..) {
            self.engine.hook_done();
        }
        self.actions.notices.clear();
    }

    fn execute(&mut self, command: Command) {
        match command {
            Command::Locate(sources) => {
                for source in sources {
                    self.engine.handle(Event::Located {
                        epoch: source.epoch,
                        incarnation: Incarnation::default(),
                        position: Position::at(0),
                        metadata: None,
                    });
                }
            }
            Command::Commit(commits) => {
                let results = vec![Ok(()); commits.len()];
                self.engine.handle(Event::Committed(results));
            }
            _ => {}
        }
    }

    /// Says whether there were any.
    fn deliver_fetch_events(&mut self) -> bool {
        let mut events = Vec::new();
        self.log.poll(&mut events);
        let has_events = !events.is_empty();
        for (cursor, event) in events {
            self.engine.handle_fetch_event(cursor, event);
        }
        has_events
    }
}

fn partition(index: i32) -> TopicPartition {
    TopicPartition::new(TOPIC, index)
}

fn config(mode: Mode, concurrency: usize) -> Config {
    let subscription = Subscription::new([TOPIC.into()], Vec::new());
    // The default buffer, or as many of it as the calls need.
    let (Budget(default), times) = (Budget::DEFAULT, concurrency.div_ceil(25_000));
    Config {
        membership: Membership {
            group: "drill".into(),
            client_id: "drill".into(),
            instance_id: None,
            protocol: "cooperative-sticky".into(),
            session_timeout: Duration::from_secs(45),
            poll_interval: Duration::from_secs(86_400),
        },
        subscription: Arc::new(subscription.expect("the name is valid")),
        routes: vec![RouteConfig {
            handler: "drill".into(),
            options: Default::default(),
            has_fallback: false,
            readiness: Readiness::default(),
        }],
        mode,
        concurrency,
        adaptive: false,
        budget: Budget(Load {
            records: default.records * times,
            bytes: default.bytes * times,
        }),
        commit_interval: Duration::from_secs(1),
        drain_deadline: Duration::from_secs(25),
        overrun: Default::default(),
        out_of_range: Default::default(),
        skips: Default::default(),
        rate_limit: None,
        leave_for_good: false,
        readiness: Readiness::default(),
        seed: 0,
    }
}
