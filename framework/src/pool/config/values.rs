//! Values as people write them. An error says how to write one, and never repeats what was written.

use std::ops::Range;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;

use super::env::spelling;
use crate::settings::extent::{Start, Stop};
use crate::settings::pool::Mode;
use crate::settings::rate::Rate;

pub(super) type Read<T> = Result<T, String>;

pub(super) fn text(value: &str) -> Read<String> {
    if value.is_empty() {
        return Err("give it a value, or remove it".into());
    }
    Ok(value.into())
}

pub(super) fn count<T: FromStr>(value: &str) -> Read<T> {
    let count = value.trim().replace('_', "").parse();
    count.map_err(|_| "write a whole number that is neither negative nor huge, such as 1000".into())
}

pub(super) fn fraction(value: &str) -> Read<f64> {
    value
        .parse()
        .map_err(|_| "write a number from 0 to 1, such as 0.5".into())
}

pub(super) fn switch(value: &str) -> Read<bool> {
    let truth = choice(
        value,
        &[("true", true), ("yes", true), ("on", true), ("1", true)],
    );
    let truth = truth.or(choice(
        value,
        &[
            ("false", false),
            ("no", false),
            ("off", false),
            ("0", false),
        ],
    ));
    truth.map_err(|_| "write true or false".into())
}

pub(super) fn duration(value: &str) -> Read<Duration> {
    // In lower case, since the parser takes "5M" for five months.
    humantime::parse_duration(&value.to_lowercase())
        .map_err(|_| "write a duration with its unit, such as 250ms, 1.5s, 5m or 1h 30m".into())
}

/// Only UTC, which the text must say.
fn time(value: &str) -> Read<SystemTime> {
    humantime::parse_rfc3339(&value.trim().to_uppercase().replacen(' ', "T", 1))
        .map_err(|_| "a time in UTC, such as 2025-03-01T09:30:00Z".into())
}

pub(super) fn times(value: &str) -> Read<Range<SystemTime>> {
    let (from, to) = value.split_once(',').unwrap_or_default();
    let times = time(from).and_then(|from| Ok(from..time(to)?));
    times.map_err(|time| format!("write a list of the start and the end, each {time}"))
}

pub(super) fn start(value: &str) -> Read<Start> {
    let offset = || {
        let offset = count(
            value
                .to_lowercase()
                .strip_prefix("offset(")?
                .strip_suffix(')')?,
        );
        offset.ok().map(Start::Offset)
    };
    choice(
        value,
        &[("earliest", Start::Earliest), ("latest", Start::Latest)],
    )
    .or_else(|_| offset().map_or_else(|| time(value).map(Start::Time), Ok))
    .map_err(|time| format!("write earliest, latest, offset(NUMBER) or {time}"))
}

pub(super) fn stop(value: &str) -> Read<Stop> {
    choice(value, &[("end", Stop::End)])
        .or_else(|_| time(value).map(Stop::Time))
        .map_err(|time| format!("write off, end or {time}"))
}

pub(super) fn size(value: &str) -> Read<usize> {
    let size = value.parse::<ByteSize>().ok();
    // The parser stops at the largest number instead of failing.
    let size = size
        .filter(|size| size.0 < u64::MAX)
        .and_then(|size| size.0.try_into().ok());
    size.ok_or_else(|| "write a size, such as 65536, 512KiB, 64MiB or 1.5GB".into())
}

pub(super) fn rate(value: &str) -> Read<Rate> {
    let read = |value: String| {
        let (starts, period) = value.split_once('/').or(value.split_once(" per "))?;
        let period = duration(period.trim()).or(duration(&format!("1{period}")));
        Some(Rate::new(count(starts).ok()?, period.ok()?))
    };
    read(value.to_lowercase())
        .ok_or_else(|| "write a rate, such as 100/s, 600/min or 5/10s, or off".into())
}

/// "500/1000" or "500 of 1000".
pub(super) fn share(value: &str) -> Read<(u32, u32)> {
    let read = |value: String| {
        let (part, whole) = value.split_once('/').or(value.split_once(" of "))?;
        Some((count(part).ok()?, count(whole).ok()?))
    };
    read(value.to_lowercase())
        .ok_or_else(|| "write letters and records, such as 500/1000, or off".into())
}

pub(super) fn mode(value: &str) -> Read<Mode> {
    let modes = [
        ("partition_ordered", Mode::PartitionOrdered),
        ("key_ordered", Mode::KeyOrdered),
        ("shared_pool", Mode::SharedPool),
    ];
    let channel = || {
        let (name, capacity) = value.strip_suffix(')')?.split_once('(')?;
        choice(name, &[("bounded_channel", ())]).ok()?;
        let capacity = count(capacity).ok()?;
        Some(Mode::BoundedChannel { capacity })
    };
    choice(value, &modes)
        .or_else(|fix| channel().ok_or(format!("{fix}, bounded_channel(CAPACITY)")))
}

/// One of some names, in any letter case and with any separator or none.
pub(super) fn choice<T: Copy>(value: &str, choices: &[(&str, T)]) -> Read<T> {
    let bare = |name| spelling(name).replace('_', "");
    let is_word = value
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_- ".contains(c))
        && !value.starts_with('-');
    let found = choices
        .iter()
        .find(|(name, _)| is_word && bare(name) == bare(value));
    found.map(|(_, choice)| *choice).ok_or_else(|| {
        let names = Vec::from_iter(choices.iter().map(|(name, _)| *name));
        format!("write one of {}", names.join(", "))
    })
}

/// `None` for "off", which takes away what the code or an earlier source set.
pub(super) fn or_off<T>(value: &str, read: fn(&str) -> Read<T>) -> Read<Option<T>> {
    match choice(value, &[("off", ()), ("none", ())]) {
        Ok(()) => Ok(None),
        Err(_) => read(value).map(Some),
    }
}

/// Items as `topic:partition:place`, separated by commas. `form` says how to write one.
pub(super) fn places<T>(
    value: &str,
    place: fn(&str) -> Read<T>,
    form: &str,
) -> Read<Vec<(String, i32, T)>> {
    let item = |item: &str| match Vec::from_iter(item.splitn(3, ':').map(str::trim))[..] {
        [topic, partition, rest] => Some((topic.into(), count(partition).ok()?, place(rest).ok()?)),
        _ => None,
    };
    let items = value.split(',').filter(|item| !item.trim().is_empty());
    items
        .map(item)
        .collect::<Option<_>>()
        .ok_or_else(|| format!("write each as {form}"))
}
