//! The pool's decisions, as a state machine with no I/O and no clock.
//!
//! The driver feeds it the client's events and carries out its [`Actions`]. Workers `take` jobs from it
//! and `complete` them. Whoever calls it first tells it the time.
//!
//! A record's way is `fetching`, `intake`, `scheduler`, `calls`, `settle` and `commits`.
//!
//! An *assignment* is one stay of a partition with this member, and is kept in a *slot*. The *window* is the
//! half of the buffer that the scheduler chooses from. A *route* is a handler with its options. A *run* is
//! those records of a batch that must keep their order. A *verdict* ends a record without another attempt.

pub(crate) mod checkpoint;
pub(crate) mod config;
#[cfg(feature = "testing")]
#[allow(missing_docs, missing_debug_implementations)]
pub mod drills;
pub(crate) mod extent;
pub(crate) mod gather;
pub(crate) mod job;
pub(crate) mod moment;
pub(crate) mod observe;
pub(crate) mod output;

mod adaptive;
mod assignment;
mod batches;
mod calls;
mod commits;
mod control;
mod entry;
mod failure;
mod fetching;
mod followers;
mod guard;
mod handover;
mod intake;
mod keys;
mod letters;
mod limits;
mod pace;
mod rate;
mod ready;
mod rewind;
mod scheduler;
mod settle;
#[cfg(any(test, feature = "testing"))]
mod synthetic_log;
#[cfg(test)]
mod tests;
mod topic;
mod tracker;
mod unready;
mod untried;

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use slab::Slab;

pub(crate) use self::commits::max_commit_interval;
pub(crate) use self::entry::Verdict;
pub(crate) use self::scheduler::OutputState;

use self::adaptive::Adaptive;
use self::assignment::Assignment;
use self::calls::Call;
use self::commits::Commits;
use self::config::Config;
use self::entry::{Chunks, Entry};
use self::extent::ExtentState;
use self::fetching::Prefetch;
use self::handover::Group;
use self::intake::Intake;
use self::job::Job;
use self::limits::Throttle;
use self::moment::Moment;
use self::observe::Observation;
use self::output::{Actions, Hook, Output};
use self::rewind::Rewind;
use self::topic::Topic;
use self::tracker::{Id, Unfinished};
use self::unready::Unready;
use crate::client::Event;
use crate::settings::pool::Scope;
use crate::vocabulary::error::Error;
use crate::vocabulary::partition::{Epoch, TopicPartition};

const TIDY_INTERVAL: Duration = Duration::from_secs(1);

/// An index into `Engine::assignments`.
type Slot = usize;
/// An index into `Engine::topics`.
type TopicId = usize;

pub(crate) struct Engine {
    config: Config,
    out: Output,
    counts: Counts,
    observation: Observation,
    /// Why the run must end with an error.
    error: Option<Error>,
    /// Numbers assignments and calls.
    serial: u64,
    rng: fastrand::Rng,
    /// Seeded, since hashes order timers and a simulation must replay.
    hasher: foldhash::fast::FixedState,

    group: Group,
    commits: Commits,
    hooks_done: u64,
    paused: HashSet<Scope>,
    assignments: Slab<Assignment>,
    /// The assignments that have not been fenced.
    owned: BTreeMap<TopicPartition, Slot>,
    /// The fenced ones, of which a call is still running.
    lingering: Vec<Slot>,
    topics: Slab<Topic>,
    topic_ids: BTreeMap<Arc<str>, TopicId>,

    extent: ExtentState,
    rewinds: Vec<Rewind>,
    prefetch: Prefetch,
    intake: Intake,
    chunks: Chunks,
    entries: Unfinished<Entry>,

    /// The topics that may have something to start.
    active: VecDeque<TopicId>,
    unready: Unready,
    output_state: OutputState,
    throttle: Throttle,
    adaptive: Option<Adaptive>,
    calls: Slab<Call>,
    /// The calls of a handler among `calls`.
    running: usize,
    /// Those of them that only wait for the broker to acknowledge their outputs, and hold no worker.
    publishing: usize,
    /// The records in `calls`.
    busy: usize,
    /// Jobs that have begun outside `take`.
    outbox: Vec<Job>,
    cancellations: u64,

    timers: BTreeSet<(Moment, Timer)>,
    next_watch: Moment,
    next_tidy: Moment,
    next_eviction: Moment,
    /// Whether any assignment has a `checkpoint_pressure`.
    has_checkpoint_pressure: bool,
    /// Whether a timer that only calls need has been left unset.
    dozing: bool,
}

#[derive(Default)]
struct Counts {
    finished: u64,
    retried: u64,
    dead_lettered: u64,
    skipped: u64,
    abandoned: u64,
    overruns: u64,
    fetch_stops: u64,
    commits: u64,
    commit_failures: u64,
    rebalances: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// A `Waiting` record's one timer.
    Retry(Id),
    /// A rate limit or a breaker may let the topic start something.
    Topic(TopicId),
    Batch(TopicId),
    /// The line of a key's or tenant's rate limit may move.
    Line(TopicId, u64),
    Refetch(Epoch),
}

