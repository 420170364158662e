//! A task that runs many handler calls, and meets the engine once per round.
//!
//! A round is about 100 µs of work, by the measured cost of a poll: a hundred cheap calls, or one
//! dear one. So cheap calls share one lock, and dear ones spread over all lanes.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::Poll;
use std::time::Duration;

use tokio::task::coop::{consume_budget, has_budget_remaining};
use tokio::task::yield_now;
use tokio::time::Instant;

use super::outcome::{self, RunningBatch};
use super::shared::{Mailbox, Shared};
use super::slots::{Ended, Slots};
use super::work::RouteRunner;
use crate::client::{Attempt, AttemptStep};
use crate::engine::job::{Fate, Item, Job, Outcome, Ticket, Work};
use crate::publishing::monitor::OutputMonitor;
use crate::publishing::sending;
use crate::vocabulary::failure::PlainFailure;

const ROUND: Duration = Duration::from_micros(100);
/// The engine's work is by the record. More would hold its lock until those who wait for it go to sleep.
const ROUND_RECORDS: usize = 128;
/// Less work than this is not worth waking another lane for.
const WORTH_SHARING: Duration = Duration::from_micros(50);
/// After this, the calls of a round that have not started go back, for other lanes to take.
const OVERLONG_ROUND: Duration = Duration::from_millis(20);
/// How long a lane runs before it lets tokio's timers, sockets and other tasks have a turn.
const TIME_SLICE: Duration = Duration::from_micros(500);
/// How long other lanes wait for one that is starting a channel's records.
const LONGEST_TURN: Duration = Duration::from_millis(100);

pub(super) type Observer = Arc<dyn Fn(Attempt) + Send + Sync>;

/// Until when one lane has the sole right to start records, which keeps a channel's starts in order.
pub(super) type StartingTurn = Arc<AtomicU64>;

pub(super) struct Lane {
    shared: Arc<Shared>,
    mailbox: Arc<Mailbox>,
    runners: Vec<RouteRunner>,
    output_monitor: Arc<OutputMonitor>,
    observer: Option<Observer>,
    turn: Option<StartingTurn>,
    has_turn: bool,
    slots: Slots<Note>,
    jobs: Vec<Job>,
    woken: VecDeque<usize>,
    ended: Vec<(Ticket, Outcome)>,
    /// The calls that have begun to send since the last meeting, and whether all their outputs are queued.
    sending: Vec<(Ticket, bool)>,
    cancellations: u64,
    /// The time that one poll has lately taken, and how many make a round.
    cost: Duration,
    chunk: usize,
}

/// What the lane keeps beside a future.
struct Note {
    ticket: Ticket,
    batch: Option<Box<RunningBatch>>,
    /// The call's records, if somebody observes them.
    observed: Option<Box<[Item]>>,
}

impl Lane {
    pub fn new(
        shared: Arc<Shared>,
        mailbox: Arc<Mailbox>,
        runners: &[RouteRunner],
        output_monitor: Arc<OutputMonitor>,
        observer: Option<Observer>,
        turn: Option<StartingTurn>,
    ) -> Self {
        Self {
            shared,
            slots: Slots::new(mailbox.clone()),
            mailbox,
            runners: runners.iter().map(RouteRunner::fork).collect(),
            output_monitor,
            observer,
            turn,
            has_turn: false,
            jobs: Vec::new(),
            woken: VecDeque::new(),
            ended: Vec::new(),
            sending: Vec::new(),
            cancellations: 0,
            cost: ROUND,
            chunk: 1,
        }
    }

    pub async fn run(mut self) {
        let (mut now, mut busy) = (Instant::now(), Duration::ZERO);
        loop {
            if self.meet_engine(now) {
                let_another_worker_start().await;
            }
            if self.jobs.is_empty() && self.woken.is_empty() && self.ended.is_empty() {
                self.mailbox.wakeup.raised().await;
                self.mailbox.idle.store(false, SeqCst);
            }
            if busy > TIME_SLICE {
                yield_now().await;
                busy = Duration::ZERO;
            }
            consume_budget().await;
            let began = Instant::now();
            now = self.round(began).await;
            busy += now - began;
        }
    }

