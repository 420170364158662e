//! One process works through a topic that is already full.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::process::{Process, wait_for_finished};
use super::{Stage, Trial};
use crate::data::Shape;
use crate::job::{Contestant, Goal, Outcome, Setup, Work};
use crate::limit::Demand;
use crate::metric::{FETCH_RATIO, PER_CALL, SHARE, Sample};
use crate::traffic::read_written_bytes;

/// The untimed pass ends at the first of these sizes.
const CHECK_RECORDS: u64 = 20_000;
const CHECK_BYTES: u64 = 32 << 20;
const CHECK_LIMIT: Duration = Duration::from_secs(1);
/// So few that records of one key are often due at the same time.
const CHECK_KEYS: u32 = 2_048;
/// No cap is shorter, so that a scaled-down run finishes too.
const SHORTEST_CAP: Duration = Duration::from_secs(5);

pub struct Backlog {
    pub shape: Shape,
    size: Size,
    measures_fetch_ratio: bool,
    /// Finding it draws every record, so it is done once.
    extent: OnceLock<Extent>,
}

/// A contestant that runs for longer than the cap is scored on what it finished.
pub enum Size {
    /// As many records as have this limit. The cap is a multiple of the limit.
    Limit {
        limit: Duration,
        cap: f64,
    },
    Records {
        records: u64,
        cap: Duration,
    },
}

#[derive(Clone, Copy)]
struct Extent {
    records: u64,
    healthy: u64,
    limit: Duration,
}

impl Backlog {
    pub fn new(shape: Shape, size: Size) -> Self {
        Self {
            shape,
            size,
            measures_fetch_ratio: false,
            extent: OnceLock::new(),
        }
    }

    /// Also reports the bytes that the broker sent for each key and value byte that was handled.
    ///
    /// The variant must run alone, and its handler must wait, so that there is no untimed read.
    pub fn with_fetch_ratio(self) -> Self {
        Self {
            measures_fetch_ratio: true,
            ..self
        }
    }

    /// The key and value bytes of the first `record_count` records.
    fn count_handled_bytes(&self, seed: u64, record_count: u64) -> u64 {
        let draws = self.shape.draws(seed).take(record_count as usize);
        draws
            .map(|draw| draw.key().len() as u64 + u64::from(draw.value_bytes))
            .sum()
    }

    fn extent(&self, stage: &Stage, setup: &Setup) -> Extent {
        *self.extent.get_or_init(|| {
            let demand = |overshoot| Demand::new(self.shape, setup, overshoot);
            let draws = || self.shape.draws(stage.seed);
            let records = match self.size {
                Size::Records { records, .. } => records,
                // As if timers were exact, so that every run on every machine has the same records.
                Size::Limit { limit, .. } => {
                    let enough = |demand: &Demand| demand.limit() >= limit;
                    demand(Duration::ZERO).until(draws(), enough).records
                }
            };
            let demand = demand(stage.overshoot).until(draws(), |demand| demand.records >= records);
            Extent {
                records,
                healthy: demand.healthy,
                limit: demand.limit(),
            }
        })
    }

    fn cap(&self, limit: Duration) -> Duration {
        match self.size {
            Size::Limit { cap, .. } => limit.mul_f64(cap).max(SHORTEST_CAP),
            Size::Records { cap, .. } => cap,
        }
    }

    pub(super) fn time(
        &self,
        stage: &Stage,
        contestant: Contestant,
        setup: &Setup,
    ) -> Result<Outcome> {
        let extent = self.extent(stage, setup);
        let topic = stage.backlog(self.shape, extent.records)?;
        let goal = Goal {
            records: extent.healthy,
            cap: self.cap(extent.limit),
        };
        let topics = [topic.clone()];
        // The broker serves a log up to twice as slowly the first time, which would cost whoever is first.
        if self.shape.ms == 0 && stage.warm.lock().insert(topic) {
            let mut job = stage.job(Contestant::Bare, &Setup::default(), &topics);
            let patient = Goal {
                cap: goal.cap * 4,
                ..goal
            };
            job.goal = Some(patient);
            Process::start(&job)?.reach(patient)?;
        }
        let mut job = stage.job(contestant, setup, &topics);
        job.goal = Some(goal);
        // Their workers are threads or lanes, which their authors would size by the cores if none waits.
        if self.shape.ms == 0 && contestant.is_outside() {
            let cores = usize::from(std::thread::available_parallelism()?);
            job.setup.concurrency = setup.concurrency.min(2 * cores);
        }
        let outcome = Process::start(&job)?.reach(goal)?;
        ensure!(outcome.records > 0, "no record finished in {:?}", goal.cap);
        Ok(outcome)
    }

