//! A pool's view of the cluster: its I/O thread, its connections and its metadata.

mod coordinator;
mod io_thread;
mod list_offsets;
mod lossy;
mod metadata;
mod pool;
mod refresh;
mod request;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse, GroupId};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub(in crate::kafka) use self::coordinator::{Committer, Coordinator, MemberIdentity};
use self::io_thread::IoThread;
pub(in crate::kafka) use self::list_offsets::{OffsetQuery, list_offsets};
use self::metadata::MetadataCache;
pub(in crate::kafka) use self::metadata::TopicMetadata;
use self::pool::{BackoffPolicy, ConnectionPool};
pub(in crate::kafka) use self::pool::{ConnectionGuard, ConnectionRole};
use self::refresh::MetadataRefresher;
pub(in crate::kafka) use self::request::PartitionResults;
use self::request::{check_error_code, send_to_any_broker};
use self::settings::ClusterSettings;
use super::connection::{BrokerAddress, ConnectionSettings};
use super::error::ProtocolError;
use crate::kafka::config::Config;
use crate::kafka::log::Log;
use crate::vocabulary::error::Error;
use crate::vocabulary::partition::{Incarnation, TopicPartition};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::kafka) struct PartitionMetadata {
    pub leader: Option<i32>,
    /// -1 if the broker does not say.
    pub leader_epoch: i32,
}

/// The thread and every task on it end with the last clone that is held outside those tasks.
#[derive(Clone)]
pub(in crate::kafka) struct Cluster {
    shared: Arc<Shared>,
    thread: Option<Arc<IoThread>>,
}

/// Starts a cluster on first use, and shares it for as long as a clone of it is held.
#[derive(Default)]
pub(in crate::kafka) struct SharedCluster(Mutex<(Weak<Shared>, Weak<IoThread>)>);

impl SharedCluster {
    pub fn get_or_start(&self, config: &Config) -> Result<Cluster, Error> {
        let mut running = self.0.lock();
        if let (Some(shared), thread @ Some(_)) = (running.0.upgrade(), running.1.upgrade()) {
            return Ok(Cluster { shared, thread });
        }
        let cluster = Cluster::start(config)?;
        let thread = cluster.thread.as_ref().map(Arc::downgrade);
        *running = (Arc::downgrade(&cluster.shared), thread.unwrap_or_default());
        Ok(cluster)
    }
}

struct Shared {
    runtime: Handle,
    settings: Arc<ClusterSettings>,
    log: Arc<Log>,
    pool: Arc<ConnectionPool>,
    metadata: Arc<MetadataCache>,
    refresher: MetadataRefresher,
    log_bounds: Mutex<HashMap<TopicPartition, (Range<i64>, Instant)>>,
}

impl Cluster {
    /// Starts the I/O thread. It connects on first use.
    pub fn start(config: &Config) -> Result<Self, Error> {
        let settings = Arc::new(ClusterSettings::new(config)?);
        let connection_settings =
            ConnectionSettings::new(config).map_err(|error| Error::Client(error.to_string()))?;
        let log = Arc::new(Log::new("consumer", &config.connection()));
        let pool = ConnectionPool::new(settings.clone(), connection_settings, log.clone());
        let pool = Arc::new(pool);
        let metadata = Arc::new(MetadataCache::new(
            settings.propagation_timeout,
            settings.metadata_max_age,
        ));
        let (thread, runtime) = IoThread::start()?;
        let refresher =
            MetadataRefresher::start(&runtime, settings.clone(), pool.clone(), metadata.clone());
        Ok(Self {
            shared: Arc::new(Shared {
                runtime,
                settings,
                log,
                pool,
                metadata,
                refresher,
                log_bounds: Mutex::default(),
            }),
            thread: Some(Arc::new(thread)),
        })
    }

    /// Runs a task on the I/O thread. The task gets a clone that does not keep the thread alive. Every
    /// `async` method must be awaited in such a task.
    pub fn spawn<F>(&self, task: impl FnOnce(Self) -> F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.shared.runtime.spawn(task(Self {
            shared: self.shared.clone(),
            thread: None,
        }))
    }

    /// The rate-limited log that all of the pool's readers share.
    pub fn get_log(&self) -> &Arc<Log> {
        &self.shared.log
    }

    /// The delay after `failure_count` consecutive failures of a request, from `retry.backoff.*`.
    pub fn get_retry_backoff(&self, failure_count: u32) -> Duration {
        self.shared.settings.retry_backoff.get_delay(failure_count)
    }