    /// Starts the jobs that were taken and polls what was woken. Gives the time at its end.
    async fn round(&mut self, mut began: Instant) -> Instant {
        let (mut polls, mut overlong) = (0, false);
        let mut jobs = std::mem::take(&mut self.jobs);
        let largest = jobs.iter().map(Job::records).fold(1, usize::max);
        self.woken.extend(self.mailbox.woken.lock().drain(..));
        let (mut starts, mut resumes) = (jobs.drain(..), self.woken.len().min(self.chunk));
        while starts.len() + resumes > 0 {
            // Out of budget, tokio's own futures would answer each poll with a false `Pending`.
            if !has_budget_remaining() {
                let paused = Instant::now();
                yield_now().await;
                began += paused.elapsed();
            }
            polls += 1;
            overlong = overlong || (polls % 8 == 0 && began.elapsed() > OVERLONG_ROUND);
            let ended = match starts.next() {
                Some(job) if overlong && matches!(job.work, Work::Handle(_)) => {
                    self.end(job.ticket, Outcome::Refused)
                }
                Some(job) if job.after.is_some_and(|leader| !self.has_succeeded(leader)) => {
                    self.end(job.ticket, Outcome::Refused)
                }
                Some(job) => self.start(job),
                None => {
                    resumes -= 1;
                    self.woken
                        .pop_front()
                        .and_then(|slot| self.slots.resume(slot))
                }
            };
            if let Some((note, result)) = ended.and_then(|ended| self.publish(ended)) {
                let outcome = match (&note.batch, result) {
                    (Some(batch), result) => batch.outcome(result),
                    (None, Ok(())) => Outcome::Done,
                    (None, Err(failure)) => Outcome::Failed(failure),
                };
                self.report(note, outcome);
            }
        }
        drop(starts);
        self.jobs = jobs;
        let now = Instant::now();
        if polls > 0 {
            self.cost = (self.cost + (now - began) / polls) / 2;
            let fitting = (ROUND.as_nanos() / self.cost.as_nanos().max(1)) as usize;
            let most = (self.chunk * 2).min(ROUND_RECORDS / largest);
            self.chunk = fitting.min(most).max(1);
        }
        now
    }

    /// Whether the job that was started last is this one, and has succeeded.
    #[inline]
    fn has_succeeded(&self, ticket: Ticket) -> bool {
        matches!(self.ended.last(), Some((last, Outcome::Done)) if *last == ticket)
    }

    #[inline]
    fn start(
        &mut self,
        Job {
            ticket,
            route,
            work,
            ..
        }: Job,
    ) -> Option<Ended<Note>> {
        let runner = &self.runners[route];
        let (input, to_fallback) = match work {
            Work::Handle(input) => (input, false),
            Work::Fallback(input) => (input, true),
            Work::Letter(letter) => {
                return self.slots.start(
                    runner.send(letter),
                    Note {
                        ticket,
                        batch: None,
                        observed: None,
                    },
                );
            }
            Work::Classify(chunk) => {
                return self.end(ticket, Outcome::Tenants(runner.tenants(&chunk)));
            }
        };
        let observed = self.observer.as_ref().map(|_| input.items().into());
        let (request, batch) = outcome::request(input, runner.newest_per_key);
        let note = Note {
            ticket,
            batch,
            observed,
        };
        let Some(started) =
            catch_unwind(AssertUnwindSafe(|| runner.handle(request, to_fallback))).transpose()
        else {
            // More calls would only be refused too.
            self.chunk = 1;
            return self.end(ticket, Outcome::Refused);
        };
        self.observe(&note, |_| AttemptStep::Started);
        match started {
            Ok(future) => self.slots.start(future, note),
            Err(panic) => Some((note, Err(PlainFailure::panic(panic)))),
        }
    }

    /// Keeps a call that has published going, until its outputs are acknowledged.
    #[inline]
    fn publish(&mut self, ended: Ended<Note>) -> Option<Ended<Note>> {
        if self.slots.outputs.is_empty() {
            return Some(ended);
        }
        let (note, mut outputs) = (ended.0, std::mem::take(&mut self.slots.outputs));
        if let Some(batch) = &note.batch {
            outputs.retain(|output| batch.shares_success(output.place));
        }
        let (acknowledged, queued) = sending::start(outputs, self.output_monitor.clone());
        self.sending.push((note.ticket, queued));
        self.slots.start(acknowledged, note)
    }

