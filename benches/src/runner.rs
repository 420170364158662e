//! Carries out a plan. A turn that fails costs only its own entry's figures.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;

use crate::plan::{Check, LANES, Plan, Turn};
use crate::report::Outputs;
use crate::results::{Entry, Results};
use crate::trial::Stage;
use crate::workload::Variant;

pub struct Runner<'a> {
    pub stage: Stage,
    pub variants: &'a [Variant],
    pub outputs: &'a Outputs,
    pub results: Mutex<Results>,
}

impl Runner<'_> {
    /// Fails only if the broker does.
    pub fn run(&self, plan: &Plan<'_>) -> Result<()> {
        std::thread::scope(|scope| {
            scope.spawn(|| self.prepare(plan));
            in_lanes(&plan.checks, |check| self.check(check));
        });
        self.stage.cluster.check()?;
        in_lanes(&plan.together, |turns| {
            turns.iter().for_each(|turn| self.time(turn))
        });
        for turn in &plan.alone {
            self.stage.cluster.check()?;
            self.time(turn);
        }
        Ok(())
    }

    /// Backwards, so that what the page cache has no room for is what matters least.
    fn prepare(&self, plan: &Plan<'_>) {
        for Turn { variant, .. } in plan.turns().rev() {
            // The turn itself tries again, and reports a failure.
            let _ = survive(|| variant.trial.prepare(&self.stage, &variant.setup));
        }
    }

    fn check(&self, Check { turn, covers }: &Check<'_>) {
        let Variant { trial, setup, .. } = turn.variant;
        self.take(turn, covers, || {
            trial.check(&self.stage, turn.contestant, setup)?;
            Ok("count and order hold".into())
        });
    }

    fn time(&self, turn: &Turn<'_>) {
        let Variant { trial, setup, .. } = turn.variant;
        self.take(turn, &[turn.entry()], || {
            let sample = trial.run(&self.stage, turn.contestant, setup)?;
            let figures: Vec<_> = sample
                .figures
                .iter()
                .map(|(metric, value)| format!("{} {}", metric.label, metric.show(*value)))
                .collect();
            self.results.lock().add(turn.entry(), sample);
            Ok(figures.join("; "))
        });
    }

    fn take(&self, turn: &Turn<'_>, covers: &[Entry], work: impl FnOnce() -> Result<String>) {
        let progress = &self.stage.progress;
        let left_out = {
            let results = self.results.lock();
            results.has_failed(turn.entry()) || turn.is_needless(&results)
        };
        if left_out || !self.stage.programs.contains_key(&turn.contestant) {
            return progress.0.inc(1);
        }
        progress.0.set_message(turn.to_string());
        let outcome = survive(work);
        let mut results = self.results.lock();
        let said = outcome.unwrap_or_else(|error| {
            for &entry in covers {
                let reason = if entry == turn.entry() {
                    format!("{error:#}")
                } else {
                    format!("it failed in {turn}")
                };
                results.failures.push((entry, reason));
            }
            format!("failed: {error:#}")
        });
        progress.0.inc(1);
        progress.say(&format!("{turn}: {said}"));
        if let Err(error) = survive(|| self.outputs.write(self.variants, &results)) {
            progress.say(&format!("{error:#}"));
        }
    }
}

fn survive<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("the harness panicked")))
}

fn in_lanes<T: Sync>(items: &[T], work: impl Fn(&T) + Sync) {
    let items = Mutex::new(items.iter());
    let next = || items.lock().next();
    std::thread::scope(|scope| {
        for _ in 0..LANES {
            scope.spawn(|| std::iter::from_fn(next).for_each(&work));
        }
    });
}
