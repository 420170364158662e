//! Apache Kafka on loopback, in a fresh folder, for as long as a [`Cluster`] lives.

mod java;
mod node;
pub(crate) mod release;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use crate::scratch::exit_of;
use crate::wait::wait_up_to;
use crate::{Admin, Scratch, Signal, Writer, unique};
use node::{NODE_PATIENCE, Node};

/// Set this variable to `host:port` and [`shared`] uses that broker instead of starting one.
pub const BROKERS_VARIABLE: &str = "HIGHMARK_TEST_BROKERS";

/// The cluster for all tests of this process: the user's own, or else [`local`].
///
/// Name topics and groups with [`unique`], and leave its nodes running.
pub fn shared() -> &'static Cluster {
    static USERS: LazyLock<Option<Result<Cluster>>> = LazyLock::new(|| {
        let brokers = std::env::var(BROKERS_VARIABLE)
            .ok()
            .filter(|brokers| !brokers.is_empty())?;
        Some(Cluster::attach(&brokers))
    });
    USERS.as_ref().map_or_else(local, started)
}

/// One node, started on first use, for tests that reach into a broker's files or connections.
pub fn local() -> &'static Cluster {
    static LOCAL: LazyLock<Result<Cluster>> = LazyLock::new(|| Cluster::start(Options::new()));
    started(&LOCAL)
}

fn started(cluster: &Result<Cluster>) -> &Cluster {
    cluster
        .as_ref()
        .unwrap_or_else(|error| panic!("there is no broker to test against: {error:#}"))
}

/// How to start a [`Cluster`]. The default is one node, tuned to start quickly.
#[derive(Clone, Debug)]
pub struct Options {
    nodes: usize,
    full_speed: bool,
    properties: Vec<(String, String)>,
    /// Names and security protocols.
    listeners: Vec<(String, String)>,
    scram_users: Vec<String>,
    java_flags: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            nodes: 1,
            full_speed: false,
            properties: Vec::new(),
            listeners: Vec::new(),
            scram_users: Vec::new(),
            java_flags: Vec::new(),
        }
    }
}

impl Options {
    /// One node, tuned to start quickly.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of nodes. Their ids count from 1, and topics get up to three replicas.
    pub fn nodes(mut self, nodes: usize) -> Self {
        self.nodes = nodes;
        self
    }

    /// Tunes Java for throughput, as a measurement needs.
    pub fn full_speed(mut self) -> Self {
        self.full_speed = true;
        self
    }

    /// Adds a listener to every node, beside the plain one. See [`Cluster::listener`].
    pub fn listener(mut self, name: &str, security_protocol: &str) -> Self {
        self.listeners.push((name.into(), security_protocol.into()));
        self
    }

    /// Stores a user's password for a SCRAM mechanism.
    pub fn scram_user(mut self, mechanism: &str, name: &str, password: &str) -> Self {
        let user = format!("{mechanism}=[name={name},password={password}]");
        self.scram_users.push(user);
        self
    }

    /// Sets a Java system property on every node.
    pub fn set_system_property(mut self, key: &str, value: &str) -> Self {
        self.java_flags.push(format!("-D{key}={value}"));
        self
    }

    /// Sets a broker property on every node.
    pub fn set(mut self, key: &str, value: &str) -> Self {
        self.properties.push((key.into(), value.into()));
        self
    }
}

/// A Kafka cluster. Dropping it kills the nodes that it started and deletes their data.
pub struct Cluster {
    bootstrap: String,
    options: Options,
    admin: Admin,
    nodes: Mutex<Vec<Node>>,
    // Last, so that the folder goes after the nodes.
    scratch: Scratch,
}

