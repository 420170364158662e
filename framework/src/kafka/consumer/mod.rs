//! The real [`Client`].
//!
//! A librdkafka consumer is the group's *member*. It joins, sends heartbeats and leaves, and fetches nothing,
//! since librdkafka stops every partition of a subscribed consumer at each rebalance. Commits and the
//! *admin task*'s requests go through the native [`Cluster`], on connections that no join or long fetch blocks.

mod admin_task;
mod member;
mod refusal;
mod survey;
mod topics;

use std::sync::Arc;
use std::task::Waker;

use self::admin_task::{AdminTask, Request, Response};
use self::member::Member;
use super::config::Config;
use super::ffi::Fault;
use super::protocol::cluster::{Cluster, Coordinator};
use crate::client::{Client, Command, Event};
use crate::settings::subscription::Subscription;
use crate::vocabulary::error::Error;

/// What the member and the admin task have in common.
struct Context {
    config: Arc<Config>,
    cluster: Cluster,
    coordinator: Arc<Coordinator>,
    waker: Waker,
}

pub(super) struct Consumer {
    admin_task: AdminTask,
    // Last, since without a broker it takes the longest to drop.
    member: Member,
    waker: Waker,
}

impl Consumer {
    pub fn connect(
        config: Arc<Config>,
        cluster: Cluster,
        subscription: Arc<Subscription>,
        waker: Waker,
    ) -> Result<Self, Error> {
        let context = Context {
            coordinator: Arc::new(Coordinator::new(&config.membership.group)),
            config,
            cluster,
            waker: waker.clone(),
        };
        let admin_task = AdminTask::start(&context, subscription.clone());
        let mut member = Member::new(context)?;
        // With patterns it waits for the whole list, which saves the group a rebalance.
        if !subscription.has_patterns() {
            member.subscribe(subscription.names().map(Into::into).collect())?;
        }
        Ok(Self {
            admin_task,
            member,
            waker,
        })
    }

    fn poll_admin_task(&mut self, events: &mut Vec<Event>) -> Result<(), Error> {
        while let Some(response) = self.admin_task.poll_response()? {
            match response {
                Response::Topics(topics) => self.member.subscribe(topics)?,
                Response::Event(event) => events.push(event),
                Response::Coordinator { is_reachable } => {
                    self.member.handle_coordinator_probe(is_reachable)?;
                }
                Response::Membership { is_listed } => {
                    self.member.handle_membership_probe(is_listed, events);
                }
            }
        }
        if let Some(request) = self.member.poll_probe() {
            self.admin_task.send(request);
        }
        Ok(())
    }
}

impl Client for Consumer {
    fn poll(&mut self, events: &mut Vec<Event>) -> bool {
        let has_more = self.member.poll(events);
        if self.member.is_active()
            && let Err(error) = self.poll_admin_task(events)
        {
            self.member.fail(error, events);
        }
        has_more
    }

    fn execute(&mut self, command: Command) {
        match command {
            Command::Locate(sources) => self.admin_task.send(Request::Locate(sources)),
            Command::Commit(commits) => self.member.commit(commits),
            Command::Survey { sources, census } => self.admin_task.send(Request::Survey {
                sources,
                counts_members: census,
            }),
            Command::Release => self.member.release(),
            Command::Close { for_good } => {
                self.member.close(for_good);
                self.waker.wake_by_ref();
            }
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Client(fault.text)
    }
}

/// Drops a client that has been replaced. That waits for its threads, which the poll loop must not.
fn discard(client: impl Send + 'static) {
    let thread = std::thread::Builder::new().name("highmark-discard".into());
    // If no thread can be had, the client is dropped here after all.
    let _ = thread.spawn(move || drop(client));
}
