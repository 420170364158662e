//! Protobuf values through prost. A value that cannot be decoded becomes a dead letter at once.

use anyhow::Result;
use highmark::{Failure, Kafka, Pool, Record};
use highmark_examples::Demo;
use prost::Message;

#[derive(Message)]
struct Reading {
    #[prost(sint32, tag = "1")]
    celsius: i32,
}

#[highmark::handler(protobuf)]
async fn show(reading: Record<Option<Reading>>) -> Result<(), Failure> {
    match reading.value() {
        Some(reading) => println!("{} degrees", reading.celsius),
        None => println!("the sensor was removed"),
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let demo = Demo::start().await?;
    let reading = |celsius| Reading { celsius }.encode_to_vec();
    let values = [reading(-4), b"not Protobuf".to_vec(), reading(21)];
    demo.send(&values.map(|value| ("roof".into(), value)))
        .await?;

    let pool = Pool::builder(Kafka::new(&demo.brokers, &demo.group))
        .topic(&demo.topic, show())
        .dead_letter(&demo.dead_letters)
        .build()?;
    let report = pool.run_until(demo.done(&demo.group)?).await?;
    println!("{} dead letter", report.dead_lettered);
    Ok(())
}
