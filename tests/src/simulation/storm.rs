//! One run: traffic and faults, then a calm in which the members must catch up and stop cleanly.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use highmark::testing::faults::{CommitFault, Faults};
use highmark::testing::{Cluster, Member, Message};
use highmark::{Breaker, Error, Overrun, Scope};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::handler::{Actor, POISONS, SOUND, Script};
use super::plan::{DLQ, Fault, GROUP, Plan, TOPICS, pick};
use super::recorder::Recorder;
use crate::history::{Deed, History, Partition};

const SEATS: usize = 4;
/// How long the members get to catch up once the faults have stopped.
const RECOVERY: Duration = Duration::from_secs(3_600);
/// When bad records that wait for a success or for their retry budget are repaired.
const REPAIR_DELAY: Duration = Duration::from_secs(40);
/// What shutdown may take beyond its drain deadline.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(4);

struct Storm<'a> {
    plan: &'a Plan,
    rng: Rng,
    cluster: Cluster,
    faults: Faults,
    recorder: Recorder,
    script: Arc<Mutex<Script>>,
    partitions: Vec<Partition>,
    padding: Vec<u8>,
    seats: [Option<Member>; SEATS],
    /// Members that are shutting down, with their seats.
    leaving: Vec<(usize, JoinHandle<Result<()>>)>,
    /// How many pools have been built.
    built: usize,
}

pub(super) async fn run(plan: &Plan) -> (History, Result<()>) {
    let mut storm = Storm::new(plan);
    let outcome = storm.run().await;
    let history = storm.recorder.notes().history.clone();
    (history, outcome)
}

impl<'a> Storm<'a> {
    fn new(plan: &'a Plan) -> Self {
        let (cluster, mut rng) = (Cluster::new(), plan.rng.clone());
        let mut partitions = Vec::new();
        cluster.create_topic(DLQ, 1);
        for (topic, &count) in TOPICS.into_iter().zip(&plan.partitions) {
            cluster.create_topic(topic, count);
            partitions.extend((0..count).map(|partition| (topic.into(), partition)));
        }
        let faults = cluster.faults();
        faults.fetch_size(plan.fetch_size);
        plan.metadata_limit
            .inspect(|&limit| faults.metadata_limit(limit));
        let script = Script {
            rng: rng.fork(),
            behaviour: plan.behaviour,
            calm: false,
            is_repaired: false,
            calls: 0,
        };
        Self {
            plan,
            rng,
            recorder: Recorder::new(&cluster, plan.drain_deadline),
            cluster,
            faults,
            script: Arc::new(Mutex::new(script)),
            partitions,
            padding: vec![0; plan.record_size],
            seats: Default::default(),
            leaving: Vec::new(),
            built: 0,
        }
    }

    async fn run(&mut self) -> Result<()> {
        let backlog = pick(&mut self.rng, &[0, 150]);
        self.send(backlog);
        (0..self.plan.members).try_for_each(|seat| self.join(seat))?;
        for _ in 0..self.plan.steps {
            let burst = self.rng.usize(..10);
            self.send(burst);
            self.pause().await?;
            if let Some(&fault) = self.rng.choice(&self.plan.faults) {
                self.strike(fault)?;
            }
            self.pause().await?;
        }
        self.calm()?;
        self.recover().await?;
        (0..SEATS).for_each(|seat| self.leave(seat));
        for (_, leaving) in self.leaving.drain(..) {
            leaving.await??;
        }
        let evicted = self.recorder.notes().wrongly_evicted.clone();
        ensure!(
            evicted.is_empty(),
            "members {evicted:?} got themselves evicted"
        );
        self.check_dead_letter_attempts()
    }

    /// A retryable failure makes no dead letter before the record has had its attempts.
    fn check_dead_letter_attempts(&self) -> Result<()> {
        let min_attempts = self.plan.attempts.unwrap_or(5);
        for letter in self.cluster.records(DLQ) {
            let get_header = |name| str::from_utf8(letter.header(name).unwrap_or_default());
            let attempts: u32 = get_header("highmark.attempts")?.parse()?;
            let error = get_header("highmark.error")?;
            let is_permanent = error == "refused" || error.contains("cannot be decoded");
            ensure!(
                is_permanent || attempts >= min_attempts,
                "{letter:?} became a dead letter after {attempts} of {min_attempts} attempts: {error}"
            );
        }
        Ok(())
    }

    fn send(&mut self, records: usize) {
        for _ in 0..records {
            let rng = &mut self.rng;
            let poisoned = rng.u32(..1_000) < self.plan.behaviour.poison;
            let value = if poisoned { pick(rng, &POISONS) } else { SOUND };
            let mut message = Message::new(value);
            message = message.header("padding", &self.padding);
            if rng.u32(..10) > 0 {
                message = message.key(rng.u32(..self.plan.keys).to_string());
            }
            let partition = &self.partitions[rng.usize(..self.partitions.len())];
            let mut notes = self.recorder.notes();
            let place = notes.send(partition, message);
            if self.plan.batching.is_some() && POISONS[1..].contains(&value) {
                notes.history.rejected_in_batch.insert(place);
            }
        }
    }

