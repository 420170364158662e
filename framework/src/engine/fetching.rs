//! Each assignment's cursor, and what has been read from it ahead of the window.

mod backpressure;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::assignment::Stage;
use super::entry::Held;
use super::moment::Moment;
use super::output::{About, Level};
use super::{Engine, Slot, Timer};
use crate::client::fetcher::{CursorId, FetchCommand, FetchEvent};
use crate::settings::budget::Load;
use crate::settings::pool::OutOfRange;
use crate::vocabulary::chunk::Chunk;
use crate::vocabulary::error::Error;
use crate::vocabulary::partition::{Epoch, Incarnation, Position};

const REFETCH_DELAY: Duration = Duration::from_secs(1);

/// One assignment's fetching.
pub(super) struct Fetch {
    is_open: bool,
    /// Set while the cursor has data that no read has been asked for.
    next_record_bytes: Option<usize>,
    /// Whether it is in `Prefetch::read_queue`.
    is_queued: bool,
    /// After a read was refused, the next is requested when `load` has fallen to so many records.
    refill_level: usize,
    /// Whether a read has been refused since the cursor was last at the log's end.
    is_throttled: bool,
    /// The offsets that the cursor cannot get past, and whether an operator has skipped them.
    unreadable: Option<(Range<i64>, bool)>,
    /// Where the last chunk ends.
    pub next: Position,
    /// Whether the log is known to have more.
    pub behind: bool,
    pub chunks: VecDeque<Fetched>,
    /// The next record of a chunk that is partly in the window, and that chunk's tenants.
    pub cursor: Option<(Held, Box<[u64]>)>,
    /// When the cursor's chunk was read from the client.
    pub arrived: Moment,
    /// Of `chunks` and `cursor`.
    pub load: Load,
}

pub(super) struct Fetched {
    pub chunk: Arc<Chunk>,
    pub arrived: Moment,
    /// `None` until the tenants are known; empty if the topic has none.
    pub tenants: Option<Box<[u64]>>,
}

impl Fetch {
    pub fn new() -> Self {
        Self {
            is_open: false,
            next_record_bytes: None,
            is_queued: false,
            refill_level: 0,
            is_throttled: false,
            unreadable: None,
            next: Position::at(0),
            behind: false,
            chunks: VecDeque::new(),
            cursor: None,
            arrived: Moment::default(),
            load: Load::default(),
        }
    }

    /// Whether the cursor has data for which there is no room.
    pub fn is_full(&self) -> bool {
        self.next_record_bytes.is_some() && self.is_throttled
    }

    pub fn is_empty(&self) -> bool {
        self.load.records == 0
    }

    /// Whether records wait to be admitted, here or in the log.
    pub fn has_records(&self) -> bool {
        !self.is_empty() || self.behind
    }

    /// Skips the unreadable offsets when they are next reported, if `offset` is one. Says whether it is.
    pub fn skip_unreadable(&mut self, offset: i64) -> bool {
        let next = self.next.offset;
        let unreadable = self.unreadable.as_mut();
        let unreadable = unreadable.filter(|(range, _)| range.contains(&offset) && offset >= next);
        unreadable
            .map(|(_, is_skipped)| *is_skipped = true)
            .is_some()
    }
}

/// All assignments' fetching.
#[derive(Default)]
pub(super) struct Prefetch {
    pub total: Load,
    /// Assignments whose cursors wait for a read, in turn.
    read_queue: Vec<Epoch>,
    /// The last record that was read although it exceeds the budget, and its size.
    excess_record: Option<(Epoch, usize)>,
}

impl Prefetch {
    #[inline]
    pub fn has_queued_reads(&self) -> bool {
        !self.read_queue.is_empty()
    }
}

fn load_of(chunk: &Chunk) -> Load {
    Load {
        records: chunk.len(),
        bytes: chunk.size(),
    }
}

impl Engine {
    pub(super) fn fetch_from(&mut self, slot: Slot, position: Position) {
        self.assignments[slot].fetch.next = position;
        self.open_cursor(slot);
    }

    fn get_cursor(&self, slot: Slot) -> CursorId {
        let epoch = self.assignments[slot].source.epoch;
        CursorId { epoch, index: 0 }
    }

