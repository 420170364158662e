#![allow(unused)]

use highmark::{Failure, Record, handler};

#[handler(text)]
async fn nothing(line: Record<String>) {}

#[handler(text)]
async fn unit(line: Record<String>) -> () {}

#[handler(text)]
async fn value(line: Record<String>) -> Result<u32, Failure> {
    Ok(1)
}

#[handler(text)]
async fn verdict(line: Record<String>) -> bool {
    true
}

fn main() {}
