//! Steering a pool while it runs. None of it causes a rebalance.

use highmark::testing::{Member, Message, until};
use highmark::{ControlError, Mode, Rate, Retry, Scope};
use tokio::time::sleep;

use crate::support::*;

async fn finished_in(member: &Member, seconds: u64) -> u64 {
    let before = member.status().finished;
    sleep(secs(seconds)).await;
    member.status().finished - before
}

#[tokio::test(start_paused = true)]
async fn a_pause_stops_exactly_its_scope_for_as_long_as_it_takes() {
    for mode in MODES {
        let scopes = [(Scope::Pool, 0), (TOPIC.into(), 1), ((TOPIC, 1).into(), 2)];
        for (scope, still_running) in scopes {
            let rig = Rig::new(2);
            rig.cluster.create_topic("other", 1);
            let member = rig.start(
                rig.pool(&Gate::new())
                    .mode(mode)
                    .topic("other", Gate::new()),
            );
            settle().await;
            member.control().pause(scope.clone()).unwrap();
            rig.fill(0, 1);
            rig.fill(1, 1_000);
            settle().await;
            rig.cluster.send("other", Message::new("v"));
            assert!(finished_in(&member, 1_000).await <= 1);
            assert_eq!(
                member.status().finished,
                still_running,
                "{mode:?} {scope:?}"
            );
            member.control().resume(scope).unwrap();
            member.caught_up().await;
            assert_eq!(
                (member.status().finished, member.status().rebalances),
                (1_002, 1)
            );
        }
    }
}

#[test]
fn a_pause_of_a_misspelt_topic_is_refused() {
    let control = Rig::new(1).pool(&Gate::new()).build().unwrap().control();
    let unknown = Err(highmark::ControlError::UnknownTopic("typo".into()));
    assert_eq!(control.pause("typo"), unknown);
    assert_eq!(control.pause(("typo", 0)), unknown);
    assert_eq!(control.resume("typo"), unknown);
}

#[tokio::test(start_paused = true)]
async fn a_pause_lets_running_calls_finish_and_commit_and_holds_back_retries() {
    let (rig, gate) = (Rig::filled(1, 10), Gate::taking(secs(1)));
    gate.fail(|_, offset| offset == 2);
    let member = rig.start(rig.pool(&gate).concurrency(3));
    gate.until_running(3).await;
    member.control().pause(Scope::Pool).unwrap();
    settle().await;
    assert_eq!((rig.started().len(), rig.committed(0)), (3, Some(2)));
    assert!(member.status().partitions[0].paused);
}

#[tokio::test(start_paused = true)]
async fn a_partition_runs_only_when_every_pause_over_it_is_lifted_even_after_a_rebalance() {
    let rig = Rig::filled(1, 1);
    let member = rig.start(rig.pool(&Gate::new()));
    let scopes = [Scope::Pool, TOPIC.into(), (TOPIC, 0).into()];
    for scope in &scopes {
        member.control().pause(scope.clone()).unwrap();
    }
    for scope in scopes {
        settle().await;
        rig.group.rebalance();
        settle().await;
        assert!(rig.started().is_empty(), "before {scope:?} is resumed");
        member.control().resume(scope).unwrap();
    }
    member.caught_up().await;
}

#[tokio::test(start_paused = true)]
async fn backpressure_and_a_pause_do_not_undo_each_other_in_any_order() {
    for (pause_first, resume_first) in [(false, false), (false, true), (true, false), (true, true)]
    {
        let (rig, gate) = (Rig::new(1), Gate::holding(|_, _| true));
        let member = rig.start(rig.pool(&gate).concurrency(4).buffer(200, 1 << 20));
        if pause_first {
            member.control().pause(TOPIC).unwrap();
        }
        rig.fill(0, 5_000);
        settle().await;
        member.control().pause(TOPIC).unwrap();
        if resume_first {
            member.control().resume(TOPIC).unwrap();
            settle().await;
            assert_eq!(rig.started().len(), 4);
            assert!(rig.faults.counters().read_records < 1_500);
            gate.open();
        } else {
            let started = rig.started();
            gate.open();
            settle().await;
            assert_eq!(rig.started(), started);
            member.control().resume(TOPIC).unwrap();
        }
        member.caught_up().await;
        rig.assert_each_succeeded_once();
    }
}

