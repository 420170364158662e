//! Topics, and the log of each partition with its leader epochs.

use std::sync::Arc;
use std::time::Duration;

use crate::testing::Message;
use crate::vocabulary::chunk::{ChunkWriter, Fields};
use crate::vocabulary::partition::{Epoch, Incarnation, Position, Source};
use crate::{Header, RawRecord, TopicPartition};

pub(in crate::testing) struct Topic {
    pub logs: Vec<Log>,
    pub failing_writes: bool,
    pub write_delay: Duration,
    pub max_message_bytes: usize,
    keyless: usize,
}

impl Default for Topic {
    fn default() -> Self {
        Self {
            logs: Vec::new(),
            failing_writes: false,
            write_delay: Duration::ZERO,
            max_message_bytes: usize::MAX,
            keyless: 0,
        }
    }
}

impl Topic {
    /// Keys are spread by CRC-32, as librdkafka's producer does.
    pub fn partition_for(&mut self, message: &Message) -> i32 {
        message.partition.unwrap_or_else(|| {
            let turn = match &message.key {
                Some(key) => crc32fast::hash(key) as usize,
                None => {
                    self.keyless += 1;
                    self.keyless - 1
                }
            };
            (turn % self.logs.len()) as i32
        })
    }
}

pub(in crate::testing) struct Log {
    source: Arc<Source>,
    /// In order of offset, all from `start` and below `end`.
    pub records: Vec<RawRecord>,
    pub start: i64,
    pub end: i64,
    /// Where the log ended when each leader epoch gave way to the next.
    epoch_ends: Vec<i64>,
    pub failing_fetches: usize,
    pub corrupt_offsets: Vec<i64>,
    /// The number of the creation that made it.
    pub creation: u32,
}

impl Log {
    pub fn new(partition: TopicPartition, incarnation: Incarnation, creation: u32) -> Self {
        let source = Source::new(partition, Epoch { slot: 0, serial: 0 });
        source.bind(incarnation);
        Self {
            source,
            records: Vec::new(),
            start: 0,
            end: 0,
            epoch_ends: Vec::new(),
            failing_fetches: 0,
            corrupt_offsets: Vec::new(),
            creation,
        }
    }

    pub fn partition(&self) -> &TopicPartition {
        &self.source.partition
    }

    pub fn incarnation(&self) -> Incarnation {
        self.source.incarnation()
    }

    pub fn leader_epoch(&self) -> i32 {
        self.epoch_ends.len() as i32
    }

    pub fn append(&mut self, message: &Message) -> RawRecord {
        let fields = Fields {
            offset: self.end,
            leader_epoch: self.leader_epoch(),
            timestamp: message.timestamp.unwrap_or(-1),
            key: message.key.as_deref(),
            value: message.value.as_deref(),
        };
        let headers = message.headers.iter().map(|(name, value)| Header {
            name,
            value: value.as_deref(),
        });
        let mut writer = ChunkWriter::new(self.source.clone());
        writer.push(fields, headers);
        let record = RawRecord {
            chunk: Arc::new(writer.finish().remove(0)),
            index: 0,
        };
        self.end += 1;
        self.records.push(record.clone());
        record
    }

    /// The records at `offset` and above.
    pub fn from(&self, offset: i64) -> &[RawRecord] {
        &self.records[self.count_below(offset)..]
    }

    pub fn delete_below(&mut self, offset: i64) {
        self.start = offset.clamp(self.start, self.end);
        self.records.drain(..self.count_below(self.start));
    }

    pub fn truncate(&mut self, offset: i64) {
        self.end = offset.clamp(self.start, self.end);
        self.records.truncate(self.count_below(self.end));
        self.epoch_ends.push(self.end);
    }

    /// Where a reader must go on, if `position` is not in the log or means another record by now.
    pub fn diversion(&self, position: Position) -> Option<i64> {
        let later_ends = usize::try_from(position.leader_epoch)
            .ok()
            .and_then(|epoch| self.epoch_ends.get(epoch..));
        match later_ends.and_then(|ends| ends.iter().min()) {
            Some(&end) if end < position.offset => Some(end.max(self.start)),
            _ => (!(self.start..=self.end).contains(&position.offset)).then_some(self.start),
        }
    }

    fn count_below(&self, offset: i64) -> usize {
        self.records
            .partition_point(|record| record.offset() < offset)
    }
}
