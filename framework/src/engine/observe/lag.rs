//! How far each partition is behind, and how fast that changes.
//!
//! Logs are surveyed apart from fetching, so lag still grows while a partition is paused or full.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use crate::client::{Command, Survey};
use crate::engine::Engine;
use crate::engine::assignment::Assignment;
use crate::engine::entry::Phase;
use crate::engine::moment::Moment;
use crate::vocabulary::diagnosis::{OldestRecord, PartitionLag};

const SURVEY_INTERVAL: Duration = Duration::from_secs(5);
/// Describing a group is dear in a large one, and most changes come with an assignment anyway.
const CENSUS_INTERVAL: Duration = Duration::from_secs(30);
/// What rates are averaged over.
pub(super) const RATE_PERIOD: Duration = Duration::from_secs(30);

/// What has been seen of one assignment over time.
#[derive(Default)]
pub(in crate::engine) struct LagHistory {
    /// The retained offsets, by the last survey and any later fetch.
    log: Option<Range<i64>>,
    /// The surveys within the rate period, oldest first.
    marks: VecDeque<Mark>,
    first: Option<Mark>,
    /// The oldest record if it has been started, and since when it has been both.
    pub(super) oldest: Option<(i64, Moment)>,
}

#[derive(Clone, Copy)]
struct Mark {
    at: Moment,
    start: i64,
    end: i64,
    highmark: i64,
    lag: u64,
}

/// Changes per second.
pub(super) struct Trend {
    pub end: f64,
    pub lag: f64,
    highmark: f64,
}

impl LagHistory {
    pub fn saw_log_end(&mut self, end: i64) {
        self.log
            .iter_mut()
            .for_each(|log| log.end = log.end.max(end));
    }

    fn trend(&self) -> Option<Trend> {
        let (old, new) = (self.marks.front()?, self.marks.back()?);
        let seconds = (new.at - old.at).as_secs_f64();
        (seconds > 0.0).then(|| Trend {
            end: distance(old.end, new.end) as f64 / seconds,
            lag: (new.lag as f64 - old.lag as f64) / seconds,
            highmark: distance(old.highmark, new.highmark) as f64 / seconds,
        })
    }

    pub(super) fn surveyed(&self) -> Option<Moment> {
        Some(self.marks.back()?.at)
    }

    /// Segments go one at a time, so the start's own pace says little in the short run. In the long run a
    /// log that has begun to lose records loses them as fast as it gains them.
    pub(super) fn time_to_retention(&self) -> Option<Duration> {
        let (first, last, trend) = (self.first?, self.marks.back()?, self.trend()?);
        let seen = distance(first.start, last.start) as f64 / (last.at - first.at).as_secs_f64();
        let gain = seen.max(trend.end) - trend.highmark;
        // With no more than a few seconds' records unfinished, the gain is noise.
        let is_behind = distance(last.highmark, last.end) as f64 > trend.highmark * 5.0;
        let seconds = distance(last.start, last.highmark) as f64 / gain;
        (last.start > 0 && is_behind && gain > 0.0)
            .then(|| Duration::try_from_secs_f64(seconds).ok())?
    }
}

fn distance(from: i64, to: i64) -> u64 {
    to.saturating_sub(from).max(0).unsigned_abs()
}

impl Assignment {
    pub(super) fn buffered(&self) -> u64 {
        (self.window.records + self.fetch.load.records) as u64
    }

    /// Retained offsets that have not been fetched.
    pub(super) fn unread(&self) -> Option<u64> {
        let log = self.lag.log.as_ref()?;
        Some(distance(self.fetch_position().max(log.start), log.end))
    }

    /// A drain forgets what was read ahead, and with it where fetching stood.
    fn fetch_position(&self) -> i64 {
        self.fetch.next.offset.max(self.tracker.position())
    }

    fn unfinished_lag(&self) -> Option<u64> {
        Some(self.unread()? + self.buffered())
    }
}

impl Engine {
    pub(in crate::engine) fn survey_soon(&mut self) {
        self.observation.next_survey = self.out.now;
    }

