//! The partitions that `handmade` owns, and their hand-over.
//!
//! A revoked partition finishes every record that was delivered, then commits, inside the rebalance
//! callback of the only client. With no way to record finished work above a commit, anything less
//! would repeat records.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use tokio::sync::oneshot;

use super::tracker::{Ticket, Tracker};

const DRAIN_DEADLINE: Duration = Duration::from_secs(25);
const COMMIT_ATTEMPTS: u32 = 5;
const COMMIT_BACKOFF: Duration = Duration::from_millis(20);

pub struct Partition {
    pub topic: String,
    pub index: i32,
    pub progress: Mutex<Progress>,
}

#[derive(Default)]
pub struct Progress {
    pub tracker: Tracker,
    /// The newest unfinished record of each chain, and a channel that closes when it finishes.
    pub tails: HashMap<u64, (Ticket, oneshot::Receiver<()>)>,
}

#[derive(Default)]
pub struct Partitions(Mutex<Vec<Topic>>);

struct Topic {
    name: String,
    owned: Vec<Option<Arc<Partition>>>,
}

impl Partitions {
    fn with_slot<T>(
        &self,
        topic: &str,
        index: i32,
        visit: impl FnOnce(&mut Option<Arc<Partition>>) -> T,
    ) -> T {
        let mut topics = self.0.lock();
        let found = topics
            .iter()
            .position(|known| known.name == topic)
            .unwrap_or_else(|| {
                topics.push(Topic {
                    name: topic.to_owned(),
                    owned: Vec::new(),
                });
                topics.len() - 1
            });
        let (owned, index) = (&mut topics[found].owned, index as usize);
        owned.resize(owned.len().max(index + 1), None);
        visit(&mut owned[index])
    }

    pub fn get(&self, topic: &str, index: i32) -> Arc<Partition> {
        let new = || Partition {
            topic: topic.to_owned(),
            index,
            progress: Mutex::default(),
        };
        self.with_slot(topic, index, |slot| {
            slot.get_or_insert_with(|| Arc::new(new())).clone()
        })
    }

    pub fn all(&self) -> Vec<Arc<Partition>> {
        self.0
            .lock()
            .iter()
            .flat_map(|topic| topic.owned.iter().flatten().cloned())
            .collect()
    }
}

/// Hands the finished offsets to the client, which commits them on its timer.
pub fn store(
    consumer: &impl Consumer<Partitions>,
    partitions: &[Arc<Partition>],
) -> KafkaResult<()> {
    let mut offsets = TopicPartitionList::new();
    for partition in partitions {
        if let Some(offset) = partition.progress.lock().tracker.commit() {
            offsets.add_partition_offset(
                &partition.topic,
                partition.index,
                Offset::Offset(offset),
            )?;
        }
    }
    if offsets.count() == 0 {
        Ok(())
    } else {
        consumer.store_offsets(&offsets)
    }
}

/// Blocks until the partitions are drained and committed.
pub fn hand_over(
    consumer: &impl Consumer<Partitions>,
    partitions: &[Arc<Partition>],
) -> KafkaResult<()> {
    let deadline = Instant::now() + DRAIN_DEADLINE;
    for partition in partitions {
        while !partition.progress.lock().tracker.is_drained() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    store(consumer, partitions)?;
    // The client retries no commit that meets a change of generation or epoch.
    let mut attempt = 1;
    loop {
        match consumer.commit_consumer_state(CommitMode::Sync) {
            Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::NoOffset)) => return Ok(()),
            Err(_) if attempt < COMMIT_ATTEMPTS => std::thread::sleep(COMMIT_BACKOFF),
            result => return result,
        }
        attempt += 1;
    }
}

impl ClientContext for Partitions {}

impl ConsumerContext for Partitions {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let Rebalance::Revoke(list) = rebalance else {
            return;
        };
        let revoked: Vec<_> = list
            .elements()
            .iter()
            .filter_map(|each| self.with_slot(each.topic(), each.partition(), Option::take))
            .collect();
        if revoked.is_empty() || consumer.assignment_lost() {
            return;
        }
        if let Err(error) = tokio::task::block_in_place(|| hand_over(consumer, &revoked)) {
            eprintln!("handmade: the commit of revoked partitions failed: {error}");
        }
    }
}
