//! A stream of records for users with their own pipeline, each with a handle that ends its attempt.
//!
//! The handler queues a record and waits for the handle's verdict, so order, retries and commits are
//! the pool's as ever. What differs is that cancelling an attempt cannot stop the user's work on it.
//! So a queued delivery is *claimed* once, by the stream or by its cancellation, whichever is first;
//! and one that was cancelled in the user's hands is a *stray*, which holds back its key until it ends.

use std::fmt;
use std::future::poll_fn;
use std::hash::BuildHasher;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use foldhash::HashMap;
use futures::Stream;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Handler;
use crate::vocabulary::codec::{Codec, Lent};
use crate::vocabulary::display::debug_as_name;
use crate::vocabulary::failure::Failure;
use crate::vocabulary::record::{RawRecord, Record};

type Verdict = Result<(), Failure>;

/// Makes a handler that passes its records on to a stream, of which at most `capacity` wait unread.
///
/// A record counts as running until its [`Delivery`] is finished, failed or dropped, so the pool's
/// mode and concurrency bound what is out at once. The stream ends when the pool has stopped.
/// Dropping the stream earlier stops the pool with an error, at the next record.
///
/// ```
/// use highmark::{Deliveries, Text, deliveries};
///
/// let (handler, lines) = deliveries::<String, _>(Text, 100);
///
/// async fn pipeline(mut lines: Deliveries<String>) {
///     while let Some(line) = lines.recv().await {
///         println!("{}", line.value());
///         line.finish();
///     }
/// }
/// ```
///
/// # Panics
///
/// If `capacity` is 0.
pub fn deliveries<T, C>(codec: C, capacity: usize) -> (impl Handler<Value = T>, Deliveries<T>)
where
    T: Send + 'static,
    C: Codec<T> + 'static,
{
    assert!(capacity > 0, "deliveries capacity: is 0; set it above 0");
    let (queue, receiver) = mpsc::channel(capacity.min(Semaphore::MAX_PERMITS));
    let handler = Sender {
        codec,
        queue,
        strays: Strays::default(),
    };
    (handler, Deliveries(receiver))
}

/// The [`Stream`] that [`deliveries`] makes.
pub struct Deliveries<T>(mpsc::Receiver<(Claim, Delivery<T>)>);

debug_as_name!(Deliveries<T>);

impl<T> Deliveries<T> {
    /// The next delivery, or `None` once the pool has stopped. Dropping the future loses nothing.
    pub async fn recv(&mut self) -> Option<Delivery<T>> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }
}

impl<T> Stream for Deliveries<T> {
    type Item = Delivery<T>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Delivery<T>>> {
        while let Some((claim, delivery)) = ready!(self.0.poll_recv(cx)) {
            if claim.take() {
                return Poll::Ready(Some(delivery));
            }
        }
        Poll::Ready(None)
    }
}

/// One attempt at a record, with its [`Receipt`]. It dereferences to the [`Record`].
#[must_use = "a delivery that is dropped fails, and its record is retried"]
pub struct Delivery<T> {
    record: Record<T>,
    receipt: Receipt,
}

impl<T> Delivery<T> {
    /// See [`Receipt::finish`].
    pub fn finish(self) {
        self.receipt.finish();
    }

    /// See [`Receipt::fail`].
    pub fn fail(self, failure: impl Into<Failure>) {
        self.receipt.fail(failure);
    }

    /// See [`Receipt::is_cancelled`].
    pub fn is_cancelled(&self) -> bool {
        self.receipt.is_cancelled()
    }

    /// Parts the record from its receipt, so that the record can be given away.
    pub fn into_parts(self) -> (Record<T>, Receipt) {
        (self.record, self.receipt)
    }
}

impl<T> Deref for Delivery<T> {
    type Target = Record<T>;

    fn deref(&self) -> &Record<T> {
        &self.record
    }
}

impl<T> fmt::Debug for Delivery<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Delivery").field(&self.record).finish()
    }
}

/// The handle that ends a [`Delivery`]'s attempt. Dropping it is a failure that is retried.
#[must_use = "a receipt that is dropped fails, and its record is retried"]
pub struct Receipt {
    // Dropped before the verdict is heard, so that an attempt that ends in time leaves no stray.
    held: DropGuard,
    verdict: oneshot::Sender<Verdict>,
}

debug_as_name!(Receipt);

impl Receipt {
    /// Says that the record's effect is durable. The pool may then commit past it.
    pub fn finish(self) {
        self.end(Ok(()));
    }

