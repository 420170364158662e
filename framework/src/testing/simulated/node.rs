//! One pool's client, as part of the world: its life, its commands and what it has yet to hear.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use tokio::time::Instant;

use super::World;
use super::fetcher::Cursors;
use crate::client::fetcher::{CursorId, FetchEvent};
use crate::client::{Command, Event, Membership};
use crate::settings::budget::Budget;
use crate::settings::subscription::Subscription;
use crate::testing::journal::{Fact, MemberId};
use crate::vocabulary::partition::{Position, Source};
use crate::{Error, Protocol, Start};

pub(in crate::testing) struct Node {
    pub membership: Arc<Membership>,
    pub protocol: Protocol,
    start: Start,
    budget: Budget,
    /// The world's creations when it connected. A later log is read from its start.
    creations: u32,
    life: Life,
    link: Option<Link>,
    pub cut: bool,
    pub panics: bool,
    pub cursors: Cursors,
    pub committing: bool,
    /// Revocations that an eviction overtook. Each still gets a release, which does nothing.
    pub void_revocations: usize,
    locating: Vec<(Instant, Arc<Source>)>,
    /// From the coordinator, so not heard while the link is cut.
    news: VecDeque<Event>,
    answers: Vec<Event>,
}

pub(super) struct Link {
    pub subscription: Arc<Subscription>,
    pub waker: Waker,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Running,
    /// After a fatal error.
    Failed,
    Closed,
    Crashed,
}

impl Node {
    pub fn new(
        membership: Arc<Membership>,
        protocol: Protocol,
        start: Start,
        budget: Budget,
    ) -> Self {
        Self {
            membership,
            protocol,
            start,
            budget,
            creations: 0,
            life: Life::Running,
            link: None,
            cut: false,
            panics: false,
            cursors: Cursors::default(),
            committing: false,
            void_revocations: 0,
            locating: Vec::new(),
            news: VecDeque::new(),
            answers: Vec::new(),
        }
    }

    pub fn is_running(&self) -> bool {
        self.life == Life::Running
    }

    pub fn has_closed(&self) -> bool {
        self.life == Life::Closed
    }

    pub fn has_crashed(&self) -> bool {
        self.life == Life::Crashed
    }

    pub fn has_news(&self) -> bool {
        !self.news.is_empty()
    }

    pub fn wake(&self) {
        if let Some(link) = &self.link {
            link.waker.wake_by_ref();
        }
    }

    pub(super) fn tell(&mut self, event: Event) {
        if self.is_running() {
            self.news.push_back(event);
            self.wake();
        }
    }

    pub(super) fn answer(&mut self, event: Event) {
        self.answers.push(event);
        self.wake();
    }

    pub(super) fn die_of(&mut self, error: Error) {
        if self.is_running() {
            self.end(Life::Failed);
            self.answer(Event::Fatal(error));
        }
    }

    fn end(&mut self, life: Life) {
        self.life = life;
        self.cursors = Cursors::default();
        self.locating.clear();
        self.news.clear();
    }
}

impl World {
    pub(super) fn connect(&mut self, member: MemberId, link: Link) {
        let subscription = link.subscription.clone();
        self.nodes[member].link = Some(link);
        self.nodes[member].creations = self.creations;
        self.counters.clients += 1;
        if self.nodes[member].is_running() && !self.nodes[member].cut {
            self.join(member, subscription);
        }
    }

    pub(super) fn disconnect(&mut self, member: MemberId) {
        self.close(member, false);
        self.nodes[member].link = None;
        self.counters.clients -= 1;
    }

    pub(super) fn poll(&mut self, member: MemberId, events: &mut Vec<Event>) {
        let node = &mut self.nodes[member];
        if node.has_crashed() {
            return;
        }
        assert!(!node.panics, "a simulated panic in the client");
        let first = events.len();
        events.append(&mut node.answers);
        if !node.cut {
            events.extend(node.news.drain(..));
        }
        events[first..].iter().for_each(|it| self.heard(member, it));
        if !self.nodes[member].cut {
            self.rejoin(member);
            self.locate(member, events);
        }
    }

    pub(super) fn execute(&mut self, member: MemberId, command: Command) {
        let node = &mut self.nodes[member];
        let due = self.now + self.latency;
        match command {
            _ if node.has_crashed() => {}
            Command::Commit(commits) => self.send_commit(member, commits),
            Command::Close { for_good } => self.close(member, for_good),
            _ if !node.is_running() => {}
            Command::Locate(sources) => {
                node.locating
                    .extend(sources.into_iter().map(|it| (due, it)));
                node.wake();
            }
            Command::Survey { sources, census } => {
                if let Some(subscription) = node.link.as_ref().map(|link| link.subscription.clone())
                {
                    let survey = self.survey(member, &subscription, &sources, census);
                    self.nodes[member].answer(Event::Surveyed(survey));
                }
            }
            Command::Release if node.void_revocations > 0 => node.void_revocations -= 1,
            Command::Release => {
                assert!(self.release(member), "a release answers nothing");
                // librdkafka ends a cooperative revocation with an assignment, even an empty one.
                let node = &mut self.nodes[member];
                if matches!(
                    node.protocol,
                    Protocol::CooperativeSticky | Protocol::Consumer
                ) {
                    node.tell(Event::Assigned(Vec::new()));
                }
            }
        }
    }

