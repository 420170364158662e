//! `tracing`'s macros, made safe to call. The subscriber is the user's code, and its panic must not end
//! the pool or one of its threads.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs code that logs.
pub(crate) fn safely(log: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(log));
}

macro_rules! debug {
    ($($event:tt)+) => { $crate::logging::safely(|| tracing::debug!($($event)+)) };
}

macro_rules! info {
    ($($event:tt)+) => { $crate::logging::safely(|| tracing::info!($($event)+)) };
}

// `warn` would clash with the attribute.
macro_rules! warning {
    ($($event:tt)+) => { $crate::logging::safely(|| tracing::warn!($($event)+)) };
}

macro_rules! error {
    ($($event:tt)+) => { $crate::logging::safely(|| tracing::error!($($event)+)) };
}

pub(crate) use {debug, error, info, warning as warn};
