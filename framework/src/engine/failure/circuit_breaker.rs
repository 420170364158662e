//! A scope's circuit breaker, which paces calls during an outage.
//!
//! Only a record's first failure counts towards opening, so bad records that fail again and again do not
//! open it. Only a call that started after it opened can close it.

use std::time::Duration;

use crate::engine::moment::Moment;
use crate::settings::breaker::Breaker;

const FIRST_PROBE: Duration = Duration::from_millis(100);
const SLOWEST_PROBE: Duration = Duration::from_secs(2);
/// How many failures one success cancels.
const SUCCESS_WEIGHT: u32 = 10;
/// By what factor the calls allowed grow with each round of successes.
const RAMP: usize = 4;

pub(in crate::engine) struct CircuitBreaker {
    settings: Breaker,
    state: State,
    /// Different records that have failed lately, less what successes and dead letters have cancelled.
    score: u32,
}

enum State {
    Closed,
    Open {
        after_call: u64,
        next_probe: Moment,
        interval: Duration,
        fresh: bool,
    },
    Ramping {
        allowed: usize,
    },
}

/// What the breaker lets start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum Admit {
    Any,
    /// One call: with an untried record if `fresh`, and otherwise with the oldest.
    Probe {
        fresh: bool,
    },
    /// Nothing until this moment, or until a call ends.
    Wait(Moment),
}

impl CircuitBreaker {
    pub fn new(settings: Breaker) -> Self {
        Self {
            settings,
            state: State::Closed,
            score: 0,
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open { .. })
    }

    #[inline]
    pub fn admit(&self, now: Moment, running: usize) -> Admit {
        match self.state {
            State::Closed => Admit::Any,
            State::Open {
                next_probe, fresh, ..
            } if now >= next_probe => Admit::Probe { fresh },
            State::Open { next_probe, .. } => Admit::Wait(next_probe),
            State::Ramping { allowed } if running < allowed => Admit::Any,
            State::Ramping { .. } => Admit::Wait(Moment::NEVER),
        }
    }

    pub fn record_probe(&mut self, now: Moment) {
        if let State::Open {
            next_probe,
            interval,
            fresh,
            ..
        } = &mut self.state
        {
            *interval = SLOWEST_PROBE.min(*interval * 2);
            (*next_probe, *fresh) = (now + *interval, !*fresh);
        }
    }

    /// Notes that a call had a success, and says whether that ended an outage.
    #[inline]
    pub fn record_success(&mut self, call: u64, concurrency: usize, running: usize) -> bool {
        self.score = self.score.saturating_sub(SUCCESS_WEIGHT);
        match &mut self.state {
            State::Open { after_call, .. } if call > *after_call => {
                // Calls that hang from before the outage must not use up the ramp.
                let allowed = running + RAMP;
                (self.state, self.score) = (State::Ramping { allowed }, 0);
                return true;
            }
            State::Ramping { allowed } if *allowed < concurrency => *allowed += RAMP - 1,
            State::Ramping { .. } => self.state = State::Closed,
            State::Closed | State::Open { .. } => {}
        }
        false
    }

    /// Notes a call without a success in which a record began to fail, and says whether the breaker opened.
    ///
    /// `width` is how many different records could be failing at all.
    pub fn record_new_failure(&mut self, now: Moment, width: usize, last_call: u64) -> bool {
        let width = width.max(3).try_into().unwrap_or(u32::MAX);
        let threshold = self.settings.threshold.min(width);
        self.score = threshold.min(self.score.saturating_add(1));
        let opens = self.settings.on && self.score >= threshold && !self.is_open();
        if opens {
            self.state = State::Open {
                after_call: last_call,
                next_probe: now + FIRST_PROBE,
                interval: FIRST_PROBE,
                fresh: true,
            };
        }
        opens
    }

    /// Notes that a failing record has been given up as bad, and so is no sign of an outage.
    pub fn record_dead_letter(&mut self) {
        self.score = self.score.saturating_sub(1);
    }
}