    /// Waits for the connection, and opens it if it is not usable. Failed attempts back off and are logged.
    ///
    /// # Cancel safety
    ///
    /// An attempt to connect that has begun goes on, and its connection is kept for the next caller.
    pub async fn acquire(
        &self,
        broker: i32,
        role: ConnectionRole,
    ) -> Result<ConnectionGuard, ProtocolError> {
        (self.shared.pool)
            .acquire(broker, role, BackoffPolicy::Wait)
            .await
    }

    /// During the broker's backoff, it fails at once with the error that began it.
    async fn acquire_unless_backing_off(
        &self,
        broker: i32,
        role: ConnectionRole,
    ) -> Result<ConnectionGuard, ProtocolError> {
        (self.shared.pool)
            .acquire(broker, role, BackoffPolicy::Fail)
            .await
    }

    /// Returns the id of the group's coordinator.
    async fn find_coordinator(&self, group: &GroupId) -> Result<i32, ProtocolError> {
        let pool = &self.shared.pool;
        let request = FindCoordinatorRequest::default().with_key(group.0.clone());
        // Any broker would give the same error, so asking the others would only open connections.
        let accept_response = |_: &FindCoordinatorResponse| Ok(());
        let response = send_to_any_broker(pool, &request, 0..=3, accept_response)
            .await?
            .response;
        check_error_code(response.error_code)?;
        let port = response.port.try_into();
        let address = BrokerAddress {
            host: response.host.to_string(),
            port: port.map_err(|_| ResponseError::CoordinatorNotAvailable)?,
        };
        pool.add_broker(response.node_id.0, address);
        Ok(response.node_id.0)
    }

    /// Updates the metadata of these topics and of the brokers, from a request that is sent after this call.
    /// When no known broker answers, it starts again from the bootstrap servers.
    pub async fn refresh_metadata(&self, topics: &[Arc<str>]) -> Result<(), ProtocolError> {
        let result = self.shared.refresher.request_refresh(topics).await;
        result.map_err(|_| ProtocolError::Transport("the metadata task has ended".into()))?
    }

    /// Like [`Self::refresh_metadata`], without waiting.
    fn start_metadata_refresh(&self, topics: &[Arc<str>]) {
        drop(self.shared.refresher.request_refresh(topics));
    }

    /// The names of all topics that this client may describe.
    pub async fn list_topic_names(&self) -> Result<Vec<Arc<str>>, ProtocolError> {
        let shared = &self.shared;
        refresh::list_topic_names(&shared.settings, &shared.pool, &shared.metadata).await
    }

    /// Whether `topic.blacklist` makes the topic count as missing.
    pub fn is_blacklisted(&self, topic: &str) -> bool {
        self.shared.settings.topic_blacklist.is_match(topic)
    }

    /// The last answer about a topic, if there has been one. A response that lacks the topic or some of
    /// its partitions gives `LeaderNotAvailable`.
    pub fn get_topic(&self, topic: &str) -> Option<Result<Arc<TopicMetadata>, ResponseError>> {
        self.shared.metadata.get_topic(topic)
    }

    /// That of the last metadata about a topic, whatever error has followed. Unknown if there has been none.
    pub fn get_incarnation(&self, topic: &str) -> Incarnation {
        self.shared.metadata.get_incarnation(topic)
    }

    /// Changes whenever the metadata does.
    pub fn watch_metadata(&self) -> watch::Receiver<()> {
        self.shared.metadata.subscribe()
    }

    /// Notes log start offsets and high watermarks that a fetch has just confirmed, for the lag.
    pub fn record_log_bounds(
        &self,
        bounds: impl IntoIterator<Item = (TopicPartition, Range<i64>)>,
        at: Instant,
    ) {
        let entries = bounds
            .into_iter()
            .map(|(partition, range)| (partition, (range, at)));
        self.shared.log_bounds.lock().extend(entries);
    }

    /// The log bounds that were recorded within `max_age`. Older ones are dropped.
    pub fn get_log_bounds(&self, max_age: Duration) -> HashMap<TopicPartition, Range<i64>> {
        let now = Instant::now();
        let mut bounds = self.shared.log_bounds.lock();
        bounds.retain(|_, (_, recorded_at)| now.saturating_duration_since(*recorded_at) <= max_age);
        let entries = bounds.iter();
        entries
            .map(|(partition, (range, _))| (partition.clone(), range.clone()))
            .collect()
    }
}
