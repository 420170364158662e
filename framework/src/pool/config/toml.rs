//! Turns a TOML document into entries. The parser's own errors quote the line, so only their gist is used.

use ::toml::Spanned;
use ::toml::de::{DeTable, DeValue};

use super::{Entry, Key, TopicName, keys, unknown};
use crate::kafka::file::printable;
use crate::vocabulary::error::ConfigError;

struct Document<'a> {
    text: &'a str,
    name: &'a str,
    entries: Vec<Entry>,
}

pub(super) fn entries(text: &str, name: &str) -> Result<Vec<Entry>, ConfigError> {
    let mut document = Document {
        text,
        name,
        entries: Vec::new(),
    };
    let table = DeTable::parse(text).map_err(|error| {
        let offset = error.span().unwrap_or_default().start;
        let (before, after) = text.split_at_checked(offset).unwrap_or_default();
        let line = before.rsplit('\n').take(1).chain(after.lines().take(1));
        let fix = if line.flat_map(str::chars).any(|c| "\u{a0}“”‘’".contains(c)) {
            "replace the line's no-break spaces and curly quotes with plain ones"
        } else {
            "write `key = value`, with quotes around text, durations and sizes"
        };
        ConfigError::new(
            document.place(offset),
            format!("is not TOML: {}", error.message()),
            fix,
        )
    })?;
    document.walk(table.get_ref(), &[])?;
    Ok(document.entries)
}

impl Document<'_> {
    fn place(&self, offset: usize) -> String {
        let breaks = self.text.bytes().take(offset).filter(|&byte| byte == b'\n');
        format!("{}, line {}", self.name, breaks.count() + 1)
    }

    fn walk(&mut self, table: &DeTable<'_>, above: &[&str]) -> Result<(), ConfigError> {
        for (name, value) in table {
            let path = [above, &[name.get_ref().trim()]].concat();
            if let DeValue::Table(inner) = value.get_ref() {
                self.walk(inner, &path)?;
                continue;
            }
            let line = self.place(name.span().start);
            let place = format!("{line}: {}", printable(&path.join(".")));
            let key = key(&path, &place)?;
            let value = text(value).ok_or_else(|| {
                let fix = "write text, a number, true or false, or a list of those";
                ConfigError::new(&place, "cannot be read", fix)
            })?;
            // The error for a property names it by itself.
            let place = if matches!(key, Key::Property(_)) {
                line
            } else {
                place
            };
            self.entries.push(Entry { place, key, value });
        }
        Ok(())
    }
}

fn key(path: &[&str], place: &str) -> Result<Key, ConfigError> {
    let is = |part: &str, word| part.eq_ignore_ascii_case(word);
    match path {
        [kafka, properties, name @ ..]
            if is(kafka, "kafka") && is(properties, "properties") && !name.is_empty() =>
        {
            Ok(Key::Property(name.join(".").to_lowercase()))
        }
        [topics, topic, rest @ ..] if is(topics, "topics") => {
            let name = rest.join(".");
            let key = keys::find_for_topic(&name).ok_or_else(|| match rest {
                [_, inner @ ..]
                    if keys::find_for_topic(&inner.join(".")).is_some()
                        && !keys::is_table(rest[0]) =>
                {
                    let fix = "put a topic's name in quotes if it has a dot: [topics.\"a.b\"]";
                    ConfigError::new(place, "is not a setting", fix)
                }
                _ => unknown(place, &name, keys::of_topic().map(Into::into), ""),
            })?;
            Ok(Key::Topic(TopicName::Exact((*topic).into()), key))
        }
        _ => {
            let name = path.join(".");
            keys::find(&name).ok_or_else(|| unknown(place, &name, keys::all().map(Into::into), ""))
        }
    }
}

/// The value as a variable would hold it.
fn text(value: &Spanned<DeValue<'_>>) -> Option<String> {
    match value.get_ref() {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => {
            let number = i128::from_str_radix(number.as_str(), number.radix());
            number.ok().map(|number| number.to_string())
        }
        DeValue::Float(number) => Some(number.as_str().into()),
        DeValue::Boolean(truth) => Some(truth.to_string()),
        DeValue::Array(items) => Some(
            items
                .iter()
                .map(text)
                .collect::<Option<Vec<_>>>()?
                .join(","),
        ),
        DeValue::Datetime(time) => Some(time.to_string()),
        DeValue::Table(_) => None,
    }
}
