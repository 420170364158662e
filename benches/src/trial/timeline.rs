//! A group that is watched over time, for a chart of its lag, rate, memory and size.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use highmark_tests::Step;

use super::feed::{Feed, now};
use super::process::{self, Process};
use super::steady::{first, usage};
use super::{Stage, Trial};
use crate::data::Shape;
use crate::job::{Contestant, Setup};
use crate::metric::{Curve, DUPLICATES, MEMBERS, RATE, RSS, Sample, UNFINISHED};

/// The time between two points of a curve.
const STEP: Duration = Duration::from_millis(250);
const SECOND: u64 = 1_000_000;

pub struct Timeline {
    pub shape: Shape,
    pub members: usize,
    pub input: Input,
    pub length: Duration,
}

#[derive(Clone, Copy)]
pub enum Input {
    /// So many records each second, once the group has settled.
    Live { rate: u32, length: Duration },
    /// So many records, before the group starts.
    Backlog(u64),
}

impl Trial for Timeline {
    fn length(&self, _: Contestant, _: &Setup) -> Duration {
        self.length + Duration::from_secs(1)
    }

    fn prepare(&self, stage: &Stage, _: &Setup) -> Result<()> {
        match self.input {
            Input::Backlog(records) => stage.backlog(self.shape, records).map(drop),
            Input::Live { .. } => Ok(()),
        }
    }

    fn run(&self, stage: &Stage, contestant: Contestant, setup: &Setup) -> Result<Sample> {
        let partitions = self.shape.partitions;
        let empty;
        let (topics, mut arrivals) = match self.input {
            Input::Live { .. } => {
                empty = stage.empty_topics(1, partitions)?;
                (empty.names.clone(), Vec::new())
            }
            Input::Backlog(records) => {
                let topic = stage.backlog(self.shape, records)?;
                (vec![topic], vec![0; records as usize])
            }
        };
        let job = stage.job(contestant, setup, &topics);
        let mut members = (0..self.members)
            .map(|_| Process::with_ledger(&job))
            .collect::<Result<Vec<_>>>()?;
        let mut feed = None;
        if let Input::Live { rate, length } = self.input {
            let admin = stage.admin();
            admin.wait_until_settled(&job.group, self.members, partitions as usize)?;
            feed = Some(Feed::lasting(stage, &topics, self.shape, rate, length)?);
        }

        let began = now();
        let seconds = |time: u64| (time - began) as f64 / 1e6;
        let (mut times, mut memory, mut sizes) = (Vec::new(), Curve::new(), Curve::new());
        while seconds(now()) < self.length.as_secs_f64() {
            let time = now();
            times.push(time);
            memory.push((
                seconds(time),
                usage(&mut members)?.peak_rss_kib as f64 / 1024.0,
            ));
            if self.members > 1 {
                let size = stage.admin().group(&job.group)?.members.len();
                sizes.push((seconds(time), size as f64));
            }
            sleep(STEP);
        }
        let (used, elapsed) = (usage(&mut members)?, Duration::from_micros(now() - began));
        members.iter_mut().try_for_each(Process::kill)?;
        if let Some(feed) = feed {
            arrivals.extend(feed.stop()?.iter().map(|receipt| receipt.acknowledged));
        }

        let ledger = process::ledger(&members)?;
        let mut ends: Vec<_> = first(&ledger, Step::Ok).into_values().collect();
        arrivals.sort_unstable();
        ends.sort_unstable();
        let by = |times: &[u64], time: u64| times.partition_point(|&each| each <= time) as f64;
        let curve = |value: &dyn Fn(u64) -> f64| -> Curve {
            times
                .iter()
                .map(|&time| (seconds(time), value(time)))
                .collect()
        };
        let lag = curve(&|time| (by(&arrivals, time) - by(&ends, time)).max(0.0));
        let rate = curve(&|time| by(&ends, time) - by(&ends, time - SECOND));
        let repeats = ledger.steps(Step::Ok).count() - ends.len();
        let mut sample = Sample::new(ends.len() as u64, elapsed, used)
            .with(
                UNFINISHED,
                lag.iter().map(|point| point.1).fold(0.0, f64::max),
            )
            .with(DUPLICATES, repeats as f64);
        sample.curves = vec![
            (UNFINISHED, lag),
            (RATE, rate),
            (RSS, memory),
            (MEMBERS, sizes),
        ];
        Ok(sample)
    }
}
