//! Reads Kafka properties from a Java `.properties` file.
//!
//! Any part of such a file may be a secret, a stray line included. So an error gives the line's number,
//! and a key only if it is plainly a property's name.

#[cfg(test)]
mod tests;

use std::path::Path;

use java_properties::{LineContent, PropertiesIter};

pub(crate) use super::config::printable;
use super::config::{check_property, suggestion, translate};
use super::properties::Kafka;
use crate::vocabulary::error::ConfigError;

/// One property, under any of its spellings, that has passed the checks that need no other.
#[derive(Clone)]
pub(crate) struct Property {
    key: String,
    value: String,
}

impl Property {
    /// Like Java's Kafka client, it drops the spaces around a value.
    pub fn new(key: &str, value: &str) -> Result<Self, ConfigError> {
        let (key, value) = (key.trim().to_lowercase(), value.trim().to_owned());
        for (key, value) in translate(&key, value.clone()) {
            check_property(key, &value)?;
        }
        Ok(Self { key, value })
    }

    pub fn apply(&self, kafka: Kafka) -> Kafka {
        kafka.set(&self.key, &self.value)
    }
}

impl Kafka {
    /// Starts from a [`.properties` file](Self::properties_file) that names the brokers. If it does not
    /// name the group, call [`group`](Self::group).
    ///
    /// ```no_run
    /// let kafka = highmark::Kafka::from_properties_file("client.properties")?.group("billing");
    /// # Ok::<(), highmark::ConfigError>(())
    /// ```
    pub fn from_properties_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::new("", "").properties_file(path)
    }

    /// [Sets](Self::set) each property of a `.properties` file in UTF-8, written for the Java client or
    /// for librdkafka. It needs the `config` feature.
    pub fn properties_file(self, path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let properties = read_properties(path.as_ref())?;
        Ok((properties.iter()).fold(self, |kafka, property| property.apply(kafka)))
    }
}

pub(crate) fn read_text(path: &Path) -> Result<String, ConfigError> {
    std::fs::read_to_string(path).map_err(|error| {
        let fix = match error.kind() {
            std::io::ErrorKind::InvalidData => "save it as UTF-8",
            _ => "check the path and its permissions",
        };
        ConfigError::new(path.display(), format!("cannot be read: {error}"), fix)
    })
}

pub(crate) fn read_properties(path: &Path) -> Result<Vec<Property>, ConfigError> {
    // The parser drops a last line that ends in a backslash.
    let text = read_text(path)? + "\n";
    let place = |line: usize| format!("{}, line {line}", path.display());
    let mut properties = Vec::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        match line.map(|line| (line.line_number(), line.consume_content())) {
            Ok((number, LineContent::KVPair(key, value))) => {
                properties.push(property(&key, &value).map_err(|error| error.at(place(number)))?);
            }
            Ok((_, LineContent::Comment(_))) => {}
            Err(error) => {
                let number = error.line_number().unwrap_or(1);
                // Unlike Java's, this parser reads the escapes in comments too.
                let line = text.lines().nth(number - 1).unwrap_or_default();
                if !line
                    .trim_start_matches(['\u{feff}', ' ', '\t'])
                    .starts_with(['#', '!'])
                {
                    let problem = r"has a \u that is not the escape of a character";
                    return Err(ConfigError::new(
                        place(number),
                        problem,
                        r"write a backslash as \\",
                    ));
                }
            }
        }
    }
    Ok(properties)
}

fn property(key: &str, value: &str) -> Result<Property, ConfigError> {
    let is_dotted = key.contains('.') && key.bytes().all(|b| b == b'.' || b.is_ascii_lowercase());
    let is_a_name = suggestion(key).is_some() || is_dotted && !value.is_empty();
    let property = Property::new(key, value).map_err(|error| {
        if is_a_name {
            return error;
        }
        let fix = r"write it as name=value, and end a line that continues with \";
        ConfigError::new("the line", "is not a Kafka property", fix)
    })?;
    let quoted = |quote| {
        property.value.len() > 1
            && property.value.starts_with(quote)
            && property.value.ends_with(quote)
    };
    if quoted('"') || quoted('\'') {
        let problem = "has quotes around its value, which would be part of it";
        let fix = "remove them; if they do belong to it, set the property elsewhere";
        return Err(ConfigError::new(&property.key, problem, fix));
    }
    Ok(property)
}
