#![allow(unused)]

use highmark::{Failure, Record, handler};

#[handler(text)]
fn not_async(line: Record<String>) -> Result<(), Failure> {
    Ok(())
}

#[handler(text)]
struct NotAFunction;

#[handler(text)]
async unsafe fn not_safe(line: Record<String>) -> Result<(), Failure> {
    Ok(())
}

#[handler(text)]
async fn generic<T>(value: Record<T>) -> Result<(), Failure> {
    Ok(())
}

#[handler(text)]
async fn generic_state(line: Record<String>, db: &impl Sync) -> Result<(), Failure> {
    Ok(())
}

fn main() {}
