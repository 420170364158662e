//! What is finished above the commit is skipped after a restart, unless the log is no longer the same.

use std::fs;
use std::path::Path;

use anyhow::Result;
use highmark_tests::{Cluster, Commit, Options, Order, Proxy, Step, Worker, Writer, wait_for};

use crate::stage::{Stage, jobs, stuck};

const FLAGS: &str = "--mode shared --drain-deadline 100ms -X session.timeout.ms=6000";

/// Leaves a commit at `offset` whose checkpoint has every later record, up to `end`, as finished.
pub fn behind_stuck_record(offset: usize, end: usize) -> Result<(Stage<'static>, Commit)> {
    let mut stage = Stage::new("stuck", 1)?;
    stage.send(
        jobs(offset, 0)
            .chain([stuck()])
            .chain(jobs(end - offset - 1, 0)),
    )?;
    let commit = finish_all_but_one(&stage)?;
    Ok((stage, commit))
}

fn finish_all_but_one(stage: &Stage) -> Result<Commit> {
    let mut worker = stage.worker(FLAGS)?;
    worker.wait_for_finished(stage.sent.len() - 1)?;
    worker.stop()?;
    let commit = stage.commit()?.expect("a shutdown commits");
    assert!(commit.lists_finished());
    Ok(commit)
}

fn started(worker: &Worker) -> Result<Vec<i64>> {
    let mut offsets = worker.ledger()?.offsets(Step::Start);
    offsets.sort();
    Ok(offsets)
}

#[test]
fn after_kill_9_only_the_stuck_record_runs_again() -> Result<()> {
    // A group that has shut down shows what the complete checkpoint looks like.
    let (mut stage, complete) = behind_stuck_record(5, 20_000)?;
    stage.group = highmark_tests::unique("crash");
    let mut first = stage.worker(FLAGS)?;
    wait_for("the checkpoint", Some(complete), || stage.commit())?;
    first.kill()?;

    stage.send(jobs(1, 0))?;
    let mut second = stage.worker(FLAGS)?;
    second.wait_for_finished(1)?;
    second.stop()?;
    assert_eq!(started(&second)?, [5, 20_000]);
    Ok(())
}

#[test]
fn records_that_replace_truncated_ones_are_handled_whatever_was_committed() -> Result<()> {
    let cluster = Cluster::start(Options::new())?;
    a_mirrored_commit_holds_and_its_checkpoint_does_not(&cluster)?;
    // Whether a member runs throughout, and how long the log grows again after the cut at 90.
    let cases = [(false, 95), (false, 130), (true, 95), (true, 130)];
    let mut stages = Vec::new();
    // Kafka 2.1 cannot report a truncation in a fetch response.
    let old_broker = Proxy::start(&cluster)?;
    old_broker.imitate_kafka_2_1();
    let addresses = [cluster.bootstrap().to_owned(), old_broker.bootstrap()];
    for (brokers, (running, end)) in addresses.iter().flat_map(|it| cases.map(|case| (it, case))) {
        let mut stage = Stage::on(&cluster, "truncated", 1)?;
        stage.brokers = brokers.clone();
        let folder = cluster.data(1)?.join(format!("{}-0", stage.topic));
        let segment = folder.join("00000000000000000000.log");
        stage.send(jobs(90, 0))?;
        let kept = fs::metadata(&segment)?.len();
        stage.send(jobs(10, 0).chain([stuck()]).chain(jobs(10, 0)))?;
        assert_eq!(finish_all_but_one(&stage)?.offset, 100);
        let mut worker = running.then(|| stage.worker("--mode shared")).transpose()?;
        if let Some(worker) = &mut worker {
            worker.wait_until("the stuck record", |w| Ok(started(w)? == [100]))?;
        }
        stages.push((stage, end, segment, kept, worker));
    }

    cluster.stop(1)?;
    for (_, _, segment, kept, _) in &stages {
        truncate(segment, *kept)?;
    }
    cluster.restart(&[1])?;

    for (mut stage, end, _, _, worker) in stages {
        stage.sent.clear();
        assert_eq!(stage.send(jobs(end - 90, 0))?[0].place.offset, 90);
        let worker = worker.map_or_else(|| stage.worker(FLAGS), Ok)?;
        stage.caught_up()?;
        let mut finished = worker.ledger()?;
        finished.events.retain(|event| event.step == Step::Ok);
        finished.check(&stage.sent, Order::Any).exactly_once()?;
    }
    Ok(())
}

/// Part of another test, since a second cluster is dear.
fn a_mirrored_commit_holds_and_its_checkpoint_does_not(other: &Cluster) -> Result<()> {
    let (original, commit) = behind_stuck_record(4, 20)?;
    let mut mirror = Stage::on(other, "mirror", 1)?;
    mirror.topic = original.topic;
    mirror.admin.create_topic(&mirror.topic, 1, &[])?;
    mirror.send(jobs(20, 0))?;
    mirror.plant(commit.offset, &commit.metadata)?;
    let worker = mirror.consume(FLAGS)?;
    assert_eq!(started(&worker)?, Vec::from_iter(4..20));
    assert!(worker.log().contains("written on another cluster"));
    Ok(())
}

#[test]
fn a_later_leaders_transaction_marker_neither_fakes_a_truncation_nor_hides_one() -> Result<()> {
    let cluster = Cluster::start(Options::new())?;
    let mut whole = Stage::on(&cluster, "whole", 1)?;
    let mut cut = Stage::on(&cluster, "cut", 1)?;
    whole.send(jobs(5, 0))?;
    cut.send(jobs(5, 0))?;
    let folder = cluster.data(1)?.join(format!("{}-0", cut.topic));
    let segment = folder.join("00000000000000000000.log");
    let kept = fs::metadata(&segment)?.len();
    cut.send(jobs(5, 0))?;
    cut.consume(FLAGS)?;

    cluster.stop(1)?;
    truncate(&segment, kept)?;
    cluster.restart(&[1])?;
    let mut writer = Writer::transactional(&cut.brokers)?;

    // The log grows back to the commit, and only a marker lies beyond it.
    writer.commit(&cut.topic, jobs(5, 0))?;
    wait_for("the marker", vec![11], || cut.admin.log_ends(&cut.topic))?;
    assert_eq!(started(&cut.consume(FLAGS)?)?, Vec::from_iter(5..10));

    writer.abort(&whole.topic, jobs(1, 0))?;
    wait_for("the marker", vec![7], || whole.admin.log_ends(&whole.topic))?;
    whole.consume(FLAGS)?;
    whole.send(jobs(1, 0))?;
    let worker = whole.consume(FLAGS)?;
    assert_eq!(started(&worker)?, [7]);
    assert!(!worker.log().contains("truncated"), "{}", worker.log());
    Ok(())
}

/// Cuts a stopped broker's segment to `len` bytes.
fn truncate(segment: &Path, len: u64) -> Result<()> {
    fs::File::options()
        .write(true)
        .open(segment)?
        .set_len(len)?;
    fs::remove_file(segment.with_extension("index"))?;
    fs::remove_file(segment.with_extension("timeindex"))?;
    Ok(())
}
