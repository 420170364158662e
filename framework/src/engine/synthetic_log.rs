//! A fetcher over logs whose records are made as they are read, for the engine's tests and benchmarks.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::client::fetcher::{CursorId, FetchEvent, Fetcher};
use crate::settings::budget::Load;
use crate::vocabulary::chunk::{ChunkWriter, Fields};
use crate::vocabulary::partition::{Position, Source};

#[derive(Default)]
pub(super) struct SyntheticLog {
    /// Where every partition's log ends.
    log_end: i64,
    /// How many keys the records take turns among. Without it, each record has its own.
    pub key_count: Option<i64>,
    /// Whether each partition's first record has a key of its own.
    pub has_distinct_first_key: bool,
    cursors: BTreeMap<CursorId, (Arc<Source>, i64)>,
    events: Vec<(CursorId, FetchEvent)>,
}

const READABLE: FetchEvent = FetchEvent::Readable {
    next_record_bytes: 0,
};

impl SyntheticLog {
    pub fn set_log_end(&mut self, log_end: i64) {
        let old_end = std::mem::replace(&mut self.log_end, log_end);
        let at_end = self
            .cursors
            .iter()
            .filter(|(_, (_, next))| (old_end..log_end).contains(next));
        self.events
            .extend(at_end.map(|(&cursor, _)| (cursor, READABLE)));
    }

    /// Leaves the cursors of every other slot without records.
    #[cfg(test)]
    pub fn retain_slot(&mut self, slot: u32) {
        self.cursors.retain(|cursor, _| cursor.epoch.slot == slot);
    }

    #[cfg(test)]
    pub fn get_log_end(&self) -> i64 {
        self.log_end
    }
}

impl Fetcher for SyntheticLog {
    fn open(&mut self, cursor: CursorId, source: Arc<Source>, position: Position, _: usize) {
        self.cursors.insert(cursor, (source, position.offset));
        if position.offset < self.log_end {
            self.events.push((cursor, READABLE));
        }
    }

    fn close(&mut self, cursor: CursorId) {
        self.cursors.remove(&cursor);
        self.events.retain(|(other, _)| *other != cursor);
    }

    /// The records are so small that only the limit on their count matters.
    fn read(&mut self, cursor: CursorId, limit: Load) {
        let Some((source, next)) = self.cursors.get_mut(&cursor) else {
            return;
        };
        let (mut writer, log_end) = (ChunkWriter::new(source.clone()), self.log_end);
        let end = log_end.min(*next + limit.records as i64);
        for offset in std::mem::replace(next, end)..end {
            let key = match self.key_count {
                _ if offset == 0 && self.has_distinct_first_key => -1,
                Some(key_count) => offset % key_count,
                None => offset,
            };
            let fields = Fields {
                offset,
                leader_epoch: 0,
                timestamp: -1,
                key: Some(&key.to_le_bytes()),
                value: None,
            };
            writer.push(fields, []);
        }
        let chunks = writer.finish();
        self.events
            .push((cursor, FetchEvent::Records { chunks, log_end }));
        if end < log_end {
            self.events.push((cursor, READABLE));
        }
    }

    fn poll(&mut self, events: &mut Vec<(CursorId, FetchEvent)>) {
        events.append(&mut self.events);
    }
}