    /// The untimed pass. Gives the number of records that finished in it.
    pub(super) fn check_records(
        &self,
        stage: &Stage,
        contestant: Contestant,
        setup: &Setup,
    ) -> Result<u64> {
        let shape = Shape {
            keys: self.shape.keys.min(CHECK_KEYS),
            // The pass has too few records to fill large batches.
            batch_layout: None,
            ..self.shape
        };
        let most = self
            .extent(stage, setup)
            .records
            .min(CHECK_RECORDS)
            .min(CHECK_BYTES / u64::from(shape.value_bytes));
        let Demand {
            records, healthy, ..
        } = Demand::new(shape, setup, Duration::ZERO).until(shape.draws(stage.seed), |demand| {
            demand.records >= most || demand.limit() > CHECK_LIMIT
        });
        let topic = stage.backlog(shape, records)?;
        let sent = stage.healthy(&topic, shape, records);
        let job = stage.job(contestant, setup, std::slice::from_ref(&topic));

        let mut process = Process::with_ledger(&job)?;
        process.wait_for_first_record()?;
        wait_for_finished(std::slice::from_ref(&process), sent.len())?;
        process.stop()?;
        let ledger = process.ledger()?;
        let mut findings = ledger.check(&sent, setup.order());
        if healthy < records {
            // Records that always fail are started too, and hold the commit back.
            let finished = ledger.finished();
            findings.unexpected.retain(|place| finished.contains(place));
            return findings.exactly_once().map(|()| healthy);
        }
        findings.exactly_once()?;
        let committed: i64 = stage
            .admin()
            .committed(&job.group, &topic)?
            .into_iter()
            .flatten()
            .sum();
        ensure!(
            committed == i64::try_from(records)?,
            "only {committed} of {records} records were committed"
        );
        Ok(records)
    }
}

impl Trial for Backlog {
    fn length(&self, contestant: Contestant, setup: &Setup) -> Duration {
        let quick = matches!(contestant, Contestant::Highmark | Contestant::Bare);
        match self.size {
            Size::Limit { limit, .. } => {
                // Timers add a tenth.
                let limit = limit.mul_f64(1.1);
                let cap = self.cap(limit);
                if quick {
                    cap.min(limit.mul_f64(1.05))
                } else {
                    cap
                }
            }
            Size::Records { records, cap }
                if quick && self.shape.ms == 0 && matches!(setup.work, Work::Calls(_)) =>
            {
                let nanos = 450 + 3 * u64::from(self.shape.value_bytes) / 2;
                cap.min(Duration::from_nanos(records * nanos))
            }
            Size::Records { cap, .. } => cap,
        }
    }

    fn prepare(&self, stage: &Stage, setup: &Setup) -> Result<()> {
        let records = self.extent(stage, setup).records;
        stage.backlog(self.shape, records).map(drop)
    }

    fn run(&self, stage: &Stage, contestant: Contestant, setup: &Setup) -> Result<Sample> {
        // An attached cluster has no known process, and so no fetch ratio.
        let broker_ids = if self.measures_fetch_ratio {
            // Writing the backlog must not count.
            self.prepare(stage, setup)?;
            stage.cluster.get_process_ids()
        } else {
            Vec::new()
        };
        let initial_bytes = read_written_bytes(&broker_ids)?;
        let outcome = self.time(stage, contestant, setup)?;
        let fetched_bytes = read_written_bytes(&broker_ids)? - initial_bytes;
        let extent = self.extent(stage, setup);
        let mut sample = Sample::new(outcome.records, outcome.elapsed, outcome.usage);
        if matches!(self.size, Size::Limit { .. }) {
            let done = outcome.records as f64 / extent.healthy as f64;
            sample = sample.with(SHARE, done * extent.limit.div_duration_f64(outcome.elapsed));
        }
        if !broker_ids.is_empty() {
            let handled_bytes = self.count_handled_bytes(stage.seed, outcome.records);
            sample = sample.with(FETCH_RATIO, fetched_bytes as f64 / handled_bytes as f64);
        }
        Ok(sample.with(
            PER_CALL,
            outcome.records as f64 / outcome.coalesced_calls as f64,
        ))
    }

    fn rounds(&self) -> usize {
        3
    }

    fn needs_check(&self) -> bool {
        true
    }

    fn check(&self, stage: &Stage, contestant: Contestant, setup: &Setup) -> Result<()> {
        self.check_records(stage, contestant, setup).map(drop)
    }
}