#[tokio::test(start_paused = true)]
async fn the_concurrency_goes_up_at_once_and_down_as_calls_end() {
    for mode in MODES {
        let (rig, gate) = (Rig::filled(16, 100), Gate::taking(secs(10)));
        let member = rig.start(rig.pool(&gate).mode(mode).concurrency(2));
        sleep(secs(1)).await;
        member.control().set_concurrency(12).unwrap();
        sleep(millis(1)).await;
        assert_eq!(gate.running(), 12, "{mode:?}");
        member.control().set_concurrency(3).unwrap();
        sleep(secs(5)).await;
        assert_eq!(gate.running(), 12);
        sleep(secs(10)).await;
        assert_eq!((gate.running(), member.status().rebalances), (3, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn each_rate_can_be_set_changed_and_lifted() {
    for which in 0..3 {
        let rig = Rig::new(1);
        rig.send_keys(0, &"a".repeat(1_000));
        let member = rig.start(rig.pool(&Gate::new()));
        let set = |rate| match which {
            0 => member.control().set_rate_limit(rate),
            1 => member.control().set_topic_rate_limit(TOPIC, rate),
            _ => member.control().set_key_rate_limit(TOPIC, rate),
        };
        for (rate, calls) in [
            (Rate::per_minute(1), 1),
            (Rate::per_second(50), 500),
            (Rate::per_minute(1), 0),
        ] {
            set(Some(rate)).unwrap();
            let finished = finished_in(&member, 10).await;
            assert!(
                (calls..=calls + 2).contains(&finished),
                "{which}: {finished}"
            );
        }
        set(None).unwrap();
        sleep(millis(10)).await;
        assert_eq!(
            (member.status().finished, member.status().rebalances),
            (1_000, 1)
        );
        assert_eq!(rig.succeeded(), Vec::from_iter(0..1_000));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stuck_record_can_be_skipped_or_dead_lettered_whether_it_hangs_or_waits() {
    for (hangs, skip) in [(false, false), (false, true), (true, false), (true, true)] {
        let (rig, first) = (Rig::new(1), |_, offset| offset == 0);
        let gate = if hangs {
            Gate::holding(first)
        } else {
            Gate::failing(first)
        };
        rig.send_keys(0, "aa");
        let builder = rig
            .pool(&gate)
            .retry(Retry::new().backoff(secs(900), secs(900)));
        let member = rig.start(builder.dead_letter(DLQ));
        settle().await;
        let control = member.control().clone();
        let verdict = if skip {
            control.skip(TOPIC, 0, 0)
        } else {
            control.dead_letter(TOPIC, 0, 0)
        };
        verdict.unwrap();
        settle().await;
        assert_eq!(
            (rig.started(), rig.committed(0), gate.running()),
            (vec![0, 1], Some(2), 0)
        );
        assert_eq!(rig.cluster.records(DLQ).len(), usize::from(!skip));
        assert_eq!(member.status().skipped, u64::from(skip));
    }
}

#[tokio::test(start_paused = true)]
async fn a_verdict_on_a_record_behind_others_waits_for_its_turn() {
    let (rig, gate) = (Rig::filled(1, 3), Gate::holding(|_, _| true));
    let member = rig.start(rig.pool(&gate).mode(Mode::PartitionOrdered));
    gate.until_running(1).await;
    member.control().skip(TOPIC, 0, 1).unwrap();
    gate.open();
    member.caught_up().await;
    assert_eq!(rig.started(), [0, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_command_that_cannot_work_is_refused_and_says_why() {
    use ControlError::*;
    let (rig, gate) = (Rig::filled(1, 2), Gate::holding(|_, offset| offset == 1));
    let member = rig.start(rig.pool(&gate));
    until(|| member.status().finished == 1).await;
    let control = member.control();
    assert!(matches!(control.set_concurrency(0), Err(Invalid(_))));
    assert!(matches!(
        control.set_rate_limit(Some(Rate::per_second(0))),
        Err(Invalid(_))
    ));
    assert!(matches!(
        control.set_topic_rate_limit("x", None),
        Err(UnknownTopic(_))
    ));
    assert!(matches!(
        control.set_key_rate_limit("x", None),
        Err(UnknownTopic(_))
    ));
    assert!(matches!(control.skip(TOPIC, 7, 1), Err(NotAssigned(_))));
    assert!(matches!(control.skip(TOPIC, 0, 0), Err(NoSuchRecord(..))));
    assert!(matches!(control.skip(TOPIC, 0, 2), Err(NoSuchRecord(..))));
    assert!(matches!(
        control.dead_letter(TOPIC, 0, 1),
        Err(NoDeadLetters(_))
    ));
    gate.open();
    member.caught_up().await;
    rig.assert_each_succeeded_once();
}

#[tokio::test(start_paused = true)]
async fn any_number_of_skipped_records_may_wait_behind_one_that_runs() {
    let (rig, gate) = (Rig::new(1), Gate::holding(|_, _| true));
    rig.send_keys(0, &"k".repeat(20_002));
    let builder = (1..=20_000).fold(rig.pool(&gate), |pool, offset| pool.skip(TOPIC, 0, offset));
    let member = rig.start(builder);
    settle().await;
    gate.open();
    member.caught_up().await;
    assert_eq!(rig.started(), [0, 20_001]);
    assert_eq!(member.status().skipped, 20_000);
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_record_stops_its_partition_until_an_operator_or_the_skip_list_skips_it() {
    for mode in MODES {
        let rig = Rig::filled(2, 6);
        rig.faults.corrupt(TOPIC, 0, 2);
        rig.faults.corrupt(TOPIC, 1, 4);
        let member = rig.start(rig.pool(&Gate::new()).mode(mode).skip(TOPIC, 1, 4));
        sleep(secs(60)).await;
        assert_eq!([0, 1].map(|it| rig.committed(it)), [Some(2), Some(6)]);
        assert_logged(&["ERROR", "t[0] offset 2: cannot be read", "skip offset 2"]);

        assert!(member.control().skip(TOPIC, 0, 3).is_err());
        member.control().skip(TOPIC, 0, 2).unwrap();
        member.caught_up().await;
        assert_eq!((rig.succeeded().len(), member.status().skipped), (10, 2));
    }
}
