//! The ways in which a contestant is put through a workload and measured.

mod backlog;
mod bad_records;
mod batches;
mod crash;
mod deploy;
mod downstream;
mod feed;
mod gaps;
mod idle;
mod process;
mod relay;
mod server;
mod stage;
mod steady;
mod timeline;

use std::time::Duration;

use anyhow::Result;

pub use self::backlog::{Backlog, Size};
pub use self::bad_records::BadRecords;
pub use self::crash::Crash;
pub use self::deploy::Deploy;
pub use self::downstream::{Adaptive, Outage, RateLimit};
pub use self::idle::Idle;
pub use self::relay::Relay;
pub use self::stage::Stage;
pub use self::steady::Steady;
pub use self::timeline::{Input, Timeline};
use crate::job::{Contestant, Setup};
use crate::metric::Sample;

pub trait Trial: Sync {
    /// About how long a round takes on two quiet cores, once the contestant has started.
    fn length(&self, contestant: Contestant, setup: &Setup) -> Duration;

    /// Writes the backlog that the rounds read, so that no writing disturbs a measurement.
    fn prepare(&self, _: &Stage, _: &Setup) -> Result<()> {
        Ok(())
    }

    /// One round.
    fn run(&self, stage: &Stage, contestant: Contestant, setup: &Setup) -> Result<Sample>;

    /// How many rounds to run unless the user says. Scenarios are long, and have one.
    fn rounds(&self) -> usize {
        1
    }

    /// Whether the rounds keep no ledger, so that count and order need a pass of their own.
    fn needs_check(&self) -> bool {
        false
    }

    /// That pass.
    fn check(&self, _: &Stage, _: Contestant, _: &Setup) -> Result<()> {
        Ok(())
    }
}
