//! Tells a pool the bounds of its logs, the size of its group and which of its topics are missing.

use std::sync::Arc;

use super::World;
use crate::Unavailable;
use crate::client::Survey;
use crate::settings::subscription::Subscription;
use crate::testing::journal::MemberId;
use crate::vocabulary::partition::Source;

impl World {
    pub(super) fn survey(
        &self,
        member: MemberId,
        subscription: &Subscription,
        sources: &[Arc<Source>],
        census: bool,
    ) -> Survey {
        let node = &self.nodes[member];
        let logs = sources.iter().filter_map(|source| {
            let logs = &self.topics.get(source.partition.topic())?.logs;
            let log = logs.get(source.partition.partition() as usize)?;
            Some((source.epoch, log.start..log.end))
        });
        let group = self.groups.get(&node.membership.group);
        let missing = subscription
            .names()
            .filter(|&name| !self.topics.contains_key(name));
        Survey {
            logs: logs.collect(),
            members: group
                .filter(|_| census && !node.cut)
                .map(|group| group.seats.len()),
            unavailable: missing
                .map(|name| (name.into(), Unavailable::Missing))
                .collect(),
        }
    }
}
