//! One KRaft node: its ports, its settings and its process.

use std::fmt::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Child;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::{Options, java};
use crate::scratch::{exit_of, signal};
use crate::wait::wait_up_to;
use crate::{Scratch, Signal};

/// How long a node may take to start or to stop. Java needs minutes on a machine that is starved.
pub(super) const NODE_PATIENCE: Duration = Duration::from_secs(360);

#[derive(Debug)]
pub(super) struct Node {
    pub id: i32,
    pub address: SocketAddr,
    controller: SocketAddr,
    /// In the order of [`Options::listener`].
    pub listeners: Vec<SocketAddr>,
    process: Option<Child>,
}

impl Node {
    /// Chooses the ports of `count` nodes.
    pub fn plan(count: usize, listeners: usize) -> Result<Vec<Self>> {
        let each = 2 + listeners;
        // Below the range that the kernel hands to outgoing connections, one of which could
        // otherwise take the port while its node is starting or stopped.
        let held: Vec<_> = (0..1_000)
            .filter_map(|_| {
                TcpListener::bind((Ipv4Addr::LOCALHOST, fastrand::u16(10_000..32_000))).ok()
            })
            .take(count * each)
            .collect();
        ensure!(
            held.len() == count * each,
            "there are too few free ports on 127.0.0.1"
        );
        (1..)
            .zip(held.chunks(each))
            .map(|(id, ports)| {
                Ok(Self {
                    id,
                    address: ports[0].local_addr()?,
                    controller: ports[1].local_addr()?,
                    listeners: ports[2..]
                        .iter()
                        .map(TcpListener::local_addr)
                        .collect::<Result<_, _>>()?,
                    process: None,
                })
            })
            .collect()
    }

    pub fn data(&self, scratch: &Scratch) -> PathBuf {
        scratch.path().join(format!("node-{}", self.id))
    }

    fn properties(&self, scratch: &Scratch) -> PathBuf {
        self.data(scratch).with_extension("properties")
    }

    pub fn log(&self) -> String {
        format!("node-{}.log", self.id)
    }

    /// Writes the node's settings and formats its storage.
    pub fn format(
        &self,
        scratch: &Scratch,
        all: &[Self],
        cluster: &str,
        options: &Options,
    ) -> Result<()> {
        let Self {
            id,
            address,
            controller,
            ..
        } = self;
        let voters: Vec<_> = all
            .iter()
            .map(|node| format!("{}@{}", node.id, node.controller))
            .collect();
        let replicas = all.len().min(3);
        let in_sync = replicas / 2 + 1;

        let mut text = String::from(include_str!("server.properties"));
        writeln!(text, "node.id={id}")?;
        writeln!(text, "controller.quorum.voters={}", voters.join(","))?;
        let mut listeners = format!("PLAINTEXT://{address},CONTROLLER://{controller}");
        let mut protocols = String::from("PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT");
        for ((name, protocol), address) in options.listeners.iter().zip(&self.listeners) {
            write!(listeners, ",{name}://{address}")?;
            write!(protocols, ",{name}:{protocol}")?;
        }
        writeln!(text, "listeners={listeners}")?;
        writeln!(text, "listener.security.protocol.map={protocols}")?;
        writeln!(text, "log.dirs={}", self.data(scratch).display())?;
        writeln!(text, "default.replication.factor={replicas}")?;
        writeln!(text, "min.insync.replicas={in_sync}")?;
        writeln!(text, "transaction.state.log.min.isr={in_sync}")?;
        writeln!(text, "share.coordinator.state.topic.min.isr={in_sync}")?;
        for topic in [
            "offsets.topic",
            "transaction.state.log",
            "share.coordinator.state.topic",
        ] {
            writeln!(text, "{topic}.replication.factor={replicas}")?;
            writeln!(text, "{topic}.num.partitions={}", all.len())?;
        }
        for (key, value) in &options.properties {
            writeln!(text, "{key}={value}")?;
        }
        std::fs::write(self.properties(scratch), text)?;

        let mut format =
            java::build_server_command(scratch, java::QUICK_START, "kafka.tools.StorageTool")?;
        format
            .args(["format", &format!("--cluster-id={cluster}"), "--config"])
            .arg(self.properties(scratch));
        for user in &options.scram_users {
            format.args(["--add-scram", user]);
        }
        let mut process = scratch.spawn_logged(&mut format, &self.log())?;
        ensure!(
            exit_of(&mut process, "Kafka's storage tool")?.success(),
            "Kafka could not format node {id} (it needs Java 17 or later):\n{}",
            scratch.tail(&self.log())
        );
        Ok(())
    }

    pub fn start(&mut self, scratch: &Scratch, options: &Options) -> Result<()> {
        ensure!(
            self.process.is_none(),
            "node {} is running: stop it first",
            self.id
        );
        let flags = if options.full_speed {
            java::FULL_SPEED
        } else {
            java::QUICK_START
        };
        let extra_flags = options.java_flags.iter().map(String::as_str);
        let flags = Vec::from_iter(flags.iter().copied().chain(extra_flags));
        let mut kafka = java::build_server_command(scratch, &flags, "kafka.Kafka")?;
        self.process =
            Some(scratch.spawn_logged(kafka.arg(self.properties(scratch)), &self.log())?);
        Ok(())
    }

    pub fn get_process_id(&self) -> Option<u32> {
        self.process.as_ref().map(Child::id)
    }

    /// Whether the node is meant to be running. It is an error if it has died by itself.
    pub fn is_running(&mut self, scratch: &Scratch) -> Result<bool> {
        let Some(process) = &mut self.process else {
            return Ok(false);
        };
        if let Some(status) = process.try_wait()? {
            bail!(
                "Kafka node {} ended ({status}):\n{}",
                self.id,
                scratch.tail(&self.log())
            );
        }
        Ok(true)
    }

    pub fn end(&mut self, how: Signal) -> Result<()> {
        let mut process = self
            .process
            .take()
            .with_context(|| format!("node {} is not running", self.id))?;
        signal(&mut process, how)?;
        wait_up_to(NODE_PATIENCE, "the Kafka node to exit", true, || {
            Ok(process.try_wait()?.is_some())
        })
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // The data is about to be deleted, so an orderly stop would only take longer.
        let _ = self.end(Signal::SIGKILL);
    }
}
