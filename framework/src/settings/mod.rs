//! The values that users configure a pool with. Each defines, documents and checks its own options.

pub(crate) mod batching;
pub(crate) mod breaker;
pub(crate) mod budget;
pub(crate) mod dead_letters;
pub(crate) mod extent;
pub(crate) mod pool;
pub(crate) mod rate;
pub(crate) mod retry;
pub(crate) mod subscription;
pub(crate) mod topic;
