//! Feeds dead letters to the handler that failed them, without writing them to their source topic.
//!
//! It is an ordinary pool on the dead-letter topic. Only at its edges, the handler and the sink, does a
//! letter turn back into the record that it was made from.

use std::sync::Arc;

use async_trait::async_trait;

use super::Pool;
use super::builder::Builder;
use crate::engine::job::Item;
use crate::kafka::letters::format::{self, GROUP, TOPIC};
use crate::kafka::letters::selection::Replay;
use crate::layers::endpoint::{Route, Running};
use crate::layers::request::{Records, Request};
use crate::runtime::work::Sink;
use crate::settings::extent::{Extent, Start, Stop};
use crate::settings::retry::Retry;
use crate::settings::subscription::Subscription;
use crate::vocabulary::error::ConfigError;
use crate::vocabulary::failure::{BoxError, Failure};
use crate::vocabulary::id::header_text;
use crate::vocabulary::letter::{DeadLetterSink, Letter};
use crate::vocabulary::record::RawRecord;

impl Builder {
    /// Builds a pool that hands this group's dead letters straight to its handler, so that no other group
    /// sees them. The builder must have one handler, and only letters from its topics are taken.
    ///
    /// The handler sees each record as it first did, with the same [id](crate::Record::id), and every
    /// setting applies as usual, except that a letter holds no key, there is no flood limit, and a record
    /// that can become a letter again gets five attempts by default. The pool
    /// stops where the dead-letter topic ended when it started. It has a group of its own, so the
    /// service may keep running, and the next such replay goes on from where this one stopped.
    pub fn build_replay(mut self, letters: impl Into<Replay>) -> Result<Pool, ConfigError> {
        #[cfg(feature = "config")]
        self.change_replayed_topic();
        let (replay, handlers) = (letters.into(), self.topics.len());
        let [(topics, routed)] = &mut self.topics[..] else {
            let problem = format!("the builder has {handlers} handlers");
            let fix = "replay the letters of one handler at a time";
            return Err(ConfigError::new("build_replay", problem, fix));
        };
        if self.extent.stop.is_some() || self.extent.between.is_some() {
            let problem = "a replay stops at the end of its topic";
            let fix = "remove `stop_at` and `between`, and use `Replay::failed_between`";
            return Err(ConfigError::new("build_replay", problem, fix));
        }
        if replay.has_all_groups() {
            let problem = "a replay to a handler takes only the letters of the builder's group";
            let fix = "remove `Replay::all_groups`";
            return Err(ConfigError::new("build_replay", problem, fix));
        }
        let group: Arc<str> = self.kafka.group_id().into();
        let progress = format!("{}.{}", replay.progress_group(&group), topics.label());
        let sources = std::mem::replace(topics, replay.topic.clone().into());
        let sources = Subscription::new([sources], Vec::new())?;
        routed.route = Arc::new(Restoring(routed.route.clone()));
        routed.fallback = (routed.fallback.take()).map(|it| Arc::new(Restoring(it)) as _);
        // Either would keep the replay from ever reaching its end.
        let letters = [&mut routed.options, &mut self.defaults].map(|it| &mut it.dead_letters);
        for letters in letters.into_iter().flatten() {
            (letters.hold_key, letters.flood_limit) = (false, None);
        }

        // The default retry budget needs successes, and a replay may have none.
        if routed.options.dead_letters.is_some() || self.defaults.dead_letters.is_some() {
            let retry = routed.options.retry.or(self.defaults.retry);
            let retry = routed.options.retry.insert(retry.unwrap_or_default());
            retry.attempts.get_or_insert(Retry::MIN_DEFAULT_ATTEMPTS);
        }
        let own = group.clone();
        self.extent = Extent {
            stop: Some(Stop::End),
            letters: Some(Arc::new(move |letter: &RawRecord| {
                header_text(letter, GROUP) == Some(&own)
                    && header_text(letter, TOPIC).is_some_and(|it| sources.route(it).is_some())
                    && replay.takes(letter)
            })),
            ..Extent::default()
        };
        self.kafka = self.kafka.group(progress).start_at(Start::Earliest);
        // These name places in the source topics.
        self.kafka.starts.own.clear();
        self.skips.clear();
        let mut pool = self.build()?;
        for sink in pool.run.runners.iter_mut().flat_map(|it| &mut it.sink) {
            *sink = Sink::new(Arc::new(FailedAgain(sink.inner.clone(), group.clone())));
        }
        Ok(pool)
    }
}

struct Restoring(Arc<dyn Route>);

impl Route for Restoring {
    fn start(self: Arc<Self>, mut request: Request) -> Option<Running> {
        let restore = |item: &mut Item| {
            let record = format::restored(&item.record);
            item.record =
                record.map_err(|unfit| Failure::skip(format!("not replayed: {unfit}")))?;
            Ok::<_, Failure>(())
        };
        match &mut request.0 {
            Records::One(item) => {
                if let Err(failure) = restore(item) {
                    return Some(Box::pin(std::future::ready(Err(failure))));
                }
            }
            Records::Many(items, marks) => items.retain_mut(|item| {
                let restored = restore(item);
                let fail = |failure: Failure| marks.fail(item.place, failure.into());
                restored.map_err(fail).is_ok()
            }),
        }
        self.0.clone().start(request)
    }

    fn fork(&self) -> Arc<dyn Route> {
        Arc::new(Self(self.0.fork()))
    }
}

/// Gives a record that fails again a letter like its first, from the group that it is replayed for.
struct FailedAgain(Arc<dyn DeadLetterSink>, Arc<str>);

#[async_trait]
impl DeadLetterSink for FailedAgain {
    async fn send(&self, letter: &Letter) -> Result<(), BoxError> {
        let letter = Letter {
            record: format::restored(&letter.record)?,
            group: self.1.clone(),
            ..letter.clone()
        };
        self.0.send(&letter).await
    }

    async fn check(&self) -> Result<(), BoxError> {
        self.0.check().await
    }
}
