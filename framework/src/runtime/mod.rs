//! The thread and the tasks that carry out the engine's decisions.
//!
//! One *driver* moves events from the client to the engine and commands back. One *lane* for each of
//! tokio's workers runs handler calls. They share the engine under one lock, taken once per chunk of
//! work and never while user code runs.

mod driver;
mod hooks;
mod lane;
pub(crate) mod log;
mod outcome;
pub(crate) mod run;
pub(crate) mod shared;
mod sinks;
mod slots;
mod wakeup;
pub(crate) mod work;
