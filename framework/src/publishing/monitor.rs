//! Stops handler starts while an output topic is unchecked, missing or denied, and logs why.
//!
//! Each reason to stop is a [`StartBlock`], and handlers start while none exists. A send that is being
//! retried holds one, because metadata does not show whether writes are allowed. So does a metadata check,
//! because the send can be cancelled while its topic is still missing.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::time::{Instant, sleep};

use crate::engine::OutputState;
use crate::kafka::output::OutputTopic;
use crate::kafka::producer::SendError;
use crate::logging::{error, info, warn};
use crate::vocabulary::diagnosis::Unavailable;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The shortest time between two log lines about one topic and one kind of error.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

/// A topic and why it is unavailable. `None` stands for a check that has no answer yet.
type Cause = Option<(Arc<str>, Unavailable)>;
/// A topic, and an error's reason if it has one.
type LogKey = (Arc<str>, Option<Unavailable>);

pub(crate) struct OutputMonitor {
    group: Arc<str>,
    /// Called with `block_counts` locked, which keeps the changes in order.
    set_state: Box<dyn Fn(OutputState) + Send + Sync>,
    /// The number of blocks for each cause that has any.
    block_counts: Mutex<Vec<(Cause, usize)>>,
    check_requests: UnboundedSender<(Arc<OutputTopic>, StartBlock)>,
    log_times: Mutex<Vec<(LogKey, Instant)>>,
}

/// No handler starts until this is dropped.
pub(super) struct StartBlock {
    monitor: Arc<OutputMonitor>,
    cause: Cause,
}

impl OutputMonitor {
    /// Blocks handler starts until all `topics` are found. The returned future runs the metadata checks,
    /// and never completes.
    pub fn start_checks(
        group: Arc<str>,
        topics: Vec<Arc<OutputTopic>>,
        set_state: impl Fn(OutputState) + Send + Sync + 'static,
    ) -> (Arc<Self>, impl Future<Output = ()> + Send) {
        let (check_requests, mut receiver) = mpsc::unbounded_channel();
        let monitor = Arc::new(Self {
            group,
            set_state: Box::new(set_state),
            block_counts: Mutex::default(),
            check_requests,
            log_times: Mutex::default(),
        });
        let mut checks = FuturesUnordered::new();
        for topic in topics {
            checks.push(wait_until_found(topic, monitor.block_starts(None).0));
        }
        let run_checks = async move {
            loop {
                tokio::select! {
                    biased;
                    Some(()) = checks.next() => {}
                    Some((topic, block)) = receiver.recv() => checks.push(wait_until_found(topic, block)),
                    else => break,
                }
            }
        };
        (monitor, run_checks)
    }

    /// Logs `error`. If it shows that `topic` is unavailable, the result blocks handler starts.
    pub(super) fn report_failed_send(
        self: &Arc<Self>,
        topic: &Arc<OutputTopic>,
        error: &SendError,
    ) -> Option<StartBlock> {
        let Some(reason) = get_unavailable_reason(error) else {
            if self.is_log_due(topic, None) {
                let (group, topic) = (&*self.group, &*topic.name);
                warn!(target: "highmark", event = "output_send_failed", group, topic, "cannot publish to the topic {topic:?}: {error}; retrying the send");
            }
            return None;
        };
        self.log_unavailable(topic, error);
        let cause = Some((topic.name.clone(), reason));
        let (block, is_new_cause) = self.block_starts(cause.clone());
        if is_new_cause {
            // The receiver is gone only after the run has ended.
            let _ = (self.check_requests).send((topic.clone(), self.block_starts(cause).0));
        }
        Some(block)
    }

    /// Also returns whether this is the only block for `cause`.
    fn block_starts(self: &Arc<Self>, cause: Cause) -> (StartBlock, bool) {
        let mut counts = self.block_counts.lock();
        let index = counts.iter().position(|(other, _)| *other == cause);
        match index {
            Some(index) => counts[index].1 += 1,
            None => {
                counts.push((cause.clone(), 1));
                (self.set_state)(derive_state(&counts));
            }
        }
        let monitor = self.clone();
        (StartBlock { monitor, cause }, index.is_none())
    }

    fn log_unavailable(&self, topic: &OutputTopic, error: &SendError) {
        if self.is_log_due(topic, get_unavailable_reason(error)) {
            let (group, topic) = (&*self.group, &*topic.name);
            error!(target: "highmark", event = "output_unavailable", group, topic, "cannot publish to the topic {topic:?}: {error}; no handler starts until the topic is available");
        }
    }

    fn is_log_due(&self, topic: &OutputTopic, reason: Option<Unavailable>) -> bool {
        let (key, now) = ((topic.name.clone(), reason), Instant::now());
        let mut log_times = self.log_times.lock();
        log_times.retain(|(_, time)| now - *time < LOG_INTERVAL);
        let is_due = log_times.iter().all(|(other, _)| *other != key);
        if is_due {
            log_times.push((key, now));
        }
        is_due
    }
}

impl Drop for StartBlock {
    fn drop(&mut self) {
        let mut counts = self.monitor.block_counts.lock();
        let cause_count = counts.len();
        counts.retain_mut(|(cause, count)| {
            *count -= usize::from(*cause == self.cause);
            *count > 0
        });
        if counts.len() < cause_count {
            (self.monitor.set_state)(derive_state(&counts));
        }
    }
}

/// Holds a block until the metadata of `topic` has no error. A request that fails is no answer.
async fn wait_until_found(topic: Arc<OutputTopic>, mut block: StartBlock) {
    let (monitor, mut has_failed) = (block.monitor.clone(), false);
    while let Err(error) = topic.check_metadata().await {
        has_failed = true;
        monitor.log_unavailable(&topic, &error);
        if let Some(reason) = get_unavailable_reason(&error) {
            block = monitor.block_starts(Some((topic.name.clone(), reason))).0;
        }
        sleep(CHECK_INTERVAL).await;
    }
    drop(block);
    if has_failed {
        let (group, topic) = (&*monitor.group, &*topic.name);
        info!(target: "highmark", event = "output_available", group, topic, "found the output topic {topic:?}");
    }
}

fn derive_state(block_counts: &[(Cause, usize)]) -> OutputState {
    match block_counts.iter().find_map(|(cause, _)| cause.clone()) {
        Some((topic, reason)) => OutputState::Unavailable { topic, reason },
        None if block_counts.is_empty() => OutputState::Available,
        None => OutputState::Unchecked,
    }
}

fn get_unavailable_reason(error: &SendError) -> Option<Unavailable> {
    match error {
        SendError::NoSuchTopic => Some(Unavailable::Missing),
        SendError::Denied | SendError::IdempotenceUnavailable(_) => Some(Unavailable::Denied),
        _ => None,
    }
}
