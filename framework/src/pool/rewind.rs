//! Rewinding partitions while the pool runs.

use tokio::time::{Instant, timeout_at};

use super::control::Control;
use super::logs::RETRY_TIMEOUT;
use crate::settings::extent::Start;
use crate::settings::pool::Scope;
use crate::vocabulary::error::ControlError;
use crate::vocabulary::partition::TopicPartition;

impl Control {
    /// Takes this member's partitions within `scope` back to `to`, so that their records run again.
    ///
    /// Each partition stops starting records, waits for the running ones until the drain deadline, drops
    /// its checkpoint and goes on from the new offset. It never goes forwards: for a place beyond its
    /// first unfinished record, it goes on from that record. This returns each partition's new offset
    /// once the broker has acknowledged it.
    ///
    /// If the place is not in one of the logs, no partition is rewound.
    pub async fn rewind(
        &self,
        scope: impl Into<Scope>,
        to: Start,
    ) -> Result<Vec<(TopicPartition, i64)>, ControlError> {
        to.check("rewind")?;
        let (scope, shared) = (scope.into(), &self.shared);
        let partitions = shared.with(|engine| engine.partitions_in(&scope))?;
        let find = async {
            let logs = self.logs().await?;
            let places = partitions.into_iter().map(|it| (it, to)).collect();
            let offsets = logs.find(places).await?;
            (offsets.iter()).try_for_each(|(partition, &offset)| logs.check(partition, offset))?;
            Ok(offsets)
        };
        let offsets = find.await.map_err(ControlError::Position)?;
        let (answers, drain) = shared.with(|engine| {
            let answers = offsets
                .iter()
                .map(|(it, &offset)| engine.rewind(it, offset));
            (Vec::from_iter(answers), engine.drain_deadline())
        });
        let deadline = Instant::now() + drain + RETRY_TIMEOUT;
        let mut rewound = Vec::new();
        for (partition, answer) in offsets.into_keys().zip(answers) {
            match timeout_at(deadline, answer).await {
                Ok(Ok(offset)) => rewound.push((partition, offset)),
                _ => return Err(ControlError::RewindUnconfirmed(partition)),
            }
        }
        Ok(rewound)
    }
}
