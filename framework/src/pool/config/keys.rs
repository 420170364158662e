//! Every key, with how its value is read and what it changes.

use std::sync::Arc;

use super::env::spelling;
use super::values::*;
use super::{Change, Key};
use crate::kafka::properties::{Kafka, Protocol};
use crate::pool::builder::Builder;
use crate::settings::batching::{Batching, PerKey};
use crate::settings::breaker::Breaker;
use crate::settings::dead_letters::{DeadLetters, Destination, TooLarge};
use crate::settings::pool::{OutOfRange, Overrun};
use crate::settings::retry::Retry;
use crate::settings::topic::TopicOptions;

type Table<T> = &'static [(&'static str, fn(&str) -> Read<Change<T>>)];

const PROPERTIES_FILE: &str = "kafka.properties_file";

#[rustfmt::skip]
pub(super) const KAFKA: Table<Kafka> = &[
    ("kafka.brokers", |v| call(text(v), |kafka: Kafka, list| kafka.set("bootstrap.servers", list))),
    ("kafka.group", |v| call(text(v), Kafka::group)),
    ("kafka.protocol", |v| call(choice(v, &PROTOCOLS), Kafka::protocol)),
    ("kafka.instance_id", |v| call(text(v), Kafka::instance_id)),
    ("kafka.instance_id_from_env", |v| call(text(v), Kafka::instance_id_from_env)),
    ("kafka.client_id", |v| call(text(v), Kafka::client_id)),
    ("kafka.session_timeout", |v| call(duration(v), Kafka::session_timeout)),
    ("kafka.max_poll_interval", |v| call(duration(v), Kafka::max_poll_interval)),
    ("kafka.heartbeat_interval", |v| call(duration(v), Kafka::heartbeat_interval)),
    ("kafka.start_at", |v| call(start(v), Kafka::start_at)),
    ("kafka.start_partition_at", |v| call(places(v, start, START_OF_PARTITION), start_partitions)),
    ("kafka.fetch_min_bytes", |v| call(size(v), Kafka::fetch_min_bytes)),
    ("kafka.fetch_max_wait", |v| call(duration(v), Kafka::fetch_max_wait)),
    ("kafka.fetch_max_bytes", |v| call(size(v), Kafka::fetch_max_bytes)),
    ("kafka.partition_fetch_max_bytes", |v| call(size(v), Kafka::partition_fetch_max_bytes)),
];

#[rustfmt::skip]
const POOL: Table<Builder> = &[
    ("mode", |v| call(mode(v), Builder::mode)),
    ("concurrency", |v| set(count(v), |pool| &mut pool.concurrency)),
    ("adaptive_concurrency", |v| set(switch(v), |pool| &mut pool.adaptive)),
    ("buffer.records", |v| set(count(v), |pool| &mut pool.budget.0.records)),
    ("buffer.bytes", |v| set(size(v), |pool| &mut pool.budget.0.bytes)),
    ("commit_interval", |v| call(duration(v), Builder::commit_interval)),
    ("drain_deadline", |v| call(duration(v), Builder::drain_deadline)),
    ("on_overrun", |v| call(choice(v, &OVERRUNS), Builder::on_overrun)),
    ("rate_limit", |v| set(or_off(v, rate), |pool| &mut pool.rate_limit)),
    ("hook_timeout", |v| call(duration(v), Builder::hook_timeout)),
    ("leave_for_good", |v| call(switch(v), Builder::leave_for_good)),
    ("on_out_of_range", |v| call(choice(v, &OUT_OF_RANGE), Builder::on_out_of_range)),
    ("stop_at", |v| set(or_off(v, stop), |pool| &mut pool.extent.stop)),
    ("between", |v| set(or_off(v, times), |pool| &mut pool.extent.between)),
    ("lateness", |v| set(or_off(v, duration), |pool| &mut pool.extent.lateness)),
    ("skip", |v| call(places(v, count, RECORD), skip)),
    #[cfg(feature = "http")]
    ("http", |v| set(or_off(v, text), |pool| &mut pool.exposure.address)),
    #[cfg(not(feature = "http"))]
    ("http", |_| Err("turn on highmark's `http` feature".into())),
];

/// Up to [`SHARED`], they are also the pool's defaults.
#[rustfmt::skip]
pub(super) const TOPIC: Table<TopicOptions> = &[
    ("timeout", |v| set(or_off(v, duration), |topic| &mut topic.timeout)),
    ("retry.attempts", |v| set(count(v).map(Some), |topic| &mut retry(topic).attempts)),
    ("retry.first_delay", |v| set(duration(v), |topic| &mut retry(topic).first)),
    ("retry.max_delay", |v| set(duration(v), |topic| &mut retry(topic).cap)),
    ("retry.jitter", |v| set(fraction(v), |topic| &mut retry(topic).jitter)),
    ("dead_letter.topic", |v| set(text(v).map(Destination::Topic), |topic| &mut letters(topic).destination)),
    ("dead_letter.hold_key", |v| set(switch(v), |topic| &mut letters(topic).hold_key)),
    ("dead_letter.flood_limit", |v| set(or_off(v, share), |topic| &mut letters(topic).flood_limit)),
    ("dead_letter.too_large", |v| set(choice(v, &TOO_LARGE), |topic| &mut letters(topic).too_large)),
    ("breaker.enabled", |v| set(switch(v), |topic| &mut breaker(topic).on)),
    ("breaker.threshold", |v| set(count(v), |topic| &mut breaker(topic).threshold)),
    ("breaker.letter_period", |v| set(duration(v), |topic| &mut breaker(topic).letter_period)),

    ("rate_limit", |v| set(or_off(v, rate), |topic| &mut topic.rate_limit)),
    ("key_rate_limit", |v| call(or_off(v, rate), key_rate_limit)),
    ("batching.size", |v| set(count(v), |topic| &mut batching(topic).size)),
    ("batching.wait", |v| set(duration(v), |topic| &mut batching(topic).wait)),
    ("batching.max_bytes", |v| set(size(v), |topic| &mut batching(topic).max_bytes)),
    ("batching.per_key", |v| set(choice(v, &PER_KEY), |topic| &mut batching(topic).per_key)),
    ("batching.split", |v| set(switch(v), |topic| &mut batching(topic).split)),
];
const SHARED: usize = 12;

