//! A backlog of which each record is published again. It is scored on what the output topic holds.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Backlog, Stage, Trial};
use crate::job::{Contestant, Setup, Work};
use crate::metric::Sample;

pub struct Relay(pub Backlog);

impl Relay {
    /// Gives what `trial` gives, and how many records it published.
    fn publishing<T>(
        &self,
        stage: &Stage,
        setup: &Setup,
        trial: impl FnOnce(&Setup) -> Result<T>,
    ) -> Result<(T, u64)> {
        let topics = stage.empty_topics(1, self.0.shape.partitions)?;
        let result = trial(&Setup {
            work: Work::Publish(topics.names[0].clone()),
            ..setup.clone()
        })?;
        let published: i64 = stage.admin().log_ends(&topics.names[0])?.iter().sum();
        Ok((result, published.try_into()?))
    }
}

impl Trial for Relay {
    fn length(&self, contestant: Contestant, setup: &Setup) -> Duration {
        self.0.length(contestant, setup)
    }

    fn prepare(&self, stage: &Stage, setup: &Setup) -> Result<()> {
        self.0.prepare(stage, setup)
    }

    fn run(&self, stage: &Stage, contestant: Contestant, setup: &Setup) -> Result<Sample> {
        let timed = |setup: &Setup| self.0.time(stage, contestant, setup);
        let (outcome, published) = self.publishing(stage, setup, timed)?;
        let records = outcome.records.min(published);
        Ok(Sample::new(records, outcome.elapsed, outcome.usage))
    }

    fn rounds(&self) -> usize {
        self.0.rounds()
    }

    fn needs_check(&self) -> bool {
        true
    }

    fn check(&self, stage: &Stage, contestant: Contestant, setup: &Setup) -> Result<()> {
        let checked = |setup: &Setup| self.0.check_records(stage, contestant, setup);
        let (records, published) = self.publishing(stage, setup, checked)?;
        ensure!(
            published == records,
            "{published} were published of {records} records"
        );
        Ok(())
    }
}
