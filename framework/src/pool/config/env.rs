//! Turns environment variables into entries. A variable's name is its key in capitals, with underscores.

use std::ffi::OsString;

use super::{Entry, Key, TopicName, keys, unknown};
use crate::vocabulary::error::ConfigError;

/// A key or a topic's name as part of a variable's name.
pub(super) fn spelling(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    name.to_ascii_uppercase()
}

pub(super) fn entries(
    prefix: &str,
    variables: impl Iterator<Item = (OsString, OsString)>,
) -> Result<Vec<Entry>, ConfigError> {
    let prefix = format!("{}_", spelling(prefix).trim_end_matches('_'));
    let mut entries = Vec::new();
    for (name, value) in variables {
        let place = name.to_string_lossy().trim().to_owned();
        let spelt = spelling(&place);
        let Some(name) = spelt.strip_prefix(&prefix) else {
            continue;
        };
        let value = value.into_string();
        let value =
            value.map_err(|_| ConfigError::new(&place, "is not text", "write it in UTF-8"))?;
        match key(name, &prefix, &place) {
            Ok(_) if value.trim().is_empty() => {}
            Ok(key) => entries.push(Entry { place, key, value }),
            Err(_) if describes_a_service(name, &value) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(entries)
}

fn key(name: &str, prefix: &str, place: &str) -> Result<Key, ConfigError> {
    if let Some(key) = keys::find(name) {
        return Ok(key);
    }
    if let Some(property) = name.strip_prefix("KAFKA_PROPERTIES_") {
        return Ok(Key::Property(property.to_lowercase().replace('_', ".")));
    }
    let Some(rest) = name.strip_prefix("TOPICS_") else {
        return Err(unknown(place, name, keys::all().map(spelling), prefix));
    };
    let (topic, name) = rest.rsplit_once("__").ok_or_else(|| {
        let fix = format!("put two underscores after the topic: {prefix}TOPICS_ORDERS__TIMEOUT");
        ConfigError::new(place, "is not a setting", fix)
    })?;
    let key = keys::find_for_topic(name).ok_or_else(|| {
        let before = format!("{prefix}TOPICS_{topic}__");
        unknown(place, name, keys::of_topic().map(spelling), &before)
    })?;
    Ok(Key::Topic(TopicName::Variable(topic.into()), key))
}

/// Kubernetes sets such variables for each Service, whose name may well begin like the prefix.
fn describes_a_service(name: &str, value: &str) -> bool {
    let words = Vec::from_iter(name.split('_'));
    let port = matches!(words[..], [.., "PORT"]) && value.contains("://");
    port || words.windows(2).any(|pair| match pair {
        ["SERVICE", "HOST" | "PORT"] => true,
        ["PORT", number] => number.parse::<u16>().is_ok(),
        _ => false,
    })
}
