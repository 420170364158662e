//! highmark's own Kafka client, for all that reads and for commits.
//!
//! `kafka-protocol` encodes requests and decodes responses. All I/O runs on the [`cluster`]'s one thread.

pub(super) mod admin;
pub(super) mod batch;
pub(super) mod cluster;
pub(super) mod connection;
pub(super) mod error;
pub(super) mod fetcher;