    /// Lets time pass, often none at all, and then looks at the members.
    async fn pause(&mut self) -> Result<()> {
        match self.rng.u32(..5) {
            0 => {}
            1 => tokio::task::yield_now().await,
            _ => sleep(Duration::from_millis(self.rng.u64(1..=self.plan.pace))).await,
        }
        self.inspect().await
    }

    async fn inspect(&mut self) -> Result<()> {
        for seat in &mut self.seats {
            if let Some(member) = seat.take_if(|member| member.has_stopped()) {
                let id = member.id();
                match member.stopped().await {
                    Err(Error::Overrun { .. }) if self.plan.overrun == Overrun::Leave => {}
                    result => bail!("member {id} stopped by itself with {result:?}"),
                }
            } else if let Some(member) = seat {
                let buffered = member.status().buffered_records;
                self.recorder.write(member.id(), Deed::Buffered(buffered));
            }
        }
        Ok(())
    }

    fn join(&mut self, seat: usize) -> Result<()> {
        let mut leaving = self.leaving.iter();
        let is_leaving = leaving.any(|(from, task)| *from == seat && !task.is_finished());
        if self.seats[seat].is_none() && !(is_leaving && self.plan.is_static) {
            let actor = Actor {
                member: self.built,
                script: self.script.clone(),
                recorder: self.recorder.clone(),
            };
            let builder = self.plan.pool(self.cluster.kafka(GROUP), seat, &actor);
            self.seats[seat] = Some(self.cluster.start(builder.build()?));
            self.built += 1;
        }
        Ok(())
    }

    fn leave(&mut self, seat: usize) {
        let Some(member) = self.seats[seat].take() else {
            return;
        };
        let id = member.id();
        self.recorder.notes().stopping(id);
        member.control().shutdown();
        let (start, limit) = (Instant::now(), self.plan.drain_deadline + SHUTDOWN_GRACE);
        let leaving = tokio::spawn(async move {
            let result = member.stopped().await;
            let took = start.elapsed();
            ensure!(took <= limit, "member {id} took {took:?} to shut down");
            match result {
                Ok(_) | Err(Error::Overrun { .. } | Error::Client(_)) => Ok(()),
                Err(error) => Err(error).context(format!("member {id} failed")),
            }
        });
        self.leaving.push((seat, leaving));
    }

    fn strike(&mut self, fault: Fault) -> Result<()> {
        let seat = self.rng.usize(..SEATS);
        let home = self.partitions[self.rng.usize(..self.partitions.len())].clone();
        let (faults, rng) = (&self.faults, &mut self.rng);
        match fault {
            Fault::Join => self.join(seat)?,
            Fault::Leave | Fault::LeaveInHaste | Fault::Crash | Fault::ClientFailure
                if self.seats[seat].is_none() =>
            {
                self.join(seat)?
            }
            Fault::Leave => self.leave(seat),
            Fault::Rebalance => self.cluster.group(GROUP).rebalance(),
            Fault::Revoke => faults.revoke(GROUP, &home.0, home.1),
            Fault::NewPartition => {
                let siblings = self.partitions.iter().filter(|it| it.0 == home.0).count();
                self.cluster.add_partitions(&home.0, 1);
                self.partitions.push((home.0, siblings as i32));
            }
            Fault::FailedCommits => {
                let kinds = [
                    CommitFault::Retry,
                    CommitFault::Refused,
                    CommitFault::AnswerLost,
                ];
                faults.fail_commits(rng.usize(..6), pick(rng, &kinds));
            }
            Fault::HeldCommits => {
                let held = rng.bool();
                self.recorder.notes().hold_commits(held);
                faults.hold_commits(held);
            }
            Fault::ReorderedCommits => {
                let stall = Duration::from_millis(pick(rng, &[1_000, 2_500]));
                faults.stall_commit(stall, Duration::from_millis(pick(rng, &[100, 900, 5_000])));
            }
            Fault::Latency => faults.latency(Duration::from_millis(pick(rng, &[0, 1, 15, 300]))),
            Fault::FailedLetters => faults.fail_writes(DLQ, rng.bool()),
            Fault::SlowLetters => {
                faults.delay_writes(DLQ, Duration::from_millis(pick(rng, &[0, 30, 3_000])));
            }
            Fault::Gap => faults.gap(&home.0, home.1, pick(rng, &[1, 5, 1 << 33])),
            Fault::FailedFetches => faults.fail_fetches(&home.0, home.1, rng.usize(..4)),
            Fault::Repeat | Fault::Compaction | Fault::Retention | Fault::Truncation => {
                self.strike_log(fault, &home);
            }
            _ => self.strike_member(fault, seat, &home)?,
        }
        Ok(())
    }

