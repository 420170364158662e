//! The fetcher's tasks on the cluster's I/O thread, which carry out what the [`Planner`] decides.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::time::{Duration, Instant};

use futures::future::{Fuse, FusedFuture, FutureExt, join_all};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::broker::{BrokerSignals, SHORT_POLL_WAIT};
use super::messages::{
    FETCH_VERSIONS, FetchPlan, FetchResult, TopicNames, build_fetch_request, parse_fetch_response,
};
use super::offsets::{fetch_epoch_ends, fetch_log_bounds};
use super::planner::Planner;
use super::requests::{has_request, plan_long_poll, plan_shared_request};
use super::responses::{
    handle_epoch_ends, handle_long_poll_response, handle_position_check, handle_request_error,
    handle_shared_response,
};
use super::settings::FetchSettings;
use super::{CursorKey, Map, Set};
use crate::kafka::protocol::cluster::{Cluster, ConnectionRole};
use crate::kafka::protocol::connection::Connection;
use crate::kafka::protocol::error::ProtocolError;
use crate::vocabulary::partition::TopicPartition;

const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(100);
/// A broker evicts an unused session by itself, so closing one is not worth a longer wait.
pub(super) const SESSION_CLOSE_TIMEOUT: Duration = Duration::from_millis(100);

/// What the reading thread and the tasks share.
pub(super) struct FetchContext {
    planner: Mutex<Planner>,
    settings: FetchSettings,
    waker: Waker,
    shutdown: CancellationToken,
    has_panicked: AtomicBool,
}

impl FetchContext {
    pub fn start(cluster: &Cluster, settings: FetchSettings, waker: Waker) -> Arc<Self> {
        let context = Arc::new(Self {
            planner: Mutex::new(Planner::new(settings.clone(), Instant::now())),
            settings,
            waker,
            shutdown: CancellationToken::new(),
            has_panicked: AtomicBool::new(false),
        });
        context.spawn(cluster, run_supervisor);
        context
    }

    pub fn get_settings(&self) -> &FetchSettings {
        &self.settings
    }

    pub fn has_panicked(&self) -> bool {
        self.has_panicked.load(Ordering::Acquire)
    }

    /// Calls `update` with the current time, and wakes the reading thread if that gives it work.
    pub fn update_planner<T>(&self, update: impl FnOnce(&mut Planner, Instant) -> T) -> T {
        let mut planner = self.planner.lock();
        let had_output = planner.has_output();
        let result = update(&mut planner, Instant::now());
        let has_new_output = !had_output && planner.has_output();
        drop(planner);
        if has_new_output {
            self.waker.wake_by_ref();
        }
        result
    }

    pub fn wake_reader(&self) {
        self.waker.wake_by_ref();
    }

    pub fn wake_reader_after(self: &Arc<Self>, cluster: &Cluster, delay: Duration) {
        self.spawn(cluster, move |context, _| async move {
            sleep(delay).await;
            context.wake_reader();
        });
    }

    /// Ends the tasks and closes the fetch sessions. `on_closed` is dropped when that is done.
    pub fn shut_down(&self, cluster: &Cluster, on_closed: impl Send + 'static) {
        self.shutdown.cancel();
        let sessions = self.planner.lock().get_table().get_sessions();
        cluster.spawn(move |cluster| async move {
            let requests = (sessions.into_iter())
                .map(|(broker, session_id)| close_session(&cluster, broker, session_id));
            let _ = timeout(SESSION_CLOSE_TIMEOUT, join_all(requests)).await;
            drop(on_closed);
        });
    }

    fn spawn<F>(self: &Arc<Self>, cluster: &Cluster, task: impl FnOnce(Arc<Self>, Cluster) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let context = self.clone();
        cluster.spawn(move |cluster| {
            let task = std::panic::AssertUnwindSafe(task(context.clone(), cluster)).catch_unwind();
            async move {
                if let Some(Err(_)) = context.shutdown.run_until_cancelled(task).await {
                    context.has_panicked.store(true, Ordering::Release);
                    context.wake_reader();
                }
            }
        });
    }
}

