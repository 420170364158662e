//! Joining, staying in and being put out of a group.

use anyhow::Result;
use highmark_tests::{
    Cluster, Options, Order, Proxy, Signal, Step, Worker, filter_protocols, wait_for, wait_until,
};

use crate::stage::{COOPERATIVE, KIP_848, RANGE, Stage, fails_with, jobs};

const SEAT: &str = "-X group.instance.id=seat";

#[test]
fn a_dynamic_member_is_gone_once_its_process_has_ended() -> Result<()> {
    for protocol in filter_protocols([COOPERATIVE, KIP_848, RANGE]) {
        let stage = Stage::new("leaving", 2)?;
        let mut worker = stage.worker(protocol)?;
        stage.settled(1)?;
        worker.stop()?;
        assert_eq!(stage.member_ids()?, [""; 0]);
    }
    Ok(())
}

#[test]
fn a_static_member_restarts_without_moving_a_partition() -> Result<()> {
    for protocol in filter_protocols([COOPERATIVE, KIP_848, RANGE]) {
        let mut stage = Stage::new("static", 2)?;
        let start = |stage: &Stage, pod: &str| {
            let mut command = stage.command(&format!("{protocol} --instance-id-from-env POD_NAME"));
            Worker::spawn(command.env("POD_NAME", pod))
        };
        let seats = |stage: &Stage| {
            let members = stage.settled(2)?.members.into_iter();
            let mut seats = Vec::from_iter(members.map(|m| (m.instance_id, m.partitions)));
            seats.sort();
            anyhow::Ok(seats)
        };
        let (mut staying, mut old) = (start(&stage, "pod-0")?, start(&stage, "pod-1")?);
        let before = seats(&stage)?;
        assert_eq!(before[1].0.as_deref(), Some("pod-1"));
        stage.send_to_each()?;
        stage.caught_up()?;
        let quiet = staying.log();

        old.stop()?;
        assert_eq!(stage.member_ids()?.len(), 2);
        stage.send_to_each()?;
        staying.wait_for_finished(2)?;
        let mut new = start(&stage, "pod-1")?;
        new.wait_for_finished(1)?;
        assert_eq!(seats(&stage)?, before);
        assert_eq!(staying.log(), quiet, "every rebalance is logged");
        let findings = stage.check([&staying, &old, &new], Order::Partition)?;
        findings.exactly_once()?;
    }
    Ok(())
}

#[test]
fn a_static_member_leaves_for_good_where_the_protocol_allows() -> Result<()> {
    for (protocol, remaining) in filter_protocols([(COOPERATIVE, 0), (RANGE, 0), (KIP_848, 1)]) {
        let stage = Stage::new("for-good", 2)?;
        let mut worker = stage.worker(&format!("{protocol} {SEAT} --leave-for-good"))?;
        stage.settled(1)?;
        worker.stop()?;
        assert_eq!(stage.member_ids()?.len(), remaining);
        let warned = worker.log().contains("cannot leave for good");
        assert_eq!(warned, remaining == 1);
    }
    Ok(())
}

#[test]
fn a_classic_member_whose_instance_id_is_taken_stops() -> Result<()> {
    let mut stage = Stage::new("fenced", 1)?;
    let mut old = stage.worker(SEAT)?;
    stage.send_to_each()?;
    stage.caught_up()?;
    let new = stage.worker(SEAT)?;
    fails_with(&mut old, &["has the instance id \"seat\""])?;
    stage.send_to_each()?;
    stage.caught_up()?;
    stage.check([&old, &new], Order::Partition)?.exactly_once()
}

#[test]
fn a_kip_848_member_waits_a_session_for_its_instance_id_and_no_longer() -> Result<()> {
    let flags = format!("{KIP_848} {SEAT}");
    let (mut crashed, taken) = (Stage::new("unreleased", 1)?, Stage::new("taken", 1)?);
    let (mut old, _owner) = (crashed.worker(&flags)?, taken.worker(&flags)?);
    crashed.settled(1)?;
    let owners = taken.settled(1)?.members;
    old.kill()?;
    let (mut new, mut rival) = (crashed.worker(&flags)?, taken.worker(&flags)?);
    new.wait_for_log("still holds the instance id")?;
    crashed.send_to_each()?;
    new.wait_for_finished(1)?;
    fails_with(&mut rival, &["has the instance id \"seat\""])?;
    assert_eq!(taken.settled(1)?.members, owners);
    Ok(())
}

#[test]
fn a_clash_of_assignors_is_explained_and_leaves_the_group_alone() -> Result<()> {
    let stage = Stage::new("clash", 2)?;
    let _eager = stage.worker(RANGE)?;
    let before = stage.settled(1)?;
    let mut cooperative = stage.worker(COOPERATIVE)?;
    let advice = ["cannot join", "cooperative-sticky", "stop all its members"];
    fails_with(&mut cooperative, &advice)?;
    assert_eq!(stage.settled(1)?, before);
    Ok(())
}

#[test]
fn a_session_that_the_broker_does_not_allow_is_explained() -> Result<()> {
    let mut worker = Stage::new("session", 1)?.worker("-X session.timeout.ms=900")?;
    fails_with(&mut worker, &["900", "group.min.session.timeout.ms"])
}

