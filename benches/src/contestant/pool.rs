//! `highmark`: a pool on the library's defaults, except where the job says otherwise.

use std::future::pending;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::Abortable;
use highmark::prometheus::{Registry, TextEncoder};
use highmark::{
    Batch, Batching, Builder, Coalescer, Codec, Failure, HandlerExt, Json, Kafka, Pool, Publisher,
    Rate, Record, TopicOptions, batch_handler_fn, handler_fn,
};
use tower::util::MapRequestLayer;

use super::handler::{Handler, Place};
use super::{Stop, meter};
use crate::data::Payload;
use crate::job::{BATCH_SIZE, Job, Mode, Protocol, Style, Work};

/// The longest that a batch or a coalesced call waits to fill.
const GATHER: Duration = Duration::from_millis(50);

pub async fn run(job: Job, handler: &'static Handler, stop: Stop) -> Result<()> {
    let setup = &job.setup;
    let kafka = kafka(&job);
    let mut builder = Pool::builder(kafka.clone()).mode(match setup.mode {
        Mode::Partition => highmark::Mode::PartitionOrdered,
        Mode::Key => highmark::Mode::KeyOrdered,
        Mode::Shared => highmark::Mode::SharedPool,
        Mode::Channel => highmark::Mode::BoundedChannel {
            capacity: setup.capacity.unwrap_or(10 * setup.concurrency),
        },
    });
    builder = if setup.adaptive {
        builder.adaptive_concurrency(setup.concurrency)
    } else {
        builder.concurrency(setup.concurrency)
    };
    if let Some(rate) = setup.rate_limit {
        builder = builder.rate_limit(Rate::per_second(rate));
    }
    if let Some(topic) = &setup.dead_letter {
        builder = builder.dead_letter(topic.as_str());
    }
    if setup.metrics {
        let registry = Registry::new();
        builder = builder.metrics(&registry);
        tokio::spawn(scrape(registry));
    }
    for topic in &job.topics {
        builder = match &setup.work {
            Work::Publish(to) => builder.topic(topic, relay(handler, kafka.publisher(to, Json)?)),
            _ => route(builder, topic, setup.style, handler)?,
        };
    }

    let pool = builder.build()?;
    let control = pool.control();
    let stop = async move {
        let _ = Abortable::new(pending::<()>(), stop).await;
        meter::rebalanced(control.status().rebalances.saturating_sub(1));
    };
    let report = pool.run_until(stop).await?;
    ensure!(report.committed, "the last commit did not land");
    Ok(())
}

/// Does a scrape's work, far more often than Prometheus would.
async fn scrape(registry: Registry) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let _ = std::hint::black_box(TextEncoder::new().encode_to_string(&registry.gather()));
    }
}

fn kafka(job: &Job) -> Kafka {
    let mut kafka = Kafka::new(&job.brokers, &job.group).protocol(match job.setup.protocol {
        Protocol::Cooperative => highmark::Protocol::CooperativeSticky,
        Protocol::Kip848 => highmark::Protocol::Consumer,
        Protocol::Eager => highmark::Protocol::Range,
    });
    if let Some(interval) = job.setup.poll_interval {
        kafka = kafka
            .max_poll_interval(interval)
            .session_timeout(interval)
            .heartbeat_interval(interval / 6);
    }
    match &job.setup.instance_id {
        Some(id) => kafka.instance_id(id),
        None => kafka,
    }
}

fn route(
    builder: Builder,
    topic: &str,
    style: Style,
    handler: &'static Handler,
) -> Result<Builder> {
    let closure = handler_fn(Json, move |record: Record<Payload>| async move {
        Ok(handler.handle(&record, || place(&record)).await?)
    });
    Ok(match style {
        Style::Closure => builder.topic(topic, closure),
        Style::Trait => builder.topic(topic, ByTrait(handler)),
        Style::Macro => builder.topic(topic, by_macro(handler)),
        Style::Layered => {
            let pass = || MapRequestLayer::new(|record: Record<Payload>| record);
            builder.topic(topic, closure.layer(pass()).layer(pass()).layer(pass()))
        }
        Style::Batch => builder.topic_with(
            topic,
            batch_handler_fn(Json, move |batch| batched(batch, handler)),
            TopicOptions::new().batching(Batching::new(BATCH_SIZE, GATHER)),
        ),
        Style::Coalesced => {
            let coalescer = Coalescer::builder()
                .size(BATCH_SIZE)
                .wait(GATHER)
                .build_fn(move |waits: Vec<u32>| async move {
                    meter::coalesced_call();
                    handler.call(waits[0]).await.map(|()| vec![(); waits.len()])
                })?;
            let coalesced = move |record: Record<Payload>| {
                let coalescer = coalescer.clone();
                async move {
                    handler.start(|| place(&record));
                    let called = coalescer.call(record.ms).await;
                    handler.end(&record, called.is_ok(), || place(&record));
                    Ok(called?)
                }
            };
            builder.topic(topic, handler_fn(Json, coalesced))
        }
    })
}

struct ByTrait(&'static Handler);

impl highmark::Handler for ByTrait {
    type Value = Payload;

    fn codec(&self) -> impl Codec<Payload> {
        Json
    }

    async fn handle(&self, record: Record<Payload>) -> Result<(), Failure> {
        Ok(self.0.handle(&record, || place(&record)).await?)
    }
}

#[highmark::handler(json)]
async fn by_macro(record: Record<Payload>, handler: &Handler) -> Result<(), Failure> {
    Ok(handler.handle(&record, || place(&record)).await?)
}

#[highmark::handler(json)]
async fn relay(
    record: Record<Payload>,
    handler: &Handler,
    out: &Publisher<Json>,
) -> Result<(), Failure> {
    handler.handle(&record, || place(&record)).await?;
    out.publish(&record, record.value());
    Ok(())
}

/// One downstream call, which takes effect record by record.
async fn batched(batch: Batch<Payload>, handler: &Handler) -> Result<(), Failure> {
    meter::started();
    handler.call(batch.records()[0].ms).await?;
    for record in &batch {
        handler.start(|| place(record));
        handler.end(record, true, || place(record));
    }
    Ok(())
}

fn place(record: &Record<Payload>) -> Place<'_> {
    Place {
        topic: record.topic(),
        partition: record.partition(),
        offset: record.offset(),
        attempt: record.attempt(),
    }
}