const RECORD: &str = "topic:partition:offset, such as orders:3:1042";
const START_OF_PARTITION: &str = "topic:partition:start, such as orders:3:offset(1042)";

const PROTOCOLS: [(&str, Protocol); 4] = [
    ("cooperative_sticky", Protocol::CooperativeSticky),
    ("consumer", Protocol::Consumer),
    ("range", Protocol::Range),
    ("round_robin", Protocol::RoundRobin),
];
const OVERRUNS: [(&str, Overrun); 3] = [
    ("report", Overrun::Report),
    ("cancel", Overrun::Cancel),
    ("leave", Overrun::Leave),
];
const OUT_OF_RANGE: [(&str, OutOfRange); 2] = [
    ("continue", OutOfRange::Continue),
    ("stop", OutOfRange::Stop),
];
const TOO_LARGE: [(&str, TooLarge); 3] = [
    ("retry", TooLarge::Retry),
    ("omit_value", TooLarge::OmitValue),
    ("stop", TooLarge::Stop),
];
const PER_KEY: [(&str, PerKey); 3] = [
    ("all", PerKey::All),
    ("one", PerKey::Oldest),
    ("newest", PerKey::Newest),
];

fn names<T>(table: Table<T>) -> impl Iterator<Item = &'static str> {
    table.iter().map(|(name, _)| *name)
}

/// The keys outside `topics` and `kafka.properties`.
pub(super) fn all() -> impl Iterator<Item = &'static str> {
    let pool = names(POOL).chain(of_topic().take(SHARED));
    pool.chain(names(KAFKA)).chain([PROPERTIES_FILE])
}

pub(super) fn of_topic() -> impl Iterator<Item = &'static str> {
    names(TOPIC)
}

/// Letter case and the kind of separator do not matter.
pub(super) fn find(name: &str) -> Option<Key> {
    Some(match all().find(|key| spelling(key) == spelling(name))? {
        PROPERTIES_FILE => Key::PropertiesFile,
        key if key.starts_with("kafka.") => Key::Kafka(key),
        key => Key::Pool(key),
    })
}

pub(super) fn find_for_topic(name: &str) -> Option<&'static str> {
    of_topic().find(|key| spelling(key) == spelling(name))
}

/// Whether a topic has a table of this name, such as `retry`.
pub(super) fn is_table(name: &str) -> bool {
    of_topic().any(|key| key.starts_with(&format!("{}.", name.to_lowercase())))
}

pub(super) fn read<T>(table: Table<T>, key: &str, value: &str) -> Read<Change<T>> {
    let found = table.iter().find(|(name, _)| *name == key);
    found.expect("the key came from this table").1(value)
}

pub(super) fn read_for_pool(key: &str, value: &str) -> Read<Change<Builder>> {
    if names(POOL).any(|name| name == key) {
        return read(POOL, key, value);
    }
    call(read(TOPIC, key, value), |mut pool: Builder, change| {
        pool.defaults = change(pool.defaults);
        pool
    })
}

fn call<T: 'static, V>(value: Read<V>, setter: fn(T, V) -> T) -> Read<Change<T>>
where
    V: Clone + Send + Sync + 'static,
{
    let value = value?;
    Ok(Arc::new(move |target| setter(target, value.clone())))
}

fn set<T: 'static, V>(value: Read<V>, field: fn(&mut T) -> &mut V) -> Read<Change<T>>
where
    V: Clone + Send + Sync + 'static,
{
    let value = value?;
    Ok(Arc::new(move |mut target| {
        *field(&mut target) = value.clone();
        target
    }))
}

fn start_partitions(kafka: Kafka, starts: Vec<(String, i32, crate::Start)>) -> Kafka {
    starts
        .iter()
        .fold(kafka, |kafka, (topic, partition, start)| {
            kafka.start_partition_at(topic, *partition, *start)
        })
}

fn skip(pool: Builder, records: Vec<(String, i32, i64)>) -> Builder {
    records
        .iter()
        .fold(pool, |pool, (topic, partition, offset)| {
            pool.skip(topic, *partition, *offset)
        })
}

fn retry(topic: &mut TopicOptions) -> &mut Retry {
    topic.retry.get_or_insert_default()
}

fn breaker(topic: &mut TopicOptions) -> &mut Breaker {
    topic.breaker.get_or_insert_default()
}

fn batching(topic: &mut TopicOptions) -> &mut Batching {
    topic.batching.get_or_insert_default()
}

/// Another source may yet name the topic. If none does, `build` refuses the empty name.
fn letters(topic: &mut TopicOptions) -> &mut DeadLetters {
    topic
        .dead_letters
        .get_or_insert_with(|| DeadLetters::topic(""))
}

/// A tenant limit from the code stays one, at the new rate.
fn key_rate_limit(mut topic: TopicOptions, rate: Option<crate::Rate>) -> TopicOptions {
    let tenant = topic.key_rate_limit.and_then(|(_, tenant)| tenant);
    topic.key_rate_limit = rate.map(|rate| (rate, tenant));
    topic
}
