//! What the broker holds as the group's position.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use highmark_tests::{Message, Order, Step, WAIT_TIMEOUT, Writer, unique, wait_for, wait_until};
use highmark_tests::{RequestFilter, ResponseFault, filter_protocols};
use kafka_protocol::messages::ApiKey;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::stage::{KIP_848, Stage, fails_with, job, jobs, keyed, stuck};

const COORDINATOR_LOADING: i16 = 14;
const NOT_COORDINATOR: i16 = 16;
const ILLEGAL_GENERATION: i16 = 22;
const REBALANCE_IN_PROGRESS: i16 = 27;
const FENCED_INSTANCE_ID: i16 = 82;
const STALE_MEMBER_EPOCH: i16 = 113;

#[test]
fn the_commit_is_the_first_unfinished_offset() -> Result<()> {
    let mut stage = Stage::new("highmark", 1)?;
    stage.send(jobs(102, 0).chain([stuck(), job(0)]))?;
    stage.plant(100, "")?;
    let mut worker = stage.worker("--mode shared --drain-deadline 100ms")?;
    worker.wait_for_finished(3)?;
    stage.wait_for_commit(102)?;
    worker.stop()?;
    let mut finished = worker.ledger()?.offsets(Step::Ok);
    finished.sort();
    assert_eq!(finished, [100, 101, 103]);
    assert_eq!(stage.commit()?.map(|commit| commit.offset), Some(102));
    Ok(())
}

#[test]
fn kafkas_own_tool_shows_no_lag_on_plain_transactional_and_compacted_topics() -> Result<()> {
    let mut plain = Stage::new("plain", 2)?;
    plain.send(keyed(100, 10, 0))?;

    let mut transactional = Stage::new("transactional", 2)?;
    let (topic, mut writer) = (&transactional.topic, Writer::transactional(&plain.brokers)?);
    let to = |partition| jobs(5, 0).map(move |message| message.partition(partition));
    // One partition ends with aborted records, and the other has nothing else.
    transactional.sent = writer.commit(topic, to(0))?;
    writer.abort(topic, to(0).chain(to(1)))?;
    wait_for("the markers", vec![12, 6], || plain.admin.log_ends(topic))?;

    let compacted = compacted()?;
    let flags = format!("--topic {topic} --topic {}", compacted.topic);
    let worker = plain.worker(&flags)?;
    for topic in [&plain.topic, topic, &compacted.topic] {
        plain.admin.wait_until_caught_up(&plain.group, topic)?;
    }
    plain.sent.extend(transactional.sent);
    plain.sent.extend(compacted.sent);
    plain.check([&worker], Order::Partition)?.exactly_once()?;

    let describe = ["--describe", "--group", &plain.group];
    let table = (plain.cluster).tool("consumer.group.ConsumerGroupCommand", &describe)?;
    let rows = table.lines().filter(|row| row.starts_with(&plain.group));
    let lags = Vec::from_iter(rows.filter_map(|row| row.split_whitespace().nth(5)));
    assert_eq!(lags, ["0"; 5], "{table}");
    Ok(())
}

/// A topic in which compaction has left gaps. `sent` is what remains.
fn compacted() -> Result<Stage<'static>> {
    let mut stage = Stage::new("compacted", 1)?;
    stage.recreate(&[
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
    ])?;
    stage.send([job(0).key("first")].into_iter().chain(keyed(100, 2, 0)))?;
    let mut ends = 0..;
    wait_until("compaction", || {
        // A new segment lets the cleaner at the ones before it.
        stage.send([job(0).key(format!("end {:?}", ends.next()))])?;
        stage.group = highmark_tests::unique("survey");
        let ledger = stage.consume("--commit-interval 10ms")?.ledger()?;
        let kept = ledger.offsets(Step::Ok);
        let is_compact = kept.starts_with(&[0, 99, 100]);
        if is_compact {
            stage.sent.retain(|sent| kept.contains(&sent.place.offset));
        }
        Ok(is_compact)
    })?;
    Ok(stage)
}

