//! A second signal ends the drain, wherever `shutdown_signal()` was awaited.

use anyhow::Result;
use highmark_tests::Signal;

use crate::stage::{Stage, job, stuck};

#[test]
fn a_second_signal_ends_the_drain_when_the_first_was_awaited_in_a_select() -> Result<()> {
    let mut stage = Stage::new("select", 1)?;
    stage.send([stuck(), job(0)])?;
    let mut worker = stage.worker("--mode shared --drain-deadline 200s --stop-after 1h")?;
    worker.wait_for_finished(1)?;
    worker.signal(Signal::SIGTERM)?;
    worker.wait_for_log("shutdown: Draining")?;
    worker.stop()
}
