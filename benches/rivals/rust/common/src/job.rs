//! The part of the harness's contract (`benches/src/job.rs`) that a rival needs.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::usage::Usage;

#[derive(Deserialize)]
pub struct Job {
    pub brokers: String,
    pub group: String,
    pub topics: Vec<String>,
    pub setup: Setup,
    pub goal: Option<Goal>,
    pub ledger: Option<PathBuf>,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Goal {
    pub records: u64,
    pub cap: Duration,
}

#[derive(Deserialize)]
pub struct Setup {
    pub mode: Mode,
    pub concurrency: NonZeroUsize,
    pub work: Work,
    pub live: bool,
    adaptive: bool,
    style: String,
    rate_limit: Option<u32>,
    dead_letter: Option<String>,
    protocol: String,
    instance_id: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub enum Mode {
    Partition,
    Key,
    Shared,
    Channel,
}

#[derive(Clone, Copy, Deserialize)]
pub enum Work {
    Calls(u32),
}

#[derive(Serialize)]
pub struct Outcome {
    pub records: u64,
    pub elapsed: Duration,
    pub usage: Usage,
    pub rebalances: u64,
    pub coalesced_calls: u64,
}

impl Job {
    pub(crate) fn from_last_argument() -> Result<Self> {
        let text = std::env::args().next_back().unwrap_or_default();
        let job: Self = serde_json::from_str(&text)
            .context("the last argument is not a job that a rival can do")?;
        let setup = &job.setup;
        ensure!(
            setup.style == "Closure"
                && !setup.adaptive
                && setup.rate_limit.is_none()
                && setup.dead_letter.is_none(),
            "a rival has no other style than Closure, and no adaptive limit, rate limit or dead letters"
        );
        ensure!(
            setup.protocol == "Cooperative" && setup.instance_id.is_none(),
            "this rival runs only as a dynamic, cooperative member"
        );
        Ok(job)
    }
}