#[test]
fn a_refused_commit_is_made_again_without_new_traffic_or_a_rebalance() -> Result<()> {
    let cases = [
        // A long session makes routine recommits too rare to hide a failure that went unnoticed.
        ("-X session.timeout.ms=300000", REBALANCE_IN_PROGRESS),
        (KIP_848, STALE_MEMBER_EPOCH),
    ];
    for (protocol, code) in filter_protocols(cases) {
        let (mut stage, proxy) = Stage::behind_proxy("refused", 1)?;
        let worker = stage.worker(&format!("{protocol} --commit-interval 50ms"))?;
        let members = stage.settled(1)?.members;
        for refusals in [
            &[][..],
            &[],
            &[],
            &[code],
            &[COORDINATOR_LOADING, NOT_COORDINATOR, code, code],
        ] {
            proxy.refuse_commits(refusals);
            stage.send([job(0)])?;
            stage.caught_up()?;
            assert_eq!(proxy.commits_to_refuse(), 0);
        }
        assert_eq!(stage.settled(1)?.members, members);
        stage.check([&worker], Order::Partition)?.exactly_once()?;
    }
    Ok(())
}

#[test]
fn a_member_whose_commit_has_an_illegal_generation_loses_nothing() -> Result<()> {
    let (mut stage, proxy) = Stage::behind_proxy("generation", 2)?;
    let mut worker = stage.worker("--commit-interval 50ms")?;
    stage.send_to_each()?;
    stage.caught_up()?;
    proxy.refuse_commits(&[ILLEGAL_GENERATION]);
    stage.send_to_each()?;
    stage.caught_up()?;
    assert_eq!(proxy.commits_to_refuse(), 0);
    worker.stop()?;
    stage.check([&worker], Order::Partition)?.at_least_once()
}

#[test]
fn metadata_that_is_not_a_checkpoint_skips_nothing() -> Result<()> {
    let (mut stage, proxy) = Stage::behind_proxy("foreign", 8)?;
    let real = crate::checkpoints::behind_stuck_record(7, 20)?.1.metadata;
    let planted = [
        "written by another tool",
        &real,
        &real.replacen('1', "9", 1),
        &real[..real.len() - 3],
        "",
        "before\0after",
        "not-text",
        "é☃",
    ];
    proxy.replace(b"not-text", b"\xff\xfe\xc0\0text");
    for (partition, metadata) in (0..).zip(planted) {
        stage.send(jobs(20, 0).map(|message| message.partition(partition)))?;
        let metadata = metadata.into();
        let commit = highmark_tests::Commit {
            offset: 7,
            metadata,
        };
        (stage.admin).commit(&stage.group, &stage.topic, partition, &commit)?;
    }
    stage.sent.retain(|sent| sent.place.offset >= 7);
    let worker = stage.consume("")?;
    let log = worker.log();
    let mut warnings = log.lines().filter(|line| line.contains("WARN"));
    assert!(warnings.any(|line| line.contains(&format!("{}[0]", stage.topic))));
    stage.check([&worker], Order::Partition)?.exactly_once()
}

