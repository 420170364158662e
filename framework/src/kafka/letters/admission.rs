//! Decides which letters a replay may write back, from the committed offsets of consumer groups.
//!
//! A letter's headers name its target topic, and anyone who can write to the dead-letter topic can set them.
//! So the target must be a topic that the caller named, or one that the letter's group has committed
//! offsets for. Offsets are fetched when a letter first needs them, once for each group and topic.

use std::collections::HashMap;
use std::sync::Arc;

use super::format::{self, GROUP};
use super::retry::retry_request;
use super::selection::Replay;
use crate::client::admin::{Admin, Offsets, Request};
use crate::kafka::config::Config;
use crate::kafka::protocol::admin::NativeAdmin;
use crate::kafka::protocol::cluster::Cluster;
use crate::settings::subscription::Subscription;
use crate::vocabulary::failure::BoxError;
use crate::vocabulary::id::header_text;
use crate::vocabulary::record::RawRecord;

pub(super) enum Admission {
    Admitted,
    Filtered,
    /// Another replay of the caller's group has written it back.
    AlreadyReplayed,
}

pub(super) struct AdmissionPolicy<'a> {
    config: &'a Config,
    cluster: &'a Cluster,
    /// Its group filter is explicit.
    selection: Replay,
    /// With the default group filter, the progress group of the same replay for all groups. In version 0.1
    /// that was the default, so its progress counts.
    all_groups_progress: Option<String>,
    /// By group and topic.
    commits: HashMap<(String, String), Offsets>,
}

impl<'a> AdmissionPolicy<'a> {
    pub fn new(config: &'a Config, cluster: &'a Cluster, requested: &Replay) -> Self {
        let group = &*config.membership.group;
        let (selection, all_groups_progress) = match requested.has_default_group() {
            true => (
                requested.clone().group(group),
                Some(requested.clone().all_groups().progress_group(group)),
            ),
            false => (requested.clone(), None),
        };
        Self {
            config,
            cluster,
            selection,
            all_groups_progress,
            commits: HashMap::new(),
        }
    }

    /// The consumer group under which this replay commits.
    pub fn get_progress_group(&self) -> String {
        self.selection.progress_group(&self.config.membership.group)
    }

    /// An error means that the replay must stop before `letter`.
    pub async fn admit(&mut self, letter: &RawRecord) -> Result<Admission, String> {
        if let Some(progress_group) = self.all_groups_progress.clone()
            && self.has_passed(&progress_group, letter).await?
        {
            return Ok(Admission::AlreadyReplayed);
        }
        if !self.selection.takes(letter) {
            return Ok(Admission::Filtered);
        }
        // A letter without a target is skipped and logged by the writer.
        let target = format::replayed(letter).map(|record| record.topic);
        let (Ok(topic), false) = (target, self.selection.has_source()) else {
            return Ok(Admission::Admitted);
        };
        let own_group = &*self.config.membership.group;
        let group = header_text(letter, GROUP).unwrap_or(own_group);
        if !self.get_commits(group, topic).await?.is_empty() {
            return Ok(Admission::Admitted);
        }
        let by_source = self.selection.clone().source(topic);
        if (self.has_passed(&by_source.progress_group(own_group), letter)).await? {
            return Ok(Admission::AlreadyReplayed);
        }
        Err(format!(
            "the letter {letter:?} names the topic {topic:?}, which does not exist or for which the group {group:?} has no committed offset; \
             let that group consume the topic, or replay with `Replay::source({topic:?})`, or move the offset of the group {:?} past the letter",
            self.get_progress_group()
        ))
    }

    /// Whether `progress_group` has committed past `letter`.
    async fn has_passed(
        &mut self,
        progress_group: &str,
        letter: &RawRecord,
    ) -> Result<bool, String> {
        let commits = self.get_commits(progress_group, letter.topic()).await?;
        let commit = commits.get(&letter.chunk.source.partition);
        Ok(commit.is_some_and(|&offset| letter.offset() < offset))
    }

    async fn get_commits(&mut self, group: &str, topic: &str) -> Result<&Offsets, String> {
        let key = (group.to_owned(), topic.to_owned());
        if !self.commits.contains_key(&key) {
            let admin =
                NativeAdmin::new(self.cluster.clone(), group, self.config.reads_committed());
            let commits = fetch_commits(&admin, topic).await;
            let commits = commits.map_err(|error| {
                format!("cannot fetch the committed offsets of the group {group:?} for the topic {topic:?}: {error}")
            })?;
            self.commits.insert(key.clone(), commits);
        }
        Ok(&self.commits[&key])
    }
}

/// Leaves out a commit beyond the log end, which was made for a log that has since been truncated.
async fn fetch_commits(admin: &dyn Admin, topic: &str) -> Result<Offsets, BoxError> {
    let topics = Arc::new(Subscription::new([topic.into()], Vec::new())?);
    let starts = retry_request(|| admin.send(Request::Starts(topics.clone()))).await?;
    let partitions = Vec::from_iter(starts.into_keys());
    let mut commits = retry_request(|| admin.send(Request::Commits(partitions.clone()))).await?;
    let ends = retry_request(|| admin.send(Request::Ends(partitions.clone()))).await?;
    commits.retain(|partition, commit| ends.get(partition).is_some_and(|end| *commit <= *end));
    Ok(commits)
}
