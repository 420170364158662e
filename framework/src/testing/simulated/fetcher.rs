//! One client's cursors, each with the records that it has fetched ahead.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tokio::time::Instant;

use super::log::{Log, Topic};
use crate::client::fetcher::{CursorId, FetchEvent};
use crate::settings::budget::Load;
use crate::testing::faults::Counters;
use crate::vocabulary::chunk::ChunkWriter;
use crate::vocabulary::partition::{Position, Source};
use crate::{RawRecord, TopicPartition};

/// The size at which a partition's fetch ends.
const MAX_FETCH_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(in crate::testing) struct Cursors(BTreeMap<CursorId, Cursor>);

struct Cursor {
    source: Arc<Source>,
    /// The furthest that it has fetched, which is what a truncation is noticed by.
    position: Position,
    /// Lower than the position while records are being repeated.
    next: i64,
    starts: Instant,
    allowance: usize,
    reported_end: Option<i64>,
    /// Whether it has fetched an event that closes it.
    has_ended: bool,
    fetched: VecDeque<Fetched>,
    /// Of the records in `fetched`.
    load: Load,
    /// Whether it has said that it is readable, and has not been read since.
    awaits_read: bool,
    /// What reads have decoded since the last poll.
    decoded: Vec<FetchEvent>,
}

enum Fetched {
    /// Ascending, and at least one.
    Records(VecDeque<RawRecord>, i64),
    Event(FetchEvent),
}

fn get_size(record: &RawRecord) -> usize {
    record.chunk.size_of(record.index as usize)
}

impl Cursors {
    pub fn open(
        &mut self,
        id: CursorId,
        source: Arc<Source>,
        position: Position,
        allowance: usize,
        starts: Instant,
    ) {
        let cursor = Cursor {
            source,
            position,
            next: position.offset,
            starts,
            allowance,
            reported_end: None,
            has_ended: false,
            fetched: VecDeque::new(),
            load: Load::default(),
            awaits_read: false,
            decoded: Vec::new(),
        };
        assert!(
            self.0.insert(id, cursor).is_none(),
            "{id:?} is open already"
        );
    }

    /// Returns whether the cursor was open.
    pub fn close(&mut self, id: CursorId) -> bool {
        self.0.remove(&id).is_some()
    }

    /// Returns how many records it has decoded.
    pub fn read(&mut self, id: CursorId, limit: Load) -> usize {
        self.0.get_mut(&id).map_or(0, |cursor| cursor.read(limit))
    }

    pub fn rewind(&mut self, partition: &TopicPartition, offset: i64) {
        for cursor in self
            .0
            .values_mut()
            .filter(|it| it.source.partition == *partition)
        {
            cursor.next = cursor.next.min(offset);
            cursor.reported_end = None;
        }
    }

    /// When the next cursor that has yet to start does.
    pub fn get_next_start(&self, now: Instant) -> Option<Instant> {
        let starts = self.0.values().map(|cursor| cursor.starts);
        starts.filter(|&starts| starts > now).min()
    }

    /// Fetches for each cursor until it has its share of `buffer`, or its log has no more.
    pub fn fill(
        &mut self,
        topics: &mut BTreeMap<String, Topic>,
        buffer: Load,
        fetch_size: usize,
        now: Instant,
        counters: &mut Counters,
    ) {
        let share = buffer.part(self.0.len());
        for cursor in self.0.values_mut().filter(|cursor| cursor.starts <= now) {
            let partition = &cursor.source.partition;
            let topic = topics.get_mut(partition.topic());
            let Some(log) = topic.and_then(|it| it.logs.get_mut(partition.partition() as usize))
            else {
                continue;
            };
            while !cursor.has_ended
                && cursor.load.is_below(share)
                && cursor.load.bytes < cursor.allowance
                && let Some(fetched) = cursor.fetch(log, fetch_size)
            {
                if let Fetched::Records(records, _) = &fetched {
                    let bytes = records.iter().map(get_size).sum();
                    cursor.load += Load {
                        records: records.len(),
                        bytes,
                    };
                    counters.fetched_records += records.len();
                    counters.fetched_bytes += bytes;
                }
                cursor.fetched.push_back(fetched);
            }
        }
    }

