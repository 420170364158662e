#![allow(unused)]

use highmark::{Batch, Failure, Record, batch_handler, handler};

#[handler(text)]
async fn none() -> Result<(), Failure> {
    Ok(())
}

#[handler(text)]
async fn bare_value(line: String) -> Result<(), Failure> {
    Ok(())
}

#[handler(text)]
async fn borrowed(line: &Record<String>) -> Result<(), Failure> {
    Ok(())
}

#[handler(text)]
async fn borrowed_value(line: Record<&str>) -> Result<(), Failure> {
    Ok(())
}

#[handler(text)]
async fn state_first(db: &u32, line: Record<String>) -> Result<(), Failure> {
    Ok(())
}

#[handler(text)]
async fn batch(lines: Batch<String>) -> Result<(), Failure> {
    Ok(())
}

#[batch_handler(text)]
async fn record(line: Record<String>) -> Result<(), Failure> {
    Ok(())
}

#[batch_handler(text)]
async fn vector(lines: Vec<String>) -> Result<(), Failure> {
    Ok(())
}

fn main() {}