impl Cluster {
    /// Starts the nodes and returns once they serve topics and groups.
    pub fn start(options: Options) -> Result<Self> {
        ensure!(options.nodes > 0, "a cluster needs at least one node");
        let scratch = Scratch::new("kafka")?;
        let mut nodes = Node::plan(options.nodes, options.listeners.len())?;
        // Sixteen bytes in base64, whose last digit holds only two bits.
        let id: String = (0..21)
            .map(|_| fastrand::alphanumeric())
            .chain(['A'])
            .collect();
        std::thread::scope(|scope| {
            let format = |node| Node::format(node, &scratch, &nodes, &id, &options);
            let threads =
                Vec::from_iter(nodes.iter().map(|node| scope.spawn(move || format(node))));
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().expect("formatting does not panic"))
        })?;
        for node in &mut nodes {
            node.start(&scratch, &options)?;
        }
        let addresses: Vec<_> = nodes.iter().map(|node| node.address.to_string()).collect();
        let cluster = Self::new(addresses.join(","), options, nodes, scratch)?;
        cluster.wait_for_nodes()?;
        // The first question about a group makes Kafka create its offsets topic.
        cluster.admin.wait_for_coordinator()?;
        Ok(cluster)
    }

    /// A cluster that runs already. Its nodes cannot be stopped from here.
    pub fn attach(bootstrap: &str) -> Result<Self> {
        let cluster = Self::new(
            bootstrap.into(),
            Options::new(),
            Vec::new(),
            Scratch::new("tools")?,
        )?;
        cluster
            .admin
            .brokers()
            .with_context(|| format!("no Kafka broker answers at {bootstrap}"))?;
        Ok(cluster)
    }

    fn new(
        bootstrap: String,
        options: Options,
        nodes: Vec<Node>,
        scratch: Scratch,
    ) -> Result<Self> {
        Ok(Self {
            admin: Admin::new(&bootstrap)?,
            bootstrap,
            options,
            nodes: Mutex::new(nodes),
            scratch,
        })
    }

    /// The nodes' addresses, separated by commas.
    pub fn bootstrap(&self) -> &str {
        &self.bootstrap
    }

    /// The first node's address for a listener of [`Options::listener`].
    pub fn listener(&self, name: &str) -> Result<String> {
        let mut listeners = self.options.listeners.iter();
        let index = listeners.position(|(other, _)| other == name);
        let index = index.with_context(|| format!("there is no listener {name}"))?;
        self.with_node(1, |node| Ok(node.listeners[index].to_string()))
    }

    /// Creates and inspects topics and groups.
    pub fn admin(&self) -> &Admin {
        &self.admin
    }

    /// A producer with default settings.
    pub fn writer(&self) -> Result<Writer> {
        Writer::new(&self.bootstrap, &[])
    }

    /// Stops a node in an orderly way, and waits for it to end.
    pub fn stop(&self, id: i32) -> Result<()> {
        self.with_node(id, |node| node.end(Signal::SIGTERM))
    }

    /// Kills a node, as a crash would.
    pub fn kill(&self, id: i32) -> Result<()> {
        self.with_node(id, |node| node.end(Signal::SIGKILL))
    }

    /// Starts stopped or killed nodes on their old ports and data, and waits until they serve.
    /// That takes a majority of the cluster.
    pub fn restart(&self, ids: &[i32]) -> Result<()> {
        for &id in ids {
            self.with_node(id, |node| node.start(&self.scratch, &self.options))?;
        }
        self.wait_for_nodes()
    }

    /// The folder that holds a node's partitions.
    pub fn data(&self, id: i32) -> Result<PathBuf> {
        self.with_node(id, |node| Ok(node.data(&self.scratch)))
    }

    /// The process ids of the running nodes. An [attached](Self::attach) cluster has none.
    pub fn get_process_ids(&self) -> Vec<u32> {
        Vec::from_iter(self.nodes.lock().iter().filter_map(Node::get_process_id))
    }

    /// The files that hold the nodes' logs.
    pub(crate) fn logs(&self) -> Vec<PathBuf> {
        let nodes = self.nodes.lock();
        Vec::from_iter(
            nodes
                .iter()
                .map(|node| self.scratch.path().join(node.log())),
        )
    }

    /// Fails, with the end of its log, if a node has died by itself.
    pub fn check(&self) -> Result<()> {
        self.running().map(drop)
    }

    /// A command that runs one of Kafka's tools against this cluster. `class` is relative to
    /// `org.apache.kafka.tools`, as in `consumer.group.ConsumerGroupCommand`.
    /// Start it through a [`Scratch`].
    pub fn tool_command(&self, class: &str) -> Result<Command> {
        let class = format!("org.apache.kafka.tools.{class}");
        let mut command = java::command(&self.scratch, java::QUICK_START, &class)?;
        command.args(["--bootstrap-server", &self.bootstrap]);
        Ok(command)
    }

    /// A command that runs a main class or a single source file, with Kafka's jars on its class path.
    /// Start it through a [`Scratch`].
    pub fn create_java_command(&self, class_or_source_path: &str) -> Result<Command> {
        java::command(&self.scratch, java::QUICK_START, class_or_source_path)
    }

    /// Runs a [tool](Self::tool_command) to its end and returns what it printed.
    pub fn tool(&self, class: &str, args: &[&str]) -> Result<String> {
        let log = unique("tool");
        let mut process = self
            .scratch
            .spawn_logged(self.tool_command(class)?.args(args), &log)?;
        let status = exit_of(&mut process, class)?;
        let output = self.scratch.read(&log);
        ensure!(
            status.success(),
            "{class} {args:?} failed ({status}):\n{output}"
        );
        Ok(output)
    }

    fn with_node<T>(&self, id: i32, action: impl FnOnce(&mut Node) -> Result<T>) -> Result<T> {
        let mut nodes = self.nodes.lock();
        let node = nodes.iter_mut().find(|node| node.id == id);
        action(node.with_context(|| format!("node {id} was not started by this process"))?)
    }

    fn running(&self) -> Result<Vec<(i32, String)>> {
        let mut running = Vec::new();
        for node in self.nodes.lock().iter_mut() {
            if node.is_running(&self.scratch)? {
                running.push((node.id, node.address.to_string()));
            }
        }
        Ok(running)
    }

    /// Waits until each running node answers by itself and knows of all the others.
    fn wait_for_nodes(&self) -> Result<()> {
        for (id, address) in self.running()? {
            let node = Admin::new(&address)?;
            wait_up_to(
                NODE_PATIENCE,
                &format!("Kafka node {id} to start"),
                true,
                || {
                    let running = self.running()?;
                    let known = node.brokers().unwrap_or_default();
                    Ok(running.iter().all(|(id, _)| known.contains(id)))
                },
            )?;
        }
        Ok(())
    }
}