    pub fn poll(&mut self, events: &mut Vec<(CursorId, FetchEvent)>) {
        self.0.retain(|&id, cursor| {
            cursor.poll(|event| events.push((id, event)));
            !(cursor.has_ended && cursor.fetched.is_empty())
        });
    }
}

impl Cursor {
    fn fetch(&mut self, log: &mut Log, fetch_size: usize) -> Option<Fetched> {
        let incarnation = log.incarnation();
        let recreated = self.source.incarnation().is_other_topic(incarnation);
        if let Some(resume) = recreated
            .then_some(log.start)
            .or(log.diversion(self.position))
        {
            self.has_ended = true;
            return Some(Fetched::Event(FetchEvent::OutOfRange {
                incarnation,
                resume,
            }));
        }
        // The position is good under this leader, so only a later one can undo it.
        self.position.leader_epoch = log.leader_epoch();
        if log.failing_fetches > 0 {
            log.failing_fetches -= 1;
            self.has_ended = true;
            return Some(Fetched::Event(FetchEvent::Failed {
                reason: "a simulated fetch failure".into(),
                unreadable: None,
            }));
        }
        let (mut records, mut bytes, log_end) = (VecDeque::new(), 0, log.end);
        for record in log.from(self.next).iter().take(fetch_size) {
            let offset = record.offset();
            let is_corrupt = log.corrupt_offsets.contains(&offset);
            if is_corrupt && records.is_empty() {
                self.has_ended = true;
                return Some(Fetched::Event(FetchEvent::Failed {
                    reason: "a simulated corrupt batch".into(),
                    unreadable: Some(offset..offset + 1),
                }));
            }
            if is_corrupt || bytes >= MAX_FETCH_BYTES {
                break;
            }
            bytes += get_size(record);
            self.next = offset + 1;
            records.push_back(record.clone());
        }
        if records.is_empty() {
            (self.position.offset, self.next) = (log_end, log_end);
            let is_news = self.reported_end.replace(log_end) != Some(log_end);
            let position = self.position;
            return is_news.then_some(Fetched::Event(FetchEvent::Advanced { position, log_end }));
        }
        self.position.offset = self.position.offset.max(self.next);
        Some(Fetched::Records(records, log_end))
    }

    fn read(&mut self, limit: Load) -> usize {
        assert!(
            std::mem::take(&mut self.awaits_read),
            "a read answers no `Readable`"
        );
        let mut taken = Load::default();
        loop {
            self.pass_events();
            let Some(Fetched::Records(records, log_end)) = self.fetched.front_mut() else {
                break;
            };
            let mut writer = ChunkWriter::new(self.source.clone());
            while let Some(record) = records.front()
                && taken.records < limit.records
                && taken.bytes + get_size(record) <= limit.bytes
            {
                taken += Load {
                    records: 1,
                    bytes: get_size(record),
                };
                writer.push(record.fields(), record.headers());
                records.pop_front();
            }
            let (chunks, log_end) = (writer.finish(), *log_end);
            if !chunks.is_empty() {
                self.decoded.push(FetchEvent::Records { chunks, log_end });
            }
            if !records.is_empty() {
                break;
            }
            self.fetched.pop_front();
        }
        self.load -= taken;
        taken.records
    }

    /// Moves the events that no unread record precedes to `decoded`.
    fn pass_events(&mut self) {
        while matches!(self.fetched.front(), Some(Fetched::Event(_)))
            && let Some(Fetched::Event(event)) = self.fetched.pop_front()
        {
            self.decoded.push(event);
        }
    }

    fn poll(&mut self, mut emit: impl FnMut(FetchEvent)) {
        self.pass_events();
        self.decoded.drain(..).for_each(&mut emit);
        if let Some(Fetched::Records(records, _)) = self.fetched.front()
            && !std::mem::replace(&mut self.awaits_read, true)
        {
            let next_record_bytes = get_size(&records[0]);
            emit(FetchEvent::Readable { next_record_bytes });
        }
    }
}
