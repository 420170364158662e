//! Workers on a real three-node cluster, under steady input and faults that a seed chooses.
//!
//! One group for each protocol and mode reads the same topic, so that each meets every fault of the
//! cluster. A run is a series of rounds: the faults strike together and heal, and every group must then
//! catch up. The seed fixes the faults and their order, but not what they happen to interrupt.

mod commits;
mod crew;
mod evidence;
mod feed;
mod memory;
mod plan;

use std::fmt;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::{Cluster, Options, Scratch, Sent, wait_until};
use crew::Crew;
use feed::Feed;
use plan::{ClusterFault, Plan, Round};

/// The name under which [`Settings::program`] is started.
pub const WORKER: &str = "worker";

const TOPIC: &str = "input";
const NODES: i32 = 3;
const FIRST_PARTITIONS: i32 = 6;
const MOST_PARTITIONS: i32 = 24;
const SESSION: Duration = Duration::from_secs(6);

/// What to run.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Chooses the faults and the records.
    pub seed: u64,
    /// After this long, no further round begins.
    pub duration: Duration,
    /// Records a second.
    pub rate: u32,
    /// The workers of each group: at least two.
    pub workers: usize,
    /// The worker.
    pub program: PathBuf,
}

/// What a run went through with its promises kept.
#[derive(Debug, Default)]
pub struct Summary {
    elapsed: Duration,
    rounds: usize,
    groups: usize,
    records: usize,
    commits: usize,
    late_commits: usize,
    hand_overs: usize,
    forfeits: usize,
    repeats: usize,
    peak_kib: u64,
    /// Unknown after a run that is too short to show it.
    growth_kib: Option<u64>,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} rounds in {} s, {} records for each of {} groups, {} commits ({} stored late), \
             {} partitions handed over and {} forfeited, {} allowed repeats, peak RSS {} MiB",
            self.rounds,
            self.elapsed.as_secs(),
            self.records,
            self.groups,
            self.commits,
            self.late_commits,
            self.hand_overs,
            self.forfeits,
            self.repeats,
            self.peak_kib / 1024
        )?;
        match self.growth_kib {
            Some(growth) => write!(f, ", late growth {growth} KiB"),
            None => write!(f, ", too short to judge its growth"),
        }
    }
}

/// Runs, printing each round, and fails if a promise is broken. After a failure the logs and
/// the ledgers are kept in a temporary folder, which the error names.
pub fn run(settings: &Settings) -> Result<Summary> {
    let options = Options::new()
        .nodes(NODES as usize)
        .set("group.consumer.session.timeout.ms", &millis(SESSION))
        .set("broker.session.timeout.ms", &millis(SESSION))
        .set("broker.heartbeat.interval.ms", "500");
    let cluster = Cluster::start(options)?;
    (cluster.admin()).create_topic(TOPIC, FIRST_PARTITIONS, &[])?;
    let scratch = Scratch::new("chaos")?;
    let mut plan = Plan::new(settings.seed, settings.workers);
    let crews = (plan.groups().into_iter())
        .map(|group| Crew::start(group, settings, cluster.bootstrap(), &scratch));
    let mut storm = Storm {
        crews: crews.collect::<Result<_>>()?,
        cluster: &cluster,
        partitions: FIRST_PARTITIONS,
    };
    storm.run(settings, &mut plan, &scratch).map_err(|error| {
        error.context(match keep(scratch.path(), cluster.logs()) {
            Ok(folder) => format!("logs are in {}", folder.display()),
            Err(error) => format!("the logs could not be kept ({error})"),
        })
    })
}

struct Storm<'a> {
    cluster: &'a Cluster,
    crews: Vec<Crew<'a>>,
    partitions: i32,
}

