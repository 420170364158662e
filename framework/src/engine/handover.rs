//! How partitions are given up. A hand-over is: drain, hook, commit, fence, release.
//!
//! Shutdown is a hand-over of everything that ends with leaving the group. Hand-overs drain side by
//! side, and finish in order. Every step has a deadline, counted from the drain's.

mod rebalance;
mod shutdown;

use std::collections::VecDeque;
use std::time::Duration;

use super::entry::Phase;
use super::moment::Moment;
use super::output::{About, Hook, Level};
use super::{Engine, Slot};
use crate::client::Command;
use crate::vocabulary::hooks::{Rebalance, ShutdownStep};
use crate::vocabulary::partition::Listed;

/// How long after the drain deadline the revoking hook, the last commit and the leave must have ended.
const HOOK_GRACE: Duration = Duration::from_millis(1_000);
const COMMIT_GRACE: Duration = Duration::from_millis(2_500);
const LEAVE_GRACE: Duration = Duration::from_millis(3_500);
/// The time that must be left for a last commit to be made once more.
const REPEAT_TIME: Duration = Duration::from_millis(500);

/// The parts of the poll interval by which the drain, the hook and the commit must have ended at the
/// latest, since the group evicts a member whose hand-over takes all of it.
const DRAIN_SHARE: f64 = 0.9;
const HOOK_SHARE: f64 = 0.92;
const COMMIT_SHARE: f64 = 0.97;

#[derive(Default)]
pub(super) struct Group {
    /// A shutdown's comes last.
    handovers: VecDeque<Handover>,
    /// When the rebalance that is under way was first seen.
    rebalancing_since: Option<Moment>,
    shutdown: Option<Shutdown>,
}

struct Handover {
    slots: Vec<Slot>,
    began: Moment,
    deadline: Moment,
    step: Step,
    is_shutdown: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Draining {
        warned: bool,
    },
    /// Past the drain, behind another hand-over.
    Drained,
    /// Until this many hook calls have ended.
    Hook(u64),
    Committing {
        since: Moment,
        /// Whether it has been made once more, after a stall.
        repeated: bool,
    },
}

struct Shutdown {
    began: Moment,
    deadline: Moment,
    step: ShutdownStep,
    for_good: bool,
    /// Whether nothing that was finished has been left uncommitted since it began.
    committed: bool,
}

impl Group {
    pub fn new() -> Self {
        Self {
            rebalancing_since: Some(Moment::default()),
            ..Self::default()
        }
    }
}

impl Engine {
    fn begin_handover(&mut self, place: usize, slots: Vec<Slot>, is_shutdown: bool) {
        let began = self.out.now;
        let deadline = self
            .group
            .shutdown
            .as_ref()
            .map_or(began + self.config.drain_deadline, |shutdown| {
                shutdown.deadline
            });
        let deadline = self.before_eviction(began, deadline, DRAIN_SHARE);
        self.flush_batches(&slots);
        self.drain(&slots);
        self.group.handovers.insert(
            place,
            Handover {
                slots,
                began,
                deadline,
                step: Step::Draining { warned: false },
                is_shutdown,
            },
        );
    }

    /// `wanted`, unless that is later than `share` of the poll interval after `began`.
    fn before_eviction(&self, began: Moment, wanted: Moment, share: f64) -> Moment {
        wanted.min(began + self.config.membership.poll_interval.mul_f64(share))
    }

    fn rebalance(&self, slots: &[Slot], since: Moment) -> Rebalance {
        let mut partitions = Vec::from_iter(
            slots
                .iter()
                .map(|&slot| self.assignments[slot].partition().clone()),
        );
        partitions.sort();
        Rebalance {
            partitions,
            elapsed: self.out.now - since,
        }
    }

    pub(super) fn awaits_commit(&self) -> bool {
        self.group
            .handovers
            .front()
            .is_some_and(|handover| matches!(handover.step, Step::Committing { .. }))
    }

    pub(super) fn advance_handovers(&mut self) {
        let mut handovers = std::mem::take(&mut self.group.handovers);
        handovers
            .iter_mut()
            .for_each(|handover| self.watch_drain(handover));
        while handovers
            .front_mut()
            .is_some_and(|handover| self.advance_handover(handover))
        {
            handovers.pop_front();
        }
        self.group.handovers = handovers;
        let leaving = self
            .group
            .shutdown
            .as_ref()
            .is_some_and(|shutdown| shutdown.step == ShutdownStep::Leaving);
        if leaving
            && self
                .last_moment()
                .is_some_and(|moment| self.out.has_come(moment))
        {
            self.out.log(
                Level::Warn,
                "leave_failed",
                About::Pool,
                "the group did not confirm the leave; it notices after the session timeout",
            );
            self.on_closed();
        }
    }

