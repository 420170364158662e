//! The poll loop. It runs no handler, codec or hook, never waits for a broker, and sleeps when idle.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::log;
use super::shared::Shared;
use crate::client::fetcher::{CursorId, FetchEvent, Fetcher};
use crate::client::{Client, Event};
use crate::engine::Engine;
use crate::engine::output::{Actions, Hook};
use crate::vocabulary::error::Error;
use crate::vocabulary::status::Report;

/// The longest that a real client goes unpolled.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// Fields drop in order: the run hears of a panic before the client's drop can block.
pub(super) struct Driver {
    pub result: Option<oneshot::Sender<Result<Report, Error>>>,
    pub hooks: Option<UnboundedSender<Hook>>,
    pub fetcher: Box<dyn Fetcher>,
    pub client: Box<dyn Client>,
    /// Dropped once the client has been.
    pub _alive: oneshot::Sender<()>,
    pub shared: Arc<Shared>,
    pub group: Arc<str>,
    pub events: Vec<Event>,
    pub fetch_events: Vec<(CursorId, FetchEvent)>,
    pub actions: Actions,
}

impl Driver {
    pub fn run_on_thread(mut self) {
        struct Unpark(Thread);

        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }

        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        while let Some(sleep) = self.step() {
            if !self.shared.driver.take(&waker) && !sleep.is_zero() {
                thread::park_timeout(sleep.min(LONGEST_SLEEP));
                self.shared.driver.take(&waker);
            }
        }
    }

    pub async fn run_as_task(mut self) {
        while let Some(sleep) = self.step() {
            if !sleep.is_zero() {
                let _ = tokio::time::timeout(sleep, self.shared.driver.raised()).await;
            }
            tokio::task::yield_now().await;
        }
    }

    /// Gives how long nothing is due, or `None` when the run has ended.
    fn step(&mut self) -> Option<Duration> {
        let more = self.client.poll(&mut self.events);
        self.fetcher.poll(&mut self.fetch_events);
        let (alarm, result) = self.shared.with(|engine| {
            self.events.drain(..).for_each(|event| engine.handle(event));
            for (cursor, event) in self.fetch_events.drain(..) {
                engine.handle_fetch_event(cursor, event);
            }
            (engine.advance(&mut self.actions), engine.result())
        });
        let again =
            more || !self.actions.commands.is_empty() || !self.actions.fetch_commands.is_empty();
        self.actions
            .commands
            .drain(..)
            .for_each(|command| self.client.execute(command));
        self.actions
            .draining
            .drain(..)
            .for_each(|source| source.draining.cancel());
        self.actions
            .notices
            .drain(..)
            .for_each(|notice| log::write(&self.group, &notice));
        for hook in self.actions.hooks.drain(..) {
            if self
                .hooks
                .as_ref()
                .is_none_or(|hooks| hooks.send(hook).is_err())
            {
                self.shared.with(Engine::hook_done);
            }
        }
        for command in self.actions.fetch_commands.drain(..) {
            command.execute(&mut *self.fetcher);
        }
        if let Some(result) = result {
            // Nobody listens if the run's future was dropped.
            let _ = self.result.take()?.send(result);
            return None;
        }
        Some(if again {
            Duration::ZERO
        } else {
            self.shared.time_until(alarm)
        })
    }
}
