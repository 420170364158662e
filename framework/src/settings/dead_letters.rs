//! Where dead letters go, and the limits on them.

use std::fmt;
use std::sync::Arc;

use super::subscription::check_topic_name;
use crate::vocabulary::error::ConfigError;
use crate::vocabulary::letter::DeadLetterSink;

/// Where records go that have failed for good. A topic's name converts into one.
///
/// ```
/// use highmark::{DeadLetters, TooLarge};
///
/// let dead_letters = DeadLetters::topic("orders.dlq")
///     .hold_key()
///     .too_large(TooLarge::OmitValue);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct DeadLetters {
    pub(crate) destination: Destination,
    pub(crate) hold_key: bool,
    pub(crate) flood_limit: Option<(u32, u32)>,
    pub(crate) too_large: TooLarge,
}

#[derive(Clone)]
pub(crate) enum Destination {
    Topic(String),
    Sink(Arc<dyn DeadLetterSink>),
}

impl fmt::Debug for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => f.debug_tuple("Topic").field(name).finish(),
            Self::Sink(_) => f.write_str("Sink"),
        }
    }
}

/// What to do with a letter that is larger than its topic allows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TooLarge {
    /// Log an error and keep trying, so that raising the topic's `max.message.bytes` ends the stall.
    #[default]
    Retry,
    /// Write the letter without its value. Its headers still say where the original is.
    OmitValue,
    /// Stop the pool, and leave the record unfinished.
    Stop,
}

impl DeadLetters {
    fn new(destination: Destination) -> Self {
        Self {
            destination,
            hold_key: false,
            flood_limit: Some((500, 1_000)),
            too_large: TooLarge::Retry,
        }
    }

    /// Writes letters to a topic of the same cluster. The topic must exist.
    pub fn topic(name: impl Into<String>) -> Self {
        Self::new(Destination::Topic(name.into()))
    }

    /// Hands letters to a sink of your own.
    pub fn sink(sink: impl DeadLetterSink) -> Self {
        Self::new(Destination::Sink(Arc::new(sink)))
    }

    /// Keeps later records of the key (in partition order, of the partition) from overtaking a letter.
    ///
    /// Once its letter is stored, the record stays unfinished and holds its key, until
    /// [`Control::skip`](crate::Control::skip) releases it. A new owner tries the record again.
    pub fn hold_key(mut self) -> Self {
        self.hold_key = true;
        self
    }

    /// Allows at most `letters` dead letters among a topic's last `records` records, given as
    /// `Some((letters, records))`. The default is 500 of 1,000; `None` sets no limit.
    ///
    /// Above it, the records that would become dead letters wait. The rest run, and their successes lift the
    /// limit, as [`Control::resume`](crate::Control::resume) and a restart do.
    pub fn flood_limit(mut self, limit: Option<(u32, u32)>) -> Self {
        self.flood_limit = limit;
        self
    }

    /// What to do with a letter that is larger than its topic allows.
    pub fn too_large(mut self, policy: TooLarge) -> Self {
        self.too_large = policy;
        self
    }

    pub(crate) fn topic_name(&self) -> Option<&str> {
        match &self.destination {
            Destination::Topic(name) => Some(name),
            Destination::Sink(_) => None,
        }
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        if let Some((letters, records)) = self
            .flood_limit
            .filter(|(letters, records)| letters >= records)
        {
            let problem = format!("more than {letters} of {records} records can never be letters");
            return Err(ConfigError::new(
                "dead_letter flood_limit",
                problem,
                "lower the first number, or pass `None`",
            ));
        }
        self.topic_name()
            .map_or(Ok(()), |name| check_topic_name("dead_letter", name))
    }
}

impl From<&str> for DeadLetters {
    fn from(topic: &str) -> Self {
        Self::topic(topic)
    }
}

impl From<&String> for DeadLetters {
    fn from(topic: &String) -> Self {
        Self::topic(topic)
    }
}

impl From<String> for DeadLetters {
    fn from(topic: String) -> Self {
        Self::topic(topic)
    }
}
