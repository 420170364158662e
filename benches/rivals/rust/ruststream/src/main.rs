//! The ruststream rival: tracked commits, and a pool of workers or of hashed lanes.

use anyhow::{Result, bail};
use common::job::{Job, Mode};
use common::{Handler, Payload};
use ruststream::runtime::{Context, Handle, HandlerOutcome};
use ruststream_rdkafka::context::KafkaContext;
use ruststream_rdkafka::context::keys::Offset;
use ruststream_rdkafka::prelude::*;
use tokio::signal::unix::Signal;

/// Asks for no Kafka context, which would cost a copy of each key.
struct Timed(&'static Handler);

impl Handle<Payload> for Timed {
    async fn handle(
        &self,
        payload: &Payload,
        (): &(),
        _: &mut Context<'_>,
    ) -> Result<(), HandlerOutcome> {
        self.0.handle(payload, Default::default).await;
        Ok(())
    }
}

struct WithLedger(&'static Handler);

impl Handle<Payload, (), (), KafkaContext> for WithLedger {
    async fn handle(
        &self,
        payload: &Payload,
        (): &(),
        record: &mut Context<'_, KafkaContext>,
    ) -> Result<(), HandlerOutcome> {
        let place = (
            record.context(Topic).to_string(),
            record.context(Partition),
            record.context(Offset),
        );
        self.0.handle(payload, move || place.clone()).await;
        Ok(())
    }
}

fn main() -> Result<()> {
    common::run(consume)
}

async fn consume(job: Job, handler: &'static Handler, mut terminate: Signal) -> Result<()> {
    let [name] = &job.topics[..] else {
        bail!("the ruststream rival reads one topic");
    };
    let lanes = match job.setup.mode {
        Mode::Partition => Some(LaneKey::Partition),
        Mode::Key => Some(LaneKey::RecordKey),
        Mode::Shared => None,
        Mode::Channel => bail!("ruststream cannot start records in the order of their arrival"),
    };
    let mut topic = KafkaTopic::new(name.clone())
        .group(&job.group)
        .start(StartOffset::Earliest)
        .commit(Commit::Tracked)
        .assignment(Assignment::CooperativeSticky)
        .lane_key(lanes.unwrap_or_default())
        .config("auto.commit.interval.ms", "1000")
        .config("heartbeat.interval.ms", "500")
        .config("fetch.queue.backoff.ms", "10")
        .config("enable.metrics.push", "false");
    if job.setup.live {
        topic = topic.config("fetch.wait.max.ms", "50");
    }

    let broker = KafkaBroker::new(job.brokers.split(','));
    let app = RustStream::new(AppInfo::new("rival", "0")).with_broker(broker, |scope| {
        // The two handlers' builders share no trait that a function could name in a line.
        macro_rules! mount {
            ($body:expr) => {{
                let plain = subscriber(name.clone(), $body);
                let pooled = match lanes {
                    Some(_) => plain.workers_by_key(job.setup.concurrency),
                    None => plain.workers(job.setup.concurrency),
                };
                scope.include(pooled.build().map_source(|_| topic));
            }};
        }
        match job.ledger {
            Some(_) => mount!(WithLedger(handler)),
            None => mount!(Timed(handler)),
        }
    });
    let stop = async move {
        terminate.recv().await;
    };
    Ok(app.run_until(stop).await?)
}
