//! Writes dead letters back to the topics that they came from.
//!
//! Progress is committed only past letters that the broker has acknowledged or that can never be replayed.

use std::collections::HashMap;

use futures::future::join_all;

use super::admission::{Admission, AdmissionPolicy};
use super::format;
use super::reader::Reader;
use super::selection::Replay;
use crate::kafka::config::Config;
use crate::kafka::producer::{Outgoing, Producer, SendError};
use crate::kafka::properties::Kafka;
use crate::kafka::protocol::cluster::Cluster;
use crate::settings::budget::Budget;
use crate::settings::subscription::check_topic_name;
use crate::vocabulary::display::debug_as_display;
use crate::vocabulary::error::ConfigError;
use crate::vocabulary::record::RawRecord;

/// What a replay did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplayReport {
    /// The letters that were written back.
    pub replayed: u64,
    /// The records that cannot be written back. Each is logged with its place and the reason.
    pub skipped: u64,
    /// The letters that a filter left out, which by default includes those of other groups.
    pub filtered: u64,
}

/// Why a replay did not reach the end.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReplayError {
    /// It did not start.
    #[error(transparent)]
    Invalid(#[from] ConfigError),
    /// A topic could not be read or written, or a letter names a topic that its group has no committed
    /// offset for. Another replay goes on from where this one stopped.
    #[error("the replay stopped after {} letters: {reason}", report.replayed)]
    #[non_exhaustive]
    Stopped {
        /// What went wrong.
        reason: String,
        /// What was done until then.
        report: ReplayReport,
    },
}

debug_as_display!(ReplayError);

/// Writes the dead letters of `kafka`'s group, or [a selection](Replay), back to their source topics and partitions.
///
/// It writes only to a topic that the letter's group has a committed offset for, or that
/// [`Replay::source`] names. A letter for any other topic stops it with an error, and stays for the next replay.
///
/// It ends where the topic ended when it began, so a record that fails again is not replayed again. Letters
/// of one key keep their order. Progress is committed under a group whose name starts with that of
/// `kafka`'s group and `.replay`, so each call takes only new letters, and the group itself may be running.
/// Run one replay of a topic at a time. A replay that is interrupted may write up to 1,000 letters twice.
///
/// Every group that reads a source topic sees the replayed records.
/// [`Builder::build_replay`](crate::Builder::build_replay) avoids that.
///
/// ```no_run
/// # async fn run() -> Result<(), highmark::ReplayError> {
/// let kafka = highmark::Kafka::new("localhost:9092", "billing");
/// let report = highmark::replay_dead_letters(kafka, "orders.dlq").await?;
/// println!("replayed {}, skipped {}", report.replayed, report.skipped);
/// # Ok(())
/// # }
/// ```
pub async fn replay_dead_letters(
    kafka: Kafka,
    letters: impl Into<Replay>,
) -> Result<ReplayReport, ReplayError> {
    let letters = letters.into();
    check_topic_name("topic", &letters.topic)?;
    if kafka.connector(Budget::DEFAULT)?.is_simulated() {
        let problem = "is a simulated cluster";
        return Err(ConfigError::new("kafka", problem, "replay on a real one").into());
    }
    let config = Config::check(&kafka, Budget::DEFAULT)?;
    let mut report = ReplayReport::default();
    match replay(&config, &letters, &mut report).await {
        Ok(()) => Ok(report),
        Err(reason) => Err(ReplayError::Stopped { reason, report }),
    }
}

async fn replay(
    config: &Config,
    selection: &Replay,
    report: &mut ReplayReport,
) -> Result<(), String> {
    let producer = Producer::new(config);
    let cluster = Cluster::start(config).map_err(|error| error.to_string())?;
    let mut policy = AdmissionPolicy::new(config, &cluster, selection);
    let topic = &selection.topic;
    let add_context = |error| format!("cannot read the topic {topic:?}: {error}");
    let reader = Reader::open(&cluster, config, topic, &policy.get_progress_group()).await;
    let mut reader = reader.map_err(add_context)?;
    loop {
        let letters = reader.read_round().await.map_err(add_context)?;
        if letters.is_empty() {
            return Ok(());
        }
        let mut chains: HashMap<_, Vec<_>> = HashMap::new();
        let (mut unwritten, mut stop_reason) = (Vec::new(), None);
        for (index, letter) in letters.iter().enumerate() {
            match policy.admit(letter).await {
                Ok(Admission::Admitted) => {
                    let chain = letter.key().ok_or(index);
                    chains.entry(chain).or_default().push(letter);
                }
                Ok(Admission::Filtered) => report.filtered += 1,
                Ok(Admission::AlreadyReplayed) => {}
                // Later letters are not written, since every further replay would write them again.
                Err(reason) => {
                    unwritten.extend_from_slice(&letters[index..]);
                    stop_reason = Some(reason);
                    break;
                }
            }
        }
        let chains = chains.values().map(|chain| write_chain(&producer, chain));
        for (done, failure) in join_all(chains).await {
            report.replayed += done.replayed;
            report.skipped += done.skipped;
            if let Some((letter, reason)) = failure {
                unwritten.push(letter.clone());
                stop_reason = Some(reason);
            }
        }
        let committed = reader.commit(&letters, &unwritten).await;
        committed.map_err(add_context)?;
        if let Some(reason) = stop_reason {
            return Err(reason);
        }
    }
}

/// Writes the letters of one key one by one, up to the first that fails.
async fn write_chain<'a>(
    producer: &Producer,
    letters: &[&'a RawRecord],
) -> (ReplayReport, Option<(&'a RawRecord, String)>) {
    let mut report = ReplayReport::default();
    for &letter in letters {
        let unfit = match format::replayed(letter) {
            Err(unfit) => unfit.to_string(),
            Ok(record) => match write(producer, &record).await {
                Ok(()) => {
                    report.replayed += 1;
                    continue;
                }
                Err(error @ SendError::TooLarge) => error.to_string(),
                Err(error) => {
                    let topic = record.topic;
                    let reason = format!("cannot write {letter:?} to the topic {topic:?}: {error}");
                    return (report, Some((letter, reason)));
                }
            },
        };
        crate::logging::warn!(?letter, "a dead letter is not replayed: {unfit}");
        report.skipped += 1;
    }
    (report, None)
}

async fn write(producer: &Producer, record: &Outgoing<'_>) -> Result<(), SendError> {
    match producer.send(record.clone()).await {
        // The topic was made again with fewer partitions.
        Err(SendError::NoSuchPartition) => {
            let by_key = Outgoing {
                partition: None,
                ..record.clone()
            };
            producer.send(by_key).await
        }
        result => result,
    }
}
