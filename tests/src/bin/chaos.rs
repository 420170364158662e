//! Runs workers on a real cluster under real faults, and exits with 0 only if every promise held.

// Cargo builds only the program that it is asked to run, so this one holds the worker too.
mod worker;

use std::env;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, value_parser};
use highmark_tests::chaos::{self, Settings, Summary, WORKER};

/// Starts three Kafka nodes on loopback, and a group of workers for each protocol and mode. Kills, stops
/// and freezes workers, kills and restarts nodes, and adds partitions, under steady input. Then checks the
/// history, and prints its verdict last.
#[derive(Parser)]
struct Arguments {
    /// For how long new rounds of faults begin. There is at least one.
    #[arg(long, default_value_t = 60)]
    seconds: u64,
    /// Chooses the faults and the records.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Records a second, each of which every group handles.
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u32).range(1..))]
    rate: u32,
    /// Workers in each group.
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(2..=6))]
    workers: u8,
}

fn run(arguments: &Arguments) -> anyhow::Result<Summary> {
    chaos::run(&Settings {
        seed: arguments.seed,
        duration: Duration::from_secs(arguments.seconds),
        rate: arguments.rate,
        workers: arguments.workers.into(),
        program: env::current_exe()?,
    })
}

fn main() -> ExitCode {
    if env::args_os().next().is_some_and(|name| name == WORKER) {
        return worker::main();
    }
    let arguments = Arguments::parse();
    let seed = arguments.seed;
    match run(&arguments) {
        Ok(summary) => {
            println!("PASS seed {seed}: the promises held: {summary}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            let reason = format!("{error:#}").replace('\n', " | ");
            println!("FAIL seed {seed}: {reason}");
            ExitCode::FAILURE
        }
    }
}