    /// Fails the attempt, as a handler does by returning `failure`.
    pub fn fail(self, failure: impl Into<Failure>) {
        self.end(Err(failure.into()));
    }

    /// Whether the pool has cancelled the attempt, at a timeout, a drain deadline or a lost partition.
    ///
    /// The verdict then no longer counts. Until the receipt is used or dropped, this stream hands out
    /// neither the record again nor another of its key.
    pub fn is_cancelled(&self) -> bool {
        self.verdict.is_closed()
    }

    /// Completes when [`is_cancelled`](Self::is_cancelled) turns true.
    pub async fn cancelled(&mut self) {
        self.verdict.closed().await;
    }

    fn end(self, verdict: Verdict) {
        drop(self.held);
        // Nobody listens to a cancelled attempt.
        let _ = self.verdict.send(verdict);
    }
}

/// The right to decide whether a queued delivery is handed out.
#[derive(Clone, Default)]
struct Claim(Arc<AtomicBool>);

impl Claim {
    /// True for the first to ask.
    fn take(&self) -> bool {
        !self.0.swap(true, Relaxed)
    }
}

/// Cancelled deliveries that the user still holds, by the hash of their key.
#[derive(Default)]
struct Strays {
    hasher: std::hash::RandomState,
    /// One for each key is enough: only a mode without order can have more.
    released: Mutex<HashMap<u64, CancellationToken>>,
}

impl Strays {
    /// A record without a key is ordered only against its own other attempts.
    fn key_of(&self, record: &RawRecord) -> u64 {
        let key = record.key().ok_or(record.offset());
        (self.hasher).hash_one((record.topic(), record.partition(), key))
    }

    fn add(&self, key: u64, released: CancellationToken) {
        let mut strays = self.released.lock();
        if strays.len() == strays.capacity() {
            strays.retain(|_, released| !released.is_cancelled());
        }
        strays.insert(key, released);
    }

    async fn wait_for(&self, key: u64) {
        let stray = self.released.lock().get(&key).cloned();
        if let Some(released) = stray {
            released.cancelled().await;
        }
    }
}

/// The pool's side of one delivery. Dropping it withdraws the delivery, or notes it as a stray.
struct Attempt<'a> {
    strays: &'a Strays,
    key: u64,
    claim: Claim,
    released: CancellationToken,
    withdrawn: bool,
}

impl Attempt<'_> {
    /// Makes sure that the delivery is never handed out, unless it has been.
    fn withdraw(&mut self) -> bool {
        self.withdrawn |= self.claim.take();
        self.withdrawn
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if !self.withdraw() && !self.released.is_cancelled() {
            self.strays.add(self.key, self.released.clone());
        }
    }
}

struct Sender<T, C> {
    codec: C,
    queue: mpsc::Sender<(Claim, Delivery<T>)>,
    strays: Strays,
}

impl<T: Send + 'static, C: Codec<T> + 'static> Handler for Sender<T, C> {
    type Value = T;

    fn codec(&self) -> impl Codec<T> {
        Lent(&self.codec)
    }

    async fn handle(&self, record: Record<T>) -> Verdict {
        let mut attempt = Attempt {
            strays: &self.strays,
            key: self.strays.key_of(record.raw()),
            claim: Claim::default(),
            released: CancellationToken::new(),
            withdrawn: false,
        };
        let (key, claim, draining) = (attempt.key, attempt.claim.clone(), record.draining());
        let (verdict, heard) = oneshot::channel();
        let held = attempt.released.clone().drop_guard();
        let receipt = Receipt { held, verdict };
        let mut outcome = std::pin::pin!(async {
            self.strays.wait_for(key).await;
            // If the stream is gone, the delivery is dropped, and so no verdict is heard.
            drop(self.queue.send((claim, Delivery { record, receipt })).await);
            heard.await
        });

        let heard = tokio::select! {
            biased;
            () = draining => {
                // What the user has not begun is better left to the next owner than waited for.
                if attempt.withdraw() {
                    return Err(Failure::retry("the delivery was still unread at the hand-over"));
                }
                outcome.await
            }
            heard = &mut outcome => heard,
        };
        heard.unwrap_or_else(|_| {
            Err(if attempt.withdraw() {
                Failure::fatal(
                    "the stream of deliveries was dropped; read it until it ends, or shut the pool down first",
                )
            } else {
                Failure::retry("the delivery was dropped; call `finish` or `fail` on each one")
            })
        })
    }

    fn name(&self) -> &str {
        "deliveries"
    }
}