    pub(super) fn open_cursor(&mut self, slot: Slot) {
        let (stop, cursor) = (self.stop_of(slot), self.get_cursor(slot));
        let assignment = &mut self.assignments[slot];
        let position = assignment.fetch.next;
        if assignment.stage == Stage::Active && !assignment.fetch.is_open && position.offset < stop
        {
            assignment.fetch.is_open = true;
            self.out.fetch_command(FetchCommand::Open {
                cursor,
                source: assignment.source.clone(),
                position,
                allowance: self.config.budget.client().bytes,
            });
        }
    }

    fn close_cursor(&mut self, slot: Slot) {
        let cursor = self.get_cursor(slot);
        let fetch = &mut self.assignments[slot].fetch;
        fetch.next_record_bytes = None;
        if std::mem::take(&mut fetch.is_open) {
            self.out.fetch_command(FetchCommand::Close(cursor));
        }
    }

    /// Stops fetching for good, and drops what was read ahead.
    pub(super) fn abandon_fetching(&mut self, slots: &[Slot]) {
        for &slot in slots {
            self.close_cursor(slot);
            let fetch = std::mem::replace(&mut self.assignments[slot].fetch, Fetch::new());
            self.prefetch.total -= fetch.load;
            let mut cursor = fetch.cursor.map(|(held, _)| held);
            while let Some(held) = cursor {
                cursor = self.chunks.next(held);
                self.chunks.release(held);
            }
        }
    }

    pub fn handle_fetch_event(&mut self, cursor: CursorId, event: FetchEvent) {
        let slot = self.slot_of(cursor.epoch);
        let Some(slot) = slot.filter(|&slot| self.assignments[slot].fetch.is_open) else {
            return;
        };
        match event {
            FetchEvent::Readable { next_record_bytes } => {
                self.assignments[slot].fetch.next_record_bytes = Some(next_record_bytes);
                self.request_read(slot);
            }
            FetchEvent::Records { chunks, log_end } => self.on_records(slot, chunks, log_end),
            FetchEvent::Advanced { position, log_end } => {
                let offset = position.offset.min(self.stop_of(slot));
                self.skip_to(slot, Position { offset, ..position });
                self.on_log_end(slot, log_end);
            }
            FetchEvent::OutOfRange {
                incarnation,
                resume,
            } => self.on_out_of_range(slot, incarnation, resume),
            FetchEvent::Failed { reason, unreadable } => {
                self.on_fetch_failed(slot, &reason, unreadable)
            }
        }
    }

    fn on_records(&mut self, slot: Slot, mut chunks: Vec<Chunk>, log_end: i64) {
        let passed = self.confine(slot, &mut chunks);
        for chunk in chunks {
            let (load, last) = (load_of(&chunk), chunk.fields(chunk.len() - 1));
            let end = Position {
                offset: last.offset.saturating_add(1),
                leader_epoch: last.leader_epoch,
            };
            let chunk = Arc::new(chunk);
            let tenants = self.classify(slot, &chunk);
            let fetch = &mut self.assignments[slot].fetch;
            if end.offset > fetch.next.offset {
                fetch.next = end;
            }
            fetch.chunks.push_back(Fetched {
                chunk,
                arrived: self.out.now,
                tenants,
            });
            fetch.load += load;
            self.prefetch.total += load;
        }
        if let Some(offset) = passed {
            self.skip_to(slot, Position::at(offset));
        }
        self.on_log_end(slot, log_end);
        self.offer_intake(slot);
    }

    fn on_log_end(&mut self, slot: Slot, log_end: i64) {
        let stop = self.stop_of(slot);
        if self.assignments[slot].fetch.next.offset >= stop {
            self.close_cursor(slot);
        }
        let assignment = &mut self.assignments[slot];
        assignment.lag.saw_log_end(log_end.min(stop));
        assignment.fetch.behind = assignment.fetch.next.offset < log_end.min(stop);
        assignment.fetch.is_throttled &= assignment.fetch.behind;
        if assignment.tracker.drop_claims_beyond(log_end) {
            let text = format_args!(
                "ignoring a checkpoint that claims records beyond the log's end, {log_end}"
            );
            self.out.log(
                Level::Warn,
                "checkpoint_ignored",
                About::Partition(assignment.partition()),
                text,
            );
            self.void_checkpoint(slot);
        }
    }

