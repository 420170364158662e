//! Runs Apache Kafka on loopback until SIGTERM or SIGINT, and leaves nothing behind.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use highmark_tests::{Cluster, Options};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

/// Runs Apache Kafka on loopback in a fresh folder, and prints `bootstrap=ADDRESS` once it serves.
#[derive(Parser)]
struct Flags {
    /// How many nodes to start
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=9))]
    nodes: u8,
    /// Tune Java to start quickly instead of to run fast
    #[arg(long)]
    quick_start: bool,
    /// A broker property
    #[arg(short = 'X', value_name = "KEY=VALUE", value_parser = highmark_tests::property)]
    properties: Vec<(String, String)>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    highmark_tests::exit_code(run(Flags::parse()).await)
}

async fn run(flags: Flags) -> Result<()> {
    let mut options = Options::new().nodes(flags.nodes.into());
    if !flags.quick_start {
        options = options.full_speed();
    }
    for (key, value) in &flags.properties {
        options = options.set(key, value);
    }

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    tokio::select! {
        result = serve(options) => result,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

/// Returns only if the cluster fails.
async fn serve(options: Options) -> Result<()> {
    // A plain thread, since the runtime would wait for a blocking task before it let us exit.
    let (started, cluster) = oneshot::channel();
    std::thread::spawn(move || drop(started.send(Cluster::start(options))));
    let cluster = cluster.await??;
    // One address is enough for a client to find the rest.
    let first = cluster.bootstrap().split(',').next().unwrap_or_default();
    println!("bootstrap={first}");
    loop {
        cluster.check()?;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
