//! What all trials share: the cluster, its topics, and the progress display.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use highmark_tests::{Admin, Cluster, Message, Place, Sent, Writer, unique};
use parking_lot::Mutex;

use super::batches::verify_batches;
use crate::data::{Draw, Shape};
use crate::job::{Contestant, Job, Setup};
use crate::progress::Progress;

const LARGEST_RECORD: &str = "2097152";
/// Batches as a busy producer makes them.
const PRODUCER: &[(&str, &str)] = &[
    ("batch.size", "32768"),
    ("linger.ms", "100"),
    ("message.max.bytes", LARGEST_RECORD),
    ("queue.buffering.max.messages", "500000"),
    ("queue.buffering.max.kbytes", "131072"),
    ("delivery.report.only.error", "true"),
];
const HEADER_VALUE: &[u8] = b"0123456789abcdef";

pub struct Stage {
    pub cluster: Cluster,
    pub seed: u64,
    /// By how much a handler's wait runs over.
    pub overshoot: Duration,
    pub progress: Progress,
    /// The command of each contestant that can run.
    pub programs: HashMap<Contestant, Vec<String>>,
    /// Whether each backlog's topic is known to be full. It is locked while it is written.
    pub filled: Mutex<HashMap<String, Arc<Mutex<bool>>>>,
    /// The backlogs that have been read before.
    pub warm: Mutex<HashSet<String>>,
}

/// Topics that are deleted when this is dropped.
pub struct Topics<'a> {
    admin: &'a Admin,
    pub names: Vec<String>,
}

impl Drop for Topics<'_> {
    fn drop(&mut self) {
        for name in &self.names {
            let _ = self.admin.delete_topic(name);
        }
    }
}

impl Stage {
    pub fn admin(&self) -> &Admin {
        self.cluster.admin()
    }

    /// A job for a new group, which runs until it is stopped.
    pub fn job(&self, contestant: Contestant, setup: &Setup, topics: &[String]) -> Job {
        Job {
            contestant,
            program: self.programs[&contestant].clone(),
            brokers: self.cluster.bootstrap().into(),
            group: unique("bench"),
            topics: topics.into(),
            setup: setup.clone(),
            goal: None,
            ledger: None,
        }
    }

    pub fn empty_topics(&self, count: u32, partitions: u32) -> Result<Topics<'_>> {
        let mut topics = Topics {
            admin: self.admin(),
            names: Vec::new(),
        };
        for _ in 0..count {
            topics
                .names
                .push(self.admin().topic("bench-live", partitions.try_into()?)?);
        }
        Ok(topics)
    }

    /// A topic with the first `records` of `shape`. It is written only if it is not there already.
    pub fn backlog(&self, shape: Shape, records: u64) -> Result<String> {
        let topic = shape.topic(self.seed, records);
        let filled = self.filled.lock().entry(topic.clone()).or_default().clone();
        let mut filled = filled.lock();
        if !*filled {
            self.write(&topic, shape, records)?;
            if let Some(layout) = shape.batch_layout {
                let brokers = self.cluster.bootstrap();
                self.progress
                    .say(&verify_batches(brokers, &topic, layout, shape.value_bytes)?);
            }
            *filled = true;
        }
        Ok(topic)
    }

    fn write(&self, topic: &str, shape: Shape, records: u64) -> Result<()> {
        let admin = self.admin();
        if admin.partitions(topic)? > 0 {
            if admin.log_ends(topic)?.iter().sum::<i64>() == i64::try_from(records)? {
                return Ok(());
            }
            admin.delete_topic(topic)?;
        }
        self.progress.say(&format!("writing {topic}"));
        admin.create_topic(
            topic,
            shape.partitions.try_into()?,
            &[
                ("retention.ms", "-1"),
                ("max.message.bytes", LARGEST_RECORD),
            ],
        )?;
        self.fill(topic, shape, records)
    }

    pub fn fill(&self, topic: &str, shape: Shape, records: u64) -> Result<()> {
        let mut properties = [PRODUCER, &[("compression.type", shape.compression)]].concat();
        let mut draws: Box<dyn Iterator<Item = Draw>> =
            Box::new(shape.draws(self.seed).take(records as usize));
        let batch_size;
        if let Some(layout) = shape.batch_layout {
            // The margin keeps a partition with about one batch of records from getting a second.
            batch_size = (layout.uncompressed_bytes + layout.uncompressed_bytes / 20).to_string();
            properties.extend([("batch.size", batch_size.as_str()), ("linger.ms", "1000")]);
            // One partition at a time, so that its batch fills within `linger.ms`. The sort is stable.
            let mut sorted = Vec::from_iter(draws);
            sorted.sort_by_key(|draw| draw.partition);
            draws = Box::new(sorted.into_iter());
        }
        let headers: Vec<_> = (0..shape.headers)
            .map(|index| (format!("header-{index}"), Some(HEADER_VALUE.into())))
            .collect();
        let message = |draw: Draw| Message {
            headers: headers.clone(),
            ..Message::new(draw.value())
                .key(draw.key())
                .partition(draw.partition as i32)
        };
        Writer::new(self.cluster.bootstrap(), &properties)?.send(topic, draws.map(message))?;
        Ok(())
    }

    /// The records that [`fill`](Self::fill) puts in an empty topic, less those that never succeed.
    pub fn healthy(&self, topic: &str, shape: Shape, records: u64) -> Vec<Sent> {
        let mut ends = vec![0; shape.partitions as usize];
        let sent = |draw: Draw| {
            let end = &mut ends[draw.partition as usize];
            let place = Place::new(topic, draw.partition as i32, *end);
            *end += 1;
            draw.healthy().then(|| Sent {
                place,
                key: Some(draw.key()),
            })
        };
        shape
            .draws(self.seed)
            .take(records as usize)
            .filter_map(sent)
            .collect()
    }
}