    /// Moves past offsets that hold no record.
    fn skip_to(&mut self, slot: Slot, position: Position) {
        let assignment = &mut self.assignments[slot];
        if position.offset > assignment.fetch.next.offset {
            assignment.fetch.next = position;
        }
        if assignment.fetch.is_empty() {
            assignment.tracker.advance(assignment.fetch.next);
        }
    }

    fn on_out_of_range(&mut self, slot: Slot, now: Incarnation, resume: i64) {
        self.close_cursor(slot);
        let assignment = &self.assignments[slot];
        let (partition, topic, wanted) = (
            assignment.partition().clone(),
            assignment.topic,
            assignment.fetch.next.offset,
        );
        if self.config.out_of_range == OutOfRange::Stop {
            return self.fail(Error::OutOfRange {
                partition,
                offset: wanted,
                resume,
            });
        }
        if resume > wanted && !assignment.source.incarnation().is_other_topic(now) {
            self.topics[topic].tally.missing += (resume - wanted).unsigned_abs();
            let text = format_args!(
                "offsets {wanted} to {} were deleted before they were read; going on at {resume}",
                resume - 1
            );
            self.out.log(
                Level::Error,
                "records_missing",
                About::Partition(&partition),
                text,
            );
            self.skip_to(slot, Position::at(resume));
            return self.open_cursor(slot);
        }
        // Offsets now mean other records, so nothing that is known of them holds. Unfinished records
        // below the cut still exist, and must be read again.
        let resume = resume.min(assignment.tracker.highmark(&self.entries).offset);
        let text = format_args!(
            "the log was truncated or recreated below offset {wanted}; starting afresh at {resume}"
        );
        self.out.log(
            Level::Error,
            "log_truncated",
            About::Partition(&partition),
            text,
        );
        self.start_afresh(slot, now, resume);
    }

    fn on_fetch_failed(&mut self, slot: Slot, reason: &str, unreadable: Option<Range<i64>>) {
        self.close_cursor(slot);
        let assignment = &mut self.assignments[slot];
        let (epoch, fetch) = (assignment.source.epoch, &mut assignment.fetch);
        let (mut offset, mut advice) = (fetch.next.offset, String::new());
        if let Some(range) = unreadable.filter(|range| !range.is_empty()) {
            let skips = self.config.skips.get(&assignment.source.partition);
            let is_listed = skips.is_some_and(|skips| skips.range(range.clone()).next().is_some());
            if is_listed || fetch.unreadable == Some((range.clone(), true)) {
                return self.skip_unreadable_offsets(slot, range, reason);
            }
            offset = range.start;
            advice = format!(
                "; to give up offsets {offset} to {}, skip offset {offset}",
                range.end - 1
            );
            fetch.unreadable = Some((range, false));
        }
        self.out.log(
            Level::Error,
            "fetch_failed",
            About::Record(assignment.partition(), offset),
            format_args!(
                "cannot be read: {reason}; the partition waits here and tries again{advice}"
            ),
        );
        self.set_timer(self.out.now + REFETCH_DELAY, Timer::Refetch(epoch));
    }

    /// How many records the offsets held is not known, so each counts as one.
    fn skip_unreadable_offsets(&mut self, slot: Slot, range: Range<i64>, reason: &str) {
        let end = range.end.min(self.stop_of(slot));
        let assignment = &mut self.assignments[slot];
        assignment.fetch.unreadable = None;
        let count = end.saturating_sub(range.start).max(0).unsigned_abs();
        self.counts.finished += count;
        self.counts.skipped += count;
        self.topics[assignment.topic].tally.skipped += count;
        let text = format_args!("skipped, with every offset below {end}: {reason}");
        let about = About::Record(assignment.partition(), range.start);
        self.out.log(Level::Warn, "skipped", about, text);
        self.skip_to(slot, Position::at(end));
        self.open_cursor(slot);
    }
}
