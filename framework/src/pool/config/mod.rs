//! The builder's settings as data: from TOML and from environment variables.
//!
//! Each source becomes keys with text values, which [`keys`] turns into changes. A change touches one
//! field and leaves the rest as the code or an earlier source set it. No error shows a value.

mod env;
mod keys;
#[cfg(test)]
mod tests;
mod toml;
mod values;

use std::ffi::OsString;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::builder::Builder;
use crate::kafka::file::{Property, read_properties, read_text};
use crate::kafka::output::OutputRegistry;
use crate::kafka::properties::Kafka;
use crate::layers::endpoint::Routed;
use crate::settings::subscription::Topics;
use crate::settings::topic::TopicOptions;
use crate::vocabulary::error::ConfigError;
use crate::vocabulary::nearest::nearest;

type Change<T> = Arc<dyn Fn(T) -> T + Send + Sync>;

/// Settings from TOML and from environment variables. It needs the `config` feature.
///
/// A later source overrides an earlier one, key by key. An unknown key or an unreadable value is an error
/// that says where it is. Values that cannot work together are found by [`Builder::build`].
///
/// ```no_run
/// use highmark::{Pool, Settings};
///
/// let settings = Settings::new().file("highmark.toml")?.env("HIGHMARK")?;
/// let builder = Pool::builder(settings.kafka()).settings(&settings);
/// # Ok::<(), highmark::ConfigError>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Settings {
    kafka: Vec<Change<Kafka>>,
    pool: Vec<Change<Builder>>,
    topics: Vec<TopicChange>,
    /// The keys that were set, for `Debug`.
    keys: Vec<String>,
    /// Shared by the results of [`kafka`](Self::kafka), as by clones of one value.
    output_topics: OutputRegistry,
}

/// One key of a source, with its value.
struct Entry {
    place: String,
    key: Key,
    value: String,
}

