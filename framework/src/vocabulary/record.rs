//! A record as a handler sees it, before and after decoding. Neither form prints its key or value.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::chunk::{Chunk, Fields, Headers};

/// A record as it was fetched. Cloning it copies no bytes.
#[derive(Clone)]
pub struct RawRecord {
    pub(crate) chunk: Arc<Chunk>,
    pub(crate) index: u32,
}

impl RawRecord {
    #[inline]
    pub(crate) fn fields(&self) -> Fields<'_> {
        self.chunk.fields(self.index as usize)
    }

    /// The key, or `None` if it is null. An empty key is a key.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.fields().key
    }

    /// The value's bytes, or `None` for a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        self.fields().value
    }

    /// All headers, in the order in which they were written.
    pub fn headers(&self) -> Headers<'_> {
        self.chunk.headers(self.index as usize)
    }

    /// The value of the last header of this name, unless it is null.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers()
            .filter(|header| header.name == name.as_bytes())
            .last()?
            .value
    }

    /// Milliseconds since 1970, if the record has a timestamp.
    pub fn timestamp(&self) -> Option<i64> {
        Some(self.fields().timestamp).filter(|&millis| millis >= 0)
    }

    /// The topic that the record came from.
    pub fn topic(&self) -> &str {
        self.chunk.source.partition.topic()
    }

    /// The partition that the record came from.
    pub fn partition(&self) -> i32 {
        self.chunk.source.partition.partition()
    }

    /// The record's offset in its partition.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.fields().offset
    }
}

impl fmt::Debug for RawRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.chunk.source.partition, self.offset())
    }
}

/// One attempt at a record, with its decoded value. It dereferences to the value.
///
/// The methods of `Record` hide those of the value that have the same name. [`value`](Self::value)
/// reaches them.
///
/// ```
/// use highmark::{Failure, Record};
///
/// async fn show(line: Record<String>) -> Result<(), Failure> {
///     let tenant = line.header("tenant").map(String::from_utf8_lossy);
///     println!("{} of {tenant:?}, attempt {}: {}", line.id(), line.attempt(), line.trim());
///     Ok(())
/// }
/// ```
#[derive(Clone)]
pub struct Record<T> {
    pub(crate) value: T,
    pub(crate) raw: RawRecord,
    pub(crate) attempt: u32,
    /// Its place in the call that it is part of.
    pub(crate) place: u32,
}

impl<T> Record<T> {
    /// The decoded value.
    pub fn value(&self) -> &T {
        &self.value
    }

    /// Takes the decoded value.
    pub fn into_value(self) -> T {
        self.value
    }

    /// The record as it was fetched.
    pub fn raw(&self) -> &RawRecord {
        &self.raw
    }

    /// Which attempt this is, from 1. The count starts again when the partition changes hands.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The key, or `None` if it is null. An empty key is a key.
    pub fn key(&self) -> Option<&[u8]> {
        self.raw.key()
    }

    /// All headers, in the order in which they were written.
    pub fn headers(&self) -> Headers<'_> {
        self.raw.headers()
    }

    /// The value of the last header of this name, unless it is null.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.raw.header(name)
    }

    /// Milliseconds since 1970, if the record has a timestamp.
    pub fn timestamp(&self) -> Option<i64> {
        self.raw.timestamp()
    }

    /// The topic that the record came from.
    pub fn topic(&self) -> &str {
        self.raw.topic()
    }

    /// The partition that the record came from.
    pub fn partition(&self) -> i32 {
        self.raw.partition()
    }

    /// The record's offset in its partition.
    pub fn offset(&self) -> i64 {
        self.raw.offset()
    }

    /// Whether the partition is being handed over or the pool is shutting down.
    ///
    /// The attempt is then cancelled at the drain deadline. A handler that gives up early should
    /// return a retryable failure: the record stays unfinished and goes to the next owner.
    pub fn is_draining(&self) -> bool {
        self.raw.chunk.source.draining.is_cancelled()
    }

    /// Completes when [`is_draining`](Self::is_draining) turns true.
    pub fn draining(&self) -> impl Future<Output = ()> + Send + use<T> {
        self.raw.chunk.source.draining.clone().cancelled_owned()
    }
}

impl<T> Deref for Record<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Record<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T> fmt::Debug for Record<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("at", &self.raw)
            .field("attempt", &self.attempt)
            .finish_non_exhaustive()
    }
}
