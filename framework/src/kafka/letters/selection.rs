//! Which letters a replay takes, and the name under which it keeps its progress.

use std::fmt;
use std::ops::Range;
use std::time::SystemTime;

use super::format::{ERROR, GROUP, TOPIC, get_original_key};
use crate::settings::extent::millis;
use crate::vocabulary::id::header_text;
use crate::vocabulary::record::RawRecord;

/// A dead-letter topic, and which of its letters to replay: those that pass every filter. A topic's name
/// converts into one that takes all letters of the caller's group.
///
/// Each set of filters has its own progress, so a letter that one replay leaves out is still there for
/// another, and a letter that two of them take is replayed twice.
#[derive(Clone)]
#[must_use]
pub struct Replay {
    pub(crate) topic: String,
    source: Option<String>,
    group: GroupFilter,
    error: Option<String>,
    key: Option<Vec<u8>>,
    failed: Option<Range<i64>>,
}

#[derive(Clone, PartialEq, Eq)]
enum GroupFilter {
    /// The caller's group. Each kind of replay applies this itself.
    Default,
    Named(String),
    All,
}

impl Replay {
    /// Every letter that the caller's group has in a dead-letter topic.
    pub fn new(topic: impl Into<String>) -> Self {
        Self {
            topic: topic.into(),
            source: None,
            group: GroupFilter::Default,
            error: None,
            key: None,
            failed: None,
        }
    }

    /// Only records that were read from this topic. [`replay_dead_letters`](crate::replay_dead_letters) then
    /// writes to it even if the group has no committed offset for it.
    pub fn source(mut self, topic: impl Into<String>) -> Self {
        self.source = Some(topic.into());
        self
    }

    /// Only records that this consumer group gave up on, in place of the caller's group.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.group = GroupFilter::Named(group.into());
        self
    }

    /// Records that any consumer group gave up on, in place of the caller's group. It is only for
    /// [`replay_dead_letters`](crate::replay_dead_letters).
    pub fn all_groups(mut self) -> Self {
        self.group = GroupFilter::All;
        self
    }

    /// Only records whose last error holds this text.
    pub fn error_containing(mut self, text: impl Into<String>) -> Self {
        self.error = Some(text.into());
        self
    }

    /// Only records with this key.
    pub fn key(mut self, key: impl Into<Vec<u8>>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Only letters that were written from the first time on, and before the second.
    pub fn failed_between(mut self, times: Range<SystemTime>) -> Self {
        self.failed = Some(millis(times.start)..millis(times.end));
        self
    }

    pub(super) fn has_default_group(&self) -> bool {
        self.group == GroupFilter::Default
    }

    pub(crate) fn has_all_groups(&self) -> bool {
        self.group == GroupFilter::All
    }

    pub(super) fn has_source(&self) -> bool {
        self.source.is_some()
    }

    fn get_named_group(&self) -> Option<&str> {
        match &self.group {
            GroupFilter::Named(group) => Some(group),
            GroupFilter::Default | GroupFilter::All => None,
        }
    }

    pub(crate) fn takes(&self, letter: &RawRecord) -> bool {
        let text = |name| header_text(letter, name);
        let is = |name, expected: Option<&str>| expected.is_none() || text(name) == expected;
        let holds = |part| text(ERROR).is_some_and(|error| error.contains(part));
        let within = |times: &Range<i64>| letter.timestamp().is_some_and(|at| times.contains(&at));
        is(TOPIC, self.source.as_deref())
            && is(GROUP, self.get_named_group())
            && self.error.as_deref().is_none_or(holds)
            && (self.key.is_none() || get_original_key(letter) == self.key.as_deref())
            && self.failed.as_ref().is_none_or(within)
    }

    /// The group that holds the progress. Its form is stored, and the book's "Replay" page pins it.
    pub(crate) fn progress_group(&self, group: &str) -> String {
        let failed = (self.failed.as_ref()).map(|it| format!("{}..{}", it.start, it.end));
        let texts = [
            self.source.as_deref(),
            self.get_named_group(),
            self.error.as_deref(),
            failed.as_deref(),
        ];
        let filters = texts.into_iter().map(|it| it.map(str::as_bytes));
        let mut digest = None;
        for (number, filter) in filters.chain([self.key.as_deref()]).enumerate() {
            if let Some(filter) = filter {
                let digest = digest.get_or_insert_with(crc32fast::Hasher::new);
                digest.update(format!("{number}:{}:", filter.len()).as_bytes());
                digest.update(filter);
            }
        }
        match digest {
            Some(digest) => format!("{group}.replay.{:08x}", digest.finalize()),
            None => format!("{group}.replay"),
        }
    }
}

impl From<&str> for Replay {
    fn from(topic: &str) -> Self {
        Self::new(topic)
    }
}

impl From<&String> for Replay {
    fn from(topic: &String) -> Self {
        Self::new(topic)
    }
}

impl From<String> for Replay {
    fn from(topic: String) -> Self {
        Self::new(topic)
    }
}

/// Shows no filter, since one may be a key.
impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay")
            .field("topic", &self.topic)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_of_a_replays_progress_is_pinned_and_follows_its_filters() {
        let name = |replay: Replay| replay.progress_group("g");
        let all = || Replay::new("dlq");
        assert_eq!(name(all()), "g.replay");
        assert_eq!(name(all().all_groups()), "g.replay");
        assert_eq!(name(all().group("g")), "g.replay.1623dbcb");
        assert_eq!(name(all().source("a")), "g.replay.c220574e");
        assert_ne!(name(all().source("a")), name(all().key("a")));
    }
}