/// Runs the timers, follows the metadata, and starts the other tasks.
async fn run_supervisor(context: Arc<FetchContext>, cluster: Cluster) {
    let signal =
        context.update_planner(|planner, _| planner.get_table().get_supervisor_signal().clone());
    let mut metadata_changes = cluster.watch_metadata();
    let mut refresh = std::pin::pin!(Fuse::terminated());
    let mut has_new_metadata = true;
    loop {
        let (deadline, brokers, checks, stale_topics) = context.update_planner(|planner, now| {
            if has_new_metadata {
                planner.update_metadata(|topic| cluster.get_topic(topic), now);
            }
            (
                planner.handle_timeout(now),
                planner.get_table().take_new_brokers(),
                planner.get_table().take_position_checks(),
                (refresh.is_terminated()).then(|| planner.take_stale_topics()),
            )
        });
        for (broker, signals) in brokers {
            for role in [ConnectionRole::Shared, ConnectionRole::LongPoll] {
                let signals = signals.clone();
                context.spawn(&cluster, move |context, cluster| {
                    run_connection(context, cluster, broker, role, signals)
                });
            }
        }
        if !checks.is_empty() {
            context.spawn(&cluster, |context, cluster| {
                check_positions(context, cluster, checks)
            });
        }
        if let Some(topics) = stale_topics.filter(|topics| !topics.is_empty()) {
            refresh.set(refresh_metadata(&cluster, topics).fuse());
        }
        has_new_metadata = tokio::select! {
            Ok(()) = metadata_changes.changed() => true,
            () = &mut refresh => true,
            () = signal.notified() => false,
            () = sleep_until(deadline.into()) => false,
        };
    }
}

async fn refresh_metadata(cluster: &Cluster, topics: Vec<Arc<str>>) {
    // After a failure, the cursors' next backoff asks again.
    let _ = cluster.refresh_metadata(&topics).await;
    sleep(MIN_REFRESH_INTERVAL).await;
}

async fn run_connection(
    context: Arc<FetchContext>,
    cluster: Cluster,
    broker: i32,
    role: ConnectionRole,
    signals: Arc<BrokerSignals>,
) {
    let signal: &Notify = match role {
        ConnectionRole::LongPoll => &signals.long_poll,
        _ => &signals.shared,
    };
    let mut sender = FetchSender {
        context: &context,
        cluster: &cluster,
        broker,
        topic_names: TopicNames::default(),
        next_request_time: None,
    };
    loop {
        if !context.update_planner(|planner, _| has_request(planner, broker, role)) {
            signal.notified().await;
            continue;
        }
        if let Err(error) = sender.send_next_request(role).await {
            tracing::debug!(broker, ?role, %error, "fetch request failed");
            context.update_planner(|planner, now| {
                handle_request_error(planner, broker, role, &error, now);
            });
        }
        if let Some(time) = sender.next_request_time.take() {
            sleep_until(time.into()).await;
        }
    }
}

struct FetchSender<'a> {
    context: &'a FetchContext,
    cluster: &'a Cluster,
    broker: i32,
    topic_names: TopicNames,
    /// Set when a broker has ended a poll early without records, which must not cause a busy loop.
    next_request_time: Option<Instant>,
}

