//! Runs the seeded simulation, and exits with 0 only if every promise held.

use std::process::ExitCode;

use anyhow::ensure;
use clap::Parser;
use highmark_tests::exit_code;
use highmark_tests::simulation::simulate;
use tracing_subscriber::EnvFilter;

/// Runs pools on a simulated cluster under faults that a seed chooses, and checks their promises.
/// RUST_LOG turns on the pools' log.
#[derive(Parser)]
struct Arguments {
    /// How many seeds to run.
    #[arg(long, default_value_t = 1_000)]
    seeds: u64,
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Print each history. An offset in it is the record's serial number.
    #[arg(long)]
    history: bool,
}

fn main() -> ExitCode {
    let Arguments {
        seeds,
        from,
        history,
    } = Arguments::parse();
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("off"));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_ansi(false)
        .without_time()
        .init();
    exit_code(run(from, seeds, history))
}

fn run(from: u64, seeds: u64, print_history: bool) -> anyhow::Result<()> {
    let (mut failed, mut records) = (0, 0);
    for seed in (0..seeds).map(|n| from.wrapping_add(n)) {
        let run = simulate(seed);
        records += run.history.sent.len();
        for entry in run.history.entries.iter().filter(|_| print_history) {
            println!("{:?} member {} {:?}", entry.at, entry.member, entry.deed);
        }
        if let Err(error) = run.verdict {
            failed += 1;
            println!("{error:?}\n");
        }
    }
    ensure!(failed == 0, "{failed} of {seeds} seeds failed");
    println!("the promises held for {seeds} seeds and {records} records");
    Ok(())
}
