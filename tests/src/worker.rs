//! Running the `worker` program from a test.

use std::ffi::OsStr;
use std::process::{Child, Command, ExitStatus};

use anyhow::{Context, Result, bail, ensure};

use crate::scratch::{exit_of, signal};
use crate::{Ledger, Scratch, Signal, wait_until};

const LEDGER: &str = "ledger";
const LOG: &str = "log";

/// A process's resident memory: `VmRSS` for the present, or `VmHWM` for the peak.
pub fn memory_kib(process: u32, field: &str) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find(|line| line.starts_with(field));
    let size = line.and_then(|line| line.split_whitespace().nth(1));
    Ok(size
        .with_context(|| format!("process {process} has no {field}"))?
        .parse()?)
}

/// A `worker` process with a ledger and a log of its own, which can be read until this is dropped.
#[derive(Debug)]
pub struct Worker {
    process: Child,
    scratch: Scratch,
}

impl Worker {
    /// Starts `command`, adding `--ledger`.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let scratch = Scratch::new("worker")?;
        command.args([
            OsStr::new("--ledger"),
            scratch.path().join(LEDGER).as_os_str(),
        ]);
        Ok(Self {
            process: scratch.spawn_logged(command, LOG)?,
            scratch,
        })
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// What its handler has done so far.
    pub fn ledger(&self) -> Result<Ledger> {
        self.scratch.read(LEDGER).parse()
    }

    /// What it has printed so far.
    pub fn log(&self) -> String {
        self.scratch.read(LOG)
    }

    /// Waits for a condition. Fails at once if the worker exits without it.
    pub fn wait_until(
        &mut self,
        what: &str,
        mut condition: impl FnMut(&Self) -> Result<bool>,
    ) -> Result<()> {
        wait_until(what, || {
            let exit = self.process.try_wait()?;
            match (condition(self)?, exit) {
                (false, Some(status)) => bail!("the worker ended ({status})"),
                (holds, _) => Ok(holds),
            }
        })
    }

    /// Waits until `count` different records have succeeded.
    pub fn wait_for_finished(&mut self, count: usize) -> Result<()> {
        self.wait_until(&format!("{count} records to finish"), |worker| {
            Ok(worker.ledger()?.finished().len() >= count)
        })
    }

    /// Waits until the log holds `text`.
    pub fn wait_for_log(&mut self, text: &str) -> Result<()> {
        self.wait_until(&format!("{text:?} in the log"), |worker| {
            Ok(worker.log().contains(text))
        })
    }

    /// Sends a signal and returns at once.
    pub fn signal(&mut self, which: Signal) -> Result<()> {
        signal(&mut self.process, which)
    }

    /// Waits for the process to end.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        exit_of(&mut self.process, "the worker")
    }

    /// Sends SIGTERM, and requires the worker to exit with 0.
    pub fn stop(&mut self) -> Result<()> {
        self.signal(Signal::SIGTERM)?;
        let status = self.wait()?;
        ensure!(
            status.success(),
            "the worker did not shut down cleanly ({status})"
        );
        Ok(())
    }

    /// Kills the worker, as a crash would.
    pub fn kill(&mut self) -> Result<()> {
        self.signal(Signal::SIGKILL)?;
        self.wait().map(drop)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.kill();
        // The test harness shows this only for a test that fails.
        eprintln!(
            "--- log of worker {} ---\n{}",
            self.id(),
            self.scratch.tail(LOG)
        );
    }
}
