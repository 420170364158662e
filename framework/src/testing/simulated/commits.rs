//! Commits on their way to the coordinator, and what it does with them.
//!
//! Like a real broker it checks that the sender is a member of the present generation, and never that
//! the sender owns the partition.

use std::time::Duration;

use tokio::time::Instant;

use super::World;
use super::log::Log;
use crate::TopicPartition;
use crate::client::{Commit, CommitError, Event};
use crate::engine::checkpoint::is_for_earlier_topic;
use crate::testing::faults::CommitFault;
use crate::testing::journal::{Fact, MemberId};
use crate::vocabulary::partition::Position;

/// How long a commit over a cut link takes to fail.
const TIMEOUT: Duration = Duration::from_secs(2);

pub(in crate::testing) struct Commits {
    flying: Vec<Request>,
    abandoned: Vec<Abandoned>,
    pub held: bool,
    /// How long the next commit stalls, and for how long after that its copies are stored.
    pub stall: Option<(Duration, Duration)>,
    pub failing: Option<(usize, CommitFault)>,
    pub metadata_limit: usize,
    pub retention: Duration,
}

impl Default for Commits {
    fn default() -> Self {
        Self {
            flying: Vec::new(),
            abandoned: Vec::new(),
            held: false,
            stall: None,
            failing: None,
            metadata_limit: 4_096,
            retention: Duration::MAX,
        }
    }
}

impl Commits {
    pub fn next_landing(&self) -> Option<Instant> {
        let landings = self.flying.iter().map(|request| request.lands);
        let copies = self.abandoned.iter().map(|copies| copies.until);
        landings.chain(copies).min().filter(|_| !self.held)
    }

    fn next_fault(&mut self) -> Option<CommitFault> {
        let (times, fault) = self.failing?;
        self.failing = (times > 1).then_some((times - 1, fault));
        Some(fault)
    }
}

struct Request {
    member: MemberId,
    /// As it was when the request was sent.
    generation: Option<u64>,
    cut: bool,
    sent: Instant,
    lands: Instant,
    commits: Vec<Commit>,
    /// Set if it stalls.
    echo: Option<Duration>,
}

/// Copies of a stalled request, which the client sent on connections that it has given up.
struct Abandoned {
    request: Request,
    answered: Instant,
    until: Instant,
}

pub(in crate::testing) struct Stored {
    pub position: Position,
    pub metadata: Vec<u8>,
    at: Instant,
}

impl Stored {
    pub fn new(position: Position, metadata: Vec<u8>) -> Self {
        Self {
            position,
            metadata,
            at: Instant::now(),
        }
    }
}

impl World {
    pub fn stored(&self, group: &str, partition: &TopicPartition) -> Option<&Stored> {
        let stored = self.groups.get(group)?.offsets.get(partition)?;
        (self.now - stored.at < self.commits.retention).then_some(stored)
    }

    /// The group's commit for a log, unless it was made for an earlier topic of that name.
    pub(super) fn position_in(&self, group: &str, log: &Log) -> Option<Position> {
        let (partition, now) = (log.partition(), log.incarnation());
        let Stored {
            position, metadata, ..
        } = self.stored(group, partition)?;
        (!is_for_earlier_topic(partition, now, position.offset, metadata)).then_some(*position)
    }

    pub(super) fn send_commit(&mut self, member: MemberId, commits: Vec<Commit>) {
        let node = &mut self.nodes[member];
        let overlaps = std::mem::replace(&mut node.committing, true);
        assert!(!overlaps, "a commit is in flight already");
        let mut metadata = commits.iter().flat_map(|commit| commit.metadata.bytes());
        assert!(
            metadata.all(|byte| matches!(byte, b' '..=b'~')),
            "commit metadata is not printable ASCII"
        );
        let cut = node.cut;
        self.counters.commits += 1;
        let (stall, echo) = self.commits.stall.take().unzip();
        let delay = stall.unwrap_or(self.latency);
        self.commits.flying.push(Request {
            member,
            generation: self.generation(member),
            cut,
            sent: self.now,
            lands: self.now + if cut { TIMEOUT } else { delay },
            commits,
            echo,
        });
        self.nodes[member].wake();
    }

    pub(super) fn land_commits(&mut self) {
        if self.commits.held {
            return;
        }
        let now = self.now;
        self.land_copies(|copies| copies.until <= now);
        let due = self.commits.flying.extract_if(.., |it| it.lands <= now);
        for request in due.collect::<Vec<_>>() {
            let fault = self.commits.next_fault();
            let mut results = Vec::new();
            for commit in &request.commits {
                let result = self.land(&request, commit, fault, None);
                if result.is_err() {
                    self.note(request.member, Fact::CommitFailed(commit.partition.clone()));
                }
                results.push(result);
            }
            self.nodes[request.member].answer(Event::Committed(results));
            self.land_copies(|copies| copies.request.member == request.member);
            let abandoned = request.echo.map(|echo| Abandoned {
                request,
                answered: now,
                until: now + echo,
            });
            self.commits.abandoned.extend(abandoned);
        }
    }

    /// Stores one more copy of each of the chosen requests. Nobody hears how that went.
    fn land_copies(&mut self, chosen: impl Fn(&Abandoned) -> bool) {
        let mut abandoned = std::mem::take(&mut self.commits.abandoned);
        abandoned.retain(|copies| !self.nodes[copies.request.member].has_closed());
        for copies in abandoned.iter().filter(|copies| chosen(copies)) {
            for commit in &copies.request.commits {
                let _ = self.land(
                    &copies.request,
                    commit,
                    None,
                    Some(self.now - copies.answered),
                );
            }
        }
        abandoned.retain(|copies| copies.until > self.now);
        self.commits.abandoned = abandoned;
    }

    fn land(
        &mut self,
        request: &Request,
        commit: &Commit,
        fault: Option<CommitFault>,
        late_by: Option<Duration>,
    ) -> Result<(), CommitError> {
        let retry = |why: &str| Err(CommitError::Retry(why.into()));
        let refused = |why: &str| Err(CommitError::Refused(why.into()));
        let generation = self.generation(request.member);
        match fault {
            _ if request.cut => return retry("the coordinator cannot be reached"),
            _ if generation.is_none() => return refused("unknown member"),
            _ if generation != request.generation => return retry("illegal generation"),
            Some(CommitFault::Retry) => return retry("rebalance in progress"),
            Some(CommitFault::Refused) => return refused("group authorization failed"),
            Some(CommitFault::AnswerLost) | None => {}
        }
        let topic = self.topics.get(commit.partition.topic());
        if topic.is_none_or(|topic| topic.logs.len() <= commit.partition.partition() as usize) {
            return refused("unknown topic");
        }
        if commit.metadata.len() > self.commits.metadata_limit {
            return Err(CommitError::TooLarge);
        }
        let Commit {
            partition,
            position,
            metadata,
            ..
        } = commit.clone();
        let stored = Stored::new(position, metadata.into());
        let offsets = &mut self.group_of(request.member).offsets;
        offsets.insert(partition.clone(), stored);
        let log = self.log(partition.topic(), partition.partition());
        let fact = Fact::Committed {
            offset: position.offset,
            resume: log.diversion(position).unwrap_or(position.offset),
            partition,
            sent: request.sent - self.born,
            late_by,
        };
        self.note(request.member, fact);
        fault.map_or(Ok(()), |_| retry("the request timed out"))
    }
}
