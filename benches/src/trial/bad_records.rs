//! A backlog with a dead-letter topic, of which the run reads only a part.
//!
//! At the end of a backlog, failing records wait out their retry budget. So the run ends at its time cap,
//! and has no untimed pass.

use std::time::Duration;

use anyhow::Result;

use super::{Backlog, Stage, Trial};
use crate::job::{Contestant, Setup};
use crate::metric::{DEAD_LETTERS, Sample};

pub struct BadRecords(pub Backlog);

impl Trial for BadRecords {
    fn length(&self, contestant: Contestant, setup: &Setup) -> Duration {
        self.0.length(contestant, setup)
    }

    fn prepare(&self, stage: &Stage, setup: &Setup) -> Result<()> {
        self.0.prepare(stage, setup)
    }

    fn run(&self, stage: &Stage, contestant: Contestant, setup: &Setup) -> Result<Sample> {
        let letters = stage.empty_topics(1, 1)?;
        let setup = Setup {
            dead_letter: Some(letters.names[0].clone()),
            ..setup.clone()
        };
        let sample = self.0.run(stage, contestant, &setup)?;
        let letter_count: i64 = stage.admin().log_ends(&letters.names[0])?.iter().sum();
        Ok(sample.with(DEAD_LETTERS, letter_count as f64))
    }
}
