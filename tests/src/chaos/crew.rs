//! One group's worker processes. None may end unless it is told to, nor fail to end when it is.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use anyhow::{Context, Result, bail, ensure};

use super::memory::Memory;
use super::plan::{CONCURRENCY, Group, WorkerFault};
use super::{SESSION, Settings, TOPIC, WORKER, millis};
use crate::scratch::{exit_of, signal};
use crate::{Admin, Scratch, Signal, memory_kib, wait_until};

/// The buffer is small enough for an outage's backlog to fill it. The poll interval also limits how long a
/// member waits for a join that a failing coordinator never answers.
const FLAGS: &str = "--buffer 1000 4194304 --capacity 100 --commit-interval 300ms \
    --drain-deadline 5s -X topic.metadata.refresh.interval.ms=2000 -X max.poll.interval.ms=20000";

pub(super) struct Crew<'a> {
    pub group: Group,
    pub memory: Memory,
    /// Every worker that it has started. Each has a `NAME.log` and a `NAME.ledger`.
    pub names: Vec<String>,
    seats: Vec<Seat>,
    fault: Option<WorkerFault>,
    settings: &'a Settings,
    brokers: &'a str,
    scratch: &'a Scratch,
}

struct Seat {
    name: String,
    process: Child,
}

impl<'a> Crew<'a> {
    pub fn start(
        group: Group,
        settings: &'a Settings,
        brokers: &'a str,
        scratch: &'a Scratch,
    ) -> Result<Self> {
        let mut crew = Self {
            group,
            memory: Memory::default(),
            names: Vec::new(),
            seats: Vec::new(),
            fault: None,
            settings,
            brokers,
            scratch,
        };
        let seats = (0..settings.workers).map(|_| crew.hire());
        crew.seats = seats.collect::<Result<_>>()?;
        Ok(crew)
    }

    fn hire(&mut self) -> Result<Seat> {
        let Group {
            name: group,
            mode,
            assignor,
            ..
        } = &self.group;
        let name = format!("{group}.{}", self.names.len());
        let protocol = match assignor {
            Some(assignor) => format!(
                "-X partition.assignment.strategy={assignor} -X session.timeout.ms={}",
                millis(SESSION)
            ),
            None => "-X group.protocol=consumer".into(),
        };
        let flags = format!(
            "--brokers {} --group {group} --topic {TOPIC} --mode {mode} \
             --concurrency {CONCURRENCY} -X client.id={name} {protocol} {FLAGS}",
            self.brokers
        );
        let mut command = Command::new(&self.settings.program);
        command
            .arg0(WORKER)
            // The log is evidence, whatever the caller's filter is.
            .env("RUST_LOG", "info")
            .args(flags.split_whitespace())
            .arg("--ledger")
            .arg(self.scratch.path().join(format!("{name}.ledger")));
        let process = (self.scratch).spawn_logged(&mut command, &format!("{name}.log"))?;
        self.names.push(name.clone());
        Ok(Seat { name, process })
    }

    pub fn strike(&mut self, fault: WorkerFault) -> Result<()> {
        self.check()?;
        self.fault = Some(fault);
        let (seat, which) = match fault {
            WorkerFault::Kill(seat) => (seat, Signal::SIGKILL),
            WorkerFault::Terminate(seat) => (seat, Signal::SIGTERM),
            WorkerFault::Freeze(seat) => (seat, Signal::SIGSTOP),
        };
        signal(&mut self.seats[seat].process, which)
    }

    pub fn heal(&mut self) -> Result<()> {
        let seat = match self.fault.take() {
            None => return Ok(()),
            Some(WorkerFault::Freeze(seat)) => {
                return signal(&mut self.seats[seat].process, Signal::SIGCONT);
            }
            Some(WorkerFault::Kill(seat)) => self.seats[seat].process.wait().map(|_| seat)?,
            Some(WorkerFault::Terminate(seat)) => self.seats[seat].leaves().map(|()| seat)?,
        };
        self.seats[seat] = self.hire()?;
        Ok(())
    }

    /// Waits until the group holds just these workers, and has committed `ends`.
    pub fn recover(&mut self, admin: &Admin, ends: &[i64]) -> Result<()> {
        let mut lack = Ok(());
        let what = format!("group {} to recover", self.group.name);
        wait_until(&what, || {
            self.check()?;
            lack = self.has_recovered(admin, ends);
            Ok(lack.is_ok())
        })
        .with_context(|| format!("last saw {:?}", lack.map_err(|lack| format!("{lack:#}"))))
    }

    fn has_recovered(&self, admin: &Admin, ends: &[i64]) -> Result<()> {
        let group = admin.group(&self.group.name)?;
        let has_joined = |seat: &Seat| group.members.iter().any(|it| it.client_id == seat.name);
        let whole = self.seats.iter().all(has_joined);
        ensure!(
            whole && group.is_settled(self.seats.len(), ends.len()),
            "{group:?}"
        );
        let committed = admin.committed(&self.group.name, TOPIC)?;
        let reached = |(commit, end): (&Option<i64>, &i64)| commit.unwrap_or(0) >= *end;
        ensure!(
            committed.len() == ends.len() && committed.iter().zip(ends).all(reached),
            "commits {committed:?}, short of {ends:?}"
        );
        Ok(())
    }

    pub fn weigh(&mut self) -> Result<()> {
        for seat in &self.seats {
            let peak = memory_kib(seat.process.id(), "VmHWM")?;
            self.memory.peak_kib = self.memory.peak_kib.max(peak);
        }
        let oldest = self.seats[0].process.id();
        self.memory.samples_kib.push(memory_kib(oldest, "VmRSS")?);
        Ok(())
    }

    pub fn dismiss(&mut self) -> Result<()> {
        for seat in &mut self.seats {
            signal(&mut seat.process, Signal::SIGTERM)?;
        }
        self.seats.iter_mut().try_for_each(Seat::leaves)
    }

    fn check(&mut self) -> Result<()> {
        for Seat { name, process } in &mut self.seats {
            if let Some(status) = process.try_wait()? {
                bail!("worker {name} ended by itself ({status})");
            }
        }
        Ok(())
    }
}

impl Seat {
    fn leaves(&mut self) -> Result<()> {
        let name = &self.name;
        let status = exit_of(&mut self.process, &format!("worker {name}"))?;
        ensure!(status.success(), "worker {name} met SIGTERM with {status}");
        Ok(())
    }
}
