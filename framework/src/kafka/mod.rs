//! The only code that talks to Kafka: the connection's settings, the native client, and rdkafka.

mod config;
mod connector;
mod consumer;
mod denial;
mod ffi;
#[cfg(feature = "config")]
pub(crate) mod file;
pub(crate) mod letters;
mod log;
pub(crate) mod output;
pub(crate) mod producer;
pub(crate) mod properties;
mod protocol;
pub(crate) mod security;
pub(crate) mod tokens;
