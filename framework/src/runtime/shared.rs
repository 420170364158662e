//! The engine behind its lock, and the means to wake whoever must act on a change to it.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::Wake;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::wakeup::Wakeup;
use crate::engine::Engine;
use crate::engine::moment::Moment;

pub(crate) struct Shared {
    engine: Mutex<Engine>,
    origin: Instant,
    pub(super) driver: Arc<Wakeup>,
    pub(super) lanes: Arc<Lanes>,
}

/// What others know of each lane. As a waker, it says that a service has become ready.
#[derive(Default)]
pub(crate) struct Lanes {
    mailboxes: OnceLock<Box<[Arc<Mailbox>]>>,
    readiness_changed: AtomicBool,
    /// The count of cancellations that the lanes have been woken for.
    cancellations: AtomicU64,
}

/// One lane's mailbox, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Mailbox {
    pub wakeup: Wakeup,
    /// The slots whose futures have been woken.
    pub woken: Mutex<Vec<usize>>,
    /// Set under the engine's lock, so that work which comes later finds the lane.
    pub idle: AtomicBool,
    pub jobs: AtomicUsize,
}

impl Lanes {
    pub(super) fn open(&self, count: usize) -> &[Arc<Mailbox>] {
        self.mailboxes
            .get_or_init(|| (0..count).map(|_| Arc::default()).collect())
    }

    fn mailboxes(&self) -> impl Iterator<Item = &Mailbox> {
        self.mailboxes
            .get()
            .into_iter()
            .flatten()
            .map(|mailbox| &**mailbox)
    }

    /// The idle lane with the fewest jobs.
    pub(super) fn idle(&self) -> Option<&Mailbox> {
        self.mailboxes()
            .filter(|mailbox| mailbox.idle.load(SeqCst))
            .min_by_key(|mailbox| mailbox.jobs.load(SeqCst))
    }
}

impl Mailbox {
    pub fn summon(&self) {
        self.idle.store(false, SeqCst);
        self.wakeup.raise();
    }
}

impl Wake for Lanes {
    fn wake(self: Arc<Self>) {
        self.readiness_changed.store(true, SeqCst);
        if let Some(mailbox) = self.idle().or(self.mailboxes().next()) {
            mailbox.summon();
        }
    }
}

impl Shared {
    pub fn new(engine: Engine, lanes: Arc<Lanes>) -> Arc<Self> {
        Arc::new(Self {
            engine: Mutex::new(engine),
            origin: Instant::now(),
            driver: Arc::default(),
            lanes,
        })
    }

    pub(super) fn moment(&self, instant: Instant) -> Moment {
        Moment::default() + instant.saturating_duration_since(self.origin)
    }

    pub(super) fn time_until(&self, moment: Moment) -> Duration {
        moment - self.moment(Instant::now())
    }

    pub(super) fn lock(&self, now: Instant) -> MutexGuard<'_, Engine> {
        let mut engine = self.engine.lock();
        engine.set_time(self.moment(now));
        if self.lanes.readiness_changed.load(SeqCst)
            && self.lanes.readiness_changed.swap(false, SeqCst)
        {
            engine.on_readiness();
        }
        engine
    }

    /// Unlocks the engine, and wakes the driver and the lanes if it has something for them. With
    /// `summon` unset, the caller sees to waiting work by itself.
    pub(super) fn unlock(&self, mut engine: MutexGuard<'_, Engine>, summon: bool) {
        let (poked, summon) = (engine.take_poke(), summon && engine.has_work());
        let cancelled = self.lanes.cancellations.load(SeqCst) != engine.cancellations();
        if cancelled {
            self.lanes
                .cancellations
                .store(engine.cancellations(), SeqCst);
        }
        drop(engine);
        if poked {
            self.driver.raise();
        }
        if cancelled {
            self.lanes
                .mailboxes()
                .for_each(|mailbox| mailbox.wakeup.raise());
        }
        if summon && let Some(mailbox) = self.lanes.idle() {
            mailbox.summon();
        }
    }

    /// Reads the engine, unless its lock cannot be had in time.
    pub fn inspect<T>(&self, patience: Duration, read: impl FnOnce(&Engine) -> T) -> Option<T> {
        let mut engine = self.engine.try_lock_for(patience)?;
        engine.set_time(self.moment(Instant::now()));
        engine.watch();
        let result = read(&engine);
        self.unlock(engine, false);
        Some(result)
    }

    pub fn with<T>(&self, change: impl FnOnce(&mut Engine) -> T) -> T {
        let mut engine = self.lock(Instant::now());
        let result = change(&mut engine);
        self.unlock(engine, true);
        result
    }
}
