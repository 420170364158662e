//! The read path, real or simulated.
//!
//! A *cursor* is a position in a partition, and a partition may have several. The fetcher fetches ahead of
//! each cursor within its byte allowance, and keeps what it gets as the broker sent it. Records are decoded
//! only when the caller reads them, so backpressure is not reading, and drops nothing.

use std::ops::Range;
use std::sync::Arc;

use crate::settings::budget::Load;
use crate::vocabulary::chunk::Chunk;
use crate::vocabulary::partition::{Epoch, Incarnation, Position, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct CursorId {
    pub epoch: Epoch,
    /// Tells the cursors of one assignment apart.
    pub index: u8,
}

/// No method waits for a broker. Dropping the fetcher closes every cursor.
pub(crate) trait Fetcher: Send {
    /// Starts fetching at `position` for a cursor that is not open.
    ///
    /// The cursor holds at most `allowance` bytes that have not been read, or one batch if that is larger. It
    /// gets less while the cursors together would exceed the fetcher's buffer.
    fn open(&mut self, cursor: CursorId, source: Arc<Source>, position: Position, allowance: usize);

    /// Drops what the cursor holds, and its events that have not been polled. An unknown cursor is ignored.
    fn close(&mut self, cursor: CursorId);

    /// Answers a [`FetchEvent::Readable`]: decodes the cursor's next records, as far as they fit into `limit`.
    /// The next poll gives them, and then another `Readable` if the cursor has more.
    fn read(&mut self, cursor: CursorId, limit: Load);

    /// Appends what has happened, in order for each cursor. The fetcher wakes its waker when there is more.
    fn poll(&mut self, events: &mut Vec<(CursorId, FetchEvent)>);
}

pub(crate) enum FetchEvent {
    /// The cursor has data. It is said once, and nothing is decoded until [`Fetcher::read`] answers it.
    Readable {
        /// A limit with this many bytes takes the next record. It is 0 while the record's size is not known.
        next_record_bytes: usize,
    },
    /// The result of a read: at least one chunk.
    Records {
        chunks: Vec<Chunk>,
        /// The log's end, as known when these records were fetched or later.
        log_end: i64,
    },
    /// Every record below `position` has been delivered. Offsets may have been passed that hold none.
    Advanced {
        /// With the leader epoch of what lies just below it, which may be a transaction marker. An earlier
        /// epoch would later look like a truncation, and none would hide one.
        position: Position,
        log_end: i64,
    },
    /// The position is not in the log, or no longer means the same record. No record of the changed log has
    /// been delivered, and the cursor is closed.
    OutOfRange {
        /// The topic as it is now.
        incarnation: Incarnation,
        /// Where to go on: above the position if records were deleted, and otherwise at or below it.
        resume: i64,
    },
    /// The partition cannot be read here. Nothing past the fault has been delivered, and the cursor is closed.
    Failed {
        reason: String,
        /// The offsets of a batch or record that is at fault. A cursor that opens at their end gets past it.
        unreadable: Option<Range<i64>>,
    },
}

/// A call of a [`Fetcher`], as the engine asks for it.
pub(crate) enum FetchCommand {
    Open {
        cursor: CursorId,
        source: Arc<Source>,
        position: Position,
        allowance: usize,
    },
    Close(CursorId),
    Read(CursorId, Load),
}

impl FetchCommand {
    pub fn execute(self, fetcher: &mut dyn Fetcher) {
        match self {
            Self::Open {
                cursor,
                source,
                position,
                allowance,
            } => fetcher.open(cursor, source, position, allowance),
            Self::Close(cursor) => fetcher.close(cursor),
            Self::Read(cursor, limit) => fetcher.read(cursor, limit),
        }
    }
}
