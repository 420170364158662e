#![allow(unused)]

use highmark::{Failure, Record, handler};

#[handler(text)]
async fn count(line: Record<String>) -> Result<(), Failure> {
    let shared = std::rc::Rc::new(1);
    std::future::ready(()).await;
    drop(shared);
    Ok(())
}

fn main() {}
