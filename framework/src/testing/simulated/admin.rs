//! Responds to requests for the simulated cluster's offsets, at once.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::{Shared, World};
use crate::TopicPartition;
use crate::client::admin::{Admin, AdminError, Offsets, Request};

pub(super) struct SimulatedAdmin {
    pub world: Shared,
    pub group: Arc<str>,
}

impl Admin for SimulatedAdmin {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Offsets, AdminError>> {
        let offsets = self.world.lock().find_offsets(&self.group, request);
        Box::pin(std::future::ready(Ok(offsets)))
    }
}

impl World {
    fn find_offsets(&self, group: &str, request: Request) -> Offsets {
        let logs = self.topics.values().flat_map(|topic| &topic.logs);
        let offsets = logs.filter_map(|log| {
            let partition = log.partition();
            let is_requested = |partitions: &[TopicPartition]| partitions.contains(partition);
            let offset = match &request {
                Request::Starts(topics) => topics.route(partition.topic()).map(|_| log.start),
                Request::Ends(partitions) if is_requested(partitions) => Some(log.end),
                Request::Time(partitions, millis) if is_requested(partitions) => {
                    let mut records = log.records.iter();
                    Some(records.find(|it| it.timestamp() >= Some(*millis))?.offset())
                }
                Request::Commits(partitions) if is_requested(partitions) => {
                    Some(self.position_in(group, log)?.offset)
                }
                _ => None,
            };
            Some((partition.clone(), offset?))
        });
        offsets.collect()
    }
}
