//! What the group's news does: partitions are assigned, revoked or lost.

use super::Step;
use crate::client::Command;
use crate::engine::Engine;
use crate::engine::output::{About, Hook, Level};
use crate::vocabulary::hooks::{Rebalance, ShutdownStep};
use crate::vocabulary::partition::{Listed, TopicPartition};

impl Engine {
    pub(in crate::engine) fn on_assigned(&mut self, mut partitions: Vec<TopicPartition>) {
        self.confirm_membership(self.out.now);
        // A commit that the rebalance refused can land now.
        self.commit_soon();
        partitions.sort();
        partitions.dedup();
        partitions.retain(|partition| {
            !self.owned.contains_key(partition)
                && self.config.subscription.route(partition.topic()).is_some()
        });
        let took = self
            .group
            .rebalancing_since
            .take()
            .map(|since| self.out.now - since);
        self.meter_assignment(took, !partitions.is_empty());
        let elapsed = took.unwrap_or_default();
        if partitions.is_empty() || self.group.shutdown.is_some() {
            return;
        }
        self.counts.rebalances += 1;
        let after = took.map_or(String::new(), |took| format!(" after {took:.0?}"));
        let text = format_args!(
            "assigned {}{after}; this member now has {} partitions",
            Listed(&partitions),
            self.owned.len() + partitions.len()
        );
        self.out.log(Level::Info, "assigned", About::Pool, text);
        let after_hooks = self.out.hook(Hook::Assigned(Rebalance {
            partitions: partitions.clone(),
            elapsed,
        }));
        let mut sources = Vec::new();
        for partition in partitions {
            let Some(topic) = self.topic_named(partition.topic()) else {
                continue;
            };
            let slot = self.open(partition, topic);
            self.assignments[slot].after_hooks = after_hooks;
            sources.push(self.assignments[slot].source.clone());
        }
        self.out.command(Command::Locate(sources));
    }

    pub(in crate::engine) fn on_revoked(&mut self, partitions: &[TopicPartition]) {
        let now = self.out.now;
        let mut slots = Vec::from_iter(
            partitions
                .iter()
                .filter_map(|partition| self.owned.get(partition).copied()),
        );
        let mut place = self.group.handovers.len();
        if let Some(shutdown) = &self.group.shutdown {
            // Once the shutdown's own drain is over, leaving the group answers the revoke soon enough.
            let Some(last) = self
                .group
                .handovers
                .back_mut()
                .filter(|last| matches!(last.step, Step::Draining { .. } | Step::Drained))
            else {
                return;
            };
            debug_assert!(last.is_shutdown && shutdown.step == ShutdownStep::Draining);
            last.slots.retain(|slot| !slots.contains(slot));
            place -= 1;
        }
        slots.retain(|slot| {
            !self
                .group
                .handovers
                .iter()
                .any(|other| other.slots.contains(slot))
        });
        self.group.rebalancing_since.get_or_insert(now);
        self.begin_handover(place, slots, false);
    }

    pub(in crate::engine) fn on_lost(&mut self) {
        let slots = self.owned_slots();
        self.group
            .handovers
            .iter_mut()
            .for_each(|handover| handover.slots.clear());
        let since = *self.group.rebalancing_since.insert(self.out.now);
        if slots.is_empty() {
            return;
        }
        if !self.are_committed(&slots) {
            self.group
                .shutdown
                .iter_mut()
                .for_each(|shutdown| shutdown.committed = false);
        }
        let rebalance = self.rebalance(&slots, since);
        self.counts.rebalances += 1;
        let listed = Listed(&rebalance.partitions);
        let text = format_args!(
            "lost {listed}; their running records are cancelled, and nothing is committed for them"
        );
        self.out.log(Level::Error, "lost", About::Pool, text);
        self.out.hook(Hook::Lost(rebalance));
        self.fence(&slots);
    }
}
