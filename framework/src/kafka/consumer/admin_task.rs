//! The task that sends whatever requests the poll loop cannot wait for, except commits.
//!
//! It watches the subscription's topics, and retries locating a partition until that succeeds or the partition
//! is revoked. Surveys and probes run beside that, so that a slow broker delays no assignment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

use super::Context;
use super::survey::fetch_log_bounds;
use super::topics::TopicWatcher;
use crate::client::{Event, Survey};
use crate::kafka::config::Config;
use crate::kafka::properties::Protocol;
use crate::kafka::protocol::cluster::{Cluster, Coordinator, OffsetQuery, list_offsets};
use crate::kafka::protocol::connection::with_timeout;
use crate::kafka::protocol::error::ProtocolError;
use crate::logging::{debug, warn};
use crate::settings::extent::Start;
use crate::settings::subscription::Subscription;
use crate::vocabulary::error::Error;
use crate::vocabulary::partition::{Listed, Position, Source, TopicPartition};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// The timeout of a metadata refresh for topics that are known already.
const METADATA_TIMEOUT: Duration = Duration::from_millis(250);
/// How long locating may fail before that is logged as a warning.
const WARNING_DELAY: Duration = Duration::from_secs(5);

pub(super) enum Request {
    Locate(Vec<Arc<Source>>),
    /// Whether the group's coordinator responds, and there is a topic to join for.
    ProbeCoordinator,
    /// Whether the group lists this member id.
    ProbeMembership(String),
    Survey {
        sources: Vec<Arc<Source>>,
        counts_members: bool,
    },
}

pub(super) enum Response {
    /// The topics to subscribe to.
    Topics(Vec<Arc<str>>),
    /// For the engine, as it is.
    Event(Event),
    Coordinator {
        is_reachable: bool,
    },
    Membership {
        is_listed: bool,
    },
}

/// Dropping it cancels the task.
pub(super) struct AdminTask {
    requests: UnboundedSender<Request>,
    responses: UnboundedReceiver<Response>,
    task: JoinHandle<()>,
}

impl AdminTask {
    pub fn start(context: &Context, subscription: Arc<Subscription>) -> Self {
        let (requests, request_receiver) = mpsc::unbounded_channel();
        let (response_sender, responses) = mpsc::unbounded_channel();
        let task = context.cluster.spawn(|cluster| {
            let worker = Worker {
                shared: Arc::new(Shared {
                    cluster,
                    config: context.config.clone(),
                    coordinator: context.coordinator.clone(),
                    responses: response_sender,
                    waker: context.waker.clone(),
                }),
                topics: TopicWatcher::new(subscription),
                unlocated: BTreeMap::new(),
                subtasks: JoinSet::new(),
            };
            worker.run(request_receiver)
        });
        Self {
            requests,
            responses,
            task,
        }
    }

    /// A task that has died shows in [`Self::poll_response`].
    pub fn send(&self, request: Request) {
        let _ = self.requests.send(request);
    }

    pub fn poll_response(&mut self) -> Result<Option<Response>, Error> {
        match self.responses.try_recv() {
            Err(TryRecvError::Disconnected) => {
                Err(Error::Internal("the admin task has died".into()))
            }
            response => Ok(response.ok()),
        }
    }
}

impl Drop for AdminTask {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// What the worker and its subtasks have in common.
struct Shared {
    cluster: Cluster,
    config: Arc<Config>,
    coordinator: Arc<Coordinator>,
    responses: UnboundedSender<Response>,
    waker: Waker,
}

impl Shared {
    fn respond(&self, response: Response) {
        let _ = self.responses.send(response);
        self.waker.wake_by_ref();
    }

    async fn list_member_ids(&self) -> Option<Vec<String>> {
        let is_kip_848 = self.config.protocol == Protocol::Consumer;
        let request = self.coordinator.list_member_ids(&self.cluster, is_kip_848);
        let result = with_timeout(REQUEST_TIMEOUT, request).await;
        let result = result.inspect_err(|error| debug!("failed to describe the group: {error}"));
        result.ok()
    }

