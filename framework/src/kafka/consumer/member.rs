//! The client that is the group's member: it joins, answers rebalances, commits and leaves.
//!
//! It answers an assignment at once, and a revocation when it is released. No commit goes out for a
//! partition that the member may have lost: the broker checks the generation, but not who owns what.

mod commit;
mod doubts;
mod leave;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode;

use self::commit::PendingCommit;
use self::doubts::Doubts;
use self::leave::Leave;
use super::{Context, refusal};
use crate::client::{Commit, CommitError, Event};
use crate::kafka::denial::SaslRetry;
use crate::kafka::ffi::{Fault, Handle, JoinMonitor, Notice, Queue};
use crate::kafka::properties::Protocol;
use crate::kafka::protocol::cluster::MemberIdentity;
use crate::logging::{debug, warn};
use crate::vocabulary::error::Error;
use crate::vocabulary::partition::TopicPartition;

/// librdkafka's main thread sends a heartbeat only when it is awake, and idles for a second at a time.
/// So it is woken four times in each interval, and at least this often.
const NUDGE: Duration = Duration::from_millis(50);
/// librdkafka joins at most once a second, so the second round of a cooperative rebalance cannot end
/// sooner than that after the first. Revoked partitions run on meanwhile, instead of having no owner.
const SECOND_ROUND: Duration = Duration::from_millis(850);
/// The pause before a new client takes a dead one's place.
const REJOIN_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Active,
    /// The client is dead, and a new one takes its place at this time.
    Renewing(Instant),
    Failed,
    Leaving(Leave),
    Closing,
    Closed,
}

pub(super) struct Member {
    context: Context,
    queue: Queue,
    join_monitor: Arc<JoinMonitor>,
    phase: Phase,
    topics: Vec<Arc<str>>,
    /// The partitions that may be committed.
    owned: HashSet<TopicPartition>,
    /// For each release to come, the partitions that it lets go, unless it has been answered.
    revoking: VecDeque<Option<Vec<TopicPartition>>>,
    /// A revoke that the engine has not been told of, and when it will be.
    unannounced: Option<(Instant, Vec<TopicPartition>)>,
    /// librdkafka calls the whole assignment lost while it revokes the partitions of a deleted topic.
    losing_some: bool,
    pending_commit: Option<PendingCommit>,
    has_joined: bool,
    started: Instant,
    nudge: Duration,
    nudged: Instant,
    doubts: Doubts,
    sasl_retry: SaslRetry,
}

impl Member {
    pub fn new(context: Context) -> Result<Self, Fault> {
        let now = Instant::now();
        let (queue, join_monitor) = Self::open(&context)?;
        Ok(Self {
            queue,
            join_monitor,
            nudge: (context.config.heartbeat()).map_or(NUDGE, |it| NUDGE.min(it / 4)),
            context,
            phase: Phase::Active,
            topics: Vec::new(),
            owned: HashSet::new(),
            revoking: VecDeque::new(),
            unannounced: None,
            losing_some: false,
            pending_commit: None,
            has_joined: false,
            started: now,
            nudged: now,
            doubts: Doubts::new(),
            sasl_retry: SaslRetry::default(),
        })
    }

    fn open(context: &Context) -> Result<(Queue, Arc<JoinMonitor>), Fault> {
        let (config, monitor) = (&context.config, Arc::new(JoinMonitor::default()));
        let handle = Handle::with_join_monitor(&config.member(), &config.tokens, monitor.clone())?;
        Ok((Queue::events(&handle).waking(&context.waker), monitor))
    }

    fn handle(&self) -> &Handle {
        self.queue.handle()
    }

    pub fn is_active(&self) -> bool {
        matches!(self.phase, Phase::Active | Phase::Renewing(_))
    }

    /// An empty list changes nothing: the member stays in the group.
    pub fn subscribe(&mut self, mut topics: Vec<Arc<str>>) -> Result<(), Fault> {
        // librdkafka would wait for ever for the metadata of such a topic, and never join.
        topics.retain(|topic| !self.context.cluster.is_blacklisted(topic));
        topics.sort();
        if topics.is_empty() || topics == self.topics {
            return Ok(());
        }
        self.topics = topics;
        match self.handle().subscribe(&self.topics) {
            // The next poll reports it.
            Err(fault) if fault.code == RDKafkaErrorCode::Fatal => Ok(()),
            result => result,
        }
    }