    fn watch_drain(&mut self, handover: &mut Handover) {
        let Step::Draining { warned } = handover.step else {
            return;
        };
        let Some(&slot) = handover
            .slots
            .iter()
            .find(|&&slot| self.assignments[slot].busy > 0)
        else {
            handover.step = Step::Drained;
            return;
        };
        let allowed = handover.deadline - handover.began;
        let is_over = self.out.has_come(handover.deadline);
        if !is_over && (warned || !self.out.has_come(handover.began + allowed.mul_f64(0.8))) {
            return;
        }
        let assignment = &self.assignments[slot];
        let oldest = assignment
            .tracker
            .unfinished(&self.entries)
            .find(|&id| self.entries[id].phase == Phase::Running);
        let about = oldest.map_or(About::Pool, |id| {
            About::Record(assignment.partition(), self.entries.offset(id))
        });
        let busy: usize = handover
            .slots
            .iter()
            .map(|&slot| self.assignments[slot].busy)
            .sum();
        if is_over {
            let text = format_args!(
                "still running at the drain deadline of {allowed:.0?}; cancelling {busy} records, which will run again"
            );
            self.out.log(Level::Warn, "drain_cut_short", about, text);
            self.cancel_calls_of(&handover.slots);
            handover.step = Step::Drained;
        } else {
            let text = format_args!(
                "is among {busy} records that hold up a drain, which has used 80% of its {allowed:.0?}"
            );
            self.out.log(Level::Warn, "drain_slow", about, text);
            handover.step = Step::Draining { warned: true };
        }
    }

    /// Takes a hand-over as far as it can go, and says whether it has ended.
    fn advance_handover(&mut self, handover: &mut Handover) -> bool {
        if handover.step == Step::Drained {
            let rebalance = self.rebalance(&handover.slots, handover.began);
            handover.step = Step::Hook(if handover.slots.is_empty() {
                0
            } else {
                self.out.hook(Hook::Revoking(rebalance))
            });
        }
        let hook_deadline =
            self.before_eviction(handover.began, handover.deadline + HOOK_GRACE, HOOK_SHARE);
        let commit_deadline = self.before_eviction(
            handover.began,
            handover.deadline + COMMIT_GRACE,
            COMMIT_SHARE,
        );
        if let Step::Hook(calls) = handover.step
            && (self.hooks_done >= calls || self.out.has_come(hook_deadline))
        {
            handover.step = Step::Committing {
                since: self.out.now,
                repeated: false,
            };
            self.commit_last(&handover.slots);
            if handover.is_shutdown {
                self.step_shutdown(ShutdownStep::Committing);
            }
        }
        let Step::Committing { since, repeated } = handover.step else {
            return false;
        };
        let mut hopeful = handover.slots.clone();
        hopeful.retain(|&slot| {
            self.assignments[slot]
                .refused_at
                .is_none_or(|refused| refused < since)
        });
        if !self.are_committed(&hopeful) && !self.out.has_come(commit_deadline) {
            return false;
        }
        if !repeated
            && !hopeful.is_empty()
            && let Some(settled) = self.commits_settle_at(since)
            && settled.max(self.out.now) + REPEAT_TIME < commit_deadline
        {
            if self.out.has_come(settled) {
                handover.step = Step::Committing {
                    since,
                    repeated: true,
                };
                self.commit_last(&hopeful);
            }
            return false;
        }
        self.end_handover(handover);
        true
    }

    fn end_handover(&mut self, handover: &Handover) {
        let rebalance = self.rebalance(&handover.slots, handover.began);
        if !self.are_committed(&handover.slots) {
            self.group
                .shutdown
                .iter_mut()
                .for_each(|shutdown| shutdown.committed = false);
            let listed = Listed(&rebalance.partitions);
            let text = format_args!(
                "the last commit of {listed} did not land; what finished since the one before will run again"
            );
            self.out
                .log(Level::Error, "last_commit_failed", About::Pool, text);
        }
        if !handover.slots.is_empty() {
            self.fence(&handover.slots);
            if !handover.is_shutdown {
                self.counts.rebalances += 1;
            }
            let text = format_args!(
                "handed over {} in {:.0?}; this member keeps {} partitions",
                Listed(&rebalance.partitions),
                rebalance.elapsed,
                self.owned.len()
            );
            self.out.log(Level::Info, "revoked", About::Pool, text);
            self.out.hook(Hook::Revoked(rebalance));
        }
        match self
            .group
            .shutdown
            .as_ref()
            .filter(|_| handover.is_shutdown)
        {
            Some(shutdown) => {
                self.out.command(Command::Close {
                    for_good: shutdown.for_good,
                });
                self.step_shutdown(ShutdownStep::Leaving);
            }
            None => self.out.command(Command::Release),
        }
    }
}
