//! Ties an output to the attempt that published it.
//!
//! The outbox belongs to the thread, and is emptied after each poll of a handler. So an attempt that
//! publishes nothing carries nothing, and costs two writes of a thread-local flag.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use crate::kafka::output::OutputTopic;
use crate::kafka::producer::{Ack, SendError};
use crate::vocabulary::failure::BoxError;

pub(crate) struct Output {
    pub(super) topic: Arc<OutputTopic>,
    /// Its input's place in the call.
    pub place: u32,
    pub(super) key: Option<Vec<u8>>,
    pub(super) value: Result<Option<Vec<u8>>, BoxError>,
    pub(super) headers: Vec<(Vec<u8>, Vec<u8>)>,
    pub(super) state: SendState,
}

/// The progress of an output's first send.
pub(super) enum SendState {
    Unsent,
    Queued(Ack),
    Stored,
    Failed(SendError),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Closed,
    Empty,
    Filled,
}

thread_local! {
    static STATE: Cell<State> = const { Cell::new(State::Closed) };
    static OUTBOX: RefCell<Vec<Output>> = const { RefCell::new(Vec::new()) };
}

/// Appends to `outputs` whatever `poll` publishes. `poll` must catch its own panics.
#[inline]
pub(crate) fn collect<T>(outputs: &mut Vec<Output>, poll: impl FnOnce() -> T) -> T {
    STATE.set(State::Empty);
    let polled = poll();
    if STATE.replace(State::Closed) == State::Filled {
        OUTBOX.with_borrow_mut(|outbox| {
            outputs.reserve_exact(if outputs.is_empty() { outbox.len() } else { 0 });
            outputs.append(outbox);
        });
    }
    polled
}

/// Gives the output's index, which holds until the present poll ends.
#[track_caller]
pub(super) fn add(output: Output) -> usize {
    assert!(
        STATE.get() != State::Closed,
        "`publish` was called outside a handler's own future, where no attempt would wait for the output; return the value from the spawned task, and publish it in the handler"
    );
    STATE.set(State::Filled);
    OUTBOX.with_borrow_mut(|outbox| {
        outbox.push(output);
        outbox.len() - 1
    })
}

pub(super) fn change(index: usize, change: impl FnOnce(&mut Output)) {
    OUTBOX.with_borrow_mut(|outbox| outbox.get_mut(index).map(change));
}
