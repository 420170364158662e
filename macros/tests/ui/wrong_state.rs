#![allow(unused)]

use highmark::{Failure, Record, handler};

#[handler(text)]
async fn owned(line: Record<String>, db: String) -> Result<(), Failure> {
    Ok(())
}

#[handler(text)]
async fn mutable(line: Record<String>, count: &mut u32) -> Result<(), Failure> {
    Ok(())
}

#[handler(text)]
async fn for_ever(line: Record<String>, db: &'static str) -> Result<(), Failure> {
    Ok(())
}

struct Billing;

impl Billing {
    #[handler(text)]
    async fn mutable(&mut self, line: Record<String>) -> Result<(), Failure> {
        Ok(())
    }

    #[handler(text)]
    async fn owned(self, line: Record<String>) -> Result<(), Failure> {
        Ok(())
    }
}

fn main() {}
