//! Every test that needs a real broker. They are one program so that they can share one.
//!
//! Tests run side by side, each on topics and groups of its own. Set `HIGHMARK_TEST_BROKERS` to
//! use a broker that runs already; only tests that reach into a broker then start one.

mod brokers;
mod chaos;
mod checkpoints;
mod commits;
mod connections;
mod contract;
mod differential;
mod failure_policy;
mod failures;
mod fetching;
mod launcher;
mod leave_group;
mod membership;
mod memory;
mod modes;
mod monitoring;
mod partial_responses;
mod rate_limits;
mod rebalances;
mod records;
mod services;
mod shutdown;
mod stage;
mod topics;
