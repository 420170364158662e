//! `kill -9` while one record is stuck, many are finished behind it, and more keep arriving.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use highmark_tests::{Place, Step};

use super::feed::{self, Feed, now};
use super::process::{self, Process, wait_for_finished};
use super::steady::first;
use super::{Stage, Trial};
use crate::data::{Quirk, Shape};
use crate::job::{Contestant, Setup};
use crate::metric::{OLDEST_REPEAT, Sample};

const RATE: u32 = 1_000;
/// From the backlog's end to the crash, at least: time for a few commits.
const LULL: Duration = Duration::from_secs(3);

pub struct Crash {
    /// How many records finish behind the stuck one.
    pub behind: u64,
}

impl Trial for Crash {
    fn length(&self, _: Contestant, _: &Setup) -> Duration {
        LULL + Duration::from_secs(7)
    }

    fn run(&self, stage: &Stage, contestant: Contestant, setup: &Setup) -> Result<Sample> {
        let shape = Shape {
            partitions: 1,
            ms: 10,
            ..Shape::default()
        };
        let backlog = Shape {
            quirk: Some(Quirk::Stuck),
            ..shape
        };
        let topics = stage.empty_topics(1, 1)?;
        let topic = &topics.names[0];
        stage.fill(topic, backlog, self.behind + 1)?;
        let mut sent = stage.healthy(topic, backlog, self.behind + 1);
        // With the same instance id, the successor need not wait for a session to time out.
        let setup = Setup {
            instance_id: Some("member".into()),
            live: true,
            ..setup.clone()
        };
        let job = stage.job(contestant, &setup, &topics.names);

        let (mut processes, began) = (vec![Process::with_ledger(&job)?], Instant::now());
        processes[0].wait_for_first_record()?;
        wait_for_finished(&processes, sent.len())?;
        let feed = Feed::start(stage, &topics.names, shape, RATE)?;
        // The crash falls anywhere between two commits.
        sleep(LULL + Duration::from_millis(fastrand::u64(..1_000)));
        let (usage, crashed) = (processes[0].usage()?, now());
        processes[0].kill()?;

        processes.push(Process::with_ledger(&job)?);
        processes[1].wait_for_first_record()?;
        // Records from after the crash come last, so their end shows that the replay is over.
        sleep(Duration::from_secs(1));
        sent.extend(feed::sent(&feed.stop()?));
        wait_for_finished(&processes, sent.len())?;
        let (usage, elapsed) = (usage.join(processes[1].usage()?), began.elapsed());
        processes[1].kill()?;

        let ledger = process::ledger(&processes)?;
        let mut findings = ledger.check(&sent, setup.order());
        let stuck = Place::new(topic, 0, 0);
        if !first(&processes[1].ledger()?, Step::Start).contains_key(&stuck) {
            findings.lost.push(stuck);
        }
        let ended = first(&ledger, Step::Ok);
        let oldest = findings
            .duplicates
            .iter()
            .map(|place| crashed.saturating_sub(ended[place]))
            .max();
        Ok(Sample::new(ended.len() as u64, elapsed, usage)
            .with(OLDEST_REPEAT, oldest.unwrap_or(0) as f64 / 1e3)
            .with_findings(&findings))
    }
}
