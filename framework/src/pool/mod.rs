//! The pool as users hold it: built, controlled and run.

pub(crate) mod builder;
#[cfg(feature = "config")]
pub(crate) mod config;
pub(crate) mod control;
mod extent;
#[cfg(feature = "http")]
mod http;
mod logs;
#[cfg(feature = "metrics")]
mod metrics;
mod replay;
mod rewind;
pub(crate) mod signal;
mod wiring;

use std::convert::Infallible;

use self::builder::Builder;
use self::control::Control;
use crate::engine::Engine;
use crate::kafka::properties::Kafka;
use crate::runtime::run::Run;
use crate::settings::extent::Extent;
use crate::vocabulary::error::Error;
use crate::vocabulary::status::Report;

/// One member of a consumer group, with its handlers. Nothing happens until it is [run](Self::run_until).
///
/// ```
/// use highmark::{Kafka, Pool, Record, Text, handler_fn, shutdown_signal};
///
/// # async fn run() -> Result<(), highmark::BoxError> {
/// let print = handler_fn(Text, |line: Record<String>| async move {
///     println!("{}", line.value());
///     Ok(())
/// });
/// let pool = Pool::builder(Kafka::new("localhost:9092", "printing"))
///     .topic("lines", print)
///     .build()?;
/// let report = pool.run_until(shutdown_signal()).await?;
/// println!("finished {} records", report.finished);
/// # Ok(())
/// # }
/// ```
#[must_use = "a pool does nothing until it is run"]
pub struct Pool {
    run: Run,
    extent: Extent,
    #[cfg(feature = "metrics")]
    exposure: metrics::Exposure,
}

impl Pool {
    /// Starts describing a pool.
    pub fn builder(kafka: Kafka) -> Builder {
        Builder::new(kafka)
    }

    /// A handle with which to watch and steer the pool, before it runs and while it does.
    pub fn control(&self) -> Control {
        Control {
            shared: self.run.shared.clone(),
            connector: self.run.connector.clone(),
            subscription: self.run.subscription.clone(),
        }
    }

    /// Runs until [`Control::shutdown`] is called, the [stop](Builder::stop_at) is reached or the pool fails.
    ///
    /// It needs a tokio runtime with timers. Dropping the future cancels the running records; what has
    /// finished is still committed, and the member leaves, in the background.
    pub async fn run(self) -> Result<Report, Error> {
        let _end = EndOnDrop(self.control());
        #[cfg(feature = "http")]
        let _server = self.serve()?;
        let control = self.control();
        if !self.extent.is_open() {
            control.shared.with(Engine::await_plan);
        }
        let following = async {
            if !self.extent.is_open() {
                control.follow(&self.extent).await;
            }
        };
        let watching_signals = signal::watch_repeated_signals(|| {
            let is_shutting_down = control.shared.with(|engine| engine.last_moment().is_some());
            if is_shutting_down {
                control.shutdown_now();
            }
        });
        let background = async {
            tokio::join!(following, watching_signals);
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            biased;
            result = self.run.run() => result,
            never = background => match never {},
        }
    }

    /// Like [`run`](Self::run), but also shuts down gracefully when `stop` completes: it stops starting
    /// records, drains, commits and leaves the group, all within the drain deadline plus 4 seconds.
    ///
    /// If the program uses [`shutdown_signal`](crate::shutdown_signal), in `stop` or elsewhere, a second signal cuts the drain short.
    pub async fn run_until(self, stop: impl Future) -> Result<Report, Error> {
        let control = self.control();
        let stopping = async {
            stop.await;
            control.shutdown();
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            biased;
            never = stopping => match never {},
            result = self.run() => result,
        }
    }

    #[cfg(feature = "testing")]
    pub(crate) fn membership(&self) -> &crate::client::Membership {
        self.run.connector.membership()
    }
}

/// Marks the end of a run, however it comes.
struct EndOnDrop(Control);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.shared.with(Engine::end);
    }
}

impl std::fmt::Debug for Pool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pool")
            .field("membership", self.run.connector.membership())
            .finish_non_exhaustive()
    }
}
