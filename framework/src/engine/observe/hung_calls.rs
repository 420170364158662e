//! Notices that calls are running and none ends, long before the poll budget guard does.

use std::time::Duration;

use crate::engine::Engine;
use crate::engine::output::{About, Level};
use crate::vocabulary::diagnosis::Bottleneck;

/// Calls are hung if none has ended for this long, and for `MEAN_CALL_FACTOR` times a mean call.
const HUNG_CALL_TIMEOUT: Duration = Duration::from_secs(25);
const MEAN_CALL_FACTOR: f64 = 1.5;

impl Engine {
    /// Names the oldest call, if the running ones are hung.
    pub(super) fn find_hung_calls(&self) -> Option<Bottleneck> {
        let (now, last_call_end) = (self.out.now, self.observation.last_call_end);
        if now - last_call_end < HUNG_CALL_TIMEOUT {
            return None;
        }
        let calls = self.calls.iter().map(|(_, call)| call);
        let calls = calls.filter(|call| call.is_in_handler());
        let oldest = calls.clone().min_by_key(|call| call.number)?;
        let mean_call = self.topics[oldest.topic].tally.mean_call();
        let timeout = HUNG_CALL_TIMEOUT.max(mean_call.mul_f64(MEAN_CALL_FACTOR));
        let id = oldest.members.ids()[0];
        let assignment = &self.assignments[self.entries[id].slot as usize];
        (now - oldest.started.max(last_call_end) >= timeout).then(|| Bottleneck::HungCalls {
            calls: calls.count(),
            partition: assignment.partition().clone(),
            offset: self.entries.offset(id),
            age: now - oldest.started,
        })
    }

    /// Logs once for each time that calls hang.
    pub(super) fn report_hung_calls(&mut self) {
        let hung_calls = self.find_hung_calls();
        let was_reported =
            std::mem::replace(&mut self.observation.has_hung_calls, hung_calls.is_some());
        if let Some(Bottleneck::HungCalls {
            calls,
            partition,
            offset,
            age,
        }) = hung_calls
            && !was_reported
        {
            let text = format_args!(
                "its attempt has run for {age:.0?}, and is the oldest of {calls} calls of which none ends (concurrency={}); set `timeout` to cancel and retry such calls",
                self.concurrency()
            );
            self.out.log(
                Level::Warn,
                "calls_hung",
                About::Record(&partition, offset),
                text,
            );
        }
    }
}
