//! A pool ends whatever state it and its brokers are in, and says whether its last commit landed.

use std::time::Duration;

use anyhow::Result;
use highmark::{Bytes, Pool, Raw, Record, handler_fn};
use highmark_tests::{Order, Signal, Step, filter_protocols, wait_for, wait_until};

use crate::stage::{COOPERATIVE, KIP_848, RANGE, Running, Stage, job, stuck};

fn pool(stage: &Stage) -> Result<Pool> {
    let handler = handler_fn(Raw, |_: Record<Bytes>| async { Ok(()) });
    let pool = Pool::builder(stage.kafka()).topic(&stage.topic, handler);
    Ok(pool.drain_deadline(Duration::from_secs(1)).build()?)
}

#[test]
fn a_pool_that_never_reached_a_broker_shuts_down() -> Result<()> {
    let (stage, proxy) = Stage::behind_proxy("never", 1)?;
    proxy.cut();
    let running = Running::start(pool(&stage)?);
    wait_until("an attempt to connect", || Ok(proxy.refused() > 0))?;
    assert_eq!(running.stop()?.finished, 0);
    Ok(())
}

#[test]
fn the_report_says_whether_the_last_commit_landed() -> Result<()> {
    for broker_is_up in [true, false] {
        let (mut stage, proxy) = Stage::behind_proxy("report", 1)?;
        let running = Running::start(pool(&stage)?);
        stage.wait_for_commit(0)?;
        if !broker_is_up {
            const REBALANCE_IN_PROGRESS: i16 = 27;
            proxy.refuse_commits(&[REBALANCE_IN_PROGRESS; 1_000]);
        }
        stage.send([job(0)])?;
        wait_for("the record", 1, || Ok(running.control.status().finished))?;
        if !broker_is_up {
            proxy.cut();
        }
        let report = running.stop()?;
        assert_eq!((report.finished, report.committed), (1, broker_is_up));
        let committed = stage.commit()?.map(|commit| commit.offset);
        assert_eq!(committed, Some(i64::from(broker_is_up)));
    }
    Ok(())
}

#[test]
fn a_worker_whose_topic_was_deleted_shuts_down() -> Result<()> {
    for protocol in filter_protocols([COOPERATIVE, KIP_848]) {
        let mut stage = Stage::new("deleted", 2)?;
        stage.send([stuck(), job(0)])?;
        let mut worker =
            stage.worker(&format!("{protocol} --mode shared --drain-deadline 100ms"))?;
        worker.wait_for_finished(1)?;
        stage.admin.delete_topic(&stage.topic)?;
        worker.stop()?;
        assert_eq!(stage.member_ids()?, [""; 0]);
    }
    Ok(())
}

#[test]
fn a_shutdown_in_the_middle_of_a_hand_over_finishes_the_running_records() -> Result<()> {
    for protocol in filter_protocols([COOPERATIVE, KIP_848, RANGE]) {
        let mut stage = Stage::new("midway", 2)?;
        let mut old = stage.worker(protocol)?;
        stage.send((0..2).map(|partition| job(3_000).partition(partition)))?;
        old.wait_until("two starts", |old| Ok(old.ledger()?.events.len() >= 2))?;
        stage.send_to_each()?;
        let new = stage.worker(protocol)?;
        wait_for("the second member", 2, || Ok(stage.member_ids()?.len()))?;
        old.stop()?;
        stage.caught_up()?;
        stage
            .check([&old, &new], Order::Partition)?
            .exactly_once()?;
    }
    Ok(())
}

#[test]
fn a_second_signal_cuts_the_drain_short_and_still_commits() -> Result<()> {
    for first in [Signal::SIGINT, Signal::SIGTERM] {
        let mut stage = Stage::new("impatient", 1)?;
        stage.send([job(0), stuck(), job(0)])?;
        let mut worker =
            stage.worker("--mode shared --drain-deadline 200s --commit-interval 15s")?;
        worker.wait_for_finished(2)?;
        worker.signal(first)?;
        worker.wait_for_log("shutdown: Draining")?;
        worker.stop()?;
        assert_eq!(worker.ledger()?.steps(Step::Ok).count(), 2);
        let commit = stage.commit()?.expect("a shutdown commits");
        assert_eq!((commit.offset, commit.lists_finished()), (1, true));
    }
    Ok(())
}

#[test]
fn dropping_the_run_leaves_the_group_and_closes_every_connection() -> Result<()> {
    let (mut stage, proxy) = Stage::behind_proxy("dropped", 1)?;
    stage.send([job(0)])?;
    let runtime = tokio::runtime::Runtime::new()?;
    let run = runtime.spawn(pool(&stage)?.run());
    stage.caught_up()?;
    assert!(proxy.connections() > 0);
    run.abort();
    wait_for("the connections to close", 0, || Ok(proxy.connections()))?;
    assert_eq!(stage.member_ids()?, [""; 0]);
    Ok(())
}
