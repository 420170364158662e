//! Members come and go under every protocol, and nothing is lost, repeated or out of order.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use highmark_tests::{Order, Scratch, Step, Worker, filter_protocols, wait_until};

use crate::stage::{COOPERATIVE, KIP_848, RANGE, ROUND_ROBIN, Stage, job, jobs, keyed, stuck};

#[test]
fn a_cooperative_rolling_restart_repeats_nothing() -> Result<()> {
    rolling_restart(|_| COOPERATIVE.into())
}

#[test]
fn a_kip_848_rolling_restart_repeats_nothing() -> Result<()> {
    rolling_restart(|_| KIP_848.into())
}

#[test]
fn a_range_rolling_restart_repeats_nothing() -> Result<()> {
    rolling_restart(|_| RANGE.into())
}

#[test]
fn a_round_robin_rolling_restart_repeats_nothing() -> Result<()> {
    rolling_restart(|_| ROUND_ROBIN.into())
}

#[test]
fn a_static_rolling_restart_repeats_nothing() -> Result<()> {
    rolling_restart(|seat| format!("-X group.instance.id=seat-{seat}"))
}

/// Restarts three members in turn under steady input. They commit every 10 ms, so commits meet every
/// phase of a rebalance, and run on a current-thread runtime, on one worker thread and on two.
fn rolling_restart(protocol: impl Fn(usize) -> String) -> Result<()> {
    let mut stage = Stage::new("rolling", 6)?;
    let start = |seat: usize| {
        let flags = "--mode key --commit-interval 10ms";
        stage.worker(&format!("{flags} --threads {seat} {}", protocol(seat)))
    };
    let busy = |worker: &mut Worker| worker.wait_for_finished(10);
    let done = AtomicBool::new(false);
    let (sent, workers) = thread::scope(|scope| {
        let input = scope.spawn(|| {
            let (mut writer, mut sent) = (stage.cluster.writer()?, Vec::new());
            while !done.load(Ordering::Relaxed) {
                sent.extend(writer.send(&stage.topic, keyed(40, 40, 60))?);
                thread::sleep(Duration::from_millis(100));
            }
            anyhow::Ok(sent)
        });
        let workers = (|| {
            let mut workers = (0..3).map(start).collect::<Result<Vec<_>>>()?;
            stage.settled(3)?;
            for seat in 0..3 {
                busy(&mut workers[seat])?;
                workers[seat].stop()?;
                workers.push(start(seat)?);
                busy(&mut workers[3 + seat])?;
                stage.settled(3)?;
            }
            anyhow::Ok(workers)
        })();
        done.store(true, Ordering::Relaxed);
        (input.join().expect("the input panicked"), workers)
    });
    let workers = workers?;
    stage.sent = sent?;
    stage.caught_up()?;
    stage.check(&workers, Order::Key)?.exactly_once()
}

#[test]
fn the_partitions_that_stay_go_on_while_one_drains() -> Result<()> {
    for protocol in filter_protocols([COOPERATIVE, KIP_848]) {
        let mut stage = Stage::new("draining", 2)?;
        let flags = format!("{protocol} --mode shared --drain-deadline 200s");
        let mut old = stage.worker(&flags)?;
        stage.send((0..2).map(|partition| stuck().partition(partition)))?;
        old.wait_until("two starts", |old| Ok(old.ledger()?.events.len() == 2))?;
        let new = stage.worker(&flags)?;
        // The drain never ends. Once it has begun, one partition falls behind and the other must not.
        let mut writer = stage.cluster.writer()?;
        wait_until("one partition to run ten records ahead", || {
            writer.send(
                &stage.topic,
                (0..2).map(|partition| job(0).partition(partition)),
            )?;
            let ledger = old.ledger()?;
            let count = |p| {
                ledger
                    .steps(Step::Ok)
                    .filter(|e| e.place.partition == p)
                    .count()
            };
            Ok(count(0).abs_diff(count(1)) >= 10)
        })?;
        assert_eq!(new.ledger()?.events, []);
    }
    Ok(())
}

#[test]
fn a_crashed_members_partitions_move_on_with_nothing_lost() -> Result<()> {
    let mut stage = Stage::new("crash", 4)?;
    let flags = "--mode key -X session.timeout.ms=3000";
    let (mut doomed, survivor) = (stage.worker(flags)?, stage.worker(flags)?);
    stage.settled(2)?;
    stage.send(keyed(2_000, 100, 100))?;
    doomed.wait_for_finished(100)?;
    doomed.kill()?;
    stage.caught_up()?;
    stage
        .check([&doomed, &survivor], Order::Key)?
        .at_least_once()
}

