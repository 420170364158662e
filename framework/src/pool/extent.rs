//! Finds a pool's start and stop, and ends the run when the stop is reached.
//!
//! A member stops when the *group* has committed every partition's stop. Its own partitions are not
//! enough: it may have none yet, or be about to inherit those of a member that has died.

use std::time::Duration;

use tokio::time::sleep;

use super::control::Control;
use super::logs::Logs;
use crate::client::admin::{Offsets, Request};
use crate::engine::Engine;
use crate::engine::extent::Plan;
use crate::logging;
use crate::settings::extent::{Extent, Start, Stop};
use crate::vocabulary::error::Error;
use crate::vocabulary::status::Progress;

const WATCH_INTERVAL: Duration = Duration::from_millis(250);
/// How many looks at the commits go by between two at the logs' ends.
const ROUNDS_PER_END: u32 = 20;

impl Control {
    pub(super) async fn logs(&self) -> Result<Logs, String> {
        let admin = self.connector.admin().map_err(|error| error.to_string())?;
        Logs::fetch(admin, &self.subscription).await
    }

    /// Ends once there is nothing left to watch. The engine must be awaiting its plan.
    pub(super) async fn follow(&self, extent: &Extent) {
        if let Err(reason) = self.try_follow(extent).await {
            let error = Error::Position(reason);
            self.shared.with(|engine| engine.fail(error));
        }
    }

    async fn try_follow(&self, extent: &Extent) -> Result<(), String> {
        let logs = self.logs().await?;
        let named = extent.starts.own.keys().cloned();
        let places = logs.partitions().into_iter().chain(named);
        let places = places.filter_map(|it| extent.starts.of(&it).map(|start| (it, start)));
        let starts = logs.find(places.collect()).await?;
        // A start that has been applied may since have left the log.
        let commits = logs
            .fetch_offsets(Request::Commits(logs.partitions()))
            .await?;
        for (partition, &offset) in starts.iter().filter(|it| !commits.contains_key(it.0)) {
            logs.check(partition, offset)?;
        }
        let resumed = starts.keys().filter(|it| commits.contains_key(it)).count();
        if resumed > 0 {
            let group = &*self.connector.membership().group;
            logging::info!(
                target: "highmark", event = "start_not_applied", group,
                "{resumed} partitions go on from the group's commit; a start position applies only where there is none"
            );
        }
        let stops = stops_at(&logs, extent.horizon()).await?;
        let goals = stops_at(&logs, extent.stop).await?;
        let plan = Plan {
            starts: starts.clone(),
            stops: stops.clone(),
            filter: extent.filter(),
        };
        self.shared.with(|engine| engine.set_plan(plan));
        if let Some((stops, goals)) = stops.zip(goals) {
            let firsts = logs.starts.clone().into_iter().chain(starts).collect();
            self.watch(&logs, &firsts, &goals, stops).await;
        }
        Ok(())
    }

    /// Progress counts from `firsts` to `goals`. Late records may put the `stops` further on.
    async fn watch(&self, logs: &Logs, firsts: &Offsets, goals: &Offsets, mut stops: Offsets) {
        for round in 1_u32.. {
            match logs
                .fetch_offsets(Request::Commits(logs.partitions()))
                .await
            {
                Ok(commits) => {
                    let progress = progress(firsts, goals, &commits);
                    self.shared.with(|engine| engine.set_progress(progress));
                    if (stops.iter()).all(|(it, stop)| commits.get(it) >= Some(stop)) {
                        return self.shared.with(Engine::reach_stop);
                    }
                }
                Err(reason) => logging::warn!(
                    target: "highmark", event = "progress_unknown",
                    "cannot tell whether the group has reached its stop, and keeps asking: {reason}"
                ),
            }
            // A log that has been truncated may never reach its stop again.
            if round.is_multiple_of(ROUNDS_PER_END) {
                let ends = logs.admin.send(Request::Ends(logs.partitions())).await;
                for (partition, end) in ends.unwrap_or_default() {
                    (stops.entry(partition)).and_modify(|stop| *stop = end.min(*stop));
                }
            }
            sleep(WATCH_INTERVAL).await;
        }
    }
}

async fn stops_at(logs: &Logs, stop: Option<Stop>) -> Result<Option<Offsets>, String> {
    let place = match stop {
        None => return Ok(None),
        Some(Stop::End) => Start::Latest,
        Some(Stop::Time(time)) => Start::Time(time),
    };
    let places = logs.partitions().into_iter().map(|it| (it, place));
    logs.find(places.collect()).await.map(Some)
}

fn progress(firsts: &Offsets, goals: &Offsets, commits: &Offsets) -> Progress {
    let mut progress = Progress::default();
    for (partition, &goal) in goals {
        let first = firsts.get(partition).map_or(goal, |&first| first.min(goal));
        let reached = commits
            .get(partition)
            .map_or(first, |&it| it.clamp(first, goal));
        progress.done += reached.abs_diff(first);
        progress.total += goal.abs_diff(first);
    }
    progress
}
