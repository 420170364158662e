//! The jobs that are under way: how one begins, is cancelled and ends.
//!
//! A call's records stay `Running` until the runtime reports that its future has really ended.

use std::sync::Arc;

use super::entry::Phase;
use super::job::{Input, Item, Job, Outcome, Ticket, Work};
use super::moment::Moment;
use super::tracker::Id;
use super::{Engine, Slot, TopicId};
use crate::vocabulary::batch::Runs;
use crate::vocabulary::chunk::Chunk;
use crate::vocabulary::failure::{FailureClass, PlainFailure};

pub(super) struct Call {
    pub topic: TopicId,
    pub members: Members,
    pub purpose: Purpose,
    /// Its place in the order of starts.
    pub number: u64,
    pub started: Moment,
    /// How many of the budget guard's alarms it has set off.
    pub alarms: u32,
    pub cancelled: Option<Cancel>,
    /// Whether its handler has succeeded, so that it only waits for its outputs.
    pub is_sending: bool,
    /// Whether it counts in `Engine::publishing`.
    publishing: bool,
}

impl Call {
    pub fn is_in_handler(&self) -> bool {
        matches!(self.purpose, Purpose::Handle | Purpose::Fallback) && !self.is_sending
    }
}

pub(super) enum Members {
    One(Id),
    Many(Vec<Id>),
}

impl Members {
    #[inline]
    pub fn ids(&self) -> &[Id] {
        match self {
            Self::One(id) => std::slice::from_ref(id),
            Self::Many(ids) => ids,
        }
    }
}

pub(super) enum Purpose {
    Handle,
    Fallback,
    Letter,
    Classify(Arc<Chunk>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cancel {
    /// Not the record's fault: it uses up no attempt.
    Blameless,
    /// It counts as a retryable failure.
    Overrun,
}

impl Engine {
    #[inline]
    pub(super) fn begin_handling(
        &mut self,
        topic: TopicId,
        members: Members,
        to_fallback: bool,
    ) -> Job {
        let item = |(place, &id): (usize, &Id)| Item {
            record: self.chunks.record(self.entries[id].bytes),
            attempt: self.entries[id].attempt(),
            place: place as u32,
        };
        let input = match &members {
            Members::One(id) => Input::One(item((0, id))),
            Members::Many(ids) => {
                let mut first = 0;
                let runs = (0..ids.len()).map(|place| {
                    if place > 0 && self.entries[ids[place - 1]].successor != Some(ids[place]) {
                        first = place as u32;
                    }
                    first
                });
                Input::Many {
                    items: ids.iter().enumerate().map(item).collect(),
                    runs: Runs {
                        first_indexes: runs.collect(),
                        stops_at_dead_letter: !self.releases_key_at_dead_letter(topic),
                    },
                }
            }
        };
        self.running += 1;
        self.topics[topic].running += usize::from(!to_fallback);
        let (purpose, work) = if to_fallback {
            (Purpose::Fallback, Work::Fallback(input))
        } else {
            (Purpose::Handle, Work::Handle(input))
        };
        self.begin_call(topic, members, purpose, work)
    }

    #[inline]
    pub(super) fn begin_call(
        &mut self,
        topic: TopicId,
        members: Members,
        purpose: Purpose,
        work: Work,
    ) -> Job {
        self.busy += members.ids().len();
        for &id in members.ids() {
            let entry = &mut self.entries[id];
            entry.phase = Phase::Running;
            self.assignments[entry.slot as usize].busy += 1;
            self.set_untried(id, None);
        }
        if std::mem::take(&mut self.dozing) {
            self.out.wake();
        }
        self.serial += 1;
        let call = Call {
            topic,
            members,
            purpose,
            number: self.serial,
            started: self.out.now,
            alarms: 0,
            cancelled: None,
            is_sending: false,
            publishing: false,
        };
        Job {
            ticket: Ticket(self.calls.insert(call)),
            route: self.topics[topic].route,
            work,
            after: None,
        }
    }

    /// Notes that a call only waits for its outputs, and frees its worker if `is_queued` says that they are
    /// all in the producer's queue. An adaptive limit is found from whole calls, so there they keep it.
    #[inline]
    pub fn mark_sending(&mut self, ticket: Ticket, is_queued: bool) {
        self.calls[ticket.0].is_sending = true;
        if is_queued && self.adaptive.is_none() {
            self.calls[ticket.0].publishing = true;
            self.publishing += 1;
            self.activate(self.calls[ticket.0].topic);
        }
    }

    /// Takes the outcome of a job whose future has ended.
    #[inline]
    pub fn complete(&mut self, ticket: Ticket, outcome: Outcome) {
        let call = self.calls.remove(ticket.0);
        self.publishing -= usize::from(call.publishing);
        self.busy -= call.members.ids().len();
        for &id in call.members.ids() {
            let assignment = &mut self.assignments[self.entries[id].slot as usize];
            assignment.busy -= 1;
            if assignment.busy == 0 && !assignment.runnable {
                self.out.wake();
            }
        }

        match (&call.purpose, outcome) {
            (Purpose::Handle | Purpose::Fallback, outcome) => self.settle(&call, &outcome),
            (Purpose::Letter, outcome) => self.settle_letter(call.members.ids()[0], outcome),
            (Purpose::Classify(chunk), Outcome::Tenants(tenants)) => {
                self.on_tenants(chunk, tenants)
            }
            (Purpose::Classify(chunk), _) => self.on_tenants(chunk, Box::default()),
        }
        if self.error.is_some() {
            self.shut_down(false);
        }
    }

    /// Goes up whenever a job is cancelled, so that the runtime knows when to ask which.
    pub fn cancellations(&self) -> u64 {
        self.cancellations
    }

    /// The outcome to report once a job has been dropped, if it is to be.
    pub fn cancellation(&self, ticket: Ticket) -> Option<Outcome> {
        Some(match self.calls[ticket.0].cancelled? {
            Cancel::Blameless => Outcome::Cancelled,
            Cancel::Overrun => Outcome::Failed(PlainFailure::new(
                FailureClass::Retry,
                "cancelled for running longer than max.poll.interval.ms",
            )),
        })
    }

    /// Cancels every call that holds a record of `slots`, and counts those records as abandoned.
    pub(super) fn cancel_calls_of(&mut self, slots: &[Slot]) {
        let mut slots = Vec::from_iter(
            slots
                .iter()
                .copied()
                .filter(|&slot| self.assignments[slot].busy > 0),
        );
        slots.sort_unstable();
        let concerned = |engine: &Self, id: Id| {
            slots
                .binary_search(&(engine.entries[id].slot as usize))
                .is_ok()
        };
        if !slots.is_empty() {
            self.counts.abandoned += self.cancel_calls_with(concerned) as u64;
        }
    }

    /// Cancels, without blame, every call that holds such a record. Gives the number of their records.
    pub(super) fn cancel_calls_with(&mut self, concerned: impl Fn(&Self, Id) -> bool) -> usize {
        let running = self
            .calls
            .iter()
            .filter(|(_, call)| call.cancelled.is_none());
        let calls = Vec::from_iter(
            running
                .filter(|(_, call)| call.members.ids().iter().any(|&id| concerned(self, id)))
                .map(|(key, _)| key),
        );
        self.cancellations += calls.len() as u64;
        self.out.wake();
        let cancel = |key: usize| {
            self.calls[key].cancelled = Some(Cancel::Blameless);
            self.calls[key].members.ids().len()
        };
        calls.into_iter().map(cancel).sum()
    }
}
