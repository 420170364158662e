//! Joining, staying in and dropping out of a group.

use highmark::testing::until;
use highmark::{Error, Mode, Protocol, Topics};
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn spare_members_idle_and_take_over_in_turn() {
    for protocol in PROTOCOLS {
        let rig = Rig::new(1);
        let start = || rig.start(Gate::new().pool(rig.kafka().protocol(protocol)));
        let mut members = vec![start(), start(), start()];
        while !members.is_empty() {
            rig.fill(0, 5);
            members[0].caught_up().await;
            let owns: Vec<_> = members
                .iter()
                .map(|it| it.status().partitions.len())
                .collect();
            assert_eq!(owns.iter().sum::<usize>(), 1);
            let owner = owns.iter().position(|&count| count == 1).unwrap();
            members.remove(owner).stop().await.unwrap();
        }
        rig.assert_each_succeeded_once();
    }
}

#[tokio::test(start_paused = true)]
async fn an_assignment_and_its_revocation_in_one_poll_leave_no_ghost() {
    let rig = Rig::new(1);
    let member = rig.start(rig.pool(&Gate::new()));
    settle().await;
    rig.cluster.add_partitions(TOPIC, 1);
    rig.faults.revoke(GROUP, TOPIC, 1);
    rig.faults.revoke(GROUP, TOPIC, 0);
    rig.cluster.add_partitions(TOPIC, 1);
    (0..3).for_each(|partition| rig.fill(partition, 2));
    member.caught_up().await;
    assert_eq!(member.status().partitions.len(), 3);
    rig.assert_each_succeeded_once();
}

#[tokio::test(start_paused = true)]
async fn a_static_member_restarts_with_no_rebalance() {
    let (rig, gate) = (Rig::filled(4, 300), Gate::taking(millis(50)));
    let start = |id| rig.start(gate.pool(rig.kafka().instance_id(id)).concurrency(2));
    let (steady, restarted) = (start("a"), start("b"));
    sleep(secs(2)).await;
    let (rebalances, partitions) = (steady.status().rebalances, restarted.partitions());
    restarted.stop().await.unwrap();
    settle().await;
    assert_eq!(rig.group.members(), 2);
    let restarted = start("b");
    restarted.caught_up().await;
    assert_eq!(
        (steady.status().rebalances, restarted.partitions()),
        (rebalances, partitions)
    );
    rig.assert_each_succeeded_once();
}

