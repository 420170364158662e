//! A dead letter as a Kafka record, and the way back. The book's "Dead letters" page pins the headers.
//!
//! A letter has each of these headers once, so that a record does not grow however often it is replayed
//! and fails again.

use std::borrow::Cow;
use std::sync::Arc;

use crate::kafka::producer::Outgoing;
use crate::settings::subscription::check_topic_name;
use crate::vocabulary::chunk::{ChunkWriter, Fields, Header};
use crate::vocabulary::id::{ID, ORIGIN, RecordId, header_text, natural};
use crate::vocabulary::letter::Letter;
use crate::vocabulary::partition::{Source, TopicPartition};
use crate::vocabulary::record::RawRecord;

pub(crate) const TOPIC: &str = "highmark.source.topic";
const PARTITION: &str = "highmark.source.partition";
const OFFSET: &str = "highmark.source.offset";
const TIMESTAMP: &str = "highmark.source.timestamp";
pub(crate) const GROUP: &str = "highmark.group";
const ATTEMPTS: &str = "highmark.attempts";
pub(crate) const ERROR: &str = "highmark.error";
const OMITTED: &str = "highmark.value.omitted";
const GENERATED_KEY: &str = "highmark.key.generated";

const ALL: [&str; 11] = [
    TOPIC,
    PARTITION,
    OFFSET,
    TIMESTAMP,
    GROUP,
    ATTEMPTS,
    ERROR,
    ORIGIN,
    ID,
    OMITTED,
    GENERATED_KEY,
];

/// Why a record of a dead-letter topic cannot be replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unfit {
    #[error("it names no valid source topic")]
    NoSource,
    #[error("its value was omitted")]
    NoValue,
}

pub(super) fn letter<'a>(letter: &'a Letter, topic: &'a str) -> Outgoing<'a> {
    let record = letter.record();
    let (source, partition, offset) = (record.topic(), record.partition(), record.offset());
    let mut outgoing = original(record, topic);
    add(&mut outgoing, TOPIC, source);
    add(&mut outgoing, PARTITION, partition);
    add(&mut outgoing, OFFSET, offset);
    add(&mut outgoing, TIMESTAMP, record.timestamp().unwrap_or(-1));
    add(&mut outgoing, GROUP, letter.group());
    add(&mut outgoing, ATTEMPTS, letter.attempts());
    add(&mut outgoing, ERROR, letter.error());
    add_id(&mut outgoing, &record.id());
    outgoing
}

/// A key for the letter of a record whose key is null. Only letters of the same record and group share it,
/// so compaction deletes only duplicates.
pub(super) fn generate_key(letter: &Letter) -> String {
    format!("{}:{}", letter.group(), letter.record().id())
}

pub(super) fn with_generated_key<'a>(mut letter: Outgoing<'a>, key: &'a str) -> Outgoing<'a> {
    letter.key = Some(key.as_bytes());
    add(&mut letter, GENERATED_KEY, key);
    letter
}

/// The key of the record that `letter` was made from. The header repeats the generated key, so that a copy
/// of it on another record has no effect.
pub(super) fn get_original_key(letter: &RawRecord) -> Option<&[u8]> {
    let generated_key = letter.header(GENERATED_KEY);
    letter.key().filter(|&key| Some(key) != generated_key)
}

pub(super) fn without_value(mut letter: Outgoing<'_>) -> Outgoing<'_> {
    if let Some(value) = letter.value.take() {
        add(&mut letter, OMITTED, value.len());
    }
    letter
}

/// The record that `letter` was made from, addressed to where it came from.
pub(super) fn replayed(letter: &RawRecord) -> Result<Outgoing<'_>, Unfit> {
    let source = header_text(letter, TOPIC)
        .filter(|&name| name != letter.topic() && check_topic_name(TOPIC, name).is_ok())
        .ok_or(Unfit::NoSource)?;
    // Written back, it would be a tombstone.
    if letter.header(OMITTED).is_some() {
        return Err(Unfit::NoValue);
    }
    let mut outgoing = original(letter, source);
    outgoing.partition = header_text(letter, PARTITION).and_then(natural);
    outgoing.key = get_original_key(letter);
    if let Some(id) = RecordId::carried_by(letter, source) {
        add_id(&mut outgoing, &id);
    }
    Ok(outgoing)
}

/// The record that `letter` was made from, as it was read. It drains when the letter's partition does.
pub(crate) fn restored(letter: &RawRecord) -> Result<RawRecord, Unfit> {
    let original = replayed(letter)?;
    let number = |name| header_text(letter, name).and_then(natural);
    let (partition, offset) = (original.partition.zip(number(OFFSET))).ok_or(Unfit::NoSource)?;
    let mut writer = ChunkWriter::new(Arc::new(Source {
        partition: TopicPartition::new(original.topic, partition),
        epoch: letter.chunk.source.epoch,
        draining: letter.chunk.source.draining.clone(),
        incarnation: Default::default(),
    }));
    let fields = Fields {
        offset,
        key: original.key,
        timestamp: number(TIMESTAMP).unwrap_or(-1),
        ..letter.fields()
    };
    let headers = original.headers.iter().map(|(name, value)| Header {
        name,
        value: value.as_deref(),
    });
    writer.push(fields, headers);
    Ok(RawRecord {
        chunk: Arc::new(writer.finish().remove(0)),
        index: 0,
    })
}

fn original<'a>(record: &'a RawRecord, topic: &'a str) -> Outgoing<'a> {
    let headers = record.headers();
    Outgoing {
        topic,
        partition: None,
        key: record.key(),
        value: record.value(),
        headers: headers
            .filter(|header| ALL.iter().all(|ours| ours.as_bytes() != header.name))
            .map(|header| (header.name, header.value.map(Cow::from)))
            .collect(),
    }
}

fn add_id(record: &mut Outgoing<'_>, id: &RecordId) {
    add(record, ORIGIN, id.without_timestamp());
    if id.timestamp().is_some() {
        add(record, ID, id);
    }
}

fn add(record: &mut Outgoing<'_>, name: &'static str, value: impl ToString) {
    let value = value.to_string().into_bytes();
    record.headers.push((name.as_bytes(), Some(value.into())));
}
