//! The seam's traits, over the world. A pool that breaks the seam's rules panics here.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};

use tokio::time::{Sleep, sleep_until};

use super::Shared;
use super::admin::SimulatedAdmin;
use super::letters::LetterTopic;
use super::node::{Link, Node};
use crate::client::admin::Admin;
use crate::client::fetcher::{CursorId, FetchEvent, Fetcher};
use crate::client::{Attempt, AttemptStep, Client, Command, Connector, Event, Membership};
use crate::settings::budget::{Budget, Load};
use crate::settings::subscription::Subscription;
use crate::testing::journal::{Fact, MemberId, Outcome};
use crate::vocabulary::partition::{Position, Source};
use crate::{DeadLetterSink, Error, Protocol, Start, TooLarge};

/// One pool's way into the world.
pub(in crate::testing) struct Access {
    world: Shared,
    member: MemberId,
    membership: Arc<Membership>,
}

impl Access {
    pub fn new(
        world: &Shared,
        membership: Membership,
        protocol: Protocol,
        start: Start,
        budget: Budget,
    ) -> Self {
        let membership = Arc::new(membership);
        let nodes = &mut world.lock().nodes;
        nodes.push(Node::new(membership.clone(), protocol, start, budget));
        Self {
            world: world.clone(),
            member: nodes.len() - 1,
            membership,
        }
    }
}

impl Connector for Access {
    fn membership(&self) -> &Membership {
        &self.membership
    }

    fn connect(
        &self,
        subscription: Arc<Subscription>,
        waker: Waker,
    ) -> Result<Box<dyn Client>, Error> {
        let link = Link {
            subscription,
            waker: waker.clone(),
        };
        self.world.lock().connect(self.member, link);
        Ok(Box::new(Connection {
            world: self.world.clone(),
            member: self.member,
            waker,
            alarm: None,
        }))
    }

    fn fetcher(&self, _: Waker) -> Result<Box<dyn Fetcher>, Error> {
        Ok(Box::new(SimulatedFetcher {
            world: self.world.clone(),
            member: self.member,
        }))
    }

    fn dead_letter_topic(
        &self,
        topic: &str,
        too_large: TooLarge,
    ) -> Result<Arc<dyn DeadLetterSink>, Error> {
        Ok(Arc::new(LetterTopic {
            world: self.world.clone(),
            member: self.member,
            topic: topic.into(),
            too_large,
        }))
    }

    fn admin(&self) -> Result<Box<dyn Admin>, Error> {
        Ok(Box::new(SimulatedAdmin {
            world: self.world.clone(),
            group: self.membership.group.clone(),
        }))
    }

    fn is_simulated(&self) -> bool {
        true
    }

    #[cfg(feature = "metrics")]
    fn unix_time(&self) -> std::time::Duration {
        let world = self.world.lock();
        std::time::Duration::from_millis(super::FIRST_TIMESTAMP as u64) + (world.now - world.born)
    }

    fn observer(&self) -> Option<Arc<dyn Fn(Attempt) + Send + Sync>> {
        let (world, member) = (self.world.clone(), self.member);
        Some(Arc::new(move |attempt| {
            let mut world = world.lock();
            if !world.nodes[member].has_crashed() {
                world.note(member, fact_of(attempt));
            }
        }))
    }
}

fn fact_of(attempt: Attempt) -> Fact {
    let outcome = match attempt.step {
        AttemptStep::Started => return Fact::Started(attempt.record, attempt.attempt),
        AttemptStep::Succeeded => Outcome::Succeeded,
        AttemptStep::Cancelled => Outcome::Cancelled,
        AttemptStep::Failed(failure) => Outcome::Failed {
            class: failure.class,
            error: failure.text.to_string(),
        },
    };
    Fact::Ended(attempt.record, outcome)
}

/// It wakes the pool for all that comes due, so it needs no poll in between.
struct Connection {
    world: Shared,
    member: MemberId,
    waker: Waker,
    alarm: Option<Pin<Box<Sleep>>>,
}

impl Client for Connection {
    fn poll(&mut self, events: &mut Vec<Event>) -> bool {
        let mut world = self.world.lock();
        world.poll(self.member, events);
        let next = world.next_poll(self.member);
        drop(world);
        if next != self.alarm.as_ref().map(|alarm| alarm.deadline()) {
            self.alarm = next.map(|next| Box::pin(sleep_until(next)));
        }
        let mut context = Context::from_waker(&self.waker);
        let alarm = self.alarm.as_mut();
        alarm.is_some_and(|alarm| alarm.as_mut().poll(&mut context).is_ready())
    }

    fn execute(&mut self, command: Command) {
        self.world.lock().execute(self.member, command);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.world.lock().disconnect(self.member);
    }
}

/// Its member's [`Connection`] wakes the pool for it.
struct SimulatedFetcher {
    world: Shared,
    member: MemberId,
}

impl Fetcher for SimulatedFetcher {
    fn open(
        &mut self,
        cursor: CursorId,
        source: Arc<Source>,
        position: Position,
        allowance: usize,
    ) {
        let mut world = self.world.lock();
        world.open_cursor(self.member, cursor, source, position, allowance);
    }

    fn close(&mut self, cursor: CursorId) {
        let world = &mut *self.world.lock();
        world.counters.stops += usize::from(world.nodes[self.member].cursors.close(cursor));
    }

    fn read(&mut self, cursor: CursorId, limit: Load) {
        let world = &mut *self.world.lock();
        world.counters.read_records += world.nodes[self.member].cursors.read(cursor, limit);
    }

    fn poll(&mut self, events: &mut Vec<(CursorId, FetchEvent)>) {
        self.world.lock().poll_cursors(self.member, events);
    }
}
