//! A record that the pool has given up on, and the place where it goes.

use std::sync::Arc;

use async_trait::async_trait;

use super::failure::BoxError;
use super::record::RawRecord;

/// A dead letter: a failed record, and what is known of its failure.
#[derive(Clone, Debug)]
pub struct Letter {
    pub(crate) record: RawRecord,
    pub(crate) group: Arc<str>,
    pub(crate) attempts: u32,
    pub(crate) error: Arc<str>,
}

impl Letter {
    /// The record, byte for byte.
    pub fn record(&self) -> &RawRecord {
        &self.record
    }

    /// The consumer group that gave up on it.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// How many attempts this member made.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// The last error and its causes, on one line of at most 1,024 bytes.
    pub fn error(&self) -> &str {
        &self.error
    }
}

/// Stores dead letters.
///
/// ```
/// use highmark::{BoxError, DeadLetterSink, DeadLetters, Letter, async_trait};
/// # struct Table;
/// # impl Table {
/// #     async fn upsert(&self, _: String, _: Option<&[u8]>, _: &str) -> std::io::Result<()> { Ok(()) }
/// # }
///
/// struct Failed(Table);
///
/// #[async_trait]
/// impl DeadLetterSink for Failed {
///     async fn send(&self, letter: &Letter) -> Result<(), BoxError> {
///         let record = letter.record();
///         Ok(self.0.upsert(record.id().to_string(), record.value(), letter.error()).await?)
///     }
/// }
///
/// let dead_letters = DeadLetters::sink(Failed(Table));
/// ```
#[async_trait]
pub trait DeadLetterSink: Send + Sync + 'static {
    /// Stores a letter durably. `Ok` finishes the record.
    ///
    /// An error is retried with backoff, for ever, unless it is a [fatal](crate::Failure::fatal)
    /// failure made [into an error](crate::Failure::into_error), which stops the pool.
    async fn send(&self, letter: &Letter) -> Result<(), BoxError>;

    /// Says at start whether letters could be stored. An error is logged, and the pool runs on.
    async fn check(&self) -> Result<(), BoxError> {
        Ok(())
    }
}
