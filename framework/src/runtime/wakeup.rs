//! A wake-up that is kept until it is noticed.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Poll, Wake, Waker};

use futures::task::AtomicWaker;

/// Any number of threads raise it, and one task or thread waits for it.
#[derive(Default)]
pub(super) struct Wakeup {
    raised: AtomicBool,
    waiter: AtomicWaker,
}

impl Wakeup {
    pub fn raise(&self) {
        if !self.raised.swap(true, SeqCst) {
            self.waiter.wake();
        }
    }

    /// Lowers it and says whether it was raised. If not, raising it wakes `waker`.
    pub fn take(&self, waker: &Waker) -> bool {
        self.waiter.register(waker);
        self.raised.swap(false, SeqCst)
    }

    pub async fn raised(&self) {
        poll_fn(|cx| {
            if self.take(cx.waker()) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await
    }
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.raise();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.raise();
    }
}
