//! A settled group, with a steady input or none.

use std::collections::HashMap;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use highmark_tests::{Ledger, Place, Step};

use super::feed::{self, Feed, Receipt, now};
use super::process::{self, Process, wait_for_finished};
use super::{Stage, Trial};
use crate::data::Shape;
use crate::job::{Contestant, Setup};
use crate::metric::{LAG, P99, Sample};
use crate::usage::Usage;

/// How long a group runs before anything is measured.
pub const WARM_UP: Duration = Duration::from_secs(2);

pub struct Steady {
    pub shape: Shape,
    pub members: usize,
    /// Records offered each second.
    pub rate: u32,
    pub length: Duration,
    /// Whether to wait for the last record. A group that falls behind is not waited for.
    pub keeps_up: bool,
}

impl Trial for Steady {
    fn length(&self, _: Contestant, _: &Setup) -> Duration {
        WARM_UP + self.length
    }

    fn run(&self, stage: &Stage, contestant: Contestant, setup: &Setup) -> Result<Sample> {
        let topics = stage.empty_topics(1, self.shape.partitions)?;
        let job = stage.job(
            contestant,
            &Setup {
                live: true,
                ..setup.clone()
            },
            &topics.names,
        );
        let mut members = (0..self.members)
            .map(|_| Process::with_ledger(&job))
            .collect::<Result<Vec<_>>>()?;
        stage.admin().wait_until_settled(
            &job.group,
            self.members,
            self.shape.partitions as usize,
        )?;
        let feed = Feed::start(stage, &topics.names, self.shape, self.rate)?;
        members
            .iter_mut()
            .try_for_each(Process::wait_for_first_record)?;
        sleep(WARM_UP);

        let (before, from) = (usage(&mut members)?, now());
        sleep(self.length);
        let (after, window) = (usage(&mut members)?, from..now());
        let receipts = feed.stop()?;
        if self.keeps_up {
            wait_for_finished(&members, receipts.len())?;
        }
        members.iter_mut().try_for_each(Process::kill)?;

        let ledger = process::ledger(&members)?;
        let mut findings = ledger.check(&feed::sent(&receipts), setup.order());
        let (started, ended) = (first(&ledger, Step::Start), first(&ledger, Step::Ok));
        let finished = ended.values().filter(|time| window.contains(time)).count();
        let timed = || {
            receipts
                .iter()
                .filter(|receipt| window.contains(&receipt.offered))
        };
        let waits = timed().filter_map(|receipt| {
            Some(
                started
                    .get(&receipt.sent.place)?
                    .saturating_sub(receipt.offered),
            )
        });
        if !self.keeps_up {
            findings.lost.clear();
        }
        let spent = Usage {
            cpu: after.cpu - before.cpu,
            ..after
        };
        Ok(Sample::new(
            finished as u64,
            Duration::from_micros(window.end - window.start),
            spent,
        )
        .with(P99, p99(waits.collect()) / 1e3)
        .with(
            LAG,
            peak_lag(timed(), &receipts, &ended) as f64 / f64::from(self.rate),
        )
        .with_findings(&findings))
    }
}

pub fn usage(members: &mut [Process]) -> Result<Usage> {
    members.iter_mut().try_fold(
        Usage::default(),
        |sum, member| Ok(sum.join(member.usage()?)),
    )
}

/// When each record first took `step`.
pub fn first(ledger: &Ledger, step: Step) -> HashMap<&Place, u64> {
    let mut times = HashMap::new();
    for event in ledger.steps(step) {
        times.entry(&event.place).or_insert(event.micros as u64);
    }
    times
}

fn p99(mut values: Vec<u64>) -> f64 {
    values.sort_unstable();
    values
        .get(values.len() * 99 / 100)
        .map_or(f64::NAN, |&value| value as f64)
}

/// The most records that the broker held unfinished when one of `timed` arrived.
fn peak_lag<'a>(
    timed: impl Iterator<Item = &'a Receipt>,
    all: &[Receipt],
    ended: &HashMap<&Place, u64>,
) -> usize {
    let mut arrivals: Vec<_> = all.iter().map(|receipt| receipt.acknowledged).collect();
    let mut ends: Vec<_> = ended.values().copied().collect();
    arrivals.sort_unstable();
    ends.sort_unstable();
    let lag = |receipt: &Receipt| {
        let so_far = |times: &[u64]| times.partition_point(|&time| time <= receipt.acknowledged);
        so_far(&arrivals).saturating_sub(so_far(&ends))
    };
    timed.map(lag).max().unwrap_or(0)
}
