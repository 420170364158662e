//! One member whose partitions are empty: its CPU time, requests and connections.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use highmark_tests::{Cluster, Options};

use super::process::Process;
use super::{Stage, Trial};
use crate::job::{Contestant, Job, Setup};
use crate::metric::{CONNECTIONS, IDLE_CPU, REQUEST_RATE, Sample};
use crate::traffic::count_requests;

/// The member is still resolving its start offsets when its group becomes stable.
const WARM_UP: Duration = Duration::from_secs(5);
/// Approximate, on two idle cores.
const NODE_START_TIME: Duration = Duration::from_secs(5);

pub struct Idle {
    pub partitions: u32,
    /// With more than one, each round starts a cluster of its own.
    pub broker_count: u32,
    pub length: Duration,
}

impl Idle {
    fn measure(&self, cluster: &Cluster, job: &Job) -> Result<Sample> {
        let mut process = Process::start(job)?;
        (cluster.admin()).wait_until_settled(&job.group, 1, self.partitions as usize)?;
        sleep(WARM_UP);
        let (before, start) = (process.usage()?, Instant::now());
        let requests = count_requests(process.id(), self.length)?;
        let (after, elapsed) = (process.usage()?, start.elapsed());
        Ok(Sample::new(0, elapsed, after)
            .with(IDLE_CPU, (after.cpu - before.cpu).div_duration_f64(elapsed))
            .with(REQUEST_RATE, requests.count as f64 / elapsed.as_secs_f64())
            .with(CONNECTIONS, requests.connection_count as f64))
    }
}

impl Trial for Idle {
    fn length(&self, _: Contestant, _: &Setup) -> Duration {
        let start_time = match self.broker_count {
            1 => Duration::ZERO,
            count => NODE_START_TIME * count,
        };
        start_time + WARM_UP + self.length
    }

    fn run(&self, stage: &Stage, contestant: Contestant, setup: &Setup) -> Result<Sample> {
        if self.broker_count == 1 {
            let topics = stage.empty_topics(1, self.partitions)?;
            return self.measure(&stage.cluster, &stage.job(contestant, setup, &topics.names));
        }
        // Replicas would cost only the brokers.
        let options = Options::new()
            .nodes(self.broker_count as usize)
            .set("default.replication.factor", "1")
            .set("min.insync.replicas", "1");
        let cluster = Cluster::start(options)?;
        let topic = (cluster.admin()).topic("bench-idle", self.partitions.try_into()?)?;
        let job = Job {
            brokers: cluster.bootstrap().into(),
            ..stage.job(contestant, setup, &[topic])
        };
        self.measure(&cluster, &job)
    }
}
