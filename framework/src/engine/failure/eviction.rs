//! Finds the oldest failing records when they fill the buffer or a checkpoint, and gives each a last attempt.
//!
//! A failing record *holds* its own space and that of the records behind it in its key. That is measured by
//! a periodic scan, so a record that succeeds pays nothing for it.

use std::time::Duration;

use foldhash::HashMap;

use super::policy::ScopeHealth;
use crate::engine::entry::Phase;
use crate::engine::tracker::Id;
use crate::engine::{Engine, Slot, Timer, TopicId};
use crate::settings::budget::Load;
use crate::settings::pool::Mode;
use crate::vocabulary::failure::FailureClass;

const MIN_SCAN_INTERVAL: Duration = Duration::from_millis(100);
/// Keeps the scans of a very large buffer at about 1% of the engine's time.
const SCAN_INTERVAL_PER_RECORD: Duration = Duration::from_micros(2);
/// The part of the common window that failing records may hold. The rest keeps the workers supplied.
const MAX_HELD_SHARE: f64 = 0.75;

/// How full an assignment's checkpoint was when it was last encoded.
#[derive(Clone, Copy)]
pub(in crate::engine) struct CheckpointPressure {
    pub is_trimmed: bool,
    /// The limit on its size in bytes.
    pub limit: usize,
}

impl CheckpointPressure {
    /// How many of `failing_count` records must go. A few are not what fills a checkpoint.
    fn get_excess(self, failing_count: usize) -> usize {
        match self.is_trimmed {
            _ if failing_count < (self.limit / 8).max(32) => 0,
            true => failing_count / 2,
            false => failing_count / 4,
        }
    }
}

struct FailingRecord {
    age_rank: u64,
    id: Id,
    slot: Slot,
    held: Load,
}

/// What the failing records of one assignment hold.
#[derive(Default)]
struct AssignmentUsage {
    held: Load,
    failing_count: usize,
    checkpoint_excess: usize,
}

impl Engine {
    pub(in crate::engine) fn evict_failing_records(&mut self) {
        let common_window = self.common_window();
        let window_share = self.intake.window.share_of(common_window);
        let has_pressure = window_share > MAX_HELD_SHARE || self.has_checkpoint_pressure;
        if !has_pressure || self.out.now < self.next_eviction {
            return;
        }
        let scan_time = SCAN_INTERVAL_PER_RECORD * self.intake.window.records as u32;
        self.next_eviction = self.out.now + scan_time.max(MIN_SCAN_INTERVAL);

        let scopes = self.find_evictable_scopes();
        let failing_records = self.measure_failing_records(&scopes);
        let mut total_held = Load::default();
        let mut usages = HashMap::<Slot, AssignmentUsage>::default();
        for record in &failing_records {
            let usage = usages.entry(record.slot).or_default();
            usage.held += record.held;
            usage.failing_count += 1;
            total_held += record.held;
        }
        if std::mem::take(&mut self.has_checkpoint_pressure) {
            for (slot, assignment) in &mut self.assignments {
                let pressure = assignment.checkpoint_pressure.take();
                if let Some((pressure, usage)) = pressure.zip(usages.get_mut(&slot)) {
                    usage.checkpoint_excess = pressure.get_excess(usage.failing_count);
                }
            }
        }

        // Where something else fills the common window, a partition has only its own share.
        let is_starved = window_share >= 1.0 && self.has_idle_workers();
        let own_limit = self.share().part(2);
        for record in &failing_records {
            let usage = usages.entry(record.slot).or_default();
            let must_free_space = total_held.share_of(common_window) > MAX_HELD_SHARE
                || (is_starved && !usage.held.is_below(own_limit))
                || usage.checkpoint_excess > 0;
            let scope = &scopes[&self.assignments[record.slot].topic];
            if must_free_space && self.schedule_last_attempt(record, scope) {
                total_held -= record.held;
                usage.held -= record.held;
                usage.checkpoint_excess = usage.checkpoint_excess.saturating_sub(1);
            }
        }
        if !failing_records.is_empty() {
            self.out.wake_at(self.next_eviction);
        }
    }

    fn find_evictable_scopes(&self) -> HashMap<TopicId, ScopeHealth> {
        let topics = self.topics.iter().filter(|(_, topic)| {
            // A blocked partition takes no space that another needs, until most are blocked.
            let tolerated_count = match self.config.mode {
                Mode::PartitionOrdered => topic.slots.len() / 2,
                _ => 0,
            };
            topic.policy.can_evict() && topic.evidence.get_failing_count() > tolerated_count
        });
        topics
            .map(|(topic, _)| (topic, self.get_scope_health(topic)))
            .filter(|(_, scope)| !scope.is_breaker_open && !scope.is_flooded)
            .collect()
    }

    /// Oldest first.
    fn measure_failing_records(
        &self,
        scopes: &HashMap<TopicId, ScopeHealth>,
    ) -> Vec<FailingRecord> {
        let topics = scopes.keys().map(|&topic| &self.topics[topic]);
        let failing = topics.flat_map(|topic| topic.evidence.iter_failing());
        let mut records = Vec::from_iter(failing.map(|(age_rank, id)| {
            let mut held = Load::default();
            for id in std::iter::successors(Some(id), |&id| self.entries[id].successor) {
                let record = self.entries[id].bytes;
                let bytes = self.chunks.chunk(record).size_of(record.index as usize);
                held += Load { records: 1, bytes };
            }
            FailingRecord {
                age_rank,
                id,
                slot: self.entries[id].slot as usize,
                held,
            }
        }));
        records.sort_unstable_by_key(|it| (it.age_rank, self.entries[it.id].arrival));
        records
    }

    /// Says whether the record's next failure will make it a dead letter.
    fn schedule_last_attempt(&mut self, record: &FailingRecord, scope: &ScopeHealth) -> bool {
        let (now, entry) = (self.out.now, &mut self.entries[record.id]);
        let assignment = &self.assignments[record.slot];
        let topic = &self.topics[assignment.topic];
        let state = entry.failure.get_or_insert_default();
        let history = topic.evidence.get_attempt_history(now, &state.history);
        if !assignment.runnable
            || state.verdict.is_some()
            || !topic.policy.is_probably_bad(&history, scope)
        {
            return false;
        }
        state.history.request_space();
        // A delay that the handler has asked for stands.
        let is_backoff = (state.last_attempt).is_some_and(|it| it.class == FailureClass::Retry);
        if entry.phase == Phase::Waiting && is_backoff {
            let due = std::mem::replace(&mut state.retry_at, now);
            state.awaits_evidence = false;
            self.timers.remove(&(due, Timer::Retry(record.id)));
            self.make_ready(record.id);
        }
        true
    }
}
