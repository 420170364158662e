//! One assignment of one partition: how it begins, when it may run, and how it ends.
//!
//! Each assignment has fresh state. One that is gone lingers until its last call has ended, and until
//! then the partition's next assignment starts nothing.

use std::sync::Arc;

use super::checkpoint::{self, Doubt};
use super::entry::Phase;
use super::failure::eviction::CheckpointPressure;
use super::fetching::Fetch;
use super::keys::Keys;
use super::moment::Moment;
use super::observe::LagHistory;
use super::output::{About, Level};
use super::ready::Ready;
use super::tracker::Tracker;
use super::untried::UntriedCounts;
use super::{Engine, Slot, TopicId};
use crate::client::Commit;
use crate::settings::budget::Load;
use crate::settings::pool::{Mode, OutOfRange, Scope};
use crate::vocabulary::error::Error;
use crate::vocabulary::partition::{Epoch, Incarnation, Position, Source, TopicPartition};

pub(super) struct Assignment {
    pub source: Arc<Source>,
    pub topic: TopicId,
    pub stage: Stage,
    /// Whether its start is known. Until then `tracker` means nothing.
    pub located: bool,
    pub tracker: Tracker,
    pub fetch: Fetch,
    pub keys: Keys,
    pub ready: Ready,
    /// Its records in the tracker.
    pub window: Load,
    /// Its records in calls.
    pub busy: usize,
    pub untried: UntriedCounts,
    /// Whether its records may start. `Engine::reconsider` derives it.
    pub runnable: bool,
    /// The hook calls that must end before it starts.
    pub after_hooks: u64,
    /// Whether it is in its topic's rotation, and in each of the queues for intake.
    pub in_rotation: bool,
    pub in_hungry: bool,
    pub in_starved: bool,
    /// What the broker is known to have.
    pub acknowledged: Option<Commit>,
    /// The last offset that the broker acknowledged.
    pub committed: Option<i64>,
    /// When the last commit was sent that the broker refused outright.
    pub refused_at: Option<Moment>,
    /// While set, the broker may hold a checkpoint that this assignment does not follow. It is the
    /// number of the first commit that would replace it.
    pub voided: Option<u64>,
    /// Whether its checkpoint is nearly too large.
    pub crowded: bool,
    /// Set with `crowded`, until failing records have been evicted for it.
    pub checkpoint_pressure: Option<CheckpointPressure>,
    pub lag: LagHistory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Active,
    /// Nothing starts, but results still count and are committed.
    Draining,
    /// Fenced: results are ignored, and nothing is committed.
    Gone,
}

impl Assignment {
    pub fn partition(&self) -> &TopicPartition {
        &self.source.partition
    }
}

impl Engine {
    pub(super) fn open(&mut self, partition: TopicPartition, topic: TopicId) -> Slot {
        self.serial += 1;
        let slot = self.assignments.vacant_key();
        self.owned.insert(partition.clone(), slot);
        self.topics[topic].slots.push(slot);
        self.assignments.insert(Assignment {
            source: Source::new(
                partition,
                Epoch {
                    slot: slot as u32,
                    serial: self.serial,
                },
            ),
            topic,
            stage: Stage::Active,
            located: false,
            tracker: Tracker::new(Position::at(0), None),
            fetch: Fetch::new(),
            keys: Keys::default(),
            ready: Ready::default(),
            window: Load::default(),
            busy: 0,
            untried: UntriedCounts::default(),
            runnable: false,
            after_hooks: 0,
            in_rotation: false,
            in_hungry: false,
            in_starved: false,
            acknowledged: None,
            committed: None,
            refused_at: None,
            voided: None,
            crowded: false,
            checkpoint_pressure: None,
            lag: LagHistory::default(),
        })
    }

    /// The slot of an assignment that has not been fenced.
    pub(super) fn slot_of(&self, epoch: Epoch) -> Option<Slot> {
        let assignment = self.assignments.get(epoch.slot as usize)?;
        (assignment.source.epoch == epoch && assignment.stage != Stage::Gone)
            .then_some(epoch.slot as usize)
    }

    /// Sets where an assignment starts. With no `metadata` the group has no commit, and gets one at once.
    pub(super) fn locate(&mut self, slot: Slot, position: Position, metadata: Option<Vec<u8>>) {
        let assignment = &mut self.assignments[slot];
        let partition = assignment.partition().clone();
        let incarnation = assignment.source.incarnation();
        let stored = metadata.as_deref().unwrap_or_default();
        let checkpoint = match checkpoint::decode(&partition, incarnation, position.offset, stored)
        {
            Ok(checkpoint) => checkpoint,
            Err(Doubt::EarlierTopic) => return self.disown_commit(slot, position.offset),
            Err(doubt) => {
                let text =
                    format_args!("ignoring the commit's metadata ({doubt}); no record is skipped");
                let about = About::Record(&partition, position.offset);
                self.out.log(Level::Warn, "checkpoint_ignored", about, text);
                None
            }
        };
        assignment.tracker = Tracker::new(position, checkpoint);
        assignment.located = true;
        match metadata {
            Some(metadata) => {
                let metadata = String::from_utf8_lossy(&metadata).into_owned();
                assignment.committed = Some(position.offset);
                assignment.acknowledged = Some(Commit {
                    partition,
                    incarnation,
                    position,
                    metadata,
                });
            }
            None => self.commit_soon(),
        }
        self.survey_soon();
        self.fetch_from(slot, position);
    }

