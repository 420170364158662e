//! Safe wrappers for what librdkafka offers and the `rdkafka` crate does not, or not safely.
//!
//! This is the one module of the workspace that may use `unsafe`.

#![allow(unsafe_code)]

#[cfg(feature = "tls")]
pub(super) mod client_certificate;
mod code;
mod handle;
mod join_monitor;
mod oauth;
mod producer;
mod queue;
mod topic_config;

use std::ffi::{CStr, CString, c_char, c_int};
use std::time::Duration;

use rdkafka::bindings::*;
use rdkafka::error::RDKafkaErrorCode;

use code::{Code, rd_kafka_err2str, rd_kafka_error_code};

pub(super) use handle::Handle;
pub(super) use join_monitor::JoinMonitor;
pub(super) use producer::Outbound;
pub(super) use queue::{Notice, Queue};
pub(super) use topic_config::ReplicaCounts;

/// An error of librdkafka's or of a broker's.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub(super) struct Fault {
    pub code: RDKafkaErrorCode,
    pub text: String,
}

impl Fault {
    fn check(code: impl Into<Code>) -> Result<(), Self> {
        let code = code.into();
        // SAFETY: the description is a C string, which lasts until this thread's next call.
        unsafe { Self::explained(code, rd_kafka_err2str(code)) }
    }

    /// # Safety
    /// `reason` is null or a C string.
    unsafe fn explained(code: Code, reason: *const c_char) -> Result<(), Self> {
        if code == Code::NONE {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        let text = unsafe { text(reason) };
        Err(match code.known() {
            Some(code) => Self { code, text },
            None => Self {
                code: RDKafkaErrorCode::Unknown,
                text: format!(
                    "Kafka error code {}, which this client does not know ({text})",
                    code.0
                ),
            },
        })
    }

    /// # Safety
    /// `error` is null, or live and the caller's to destroy.
    unsafe fn take(error: *mut rd_kafka_error_t) -> Result<(), Self> {
        if error.is_null() {
            return Ok(());
        }
        // SAFETY: the error is read before it is destroyed.
        unsafe {
            let result = Self::explained(rd_kafka_error_code(error), rd_kafka_error_string(error));
            rd_kafka_error_destroy(error);
            result
        }
    }
}

/// # Safety
/// `raw` is null or a C string.
unsafe fn text(raw: *const c_char) -> String {
    if raw.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(raw) }.to_string_lossy().into()
}

/// # Safety
/// `start` is null, or points to `len` values that live and stay unchanged for `'a`.
#[inline]
unsafe fn slice<'a, T>(start: *const T, len: usize) -> &'a [T] {
    if start.is_null() {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(start, len) }
}

/// A topic's name has no zero byte: it was checked, or it came from a C string.
fn c_string(topic: &str) -> CString {
    CString::new(topic).unwrap_or_default()
}

fn millis(timeout: Duration) -> c_int {
    timeout.as_millis().try_into().unwrap_or(c_int::MAX)
}