    /// Returns whether there is more to serve.
    pub fn poll(&mut self, events: &mut Vec<Event>) -> bool {
        while let Some(notice) = self.queue.next(Duration::ZERO) {
            self.serve(notice, events);
        }
        self.poll_commit(events);
        let now = Instant::now();
        if self
            .unannounced
            .as_ref()
            .is_some_and(|(due, _)| now >= *due)
        {
            self.announce(events);
        }
        match self.phase {
            Phase::Active if now - self.nudged >= self.nudge => {
                self.nudged = now;
                self.has_joined |= self.handle().get_group_metadata().has_joined();
            }
            Phase::Renewing(at) if now >= at => {
                if let Err(fault) = self.renew() {
                    self.fail(fault.into(), events);
                }
            }
            Phase::Leaving(leave) => self.advance_leave(leave),
            _ => {}
        }
        if self.phase == Phase::Closing && self.is_done() {
            self.phase = Phase::Closed;
            self.abandon_commit(events);
            events.push(Event::Closed);
        }
        !self.queue.is_empty()
    }

    fn serve(&mut self, notice: Notice, events: &mut Vec<Event>) {
        match notice {
            Notice::Assign(_) if self.phase != Phase::Active => self.answer(true),
            Notice::Revoke(_) if self.phase != Phase::Active => {
                self.owned.clear();
                self.answer(false);
            }
            Notice::Assign(partitions) => {
                self.has_joined = true;
                self.doubts = Doubts::new();
                self.context.cluster.get_log().connection_works();
                self.owned.extend(partitions.iter().cloned());
                self.answer(true);
                events.push(Event::Assigned(partitions));
            }
            Notice::Revoke(partitions) => self.revoke(partitions, events),
            Notice::Fault(fault) if self.phase == Phase::Active => self.faulted(fault, events),
            Notice::Fault(fault) => debug!("{fault}"),
            Notice::Log { .. } => self.context.cluster.get_log().notice(&notice),
        }
    }

    fn answer(&self, assigning: bool) {
        if let Err(fault) = self.handle().answer_rebalance(assigning) {
            warn!("could not answer a rebalance: {fault}");
        }
    }

    fn revoke(&mut self, partitions: Vec<TopicPartition>, events: &mut Vec<Event>) {
        self.announce(events);
        if self.handle().assignment_is_lost() {
            for partition in &partitions {
                self.owned.remove(partition);
            }
            if self.owned.is_empty() {
                self.lose(events);
                return self.answer(false);
            }
            self.losing_some = true;
        }
        self.revoking.push_back(Some(partitions.clone()));
        let config = &self.context.config;
        let delay = match config.protocol {
            // A hand-over may take 97% of the poll interval.
            Protocol::CooperativeSticky if !self.losing_some => {
                SECOND_ROUND.min(config.membership.poll_interval / 50)
            }
            _ => Duration::ZERO,
        };
        self.unannounced = Some((Instant::now() + delay, partitions));
    }

    fn announce(&mut self, events: &mut Vec<Event>) {
        let partitions = self.unannounced.take().map(|(_, partitions)| partitions);
        events.extend(partitions.filter(|_| self.is_active()).map(Event::Revoked));
    }

    fn lose(&mut self, events: &mut Vec<Event>) {
        self.announce(events);
        self.owned.clear();
        self.losing_some = false;
        self.revoking.iter_mut().for_each(|owed| *owed = None);
        events.push(Event::Lost);
    }

    pub fn release(&mut self) {
        if let Some(Some(partitions)) = self.revoking.pop_front() {
            for partition in &partitions {
                self.owned.remove(partition);
            }
            self.losing_some = false;
            self.answer(false);
        }
    }

    fn faulted(&mut self, fault: Fault, events: &mut Vec<Event>) {
        let membership = &self.context.config.membership;
        let Some(fatal) = self.handle().fatal_error() else {
            // A member that was in the group keeps trying: its rights or its peers may come back.
            let error = refusal::of_join(&fault, membership)
                .or_else(|| self.sasl_retry.record_fault(&fault, Instant::now()));
            return match error {
                Some(error) if !self.has_joined => self.fail(error, events),
                _ => self.context.cluster.get_log().notice(&Notice::Fault(fault)),
            };
        };
        // The process before this one may have crashed, and its session has yet to end.
        let is_transient = fatal.code == RDKafkaErrorCode::UnreleasedInstanceId
            && self.started.elapsed() < membership.session_timeout + 5 * REJOIN_PAUSE;
        if !is_transient {
            let error = refusal::of_join(&fatal, membership);
            return self.fail(error.unwrap_or(fatal.into()), events);
        }
        if self.context.cluster.get_log().is_due("instance id") {
            let id = membership.instance_id.as_deref().unwrap_or_default();
            warn!(
                "the group still holds the instance id {id:?}; trying again until its session ends"
            );
        }
        self.give_up_client(events);
    }

