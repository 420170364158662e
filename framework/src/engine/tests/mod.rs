//! The engine alone, between a driver and a worker that do only what it asks for.
//!
//! Work is counted in visits to unfinished records, so a scan shows on any machine.

mod checkpoints;
mod corners;
mod scale;
mod visits;
mod wakes;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::config::{Config, Readiness, RouteConfig};
use super::job::{Item, Job, Outcome, Work};
use super::moment::Moment;
use super::output::Actions;
use super::synthetic_log::SyntheticLog;
use crate::client::fetcher::{CursorId, FetchEvent, Fetcher};
use crate::client::{Command, Event, Membership};
use crate::settings::budget::{Budget, Load};
use crate::settings::pool::{Mode, OutOfRange, Overrun, Skips};
use crate::settings::subscription::{Subscription, Topics};
use crate::settings::topic::TopicOptions;
use crate::vocabulary::failure::{FailureClass, PlainFailure};
use crate::vocabulary::partition::{Incarnation, Position, TopicPartition};

/// How long each call takes.
const CALL: Duration = Duration::from_millis(1);

thread_local! {
    static VISITS: Cell<usize> = const { Cell::new(0) };
}

pub(super) fn count_visit() {
    VISITS.set(VISITS.get() + 1);
}

struct Bench {
    engine: Engine,
    events: Vec<Event>,
    alarm: Moment,
    log: SyntheticLog,
    fetch_events: Vec<(CursorId, FetchEvent)>,
    /// How many results the commit in flight awaits, if the test gives them itself.
    unanswered: Option<usize>,
    committed: BTreeMap<TopicPartition, i64>,
}

fn succeed(_: &Item) -> Option<Outcome> {
    Some(Outcome::Done)
}

fn refusal() -> Outcome {
    Outcome::Failed(PlainFailure::new(FailureClass::Retry, "no"))
}

fn fail(_: &Item) -> Option<Outcome> {
    Some(refusal())
}

fn partitions(count: usize) -> Vec<TopicPartition> {
    Vec::from_iter((0..count).map(|n| TopicPartition::new("t", n as i32)))
}

fn topics(count: usize) -> Vec<TopicPartition> {
    Vec::from_iter((0..count).map(|n| TopicPartition::new(format!("t{n}"), 0)))
}

impl Bench {
    fn new(options: TopicOptions, partitions: Vec<TopicPartition>, log_end: usize) -> Self {
        let subscription = Subscription::new([Topics::matching("t.*")], Vec::new());
        let engine = Engine::new(Config {
            membership: Membership {
                group: "g".into(),
                client_id: String::new(),
                instance_id: None,
                protocol: String::new(),
                session_timeout: Duration::from_secs(45),
                poll_interval: Duration::from_secs(300),
            },
            subscription: Arc::new(subscription.unwrap()),
            routes: vec![RouteConfig {
                handler: String::new(),
                options,
                has_fallback: false,
                readiness: Readiness::default(),
            }],
            mode: Mode::KeyOrdered,
            concurrency: 256,
            adaptive: false,
            budget: Budget(Load {
                records: 4_000_000,
                bytes: 1 << 30,
            }),
            commit_interval: Duration::from_secs(1),
            drain_deadline: Duration::from_secs(25),
            overrun: Overrun::Report,
            out_of_range: OutOfRange::Continue,
            skips: Skips::new(),
            rate_limit: None,
            leave_for_good: false,
            readiness: Readiness::default(),
            seed: 0,
        });
        VISITS.set(0);
        let mut bench = Self {
            engine,
            events: vec![Event::Assigned(partitions)],
            alarm: Moment::default(),
            log: SyntheticLog::default(),
            fetch_events: Vec::new(),
            unanswered: None,
            committed: BTreeMap::new(),
        };
        bench.log.set_log_end(log_end as i64);
        bench.drive();
        bench
    }

    fn now(&self) -> Moment {
        self.engine.out.now
    }

    /// Adds a record to each partition.
    fn append(&mut self) {
        self.log.set_log_end(self.log.get_log_end() + 1);
    }

    /// Advances the engine for as long as it has news or asks for it.
    fn drive(&mut self) {
        loop {
            self.log.poll(&mut self.fetch_events);
            let has_events = !self.events.is_empty() || !self.fetch_events.is_empty();
            if !(self.engine.take_poke() || self.now() >= self.alarm || has_events) {
                return;
            }
            self.events
                .drain(..)
                .for_each(|event| self.engine.handle(event));
            for (cursor, event) in self.fetch_events.drain(..) {
                self.engine.handle_fetch_event(cursor, event);
            }
            let mut actions = Actions::default();
            self.alarm = self.engine.advance(&mut actions);
            actions.hooks.iter().for_each(|_| self.engine.hook_done());
            actions.commands.into_iter().for_each(|it| self.execute(it));
            for command in actions.fetch_commands {
                command.execute(&mut self.log);
            }
        }
    }

    fn execute(&mut self, command: Command) {
        match command {
            Command::Locate(sources) => {
                self.events
                    .extend(sources.iter().map(|source| Event::Located {
                        epoch: source.epoch,
                        incarnation: Incarnation::default(),
                        position: Position::at(0),
                        metadata: None,
                    }));
            }
            Command::Commit(commits) if self.unanswered.is_some() => {
                self.unanswered = Some(commits.len());
            }
            Command::Commit(commits) => {
                self.events
                    .push(Event::Committed(vec![Ok(()); commits.len()]));
                self.committed.extend(
                    commits
                        .into_iter()
                        .map(|it| (it.partition, it.position.offset)),
                );
            }
            Command::Survey { .. } | Command::Release | Command::Close { .. } => {}
        }
    }

    fn take(&mut self, most: usize) -> Vec<Job> {
        self.drive();
        let mut jobs = Vec::new();
        self.engine.take(most, &mut jobs);
        self.drive();
        jobs
    }

    fn pass(&mut self, time: Duration) {
        let until = self.now() + time;
        while self.now() < until {
            self.engine.set_time(self.alarm.min(until));
            self.drive();
        }
    }

    /// Runs the jobs that can start, and says whether there were any. A call with no outcome hangs.
    fn work(&mut self, handler: impl Fn(&Item) -> Option<Outcome>) -> bool {
        let jobs = self.take(usize::MAX);
        self.pass(CALL);
        for Job { ticket, work, .. } in &jobs {
            let outcome = match work {
                Work::Handle(input) => handler(&input.items()[0]),
                _ => Some(Outcome::Done),
            };
            if let Some(outcome) = outcome {
                self.engine.complete(*ticket, outcome);
            }
        }
        !jobs.is_empty()
    }

    fn work_until(
        &mut self,
        handler: fn(&Item) -> Option<Outcome>,
        done: impl Fn(&Engine) -> bool,
    ) {
        let deadline = self.now() + Duration::from_secs(86_400);
        while !done(&self.engine) {
            assert!(self.now() < deadline, "no progress");
            if !self.work(handler) && !self.engine.has_work() {
                self.pass(self.alarm - self.now());
            }
        }
    }

    fn finish(&mut self, handler: fn(&Item) -> Option<Outcome>, records: usize) {
        self.work_until(handler, |engine| engine.counts.finished == records as u64);
    }

    /// The entries that the engine holds, or has room for, in all that could grow with time.
    fn memory(&self) -> [usize; 7] {
        let engine = &self.engine;
        [
            engine.intake.window.records,
            engine.chunks.size(),
            engine.timers.len(),
            engine.calls.capacity(),
            engine.assignments.capacity(),
            engine.topics.capacity(),
            engine.topic_ids.len(),
        ]
    }
}
