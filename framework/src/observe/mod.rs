//! Shows a pool to the outside: Prometheus metrics, HTTP endpoints and tracing spans.
//!
//! Metrics and pages are made from a snapshot when somebody asks. None holds a key or a value.

#[cfg(feature = "metrics")]
mod families;
#[cfg(feature = "http")]
pub(crate) mod http;
#[cfg(feature = "metrics")]
pub(crate) mod metrics;
pub(crate) mod span;
