//! Which topics a pool reads, and which of its handlers takes each.

use regex::Regex;

use crate::vocabulary::error::ConfigError;

/// One topic, or all that match a pattern. A topic's name converts into one.
///
/// ```
/// let topics = highmark::Topics::matching(r"orders\..*").except(r".*\.test");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Topics {
    choice: Choice<String>,
    exceptions: Vec<String>,
}

#[derive(Clone, Debug)]
enum Choice<P> {
    Name(String),
    Pattern(P),
}

impl Topics {
    /// Every topic, now or later, whose whole name matches a regular expression.
    ///
    /// It never matches the pool's own dead-letter topics, Kafka's internal topics, or a topic that the
    /// pool subscribes to by name. Where patterns overlap, the first takes the topic.
    pub fn matching(pattern: impl Into<String>) -> Self {
        Self {
            choice: Choice::Pattern(pattern.into()),
            exceptions: Vec::new(),
        }
    }

    /// Leaves out the topics whose whole name matches this regular expression.
    pub fn except(mut self, pattern: impl Into<String>) -> Self {
        self.exceptions.push(pattern.into());
        self
    }

    /// The name or the pattern.
    pub(crate) fn label(&self) -> &str {
        let (Choice::Name(label) | Choice::Pattern(label)) = &self.choice;
        label
    }
}

impl From<String> for Topics {
    fn from(name: String) -> Self {
        Self {
            choice: Choice::Name(name),
            exceptions: Vec::new(),
        }
    }
}

impl From<&String> for Topics {
    fn from(name: &String) -> Self {
        name.clone().into()
    }
}

impl From<&str> for Topics {
    fn from(name: &str) -> Self {
        name.to_owned().into()
    }
}

/// All of a pool's topics, checked. A *route* is the index of one [`Topics`] and of its handler.
#[derive(Debug)]
pub(crate) struct Subscription {
    routes: Vec<(Choice<Regex>, Vec<Regex>)>,
    dead_letter_topics: Vec<String>,
}

const INTERNAL_TOPICS: [&str; 3] = [
    "__consumer_offsets",
    "__transaction_state",
    "__share_group_state",
];

impl Subscription {
    pub fn new(
        topics: impl IntoIterator<Item = Topics>,
        dead_letter_topics: Vec<String>,
    ) -> Result<Self, ConfigError> {
        let mut subscription = Self {
            routes: Vec::new(),
            dead_letter_topics,
        };
        for Topics { choice, exceptions } in topics {
            let choice = match choice {
                Choice::Pattern(pattern) => Choice::Pattern(whole_name(&pattern)?),
                Choice::Name(name) => {
                    check_topic_name("topic", &name)?;
                    if subscription.names().any(|other| other == name) {
                        return Err(ConfigError::new(
                            "topic",
                            format!("{name:?} has two handlers"),
                            "give each topic one",
                        ));
                    }
                    Choice::Name(name)
                }
            };
            let exceptions = exceptions.iter().map(|pattern| whole_name(pattern));
            subscription
                .routes
                .push((choice, exceptions.collect::<Result<_, _>>()?));
        }
        if subscription.routes.is_empty() {
            return Err(ConfigError::new(
                "topic",
                "the pool has no topics",
                "add one with `.topic(name, handler)`",
            ));
        }
        Ok(subscription)
    }

    /// The topics that are subscribed to by name.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.routes.iter().filter_map(|(choice, _)| match choice {
            Choice::Name(name) => Some(name.as_str()),
            Choice::Pattern(_) => None,
        })
    }

    pub fn has_patterns(&self) -> bool {
        self.names().count() < self.routes.len()
    }

    /// The route that takes a topic, or `None` if the pool does not read it.
    pub fn route(&self, topic: &str) -> Option<usize> {
        let by_name = self
            .routes
            .iter()
            .position(|(choice, _)| matches!(choice, Choice::Name(name) if name == topic));
        if by_name.is_some()
            || INTERNAL_TOPICS.contains(&topic)
            || self.dead_letter_topics.iter().any(|own| own == topic)
        {
            return by_name;
        }
        self.routes.iter().position(|(choice, exceptions)| {
            matches!(choice, Choice::Pattern(pattern) if pattern.is_match(topic))
                && !exceptions.iter().any(|exception| exception.is_match(topic))
        })
    }
}

fn whole_name(pattern: &str) -> Result<Regex, ConfigError> {
    // Alone first, so that the error shows the user's own text and `a)|(b` cannot escape the anchors.
    Regex::new(pattern)
        .and_then(|_| Regex::new(&format!("^(?:{pattern})$")))
        .map_err(|error| {
            ConfigError::new(
                "topic",
                format!("the pattern {pattern:?} is invalid: {error}"),
                "write a regular expression, such as `orders\\..*`",
            )
        })
}

pub(crate) fn check_topic_name(setting: &str, name: &str) -> Result<(), ConfigError> {
    let legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if (1..=249).contains(&name.len()) && name.chars().all(legal) && name != "." && name != ".." {
        return Ok(());
    }
    let fix =
        "use 1 to 249 letters, digits, `.`, `_` and `-`; for a pattern, use `Topics::matching`";
    Err(ConfigError::new(
        setting,
        format!("{name:?} is not a topic's name"),
        fix,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_wins_over_a_pattern_and_a_pattern_leaves_out_what_it_must() {
        let topics = [
            Topics::matching("orders.*|_.*").except(".*tmp"),
            "orders.eu".into(),
        ];
        let subscription = Subscription::new(topics, vec!["orders.dlq".into()]).unwrap();
        assert_eq!(subscription.route("orders.us"), Some(0));
        assert_eq!(subscription.route("orders.eu"), Some(1));
        for topic in [
            "orders.tmp",
            "orders.dlq",
            "old.orders",
            "__consumer_offsets",
        ] {
            assert_eq!(subscription.route(topic), None, "{topic}");
        }
    }
}
