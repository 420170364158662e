//! Pools on the simulated cluster, through the public API and on a virtual clock.

mod adaptive;
mod backpressure;
mod batch_failures;
mod batches;
mod breaker;
mod building;
mod checkpoints;
mod coalescer;
mod control;
mod dead_letters;
mod deliveries;
mod guard;
mod hand_over;
mod hooks;
mod kit;
mod layers;
mod macros;
mod membership;
mod modes;
mod offsets;
mod rates;
mod records;
mod retries;
mod shutdown;
mod support;
