//! Turns a [`Start`] into offsets, by asking the cluster. Every error is a whole sentence for the user.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::client::admin::{Admin, Offsets, Request};
use crate::settings::extent::{Start, millis};
use crate::settings::subscription::Subscription;
use crate::vocabulary::partition::TopicPartition;

/// How long a request is retried.
pub(super) const RETRY_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_BACKOFF: Duration = Duration::from_millis(250);
/// A topic that was created a moment ago may not be known to every broker yet.
const TOPIC_LOOKUP_ATTEMPTS: usize = 8;

/// The logs of a pool's topics, as they were at one moment.
pub(super) struct Logs {
    pub admin: Box<dyn Admin>,
    pub starts: Offsets,
    pub ends: Offsets,
}

impl Logs {
    pub async fn fetch(admin: Box<dyn Admin>, topics: &Arc<Subscription>) -> Result<Self, String> {
        let mut logs = Self {
            admin,
            starts: Offsets::new(),
            ends: Offsets::new(),
        };
        for attempts_left in (0..TOPIC_LOOKUP_ATTEMPTS).rev() {
            logs.starts = logs.fetch_offsets(Request::Starts(topics.clone())).await?;
            let exists = |name| logs.starts.contains_key(&TopicPartition::new(name, 0));
            let missing = match topics.names().find(|&name| !exists(name)) {
                Some(name) => {
                    format!("the topic {name:?} does not exist; create it, or correct its name")
                }
                None if logs.starts.is_empty() => {
                    "no topic matches the pool's patterns; correct them".into()
                }
                None => break,
            };
            if attempts_left == 0 {
                return Err(missing);
            }
            sleep(RETRY_BACKOFF).await;
        }
        logs.ends = logs.fetch_offsets(Request::Ends(logs.partitions())).await?;
        Ok(logs)
    }

    pub fn partitions(&self) -> Vec<TopicPartition> {
        self.starts.keys().cloned().collect()
    }

    pub async fn fetch_offsets(&self, request: Request) -> Result<Offsets, String> {
        let mut reason = "no broker answered".to_owned();
        let attempts = async {
            loop {
                match self.admin.send(request.clone()).await {
                    Ok(offsets) => return offsets,
                    Err(error) => reason = error.reason,
                }
                sleep(RETRY_BACKOFF).await;
            }
        };
        let result = timeout(RETRY_TIMEOUT, attempts).await;
        result.map_err(|_| {
            format!("no offsets could be read for {RETRY_TIMEOUT:?}: {reason}; check the brokers and this client's access")
        })
    }

    /// The offset of each place. An [offset](Start::Offset) is given as it is, for [`check`](Self::check).
    pub async fn find(&self, places: BTreeMap<TopicPartition, Start>) -> Result<Offsets, String> {
        let (mut offsets, mut by_time) = (Offsets::new(), BTreeMap::<_, Vec<_>>::new());
        for (partition, place) in places {
            let (start, end) = self.bounds(&partition)?;
            let offset = match place {
                Start::Earliest => start,
                Start::Latest => end,
                Start::Offset(offset) => offset,
                Start::Time(time) => {
                    let alike = by_time.entry(millis(time)).or_default();
                    alike.push(partition.clone());
                    end
                }
            };
            offsets.insert(partition, offset);
        }
        for (millis, partitions) in by_time {
            for (partition, found) in self
                .fetch_offsets(Request::Time(partitions, millis))
                .await?
            {
                (offsets.entry(partition)).and_modify(|end| *end = found.min(*end));
            }
        }
        Ok(offsets)
    }

    pub fn check(&self, partition: &TopicPartition, offset: i64) -> Result<(), String> {
        let (start, end) = self.bounds(partition)?;
        if (start..=end).contains(&offset) {
            return Ok(());
        }
        Err(format!(
            "offset {offset} is outside the log of {partition}; choose one from {start} to {end}, or `Start::Earliest` or `Start::Latest`"
        ))
    }

    fn bounds(&self, partition: &TopicPartition) -> Result<(i64, i64), String> {
        let bounds = self.starts.get(partition).zip(self.ends.get(partition));
        bounds.map(|(&start, &end)| (start, end)).ok_or_else(|| {
            let known = self.starts.keys().filter(|it| it.topic == partition.topic);
            let count = known.count();
            format!("{partition} does not exist; its topic has {count} partitions, counted from 0")
        })
    }
}
