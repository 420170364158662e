//! Runs your handlers and pool settings on the production engine, with no broker.
//!
//! A [`Cluster`] lives in memory and keeps time by tokio's clock. With that clock paused, as under
//! `#[tokio::test(start_paused = true)]`, an hour of backoff takes milliseconds and every run is the same.
//!
//! ```
//! use highmark::testing::{Cluster, Message};
//! use highmark::{OrFailure, Pool, Record, Text, handler_fn};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), highmark::BoxError> {
//! let cluster = Cluster::new();
//! cluster.create_topic("amounts", 1);
//! cluster.create_topic("amounts.dlq", 1);
//! cluster.send("amounts", Message::new("12").key("alice"));
//! cluster.send("amounts", Message::new("twelve").key("bob"));
//!
//! let parse = handler_fn(Text, |amount: Record<String>| async move {
//!     amount.parse::<u32>().or_dead_letter()?;
//!     Ok(())
//! });
//! let pool = Pool::builder(cluster.kafka("billing"))
//!     .topic("amounts", parse)
//!     .dead_letter("amounts.dlq")
//!     .build()?;
//! let member = cluster.start(pool);
//! member.caught_up().await;
//! member.stop().await?;
//!
//! let group = cluster.group("billing");
//! assert_eq!(group.succeeded().len(), 1);
//! assert_eq!(group.dead_lettered()[0].key(), Some(&b"bob"[..]));
//! assert_eq!(group.committed("amounts", 0), Some(2));
//! # Ok(())
//! # }
//! ```
//!
//! This is test code: a mistake, such as sending to a topic that does not exist, panics and says why.

mod cluster;
#[doc(hidden)]
#[allow(missing_docs, missing_debug_implementations)]
pub mod faults;
mod group;
#[doc(hidden)]
#[allow(missing_docs)]
pub mod journal;
mod member;
mod message;
mod simulated;
mod wait;

#[doc(hidden)]
pub use crate::engine::drills;
pub use cluster::Cluster;
pub use group::{Attempt, Group};
pub use journal::Outcome;
pub use member::Member;
pub use message::Message;
pub use wait::until;
