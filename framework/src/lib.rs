//! Kafka consumers for slow handlers.
//!
//! You write an async function. A [`Pool`] runs it for thousands of records at once, whatever the
//! partition count, keeps the order that its [`Mode`] states, retries what fails, and never commits past
//! an unfinished record. To use more machines, start more members of the group.
//!
//! ```no_run
//! use highmark::{Failure, Kafka, Mode, OrFailure, Pool, Record};
//! # #[derive(serde::Deserialize)]
//! # struct Order;
//! # impl Order { fn validate(&self) -> std::io::Result<()> { Ok(()) } }
//! # struct Db;
//! # impl Db { async fn charge(&self, _: &Order) -> std::io::Result<()> { Ok(()) } }
//!
//! #[highmark::handler(json)]
//! async fn bill(order: Record<Order>, db: &Db) -> Result<(), Failure> {
//!     order.validate().or_dead_letter()?;
//!     db.charge(&order).await?; // any other error is retried
//!     Ok(())
//! }
//!
//! # async fn run(db: Db) -> Result<(), highmark::BoxError> {
//! Pool::builder(Kafka::new("localhost:9092", "billing"))
//!     .topic("orders", bill(db))
//!     .mode(Mode::KeyOrdered)
//!     .concurrency(1_000)
//!     .dead_letter("orders.dlq")
//!     .build()?
//!     .run_until(highmark::shutdown_signal())
//!     .await?;
//! # Ok(())
//! # }
//! ```
//!
//! Delivery is at least once. A graceful deploy repeats nothing, but a crash repeats what was running
//! and what finished after the last commit, so handlers must bear a repeat.
//!
//! # Words
//!
//! | Word | Meaning |
//! |---|---|
//! | pool | One member of a consumer group, with its handlers |
//! | attempt | One try of a handler at one record |
//! | finished | A record has succeeded, become a dead letter or been skipped. Nothing else finishes it. |
//! | highmark | A partition's first unfinished offset, which is what is committed. It is not Kafka's high watermark. |
//! | checkpoint | The finished records above the highmark. It travels with the commit, so the next owner skips them. |
//! | drain | Start no more records, and wait for the running ones |
//! | hand-over | Drain a partition and commit it, before another member gets it |
//!
//! # Where to look
//!
//! | To | See |
//! |---|---|
//! | Connect, and set up a pool | [`Kafka`], [`Sasl`], [`Builder`], [`Mode`], [`Topics`], [`TopicOptions`] |
//! | Write a handler | [`Handler`], [`handler_fn`], [`Record`], [`Codec`] |
//! | Make one call for many records | [`BatchHandler`], [`Batching`], [`Coalescer`] |
//! | Feed a pipeline of your own | [`deliveries()`] |
//! | Publish follow-up events, and act once | [`Publisher`], [`RecordId`] |
//! | Read the past again | [`Start`], [`Stop`], [`Builder::between`], [`Control::rewind`] |
//! | Deal with failures | [`Failure`], [`Retry`], [`Breaker`], [`DeadLetters`], [`replay_dead_letters`] |
//! | Protect a downstream | [`Rate`], [`Builder::adaptive_concurrency`], [`HandlerExt::layer`] |
//! | Watch, steer and stop a pool | [`Control`], [`Status`], [`Diagnosis`], [`Health`], [`Hooks`], [`shutdown_signal`] |
//!
//! # Features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `json` | on | The `Json` codec |
//! | `macros` | on | `#[handler]` and `#[batch_handler]` |
//! | `config` | off | `Settings` from TOML and environment variables, and `.properties` files |
//! | `tls` | off | [`Tls`], SCRAM and OAUTHBEARER, with the system's OpenSSL |
//! | `oidc` | off | `tls`, and tokens from an OIDC token endpoint by client credentials |
//! | `gssapi` | off | `tls`, and Kerberos, with the system's MIT Kerberos and Cyrus SASL |
//! | `metrics` | off | Prometheus metrics in your registry |
//! | `http` | off | `metrics`, and endpoints for them, for probes and for a status page, with axum 0.8 |
//! | `opentelemetry` | off | W3C trace context from record headers |
//! | `protobuf` | off | The `Protobuf` codec, for prost |
//! | `testing` | off | The `testing` module: your handlers on a simulated cluster and a paused clock |

#![warn(missing_docs, missing_debug_implementations)]

