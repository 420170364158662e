//! What becomes of records that fail.
//!
//! `evidence` records what a scope's calls have shown, and `policy` decides from that alone. `handling`
//! connects both to the engine, and `eviction` finds the failing records that must give way.
//!
//! A *scope* is a set of records that share a downstream, and so its outages. Each topic is one.

pub(super) mod circuit_breaker;
pub(super) mod dead_letter_limit;
pub(super) mod eviction;
pub(super) mod evidence;
pub(super) mod handling;
pub(super) mod policy;