    /// Ends a job that has no future.
    fn end(&mut self, ticket: Ticket, outcome: Outcome) -> Option<Ended<Note>> {
        self.ended.push((ticket, outcome));
        None
    }

    #[inline]
    fn report(&mut self, note: Note, outcome: Outcome) {
        self.observe(&note, |place| match outcome.fate(place) {
            Fate::Done => AttemptStep::Succeeded,
            Fate::Failed(failure) | Fate::Shared(failure) => AttemptStep::Failed(failure),
            Fate::NotDone => AttemptStep::Cancelled,
        });
        self.ended.push((note.ticket, outcome));
    }

    #[inline]
    fn observe(&self, note: &Note, step: impl Fn(usize) -> AttemptStep) {
        if let (Some(items), Some(observer)) = (&note.observed, &self.observer) {
            for (place, item) in items.iter().enumerate() {
                observer(Attempt {
                    record: item.record.clone(),
                    attempt: item.attempt,
                    step: step(place),
                });
            }
        }
    }

    /// Reports what has ended and takes new jobs. Says whether it woke another lane to help.
    fn meet_engine(&mut self, now: Instant) -> bool {
        let shared = &*self.shared;
        let mut engine = shared.lock(now);
        for (ticket, is_queued) in self.sending.drain(..) {
            engine.mark_sending(ticket, is_queued);
        }
        for (ticket, outcome) in self.ended.drain(..) {
            engine.complete(ticket, outcome);
        }
        self.mailbox.idle.store(false, SeqCst);
        let idle = shared.lanes.idle();
        // A call stays on its lane, so one that computes after a wait is spread only here.
        let overloaded =
            idle.is_some_and(|other| self.slots.len() > other.jobs.load(SeqCst) + 2 * self.chunk);
        let takes_turns = self.turn.as_ref().filter(|_| self.cost < WORTH_SHARING);
        let others_turn = takes_turns
            .is_some_and(|turn| !self.has_turn && shared.moment(now).0 < turn.load(SeqCst));
        engine.take(
            if overloaded || others_turn {
                0
            } else {
                self.chunk
            },
            &mut self.jobs,
        );
        let has_turn = takes_turns.is_some() && !others_turn && !self.jobs.is_empty();
        if let Some(turn) = self
            .turn
            .as_ref()
            .filter(|_| std::mem::replace(&mut self.has_turn, has_turn) || has_turn)
        {
            turn.store(
                if has_turn {
                    shared.moment(now + LONGEST_TURN).0
                } else {
                    0
                },
                SeqCst,
            );
        }
        let mut cancelled = Vec::new();
        if std::mem::replace(&mut self.cancellations, engine.cancellations()) != self.cancellations
        {
            cancelled.extend(
                self.slots
                    .iter()
                    .filter_map(|(slot, note)| Some((slot, engine.cancellation(note.ticket)?))),
            );
            let unstarted = self
                .jobs
                .extract_if(.., |job| engine.cancellation(job.ticket).is_some());
            self.ended
                .extend(unstarted.map(|job| (job.ticket, Outcome::Cancelled)));
        }
        let waiting = if idle.is_some() && !others_turn && !has_turn {
            engine.startable()
        } else {
            0
        };
        let work = self.cost.saturating_mul(
            (waiting + self.jobs.len() + self.woken.len())
                .try_into()
                .unwrap_or(u32::MAX),
        );
        let share = waiting > 0 && (overloaded || work > WORTH_SHARING);
        self.mailbox
            .jobs
            .store(self.slots.len() + self.jobs.len(), SeqCst);
        self.mailbox
            .idle
            .store(self.jobs.is_empty() && self.woken.is_empty(), SeqCst);
        shared.unlock(engine, share);
        for (slot, outcome) in cancelled {
            if let Some(note) = self.slots.remove(slot) {
                self.report(note, outcome);
            }
        }
        share
    }
}

/// A task woken from a worker waits for that same worker. Going to the back of its queue wakes another.
async fn let_another_worker_start() {
    let mut yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}
