//! When a batch closes, and what it may hold.

use std::time::Duration;

use crate::vocabulary::error::ConfigError;

/// How records are gathered for a [`BatchHandler`](crate::BatchHandler).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Batching {
    pub(crate) size: usize,
    pub(crate) wait: Duration,
    pub(crate) max_bytes: usize,
    pub(crate) per_key: PerKey,
    pub(crate) split: bool,
}

/// Which of a key's waiting records one batch takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PerKey {
    All,
    Oldest,
    Newest,
}

impl Default for Batching {
    /// 100 records or 50 ms.
    fn default() -> Self {
        Self::new(100, Duration::from_millis(50))
    }
}

impl Batching {
    /// Closes a batch at `size` records, or `wait` after its first, whichever comes first.
    pub const fn new(size: usize, wait: Duration) -> Self {
        Self {
            size,
            wait,
            max_bytes: usize::MAX,
            per_key: PerKey::All,
            split: true,
        }
    }

    /// Also closes a batch before its keys and values pass `bytes`. A larger record goes alone.
    pub const fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = bytes;
        self
    }

    /// Puts at most one record of each key in a batch, for bulk calls that cannot stop at a failure.
    /// In partition order that is one record of each partition.
    pub const fn one_per_key(mut self) -> Self {
        self.per_key = PerKey::Oldest;
        self
    }

    /// Of the records of a key that a batch takes, hands only the newest to the handler. The older
    /// ones finish when it succeeds. They count towards the size. In partition order, a record that
    /// fails also makes those run again that lie behind an older record of its key.
    pub const fn newest_per_key(mut self) -> Self {
        self.per_key = PerKey::Newest;
        self
    }

    /// Whether a batch that keeps failing as a whole is halved until the culprit is alone. It is by
    /// default. Without it, every record of the batch shares the culprit's fate.
    pub const fn split(mut self, split: bool) -> Self {
        self.split = split;
        self
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        ConfigError::unless_positive("batching size", self.size)?;
        ConfigError::unless_positive("batching max_bytes", self.max_bytes)
    }
}