    /// When the member must poll again though nothing has woken it.
    pub(super) fn next_poll(&self, member: MemberId) -> Option<Instant> {
        let node = &self.nodes[member];
        let located = node.locating.iter().map(|(due, _)| *due).min();
        let moments = [
            located.filter(|_| !node.cut),
            node.cursors.get_next_start(self.now),
            self.commits.next_landing(),
            self.next_eviction().map(|(at, _)| at),
        ];
        moments.into_iter().flatten().min()
    }

    pub fn cut(&mut self, member: MemberId, cut: bool) {
        let node = &mut self.nodes[member];
        node.cut = cut;
        if cut {
            self.fall_silent(member);
        } else if node.is_running()
            && let Some(seat) = self.group_of(member).seats.get_mut(&member)
        {
            seat.expires = None;
        }
    }

    pub fn fail(&mut self, member: MemberId, error: Error) {
        self.nodes[member].die_of(error);
        self.remove(member);
    }

    pub fn crash(&mut self, member: MemberId) {
        self.note(member, Fact::Crashed);
        self.nodes[member].end(Life::Crashed);
        self.fall_silent(member);
    }

    fn close(&mut self, member: MemberId, for_good: bool) {
        let node = &mut self.nodes[member];
        if node.has_closed() || node.has_crashed() {
            return;
        }
        node.end(Life::Closed);
        let stays = node.membership.instance_id.is_some() && !for_good;
        let cut = node.cut;
        self.note(member, Fact::Closed);
        while self.release(member) {}
        self.renew_generation(member);
        if stays || cut {
            self.fall_silent(member);
        } else {
            self.remove(member);
        }
        if !cut {
            self.nodes[member].answer(Event::Closed);
        }
    }

    fn fall_silent(&mut self, member: MemberId) {
        let expires = self.now + self.nodes[member].membership.session_timeout;
        if let Some(seat) = self.group_of(member).seats.get_mut(&member) {
            seat.expires.get_or_insert(expires);
        }
        self.wake_all();
    }

    fn heard(&mut self, member: MemberId, event: &Event) {
        let node = &mut self.nodes[member];
        match event {
            Event::Committed(_) => node.committing = false,
            Event::Revoked(partitions) => {
                node.locating
                    .retain(|(_, it)| !partitions.contains(&it.partition));
                self.note(member, Fact::Revoked(partitions.clone()));
            }
            Event::Lost | Event::Fatal(_) => {
                node.locating.clear();
                self.note(member, Fact::Lost);
            }
            _ => {}
        }
    }

    /// An evicted member joins again only once it has heard of its loss, as librdkafka does.
    fn rejoin(&mut self, member: MemberId) {
        let node = &self.nodes[member];
        if node.is_running()
            && self.seat(member).is_none()
            && let Some(link) = &node.link
        {
            self.join(member, link.subscription.clone());
        }
    }

    fn locate(&mut self, member: MemberId, events: &mut Vec<Event>) {
        let now = self.now;
        let node = &mut self.nodes[member];
        let (group, start, known) = (node.membership.group.clone(), node.start, node.creations);
        node.locating.retain(|(_, it)| !it.draining.is_cancelled());
        let due = node.locating.extract_if(.., |(due, _)| *due <= now);
        for (_, source) in due.collect::<Vec<_>>() {
            let partition = &source.partition;
            let log = self.log(partition.topic(), partition.partition());
            let incarnation = log.incarnation();
            let fresh = Position::at(match start {
                Start::Latest if log.creation <= known => log.end,
                _ => log.start,
            });
            let stored = self.stored(&group, partition);
            let position = stored.map_or(fresh, |stored| stored.position);
            events.push(Event::Located {
                epoch: source.epoch,
                incarnation,
                position,
                metadata: stored.map(|stored| stored.metadata.clone()),
            });
            self.note(member, Fact::Located(partition.clone(), position.offset));
        }
    }

    pub(super) fn open_cursor(
        &mut self,
        member: MemberId,
        cursor: CursorId,
        source: Arc<Source>,
        position: Position,
        allowance: usize,
    ) {
        let (node, starts) = (&mut self.nodes[member], self.now + self.latency);
        if node.is_running() {
            node.cursors
                .open(cursor, source, position, allowance, starts);
        }
    }

    pub(super) fn poll_cursors(
        &mut self,
        member: MemberId,
        events: &mut Vec<(CursorId, FetchEvent)>,
    ) {
        let node = &mut self.nodes[member];
        let (topics, buffer) = (&mut self.topics, node.budget.client());
        node.cursors.fill(
            topics,
            buffer,
            self.fetch_size,
            self.now,
            &mut self.counters,
        );
        node.cursors.poll(events);
    }
}
