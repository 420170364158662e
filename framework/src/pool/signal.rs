//! The operating system's requests to stop.
//!
//! Tokio never removes a signal handler, so the first [`shutdown_signal`] affects the whole process for
//! good. It therefore starts one task that counts signals, and pools watch that count, however the future
//! itself is awaited or dropped.

use std::sync::LazyLock;

use parking_lot::Mutex;
#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinHandle;

static SIGNAL_COUNT: LazyLock<watch::Sender<u64>> = LazyLock::new(watch::Sender::default);
/// The task that increments [`SIGNAL_COUNT`]. It ends with its runtime.
static COUNTER_TASK: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);

/// Completes at SIGTERM or SIGINT (on Windows, at Ctrl-C).
///
/// Once it has been polled, a second signal cuts short the drain of each pool that is shutting down. That
/// also holds if it is awaited in a `select!` or in another task.
///
/// # Panics
///
/// Outside a tokio runtime with I/O, or if the system refuses to install the signal handlers.
pub async fn shutdown_signal() -> Signals {
    let mut signals = Signals::listen();
    start_signal_counter();
    signals.next().await;
    signals
}

fn start_signal_counter() {
    let mut task = COUNTER_TASK.lock();
    if task.as_ref().is_none_or(JoinHandle::is_finished) {
        let mut signals = Signals::listen();
        *task = Some(tokio::spawn(async move {
            loop {
                signals.next().await;
                SIGNAL_COUNT.send_modify(|count| *count += 1);
            }
        }));
    }
}

/// Calls `on_signal` at each signal after the first one that arrives from now on. It installs no signal
/// handler, and never completes.
pub(super) async fn watch_repeated_signals(on_signal: impl Fn()) {
    let mut receiver = SIGNAL_COUNT.subscribe();
    let initial_count = *receiver.borrow_and_update();
    // The sender is static, so the channel never closes.
    while receiver.changed().await.is_ok() {
        if *receiver.borrow_and_update() > initial_count + 1 {
            on_signal();
        }
    }
}

/// The signal listeners of [`shutdown_signal`]. Dropping them has no effect on a pool.
#[derive(Debug)]
pub struct Signals {
    #[cfg(unix)]
    streams: [Signal; 2],
}

#[cfg(unix)]
impl Signals {
    fn listen() -> Self {
        Self {
            streams: [SignalKind::terminate(), SignalKind::interrupt()]
                .map(|kind| signal(kind).expect("cannot listen for signals")),
        }
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.streams;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

#[cfg(not(unix))]
impl Signals {
    fn listen() -> Self {
        Self {}
    }

    async fn next(&mut self) {
        tokio::signal::ctrl_c()
            .await
            .expect("cannot listen for Ctrl-C");
    }
}
