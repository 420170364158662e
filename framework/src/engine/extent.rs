//! Keeps a pool to its extent, its part of the log. A pool that reads all of it comes here once per fetch.
//!
//! Records at or past a partition's stop are never taken in, and the commit does not pass it. Records
//! that the filter refuses are like gaps in the log.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::output::{About, Level};
use super::{Engine, Slot};
use crate::client::Event;
use crate::settings::extent::Filter;
use crate::vocabulary::chunk::{Chunk, ChunkWriter};
use crate::vocabulary::partition::{Position, TopicPartition};
use crate::vocabulary::record::RawRecord;
use crate::vocabulary::status::Progress;

/// A pool's start and stop, as offsets.
#[derive(Default)]
pub(crate) struct Plan {
    /// For partitions that turn out to have no commit.
    pub starts: BTreeMap<TopicPartition, i64>,
    /// If there are stops, a partition without one came later, and is not read.
    pub stops: Option<BTreeMap<TopicPartition, i64>>,
    pub filter: Option<Filter>,
}

#[derive(Default)]
pub(super) struct ExtentState {
    plan: Plan,
    /// While the plan is awaited, the partitions that have been located.
    waiting: Option<Vec<Event>>,
    pub progress: Option<Progress>,
    pub reached_stop: bool,
}

impl Engine {
    /// Starts no partition until [`set_plan`](Self::set_plan).
    pub fn await_plan(&mut self) {
        self.extent.waiting = Some(Vec::new());
    }

    pub fn set_plan(&mut self, plan: Plan) {
        self.extent.plan = plan;
        for located in self.extent.waiting.take().unwrap_or_default() {
            self.handle(located);
        }
    }

    pub fn set_progress(&mut self, progress: Progress) {
        self.extent.progress = Some(progress);
    }

    /// Says that the group has committed the stop of every partition.
    pub fn reach_stop(&mut self) {
        self.extent.reached_stop = true;
        let text = "the group has reached its stop in every partition";
        self.out.log(Level::Info, "stop_reached", About::Pool, text);
        self.shut_down(true);
    }

    pub(super) fn on_located(&mut self, slot: Slot, position: Position, metadata: Option<Vec<u8>>) {
        let assignment = &self.assignments[slot];
        if let Some(waiting) = &mut self.extent.waiting {
            return waiting.push(Event::Located {
                epoch: assignment.source.epoch,
                incarnation: assignment.source.incarnation(),
                position,
                metadata,
            });
        }
        let start = self.extent.plan.starts.get(assignment.partition());
        let start = start.filter(|_| metadata.is_none());
        let position = start.map_or(position, |&offset| Position::at(offset));
        self.locate(slot, position, metadata);
    }

    /// The first offset that is not to be read.
    pub(super) fn stop_of(&self, slot: Slot) -> i64 {
        self.extent.plan.stops.as_ref().map_or(i64::MAX, |stops| {
            let stop = stops.get(self.assignments[slot].partition());
            stop.copied().unwrap_or(0)
        })
    }

    /// Leaves only the records that are to be handled. If it left any out, it gives the offset up to
    /// which there are no others.
    pub(super) fn confine(&self, slot: Slot, chunks: &mut Vec<Chunk>) -> Option<i64> {
        let (stop, filter) = (self.stop_of(slot), self.extent.plan.filter.as_ref());
        let last = chunks.last().map(|it| it.fields(it.len() - 1).offset)?;
        if last < stop && filter.is_none() {
            return None;
        }
        let mut writer = ChunkWriter::new(self.assignments[slot].source.clone());
        for chunk in chunks.drain(..).map(Arc::new) {
            let mut record = RawRecord { chunk, index: 0 };
            while (record.index as usize) < record.chunk.len() && record.offset() < stop {
                if filter.is_none_or(|takes| takes(&record)) {
                    writer.push(record.fields(), record.headers());
                }
                record.index += 1;
            }
        }
        *chunks = writer.finish();
        Some(stop.min(last.saturating_add(1)))
    }
}
