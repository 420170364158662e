//! Several pools on the simulated cluster and a virtual clock, with settings and faults that a seed chooses.
//!
//! The same seed gives the same history. The handlers write that history themselves, so the checker
//! relies on nothing that a pool says of its own work.

mod handler;
mod plan;
mod recorder;
mod storm;

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::history::History;
use plan::Plan;

/// A seed takes a fraction of a second. One that takes this long is spinning with its clock stopped.
const HANG: Duration = Duration::from_secs(120);

/// What came of one seed.
pub struct Run {
    /// What happened.
    pub history: History,
    /// The first broken promise, with the seed and the settings that it chose.
    pub verdict: Result<()>,
}

/// Runs and checks one seed.
pub fn simulate(seed: u64) -> Run {
    let plan = Plan::draw(seed);
    let context =
        format!("seed {seed} failed; `simulate --from {seed} --seeds 1` replays it\n{plan:?}");
    let (history, verdict) = match run_apart(plan) {
        Ok(run) => (run.history, run.verdict),
        Err(error) => (History::default(), Err(error)),
    };
    Run {
        history,
        verdict: verdict.context(context),
    }
}

/// Runs on a thread of its own, so that a panic or a hang still comes out with its seed.
fn run_apart(plan: Plan) -> Result<Run> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build()?;
    let (sender, receiver) = channel();
    std::thread::spawn(move || {
        let (history, outcome) = runtime.block_on(storm::run(&plan));
        let verdict = outcome.and_then(|()| history.check(&plan.promises()).at_least_once());
        // The receiver is gone only if it has reported a hang.
        let _ = sender.send(Run { history, verdict });
    });
    match receiver.recv_timeout(HANG) {
        Ok(run) => Ok(run),
        Err(RecvTimeoutError::Timeout) => bail!("it still runs after {HANG:?}"),
        Err(RecvTimeoutError::Disconnected) => bail!("it panicked"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_promises_hold_through_hundreds_of_seeds() -> Result<()> {
        (0..300).try_for_each(|seed| simulate(seed).verdict)
    }

    /// A late commit at a hand-over, a late start of an old assignment, and a truncation behind repeats.
    #[test]
    fn the_promises_hold_in_rare_orders_of_events() -> Result<()> {
        [20_208, 44_566, 48_193, 56_810]
            .into_iter()
            .try_for_each(|seed| simulate(seed).verdict)
    }

    #[test]
    fn a_seed_replays_exactly_and_another_differs() {
        for seed in 0..20 {
            let history = simulate(seed).history;
            assert!(history == simulate(seed).history, "seed {seed}");
            assert!(history != simulate(seed + 1).history, "seed {seed}");
        }
    }
}
