//! Reports a dead-letter sink that could not store a letter, long before one needs storing.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::timeout;

use super::log;
use super::work::SINK_DEADLINE;
use crate::vocabulary::failure::error_text;
use crate::vocabulary::letter::DeadLetterSink;

/// Topics often share a destination, so each problem is logged once.
pub(super) async fn check(group: Arc<str>, sinks: Vec<Arc<dyn DeadLetterSink>>) {
    let mut checks = FuturesUnordered::from_iter(sinks.into_iter().map(problem_of));
    let mut logged = HashSet::new();
    while let Some(problem) = checks.next().await {
        if let Some(problem) = problem.filter(|problem| logged.insert(problem.clone())) {
            log::safely(
                || tracing::error!(target: "highmark", event = "dead_letters_unavailable", group = &*group, "records that fail for good will have to wait: {problem}"),
            );
        }
    }
}

async fn problem_of(sink: Arc<dyn DeadLetterSink>) -> Option<Arc<str>> {
    let check = timeout(SINK_DEADLINE, async { sink.check().await });
    match AssertUnwindSafe(check).catch_unwind().await {
        Ok(Ok(result)) => result.err().map(|error| error_text(&*error)),
        Ok(Err(_)) => Some("the dead-letter sink's check did not answer".into()),
        Err(_) => Some("the dead-letter sink's check panicked".into()),
    }
}