#[test]
fn kip_848_on_a_broker_that_lacks_it_is_told_from_having_no_partition() -> Result<()> {
    let crowded = Stage::new("crowded", 1)?;
    let _owner = crowded.worker(KIP_848)?;
    crowded.settled(1)?;
    let mut spare = crowded.worker(KIP_848)?;
    crowded.settled(2)?;

    let (stage, proxy) = Stage::behind_proxy("older", 1)?;
    proxy.hide_kip_848();
    fails_with(&mut stage.worker(KIP_848)?, &["needs Kafka 4.0"])?;
    // It has been without a partition for longer.
    spare.stop()
}

#[test]
fn a_frozen_member_is_replaced_and_rejoins_when_it_wakes() -> Result<()> {
    let cluster = Cluster::start(Options::new().set("group.consumer.session.timeout.ms", "6000"))?;
    let classic = "-X session.timeout.ms=3000";
    let cases = [(classic, ""), (classic, SEAT), (KIP_848, "")];
    for (protocol, seat) in filter_protocols(cases) {
        let mut stage = Stage::on(&cluster, "frozen", 2)?;
        let flags = format!("{protocol} -X max.poll.interval.ms=3000 --commit-interval 50ms");
        let mut frozen = stage.worker(&format!("{flags} {seat}"))?;
        let peer = stage.worker(&flags)?;
        stage.settled(2)?;
        stage.send((0..2).flat_map(|p| jobs(40, 20).map(move |m| m.partition(p))))?;
        frozen.wait_for_finished(5)?;
        frozen.signal(Signal::SIGSTOP)?;
        stage.settled(1)?;
        stage.caught_up()?;
        let commits = stage.admin.committed(&stage.group, &stage.topic)?;

        frozen.signal(Signal::SIGCONT)?;
        stage.settled(2)?;
        assert_eq!(stage.admin.committed(&stage.group, &stage.topic)?, commits);
        let sent = stage.send_to_each()?;
        frozen.wait_until("a new record", |frozen| {
            let ledger = frozen.ledger()?;
            Ok(sent
                .iter()
                .any(|sent| ledger.finished().contains(&sent.place)))
        })?;
        stage.caught_up()?;
        stage.check([&frozen, &peer], Order::Any)?.at_least_once()?;
    }
    Ok(())
}

#[test]
fn a_member_whose_poll_thread_stalls_past_the_interval_joins_again() -> Result<()> {
    let mut pools = Vec::new();
    for protocol in filter_protocols([COOPERATIVE, KIP_848]) {
        for seat in ["", SEAT] {
            let mut stage = Stage::new("stalled", 1)?;
            stage.send(jobs(5, 0))?;
            let flags = format!("{protocol} {seat} -X max.poll.interval.ms=3000 --stalling-log 6s");
            pools.push((stage.worker(&flags)?, stage));
        }
    }
    for (mut worker, mut stage) in pools {
        worker.wait_for_log("their running records are cancelled")?;
        stage.send(jobs(5, 0))?;
        worker.wait_for_finished(10)?;
        stage.caught_up()?;
        worker.stop()?;
        stage.check([&worker], Order::Partition)?.at_least_once()?;
    }
    Ok(())
}

#[test]
fn a_member_that_is_cut_off_from_its_coordinator_stops_starting_records() -> Result<()> {
    let mut pools = Vec::new();
    for protocol in filter_protocols(["-X session.timeout.ms=3000", KIP_848]) {
        let (mut stage, proxy) = Stage::behind_proxy("cut-off", 1)?;
        stage.send(jobs(5_000, 100))?;
        let mut cut_off = stage.worker(protocol)?;
        cut_off.wait_for_finished(1)?;
        proxy.cut_coordinator();
        stage.brokers = stage.cluster.bootstrap().into();
        pools.push((cut_off, stage.worker(protocol)?, proxy));
    }
    for (mut cut_off, mut peer, _proxy) in pools {
        let starts = |worker: &Worker| anyhow::Ok(worker.ledger()?.steps(Step::Start).count());
        wait_for("the starts while the peer runs ten records", 0, || {
            let before = starts(&cut_off)?;
            peer.wait_for_finished(starts(&peer)? + 10)?;
            Ok(starts(&cut_off)? - before)
        })?;
        wait_until("the member to say why", || {
            Ok(cut_off.log().contains("WARN"))
        })?;
        peer.stop()?;
        cut_off.stop()?;
    }
    Ok(())
}

#[test]
fn kip_848_members_whose_heartbeats_end_join_again_with_or_without_a_partition() -> Result<()> {
    let cluster = Cluster::start(Options::new().set("group.consumer.session.timeout.ms", "6000"))?;
    let (mut stage, proxy) = (Stage::on(&cluster, "stranded", 1)?, Proxy::start(&cluster)?);
    stage.brokers = proxy.bootstrap();
    let mut workers = [stage.worker(KIP_848)?, stage.worker(KIP_848)?];
    stage.settled(2)?;
    proxy.drop_heartbeats_of(stage.member_ids()?);
    wait_until("both to be dropped", || Ok(stage.member_ids()?.is_empty()))?;
    stage.send_to_each()?;
    stage.settled(2)?;
    stage.caught_up()?;
    for worker in &mut workers {
        worker.stop()?;
        assert!(worker.log().contains("joining with a new client"));
    }
    stage.check(&workers, Order::Partition)?.at_least_once()
}
