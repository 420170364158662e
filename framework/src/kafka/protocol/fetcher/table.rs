//! Every cursor with its phase, and the queues that the phases stand for.
//!
//! A cursor is in exactly the collection that its [`Phase`] names. [`CursorTable::set_phase`] keeps it so,
//! and wakes the task that serves the new phase.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Notify;

use super::broker::{BrokerSignals, BrokerState};
use super::cursor::Cursor;
use super::recovery::PositionError;
use super::{CursorKey, Map};
use crate::vocabulary::partition::TopicPartition;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// It has as much data as its share allows.
    Full,
    /// It waits for admission to a request on the shared connection.
    Queued {
        broker: i32,
        sequence: i64,
    },
    InFlight {
        broker: i32,
    },
    /// It is caught up, and is polled on the shared connection until the next long poll.
    Joining {
        broker: i32,
    },
    LongPolling {
        broker: i32,
    },
    Backoff {
        deadline: Instant,
    },
    /// Its position is checked once its data has been read.
    Draining(PositionError),
    CheckingPosition(PositionError),
    /// Its data was dropped, and it waits for a read.
    Evicted,
    Stopped,
}

struct Entry {
    cursor: Cursor,
    phase: Phase,
    /// Whether it holds data or has asked for some.
    is_active: bool,
}

#[derive(Default)]
pub(super) struct CursorTable {
    entries: Map<CursorKey, Entry>,
    brokers: Map<i32, BrokerState>,
    backoffs: BTreeSet<(Instant, CursorKey)>,
    position_checks: BTreeSet<CursorKey>,
    active_count: usize,
    /// Brokers that have no tasks yet.
    new_brokers: Vec<(i32, Arc<BrokerSignals>)>,
    /// Wakes the task that runs timers and starts the other tasks.
    supervisor_signal: Arc<Notify>,
}

impl CursorTable {
    pub fn get_supervisor_signal(&self) -> &Arc<Notify> {
        &self.supervisor_signal
    }

    pub fn insert(&mut self, key: CursorKey, cursor: Cursor) {
        let entry = Entry {
            cursor,
            phase: Phase::Full,
            is_active: false,
        };
        self.entries.insert(key, entry);
    }

    pub fn remove(&mut self, key: CursorKey) -> Option<Cursor> {
        self.set_phase(key, Phase::Stopped);
        let entry = self.entries.remove(&key)?;
        self.active_count -= usize::from(entry.is_active);
        Some(entry.cursor)
    }

    pub fn get(&mut self, key: CursorKey) -> Option<(&mut Cursor, Phase)> {
        let entry = self.entries.get_mut(&key)?;
        Some((&mut entry.cursor, entry.phase))
    }

    /// The cursors that satisfy `predicate`, in the order of their opening.
    pub fn find_cursors(&self, predicate: impl Fn(&Cursor, Phase) -> bool) -> Vec<CursorKey> {
        let entries = self.entries.iter();
        let matches = entries.filter(|(_, entry)| predicate(&entry.cursor, entry.phase));
        let mut keys = Vec::from_iter(matches.map(|(&key, _)| key));
        keys.sort_unstable();
        keys
    }

    /// How many cursors share the buffer.
    pub fn get_active_count(&self) -> usize {
        self.active_count
    }

    pub fn get_broker(&mut self, broker: i32) -> &mut BrokerState {
        self.brokers.entry(broker).or_insert_with(|| {
            let state = BrokerState::default();
            self.new_brokers.push((broker, state.signals.clone()));
            self.supervisor_signal.notify_one();
            state
        })
    }

    pub fn get_brokers(&self) -> impl Iterator<Item = (i32, &BrokerState)> {
        self.brokers.iter().map(|(&broker, state)| (broker, state))
    }

    pub fn take_new_brokers(&mut self) -> Vec<(i32, Arc<BrokerSignals>)> {
        std::mem::take(&mut self.new_brokers)
    }

    /// The cursors that have entered [`Phase::CheckingPosition`] since the last call.
    pub fn take_position_checks(&mut self) -> Vec<(CursorKey, TopicPartition)> {
        let keys = std::mem::take(&mut self.position_checks).into_iter();
        keys.filter_map(|key| Some((key, self.get(key)?.0.get_partition().clone())))
            .collect()
    }

    /// Each broker that has a fetch session, with the session's id.
    pub fn get_sessions(&self) -> Vec<(i32, i32)> {
        self.get_brokers()
            .filter_map(|(broker, state)| Some((broker, state.session.get_id()?)))
            .collect()
    }

    pub fn get_first_backoff(&self) -> Option<(Instant, CursorKey)> {
        self.backoffs.first().copied()
    }

    /// Also call it after a change to the cursor's buffered bytes.
    pub fn set_phase(&mut self, key: CursorKey, phase: Phase) {
        let Some(entry) = self.entries.get_mut(&key) else {
            return;
        };
        let is_active = entry.cursor.get_buffered_bytes() > 0
            || matches!(phase, Phase::Queued { .. } | Phase::InFlight { .. });
        self.active_count -= usize::from(entry.is_active);
        self.active_count += usize::from(is_active);
        entry.is_active = is_active;
        let previous = std::mem::replace(&mut entry.phase, phase);
        if previous == phase {
            return;
        }
        match previous {
            Phase::Queued { broker, sequence } => {
                self.get_broker(broker).queue.remove(&sequence);
            }
            Phase::Joining { broker } => {
                self.get_broker(broker).joining.remove(&key);
            }
            Phase::LongPolling { broker } => {
                let partition = entry.cursor.get_partition().clone();
                let session = &mut self.get_broker(broker).session;
                session.remove_cursor(key, &partition);
            }
            Phase::Backoff { deadline } => {
                self.backoffs.remove(&(deadline, key));
            }
            Phase::CheckingPosition(_) => {
                self.position_checks.remove(&key);
            }
            _ => {}
        }
        match phase {
            Phase::Queued { broker, sequence } => {
                let state = self.get_broker(broker);
                state.queue.insert(sequence, key);
                state.signals.shared.notify_one();
            }
            Phase::Joining { broker } => {
                let state = self.get_broker(broker);
                state.joining.insert(key);
                if state.is_long_poll_outstanding {
                    state.signals.shared.notify_one();
                } else {
                    state.signals.long_poll.notify_one();
                }
            }
            Phase::Backoff { deadline } => {
                self.backoffs.insert((deadline, key));
                self.supervisor_signal.notify_one();
            }
            Phase::CheckingPosition(_) => {
                self.position_checks.insert(key);
                self.supervisor_signal.notify_one();
            }
            _ => {}
        }
    }
}