impl Storm<'_> {
    fn run(&mut self, settings: &Settings, plan: &mut Plan, scratch: &Scratch) -> Result<Summary> {
        let feed = Feed::start(self.cluster.bootstrap(), settings.seed, settings.rate)?;
        self.recover().context("before any fault")?;
        let (began, mut rounds) = (Instant::now(), 0);
        while rounds == 0 || began.elapsed() < settings.duration {
            rounds += 1;
            let round = plan.round();
            let now = humantime::format_rfc3339_seconds(std::time::SystemTime::now());
            println!("{now} round {rounds}: {round}");
            (self.play(&round)).with_context(|| format!("in round {rounds}"))?;
        }
        let sent = feed.stop()?;
        self.recover().context("after the last record")?;
        self.crews.iter_mut().try_for_each(Crew::dismiss)?;
        let mut summary = Summary {
            elapsed: began.elapsed(),
            rounds,
            groups: self.crews.len(),
            records: sent.len(),
            ..Summary::default()
        };
        self.judge(&sent, scratch, &mut summary)?;
        Ok(summary)
    }

    fn play(&mut self, round: &Round) -> Result<()> {
        if round.grows && self.partitions < MOST_PARTITIONS {
            self.partitions += 1;
            (self.cluster.admin()).add_partitions(TOPIC, self.partitions)?;
        }
        let down = self.strike(round.cluster)?;
        sleep(round.lead);
        for (crew, &fault) in self.crews.iter_mut().zip(&round.workers) {
            crew.strike(fault)?;
        }
        sleep(round.hold);
        self.crews.iter_mut().try_for_each(Crew::heal)?;
        if let Some(node) = down {
            self.cluster.restart(&[node])?;
        }
        self.recover()?;
        self.crews.iter_mut().try_for_each(Crew::weigh)
    }

    /// Returns the node that it has taken down.
    fn strike(&mut self, fault: ClusterFault) -> Result<Option<i32>> {
        let (cluster, admin) = (self.cluster, self.cluster.admin());
        match fault {
            ClusterFault::KillCoordinator { group } => {
                let mut node = None;
                wait_until("the coordinator's id", || {
                    let group = admin.group(&self.crews[group].group.name);
                    node = group.ok().map(|group| group.coordinator);
                    Ok(node.is_some())
                })?;
                node.map(|node| cluster.kill(node).map(|()| node))
                    .transpose()
            }
            ClusterFault::Kill { node } => cluster.kill(node).map(|()| Some(node)),
            ClusterFault::Stop { node } => cluster.stop(node).map(|()| Some(node)),
            ClusterFault::Nothing => Ok(None),
        }
    }

    /// Waits until every group is whole again, and has committed all that the topic holds now.
    fn recover(&mut self) -> Result<()> {
        let admin = self.cluster.admin();
        let mut ends = Vec::new();
        wait_until("every partition to have a leader", || {
            self.cluster.check()?;
            ends = admin.log_ends(TOPIC).unwrap_or_default();
            Ok(ends.len() == self.partitions as usize)
        })?;
        (self.crews.iter_mut()).try_for_each(|crew| crew.recover(admin, &ends))
    }

    fn judge(&self, sent: &[Sent], scratch: &Scratch, summary: &mut Summary) -> Result<()> {
        let mut commits = commits::read(self.cluster)?;
        let faults = self.crews.iter().filter_map(|crew| {
            let name = &crew.group.name;
            let commits = commits.remove(name).unwrap_or_default();
            evidence::judge(crew, scratch, sent, &commits, summary)
                .and_then(|()| crew.memory.judge(summary))
                .map_err(|fault| format!("in group {name}: {fault:#}"))
                .err()
        });
        let faults = Vec::from_iter(faults);
        ensure!(faults.is_empty(), "{}", faults.join("; "));
        Ok(())
    }
}

fn millis(duration: Duration) -> String {
    duration.as_millis().to_string()
}

fn keep(workers: &Path, mut files: Vec<PathBuf>) -> Result<PathBuf> {
    let folder = tempfile::Builder::new().prefix("chaos-").tempdir()?;
    for file in workers.read_dir()? {
        files.push(file?.path());
    }
    for file in files {
        let name = file.file_name().context("a file has no name")?;
        std::fs::copy(&file, folder.path().join(name))?;
    }
    Ok(folder.keep())
}