    async fn is_coordinator_reachable(&self, partition: TopicPartition) -> bool {
        let partitions = [partition];
        let request = (self.coordinator).fetch_offsets(&self.cluster, &partitions, false);
        with_timeout(REQUEST_TIMEOUT, request).await.is_ok()
    }
}

struct Worker {
    shared: Arc<Shared>,
    topics: TopicWatcher,
    unlocated: BTreeMap<TopicPartition, Arc<Source>>,
    subtasks: JoinSet<()>,
}

impl Worker {
    async fn run(mut self, mut requests: UnboundedReceiver<Request>) {
        let (mut refresh_at, mut locate_at) = (Instant::now(), None);
        let (mut locating_since, mut failure_count) = (Instant::now(), 0_u32);
        loop {
            // Every request needs the first refresh. Later ones wait for the requests.
            if !self.topics.has_started() {
                refresh_at = self.refresh_topics().await;
            }
            let wake_at = locate_at.map_or(refresh_at, |at: Instant| at.min(refresh_at));
            let first = tokio::select! {
                biased;
                Some(result) = self.subtasks.join_next() => match result {
                    Ok(()) => None,
                    Err(_) => return,
                },
                Some(request) = requests.recv() => Some(request),
                () = sleep_until(wake_at) => None,
            };
            let waiting = std::iter::from_fn(|| requests.try_recv().ok());
            for request in first.into_iter().chain(waiting) {
                if matches!(request, Request::Locate(_)) {
                    if locate_at.is_none() {
                        locating_since = Instant::now();
                    }
                    (locate_at, failure_count) = (Some(Instant::now()), 0);
                }
                self.handle_request(request);
            }
            if locate_at.is_some_and(|at| at <= Instant::now()) {
                if let Err(error) = self.locate_partitions().await {
                    self.log_locate_error(&error, locating_since.elapsed());
                }
                failure_count = failure_count.saturating_add(1);
                let backoff = self.shared.cluster.get_retry_backoff(failure_count);
                locate_at = (!self.unlocated.is_empty()).then(|| Instant::now() + backoff);
            }
            if self.topics.has_started() && refresh_at <= Instant::now() {
                refresh_at = self.refresh_topics().await;
            }
        }
    }

    fn handle_request(&mut self, request: Request) {
        let (shared, any_partition) = (self.shared.clone(), self.topics.get_any_partition());
        match request {
            Request::Locate(sources) => {
                let entries = sources.into_iter().map(|it| (it.partition.clone(), it));
                self.unlocated.extend(entries);
            }
            Request::ProbeCoordinator => {
                self.subtasks.spawn(async move {
                    let is_reachable = match any_partition {
                        Some(partition) => shared.is_coordinator_reachable(partition).await,
                        None => false,
                    };
                    shared.respond(Response::Coordinator { is_reachable });
                });
            }
            Request::ProbeMembership(_) if any_partition.is_none() => {}
            Request::ProbeMembership(member_id) => {
                self.subtasks.spawn(async move {
                    if let Some(member_ids) = shared.list_member_ids().await {
                        let is_listed = member_ids.contains(&member_id);
                        shared.respond(Response::Membership { is_listed });
                    }
                });
            }
            Request::Survey {
                mut sources,
                counts_members,
            } => {
                sources.retain(|it| self.topics.get_incarnation(&it.partition).is_some());
                let unavailable = self.topics.list_unavailable();
                self.subtasks.spawn(async move {
                    let logs = fetch_log_bounds(&shared.cluster, &sources, REQUEST_TIMEOUT).await;
                    let member_ids = match any_partition {
                        Some(_) if counts_members => shared.list_member_ids().await,
                        _ => None,
                    };
                    shared.respond(Response::Event(Event::Surveyed(Survey {
                        logs,
                        members: member_ids.map(|ids| ids.len()),
                        unavailable,
                    })));
                });
            }
        }
    }