#[test]
fn members_without_a_partition_wait_their_turn() -> Result<()> {
    for protocol in filter_protocols([COOPERATIVE, KIP_848]) {
        let mut stage = Stage::new("spare", 1)?;
        let flags = |seat| format!("{protocol} -X client.id={seat} -X statistics.interval.ms=10");
        let workers = (0..3).map(|seat| stage.worker(&flags(seat)));
        let mut workers = workers.collect::<Result<Vec<_>>>()?;
        for members in [3, 2, 1] {
            let group = stage.settled(members)?;
            stage.send_to_each()?;
            stage.caught_up()?;
            let owner = group.members.iter().find(|m| !m.partitions.is_empty());
            let seat: usize = owner.expect("the group is settled").client_id.parse()?;
            workers[seat].stop()?;
        }
        stage.check(&workers, Order::Partition)?.exactly_once()?;
    }
    Ok(())
}

#[test]
fn a_partition_that_was_held_back_when_it_left_flows_when_it_returns() -> Result<()> {
    let mut stage = Stage::new("returning", 2)?;
    stage.send((0..1_000).map(|index| job(10).partition(index % 2)))?;
    let flags = format!("{RANGE} --buffer 16 1048576");
    let mut staying = stage.worker(&flags)?;
    staying.wait_for_finished(20)?;
    let mut visitor = stage.worker(&flags)?;
    visitor.wait_for_finished(5)?;
    visitor.stop()?;
    stage.caught_up()?;
    let findings = stage.check([&staying, &visitor], Order::Partition)?;
    findings.exactly_once()
}

#[test]
fn handlers_that_outlast_the_poll_interval_cause_no_rebalance() -> Result<()> {
    let mut pools = Vec::new();
    for protocol in filter_protocols([COOPERATIVE, KIP_848]) {
        let mut stage = Stage::new("slow", 2)?;
        let flags = format!("{protocol} -X max.poll.interval.ms=6000 --buffer 100 1048576");
        let worker = stage.worker(&flags)?;
        let members = stage.settled(1)?.members;
        for partition in 0..2 {
            let records = jobs(1, 20_000).chain(jobs(2_000, 0));
            stage.send(records.map(|message| message.partition(partition)))?;
        }
        pools.push((stage, worker, members));
    }
    for (stage, worker, members) in pools {
        stage.caught_up()?;
        assert_eq!(stage.settled(1)?.members, members);
        assert_eq!(worker.ledger()?.steps(Step::Start).count(), 4_002);
        stage.check([&worker], Order::Partition)?.exactly_once()?;
    }
    Ok(())
}

#[test]
fn a_group_can_be_shared_with_a_java_consumer() -> Result<()> {
    let mut stage = Stage::new("java", 4)?;
    let scratch = Scratch::new("java")?;
    let mut command = stage.cluster.tool_command("consumer.ConsoleConsumer")?;
    let assignor = "org.apache.kafka.clients.consumer.CooperativeStickyAssignor";
    let flags = format!(
        "--topic {} --group {} --from-beginning --command-property client.id=java \
         --command-property partition.assignment.strategy={assignor} \
         --command-property heartbeat.interval.ms=200 --max-messages 20",
        stage.topic, stage.group
    );
    let mut java = scratch.spawn_logged(command.args(flags.split_whitespace()), "log")?;
    stage.settled(1)?;
    let worker = stage.worker("")?;
    let members = stage.settled(2)?.members;
    let theirs = members.iter().find(|member| member.client_id == "java");
    let theirs = &theirs.expect("Java is a member").partitions;
    assert_eq!(theirs.len(), 2);

    // Java reads its twenty, commits and leaves. The pool goes on from those commits.
    stage.send((0..40).map(|index| job(0).partition(index % 4)))?;
    let place = |sent: &highmark_tests::Sent| (sent.place.topic.clone(), sent.place.partition);
    stage.sent.retain(|sent| !theirs.contains(&place(sent)));
    wait_until("Java to end", || Ok(java.try_wait()?.is_some()))?;
    assert_eq!(scratch.read("log").matches(r#"{"ms":0}"#).count(), 20);
    stage.send_to_each()?;
    stage.caught_up()?;
    stage.check([&worker], Order::Partition)?.exactly_once()
}