#[test]
fn a_start_at_the_latest_record_is_committed_before_a_crash_can_move_it() -> Result<()> {
    let flags = "-X auto.offset.reset=latest -X session.timeout.ms=3000";
    let mut stage = Stage::new("latest", 1)?;
    stage.send(jobs(3, 0))?;
    let mut first = stage.worker(flags)?;
    stage.wait_for_commit(3)?;
    stage.sent.clear();
    let failing_twice = Message::new(r#"{"ms": 1000, "fail": 2}"#);
    stage.send([failing_twice].into_iter().chain(jobs(4, 0)))?;
    first.wait_until("a start", |first| Ok(!first.ledger()?.events.is_empty()))?;
    first.kill()?;
    let second = stage.consume(flags)?;
    stage.check([&first, &second], Order::Any)?.at_least_once()
}

#[test]
fn commits_continue_while_a_join_waits_for_another_members_drain() -> Result<()> {
    let session_timeout = Duration::from_secs(6);
    let mut stage = Stage::new("pending-join", 6)?;
    let flags = "-X session.timeout.ms=6000 --drain-deadline 200s --commit-interval 50ms";
    let mut draining = stage.worker(flags)?;
    let mut joining = stage.worker(&format!("{flags} -X client.id=joining"))?;
    let (mut blocked, mut active) = (Vec::new(), Vec::new());
    for member in stage.settled(2)?.members {
        let is_active = member.client_id == "joining";
        let partitions = if is_active { &mut active } else { &mut blocked };
        partitions.extend(member.partitions.iter().map(|(_, partition)| *partition));
    }
    stage.send(blocked.iter().map(|&it| stuck().partition(it)))?;
    draining.wait_until("three starts", |it| Ok(it.ledger()?.events.len() == 3))?;

    // Each of the two loses a partition. One releases it and joins again, and the other never does.
    let _third = stage.worker(flags)?;
    joining.wait_for_log("this member keeps 2 partitions")?;
    wait_for("the second rebalance", "PreparingRebalance".into(), || {
        Ok(stage.admin.group(&stage.group)?.state)
    })?;
    let (started_at, mut writer) = (Instant::now(), stage.cluster.writer()?);
    let count_partitions_at = |offset| {
        let committed = stage.admin.committed(&stage.group, &stage.topic)?;
        anyhow::Ok(committed.iter().filter(|&&it| it == Some(offset)).count())
    };
    let mut log_end = 0;
    while started_at.elapsed() <= session_timeout {
        writer.send(
            &stage.topic,
            active.iter().map(|&it| job(500).partition(it)),
        )?;
        log_end += 1;
        wait_for("the retained partitions' commits", 2, || {
            count_partitions_at(log_end)
        })?;
    }

    writer.send(
        &stage.topic,
        active.iter().map(|&it| job(1_000).partition(it)),
    )?;
    log_end += 1;
    joining.wait_until("the last records to start", |it| {
        Ok(it.ledger()?.steps(Step::Start).count() as i64 == 2 * log_end)
    })?;
    joining.stop()?;
    assert_eq!(count_partitions_at(log_end)?, 2);
    assert_eq!(stage.admin.group(&stage.group)?.state, "PreparingRebalance");
    Ok(())
}

#[test]
fn static_member_whose_commit_is_fenced_stops() -> Result<()> {
    let (mut stage, proxy) = Stage::behind_proxy("fenced-commit", 1)?;
    stage.send_to_each()?;
    proxy.refuse_commits(&[FENCED_INSTANCE_ID]);
    let mut worker = stage.worker("-X group.instance.id=pod-0")?;
    fails_with(&mut worker, &["has the instance id \"pod-0\""])
}

#[test]
fn commit_without_a_response_times_out_and_later_commits_are_stored() -> Result<()> {
    let (mut stage, proxy) = Stage::behind_proxy("commit-timeout", 1)?;
    let filter = RequestFilter::Api(ApiKey::OffsetCommit);
    proxy.inject_fault(filter, ResponseFault::Delay(2 * WAIT_TIMEOUT), 1);
    let flags = "-X session.timeout.ms=15000 -X socket.timeout.ms=300000";
    let mut worker = stage.worker(flags)?;
    wait_for("the first commit", 1, || Ok(proxy.injected_fault_count()))?;
    stage.send_to_each()?;
    stage.caught_up()?;
    worker.stop()?;
    stage.check([&worker], Order::Partition)?.exactly_once()
}

#[test]
fn partition_starts_only_after_a_transaction_with_its_offset_has_ended() -> Result<()> {
    let mut stage = Stage::new("unstable-offset", 1)?;
    stage.send(jobs(5, 0))?;
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &stage.brokers);
    let consumer: BaseConsumer = config.clone().set("group.id", &stage.group).create()?;
    let producer: BaseProducer = config.set("transactional.id", unique("offsets")).create()?;
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_offset(&stage.topic, 0, Offset::Offset(3))?;
    let group = consumer.group_metadata().context("no group metadata")?;
    producer.init_transactions(WAIT_TIMEOUT)?;
    producer.begin_transaction()?;
    producer.send_offsets_to_transaction(&offsets, &group, WAIT_TIMEOUT)?;

    let mut worker = stage.worker("")?;
    worker.wait_until("a start or a warning", |it| {
        Ok(it.log().contains("UnstableOffsetCommit") || !it.ledger()?.events.is_empty())
    })?;
    producer.commit_transaction(WAIT_TIMEOUT)?;
    stage.caught_up()?;
    assert_eq!(worker.ledger()?.offsets(Step::Ok), [3, 4]);
    Ok(())
}
