//! The examples as processes. `cargo test` builds them; a run with `--test broker` alone needs
//! `cargo build --workspace --examples` first.

use std::collections::BTreeSet;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result};
use highmark_examples::{Order, Shop, orders};
use highmark_tests::{Message, Scratch, Signal, wait_until};
use humantime::format_rfc3339;
use nix::unistd::Pid;

use super::{an_hour_ago, read, value};
use crate::stage::Stage;

fn example(name: &str, stage: &Stage) -> Result<Command> {
    let tests = std::env::current_exe()?;
    let programs = tests.parent().context("no folder")?;
    let mut command = Command::new(programs.with_file_name("examples").join(name));
    command.args(["run", "--brokers", &stage.brokers, "--group", &stage.group]);
    Ok(command)
}

fn message(order: &Order) -> Message {
    Message::new(serde_json::to_vec(order).unwrap()).key(order.customer.clone())
}

fn exit_of(child: &mut Child) -> Result<ExitStatus> {
    wait_until("the example to end", || Ok(child.try_wait()?.is_some()))?;
    Ok(child.wait()?)
}

fn terminate(child: &mut Child) -> Result<ExitStatus> {
    nix::sys::signal::kill(Pid::from_raw(child.id().try_into()?), Signal::SIGTERM)?;
    exit_of(child)
}

#[test]
fn the_order_service_killed_ten_times_charges_each_order_once_and_publishes_for_each() -> Result<()>
{
    const KILLS: usize = 10;
    const ROUND: usize = 200;
    let mut stage = Stage::new("orders", 6)?;
    let events = stage.admin.topic("events", 3)?;
    let (runtime, scratch) = (tokio::runtime::Runtime::new()?, Scratch::new("orders")?);
    let shop = runtime.block_on(Shop::open())?;
    let mut service = example("order_service", &stage)?;
    service.args(["--orders", &stage.topic, "--events", &events]);
    service.args(["--shop", &shop.url, "--instance-id", "only", "--database"]);
    service.arg(scratch.path().join("orders.db"));

    let all = orders((KILLS * ROUND) as u32, 100);
    for (round, orders) in all.chunks(ROUND).enumerate() {
        stage.send(orders.iter().map(message))?;
        let mut child = scratch.spawn_logged(&mut service, "log")?;
        // Another point of the round each time, with orders at every step of the handler.
        let charges = round * ROUND + 10 + 15 * round;
        let charged = wait_until("charges", || Ok(shop.acts("charges").len() >= charges));
        charged.with_context(|| scratch.read("log"))?;
        child.kill()?;
        child.wait()?;
    }
    let mut child = scratch.spawn_logged(&mut service, "log")?;
    stage.caught_up().with_context(|| scratch.read("log"))?;
    child.kill()?;
    child.wait()?;

    let ids = Vec::from_iter(all.iter().map(|order| order.id));
    assert_eq!(shop.acts("charges"), ids);
    assert_eq!(shop.acts("reservations"), ids);
    assert!(shop.repeats() > 0, "no kill came in the middle of an order");
    let (mut announced, mut causes) = (BTreeSet::new(), BTreeSet::new());
    for event in read(&events)? {
        let paid: serde_json::Value = serde_json::from_str(value(&event))?;
        announced.insert(paid["order"].as_u64().context("no order")? as u32);
        causes.insert(event.header("cause").map(Vec::from));
    }
    assert_eq!(Vec::from_iter(announced), ids);
    assert_eq!(causes.len(), ids.len());
    Ok(())
}

#[test]
fn a_backfill_takes_exactly_its_period_across_a_rebalance_and_a_restart() -> Result<()> {
    let (mut stage, scratch) = (Stage::new("backfill", 6)?, Scratch::new("backfill")?);
    let first = an_hour_ago();
    let at = |second: u32| first + Duration::from_secs(second.into());
    // Ten orders a second, and every seventh is late by a minute, so that both edges are ragged.
    let second = |id: u32| id / 10 + if id.is_multiple_of(7) { 0 } else { 60 };
    let all = orders(7_000, 100);
    stage.send(
        all.iter()
            .map(|it| message(it).timestamp(at(second(it.id)))),
    )?;
    let (from, until) = (100, 600);
    let backfill = |log: &str, concurrency: &str| {
        let mut backfill = example("backfill", &stage)?;
        backfill.args(["--topic", &stage.topic, "--concurrency", concurrency]);
        backfill.args(["--from", &format_rfc3339(at(from)).to_string()]);
        backfill.args(["--until", &format_rfc3339(at(until)).to_string()]);
        scratch.spawn_logged(&mut backfill, log)
    };
    let exported = |log: &str| -> Vec<u32> {
        let text = scratch.read(log);
        let ids = text
            .lines()
            .filter_map(|it| it.strip_prefix("exported order "));
        ids.filter_map(|id| id.parse().ok()).collect()
    };
    // One record at a time, so that it is far from its end when it is interrupted.
    let start = |log: &str| -> Result<Child> {
        let child = backfill(log, "1")?;
        wait_until("an export", || Ok(!exported(log).is_empty()))
            .with_context(|| scratch.read(log))?;
        Ok(child)
    };

    let mut one = start("one")?;
    let mut two = start("two")?;
    for child in [&mut one, &mut two] {
        assert_eq!(terminate(child)?.code(), Some(1), "it was interrupted");
    }
    for log in ["three", "again"] {
        let status = exit_of(&mut backfill(log, "100")?)?;
        assert!(status.success(), "{}", scratch.read(log));
    }

    let mut handled = ["one", "two", "three", "again"].map(exported).concat();
    handled.sort_unstable();
    let wanted = (0..7_000).filter(|&id| (from..until).contains(&second(id)));
    assert_eq!(handled, Vec::from_iter(wanted));
    Ok(())
}
