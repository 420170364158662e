//! What the engine measures about itself. Nothing here changes what it decides.
//!
//! A record costs a few additions to plain numbers. All else happens once a second, or when asked for.

mod diagnose;
mod hung_calls;
mod lag;
#[cfg_attr(not(feature = "metrics"), expect(dead_code))]
pub(crate) mod meters;
#[cfg(feature = "metrics")]
pub(crate) mod readings;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

pub(super) use self::lag::LagHistory;

use self::meters::Rebalances;
use super::Engine;
use super::moment::Moment;
use crate::vocabulary::diagnosis::{Bottleneck, Health, Unavailable};

/// How many of the samples, one a second, are kept.
const HISTORY: usize = 300;
/// How late the poll loop may be.
const HUNG_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Observation {
    /// Whether anybody has looked. From then on even an idle pool wakes to take its samples.
    pub is_watched: bool,
    /// The Unix time at the engine's zero, once somebody reads the times of single records.
    timing: Option<Duration>,
    history: VecDeque<Sample>,
    rebalances: Rebalances,
    has_joined: bool,
    has_ended: bool,
    last_call_end: Moment,
    has_hung_calls: bool,
    is_surveying: bool,
    next_survey: Moment,
    next_census: Moment,
    members: Option<usize>,
    unavailable: Vec<(Arc<str>, Unavailable)>,
}

/// The pool at one moment.
#[derive(Clone)]
#[cfg_attr(not(feature = "http"), expect(dead_code))]
pub(crate) struct Sample {
    pub at: Moment,
    pub finished: u64,
    pub lag: Option<u64>,
    pub input_rate: Option<f64>,
    retried: u64,
    bottleneck: Option<Bottleneck>,
}

impl Engine {
    /// Runs once a second, before timers and intake: what they make ready has had no chance to start.
    pub(super) fn sample(&mut self) {
        self.watch_oldest_records();
        self.report_hung_calls();
        self.ask_for_survey();
        let sample = Sample {
            at: self.out.now,
            finished: self.counts.finished,
            lag: self.lag(),
            input_rate: self.total_rate(|trend| trend.end),
            retried: self.counts.retried,
            bottleneck: self.lasting_bottleneck().or_else(|| self.load_bottleneck()),
        };
        let history = &mut self.observation.history;
        history.drain(..usize::from(history.len() == HISTORY));
        history.push_back(sample);
    }

    /// Oldest first.
    #[cfg(feature = "http")]
    pub fn history(&self) -> Vec<Sample> {
        self.observation.history.iter().cloned().collect()
    }

    /// Says that somebody looks.
    pub fn watch(&mut self) {
        if !std::mem::replace(&mut self.observation.is_watched, true) {
            self.out.wake();
        }
    }

    /// Says that the run has returned or was dropped.
    pub fn end(&mut self) {
        self.observation.has_ended = true;
    }

    pub fn health(&self) -> Health {
        let seen = &self.observation;
        match seen.history.back() {
            _ if seen.has_ended => Health::Stopped,
            Some(_) if self.out.now - self.out.alarm > HUNG_AFTER => Health::Hung,
            _ if self.last_moment().is_some() => Health::Stopping,
            _ if seen.has_joined => Health::Running,
            _ => Health::Starting,
        }
    }
}
