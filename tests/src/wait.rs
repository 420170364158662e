//! Waiting for a condition. The deadline only ends a run that has failed: it measures nothing.

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// How long any one wait may last. Generous, so that a loaded machine passes.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

/// Asks `condition` until it holds. An error from it ends the wait.
pub fn wait_until(what: &str, condition: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, true, condition)
}

/// Asks `probe` until it gives `wanted`. A timeout shows the last answer.
pub fn wait_for<T: PartialEq + Debug>(
    what: &str,
    wanted: T,
    probe: impl FnMut() -> Result<T>,
) -> Result<()> {
    wait_up_to(WAIT_TIMEOUT, what, wanted, probe)
}

pub(crate) fn wait_up_to<T: PartialEq + Debug>(
    patience: Duration,
    what: &str,
    wanted: T,
    mut probe: impl FnMut() -> Result<T>,
) -> Result<()> {
    let started = Instant::now();
    loop {
        let asked = Instant::now();
        let seen = probe().with_context(|| format!("while waiting for {what}"))?;
        if seen == wanted {
            return Ok(());
        }
        ensure!(
            started.elapsed() < patience,
            "waited {patience:?} for {what}: wanted {wanted:?}, last saw {seen:?}"
        );
        // A costly probe must leave the processor to what it is waiting for.
        sleep((asked.elapsed() * 2).clamp(Duration::from_millis(25), Duration::from_secs(1)));
    }
}
