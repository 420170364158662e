//! Measures highmark beside other consumers, on a real Kafka broker.
//!
//! A *workload* has one or more *variants*. Each is a *trial* that *contestants* go through in turn,
//! in processes of their own, and a list of *targets* for highmark.

mod about;
mod contestant;
mod data;
mod job;
mod limit;
mod list;
mod metric;
mod plan;
mod progress;
mod report;
mod results;
mod rivals;
mod runner;
mod stats;
mod target;
mod traffic;
mod trial;
mod usage;
mod workload;

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use highmark_tests::{Cluster, Options};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::about::About;
use crate::job::Contestant;
use crate::plan::{Choice, Plan};
use crate::progress::Progress;
use crate::report::Outputs;
use crate::results::Results;
use crate::runner::Runner;
use crate::trial::Stage;
use crate::workload::{Scale, Variant};

const OUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/bench");

/// Measures highmark beside other consumers, on a real Kafka broker.
#[derive(Parser)]
struct Args {
    /// Workloads such as `noop`, or single variants such as `noop/shared` [default: all]
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<String>,
    /// Print the variants, their contestants and how long they take, and run nothing
    #[arg(long)]
    list: bool,
    /// Run one round, at full size. Without names, run a five-minute tour of the main workloads
    #[arg(long)]
    quick: bool,
    /// Rounds of each variant, for every contestant [default: mostly 3, and 1 for scenarios]
    #[arg(long, value_name = "N")]
    rounds: Option<NonZeroUsize>,
    /// Run only this contestant; can be repeated
    #[arg(long, value_name = "CONTESTANT")]
    only: Vec<Contestant>,
    /// Decides keys, sizes and latencies
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Where report.md, results.json and charts/ go [default: target/bench]
    #[arg(long, value_name = "DIR", default_value = OUT, hide_default_value = true)]
    out: PathBuf,
    /// Also write the figures to this file, as a list of objects
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Measure nothing, and report these results.json files. A later one replaces the entries that it has
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["workloads", "list", "quick", "rounds", "only", "brokers"])]
    render: Vec<PathBuf>,
    /// Use this cluster instead of starting one. Filled topics stay on it for the next run
    #[arg(long, value_name = "HOST:PORT")]
    brokers: Option<String>,
    /// Shrinks every run, to try the program out
    #[arg(long, hide = true, default_value = "1")]
    scale: Scale,
    /// The script that builds a rival
    #[arg(long, hide = true, default_value = rivals::SCRIPT)]
    builder: PathBuf,
    /// Makes this process a contestant
    #[arg(long, hide = true)]
    job: Option<String>,
}

impl Args {
    /// The command, with only the flags that decide the figures.
    fn command(&self) -> String {
        let mut words = vec!["cargo run --release -p highmark-benches --".into()];
        words.extend(self.workloads.iter().cloned());
        words.extend(self.quick.then(|| "--quick".into()));
        words.extend(self.rounds.map(|rounds| format!("--rounds {rounds}")));
        words.extend(
            self.only
                .iter()
                .map(|only| format!("--only {}", only.name())),
        );
        words.push(format!("--seed {}", self.seed));
        words.join(" ")
    }
}

fn main() -> ExitCode {
    highmark_tests::exit_code(run(Args::parse()))
}

fn run(args: Args) -> Result<()> {
    if let Some(job) = &args.job {
        return contestant::run(serde_json::from_str(job)?);
    }
    let variants = workload::all(args.scale);
    let outputs = Outputs {
        folder: args.out.clone(),
        json: args.json.clone(),
    };
    if !args.render.is_empty() {
        let mut results = Results::default();
        for file in &args.render {
            results.merge(Results::read(file)?);
        }
        println!("{}", outputs.write(&variants, &results)?);
        return Ok(());
    }
    let choice = Choice {
        names: &args.workloads,
        only: &args.only,
        rounds: args.rounds.map(usize::from),
        quick: args.quick,
    };
    let plan = Plan::new(&variants, &choice)?;
    if args.list {
        list::print(&variants, &plan);
        return Ok(());
    }
    measure(&args, &variants, &plan, &outputs)
}

fn measure(args: &Args, variants: &[Variant], plan: &Plan<'_>, outputs: &Outputs) -> Result<()> {
    let mut results = Results::default();
    // Before the first trial, so that a bad path costs nothing.
    outputs.write(variants, &results)?;
    // An adaptive pool may open thousands of connections.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let progress = Progress::new(plan.checks.len() + plan.turns().count());

    let overshoot = contestant::overshoot();
    let is_trial = cfg!(debug_assertions) || args.scale != Scale::FULL;
    let mut about = About::new(&args.command(), is_trial, args.brokers.is_none(), overshoot);
    let mut programs = HashMap::new();
    let own = std::env::current_exe()?.to_string_lossy().into_owned();
    for &contestant in Contestant::value_variants() {
        let name = contestant.name();
        if !contestant.is_outside() {
            programs.insert(contestant, vec![own.clone(), "--job".into()]);
        } else if plan.turns().any(|turn| turn.contestant == contestant) {
            progress.say(&format!("building {name}"));
            match rivals::build(&args.builder, contestant) {
                Ok(built) => {
                    about.facts.push(format!("`{name}`: {}", built.versions));
                    programs.insert(contestant, built.command);
                }
                Err(error) => {
                    progress.say(&format!("{name} cannot be built: {error:#}"));
                    results.unbuilt.push((contestant, format!("{error:#}")));
                }
            }
        }
    }
    results.runs.push(about);

    progress.0.set_message("starting Kafka");
    let cluster = match &args.brokers {
        Some(brokers) => Cluster::attach(brokers)?,
        None => Cluster::start(Options::new().full_speed())?,
    };
    let runner = Runner {
        stage: Stage {
            cluster,
            seed: args.seed,
            overshoot,
            progress: progress.clone(),
            programs,
            filled: Default::default(),
            warm: Default::default(),
        },
        variants,
        outputs,
        results: results.into(),
    };
    let ran = runner.run(plan);
    progress.0.finish_and_clear();

    let results = runner.results.into_inner();
    println!("{}", outputs.write(variants, &results)?);
    eprintln!(
        "The report, its charts and the results are in {}",
        args.out.canonicalize()?.display()
    );
    ran?;
    ensure!(
        results.failures.is_empty(),
        "{} of the entries failed, as the report shows",
        results.failures.len()
    );
    Ok(())
}
