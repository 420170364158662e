//! Brokers that are away, refuse or forget, and a pool that carries on.
//!
//! These tests are the longest. Tests start in the order of their names, so these start first.

use std::fs::File;
use std::io::Write;

use anyhow::Result;
use highmark_tests::{
    Cluster, Message, Options, Order, Step, Worker, filter_protocols, wait_for, wait_until,
};

use crate::monitoring::{HTTP, Site};
use crate::stage::{COOPERATIVE, KIP_848, Stage, job, jobs, keyed, stuck};

#[test]
fn an_unreachable_broker_is_logged_sparingly_and_used_once_it_is_there() -> Result<()> {
    let (mut stage, proxy) = Stage::behind_proxy("unreachable", 2)?;
    stage.send_to_each()?;
    proxy.cut();
    let mut worker = stage.worker("-X reconnect.backoff.ms=10 -X reconnect.backoff.max.ms=20")?;
    worker.wait_for_log("cannot reach")?;
    wait_until("many attempts", || Ok(proxy.refused() > 60))?;
    worker.wait_for_log(&proxy.bootstrap())?;
    assert!(worker.log().lines().count() < 15);
    proxy.restore();
    stage.caught_up()?;
    stage.check([&worker], Order::Partition)?.exactly_once()
}

#[test]
fn pools_carry_on_when_the_coordinator_moves_and_when_all_brokers_restart() -> Result<()> {
    let selector = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let cluster = Cluster::start(
        Options::new()
            .nodes(3)
            .set("replica.selector.class", selector),
    )?;
    assign_racks(&cluster)?;
    let mut classic = Stage::on(&cluster, "outage", 6)?;
    let mut workers = [classic.worker("--mode key")?, classic.worker("--mode key")?];
    let coordinator = classic.settled(2)?.coordinator;
    let mut modern = Stage::on(&cluster, "outage", 6)?;
    while cluster.admin().group(&modern.group)?.coordinator != coordinator {
        modern.group = highmark_tests::unique("outage");
    }
    let protocol = filter_protocols([KIP_848, COOPERATIVE])[0];
    let mut modern_worker = modern.worker(&format!("--mode key {protocol}"))?;
    modern.settled(1)?;
    let mut through = |outage: &dyn Fn() -> Result<()>| {
        for stage in [&mut classic, &mut modern] {
            stage.send(keyed(1_000, 50, 100))?;
        }
        outage()?;
        for stage in [&mut classic, &mut modern] {
            stage.send_to_each()?;
            // The test's own client may need a moment to find the new leaders.
            wait_until("the group to catch up", || Ok(stage.caught_up().is_ok()))?;
        }
        anyhow::Ok([
            classic.check(&workers, Order::Key)?,
            modern.check([&modern_worker], Order::Key)?,
        ])
    };

    for findings in through(&|| cluster.stop(coordinator))? {
        findings.exactly_once()?;
    }
    let restart_all = || {
        let mut running = (1..=3).filter(|&id| id != coordinator);
        running.try_for_each(|id| cluster.kill(id))?;
        cluster.restart(&[1, 2, 3])
    };
    for findings in through(&restart_all)? {
        findings.at_least_once()?;
    }
    let blames_settings = |log: String| log.contains("security.protocol");
    assert!(!workers.iter().any(|worker| blames_settings(worker.log())));
    workers.iter_mut().try_for_each(|worker| worker.stop())?;
    modern_worker.stop()?;
    check_follower_fetching(&cluster)
}

/// Gives each node a rack of its own from its next start on.
fn assign_racks(cluster: &Cluster) -> Result<()> {
    for id in 1..=3 {
        let path = cluster.data(id)?.with_extension("properties");
        writeln!(
            File::options().append(true).open(path)?,
            "broker.rack=rack-{id}"
        )?;
    }
    Ok(())
}