mod client;
mod coalescer;
mod engine;
mod handlers;
mod kafka;
mod layers;
mod logging;
mod observe;
mod pool;
mod publishing;
mod runtime;
mod settings;
#[cfg(feature = "testing")]
pub mod testing;
mod vocabulary;

pub use async_trait::async_trait;
pub use bytes::Bytes;
/// Turns an async function or method into a function that makes a `BatchHandler`.
///
/// ```
/// use highmark::{Batch, Failure};
/// # struct Index;
/// # impl Index { async fn add(&self, _: Vec<&String>) -> std::io::Result<()> { Ok(()) } }
///
/// #[highmark::batch_handler(text, size = 500, wait = "20ms")]
/// async fn store(lines: Batch<String>, index: &Index) -> Result<(), Failure> {
///     index.add(lines.iter().map(|line| line.value()).collect()).await?;
///     Ok(())
/// }
///
/// let handler = store(Index);
/// ```
///
#[cfg(feature = "macros")]
pub use highmark_macros::batch_handler;
/// Turns an async function or method into a function that makes a `Handler`.
///
/// ```
/// use highmark::{Failure, Record};
/// # struct Mailer;
/// # impl Mailer { async fn send(&self, _: &str) -> std::io::Result<()> { Ok(()) } }
///
/// #[highmark::handler(text, timeout = "5s")]
/// async fn greet(address: Record<String>, mailer: &Mailer) -> Result<(), Failure> {
///     mailer.send(&address).await?;
///     Ok(())
/// }
///
/// let handler = greet(Mailer);
/// ```
///
#[cfg(feature = "macros")]
pub use highmark_macros::handler;
#[cfg(feature = "metrics")]
pub use prometheus;

pub use coalescer::{CoalesceError, Coalescer, CoalescerBuilder};
pub use handlers::deliveries::{Deliveries, Delivery, Receipt, deliveries};
pub use handlers::{BatchHandler, Handler, batch_handler_fn, handler_fn};
pub use kafka::letters::replay::{ReplayError, ReplayReport, replay_dead_letters};
pub use kafka::letters::selection::Replay;
pub use kafka::properties::{Kafka, Protocol};
pub use kafka::security::{Sasl, Tls};
pub use kafka::tokens::Token;
pub use layers::endpoint::{Endpoint, HandlerExt, WithFallback};
pub use layers::pool::{Call, CallService};
pub use layers::service::{HandlerService, Layered, from_batch_service, from_service};
pub use pool::Pool;
pub use pool::builder::Builder;
#[cfg(feature = "config")]
pub use pool::config::Settings;
pub use pool::control::Control;
pub use pool::signal::{Signals, shutdown_signal};
pub use publishing::{Published, Publisher};
pub use settings::batching::Batching;
pub use settings::breaker::Breaker;
pub use settings::dead_letters::{DeadLetters, TooLarge};
pub use settings::extent::{Start, Stop};
pub use settings::pool::{Mode, OutOfRange, Overrun, Scope};
pub use settings::rate::Rate;
pub use settings::retry::Retry;
pub use settings::subscription::Topics;
pub use settings::topic::TopicOptions;
pub use vocabulary::batch::{Batch, BatchIter};
pub use vocabulary::chunk::{Header, Headers};
#[cfg(feature = "json")]
pub use vocabulary::codec::Json;
pub use vocabulary::codec::{Codec, Nullable, Raw, Text};
pub use vocabulary::diagnosis::{
    Bottleneck, Diagnosis, Health, OldestRecord, PartitionLag, Unavailable,
};
pub use vocabulary::encode::Encode;
pub use vocabulary::error::{ConfigError, ControlError, Error};
pub use vocabulary::failure::{BoxError, Failure, FailureClass, OrFailure};
pub use vocabulary::hooks::{Hooks, Rebalance, ShutdownStep};
pub use vocabulary::id::RecordId;
pub use vocabulary::letter::{DeadLetterSink, Letter};
pub use vocabulary::partition::TopicPartition;
#[cfg(feature = "protobuf")]
pub use vocabulary::protobuf::Protobuf;
pub use vocabulary::record::{RawRecord, Record};
pub use vocabulary::status::{PartitionStatus, Progress, Report, Status, TopicStatus};

/// The traits whose methods are called on other types: `use highmark::prelude::*`.
pub mod prelude {
    pub use crate::{HandlerExt as _, OrFailure as _};
}
