//! Takes a partition back: drain, fence, begin a new assignment without a checkpoint, commit.
//!
//! The assignment stays `Active` while it drains, so a hand-over or a shutdown can overtake a rewind.

use std::time::Duration;

use futures::channel::oneshot::{Receiver, Sender, channel};

use super::assignment::Stage;
use super::moment::Moment;
use super::output::{About, Level};
use super::{Engine, Slot};
use crate::settings::pool::Scope;
use crate::vocabulary::error::ControlError;
use crate::vocabulary::partition::{Epoch, TopicPartition};

pub(super) struct Rewind {
    epoch: Epoch,
    offset: i64,
    /// Of the drain. `None` once `epoch` names the new assignment.
    deadline: Option<Moment>,
    /// Takes the offset once it is committed. It is dropped if the assignment ends first.
    done: Sender<i64>,
}

impl Engine {
    /// This member's partitions within `scope`.
    pub fn partitions_in(&self, scope: &Scope) -> Result<Vec<TopicPartition>, ControlError> {
        let owned = self.owned.keys().cloned();
        match scope {
            Scope::Pool => Ok(owned.collect()),
            Scope::Topic(topic) if self.config.subscription.route(topic).is_none() => {
                Err(ControlError::UnknownTopic(topic.to_string()))
            }
            Scope::Topic(topic) => Ok(owned.filter(|it| it.topic == *topic).collect()),
            Scope::Partition(it) if self.owned.contains_key(it) => Ok(vec![it.clone()]),
            Scope::Partition(it) => Err(ControlError::NotAssigned(it.clone())),
        }
    }

    pub fn drain_deadline(&self) -> Duration {
        self.config.drain_deadline
    }

    pub fn rewind(&mut self, partition: &TopicPartition, offset: i64) -> Receiver<i64> {
        let (done, answer) = channel();
        if let Some(&slot) = self.owned.get(partition) {
            self.rewinds.push(Rewind {
                epoch: self.assignments[slot].source.epoch,
                offset,
                deadline: Some(self.out.now + self.config.drain_deadline),
                done,
            });
            self.reconsider(slot);
            self.out.wake();
        }
        answer
    }

    pub(super) fn is_rewinding(&self, slot: Slot) -> bool {
        let epoch = self.assignments[slot].source.epoch;
        let mut rewinds = self.rewinds.iter();
        rewinds.any(|rewind| rewind.epoch == epoch && rewind.deadline.is_some())
    }

    pub(super) fn advance_rewinds(&mut self) {
        // Backwards, so that the latest rewind of a partition wins. The others stay in the list
        // meanwhile, since they keep their partitions from running.
        for index in (0..self.rewinds.len()).rev() {
            let rewind = self.rewinds.remove(index);
            if let Some(rewind) = self.advance_rewind(rewind) {
                self.rewinds.insert(index, rewind);
            }
        }
    }

    /// Gives the rewind back unless it has ended.
    fn advance_rewind(&mut self, mut rewind: Rewind) -> Option<Rewind> {
        let slot = self.slot_of(rewind.epoch)?;
        let assignment = &self.assignments[slot];
        let Some(deadline) = rewind.deadline else {
            if assignment.committed.is_none() {
                return Some(rewind);
            }
            let _ = rewind.done.send(rewind.offset);
            return None;
        };
        if assignment.stage != Stage::Active {
            return None;
        }
        if !assignment.located || (assignment.busy > 0 && !self.out.has_come(deadline)) {
            return Some(rewind);
        }
        // Going forwards would finish records that nobody has handled.
        let highmark = assignment.tracker.highmark(&self.entries).offset;
        rewind.offset = rewind.offset.min(highmark);
        let about = About::Partition(assignment.partition());
        let text = format_args!("rewinding from offset {highmark} to {}", rewind.offset);
        self.out.log(Level::Info, "control", about, text);
        let slot = self.start_afresh(slot, assignment.source.incarnation(), rewind.offset);
        (rewind.epoch, rewind.deadline) = (self.assignments[slot].source.epoch, None);
        Some(rewind)
    }
}
