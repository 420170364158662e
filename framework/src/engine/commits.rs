//! Commits until the broker has what is wanted, and keeps the lease that says the member still is one.
//!
//! One commit is in flight at a time. Each is built afresh, offset and checkpoint from one snapshot.

use std::time::Duration;

use super::checkpoint::{self, STAMP_LEN};
use super::failure::eviction::CheckpointPressure;
use super::moment::Moment;
use super::output::{About, Level};
use super::{Engine, Slot};
use crate::client::{Command, Commit, CommitError};
use crate::vocabulary::partition::Epoch;

/// The broker's default `offset.metadata.max.bytes`.
const METADATA_LIMIT: usize = 4096;
/// For all checkpoints of one commit, which the broker writes as one batch.
const COMMIT_LIMIT: usize = 448 * 1024;
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// After a failed commit that something waits for.
const QUICK_RETRY: Duration = Duration::from_millis(50);
/// A commit that takes this long may have been sent again on a new connection. The broker can store the
/// abandoned copy after a newer commit, so for a while what it has acknowledged may not be what it holds.
const STALL: Duration = Duration::from_secs(1);
const DOUBT: Duration = Duration::from_secs(10);
/// Such copies are stored as the stall ends. A hand-over gives them this long, and then commits again.
const SETTLE: Duration = Duration::from_secs(1);

/// The longest time between two commits. They renew the lease, and keep idle offsets from expiring.
pub(crate) fn max_commit_interval(session_timeout: Duration) -> Duration {
    LONGEST_SILENCE.min(session_timeout / 3)
}

pub(super) struct Commits {
    in_flight: Option<(Moment, Vec<(Epoch, Commit)>)>,
    due: Moment,
    /// When the member was last known to be one.
    confirmed: Moment,
    /// When the latest commit that stalled came to its end.
    stalled: Option<Moment>,
    lapse_reported: bool,
    last_failed: bool,
    metadata_limit: usize,
}

impl Commits {
    pub fn new() -> Self {
        Self {
            in_flight: None,
            due: Moment::default(),
            confirmed: Moment::default(),
            stalled: None,
            lapse_reported: false,
            last_failed: false,
            metadata_limit: METADATA_LIMIT,
        }
    }
}

impl Engine {
    /// Without a recent sign of membership another member may have the partitions, so nothing starts.
    #[inline]
    pub(super) fn holds_lease(&self) -> bool {
        self.out.now - self.commits.confirmed <= self.config.membership.session_timeout
    }

    pub(super) fn confirm_membership(&mut self, at: Moment) {
        self.commits.confirmed = self.commits.confirmed.max(at);
        if self.holds_lease() && std::mem::take(&mut self.commits.lapse_reported) {
            self.out.log(
                Level::Info,
                "lease_renewed",
                About::Pool,
                "the group answers again; records start again",
            );
        }
    }

    pub(super) fn commit_soon(&mut self) {
        self.commits.due = self.out.now;
        self.out.wake();
    }

    /// Holds an assignment until a commit has replaced the checkpoint that it has dropped. A next owner
    /// that believed it would skip what follows a repeated record, and leave a key's older write last.
    pub(super) fn void_checkpoint(&mut self, slot: Slot) {
        let next = self.counts.commits + u64::from(self.commits.in_flight.is_some());
        let assignment = &mut self.assignments[slot];
        (assignment.voided, assignment.acknowledged) = (Some(next), None);
        self.reconsider(slot);
        self.commit_soon();
    }

    /// Starts a hand-over's commit, which has no later one to put it right.
    pub(super) fn commit_last(&mut self, slots: &[Slot]) {
        if self.doubts_commits() {
            for &slot in slots {
                self.assignments[slot].acknowledged = None;
            }
        }
        self.commit_soon();
    }

    fn doubts_commits(&self) -> bool {
        let stalled = self.commits.stalled;
        stalled.is_some_and(|stalled| self.commits.confirmed < stalled + DOUBT)
    }

    /// When a hand-over should commit once more, if its commit, begun at `since`, came too soon after a
    /// stall. What has confirmed the member since then need not have covered the hand-over's partitions.
    pub(super) fn commits_settle_at(&self, since: Moment) -> Option<Moment> {
        let committed = since.min(self.commits.confirmed);
        Some(self.commits.stalled? + SETTLE).filter(|&settled| committed < settled)
    }

    /// The commit that an assignment should have, once its start is known.
    fn wanted(&mut self, slot: Slot) -> Option<Commit> {
        let limit = self
            .commits
            .metadata_limit
            .min(STAMP_LEN.max(COMMIT_LIMIT / self.owned.len().max(1)));
        let assignment =
            Some(&mut self.assignments[slot]).filter(|assignment| assignment.located)?;
        let (partition, tracker) = (assignment.partition().clone(), &assignment.tracker);
        let position = tracker.highmark(&self.entries);
        let incarnation = assignment.source.incarnation();
        let encoded = checkpoint::encode(
            &partition,
            incarnation,
            position.offset,
            tracker.leader_epoch(),
            tracker.finished(&self.entries),
            limit,
        );
        assignment.crowded = encoded.trimmed || encoded.text.len() > limit / 4 * 3;
        assignment.checkpoint_pressure = assignment.crowded.then_some(CheckpointPressure {
            is_trimmed: encoded.trimmed,
            limit,
        });
        self.has_checkpoint_pressure |= assignment.crowded;
        Some(Commit {
            partition,
            incarnation,
            position,
            metadata: encoded.text,
        })
    }

