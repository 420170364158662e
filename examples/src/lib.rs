//! What the examples share: a cluster to run on, and orders to handle.
//!
//! None of this is needed to use highmark. Each program in `examples/` takes `--brokers HOST:PORT`, and
//! without it runs on librdkafka's embedded mock cluster.

mod demo;
mod offsets;
mod shop;

pub use demo::{Demo, own_settings};
pub use offsets::Offsets;
pub use shop::Shop;

use serde::{Deserialize, Serialize};

/// The value of most examples' records. Its key is the customer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub id: u32,
    pub customer: String,
    pub cents: i64,
}

/// `count` orders with rising ids, placed by `customers` customers in turn.
pub fn orders(count: u32, customers: u32) -> Vec<Order> {
    let order = |id| Order {
        id,
        customer: format!("customer-{}", id % customers),
        cents: 100 + i64::from(id),
    };
    (0..count).map(order).collect()
}

/// Compiles the README's code.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