fn check_follower_fetching(cluster: &Cluster) -> Result<()> {
    // Each node leads one partition, so node 2 is a follower of two.
    let mut stage = Stage::on(cluster, "follower", 3)?;
    let mut command = stage.command("-X client.rack=rack-2");
    let mut worker =
        Worker::spawn(command.env("RUST_LOG", "info,highmark::kafka::protocol=debug"))?;
    stage.send_to_each()?;
    worker.wait_until("two redirections", |worker| {
        let log = worker.log();
        let redirections = log
            .lines()
            .filter(|line| line.contains("preferred replica"));
        Ok(redirections
            .filter(|line| line.contains("broker=2"))
            .count()
            >= 2)
    })?;
    stage.send_to_each()?;
    worker.wait_for_finished(6)?;
    cluster.stop(2)?;
    stage.send_to_each()?;
    worker.wait_for_finished(9)?;
    stage.check([&worker], Order::Partition)?.at_least_once()
}

/// One test, since a broker of its own and a minute's wait are dear.
#[test]
fn a_denied_topic_recovers_and_an_idle_groups_commits_outlive_their_retention() -> Result<()> {
    let authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let options = Options::new()
        .set("authorizer.class.name", authorizer)
        .set("allow.everyone.if.no.acl.found", "true")
        .set("offsets.retention.minutes", "1")
        .set("offsets.retention.check.interval.ms", "500");
    let cluster = Cluster::start(options)?;
    let flags = |protocol| format!("{protocol} --mode shared --drain-deadline 100ms");
    let mut idle = Vec::new();
    for protocol in filter_protocols([COOPERATIVE, KIP_848]) {
        let mut stage = Stage::on(&cluster, "idle", 1)?;
        stage.send([job(0), stuck(), job(0)])?;
        let mut worker = stage.worker(&flags(protocol))?;
        worker.wait_for_finished(2)?;
        stage.wait_for_commit(1)?;
        idle.push((stage, worker, protocol));
    }
    let mut stopped = Stage::on(&cluster, "stopped", 1)?;
    stopped.send(jobs(3, 0))?;
    stopped.consume("")?;

    a_denied_topic_recovers(&cluster)?;

    wait_for("the stopped group's commit to expire", None, || {
        stopped.commit()
    })?;
    for (stage, worker, _) in &mut idle {
        worker.stop()?;
        stage.send([job(0)])?;
    }
    // This also gives the broker time to expire what it is going to.
    assert_eq!(stopped.consume("")?.ledger()?.offsets(Step::Ok), [0, 1, 2]);
    for (stage, _, protocol) in idle {
        let mut worker = stage.worker(&flags(protocol))?;
        worker.wait_for_finished(1)?;
        worker.stop()?;
        let mut started = worker.ledger()?.offsets(Step::Start);
        started.sort();
        assert_eq!(started, [1, 3], "{protocol}");
    }
    Ok(())
}

fn a_denied_topic_recovers(cluster: &Cluster) -> Result<()> {
    let (mut good, mut denied) = (
        Stage::on(cluster, "good", 1)?,
        Stage::on(cluster, "denied", 1)?,
    );
    good.send_to_each()?;
    denied.send_to_each()?;
    let (mut poisoned, letters) = (
        Stage::on(cluster, "poisoned", 1)?,
        cluster.admin().topic("letters", 1)?,
    );
    poisoned.send([Message::new("no JSON")])?;
    let acl = |change| {
        let rule = [
            "--deny-principal",
            "User:*",
            "--topic",
            &denied.topic,
            "--topic",
            &letters,
        ];
        cluster.tool("AclCommand", &[&[change, "--force"][..], &rule].concat())
    };
    acl("--add")?;
    let mut worker = good.worker(&format!("{HTTP} --topic {}", denied.topic))?;
    worker.wait_for_log(&format!("{:?} is denied", denied.topic))?;
    let site = Site::of(&worker)?;
    site.wait_for("/unavailable_topics/0/reason", "denied".into())?;
    good.caught_up()?;
    let mut writer = poisoned.worker(&format!("--dead-letter {letters}"))?;
    writer.wait_for_log("access is denied")?;
    poisoned.wait_for_commit(0)?;
    acl("--remove")?;
    poisoned.caught_up()?;
    assert_eq!(cluster.admin().log_ends(&letters)?, [1]);
    worker.wait_for_finished(2)?;
    site.wait_for("/unavailable_topics", serde_json::json!([]))?;
    assert!(worker.log().matches(&denied.topic).count() < 10);
    worker.stop()
}
