//! A contestant's process, seen from the harness. It ends when this side drops it or dies.

use std::fs::File;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use highmark_tests::{Ledger, Scratch, Signal, wait_until};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::job::{Goal, Job, Outcome};
use crate::usage::Usage;

const LEDGER: &str = "ledger";
const LOG: &str = "log";
const OUTCOME: &str = "outcome";
/// When nothing has finished for this long, the rest is taken to be lost.
const STALL: Duration = Duration::from_secs(20);
/// How long a process with a goal may take to start, to warm up and to exit.
const GRACE: Duration = Duration::from_secs(60);

pub struct Process {
    child: Child,
    scratch: Scratch,
}

impl Process {
    /// Starts a process that keeps no ledger.
    pub fn start(job: &Job) -> Result<Self> {
        Self::spawn(job, Scratch::new("bench")?)
    }

    pub fn with_ledger(job: &Job) -> Result<Self> {
        let scratch = Scratch::new("bench")?;
        let ledger = Some(scratch.path().join(LEDGER));
        Self::spawn(
            &Job {
                ledger,
                ..job.clone()
            },
            scratch,
        )
    }

    fn spawn(job: &Job, scratch: Scratch) -> Result<Self> {
        let (program, arguments) = job.program.split_first().context("there is no program")?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .arg(serde_json::to_string(job)?)
            .stdout(File::create(scratch.path().join(OUTCOME))?);
        // Whoever asks for logs sees them.
        if std::env::var_os("RUST_LOG").is_none() {
            command.stderr(File::create(scratch.path().join(LOG))?);
        }
        Ok(Self {
            child: scratch.spawn(&mut command)?,
            scratch,
        })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn ledger(&self) -> Result<Ledger> {
        self.scratch.read(LEDGER).parse()
    }

    pub fn usage(&mut self) -> Result<Usage> {
        self.check()?;
        Usage::of(self.child.id())
    }

    /// Fails if the process has ended.
    pub fn check(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            None => Ok(()),
            Some(status) => Err(self.failure(&format!("ended early ({status})"))),
        }
    }

    pub fn wait_for_first_record(&mut self) -> Result<()> {
        wait_until("a first record to start", || {
            self.check()?;
            Ok(!self.scratch.read(LEDGER).is_empty())
        })
        .map_err(|error| {
            self.check()
                .err()
                .unwrap_or_else(|| self.failure(&format!("stalled: {error:#}")))
        })
    }

    /// Waits for the process to reach its goal.
    pub fn reach(&mut self, goal: Goal) -> Result<Outcome> {
        let (patience, pause) = (goal.cap + GRACE, Duration::from_millis(50));
        self.outcome(patience, pause, "ran far past its time cap")
    }

    /// Shuts the process down gracefully.
    pub fn stop(&mut self) -> Result<Outcome> {
        self.check()?;
        kill(Pid::from_raw(self.child.id().try_into()?), Signal::SIGTERM)?;
        // Looks often, because the time until a successor starts counts against the contestant.
        self.outcome(GRACE, Duration::from_millis(2), "did not exit on SIGTERM")
    }

    fn outcome(&mut self, patience: Duration, pause: Duration, late: &str) -> Result<Outcome> {
        let began = Instant::now();
        while self.child.try_wait()?.is_none() {
            ensure!(began.elapsed() < patience, self.failure(late));
            sleep(pause);
        }
        let status = self.child.wait()?;
        ensure!(
            status.success(),
            self.failure(&format!("failed ({status})"))
        );
        let printed = self.scratch.read(OUTCOME);
        serde_json::from_str(printed.lines().last().unwrap_or_default())
            .context("the contestant printed no outcome")
    }

    pub fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        Ok(())
    }

    fn failure(&self, what: &str) -> anyhow::Error {
        let log = self.scratch.read(LOG);
        let lines: Vec<_> = log.lines().collect();
        anyhow!(
            "the contestant {what}\n{}",
            lines[lines.len().saturating_sub(20)..].join("\n")
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

/// The ledgers of `processes` as one.
pub fn ledger(processes: &[Process]) -> Result<Ledger> {
    Ok(Ledger::merge(
        processes
            .iter()
            .map(Process::ledger)
            .collect::<Result<Vec<_>>>()?,
    ))
}

/// Waits until `records` different records have succeeded, or until progress ends.
pub fn wait_for_finished(processes: &[Process], records: usize) -> Result<()> {
    let (mut events, mut since) = (0, Instant::now());
    wait_until(&format!("{records} records to finish"), || {
        let ledger = ledger(processes)?;
        if ledger.events.len() > events {
            (events, since) = (ledger.events.len(), Instant::now());
        }
        Ok(ledger.finished().len() >= records || since.elapsed() > STALL)
    })
}
