//! A record's identity: the topic, partition, offset and timestamp with which it was first written.
//!
//! Two headers carry it through dead letters and their replay. [`ORIGIN`] has no timestamp, because version
//! 0.1 ignores any other form of it. A letter from that version has only this header, and so keeps its id.

use std::fmt;
use std::str::FromStr;

use super::display::debug_as_display;
use super::partition::TopicPartition;
use super::record::{RawRecord, Record};

/// The header that holds `topic:partition:offset`.
pub(crate) const ORIGIN: &str = "highmark.origin";
/// The header that holds the whole id, if that has a timestamp.
pub(crate) const ID: &str = "highmark.id";

/// Names one record, the same at every retry, hand-over, rewind and dead-letter replay.
///
/// It prints as `topic:partition:offset:timestamp`, and can be stored as an idempotency key. The timestamp
/// tells records apart when a recreated or truncated topic reuses an offset. An id that has no
/// [timestamp](Self::timestamp) prints as `topic:partition:offset`.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RecordId {
    partition: TopicPartition,
    offset: i64,
    timestamp: Option<i64>,
}

impl RecordId {
    /// The record's timestamp when it was first written, in milliseconds since 1970.
    ///
    /// It is `None` if the record had none, or is replayed from a dead letter that version 0.1 stored.
    pub fn timestamp(&self) -> Option<i64> {
        self.timestamp
    }

    /// The id that prints as `topic:partition:offset`, as every id did in version 0.1.
    #[must_use]
    pub fn without_timestamp(&self) -> Self {
        Self {
            timestamp: None,
            ..self.clone()
        }
    }

    /// The id in a record's headers, if its origin is in `topic`. An origin in another topic was copied
    /// from another record, as by a service that passes headers on, and does not count. Nor does an
    /// [`ID`] header that does not extend the origin.
    pub(crate) fn carried_by(record: &RawRecord, topic: &str) -> Option<Self> {
        let origin = header_text(record, ORIGIN)?;
        let position = origin.strip_prefix(topic)?.strip_prefix(':')?;
        let (partition, offset) = position.split_once(':')?;
        let suffix = header_text(record, ID).and_then(|id| id.strip_prefix(origin));
        Some(Self {
            partition: TopicPartition::new(topic, natural(partition)?),
            offset: natural(offset)?,
            timestamp: suffix.and_then(|suffix| natural(suffix.strip_prefix(':')?)),
        })
    }
}

impl fmt::Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let TopicPartition { topic, partition } = &self.partition;
        write!(f, "{topic}:{partition}:{}", self.offset)?;
        match self.timestamp {
            Some(timestamp) => write!(f, ":{timestamp}"),
            None => Ok(()),
        }
    }
}

debug_as_display!(RecordId);

impl RawRecord {
    /// The record's id, for use as an idempotency key.
    pub fn id(&self) -> RecordId {
        RecordId::carried_by(self, self.topic()).unwrap_or_else(|| RecordId {
            partition: self.chunk.source.partition.clone(),
            offset: self.offset(),
            timestamp: self.timestamp(),
        })
    }
}

impl<T> Record<T> {
    /// The record's id, for use as an idempotency key.
    pub fn id(&self) -> RecordId {
        self.raw.id()
    }
}

pub(crate) fn header_text<'a>(record: &'a RawRecord, name: &str) -> Option<&'a str> {
    str::from_utf8(record.header(name)?).ok()
}

pub(crate) fn natural<T: FromStr + Default + PartialOrd>(text: &str) -> Option<T> {
    text.parse().ok().filter(|number| *number >= T::default())
}