/// Spelt as [`keys`] has it. The kinds are in the order in which they apply.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    PropertiesFile,
    Property(String),
    Kafka(&'static str),
    Pool(&'static str),
    Topic(TopicName, &'static str),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum TopicName {
    Exact(String),
    /// As a variable's name can spell it.
    Variable(String),
}

/// It waits for `build`, when all topics and their own options are known.
#[derive(Clone)]
pub(super) struct TopicChange {
    place: String,
    topic: TopicName,
    change: Change<TopicOptions>,
}

impl Settings {
    /// Sets nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a TOML file in UTF-8. Its `kafka.properties_file` is relative to its own folder.
    pub fn file(self, path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let entries = toml::entries(&read_text(path)?, &path.display().to_string())?;
        self.add(entries, path.parent().unwrap_or(path))
    }

    /// Adds TOML text.
    pub fn toml(self, text: &str) -> Result<Self, ConfigError> {
        self.add(toml::entries(text, "the TOML text")?, Path::new(""))
    }

    /// Adds the environment variables that begin with `prefix` and an underscore, as in
    /// `HIGHMARK_RETRY_ATTEMPTS`. An empty one counts as not set.
    pub fn env(self, prefix: &str) -> Result<Self, ConfigError> {
        self.variables(prefix, std::env::vars_os())
    }

    /// Like [`env`](Self::env), with names and values from elsewhere.
    pub fn variables(
        self,
        prefix: &str,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Result<Self, ConfigError> {
        let variables = variables
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()));
        self.add(env::entries(prefix, variables)?, Path::new(""))
    }

    /// The connection that the `kafka` keys describe.
    pub fn kafka(&self) -> Kafka {
        let mut kafka = Kafka::new("", "");
        kafka.output_topics = self.output_topics.clone();
        apply(&self.kafka, kafka)
    }

    fn add(mut self, mut entries: Vec<Entry>, folder: &Path) -> Result<Self, ConfigError> {
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        if let Some(pair) = entries.windows(2).find(|pair| pair[0].key == pair[1].key) {
            let problem = format!("sets the same as {}", pair[0].place);
            return Err(ConfigError::new(
                &pair[1].place,
                problem,
                "remove one of them",
            ));
        }
        for Entry { place, key, value } in entries {
            let value = value.trim();
            let unreadable = |fix| ConfigError::new(&place, "cannot be read", fix);
            match key {
                Key::PropertiesFile => self.set_properties(read_properties(&folder.join(value))?),
                Key::Property(name) => {
                    let property = Property::new(&name, value).map_err(|error| error.at(&place))?;
                    self.set_properties(vec![property]);
                }
                Key::Kafka(key) => self
                    .kafka
                    .push(keys::read(keys::KAFKA, key, value).map_err(unreadable)?),
                Key::Pool(key) => self
                    .pool
                    .push(keys::read_for_pool(key, value).map_err(unreadable)?),
                Key::Topic(topic, key) => self.topics.push(TopicChange {
                    change: keys::read(keys::TOPIC, key, value).map_err(unreadable)?,
                    place: place.clone(),
                    topic,
                }),
            }
            self.keys.push(place);
        }
        Ok(self)
    }

    fn set_properties(&mut self, properties: Vec<Property>) {
        let set = move |kafka| properties.iter().fold(kafka, |kafka, one| one.apply(kafka));
        self.kafka.push(Arc::new(set));
    }
}

impl Builder {
    /// Applies [`Settings`], those of the connection included. They override what was set before this
    /// call, and later calls override them. Those of a topic override all that code says about it.
    pub fn settings(mut self, settings: &Settings) -> Self {
        self.kafka = apply(&settings.kafka, self.kafka);
        self.topic_changes.extend(settings.topics.iter().cloned());
        apply(&settings.pool, self)
    }

    /// A replay reads another topic than its handler's, and has none of the service's other handlers.
    pub(super) fn change_replayed_topic(&mut self) {
        let [(topics, routed)] = &mut self.topics[..] else {
            return;
        };
        let changes = std::mem::take(&mut self.topic_changes).into_iter();
        let own = changes.filter(|it| it.find(std::slice::from_ref(topics)).is_ok());
        let options = std::mem::take(&mut routed.options).or(std::mem::take(&mut self.defaults));
        routed.options = own.fold(options, |options, it| (it.change)(options));
    }
}

fn apply<T>(changes: &[Change<T>], target: T) -> T {
    changes.iter().fold(target, |target, change| change(target))
}

/// Applies each change to its topic's options, as they would otherwise have been.
pub(super) fn change_topics(
    changes: &[TopicChange],
    topics: &[Topics],
    endpoints: &mut [Routed],
) -> Result<(), ConfigError> {
    for change in changes {
        let options = &mut endpoints[change.find(topics)?].options;
        *options = (change.change)(std::mem::take(options));
    }
    Ok(())
}

impl TopicChange {
    fn find(&self, topics: &[Topics]) -> Result<usize, ConfigError> {
        let (wanted, spell): (_, fn(&str) -> String) = match &self.topic {
            TopicName::Exact(name) => (name, str::to_owned),
            TopicName::Variable(name) => (name, env::spelling),
        };
        let names = Vec::from_iter(topics.iter().map(|topics| spell(topics.label())));
        let mut found = (0..names.len()).filter(|&index| names[index] == *wanted);
        let (problem, fix) = match (found.next(), found.next()) {
            (Some(index), None) => return Ok(index),
            (Some(_), Some(_)) => ("fits several of the pool's topics", "set it in TOML".into()),
            (None, _) => (
                "is for a topic that the pool does not name",
                nearest(wanted, &names).map_or_else(
                    || format!("use one of {names:?}"),
                    |name| format!("did you mean {name}?"),
                ),
            ),
        };
        Err(ConfigError::new(&self.place, problem, fix))
    }
}

/// Shows which keys are set, but not to what.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Settings").field(&self.keys).finish()
    }
}

/// The error for a name that is none of `known`. Only a variable has a `prefix`.
fn unknown(
    place: &str,
    name: &str,
    known: impl Iterator<Item = String>,
    prefix: &str,
) -> ConfigError {
    let otherwise = match prefix {
        "" => String::new(),
        _ => format!("highmark reads every variable that starts with {prefix}, so rename it, or "),
    };
    let known = Vec::from_iter(known);
    // A key may also be under the wrong table, or lack its last part.
    let words = |text: &str| format!("_{}_", env::spelling(text));
    let holds = |whole: &str, part: &str| words(whole).contains(&words(part));
    let related = || known.iter().find(|key| holds(key, name));
    let around = || (known.iter().filter(|key| holds(name, key))).max_by_key(|key| key.len());
    let fix = nearest(name, &known)
        .or_else(related)
        .or_else(around)
        .map_or_else(
            || format!("{otherwise}see Configuration in highmark's manual for the list"),
            |key| format!("did you mean {prefix}{key}?"),
        );
    ConfigError::new(place, "is not a setting", fix)
}