    fn is_acknowledged(&self, slot: Slot, wanted: &Commit) -> bool {
        let same = |known: &Commit| {
            known.position.offset == wanted.position.offset && known.metadata == wanted.metadata
        };
        self.assignments[slot]
            .acknowledged
            .as_ref()
            .is_some_and(same)
    }

    /// Whether the broker has all that these assignments have finished, and no commit could undo that.
    pub(super) fn are_committed(&mut self, slots: &[Slot]) -> bool {
        let in_flight = self
            .commits
            .in_flight
            .iter()
            .flat_map(|(_, commits)| commits);
        !in_flight.into_iter().any(|(epoch, _)| {
            self.slot_of(*epoch)
                .is_some_and(|slot| slots.contains(&slot))
        }) && slots.iter().all(|&slot| {
            self.wanted(slot)
                .is_none_or(|wanted| self.is_acknowledged(slot, &wanted))
        })
    }

    pub(super) fn advance_commits(&mut self) {
        let (now, session) = (self.out.now, self.config.membership.session_timeout);
        if self.owned.is_empty() {
            return;
        }
        if !self.holds_lease() && !std::mem::replace(&mut self.commits.lapse_reported, true) {
            let text = format_args!(
                "no commit has been acknowledged for {session:?}, so this member may have been replaced; no record starts until one is"
            );
            self.out
                .log(Level::Error, "lease_lapsed", About::Pool, text);
        }
        if self.commits.in_flight.is_some() || !self.out.has_come(self.commits.due) {
            return;
        }
        let silence = max_commit_interval(session);
        let renew = now >= self.commits.confirmed + silence
            || (self.doubts_commits() && !self.awaits_commit());
        let mut commits = Vec::new();
        for slot in self.owned_slots() {
            let wanted = self
                .wanted(slot)
                .filter(|wanted| renew || !self.is_acknowledged(slot, wanted));
            commits.extend(wanted.map(|wanted| (self.assignments[slot].source.epoch, wanted)));
        }
        self.commits.due = now + self.config.commit_interval.min(silence);
        if commits.is_empty() && self.calls.is_empty() {
            // Nothing can finish until a call begins, so only the renewal needs a timer.
            self.dozing = true;
            self.out
                .wake_at(self.commits.due.max(self.commits.confirmed + silence));
        } else {
            self.out.wake_at(self.commits.due);
        }
        if !commits.is_empty() {
            self.out.command(Command::Commit(
                commits.iter().map(|(_, commit)| commit.clone()).collect(),
            ));
            self.commits.in_flight = Some((now, commits));
        }
    }

    pub(super) fn on_committed(&mut self, results: Vec<Result<(), CommitError>>) {
        let Some((sent, commits)) = self.commits.in_flight.take() else {
            return;
        };
        if self.out.now - sent >= STALL {
            self.commits.stalled = Some(self.out.now);
        }
        let mut failure = None;
        for ((epoch, commit), result) in commits.into_iter().zip(results) {
            let Some(slot) = self.slot_of(epoch) else {
                continue;
            };
            // A commit that failed may still have been stored, so what the broker has is unknown.
            self.assignments[slot].acknowledged = None;
            match result {
                Ok(()) => {
                    let assignment = &mut self.assignments[slot];
                    let voided = assignment
                        .voided
                        .take_if(|next| *next <= self.counts.commits);
                    assignment.committed = Some(commit.position.offset);
                    assignment.acknowledged = assignment.voided.is_none().then_some(commit);
                    if voided.is_some() {
                        self.reconsider(slot);
                    }
                    self.confirm_membership(sent);
                }
                Err(CommitError::TooLarge) if !commit.metadata.is_empty() => {
                    let refused = commit.metadata.len();
                    let limit = match refused {
                        ..=STAMP_LEN => 0,
                        _ => STAMP_LEN.max(refused / 2),
                    };
                    self.commits.metadata_limit = self.commits.metadata_limit.min(limit);
                    let text = format_args!(
                        "the broker refused a checkpoint of {refused} bytes; trimming it, which can repeat work"
                    );
                    self.out.log(
                        Level::Warn,
                        "checkpoint_too_large",
                        About::Partition(&commit.partition),
                        text,
                    );
                    self.commit_soon();
                }
                Err(CommitError::TooLarge) => {
                    failure = Some((commit.partition, "the commit is too large".to_owned()))
                }
                Err(CommitError::Retry(reason)) => failure = Some((commit.partition, reason)),
                Err(CommitError::Refused(reason)) => {
                    self.assignments[slot].refused_at = Some(sent);
                    failure = Some((commit.partition, reason));
                }
            }
        }
        self.counts.commit_failures += u64::from(failure.is_some());
        // Most rebalances refuse one commit, which is no news.
        let again = std::mem::replace(&mut self.commits.last_failed, failure.is_some());
        if let Some((partition, reason)) = failure.as_ref().filter(|_| again) {
            self.out.log(
                Level::Warn,
                "commit_failed",
                About::Partition(partition),
                format_args!("commits fail: {reason}; trying again"),
            );
        }
        self.counts.commits += 1;
        if self.awaits_commit() {
            self.commits.due = self.commits.due.min(
                self.out.now
                    + if failure.is_some() {
                        QUICK_RETRY
                    } else {
                        Duration::ZERO
                    },
            );
        }
    }
}
