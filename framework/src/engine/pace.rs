//! Judges whether the pool's calls end about as soon as they start.

use std::time::Duration;

use super::calls::Call;
use super::moment::Moment;

const QUICK_CALL: Duration = Duration::from_millis(1);
const QUICK_SCORE: usize = 4096;
const SLOW_PENALTY: usize = 64;
/// Below so many records a second, a limit or a few slow calls hold the pool up. A window that is
/// already large would then keep other partitions out for long.
const QUICK_RATE: f64 = 40_000.0;
const RATE_PERIOD: Duration = Duration::from_millis(100);

impl Call {
    #[inline]
    pub fn was_quick(&self, ended: Moment) -> bool {
        ended - self.started < QUICK_CALL
    }
}

#[derive(Default)]
pub(super) struct Pace {
    /// Rises with each record of a quick call, and falls faster with each slow call.
    score: usize,
    /// When the last slow call started. Calls that started together count once, since a thread that
    /// loses its processor for a moment makes hundreds look slow.
    last_slow: Moment,
    /// When the pool's rate was last looked at, and how many records had finished.
    rate_checked: (Moment, u64),
}

impl Pace {
    #[inline]
    pub fn note_call(&mut self, call: &Call, now: Moment) {
        if call.was_quick(now) {
            self.score = (self.score + call.members.ids().len()).min(2 * QUICK_SCORE);
        } else if std::mem::replace(&mut self.last_slow, call.started) != call.started {
            self.score = self.score.saturating_sub(SLOW_PENALTY);
        }
    }

    #[inline]
    pub fn is_quick(&self) -> bool {
        self.score > QUICK_SCORE
    }

    pub fn check_rate(&mut self, now: Moment, finished: u64) {
        let (since, before) = self.rate_checked;
        if now >= since + RATE_PERIOD {
            self.rate_checked = (now, finished);
            if ((finished - before) as f64) < QUICK_RATE * (now - since).as_secs_f64() {
                self.score = 0;
            }
        }
    }
}
