//! A lane's running futures. Unlike a task or a `FuturesUnordered` entry, a slot and its waker are
//! used again, and a future that is ready at once costs no queueing at all.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use super::shared::Mailbox;
use crate::layers::endpoint::Running;
use crate::publishing::outbox::{self, Output};
use crate::vocabulary::failure::PlainFailure;

pub(super) struct Slots<T> {
    mailbox: Arc<Mailbox>,
    slots: Vec<Slot<T>>,
    free: Vec<usize>,
    /// What the future that last succeeded has published, until the lane takes it.
    pub outputs: Vec<Output>,
}

struct Slot<T> {
    occupant: Option<(Running, T)>,
    /// What the occupant has published so far.
    outputs: Vec<Output>,
    wake: Arc<SlotWaker>,
    waker: Waker,
}

struct SlotWaker {
    slot: usize,
    queued: AtomicBool,
    mailbox: Arc<Mailbox>,
}

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.queued.swap(true, Ordering::AcqRel) {
            self.mailbox.woken.lock().push(self.slot);
            self.mailbox.wakeup.raise();
        }
    }
}

/// A future's own data, and how it ended. The future has been dropped.
pub(super) type Ended<T> = (T, Result<(), PlainFailure>);

impl<T> Slots<T> {
    pub fn new(mailbox: Arc<Mailbox>) -> Self {
        Self {
            mailbox,
            slots: Vec::new(),
            free: Vec::new(),
            outputs: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    /// Polls a future for the first time, and keeps it unless it has ended.
    #[inline]
    pub fn start(&mut self, mut future: Running, data: T) -> Option<Ended<T>> {
        let slot = match self.free.last() {
            Some(&slot) => slot,
            None => self.grow(),
        };
        let Slot { outputs, waker, .. } = &mut self.slots[slot];
        if let Poll::Ready(result) = poll(&mut future, waker, outputs, &mut self.outputs) {
            discard(future);
            return Some((data, result));
        }
        self.free.pop();
        self.slots[slot].occupant = Some((future, data));
        None
    }

    /// Adds a free slot.
    #[cold]
    fn grow(&mut self) -> usize {
        let slot = self.slots.len();
        let wake = Arc::new(SlotWaker {
            slot,
            queued: AtomicBool::new(false),
            mailbox: self.mailbox.clone(),
        });
        self.slots.push(Slot {
            occupant: None,
            outputs: Vec::new(),
            waker: wake.clone().into(),
            wake,
        });
        self.free.push(slot);
        slot
    }

    /// Polls a slot that has been woken. The wake-up may have been meant for an earlier occupant.
    #[inline]
    pub fn resume(&mut self, slot: usize) -> Option<Ended<T>> {
        let Slot {
            occupant,
            outputs,
            wake,
            waker,
        } = &mut self.slots[slot];
        wake.queued.swap(false, Ordering::AcqRel);
        let (future, _) = occupant.as_mut()?;
        match poll(future, waker, outputs, &mut self.outputs) {
            Poll::Ready(result) => Some((self.remove(slot)?, result)),
            Poll::Pending => None,
        }
    }

    /// Drops a slot's future.
    #[inline]
    pub fn remove(&mut self, slot: usize) -> Option<T> {
        let (future, data) = self.slots[slot].occupant.take()?;
        self.free.push(slot);
        self.slots[slot].outputs.clear();
        discard(future);
        Some(data)
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        self.slots
            .iter()
            .enumerate()
            .filter_map(|(index, slot)| Some((index, &slot.occupant.as_ref()?.1)))
    }
}

/// What the future publishes gathers in `pending`, which it leaves empty when it ends. If it ends in
/// success, that goes to `published`.
#[inline(always)]
fn poll(
    future: &mut Running,
    waker: &Waker,
    pending: &mut Vec<Output>,
    published: &mut Vec<Output>,
) -> Poll<Result<(), PlainFailure>> {
    let poll = AssertUnwindSafe(|| future.as_mut().poll(&mut Context::from_waker(waker)));
    let result = match outbox::collect(pending, || catch_unwind(poll)) {
        Ok(Poll::Pending) => return Poll::Pending,
        Ok(Poll::Ready(result)) => result.map_err(PlainFailure::from),
        Err(panic) => Err(PlainFailure::panic(panic)),
    };
    if !pending.is_empty() {
        let outputs = std::mem::take(pending);
        if result.is_ok() {
            *published = outputs;
        }
    }
    Poll::Ready(result)
}

/// A panic in a destructor changes nothing about how the future ended.
#[inline]
fn discard(future: Running) {
    let _ = catch_unwind(AssertUnwindSafe(|| drop(future)));
}
