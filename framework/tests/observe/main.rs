//! What a pool shows of itself, and what an operator can do to it, on the simulated cluster.

mod acting;
mod bottlenecks;
mod http;
mod lag;
mod metrics;
mod published;
mod support;
mod tracing;
