//! Attempts that outlast `max.poll.interval.ms`.

use highmark::testing::{Member, Outcome, until};
use highmark::{Error, FailureClass, Overrun};
use tokio::time::sleep;

use crate::support::*;

fn start(rig: &Rig, gate: &Gate, policy: Overrun) -> Member {
    let kafka = rig.kafka().max_poll_interval(secs(6));
    rig.start(gate.pool(kafka).on_overrun(policy))
}

#[tokio::test(start_paused = true)]
async fn handlers_that_outlast_the_interval_finish_once_with_no_rebalance() {
    let (rig, gate) = (Rig::new(2), Gate::taking(secs(20)));
    (0..2).for_each(|partition| rig.send_keys(partition, "aabb"));
    let member = start(&rig, &gate, Overrun::Report);
    member.caught_up().await;
    assert_eq!(
        (member.status().rebalances, member.status().overruns),
        (1, 8)
    );
    assert_eq!(rig.started().len(), 8);
}

#[tokio::test(start_paused = true)]
async fn a_hung_attempt_is_named_before_the_budget_runs_out_and_again_after() {
    let (rig, gate) = (Rig::filled(1, 50), Gate::holding(|_, offset| offset == 41));
    let member = start(&rig, &gate, Overrun::Report);
    sleep(millis(5_900)).await;
    assert_logged(&["WARN", "t[0]", "41"]);
    assert_eq!((member.status().overruns, logged(&["ERROR"]).len()), (0, 0));
    sleep(secs(1)).await;
    assert_logged(&["ERROR", "t[0]", "41"]);
    assert_eq!((member.status().overruns, gate.running()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn time_spent_waiting_for_a_worker_is_not_charged_to_an_attempt() {
    let (rig, gate) = (Rig::filled(1, 20), Gate::taking(secs(2)));
    let builder = gate.pool(rig.kafka().max_poll_interval(secs(6)));
    let member = rig.start(builder.concurrency(1).on_overrun(Overrun::Leave));
    member.caught_up().await;
    assert_eq!((member.status().overruns, logged(&["WARN"]).len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn by_choice_an_overrun_cancels_that_attempt_alone_and_retries_it() {
    let (rig, gate) = (Rig::filled(1, 1), Gate::holding(|_, _| true));
    let member = start(&rig, &gate, Overrun::Cancel);
    sleep(secs(4)).await;
    rig.send_keys(0, "b");
    until(|| rig.started() == [0, 1, 0]).await;
    gate.open();
    member.caught_up().await;
    let attempts = rig.group.attempts();
    assert!(matches!(
        attempts[0].outcome,
        Some(Outcome::Failed {
            class: FailureClass::Retry,
            ..
        })
    ));
    assert_eq!((attempts.len(), attempts[2].number), (3, 2));
}

#[tokio::test(start_paused = true)]
async fn by_choice_an_overrun_gives_up_the_membership_even_a_static_one() {
    let (rig, gate) = (Rig::filled(1, 5), Gate::holding(|_, offset| offset == 2));
    let kafka = rig.kafka().max_poll_interval(secs(6)).instance_id("a");
    let member = rig.start(gate.pool(kafka).on_overrun(Overrun::Leave));
    let error = member.stopped().await.unwrap_err();
    assert!(matches!(error, Error::Overrun { offset: 2, .. }), "{error}");
    assert_eq!(rig.group.members(), 0);
    assert_eq!(rig.finish().await, [2]);
}

#[tokio::test(start_paused = true)]
async fn a_drain_that_runs_out_names_a_record_that_it_waited_for() {
    let (rig, gate) = (Rig::filled(1, 50), Gate::holding(|_, offset| offset == 41));
    let _member = rig.start(rig.pool(&gate).drain_deadline(secs(2)));
    settle().await;
    rig.group.rebalance();
    settle().await;
    assert_logged(&["WARN", "t[0]", "41"]);
}

#[tokio::test(start_paused = true)]
async fn hung_calls_that_take_every_worker_are_logged_and_diagnosed_within_30_seconds() {
    let (rig, gate) = (Rig::filled(1, 2_000), Gate::taking(millis(10)));
    gate.hold(|_, offset| offset % 100 == 7);
    let member = rig.start(rig.pool(&gate).concurrency(8));
    until(|| member.status().finished == 700).await;
    sleep(secs(29)).await;
    assert_eq!(
        logged(&["WARN", "calls_hung", "t[0] offset 7:", "8 calls"]).len(),
        1
    );
    let get_cause = || Some(member.control().diagnosis().bottleneck?.name());
    assert_eq!(get_cause(), Some("hung_calls"));
    gate.open();
    sleep(millis(100)).await;
    assert_ne!(get_cause(), Some("hung_calls"));
}

#[tokio::test(start_paused = true)]
async fn calls_that_usually_take_long_and_calls_after_an_idle_period_are_not_reported_as_hung() {
    let (rig, gate) = (Rig::filled(1, 6), Gate::taking(secs(60)));
    let member = rig.start(rig.pool(&gate).concurrency(1));
    // Until a call has ended, nothing says how long one takes.
    until(|| member.status().finished == 1).await;
    let earlier_warnings = logged(&["calls_hung"]);
    member.caught_up().await;
    sleep(secs(600)).await;
    rig.fill(0, 1);
    member.caught_up().await;
    assert_eq!(logged(&["calls_hung"]), earlier_warnings);
}
