//! Turns what users hand to the builder, a handler or a tower service, into one kind of route.

pub(crate) mod endpoint;
pub(crate) mod gate;
pub(crate) mod pool;
pub(crate) mod request;
pub(crate) mod service;
