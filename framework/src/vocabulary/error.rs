//! Why a pool cannot be built, has stopped, or refuses a command.

use std::fmt::Display;
use std::time::Duration;

use super::display::debug_as_display;
use super::partition::TopicPartition;

debug_as_display!(ConfigError, Error, ControlError);

/// A setting that cannot work: which one, what is wrong, and the fix.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{setting}: {problem}; {fix}")]
pub struct ConfigError {
    setting: String,
    problem: String,
    fix: String,
}

impl ConfigError {
    pub(crate) fn new(setting: impl Display, problem: impl Display, fix: impl Display) -> Self {
        Self {
            setting: setting.to_string(),
            problem: problem.to_string(),
            fix: fix.to_string(),
        }
    }

    /// Refuses a count or a duration of zero.
    pub(crate) fn unless_positive<T: Default + PartialEq>(
        setting: &str,
        value: T,
    ) -> Result<(), Self> {
        if value == T::default() {
            Err(Self::new(setting, "is 0", "set it above 0"))
        } else {
            Ok(())
        }
    }

    /// Says in which file or variable the setting is.
    #[cfg(feature = "config")]
    pub(crate) fn at(mut self, place: impl Display) -> Self {
        self.setting = format!("{place}: {}", self.setting);
        self
    }

    /// The builder method or Kafka property that is at fault, or the place in a file, or the variable.
    pub fn setting(&self) -> &str {
        &self.setting
    }
}

/// Why a pool stopped by itself. It first drains and commits what it can.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A record failed for good, and its topic has nowhere to put dead letters.
    #[error(
        "the record at topic {}, partition {}, offset {offset} failed for good: {reason}; fix the handler, or set `dead_letter` to move such records aside",
        partition.topic(), partition.partition()
    )]
    #[non_exhaustive]
    Permanent {
        /// Where the record is.
        partition: TopicPartition,
        /// The record's offset. It is not committed.
        offset: i64,
        /// The last error's text.
        reason: String,
    },
    /// A handler or a dead-letter sink returned a fatal failure.
    #[error(
        "the record at topic {}, partition {}, offset {offset} met a fatal failure: {reason}",
        partition.topic(), partition.partition()
    )]
    #[non_exhaustive]
    Fatal {
        /// Where the record is.
        partition: TopicPartition,
        /// The record's offset. It is not committed.
        offset: i64,
        /// The failure's text.
        reason: String,
    },
    /// An attempt outlasted the poll budget under [`Overrun::Leave`](crate::Overrun::Leave).
    #[error(
        "the attempt at topic {}, partition {}, offset {offset} ran longer than max.poll.interval.ms ({budget:?}), so this member left the group",
        partition.topic(), partition.partition()
    )]
    #[non_exhaustive]
    Overrun {
        /// Where the record is.
        partition: TopicPartition,
        /// The record's offset. It is not committed.
        offset: i64,
        /// The poll interval.
        budget: Duration,
    },
    /// The offset to read is not in the log, under [`OutOfRange::Stop`](crate::OutOfRange::Stop).
    #[error(
        "topic {}, partition {} no longer has offset {offset}: it was deleted by retention, or the log was truncated or recreated; to go on at {resume}, reset the group's offset or set `on_out_of_range` to continue",
        partition.topic(), partition.partition()
    )]
    #[non_exhaustive]
    OutOfRange {
        /// Which log.
        partition: TopicPartition,
        /// The offset that was to be read next.
        offset: i64,
        /// Where reading could go on.
        resume: i64,
    },
    /// Another member has this static member's instance id.
    #[error(
        "another member of the group has the instance id {instance_id:?}; give each process an id of its own"
    )]
    #[non_exhaustive]
    Fenced {
        /// The id that both use.
        instance_id: String,
    },
    /// The group will not take this member. The text says why, and what to do.
    #[error("cannot join the group: {0}")]
    CannotJoin(String),
    /// Before the pool had joined, a broker refused its login, or there was no token to log in with.
    #[error("cannot log in to Kafka: {0}")]
    Authentication(String),
    /// Before the pool had joined, it did not trust a broker's certificate, or the broker not the pool's.
    #[error("cannot connect to Kafka with TLS: {0}")]
    Tls(String),
    /// The Kafka client failed in a way that it cannot recover from.
    #[error("the Kafka client failed: {0}")]
    Client(String),
    /// A start or stop position is not in the log, or could not be looked up. The text says what to do.
    #[error("cannot find where to start or stop: {0}")]
    Position(String),
    /// One of the pool's own threads or tasks ended early.
    #[error("the pool failed inside: {0}")]
    Internal(String),
}

/// Why a [`Control`](crate::Control) refused a command.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ControlError {
    /// The new value cannot work.
    #[error(transparent)]
    Invalid(#[from] ConfigError),
    /// The pool does not subscribe to this topic.
    #[error("the pool does not consume the topic {0:?}")]
    UnknownTopic(String),
    /// Another member has the partition, or nobody does.
    #[error("{0} is not assigned to this member; ask the member that has it")]
    NotAssigned(TopicPartition),
    /// The record is finished, or has not been taken in yet.
    #[error("{0} has no unfinished record at offset {1} in the pool's buffer")]
    NoSuchRecord(TopicPartition, i64),
    /// The place to rewind to is not in the log, or could not be looked up.
    #[error("cannot rewind: {0}")]
    Position(String),
    /// The partition was handed over or rewound again first, or its commit was not acknowledged in time.
    #[error(
        "the rewind of {0} was not confirmed; look at its commit, and ask the member that has it"
    )]
    RewindUnconfirmed(TopicPartition),
    /// The topic has nowhere to put dead letters.
    #[error(
        "the topic {0:?} has no dead-letter destination; set `dead_letter`, or skip the record"
    )]
    NoDeadLetters(String),
}
