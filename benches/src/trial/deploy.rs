//! A rolling restart under a steady input.
//!
//! Each member in turn gets SIGTERM. A static member's successor starts as soon as it has exited, a
//! dynamic one's when the others have taken over. The next turn comes once the successor has started
//! a record, the group has settled and a second has passed.

use std::collections::HashMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use highmark_tests::Step;

use super::feed::{self, Feed, Receipt, now};
use super::gaps::{Gaps, Run};
use super::process::{self, Process, wait_for_finished};
use super::steady::{WARM_UP, first};
use super::{Stage, Trial};
use crate::data::Shape;
use crate::job::{Contestant, Setup};
use crate::metric::{MOVED_GAP, RETAINED_GAP, Sample};
use crate::usage::Usage;

const TOPICS: u32 = 4;
const PARTITIONS_PER_MEMBER: u32 = 8;
/// Records each second in each partition, so that each has about one running at any time.
const PARTITION_RATE: u32 = 10;
const DWELL: Duration = Duration::from_secs(1);

pub struct Deploy {
    pub members: usize,
    pub static_members: bool,
}

impl Deploy {
    pub const HANDLER_MS: u32 = 100;
}

impl Trial for Deploy {
    fn length(&self, _: Contestant, _: &Setup) -> Duration {
        WARM_UP + Duration::from_millis(2_500) * self.members as u32
    }

    fn run(&self, stage: &Stage, contestant: Contestant, setup: &Setup) -> Result<Sample> {
        let partitions = self.members as u32 * PARTITIONS_PER_MEMBER;
        let topics = stage.empty_topics(TOPICS, partitions / TOPICS)?;
        let job = stage.job(
            contestant,
            &Setup {
                live: true,
                ..setup.clone()
            },
            &topics.names,
        );
        let launch = |member: usize| {
            let mut job = job.clone();
            job.setup.instance_id = self.static_members.then(|| format!("member-{member}"));
            Process::with_ledger(&job)
        };
        let settle = |members| {
            stage
                .admin()
                .wait_until_settled(&job.group, members, partitions as usize)
        };

        let mut processes = (0..self.members).map(launch).collect::<Result<Vec<_>>>()?;
        settle(self.members)?;
        let shape = Shape {
            partitions,
            ms: Self::HANDLER_MS,
            ..Shape::default()
        };
        let (feed, fed) = (
            Feed::start(stage, &topics.names, shape, partitions * PARTITION_RATE)?,
            Instant::now(),
        );
        processes
            .iter_mut()
            .try_for_each(Process::wait_for_first_record)?;
        sleep(WARM_UP);

        let (since, mut usage) = (now(), Usage::default());
        for member in 0..self.members {
            usage = usage.join(processes[member].stop()?.usage);
            if !self.static_members {
                // A successor that came within a heartbeat would take the partitions over directly,
                // and nothing would be revoked. Real ones take longer to start.
                settle(self.members - 1)?;
            }
            let mut successor = launch(member)?;
            successor.wait_for_first_record()?;
            processes.push(successor);
            settle(self.members)?;
            sleep(DWELL);
        }
        let (elapsed, receipts) = (fed.elapsed(), feed.stop()?);
        wait_for_finished(&processes, receipts.len())?;
        for process in &mut processes[self.members..] {
            usage = usage.join(process.usage()?);
            process.kill()?;
        }

        let gaps = gaps(&processes, &receipts, since)?;
        let (retained, moved) = (gaps.retained as f64 / 1e3, gaps.moved as f64 / 1e3);
        let ledger = process::ledger(&processes)?;
        Ok(Sample::new(ledger.finished().len() as u64, elapsed, usage)
            .with(RETAINED_GAP, retained)
            .with(MOVED_GAP, moved)
            .with_findings(&ledger.check(&feed::sent(&receipts), setup.order())))
    }
}

fn gaps(processes: &[Process], receipts: &[Receipt], since: u64) -> Result<Gaps> {
    let ledgers = processes
        .iter()
        .map(Process::ledger)
        .collect::<Result<Vec<_>>>()?;
    // The start, the end and the process of each record's first success.
    let mut runs = HashMap::new();
    for (process, ledger) in ledgers.iter().enumerate() {
        let starts = first(ledger, Step::Start);
        for (place, ended) in first(ledger, Step::Ok) {
            let run = (starts[place], ended, process);
            let earliest = runs.entry(place).or_insert(run);
            *earliest = run.min(*earliest);
        }
    }
    let run = |receipt: &Receipt| {
        let &(started, ended, process) = runs.get(&receipt.sent.place)?;
        Some(Run {
            key: receipt.key,
            produced: receipt.acknowledged,
            started,
            ended,
            process,
        })
    };
    let mut gaps = Gaps::default();
    for partition in receipts.chunk_by(|a, b| {
        let (a, b) = (&a.sent.place, &b.sent.place);
        (&a.topic, a.partition) == (&b.topic, b.partition)
    }) {
        gaps.add_partition(&partition.iter().filter_map(run).collect::<Vec<_>>(), since);
    }
    Ok(gaps)
}