impl FetchSender<'_> {
    async fn send_next_request(&mut self, role: ConnectionRole) -> Result<(), ProtocolError> {
        let (context, broker) = (self.context, self.broker);
        let mut connection = self.cluster.acquire(broker, role).await?;
        let version = connection.get_version::<FetchRequest>(FETCH_VERSIONS)?;
        let bounds = if role == ConnectionRole::LongPoll {
            let plan = context
                .update_planner(|planner, now| plan_long_poll(planner, broker, version, now));
            let Some(plan) = plan else { return Ok(()) };
            let result = self.send_fetch(&mut connection, &plan).await?;
            context.update_planner(|planner, now| {
                handle_long_poll_response(planner, broker, &result, now)
            })
        } else {
            let plan = context
                .update_planner(|planner, now| plan_shared_request(planner, broker, version, now));
            let Some(plan) = plan else { return Ok(()) };
            if plan.is_validation {
                let ends = fetch_epoch_ends(&mut connection, &plan.fetch.partitions).await?;
                let missing = Err(ResponseError::UnknownTopicOrPartition);
                let get_epoch_end =
                    |partition: &TopicPartition| ends.get(partition).copied().unwrap_or(missing);
                context.update_planner(|planner, now| {
                    handle_epoch_ends(planner, broker, &plan, get_epoch_end, now);
                });
                return Ok(());
            }
            let result = self.send_fetch(&mut connection, &plan.fetch).await?;
            context.update_planner(|planner, now| {
                handle_shared_response(planner, broker, &plan, &result, now)
            })
        };
        self.cluster.record_log_bounds(bounds, Instant::now());
        Ok(())
    }

    async fn send_fetch(
        &mut self,
        connection: &mut Connection,
        plan: &FetchPlan,
    ) -> Result<FetchResult, ProtocolError> {
        let settings = &self.context.settings;
        let request = build_fetch_request(plan, settings);
        self.topic_names.record_plan(plan);
        let earliest_repeat = Instant::now() + plan.max_wait.min(SHORT_POLL_WAIT);
        let response = connection
            .send(&request, plan.version, plan.max_wait)
            .await?;
        connection.throttle(response.throttle_time_ms);
        if let Some(error) = ResponseError::try_from_code(response.error_code) {
            return Err(error.into());
        }
        let result = parse_fetch_response(response, &self.topic_names, settings);
        if !result.has_records && Instant::now() < earliest_repeat {
            self.next_request_time = Some(earliest_repeat);
        }
        Ok(result)
    }
}

async fn check_positions(
    context: Arc<FetchContext>,
    cluster: Cluster,
    checks: Vec<(CursorKey, TopicPartition)>,
) {
    let topics = Set::from_iter(checks.iter().map(|(_, partition)| partition.topic.clone()));
    let refresh = cluster.refresh_metadata(&Vec::from_iter(topics)).await;
    let mut by_leader = Map::<i32, Vec<_>>::default();
    for (key, partition) in checks {
        let metadata = cluster.get_topic(partition.topic()).and_then(Result::ok);
        let route = metadata.filter(|_| refresh.is_ok()).and_then(|metadata| {
            let state = *metadata.partitions.get(partition.partition as usize)?;
            Some((state.leader?, state.leader_epoch, metadata))
        });
        match route {
            Some((leader, epoch, metadata)) => {
                let checks = by_leader.entry(leader).or_default();
                checks.push((key, partition, epoch, metadata));
            }
            None => context.update_planner(|planner, now| {
                handle_position_check(planner, key, None, now);
            }),
        }
    }
    let (context, cluster) = (&context, &cluster);
    let requests = by_leader.into_iter().map(|(leader, checks)| async move {
        let partitions = Map::from_iter(checks.iter().map(|it| (it.1.clone(), it.2)));
        let bounds = fetch_log_bounds(cluster, leader, &partitions).await;
        let bounds = bounds.unwrap_or_default();
        context.update_planner(|planner, now| {
            for (key, partition, _, metadata) in checks {
                let log = (bounds.get(&partition)).map(|&(start, end)| (metadata, start, end));
                handle_position_check(planner, key, log, now);
            }
        });
    });
    join_all(requests).await;
}

async fn close_session(
    cluster: &Cluster,
    broker: i32,
    session_id: i32,
) -> Result<(), ProtocolError> {
    // The long poll's connection has closed with its cancelled request.
    let mut connection = cluster.acquire(broker, ConnectionRole::Shared).await?;
    let version = connection.get_version::<FetchRequest>(FETCH_VERSIONS)?;
    let request = FetchRequest::default()
        .with_session_id(session_id)
        .with_session_epoch(-1);
    connection.send(&request, version, Duration::ZERO).await?;
    Ok(())
}