    /// Starts at the beginning of a topic whose commit was meant for an earlier one of its name.
    fn disown_commit(&mut self, slot: Slot, offset: i64) {
        let partition = self.assignments[slot].partition().clone();
        if self.config.out_of_range == OutOfRange::Stop {
            return self.fail(Error::OutOfRange {
                partition,
                offset,
                resume: 0,
            });
        }
        let text = format_args!(
            "the commit of offset {offset} was made for a topic that has since been recreated; starting afresh at 0"
        );
        let about = About::Partition(&partition);
        self.out.log(Level::Error, "log_truncated", about, text);
        self.locate(slot, Position::at(0), None);
    }

    /// Replaces an assignment by one that starts at `offset` and knows nothing of what was finished.
    pub(super) fn start_afresh(
        &mut self,
        slot: Slot,
        incarnation: Incarnation,
        offset: i64,
    ) -> Slot {
        let old = &self.assignments[slot];
        let (partition, topic, after_hooks) = (old.partition().clone(), old.topic, old.after_hooks);
        self.fence(&[slot]);
        let slot = self.open(partition, topic);
        self.assignments[slot].after_hooks = after_hooks;
        self.assignments[slot].source.bind(incarnation);
        self.locate(slot, Position::at(offset), None);
        self.void_checkpoint(slot);
        slot
    }

    pub(super) fn is_paused(&self, slot: Slot) -> bool {
        let assignment = &self.assignments[slot];
        let scopes = || {
            [
                Scope::Pool,
                Scope::Topic(assignment.partition().topic.clone()),
                Scope::Partition(assignment.partition().clone()),
            ]
        };
        !self.paused.is_empty() && scopes().iter().any(|scope| self.paused.contains(scope))
    }

    /// Derives from all of its reasons to stand still whether an assignment's records may start.
    pub(super) fn reconsider(&mut self, slot: Slot) {
        let assignment = &self.assignments[slot];
        let runnable = assignment.stage == Stage::Active
            && assignment.after_hooks <= self.hooks_done
            && assignment.voided.is_none()
            && !self.is_paused(slot)
            && !self.is_rewinding(slot)
            && !self
                .lingering
                .iter()
                .any(|&old| self.assignments[old].partition() == assignment.partition());
        let assignment = &mut self.assignments[slot];
        if std::mem::replace(&mut assignment.runnable, runnable) == runnable {
            return;
        }
        if !runnable {
            let topic = assignment.topic;
            return self.dissolve_batch(topic);
        }
        if matches!(self.config.mode, Mode::BoundedChannel { .. }) {
            while let Some(id) = self.assignments[slot].ready.pop() {
                self.make_ready(id);
            }
        }
        self.rotate_in(slot);
        self.offer_intake(slot);
        self.request_read(slot);
    }

    pub(super) fn reconsider_all(&mut self) {
        for slot in self.owned_slots() {
            self.reconsider(slot);
        }
    }

    pub(super) fn owned_slots(&self) -> Vec<Slot> {
        self.owned.values().copied().collect()
    }

    /// Stops the assignments' intake and their starts, and tells their handlers.
    pub(super) fn drain(&mut self, slots: &[Slot]) {
        self.abandon_fetching(slots);
        for &slot in slots {
            let assignment = &mut self.assignments[slot];
            assignment.stage = Stage::Draining;
            self.out.actions.draining.push(assignment.source.clone());
            self.reconsider(slot);
        }
        self.out.wake();
    }

    /// Ends the assignments: cancels their calls, and from now on ignores their results.
    pub(super) fn fence(&mut self, slots: &[Slot]) {
        self.drain(slots);
        self.cancel_calls_of(slots);
        for &slot in slots {
            let assignment = &mut self.assignments[slot];
            assignment.stage = Stage::Gone;
            self.owned.remove(assignment.partition());
            self.topics[assignment.topic]
                .slots
                .retain(|&other| other != slot);
        }
        let mut topics = Vec::from_iter(slots.iter().map(|&slot| self.assignments[slot].topic));
        topics.sort_unstable();
        topics.dedup();
        self.unschedule(&topics, None);
        self.lingering.extend(slots);
        self.retire_ended();
    }

    /// Frees the fenced assignments whose last call has ended.
    pub(super) fn retire_ended(&mut self) {
        let (ended, lingering): (Vec<_>, _) = self
            .lingering
            .iter()
            .partition(|&&slot| self.assignments[slot].busy == 0);
        self.lingering = lingering;
        for slot in ended {
            let mut assignment = self.assignments.remove(slot);
            let topic = &mut self.topics[assignment.topic];
            topic.rotation.retain(|&other| other != slot);
            for id in Vec::from_iter(assignment.tracker.unfinished(&self.entries)) {
                let entry = assignment.tracker.finish(&mut self.entries, id);
                debug_assert_ne!(entry.phase, Phase::Running);
                if let Some(state) = &entry.failure {
                    topic.evidence.remove_record(id, &state.history);
                }
                self.chunks.release(entry.bytes);
            }
            self.intake.forget(slot, assignment.window);
            if let Some(&next) = self.owned.get(assignment.partition()) {
                self.reconsider(next);
            }
        }
    }
}
