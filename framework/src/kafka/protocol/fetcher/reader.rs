//! One cursor on the reading thread: its batches, and the events that reading them gives.

use std::sync::Arc;
use std::time::Instant;

use super::cursor::Delivery;
use crate::client::fetcher::{CursorId, FetchEvent};
use crate::kafka::protocol::batch::{BatchReader, DecodeSettings, ReadEnd};
use crate::settings::budget::Load;
use crate::vocabulary::partition::{Position, Source};

pub(super) type Events = Vec<(CursorId, FetchEvent)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReaderState {
    Empty,
    /// `Readable` has been reported, and not answered.
    Readable {
        has_waited_for_decoder: bool,
    },
    WaitingForDecoder,
    /// As `Readable`, but the batches have been dropped.
    Evicted,
    /// The last event has been reported.
    Ended,
}

pub(super) struct CursorReader {
    id: CursorId,
    source: Arc<Source>,
    batches: BatchReader,
    state: ReaderState,
    /// The bytes that the planner counts for this reader.
    buffered_bytes: usize,
    /// The position that the events so far imply.
    reported_offset: i64,
    high_watermark: i64,
    /// Whether to report `Advanced` once the batches have been read, even if the position is known.
    is_end_pending: bool,
    /// Reported once the batches have been read.
    last_event: Option<FetchEvent>,
    /// The last read, or the arrival of data in an empty reader.
    last_use: Instant,
}

impl CursorReader {
    pub fn new(
        id: CursorId,
        source: Arc<Source>,
        position: Position,
        settings: DecodeSettings,
        now: Instant,
    ) -> Self {
        Self {
            id,
            batches: BatchReader::new(source.clone(), position, settings),
            source,
            state: ReaderState::Empty,
            buffered_bytes: 0,
            reported_offset: position.offset,
            high_watermark: 0,
            is_end_pending: false,
            last_event: None,
            last_use: now,
        }
    }

    pub fn get_id(&self) -> CursorId {
        self.id
    }

    pub fn get_state(&self) -> ReaderState {
        self.state
    }

    pub fn get_last_use(&self) -> Instant {
        self.last_use
    }

    pub fn get_buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    pub fn get_decoder_bytes(&self) -> usize {
        self.batches.get_decoder_bytes()
    }

    pub fn needs_new_decoder(&self) -> bool {
        self.batches.needs_new_decoder()
    }

    pub fn release_decoder(&mut self) {
        self.batches.release_decoder();
    }

    pub fn start_decoder_wait(&mut self) {
        self.state = ReaderState::WaitingForDecoder;
    }

    pub fn end_decoder_wait(&mut self, events: &mut Events) {
        if self.state == ReaderState::WaitingForDecoder {
            self.report_readable(0, true, events);
        }
    }

    pub fn handle_delivery(&mut self, delivery: Delivery, now: Instant, events: &mut Events) {
        match delivery {
            Delivery::Batches(batches) => {
                self.high_watermark = self.high_watermark.max(batches.high_watermark);
                self.buffered_bytes += batches.bytes.len();
                self.batches.push(batches);
                if self.state == ReaderState::Empty {
                    self.last_use = now;
                    self.report_readable(0, false, events);
                }
            }
            Delivery::EndOfLog { high_watermark } => {
                self.high_watermark = self.high_watermark.max(high_watermark);
                self.is_end_pending = true;
            }
            Delivery::OutOfRange {
                incarnation,
                resume,
            } => {
                self.last_event = Some(FetchEvent::OutOfRange {
                    incarnation,
                    resume,
                });
            }
            Delivery::Failed { reason } => {
                let unreadable = None;
                self.last_event = Some(FetchEvent::Failed { reason, unreadable });
            }
        }
        if self.state == ReaderState::Empty {
            self.report_exhaustion(events);
        }
    }

    /// Returns how many buffered bytes the read has freed.
    pub fn read(&mut self, limit: Load, now: Instant, events: &mut Events) -> usize {
        self.last_use = now;
        let (chunks, end) = self.batches.read(limit);
        if let Some(chunk) = chunks.last() {
            let last_offset = chunk.fields(chunk.len() - 1).offset;
            self.reported_offset = last_offset.saturating_add(1);
            let log_end = self.high_watermark.max(self.reported_offset);
            events.push((self.id, FetchEvent::Records { chunks, log_end }));
        }
        let remaining_bytes = match end {
            ReadEnd::Exhausted => {
                self.state = ReaderState::Empty;
                self.report_exhaustion(events);
                0
            }
            ReadEnd::Paused { next_record_bytes } => {
                self.report_position(false, events);
                self.report_readable(next_record_bytes, false, events);
                // The planner takes 0 to mean that every record has been read.
                (self.batches.get_buffered_bytes().max(1)).min(self.buffered_bytes)
            }
            ReadEnd::Failed { reason, unreadable } => {
                self.report_position(false, events);
                self.state = ReaderState::Ended;
                events.push((self.id, FetchEvent::Failed { reason, unreadable }));
                self.buffered_bytes
            }
        };
        std::mem::replace(&mut self.buffered_bytes, remaining_bytes) - remaining_bytes
    }

    /// Drops the batches, and returns the position from which they have to be fetched again.
    pub fn evict(&mut self, settings: DecodeSettings, events: &mut Events) -> Position {
        self.end_decoder_wait(events);
        let position = self.batches.get_position();
        self.batches = BatchReader::new(self.source.clone(), position, settings);
        self.state = ReaderState::Evicted;
        self.buffered_bytes = 0;
        self.is_end_pending = false;
        self.last_event = None;
        position
    }

    /// Answers a read of an evicted cursor.
    pub fn resume(&mut self) {
        self.state = ReaderState::Empty;
    }

    fn report_readable(
        &mut self,
        next_record_bytes: usize,
        has_waited_for_decoder: bool,
        events: &mut Events,
    ) {
        self.state = ReaderState::Readable {
            has_waited_for_decoder,
        };
        events.push((self.id, FetchEvent::Readable { next_record_bytes }));
    }

    fn report_position(&mut self, is_forced: bool, events: &mut Events) {
        let position = self.batches.get_position();
        if is_forced || position.offset > self.reported_offset {
            self.reported_offset = position.offset;
            let log_end = self.high_watermark.max(position.offset);
            events.push((self.id, FetchEvent::Advanced { position, log_end }));
        }
    }

    fn report_exhaustion(&mut self, events: &mut Events) {
        let is_end_pending = std::mem::take(&mut self.is_end_pending);
        self.report_position(is_end_pending, events);
        if let Some(event) = self.last_event.take() {
            self.state = ReaderState::Ended;
            events.push((self.id, event));
        }
    }
}
