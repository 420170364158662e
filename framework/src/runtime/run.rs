//! Starts a pool's thread and tasks, watches over them, and ends the run by its deadline.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::driver::Driver;
use super::lane::{Lane, StartingTurn};
use super::shared::Shared;
use super::work::RouteRunner;
use super::{hooks, log, sinks};
use crate::client::{Connector, Membership};
use crate::engine::Engine;
use crate::kafka::output::OutputRegistry;
use crate::publishing::monitor::OutputMonitor;
use crate::settings::subscription::Subscription;
use crate::vocabulary::error::Error;
use crate::vocabulary::hooks::Hooks;
use crate::vocabulary::status::Report;

/// How long after the engine's last deadline the run returns, whatever is still stuck.
const MARGIN: Duration = Duration::from_millis(300);
/// How long a cancelled task gets to end. Only one that blocks its thread needs any time.
const ABORT_PATIENCE: Duration = Duration::from_millis(100);
const WATCH_INTERVAL: Duration = Duration::from_secs(2);
const SIMULATED_WATCH_INTERVAL: Duration = Duration::from_secs(600);

/// All that a run needs.
pub(crate) struct Run {
    pub shared: Arc<Shared>,
    pub connector: Arc<dyn Connector>,
    pub subscription: Arc<Subscription>,
    pub runners: Vec<RouteRunner>,
    pub output_topics: OutputRegistry,
    pub hooks: Option<Arc<dyn Hooks>>,
    pub hook_timeout: Duration,
    pub starts_in_order: bool,
}

/// When the run's future is dropped, the driver's thread commits what is finished, leaves and ends.
struct StopOnDrop(Arc<Shared>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.with(Engine::shut_down_now);
    }
}

impl Run {
    pub async fn run(self) -> Result<Report, Error> {
        let Self {
            shared,
            connector,
            runners,
            ..
        } = &self;
        let Membership {
            group,
            client_id,
            instance_id,
            protocol,
            ..
        } = connector.membership();
        log::safely(
            || tracing::info!(target: "highmark", group = &**group, client_id, instance_id, protocol, "starting"),
        );
        let client = connector.connect(self.subscription.clone(), shared.driver.clone().into())?;
        let fetcher = connector.fetcher(shared.driver.clone().into())?;
        let _stop = StopOnDrop(shared.clone());

        // Dropping these aborts their tasks. A lane must not end, and nothing may panic.
        let (mut lanes, mut checks, mut others) = (JoinSet::new(), JoinSet::new(), JoinSet::new());
        // Before the lanes exist, so that no handler starts ahead of the first check.
        let monitored = shared.clone();
        let (output_monitor, output_checks) = OutputMonitor::start_checks(
            group.clone(),
            self.output_topics.list_topics(),
            move |state| monitored.with(|engine| engine.set_output_state(state)),
        );
        checks.spawn(output_checks);
        let turn = self.starts_in_order.then(StartingTurn::default);
        for mailbox in shared.lanes.open(Handle::current().metrics().num_workers()) {
            lanes.spawn(
                Lane::new(
                    shared.clone(),
                    mailbox.clone(),
                    runners,
                    output_monitor.clone(),
                    connector.observer(),
                    turn.clone(),
                )
                .run(),
            );
        }
        let sinks = runners.iter().filter_map(|it| it.sink.as_ref());
        let sinks = sinks.map(|sink| sink.inner.clone()).collect();
        checks.spawn(sinks::check(group.clone(), sinks));
        let hooks = self.hooks.clone().map(|hooks| {
            let (sender, calls) = mpsc::unbounded_channel();
            others.spawn(hooks::run(shared.clone(), hooks, self.hook_timeout, calls));
            sender
        });
        let ((sender, mut result), (_alive, gone)) = (oneshot::channel(), oneshot::channel());
        let driver = Driver {
            result: Some(sender),
            hooks,
            fetcher,
            client,
            _alive,
            shared: shared.clone(),
            group: group.clone(),
            events: Vec::new(),
            fetch_events: Vec::new(),
            actions: Default::default(),
        };
        if connector.is_simulated() {
            others.spawn(driver.run_as_task());
        } else {
            let thread = std::thread::Builder::new()
                .name("highmark-poll".into())
                .spawn(|| driver.run_on_thread());
            thread.map_err(|error| {
                Error::Internal(format!("cannot start the poll thread: {error}"))
            })?;
        }

        let time_left = || {
            shared
                .with(|engine| engine.last_moment())
                .map(|moment| shared.time_until(moment + MARGIN))
        };
        // A simulated driver is a task, which no client call can block, and its clock may cover days.
        let interval = if connector.is_simulated() {
            SIMULATED_WATCH_INTERVAL
        } else {
            WATCH_INTERVAL
        };
        let abort = |reason: String| {
            shared.with(|engine| {
                engine.fail(Error::Internal(reason));
                engine.shut_down_now();
            })
        };
        let result = loop {
            tokio::select! {
                biased;
                result = &mut result => break result.unwrap_or_else(|_| Err(Error::Internal("the poll loop panicked".into()))),
                Some(ended) = lanes.join_next() => abort(format!("a worker task ended: {ended:?}")),
                Some(Err(error)) = others.join_next() => abort(format!("the hooks' task ended: {error}")),
                Some(result) = checks.join_next() => if let Err(error) = result {
                    abort(format!("a topic check's task ended: {error}"));
                },
                () = sleep(time_left().map_or(interval, |left| left.min(interval))) => {
                    if time_left() == Some(Duration::ZERO) {
                        break Err(Error::Internal("the poll loop did not stop by its deadline".into()));
                    }
                }
            }
        };
        // If the driver died, this sets the deadline for what is left.
        shared.with(|engine| engine.shut_down(false));
        let _ = timeout(ABORT_PATIENCE, lanes.shutdown()).await;
        let rest = async {
            while others.join_next().await.is_some() {}
            gone.await
        };
        let _ = timeout(time_left().unwrap_or_default(), rest).await;
        result
    }
}
