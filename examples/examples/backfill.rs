//! A backfill under a group of its own, with a progress bar and the time left. It ends by itself.
//!
//! `backfill run --help` shows how to run it between two times on your own topic. Start it on several
//! machines to share the work, or again to go on after an interruption.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use highmark::{Control, Failure, Kafka, Mode, Pool, Record, Stop, shutdown_signal};
use highmark_examples::{Demo, Order, orders, own_settings};
use humantime::parse_rfc3339_weak as time;
use indicatif::{ProgressBar, ProgressStyle};

/// Exports the orders of a past period, one on each line of standard output.
#[derive(clap::Parser)]
struct Settings {
    #[arg(long, value_name = "HOST:PORT")]
    brokers: String,
    /// A group that only this backfill uses
    #[arg(long)]
    group: String,
    #[arg(long)]
    topic: String,
    /// The first time that is taken, such as 2026-03-01T00:00:00Z
    #[arg(long, value_parser = time)]
    from: SystemTime,
    /// The first time that is left out
    #[arg(long, value_parser = time)]
    until: SystemTime,
    /// Keep it low enough to leave room for the live service
    #[arg(long, default_value_t = 10)]
    concurrency: usize,
}

#[highmark::handler(json)]
async fn export(order: Record<Order>, bar: &ProgressBar) -> Result<(), Failure> {
    tokio::time::sleep(Duration::from_millis(20)).await; // stands in for a warehouse
    bar.suspend(|| println!("exported order {}", order.id));
    Ok(())
}

async fn backfill(
    kafka: Kafka,
    topic: &str,
    times: Option<Range<SystemTime>>,
    concurrency: usize,
) -> Result<()> {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}, {eta} left")?;
    let bar = ProgressBar::no_length().with_style(style);
    let builder = Pool::builder(kafka)
        .topic(topic, export(bar.clone()))
        .mode(Mode::KeyOrdered)
        .concurrency(concurrency);
    let pool = match times {
        Some(times) => builder.between(times).build()?,
        None => builder.stop_at(Stop::End).build()?,
    };
    tokio::spawn(show_progress(pool.control(), bar.clone()));
    let report = pool.run_until(shutdown_signal()).await?;
    bar.finish_and_clear();
    ensure!(report.reached_stop, "interrupted; run it again to go on");
    println!(
        "the backfill is complete; this run took {} records",
        report.finished
    );
    Ok(())
}

async fn show_progress(control: Control, bar: ProgressBar) {
    loop {
        if let Some(progress) = control.status().progress {
            let is_first = bar.length().is_none();
            bar.set_length(progress.total);
            bar.set_position(progress.done);
            if is_first {
                bar.reset_eta(); // what earlier runs did says nothing about the pace
            }
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    if let Some(settings) = own_settings::<Settings>() {
        let kafka = Kafka::new(&settings.brokers, &settings.group);
        let times = Some(settings.from..settings.until);
        return backfill(kafka, &settings.topic, times, settings.concurrency).await;
    }
    // The embedded cluster cannot look up a time, so this takes the whole topic.
    let demo = Demo::with_orders(&orders(1_000, 100)).await?;
    backfill(
        Kafka::new(&demo.brokers, &demo.group),
        &demo.topic,
        None,
        10,
    )
    .await
}