#[tokio::test(start_paused = true)]
async fn a_static_member_leaves_for_good_when_asked_to() {
    let rig = Rig::new(1);
    let pool = || Gate::new().pool(rig.kafka().instance_id("a"));
    let member = rig.start(pool().leave_for_good(true));
    settle().await;
    member.stop().await.unwrap();
    assert_eq!(rig.group.members(), 0);

    let member = rig.start(pool());
    settle().await;
    member.control().shutdown_for_good();
    member.stopped().await.unwrap();
    assert_eq!(rig.group.members(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_fenced_member_cancels_its_work_and_stops_with_a_typed_error() {
    let (rig, gate) = (Rig::filled(1, 2), Gate::holding(|_, _| true));
    let kafka = rig.kafka().instance_id("a");
    let old = rig.start(gate.pool(kafka.clone()));
    gate.until_running(2).await;
    let new = rig.start(Gate::new().pool(kafka));
    let error = old.stopped().await.unwrap_err();
    assert!(matches!(error, Error::Fenced { .. }), "{error}");
    assert_eq!(gate.running(), 0);
    new.caught_up().await;
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_cannot_join_says_why() {
    let rig = Rig::new(1);
    let _eager = rig.start(Gate::new().pool(rig.kafka().protocol(Protocol::Range)));
    settle().await;
    let error = rig
        .start(rig.pool(&Gate::new()))
        .stopped()
        .await
        .unwrap_err();
    assert!(matches!(error, Error::CannotJoin(_)), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_cut_off_stops_starting_records_and_later_joins_again() {
    let (rig, gate) = (Rig::filled(1, 3_000), Gate::taking(millis(100)));
    let member = rig.start(rig.pool(&gate).mode(Mode::PartitionOrdered));
    settle().await;
    rig.faults.cut(member.id(), true);
    sleep(SESSION + millis(200)).await;
    let started = rig.started().len();
    assert!(started > 400, "{started}");
    sleep(secs(120)).await;
    assert_eq!(rig.started().len(), started);
    rig.faults.cut(member.id(), false);
    member.caught_up().await;
}

#[tokio::test(start_paused = true)]
async fn a_member_that_was_cut_off_while_idle_does_not_start_new_records() {
    let rig = Rig::filled(1, 1);
    let member = rig.start(rig.pool(&Gate::new()));
    member.caught_up().await;
    rig.faults.cut(member.id(), true);
    sleep(SESSION * 2).await;
    rig.fill(0, 1);
    settle().await;
    assert_eq!(rig.started(), [0]);
}

#[tokio::test(start_paused = true)]
async fn a_long_quiet_spell_does_not_delay_the_next_record() {
    let rig = Rig::filled(1, 1);
    let _member = rig.start(rig.pool(&Gate::new()));
    sleep(secs(3_600)).await;
    rig.fill(0, 1);
    sleep(millis(1)).await;
    assert_eq!(rig.succeeded(), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn commits_that_work_again_end_the_stop() {
    let (rig, gate) = (Rig::filled(1, 1_000), Gate::taking(millis(100)));
    let member = rig.start(rig.pool(&gate).concurrency(1));
    settle().await;
    rig.faults.hold_commits(true);
    sleep(secs(200)).await;
    assert!(rig.started().len() < 600);
    rig.faults.hold_commits(false);
    member.caught_up().await;
    rig.assert_each_succeeded_once();
}

#[tokio::test(start_paused = true)]
async fn a_client_that_fails_or_panics_ends_the_run_and_leaves_the_group() {
    for panics in [false, true] {
        let (rig, gate) = (Rig::filled(1, 2), Gate::holding(|_, _| true));
        let member = rig.start(rig.pool(&gate));
        gate.until_running(2).await;
        match panics {
            true => rig.faults.panic_client(member.id()),
            false => rig.faults.fail_client(member.id()),
        }
        match member.stopped().await.unwrap_err() {
            Error::Internal(_) if panics => {}
            Error::Client(_) if !panics => {}
            error => panic!("{error}"),
        }
        gate.until_running(0).await;
        assert_eq!((rig.group.members(), rig.faults.counters().clients), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn state_returns_to_nothing_as_topics_come_and_go() {
    let (rig, gate) = (Rig::new(1), Gate::new());
    let pool = || {
        rig.builder(Mode::KeyOrdered)
            .topic(Topics::matching("day.*"), gate.clone())
    };
    let tasks = || {
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks()
    };
    let member = rig.start(pool());
    settle().await;
    let baseline = tasks();
    for day in 0..30 {
        let topic = format!("day{day}");
        rig.cluster.create_topic(&topic, 2);
        rig.cluster.send(&topic, "v");
        let guest = rig.start(pool());
        guest.caught_up().await;
        guest.stop().await.unwrap();
    }
    member.caught_up().await;
    assert_eq!(tasks(), baseline);
    rig.faults.cut(member.id(), true);
    let _heir = rig.start(pool());
    until(|| rig.group.members() == 1).await;
    member.control().shutdown();
    rig.faults.cut(member.id(), false);
    until(|| member.has_stopped()).await;
    let status = member.status();
    assert_eq!((status.topics.len(), status.partitions.len()), (0, 0));
    assert_eq!((status.buffered_records, status.buffered_bytes), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn the_start_and_each_rebalance_are_logged() {
    let rig = Rig::new(1);
    let kafka = rig.kafka().client_id("billing-7").instance_id("pod-7");
    let _member = rig.start(Gate::new().pool(kafka));
    settle().await;
    assert_logged(&["INFO", "billing-7", "pod-7", "cooperative-sticky"]);
    let earlier = logged(&["INFO", "t[0]"]).len();
    rig.group.rebalance();
    settle().await;
    assert!(logged(&["INFO", "t[0]"]).len() >= earlier + 2);
}
