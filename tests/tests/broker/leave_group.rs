//! A dynamic member leaves at shutdown in every state of the group, under every protocol.

use std::time::Duration;

use anyhow::{Result, ensure};
use highmark_tests::{
    Order, RequestFilter, ResponseFault, Signal, WAIT_TIMEOUT, Worker, filter_protocols,
};
use highmark_tests::{Proxy, wait_for, wait_until};
use kafka_protocol::messages::ApiKey;

use crate::stage::{COOPERATIVE, KIP_848, RANGE, ROUND_ROBIN, Stage, jobs};

const CLASSIC_PROTOCOLS: [&str; 3] = [COOPERATIVE, RANGE, ROUND_ROBIN];
const ALL_PROTOCOLS: [&str; 4] = [COOPERATIVE, RANGE, ROUND_ROBIN, KIP_848];

/// The classic session outlasts every wait of a test, so only a LeaveGroup request removes a member.
fn start_worker(stage: &Stage, protocol: &str) -> Result<Worker> {
    match protocol {
        KIP_848 => stage.worker(protocol),
        _ => stage.worker(&format!("{protocol} -X session.timeout.ms=290000")),
    }
}

/// Stops `worker`, and requires that the group has `member_count` members when it has exited.
fn stop_worker(stage: &Stage, worker: &mut Worker, member_count: usize) -> Result<()> {
    worker.stop()?;
    let group = stage.admin.group(&stage.group)?;
    ensure!(group.members.len() == member_count, "{group:?}");
    Ok(())
}

fn wait_for_group_state(stage: &Stage, state: &str, member_count: usize) -> Result<()> {
    wait_for("the group's state", (state.into(), member_count), || {
        let group = stage.admin.group(&stage.group)?;
        Ok((group.state, group.members.len()))
    })
}

fn delay_next_response(proxy: &Proxy, api_key: ApiKey, delay: Duration) {
    proxy.inject_fault(RequestFilter::Api(api_key), ResponseFault::Delay(delay), 1);
}

#[test]
fn rolling_restart_with_more_members_than_partitions_repeats_nothing() -> Result<()> {
    for protocol in filter_protocols(ALL_PROTOCOLS) {
        let mut stage = Stage::new("spare-members", 1)?;
        stage.send(jobs(2_000, 20))?;
        let mut workers = vec![start_worker(&stage, protocol)?];
        workers[0].wait_for_finished(1)?;
        workers.push(start_worker(&stage, protocol)?);
        // The second member goes first: under a sticky assignor its assignment is empty.
        for index in [1, 0] {
            stage.settled(2)?;
            stop_worker(&stage, &mut workers[index], 1)?;
            workers.push(start_worker(&stage, protocol)?);
        }
        stage.settled(2)?;
        stop_worker(&stage, &mut workers[2], 1)?;
        stop_worker(&stage, &mut workers[3], 0)?;
        let committed_count = stage.commit()?.map_or(0, |commit| commit.offset);
        stage.sent.truncate(committed_count.try_into()?);
        stage.check(&workers, Order::Partition)?.exactly_once()?;
    }
    Ok(())
}

#[test]
fn member_leaves_while_its_join_group_request_is_pending() -> Result<()> {
    for protocol in CLASSIC_PROTOCOLS {
        let stage = Stage::new("pending-join", 2)?;
        let mut established = start_worker(&stage, protocol)?;
        let mut suspended = start_worker(&stage, protocol)?;
        stage.settled(2)?;
        // An uncommitted start offset would make the shutdown wait for its commit.
        stage.caught_up()?;
        suspended.signal(Signal::SIGSTOP)?;
        let mut joining = start_worker(&stage, protocol)?;
        wait_for_group_state(&stage, "PreparingRebalance", 3)?;
        stop_worker(&stage, &mut joining, 2)?;
        stop_worker(&stage, &mut established, 1)?;
        suspended.signal(Signal::SIGCONT)?;
        stage.settled(1)?;
    }
    Ok(())
}

#[test]
fn member_leaves_while_its_sync_group_request_is_pending() -> Result<()> {
    for protocol in CLASSIC_PROTOCOLS {
        let (mut stage, proxy) = Stage::behind_proxy("pending-sync", 2)?;
        let _leader = start_worker(&stage, protocol)?;
        stage.settled(1)?;
        delay_next_response(&proxy, ApiKey::JoinGroup, WAIT_TIMEOUT);
        stage.brokers = stage.cluster.bootstrap().into();
        let mut follower = start_worker(&stage, protocol)?;
        wait_for_group_state(&stage, "CompletingRebalance", 2)?;
        stop_worker(&stage, &mut follower, 1)?;
    }
    Ok(())
}

#[test]
fn member_leaves_while_the_response_to_its_first_join_is_in_flight() -> Result<()> {
    for protocol in filter_protocols([KIP_848, COOPERATIVE, RANGE]) {
        let (mut stage, proxy) = Stage::behind_proxy("first-join", 1)?;
        stage.brokers = stage.cluster.bootstrap().into();
        let _established = start_worker(&stage, protocol)?;
        stage.settled(1)?;
        stage.brokers = proxy.bootstrap();
        let api_key = match protocol {
            KIP_848 => ApiKey::ConsumerGroupHeartbeat,
            _ => ApiKey::JoinGroup,
        };
        delay_next_response(&proxy, api_key, Duration::from_secs(2));
        let mut worker = start_worker(&stage, protocol)?;
        wait_until("the first join", || Ok(proxy.injected_fault_count() == 1))?;
        if protocol == KIP_848 {
            wait_for("the new member", 2, || Ok(stage.member_ids()?.len()))?;
        }
        stop_worker(&stage, &mut worker, 1)?;
        // A member id from MEMBER_ID_REQUIRED is not listed, but blocks rebalances until it expires.
        let _successor = start_worker(&stage, protocol)?;
        stage.settled(2)?;
    }
    Ok(())
}
