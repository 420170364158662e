//! Reads the bounds of logs, for the lag.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::kafka::protocol::cluster::{Cluster, OffsetQuery, list_offsets};
use crate::logging::debug;
use crate::vocabulary::partition::{Epoch, Source};

/// How long the bounds from a fetch response are used. It is above the default wait of an idle fetch.
const MAX_BOUNDS_AGE: Duration = Duration::from_secs(3);

/// Asks the leaders only about partitions that have not been fetched lately. One that fails is left out.
pub(super) async fn fetch_log_bounds(
    cluster: &Cluster,
    sources: &[Arc<Source>],
    timeout: Duration,
) -> Vec<(Epoch, Range<i64>)> {
    let mut bounds = cluster.get_log_bounds(MAX_BOUNDS_AGE);
    let partitions = sources.iter().map(|source| &source.partition);
    let unknown = Vec::from_iter(partitions.filter(|it| !bounds.contains_key(it)).cloned());
    let list = |query| list_offsets(cluster, &unknown, query, false, timeout);
    let (starts, mut ends) = futures::join!(list(OffsetQuery::LogStart), list(OffsetQuery::LogEnd));
    let mut last_error = None;
    for (partition, start) in starts {
        match (start, ends.remove(&partition)) {
            (Ok(start), Some(Ok(end))) => drop(bounds.insert(partition, start..end)),
            (Err(error), _) | (_, Some(Err(error))) => last_error = Some((partition, error)),
            (Ok(_), None) => {}
        }
    }
    if let Some((partition, error)) = last_error {
        debug!("failed to fetch log bounds: partition={partition} error={error}");
    }
    let sources = sources.iter();
    sources
        .filter_map(|source| Some((source.epoch, bounds.remove(&source.partition)?)))
        .collect()
}
