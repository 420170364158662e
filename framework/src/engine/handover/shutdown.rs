//! How a shutdown begins, is hurried and ends. Its drain and its commit are a hand-over like any other.

use super::{LEAVE_GRACE, Shutdown};
use crate::engine::Engine;
use crate::engine::assignment::Stage;
use crate::engine::moment::Moment;
use crate::engine::output::{About, Hook, Level};
use crate::vocabulary::error::Error;
use crate::vocabulary::hooks::ShutdownStep;
use crate::vocabulary::status::Report;

impl Engine {
    /// Keeps the first reason for which the pool must stop. The caller then shuts it down.
    pub(in crate::engine) fn note_error(&mut self, error: Error) {
        self.out.log(
            Level::Error,
            "stopping",
            About::Pool,
            format_args!("stopping: {error}"),
        );
        self.error.get_or_insert(error);
    }

    /// Shuts down gracefully, and makes the run end with `error`.
    pub fn fail(&mut self, error: Error) {
        self.note_error(error);
        self.shut_down(false);
    }

    pub fn shut_down(&mut self, for_good: bool) {
        if let Some(shutdown) = &mut self.group.shutdown {
            shutdown.for_good |= for_good;
            return;
        }
        let (began, for_good) = (self.out.now, for_good || self.config.leave_for_good);
        let deadline = began + self.config.drain_deadline;
        self.group.shutdown = Some(Shutdown {
            began,
            deadline,
            step: ShutdownStep::Draining,
            for_good,
            committed: true,
        });
        self.step_shutdown(ShutdownStep::Draining);
        let mut slots = self.owned_slots();
        slots.retain(|&slot| self.assignments[slot].stage == Stage::Active);
        self.begin_handover(self.group.handovers.len(), slots, true);
    }

    /// Shuts down with a drain deadline of now.
    pub fn shut_down_now(&mut self) {
        self.shut_down(false);
        let handovers = self
            .group
            .handovers
            .iter_mut()
            .map(|handover| &mut handover.deadline);
        for deadline in handovers.chain(
            self.group
                .shutdown
                .as_mut()
                .map(|shutdown| &mut shutdown.deadline),
        ) {
            *deadline = self.out.now.min(*deadline);
        }
        self.out.wake();
    }

    pub(super) fn step_shutdown(&mut self, step: ShutdownStep) {
        let Some(shutdown) = &mut self.group.shutdown else {
            return;
        };
        shutdown.step = step;
        let elapsed = self.out.now - shutdown.began;
        let after = match step {
            ShutdownStep::Draining => String::new(),
            _ => format!(" after {elapsed:.0?}"),
        };
        self.out.log(
            Level::Info,
            "shutdown",
            About::Pool,
            format_args!(
                "shutdown: {step:?}{after}, with {} calls running",
                self.running
            ),
        );
        self.out.hook(Hook::Shutdown(step, elapsed));
    }

    pub(in crate::engine) fn on_closed(&mut self) {
        if self
            .group
            .shutdown
            .as_ref()
            .is_some_and(|shutdown| shutdown.step == ShutdownStep::Leaving)
        {
            self.step_shutdown(ShutdownStep::Stopped);
        }
    }

    /// By when the run should have ended, once it is shutting down.
    pub fn last_moment(&self) -> Option<Moment> {
        Some(self.group.shutdown.as_ref()?.deadline + LEAVE_GRACE)
    }

    /// How the run ended, once it has.
    pub fn result(&self) -> Option<Result<Report, Error>> {
        let shutdown = self
            .group
            .shutdown
            .as_ref()
            .filter(|shutdown| shutdown.step == ShutdownStep::Stopped)?;
        let counts = &self.counts;
        Some(self.error.clone().map_or(
            Ok(Report {
                finished: counts.finished,
                dead_lettered: counts.dead_lettered,
                skipped: counts.skipped,
                abandoned: counts.abandoned,
                committed: shutdown.committed,
                reached_stop: self.extent.reached_stop,
            }),
            Err,
        ))
    }
}
