//! The state that a topic's partitions share: their turn at the workers, and the topic's protections.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::batches::Forming;
use super::failure::circuit_breaker::CircuitBreaker;
use super::failure::dead_letter_limit::DeadLetterLimit;
use super::failure::evidence::ScopeEvidence;
use super::failure::policy::FailurePolicy;
use super::limits::{KeyLimit, Throttle};
use super::moment::Moment;
use super::observe::meters::Tally;
use super::output::{About, Level};
use super::rate::KEYS_REMEMBERED;
use super::ready::Ready;
use super::{Engine, Slot, TopicId};

/// How long a topic's state outlasts its last partition, so that it survives a rebalance.
const MEMORY: Duration = Duration::from_secs(600);

pub(super) struct Topic {
    pub name: Arc<str>,
    pub route: usize,
    /// Its assignments that have not been fenced.
    pub slots: Vec<Slot>,
    /// Ready records that go before the rotation: the first of a long key, or all of a channel.
    pub urgent: Ready,
    /// Its assignments with ready records, in turn.
    pub rotation: VecDeque<Slot>,
    /// Whether it is in `Engine::active`.
    pub is_active: bool,
    /// Whether it is in `Engine::unready`.
    pub is_unready: bool,
    /// Handler calls under way.
    pub running: usize,
    /// How many calls have succeeded quickly since one did not succeed.
    pub quick_calls: usize,
    /// How many consecutive starts have gone to `urgent` records.
    pub urgent_start_count: u32,
    pub forming: Option<Forming>,
    /// How long a batch has lately taken for each of its records.
    pub time_per_record: Duration,
    pub throttle: Throttle,
    pub key_limit: KeyLimit,
    pub policy: FailurePolicy,
    pub evidence: ScopeEvidence,
    pub breaker: CircuitBreaker,
    pub dead_letter_limit: DeadLetterLimit,
    pub tally: Tally,
    /// Its state is dropped after this, once nothing refers to it.
    pub keep_until: Moment,
}

impl Engine {
    /// Finds or makes a topic's state, if the pool subscribes to it.
    pub(super) fn topic_named(&mut self, name: &str) -> Option<TopicId> {
        if let Some(&topic) = self.topic_ids.get(name) {
            return Some(topic);
        }
        let route = self.config.subscription.route(name)?;
        let (options, now) = (&self.config.routes[route].options, self.out.now);
        let topic = self.topics.insert(Topic {
            name: name.into(),
            route,
            slots: Vec::new(),
            urgent: Ready::default(),
            rotation: VecDeque::new(),
            is_active: false,
            is_unready: false,
            running: 0,
            quick_calls: 0,
            urgent_start_count: 0,
            forming: None,
            time_per_record: Duration::ZERO,
            throttle: Throttle::new(options.rate_limit),
            key_limit: KeyLimit::new(options.key_rate_limit.as_ref(), now),
            policy: FailurePolicy::new(
                options,
                self.config.mode,
                self.config.routes[route].has_fallback,
            ),
            evidence: ScopeEvidence::default(),
            breaker: CircuitBreaker::new(options.breaker.unwrap_or_default()),
            dead_letter_limit: DeadLetterLimit::new(
                options
                    .dead_letters
                    .as_ref()
                    .and_then(|letters| letters.flood_limit),
            ),
            tally: Tally::new(),
            keep_until: now + MEMORY,
        });
        self.topic_ids.insert(name.into(), topic);
        Some(topic)
    }

    /// Gives back the memory of peaks, idle keys and topics that have gone.
    pub(super) fn tidy(&mut self) {
        let now = self.out.now;
        for (_, assignment) in &mut self.assignments {
            assignment.keys.shrink();
            assignment.ready.shrink();
            let topic = &mut self.topics[assignment.topic];
            topic.keep_until = topic.keep_until.max(now + MEMORY);
        }
        self.topics.retain(|id, topic| {
            topic.urgent.shrink();
            if topic.key_limit.forget_idle(now) {
                let text = format_args!(
                    "{}: its rate limit remembers only the latest {KEYS_REMEMBERED} keys, so an older key may start too soon; shorten the period or add members",
                    topic.name
                );
                self.out.log(Level::Warn, "keys_forgotten", About::Pool, text);
            }
            let keep = now < topic.keep_until || topic.dead_letter_limit.is_reached();
            if !keep {
                self.topic_ids.remove(&topic.name);
                self.active.retain(|&other| other != id);
                self.unready.forget(topic.route, id);
            }
            keep
        });
    }
}
