//! Publishing, start and stop positions, replay to a handler, and the two examples that use them.

mod examples;
mod layers;
mod positions;
mod producer;
mod publishing;
mod replay;
mod signals;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use highmark::handler_fn;
use highmark::{Builder, Error, Handler, Kafka, Pool, RawRecord, Record, Report, Stop, Text};
use highmark_tests::{Cluster, WAIT_TIMEOUT, shared, unique};
use parking_lot::Mutex;

/// Runs a pool that ends by itself.
#[tokio::main(flavor = "current_thread")]
async fn run(pool: Pool) -> Result<Result<Report, Error>> {
    Ok(tokio::time::timeout(WAIT_TIMEOUT, pool.run()).await?)
}

/// The records that a handler has been given, in that order.
#[derive(Clone, Default)]
struct Seen(Arc<Mutex<Vec<RawRecord>>>);

impl Seen {
    fn handler(&self) -> impl Handler<Value = String> + use<> {
        let seen = self.0.clone();
        handler_fn(Text, move |record: Record<String>| {
            seen.lock().push(record.raw().clone());
            async { Ok(()) }
        })
    }

    fn pool(&self, kafka: Kafka, topic: &str) -> Builder {
        Pool::builder(kafka).topic(topic, self.handler())
    }

    fn take(&self) -> Vec<RawRecord> {
        std::mem::take(&mut self.0.lock())
    }
}

/// All of a topic, with each partition in order.
fn read(topic: &str) -> Result<Vec<RawRecord>> {
    read_from(shared(), topic)
}

fn read_from(cluster: &Cluster, topic: &str) -> Result<Vec<RawRecord>> {
    let seen = Seen::default();
    let kafka = Kafka::new(cluster.bootstrap(), unique("reader"));
    run(seen.pool(kafka, topic).stop_at(Stop::End).build()?)??;
    Ok(seen.take())
}

fn value(record: &RawRecord) -> &str {
    str::from_utf8(record.value().unwrap()).unwrap()
}

/// A whole second an hour ago, which retention leaves alone.
fn an_hour_ago() -> SystemTime {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    SystemTime::UNIX_EPOCH + Duration::from_secs(now - 3_600)
}
