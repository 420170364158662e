//! A pool's extent, which is the part of the log that it reads: its start and stop, and which records it takes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::subscription::Subscription;
use crate::vocabulary::error::ConfigError;
use crate::vocabulary::partition::TopicPartition;
use crate::vocabulary::record::RawRecord;

/// A place in a partition, at which to [start](crate::Kafka::start_at) or to which to
/// [rewind](crate::Control::rewind).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the earliest retained record.
    #[default]
    Earliest,
    /// After the last record. A partition that appears while the pool runs still starts at its earliest.
    Latest,
    /// At the first record whose timestamp is this or later, or after the last record if there is none.
    Time(SystemTime),
    /// At this offset, which must be in the log or at its end.
    Offset(i64),
}

/// Where a pool [stops by itself](crate::Builder::stop_at).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// Where each partition ended when the pool started.
    End,
    /// Before each partition's first record whose timestamp is this or later, and at the latest at
    /// [`End`](Self::End): the pool does not wait for the time to come.
    Time(SystemTime),
}

/// Says which records reach the handler. It is the library's own code, so the engine may run it.
pub(crate) type Filter = Arc<dyn Fn(&RawRecord) -> bool + Send + Sync>;

/// The starts that must be looked up before the pool reads. The client finds any other by itself.
#[derive(Clone, Default)]
pub(crate) struct Starts {
    pub all: Option<Start>,
    pub own: BTreeMap<TopicPartition, Start>,
}

impl Starts {
    pub fn of(&self, partition: &TopicPartition) -> Option<Start> {
        self.own.get(partition).copied().or(self.all)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Extent {
    pub starts: Starts,
    pub stop: Option<Stop>,
    /// The timestamps of the records that are handled.
    pub between: Option<Range<SystemTime>>,
    pub lateness: Option<Duration>,
    /// Set if the pool replays dead letters.
    pub letters: Option<Filter>,
}

impl Extent {
    pub fn is_open(&self) -> bool {
        self.stop.is_none() && self.starts.all.is_none() && self.starts.own.is_empty()
    }

    /// Takes in the connection's starts, and checks the whole.
    pub fn complete(&mut self, starts: Starts, topics: &Subscription) -> Result<(), ConfigError> {
        self.starts = starts;
        for (partition, start) in &self.starts.own {
            let refuse = |problem, fix| Err(ConfigError::new("start_partition_at", problem, fix));
            if topics.route(partition.topic()).is_none() {
                let problem = format!("the pool does not consume the topic of {partition}");
                return refuse(problem, "name one of its topics");
            }
            if partition.partition() < 0 {
                let problem = format!("{partition} cannot exist");
                return refuse(problem, "count partitions from 0");
            }
            start.check("start_partition_at")?;
        }
        self.starts
            .all
            .map_or(Ok(()), |all| all.check("start_at"))?;
        let Some(Range { start, end }) = self.between else {
            let fix = "call `between`, or remove the setting";
            let refusal = ConfigError::new("lateness", "applies only to a backfill", fix);
            return self.lateness.map_or(Ok(()), |_| Err(refusal));
        };
        if !self.is_open() {
            let problem = "sets the start and the stop itself";
            let fix = "remove `start_at`, `start_partition_at` and `stop_at`";
            return Err(ConfigError::new("between", problem, fix));
        }
        if start >= end {
            let problem = format!("{} ms is not before {} ms", millis(start), millis(end));
            let fix = "give the earlier time first";
            return Err(ConfigError::new("between", problem, fix));
        }
        (self.starts.all, self.stop) = (Some(Start::Time(start)), Some(Stop::Time(end)));
        Ok(())
    }

    /// How far the pool reads: past its stop, if late records may lie there.
    pub fn horizon(&self) -> Option<Stop> {
        let Some(between) = &self.between else {
            return self.stop;
        };
        let latest = self.lateness.and_then(|late| between.end.checked_add(late));
        Some(latest.map_or(Stop::End, Stop::Time))
    }

    pub fn filter(&self) -> Option<Filter> {
        let by_time = self.between.as_ref().map(|between| {
            let between = millis(between.start)..millis(between.end);
            let holds = move |at| between.contains(&at);
            Arc::new(move |record: &RawRecord| record.timestamp().is_some_and(&holds)) as Filter
        });
        by_time.or(self.letters.clone())
    }
}

impl Start {
    pub(crate) fn check(self, setting: &str) -> Result<(), ConfigError> {
        match self {
            Self::Offset(offset @ ..0) => Err(ConfigError::new(
                setting,
                format!("the offset is {offset}"),
                "count offsets from 0, or use `Start::Earliest` or `Start::Latest`",
            )),
            _ => Ok(()),
        }
    }
}

/// A time as Kafka counts it. Negative numbers have other meanings there.
pub(crate) fn millis(time: SystemTime) -> i64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH);
    since.map_or(0, |since| since.as_millis().try_into().unwrap_or(i64::MAX))
}
