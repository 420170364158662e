//! The poll budget guard. Polling never stops, so Kafka cannot see a hung handler; this does.

use super::Engine;
use super::calls::{Cancel, Purpose};
use super::output::{About, Level};
use crate::settings::pool::Overrun;
use crate::vocabulary::error::Error;

/// The part of the budget after which an attempt is warned of.
const WARNING: f64 = 0.8;

impl Engine {
    /// Warns once, and then raises an alarm each time that an attempt has run for another budget.
    pub(super) fn watch_calls(&mut self) {
        if !self.out.has_come(self.next_watch) {
            return;
        }
        let (now, budget) = (self.out.now, self.config.membership.poll_interval);
        let due_after = |alarms: u32| {
            if alarms == 0 {
                budget.mul_f64(WARNING)
            } else {
                budget.saturating_mul(alarms)
            }
        };
        // No call that starts from now on can be due before this.
        let mut next = now + due_after(0);
        let mut error = None;
        for (_, call) in self
            .calls
            .iter_mut()
            .filter(|(_, call)| matches!(call.purpose, Purpose::Handle | Purpose::Fallback))
        {
            while now >= call.started + due_after(call.alarms) {
                let (id, ran) = (call.members.ids()[0], now - call.started);
                let (partition, offset) = (
                    self.assignments[self.entries[id].slot as usize].partition(),
                    self.entries.offset(id),
                );
                let about = About::Record(partition, offset);
                call.alarms += 1;
                if call.alarms == 1 {
                    let text = format_args!(
                        "its attempt has run for {ran:.0?}, near the poll budget (max.poll.interval.ms) of {budget:?}"
                    );
                    self.out.log(Level::Warn, "attempt_slow", about, text);
                    continue;
                }
                self.counts.overruns += u64::from(call.alarms == 2);
                let action = match self.config.overrun {
                    _ if call.cancelled.is_some() => "it was cancelled, but blocks its thread",
                    _ if call.is_sending => {
                        "its handler has succeeded, and its outputs are not yet acknowledged"
                    }
                    Overrun::Report => "it runs on, and holds back the commit",
                    Overrun::Cancel => {
                        call.cancelled = Some(Cancel::Overrun);
                        "cancelling it"
                    }
                    Overrun::Leave => {
                        call.cancelled = Some(Cancel::Blameless);
                        error.get_or_insert(Error::Overrun {
                            partition: partition.clone(),
                            offset,
                            budget,
                        });
                        "leaving the group"
                    }
                };
                self.cancellations += u64::from(call.cancelled.is_some());
                let text = format_args!(
                    "its attempt has run for {ran:.0?}, past the poll budget (max.poll.interval.ms) of {budget:?}; {action}"
                );
                self.out.log(Level::Error, "attempt_overran", about, text);
            }
            next = next.min(call.started + due_after(call.alarms));
        }
        // Thousands of slow calls must not mean thousands of scans.
        self.next_watch = next.max(now + budget / 100);
        self.out.wake_at(self.next_watch);
        if let Some(error) = error {
            self.fail(error);
            self.shut_down(true);
        }
    }
}
