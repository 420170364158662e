#![allow(unused)]

use highmark::{Batch, Failure, Record, batch_handler, handler};

#[handler]
async fn no_codec(line: Record<String>) -> Result<(), Failure> {
    Ok(())
}

#[handler(text, json)]
async fn two_codecs(line: Record<String>) -> Result<(), Failure> {
    Ok(())
}

#[handler(text = true)]
async fn codec_with_value(line: Record<String>) -> Result<(), Failure> {
    Ok(())
}

#[handler(text, timeot = "5s")]
async fn unknown(line: Record<String>) -> Result<(), Failure> {
    Ok(())
}

#[handler(text, name = "a", name = "b")]
async fn twice(line: Record<String>) -> Result<(), Failure> {
    Ok(())
}

#[handler(text, name)]
async fn no_value(line: Record<String>) -> Result<(), Failure> {
    Ok(())
}

#[handler(text, name = "")]
async fn empty_name(line: Record<String>) -> Result<(), Failure> {
    Ok(())
}

#[handler(text, size = 100)]
async fn batch_option(line: Record<String>) -> Result<(), Failure> {
    Ok(())
}

#[batch_handler(text, length = 100)]
async fn unknown_in_batch(lines: Batch<String>) -> Result<(), Failure> {
    Ok(())
}

#[batch_handler(text, size = 0)]
async fn empty_batch(lines: Batch<String>) -> Result<(), Failure> {
    Ok(())
}

#[batch_handler(text, max_bytes = -1)]
async fn negative(lines: Batch<String>) -> Result<(), Failure> {
    Ok(())
}

#[batch_handler(text, one_per_key, newest_per_key)]
async fn two_rules(lines: Batch<String>) -> Result<(), Failure> {
    Ok(())
}

#[batch_handler(text, split = "no")]
async fn not_a_boolean(lines: Batch<String>) -> Result<(), Failure> {
    Ok(())
}

fn main() {}
