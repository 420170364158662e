//! What most tests start from: a topic, a group, and workers or pools that consume it.

use std::process::Command;
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow, ensure};
use highmark::{Control, Kafka, Pool, Report};
use highmark_tests::{
    Admin, Cluster, Commit, Findings, Group, Ledger, Message, Order, Proxy, Sent, Worker, local,
    shared, unique, wait_for, wait_until,
};

pub const COOPERATIVE: &str = "";
pub const KIP_848: &str = "-X group.protocol=consumer";
pub const RANGE: &str = "-X partition.assignment.strategy=range";
pub const ROUND_ROBIN: &str = "-X partition.assignment.strategy=roundrobin";

pub struct Stage<'a> {
    pub cluster: &'a Cluster,
    pub admin: &'a Admin,
    /// The address that workers and pools are given.
    pub brokers: String,
    pub topic: String,
    pub group: String,
    pub partitions: i32,
    /// Every record that [`send`](Self::send) has written.
    pub sent: Vec<Sent>,
}

impl<'a> Stage<'a> {
    pub fn new(name: &str, partitions: i32) -> Result<Self> {
        Self::on(shared(), name, partitions)
    }

    /// Workers and pools go through the proxy. The test's own questions do not.
    pub fn behind_proxy(name: &str, partitions: i32) -> Result<(Self, Proxy)> {
        let (mut stage, proxy) = (Self::on(local(), name, partitions)?, Proxy::start(local())?);
        stage.brokers = proxy.bootstrap();
        Ok((stage, proxy))
    }

    pub fn on(cluster: &'a Cluster, name: &str, partitions: i32) -> Result<Self> {
        Ok(Self {
            cluster,
            admin: cluster.admin(),
            brokers: cluster.bootstrap().into(),
            topic: cluster.admin().topic(name, partitions)?,
            group: unique(name),
            partitions,
            sent: Vec::new(),
        })
    }

    pub fn send(&mut self, messages: impl IntoIterator<Item = Message>) -> Result<Vec<Sent>> {
        let sent = self.cluster.writer()?.send(&self.topic, messages)?;
        self.sent.extend_from_slice(&sent);
        Ok(sent)
    }

    /// Writes one quick record to each partition.
    pub fn send_to_each(&mut self) -> Result<Vec<Sent>> {
        self.send((0..self.partitions).map(|partition| job(0).partition(partition)))
    }

    /// Deletes the topic and creates it again, empty.
    pub fn recreate(&mut self, settings: &[(&str, &str)]) -> Result<()> {
        self.admin.delete_topic(&self.topic)?;
        self.sent.clear();
        (self.admin).create_topic(&self.topic, self.partitions, settings)
    }

    /// The worker's command line. `flags` are separated by spaces.
    pub fn command(&self, flags: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_worker"));
        command.args(["--brokers", &self.brokers, "--group", &self.group]);
        command.args(["--topic", &self.topic]);
        command.args(flags.split_whitespace());
        command
    }

    pub fn worker(&self, flags: &str) -> Result<Worker> {
        Worker::spawn(&mut self.command(flags))
    }

    /// Runs a worker until the group has caught up, and stops it.
    pub fn consume(&self, flags: &str) -> Result<Worker> {
        let mut worker = self.worker(flags)?;
        self.caught_up()?;
        worker.stop()?;
        Ok(worker)
    }

    pub fn kafka(&self) -> Kafka {
        Kafka::new(&self.brokers, &self.group)
    }

    pub fn caught_up(&self) -> Result<()> {
        self.admin.wait_until_caught_up(&self.group, &self.topic)
    }

    /// Waits until this many members share the topic, as evenly as they can.
    pub fn settled(&self, members: usize) -> Result<Group> {
        let partitions = self.partitions as usize;
        let mut group = None;
        wait_until("an even assignment", || {
            let seen = (self.admin).wait_until_settled(&self.group, members, partitions)?;
            let mut shares = group.insert(seen).members.iter();
            Ok(shares.all(|member| member.partitions.len() <= partitions.div_ceil(members)))
        })?;
        Ok(group.expect("a wait asks at least once"))
    }

    pub fn member_ids(&self) -> Result<Vec<String>> {
        let members = self.admin.group(&self.group)?.members;
        let mut ids: Vec<_> = members.into_iter().map(|member| member.id).collect();
        ids.sort();
        Ok(ids)
    }

    /// Partition 0's commit.
    pub fn commit(&self) -> Result<Option<Commit>> {
        Ok(self.admin.commits(&self.group, &self.topic)?.remove(0))
    }

    pub fn wait_for_commit(&self, offset: i64) -> Result<()> {
        wait_for("the commit", Some(offset), || {
            Ok(self.commit()?.map(|commit| commit.offset))
        })
    }

    /// Commits for partition 0, as another tool would.
    pub fn plant(&self, offset: i64, metadata: &str) -> Result<()> {
        let metadata = metadata.into();
        (self.admin).commit(&self.group, &self.topic, 0, &Commit { offset, metadata })
    }

    /// Judges what the workers did together against all that was sent.
    pub fn check<'w>(
        &self,
        workers: impl IntoIterator<Item = &'w Worker>,
        order: Order,
    ) -> Result<Findings> {
        let ledgers = workers.into_iter().map(Worker::ledger);
        Ok(Ledger::merge(ledgers.collect::<Result<Vec<_>>>()?).check(&self.sent, order))
    }
}

/// A record that takes the worker this many milliseconds.
pub fn job(ms: u64) -> Message {
    Message::new(format!(r#"{{"ms":{ms}}}"#))
}

/// A record that outlasts any test.
pub fn stuck() -> Message {
    job(3_600_000)
}

pub fn jobs(count: usize, ms: u64) -> impl Iterator<Item = Message> {
    std::iter::repeat_n(job(ms), count)
}

pub fn keyed(count: usize, keys: usize, ms: u64) -> impl Iterator<Item = Message> {
    (0..count).map(move |index| job(ms).key((index % keys).to_string()))
}

/// Waits for a worker to exit with 1, and requires each text in its error.
pub fn fails_with(worker: &mut Worker, texts: &[&str]) -> Result<()> {
    let status = worker.wait()?;
    ensure!(status.code() == Some(1), "the worker ended with {status}");
    let log = worker.log();
    let error = log.lines().find(|line| line.starts_with("error: "));
    for text in texts {
        let found = error.is_some_and(|error| error.contains(text));
        ensure!(found, "{text:?} is not in {error:?}");
    }
    Ok(())
}

/// A pool in this process, on a runtime of its own.
pub struct Running {
    pub control: Control,
    thread: Option<JoinHandle<Result<Report>>>,
}

impl Running {
    pub fn start(pool: Pool) -> Self {
        let control = pool.control();
        let run = move || Ok(runtime()?.block_on(pool.run())?);
        Self {
            control,
            thread: Some(thread::spawn(run)),
        }
    }

    pub fn stop(mut self) -> Result<Report> {
        self.control.shutdown();
        let thread = self.thread.take().expect("only stopping takes the thread");
        wait_until("the pool to stop", || Ok(thread.is_finished()))?;
        thread.join().map_err(|_| anyhow!("the pool panicked"))?
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.control.shutdown_now();
    }
}

fn runtime() -> Result<tokio::runtime::Runtime> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    Ok(builder.enable_all().build()?)
}
