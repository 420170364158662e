//! A backlog whose handler calls an HTTP server. The figures are the server's view.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use highmark_tests::wait_until;

use super::process::{Process, wait_for_finished};
use super::server::Server;
use super::steady::WARM_UP;
use super::{Stage, Trial};
use crate::data::Shape;
use crate::job::{Contestant, Job, Setup, Work};
use crate::metric::{
    CAPACITY_SHARE, DEAD_LETTERS, OUTAGE_CALLS, RATE_HELD, REBALANCES, RECOVERY, SLOWDOWN, Sample,
};

const SERVICE_TIME: Duration = Duration::from_millis(50);

/// The server is down for `length`.
pub struct Outage {
    pub length: Duration,
}

impl Outage {
    /// How long the normal rate is measured before the outage.
    const NORMAL: Duration = Duration::from_secs(3);
    /// The backlog, as the time that it takes at the full rate.
    const WORK: Duration = Duration::from_secs(20);
    /// The share of the normal rate that, held for a second, counts as the full rate.
    const FULL: f64 = 0.95;
}

impl Trial for Outage {
    fn length(&self, _: Contestant, _: &Setup) -> Duration {
        self.length + Self::WORK + WARM_UP
    }

    fn run(&self, stage: &Stage, contestant: Contestant, setup: &Setup) -> Result<Sample> {
        let server = Server::start(SERVICE_TIME, setup.concurrency)?;
        let records = served(setup.concurrency, Self::WORK);
        let letters = stage.empty_topics(1, 1)?;
        let mut job = job(stage, contestant, setup, &server, records)?;
        job.setup.dead_letter = Some(letters.names[0].clone());
        let sent = stage.healthy(&job.topics[0], Shape::default(), records);

        let mut process = called(Process::with_ledger(&job)?, &server)?;
        sleep(WARM_UP);
        let normal = rate(&server, pass(Self::NORMAL), Self::NORMAL);
        server.set_down(true);
        let down = pass(self.length);
        server.set_down(false);
        let up = Instant::now();
        // Reading the ledger is costly, so it waits until the recovery has had its time.
        sleep(Self::WORK - WARM_UP - Self::NORMAL);
        wait_for_finished(std::slice::from_ref(&process), sent.len())?;
        let (outcome, watched) = (process.stop()?, up.elapsed());

        let failed = server
            .calls(down, self.length)
            .iter()
            .filter(|call| !call.ok)
            .count();
        let recovery = (0..)
            .map(|tenths| Duration::from_millis(100 * tenths))
            .take_while(|&after| after < watched)
            .find(|&after| {
                rate(&server, up + after, Duration::from_secs(1)) >= Self::FULL * normal
            });
        let dead_letters: i64 = stage.admin().log_ends(&letters.names[0])?.iter().sum();
        Ok(Sample::new(outcome.records, outcome.elapsed, outcome.usage)
            .with(
                OUTAGE_CALLS,
                failed as f64 / self.length.as_secs_f64() / normal,
            )
            .with(RECOVERY, recovery.unwrap_or(watched).as_secs_f64())
            .with(DEAD_LETTERS, dead_letters as f64)
            .with(REBALANCES, outcome.rebalances as f64)
            .with_findings(&process.ledger()?.check(&sent, setup.order())))
    }
}

/// The server's capacity changes after each `phase`, whose first quarter is not measured.
pub struct Adaptive {
    pub phase: Duration,
}

impl Adaptive {
    const CAPACITIES: [usize; 3] = [200, 50, 400];
}

impl Trial for Adaptive {
    fn length(&self, _: Contestant, _: &Setup) -> Duration {
        self.phase * 3 + WARM_UP
    }

    fn run(&self, stage: &Stage, contestant: Contestant, setup: &Setup) -> Result<Sample> {
        let mut server = Server::start(SERVICE_TIME, Self::CAPACITIES[0])?;
        let records = served(Self::CAPACITIES.iter().sum(), self.phase + WARM_UP);
        let job = job(stage, contestant, setup, &server, records)?;
        let mut process = called(Process::start(&job)?, &server)?;
        let measured = self.phase * 3 / 4;
        let mut starts = Vec::new();
        for capacity in Self::CAPACITIES {
            server.set_capacity(capacity)?;
            sleep(self.phase - measured);
            starts.push(pass(measured));
        }
        let outcome = process.stop()?;

        let unloaded = SERVICE_TIME + stage.overshoot;
        let mut sample = Sample::new(outcome.records, outcome.elapsed, outcome.usage);
        for (phase, from) in starts.into_iter().enumerate() {
            let calls = server.calls(from, measured);
            let (count, capacity) = (calls.len() as f64, Self::CAPACITIES[phase] as f64);
            let latency: Duration = calls.iter().map(|call| call.latency).sum();
            sample = sample
                .with(
                    CAPACITY_SHARE[phase],
                    count * unloaded.div_duration_f64(measured) / capacity,
                )
                .with(SLOWDOWN[phase], latency.div_duration_f64(unloaded) / count);
        }
        Ok(sample)
    }
}

/// The pool has a rate limit, and the server answers at once.
pub struct RateLimit {
    pub per_second: u32,
    pub length: Duration,
}

impl Trial for RateLimit {
    fn length(&self, _: Contestant, _: &Setup) -> Duration {
        WARM_UP + self.length
    }

    fn run(&self, stage: &Stage, contestant: Contestant, setup: &Setup) -> Result<Sample> {
        let server = Server::start(Duration::ZERO, setup.concurrency)?;
        let limit = f64::from(self.per_second);
        // Half as many again, so that a pool that runs too fast does not run dry and look right.
        let records = (1.5 * limit * (WARM_UP + self.length).as_secs_f64()) as u64;
        let mut job = job(stage, contestant, setup, &server, records)?;
        job.setup.rate_limit = Some(self.per_second);
        let mut process = called(Process::start(&job)?, &server)?;
        sleep(WARM_UP);
        let from = pass(self.length);
        let outcome = process.stop()?;
        Ok(Sample::new(outcome.records, outcome.elapsed, outcome.usage)
            .with(RATE_HELD, rate(&server, from, self.length) / limit))
    }
}

fn job(
    stage: &Stage,
    contestant: Contestant,
    setup: &Setup,
    server: &Server,
    records: u64,
) -> Result<Job> {
    let setup = Setup {
        work: Work::Http(server.url.clone()),
        ..setup.clone()
    };
    Ok(stage.job(
        contestant,
        &setup,
        &[stage.backlog(Shape::default(), records)?],
    ))
}

/// Waits for the process's first call.
fn called(mut process: Process, server: &Server) -> Result<Process> {
    wait_until("the first call", || {
        process.check().map(|()| server.was_called())
    })?;
    Ok(process)
}

/// Lets `time` pass, and returns when it began.
fn pass(time: Duration) -> Instant {
    let began = Instant::now();
    sleep(time);
    began
}

/// Successful calls each second.
fn rate(server: &Server, from: Instant, length: Duration) -> f64 {
    server
        .calls(from, length)
        .iter()
        .filter(|call| call.ok)
        .count() as f64
        / length.as_secs_f64()
}

/// The most calls that `slots` can serve in `time`.
fn served(slots: usize, time: Duration) -> u64 {
    (slots as f64 * time.div_duration_f64(SERVICE_TIME)) as u64
}