    /// Returns when the next refresh is due.
    async fn refresh_topics(&mut self) -> Instant {
        let Shared {
            cluster, config, ..
        } = &*self.shared;
        let result = self.topics.refresh_subscription(cluster, REQUEST_TIMEOUT);
        match result.await {
            Ok(topics) => self.shared.respond(Response::Topics(topics)),
            Err(error) => debug!("failed to refresh the topics' metadata: {error}"),
        }
        Instant::now()
            + match self.topics.has_started() {
                true => config.refresh_interval,
                false => cluster.get_retry_backoff(1),
            }
    }

    /// Locates what it can, and returns the last error. One partition's error does not delay the others.
    async fn locate_partitions(&mut self) -> Result<(), ProtocolError> {
        self.unlocated
            .retain(|_, source| !source.draining.is_cancelled());
        if self.unlocated.is_empty() || !self.topics.has_started() {
            return Ok(());
        }
        let shared = self.shared.clone();
        let (cluster, is_read_committed) = (&shared.cluster, shared.config.reads_committed());
        let mut outcome = self.refresh_unlocated_topics().await;
        let partitions = self.unlocated.keys();
        let partitions = partitions.filter(|it| self.topics.get_incarnation(it).is_some());
        let partitions = Vec::from_iter(partitions.cloned());
        if partitions.is_empty() {
            return outcome;
        }
        let request = (shared.coordinator).fetch_offsets(cluster, &partitions, is_read_committed);
        let (mut from_start, mut from_end) = (Vec::new(), Vec::new());
        let starts_at_end = shared.config.start == Start::Latest;
        for (partition, result) in with_timeout(REQUEST_TIMEOUT, request).await? {
            match result {
                Ok(Some(commit)) => {
                    self.report_position(&partition, commit.position, Some(commit.metadata));
                }
                Ok(None) if starts_at_end && !self.topics.is_new(&partition) => {
                    from_end.push(partition);
                }
                Ok(None) => from_start.push(partition),
                Err(error) => outcome = Err(error),
            }
        }
        let list = |partitions, query| {
            list_offsets(
                cluster,
                partitions,
                query,
                is_read_committed,
                REQUEST_TIMEOUT,
            )
        };
        let (starts, ends) = futures::join!(
            list(&from_start, OffsetQuery::LogStart),
            list(&from_end, OffsetQuery::LogEnd),
        );
        for (partition, result) in starts.into_iter().chain(ends) {
            match result {
                // The leader epoch in the response is not that of the record before.
                Ok(offset) => self.report_position(&partition, Position::at(offset), None),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    async fn refresh_unlocated_topics(&mut self) -> Result<(), ProtocolError> {
        let mut partitions = self.unlocated.keys();
        let topics = BTreeSet::from_iter(partitions.clone().map(|it| it.topic.clone()));
        let timeout = match partitions.all(|it| self.topics.get_incarnation(it).is_some()) {
            true => METADATA_TIMEOUT,
            false => REQUEST_TIMEOUT,
        };
        let (cluster, topics) = (&self.shared.cluster, Vec::from_iter(topics));
        self.topics.refresh_topics(cluster, &topics, timeout).await
    }

    fn report_position(
        &mut self,
        partition: &TopicPartition,
        position: Position,
        metadata: Option<Vec<u8>>,
    ) {
        if let Some(incarnation) = self.topics.get_incarnation(partition)
            && let Some(source) = self.unlocated.remove(partition)
        {
            self.shared.respond(Response::Event(Event::Located {
                epoch: source.epoch,
                incarnation,
                position,
                metadata,
            }));
        }
    }

    fn log_locate_error(&self, error: &ProtocolError, elapsed: Duration) {
        let partitions = Vec::from_iter(self.unlocated.keys().cloned());
        let log = self.shared.cluster.get_log();
        if !partitions.is_empty() && elapsed > WARNING_DELAY && log.is_due("locate") {
            warn!(
                "failed to fetch start offsets: partitions={} elapsed={}s error={error}; retrying",
                Listed(&partitions),
                elapsed.as_secs()
            );
        } else {
            debug!("failed to fetch start offsets: {error}");
        }
    }
}