    pub(super) fn ask_for_survey(&mut self) {
        let (now, is_stopping) = (self.out.now, self.last_moment().is_some());
        let seen = &mut self.observation;
        if seen.is_surveying || is_stopping || now < seen.next_survey {
            return;
        }
        // The first answer tells a member without an assignment that its group can be reached.
        let census = now >= seen.next_census && (seen.has_joined || !seen.history.is_empty());
        (seen.is_surveying, seen.next_survey) = (true, now + SURVEY_INTERVAL);
        if census && seen.has_joined {
            seen.next_census = now + CENSUS_INTERVAL;
        }
        let sources = self.owned.values();
        let sources = sources.map(|&slot| self.assignments[slot].source.clone());
        self.out.command(Command::Survey {
            sources: sources.collect(),
            census,
        });
    }

    pub(in crate::engine) fn on_surveyed(&mut self, survey: Survey) {
        let seen = &mut self.observation;
        seen.is_surveying = false;
        seen.unavailable = survey.unavailable;
        seen.members = survey.members.or(seen.members);
        // Under KIP-848 a member that gets nothing may never hear of an assignment.
        seen.has_joined |= survey.members.is_some_and(|members| members > 0);
        for (epoch, log) in survey.logs {
            let Some(slot) = self
                .slot_of(epoch)
                .filter(|&slot| self.assignments[slot].located)
            else {
                continue;
            };
            // What lies past the pool's stop is not its lag.
            let log = log.start..log.end.min(self.stop_of(slot));
            let assignment = &mut self.assignments[slot];
            assignment.lag.log = Some(log.start..log.end.max(assignment.fetch_position()));
            let mark = Mark {
                at: self.out.now,
                start: log.start,
                end: log.end,
                highmark: assignment.tracker.highmark(&self.entries).offset,
                lag: assignment.unfinished_lag().unwrap_or(0),
            };
            let LagHistory { marks, first, .. } = &mut assignment.lag;
            first.get_or_insert(mark);
            while marks.len() > 1 && mark.at - marks[1].at >= RATE_PERIOD {
                marks.pop_front();
            }
            marks.push_back(mark);
        }
    }

    pub(super) fn watch_oldest_records(&mut self) {
        for (_, assignment) in &mut self.assignments {
            let oldest = assignment.tracker.unfinished(&self.entries).next();
            let started = oldest.filter(|&id| {
                let entry = &self.entries[id];
                entry.phase == Phase::Running || (entry.failure.is_some() && assignment.runnable)
            });
            let known = &mut assignment.lag.oldest;
            *known = started.map(|id| self.entries.offset(id)).map(|offset| {
                let same = known.filter(|&(known, _)| known == offset);
                same.unwrap_or((offset, self.out.now))
            });
        }
    }

    pub(super) fn owned_assignments(&self) -> impl Iterator<Item = &Assignment> + Clone {
        self.owned.values().map(|&slot| &self.assignments[slot])
    }

    /// Over the partitions of which it is known, if there are any.
    pub(super) fn lag(&self) -> Option<u64> {
        let lags = self.owned_assignments().map(Assignment::unfinished_lag);
        lags.flatten().reduce(u64::saturating_add)
    }

    pub(super) fn total_rate(&self, of: impl Fn(Trend) -> f64) -> Option<f64> {
        let trends = self.owned_assignments().map(|it| it.lag.trend());
        trends.flatten().map(of).reduce(|sum, rate| sum + rate)
    }

    pub(super) fn oldest_record(&self, assignment: &Assignment) -> Option<OldestRecord> {
        let id = assignment.tracker.unfinished(&self.entries).next()?;
        let entry = &self.entries[id];
        Some(OldestRecord {
            offset: self.entries.offset(id),
            age: self.out.now - entry.arrived,
            failures: entry.attempt() - 1,
            failure_class: entry
                .failure
                .as_ref()
                .and_then(|it| Some(it.last_attempt?.class)),
            error: entry.failure.as_ref().map(|it| it.error.to_string()),
        })
    }

    pub(super) fn partition_lag(&self, assignment: &Assignment) -> PartitionLag {
        let log = assignment.lag.log.as_ref();
        let committed_lag = (assignment.committed.zip(log))
            .map(|(committed, log)| distance(committed.max(log.start), log.end));
        PartitionLag {
            partition: assignment.partition().clone(),
            committed: assignment.committed,
            log_end: log.map(|log| log.end),
            committed_lag,
            unfinished_lag: assignment.unfinished_lag(),
            running: assignment.busy,
            oldest: self.oldest_record(assignment),
        }
    }
}