    fn strike_log(&mut self, fault: Fault, home: &Partition) {
        let mut notes = self.recorder.notes();
        let offsets = notes.logs.get(home).map(|log| log.keys().copied());
        let Some(offset) = offsets.and_then(|offsets| self.rng.choice(offsets)) else {
            return;
        };
        let (topic, partition) = (&*home.0, home.1);
        match fault {
            Fault::Compaction => {
                notes.remove(home, |other| other == offset);
                self.faults.compact(topic, partition, offset);
            }
            Fault::Retention => {
                notes.remove(home, |other| other < offset);
                self.faults.delete_below(topic, partition, offset);
            }
            // Just after one truncation a member knows no leader epoch, and could not see a second.
            Fault::Truncation if notes.history.truncated.insert(home.clone()) => {
                notes.remove(home, |other| other >= offset);
                self.faults.truncate(topic, partition, offset);
            }
            _ => self.faults.repeat(topic, partition, offset),
        }
    }

    fn strike_member(&mut self, fault: Fault, seat: usize, home: &Partition) -> Result<()> {
        let Some(member) = &self.seats[seat] else {
            return Ok(());
        };
        let (id, control) = (member.id(), member.control().clone());
        match fault {
            Fault::LeaveInHaste => {
                self.leave(seat);
                self.recorder.notes().hinder(id);
                control.shutdown_now();
            }
            Fault::Crash => {
                self.recorder.notes().may_evict(id, true);
                self.seats[seat].take().into_iter().for_each(Member::crash);
            }
            Fault::ClientFailure => {
                self.recorder.notes().may_evict(id, true);
                self.faults.fail_client(id);
                self.leave(seat);
            }
            Fault::Loss => {
                self.recorder.notes().may_evict(id, true);
                member.lose_partitions();
                self.recorder.notes().may_evict(id, false);
            }
            Fault::Cut => {
                let cut = self.rng.bool();
                self.recorder.notes().cut(id, cut);
                self.faults.cut(id, cut);
            }
            Fault::Resize => control.set_concurrency(self.rng.usize(1..=self.plan.concurrency))?,
            _ => {
                let scopes = [
                    Scope::Pool,
                    Scope::from(&*home.0),
                    Scope::from((&*home.0, home.1)),
                ];
                let scope = scopes[self.rng.usize(..3)].clone();
                match self.rng.bool() {
                    true => control.pause(scope)?,
                    false => control.resume(scope)?,
                }
            }
        }
        Ok(())
    }

    fn calm(&mut self) -> Result<()> {
        self.script.lock().calm = true;
        self.recorder.notes().hold_commits(false);
        self.faults.hold_commits(false);
        self.faults.fail_commits(0, CommitFault::Retry);
        self.faults.fail_writes(DLQ, false);
        self.faults.delay_writes(DLQ, Duration::ZERO);
        for member in self.seats.iter().flatten() {
            self.recorder.notes().cut(member.id(), false);
            self.faults.cut(member.id(), false);
            member.control().resume(Scope::Pool)?;
            for (topic, partition) in &self.partitions {
                member.control().resume(&**topic)?;
                member.control().resume((&**topic, *partition))?;
            }
        }
        Ok(())
    }

    /// Waits until every commit is at its log's end and every member is empty.
    async fn recover(&mut self) -> Result<()> {
        let start = Instant::now();
        loop {
            self.inspect().await?;
            if self.seats.iter().all(Option::is_none) {
                self.join(0)?;
            }
            sleep(Duration::from_millis(250)).await;
            // With explicit attempts and no breaker, every bad record must end by itself.
            let needs_repair = self.plan.attempts.is_none() || self.plan.breaker != Breaker::off();
            self.script.lock().is_repaired = needs_repair && start.elapsed() > REPAIR_DELAY;
            for member in self.seats.iter().flatten() {
                if member.status().topics.iter().any(|topic| topic.flooded) {
                    member.control().resume(Scope::Pool)?;
                }
            }
            let members = self.seats.iter().flatten();
            let behind = members.filter_map(|member| {
                let status = member.status();
                let left = (
                    status.running,
                    status.buffered_records,
                    status.buffered_bytes,
                );
                let busy = (left != (0, 0, 0)).then(|| "it is not empty".into());
                let why = member.behind().or(busy)?;
                Some(format!("member {}: {why}: {status:?}", member.id()))
            });
            let behind: Vec<_> = behind.collect();
            if behind.is_empty() && self.seats.iter().any(Option::is_some) {
                return Ok(());
            }
            ensure!(
                start.elapsed() < RECOVERY,
                "no progress after the faults: {behind:#?}"
            );
        }
    }
}
