//! Topics that appear, grow, shrink and vanish under a running pool.

use std::process::Command;

use anyhow::Result;
use highmark_tests::{Order, Signal, Step, Worker, filter_protocols, unique, wait_until};

use crate::stage::{COOPERATIVE, KIP_848, Stage, job, jobs, stuck};

/// Spares each test a few waits of five seconds.
const WATCHFUL: &str = "-X topic.metadata.refresh.interval.ms=500";

#[test]
fn a_pattern_takes_in_topics_as_they_are_created() -> Result<()> {
    for protocol in filter_protocols([COOPERATIVE, KIP_848]) {
        let (mut stage, prefix) = (Stage::new("unmatched", 1)?, unique("pattern"));
        stage.cluster.writer()?.send(&stage.topic, [job(0)])?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_worker"));
        let (brokers, group) = (&stage.brokers, &stage.group);
        let flags = format!(
            "--brokers {brokers} --group {group} --pattern {prefix}-[a-z]+ {protocol} {WATCHFUL}"
        );
        let mut worker = Worker::spawn(command.args(flags.split_whitespace()))?;
        worker.wait_for_log("no topic matches")?;
        for ending in ["1", "first", "second"] {
            stage.topic = format!("{prefix}-{ending}");
            stage.admin.create_topic(&stage.topic, 1, &[])?;
            stage.send(jobs(3, 0))?;
            match ending {
                "1" => stage.sent.clear(),
                _ => stage.caught_up()?,
            }
        }
        stage.check([&worker], Order::Partition)?.exactly_once()?;
    }
    Ok(())
}

#[test]
fn added_partitions_are_read_from_their_first_record_even_when_starting_at_the_latest() -> Result<()>
{
    for protocol in filter_protocols([COOPERATIVE, KIP_848]) {
        let mut stage = Stage::new("growing", 1)?;
        let worker = stage.worker(&format!("{protocol} -X auto.offset.reset=latest"))?;
        stage.wait_for_commit(0)?;
        stage.send_to_each()?;
        stage.partitions = 3;
        stage.admin.add_partitions(&stage.topic, 3)?;
        stage.send_to_each()?;
        stage.caught_up()?;
        stage.check([&worker], Order::Partition)?.exactly_once()?;
    }
    Ok(())
}

#[test]
fn a_missing_topic_is_named_once_and_read_when_it_appears() -> Result<()> {
    for protocol in filter_protocols([COOPERATIVE, KIP_848]) {
        let (mut stage, missing) = (Stage::new("present", 1)?, unique("missing"));
        let mut worker = stage.worker(&format!("--topic {missing} {protocol} {WATCHFUL}"))?;
        let complaint = format!("{missing:?} does not exist");
        worker.wait_for_log(&complaint)?;
        stage.send_to_each()?;
        stage.caught_up()?;

        stage.admin.create_topic(&missing, 1, &[])?;
        stage.topic = missing;
        stage.send_to_each()?;
        stage.caught_up()?;
        assert!(worker.log().matches(&complaint).count() <= 2);
        stage.check([&worker], Order::Partition)?.exactly_once()?;
    }
    Ok(())
}

#[test]
fn after_retention_overtakes_the_group_it_goes_on_at_the_earliest_record() -> Result<()> {
    let mut stage = Stage::new("retention", 1)?;
    stage.send(jobs(100, 0))?;
    stage.plant(10, "")?;
    stage.admin.delete_records(&stage.topic, 0, 50)?;
    let worker = stage.consume("")?;
    assert_eq!(worker.ledger()?.offsets(Step::Ok), Vec::from_iter(50..100));
    let log = worker.log();
    let mut about = log
        .lines()
        .filter_map(|line| line.split_once(" WARN ").or(line.split_once(" ERROR ")));
    assert!(about.any(|(_, text)| {
        let text = text.replace(&stage.topic, "").replace(&stage.group, "");
        text.contains("10") && (text.contains("49") || text.contains("50"))
    }));
    Ok(())
}

#[test]
fn a_running_pool_that_retention_overtakes_goes_on_at_the_earliest_record() -> Result<()> {
    let mut stage = Stage::new("overtaken", 1)?;
    stage.send(jobs(10, 0))?;
    let mut worker = stage.worker("")?;
    stage.caught_up()?;
    worker.signal(Signal::SIGSTOP)?;
    // A fetch that was under way may still bring these.
    stage.send(jobs(10, 0))?;
    stage.send(jobs(80, 0))?;
    stage.admin.delete_records(&stage.topic, 0, 50)?;
    worker.signal(Signal::SIGCONT)?;
    stage.caught_up()?;
    let mut handled = worker.ledger()?.offsets(Step::Ok);
    handled.retain(|offset| !(10..20).contains(offset));
    assert_eq!(handled, Vec::from_iter((0..10).chain(50..100)));
    Ok(())
}

#[test]
fn a_recreated_topic_is_read_in_order_from_its_start_however_long_it_has_become() -> Result<()> {
    for (protocol, length) in
        filter_protocols([(COOPERATIVE, 20), (COOPERATIVE, 200), (KIP_848, 200)])
    {
        let mut stage = Stage::new("recreated", 1)?;
        stage.send(jobs(100, 0))?;
        // Frequent commits, so that one of the old topic's offsets may land on the new topic.
        let mut worker = stage.worker(&format!("{protocol} {WATCHFUL} --commit-interval 10ms"))?;
        stage.caught_up()?;
        let earlier = worker.ledger()?.events.len();

        // Stopped, the worker cannot see the moment at which the topic is missing.
        worker.signal(Signal::SIGSTOP)?;
        stage.recreate(&[])?;
        stage.send(jobs(length, 0))?;
        worker.signal(Signal::SIGCONT)?;
        worker.wait_until("every record of the new topic", |worker| {
            let mut ledger = worker.ledger()?;
            ledger.events.drain(..earlier);
            Ok(ledger.finished().len() == length)
        })?;
        stage.caught_up()?;
        let offsets = worker.ledger()?.offsets(Step::Start);
        assert_eq!(offsets[100..], Vec::from_iter(0..length as i64));
    }
    Ok(())
}

#[test]
fn deleting_one_topic_repeats_nothing_of_another() -> Result<()> {
    let (mut stage, doomed) = (Stage::new("staying", 1)?, Stage::new("doomed", 1)?);
    let flags = format!("--topic {} --mode shared {WATCHFUL}", doomed.topic);
    let worker = stage.worker(&flags)?;
    stage.send([stuck()])?;
    stage.admin.wait_until_settled(&stage.group, 1, 2)?;
    wait_until("a start", || Ok(!worker.ledger()?.events.is_empty()))?;
    stage.admin.delete_topic(&doomed.topic)?;
    stage.settled(1)?;
    stage.send([job(0)])?;
    wait_until("an end", || Ok(!worker.ledger()?.finished().is_empty()))?;
    assert_eq!(worker.ledger()?.offsets(Step::Start), [0, 1]);
    Ok(())
}