impl Engine {
    pub fn new(config: Config) -> Self {
        let (mut out, now) = (Output::default(), Moment::default());
        out.hook(Hook::Started);
        Self {
            out,
            counts: Counts::default(),
            observation: Observation::default(),
            error: None,
            serial: 0,
            rng: fastrand::Rng::with_seed(config.seed),
            hasher: foldhash::fast::FixedState::with_seed(config.seed),
            group: Group::new(),
            commits: Commits::new(),
            hooks_done: 0,
            paused: HashSet::new(),
            assignments: Slab::new(),
            owned: BTreeMap::new(),
            lingering: Vec::new(),
            topics: Slab::new(),
            topic_ids: BTreeMap::new(),
            extent: ExtentState::default(),
            rewinds: Vec::new(),
            prefetch: Prefetch::default(),
            intake: Intake::new(&config),
            chunks: Chunks::default(),
            entries: Unfinished::new(),
            active: VecDeque::new(),
            unready: Unready::default(),
            output_state: OutputState::Available,
            throttle: Throttle::new(config.rate_limit),
            adaptive: config
                .adaptive
                .then(|| Adaptive::new(config.concurrency, now)),
            calls: Slab::new(),
            running: 0,
            publishing: 0,
            busy: 0,
            outbox: Vec::new(),
            cancellations: 0,
            timers: BTreeSet::new(),
            next_watch: now,
            next_tidy: now,
            next_eviction: now,
            has_checkpoint_pressure: false,
            dozing: false,
            config,
        }
    }

    /// Time never goes back, though callers that race for the engine may report it out of order.
    pub fn set_time(&mut self, now: Moment) {
        self.out.now = self.out.now.max(now);
    }

    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Assigned(partitions) => self.on_assigned(partitions),
            Event::Revoked(partitions) => self.on_revoked(&partitions),
            Event::Lost => self.on_lost(),
            Event::Located {
                epoch,
                incarnation,
                position,
                metadata,
            } => {
                if let Some(slot) = self
                    .slot_of(epoch)
                    .filter(|&slot| !self.assignments[slot].located)
                {
                    self.assignments[slot].source.bind(incarnation);
                    self.on_located(slot, position, metadata);
                }
            }
            Event::Committed(results) => self.on_committed(results),
            Event::Surveyed(survey) => self.on_surveyed(survey),
            Event::Fatal(error) => {
                self.on_lost();
                self.fail(error);
            }
            Event::Closed => self.on_closed(),
        }
    }

    /// Says that the oldest hook call has ended, however it did.
    pub fn hook_done(&mut self) {
        self.hooks_done += 1;
        self.reconsider_all();
        self.out.wake();
    }

    /// Does all that is due, moves what is to be done into `actions`, and says when to call again.
    pub fn advance(&mut self, actions: &mut Actions) -> Moment {
        self.out.alarm = Moment::NEVER;
        if self.out.now >= self.next_tidy {
            self.sample();
        }
        self.fire_timers();
        // A record that had waited for evidence may have stopped the pool.
        if self.error.is_some() {
            self.shut_down(false);
        }
        self.watch_calls();
        self.retire_ended();
        self.advance_handovers();
        self.advance_rewinds();
        self.advance_commits();
        if self.out.now >= self.next_tidy {
            self.next_tidy = self.out.now + TIDY_INTERVAL;
            self.tidy();
        }
        self.evict_failing_records();
        self.refill();
        self.schedule_reads();
        if let Some(&(due, _)) = self.timers.first() {
            self.out.wake_at(due);
        }
        if self.calls.is_empty()
            && !self.prefetch.has_queued_reads()
            && !self.observation.is_watched
        {
            self.dozing = true;
        } else {
            self.out.wake_at(self.next_tidy);
        }
        self.out.poked = false;
        std::mem::swap(actions, &mut self.out.actions);
        self.out.alarm
    }

    /// Whether `advance` is needed sooner than it last said. Asking clears it.
    pub fn take_poke(&mut self) -> bool {
        std::mem::take(&mut self.out.poked)
    }

    fn set_timer(&mut self, due: Moment, timer: Timer) {
        if due != Moment::NEVER {
            self.timers.insert((due, timer));
            self.out.wake_at(due);
        }
    }

    fn fire_timers(&mut self) {
        while let Some(&(_, timer)) = self.timers.first().filter(|(due, _)| *due <= self.out.now) {
            self.timers.pop_first();
            match timer {
                Timer::Retry(id) => self.on_retry_due(id),
                Timer::Topic(topic) | Timer::Batch(topic) if self.topics.contains(topic) => {
                    self.activate(topic)
                }
                Timer::Line(topic, key) if self.topics.contains(topic) => {
                    self.give_turn(topic, key)
                }
                Timer::Topic(_) | Timer::Batch(_) | Timer::Line(..) => {}
                Timer::Refetch(epoch) => self
                    .slot_of(epoch)
                    .into_iter()
                    .for_each(|slot| self.open_cursor(slot)),
            }
        }
    }
}
