//! A contestant's process: it consumes as its [`Job`] says, and prints what it measured.

mod bare;
mod client;
mod handler;
mod handmade;
mod meter;
mod pool;

use anyhow::{Result, bail};
use futures::future::{AbortHandle, AbortRegistration};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use self::handler::Handler;
pub use self::handler::{overshoot, steps_in};
use crate::job::{Contestant, Job};

/// Fires on SIGTERM. Looking at it costs a poll loop one atomic load.
type Stop = AbortRegistration;

pub fn run(job: Job) -> Result<()> {
    let mut runtime = Builder::new_multi_thread();
    match job.setup.threads {
        Some(1) => runtime = Builder::new_current_thread(),
        Some(threads) => _ = runtime.worker_threads(threads),
        None => {}
    }
    runtime.enable_all().build()?.block_on(consume(job))
}

async fn consume(job: Job) -> Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn".into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .init();

    let handler = &*Box::leak(Box::new(Handler::new(&job)?));
    let (trigger, stop) = AbortHandle::new_pair();
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::spawn(async move {
        terminate.recv().await;
        trigger.abort();
    });
    if let Some(goal) = job.goal {
        std::thread::spawn(move || {
            let result = meter::wait_for(goal).and_then(|()| print_outcome());
            let failed = result
                .inspect_err(|error| eprintln!("error: {error:#}"))
                .is_err();
            std::process::exit(failed.into())
        });
    }
    match job.contestant {
        Contestant::Highmark => pool::run(job, handler, stop).await?,
        Contestant::Bare | Contestant::Plain => bare::run(job, handler, stop).await?,
        Contestant::Handmade => handmade::run(job, handler, stop).await?,
        rival => bail!("{} is a program of its own", rival.name()),
    }
    print_outcome()
}

fn print_outcome() -> Result<()> {
    println!("{}", serde_json::to_string(&meter::outcome()?)?);
    Ok(())
}
