#![allow(unused)]

use highmark::{Batch, Failure, Record, batch_handler, handler};

#[handler(text, timeout = "5")]
async fn no_unit(line: Record<String>) -> Result<(), Failure> {
    Ok(())
}

#[handler(text, timeout = 5)]
async fn no_quotes(line: Record<String>) -> Result<(), Failure> {
    Ok(())
}

#[handler(text, timeout = "0s")]
async fn zero(line: Record<String>) -> Result<(), Failure> {
    Ok(())
}

#[batch_handler(text, wait = "2 jiffies")]
async fn unknown_unit(lines: Batch<String>) -> Result<(), Failure> {
    Ok(())
}

fn main() {}
