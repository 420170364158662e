//! Support for tests and benchmarks that need a real Apache Kafka broker.
//!
//! [`Cluster`] runs the broker, [`Admin`] and [`Writer`] set up and inspect topics and groups,
//! [`Worker`] runs the `worker` program, and [`Ledger`] says whether what it did was right.
//! Nothing started here outlives the process that started it.

mod admin;
#[cfg(test)]
mod architecture;
pub mod chaos;
mod cli;
mod cluster;
mod group;
pub mod history;
mod ledger;
mod proxy;
mod scratch;
pub mod simulation;
mod wait;
mod wire;
mod worker;
mod writer;

pub use admin::{Admin, Commit, unique};
pub use cli::{exit_code, property};
pub use cluster::release::{
    KAFKA_VERSION_VARIABLE, ProtocolCase, filter_protocols, get_kafka_version,
    report_kip_848_omitted, supports_kip_848,
};
pub use cluster::{BROKERS_VARIABLE, Cluster, Options, local, shared};
pub use group::{Group, Member};
pub use history::{Findings, Order};
pub use ledger::{Event, Ledger, LedgerWriter, Place, Step};
pub use nix::sys::signal::Signal;
pub use proxy::{FetchSummary, Proxy, RequestFilter, ResponseFault};
pub use scratch::Scratch;
pub use wait::{WAIT_TIMEOUT, wait_for, wait_until};
pub use worker::{Worker, memory_kib};
pub use writer::{Message, Sent, Writer};