    fn give_up_client(&mut self, events: &mut Vec<Event>) {
        self.phase = Phase::Renewing(Instant::now() + REJOIN_PAUSE);
        self.abandon_commit(events);
        if !self.owned.is_empty() {
            self.lose(events);
        }
    }

    fn renew(&mut self) -> Result<(), Fault> {
        let (queue, join_monitor) = Self::open(&self.context)?;
        super::discard(std::mem::replace(&mut self.queue, queue));
        self.join_monitor = join_monitor;
        (self.phase, self.doubts) = (Phase::Active, Doubts::new());
        let topics = std::mem::take(&mut self.topics);
        self.subscribe(topics)
    }

    /// Reports that the member cannot go on. It leaves the group when it is closed or dropped.
    pub fn fail(&mut self, error: Error, events: &mut Vec<Event>) {
        if self.is_active() {
            self.phase = Phase::Failed;
            self.owned.clear();
            self.abandon_commit(events);
            events.push(Event::Fatal(error));
        }
    }

    pub fn commit(&mut self, commits: Vec<Commit>) {
        // Read before the lost flag, which librdkafka sets before it can get another generation.
        let metadata = self.handle().get_group_metadata();
        let is_member = self.losing_some || !self.handle().assignment_is_lost();
        let instance_id = self.context.config.membership.instance_id.clone();
        let member_id = metadata.member_id.filter(|_| is_member);
        let identity =
            member_id.and_then(|id| MemberIdentity::new(id, metadata.generation, instance_id));
        let is_owned = |partition: &_| self.owned.contains(partition);
        self.pending_commit = Some(PendingCommit::start(
            &self.context,
            identity,
            commits,
            is_owned,
        ));
    }

    fn poll_commit(&mut self, events: &mut Vec<Event>) {
        let Some(outcome) = (self.pending_commit.as_mut()).and_then(PendingCommit::poll_outcome)
        else {
            return;
        };
        self.pending_commit = None;
        self.doubts.commits_fail = outcome.has_failed;
        events.push(Event::Committed(outcome.results));
        // A member that has since joined again with a new id has only fenced its own earlier commit.
        if outcome.fenced_member_id.is_some()
            && outcome.fenced_member_id == self.handle().get_group_metadata().member_id
        {
            let instance_id = self.context.config.membership.instance_id.clone();
            let instance_id = instance_id.unwrap_or_default();
            self.fail(Error::Fenced { instance_id }, events);
        }
    }

    fn abandon_commit(&mut self, events: &mut Vec<Event>) {
        if let Some(commit) = self.pending_commit.take() {
            let error = CommitError::Refused("the member has left the group".into());
            events.push(Event::Committed(vec![
                Err(error);
                commit.get_partition_count()
            ]));
        }
    }

    pub fn close(&mut self, for_good: bool) {
        if matches!(
            self.phase,
            Phase::Leaving(_) | Phase::Closing | Phase::Closed
        ) {
            return;
        }
        let config = &self.context.config;
        let (protocol, is_static) = (config.protocol, config.membership.instance_id.is_some());
        if is_static && for_good && protocol == Protocol::Consumer {
            warn!(
                "under KIP-848 a static member cannot leave for good; its partitions stay reserved \
                 until its session times out"
            );
        }
        // Under KIP-848 a static member leaves too, which releases its instance id for the next process.
        let should_leave = !is_static || for_good || protocol == Protocol::Consumer;
        let mut leave = Leave::new(protocol);
        // Before the revocations are answered, which would otherwise start another join.
        let can_close = !should_leave || leave.advance(self.handle(), &self.join_monitor);
        while !self.revoking.is_empty() {
            self.release();
        }
        self.phase = Phase::Leaving(leave);
        if can_close {
            self.shut();
        }
    }

    fn advance_leave(&mut self, mut leave: Leave) {
        if leave.advance(self.handle(), &self.join_monitor) {
            self.shut();
        } else {
            self.phase = Phase::Leaving(leave);
        }
    }

    fn shut(&mut self) {
        self.phase = Phase::Closing;
        // It fails after a fatal error, which leaves nothing to close.
        if let Err(fault) = self.queue.close() {
            debug!("{fault}");
        }
    }

    fn is_done(&self) -> bool {
        self.handle().is_closed() || self.handle().fatal_error().is_some()
    }
}

impl Drop for Member {
    /// librdkafka gives up on an absent coordinator after the session timeout, so this ends.
    fn drop(&mut self) {
        self.close(false);
        let mut events = Vec::new();
        while self.phase != Phase::Closed {
            self.poll(&mut events);
            if self.phase != Phase::Closed
                && let Some(notice) = self.queue.next(NUDGE)
            {
                self.serve(notice, &mut events);
            }
        }
    }
}
