//! `handmade`: what a careful user writes on rdkafka and tokio.
//!
//! Each record is a task. It waits for the record before it in its chain, and only then takes a
//! permit, so a busy key holds no worker. Permits are served first come, first served.

mod outlet;
mod partitions;
mod tracker;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use futures::stream::Abortable;
use rdkafka::Message;
use rdkafka::consumer::{Consumer, StreamConsumer};
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};

use self::outlet::Outlet;
use self::partitions::{Partition, Partitions};
use super::handler::{Handler, Place};
use super::{Stop, client};
use crate::data::Payload;
use crate::job::{Job, Mode};

/// The most unfinished records: as many as highmark buffers by default.
const BUFFER: usize = 100_000;
/// Storing an offset takes a lock in the client, so it is not done for each record.
const STORE_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_BACKOFF: Duration = Duration::from_millis(100);

pub async fn run(job: Job, handler: &'static Handler, stop: Stop) -> Result<()> {
    // From a worker thread, tasks go to a local queue instead of the runtime's shared one.
    tokio::spawn(consume(job, handler, stop)).await?
}

async fn consume(job: Job, handler: &'static Handler, stop: Stop) -> Result<()> {
    let consumer: Arc<StreamConsumer<Partitions>> =
        Arc::new(client::tuned(&job).create_with_context(Partitions::default())?);
    consumer.subscribe(&job.topics.iter().map(String::as_str).collect::<Vec<_>>())?;
    let storing = tokio::spawn(store_offsets(consumer.clone()));
    let buffer = &*Box::leak(Box::new(Semaphore::new(BUFFER)));
    let workers = &*Box::leak(Box::new(Semaphore::new(job.setup.concurrency)));
    let outlet = Outlet::of(&job)?.map(|outlet| &*Box::leak(Box::new(outlet)));
    let hasher = RandomState::new();

    let mut messages = Abortable::new(consumer.stream(), stop);
    while let Some(message) = messages.next().await {
        let Some(message) = client::survive(message)? else {
            continue;
        };
        let room = buffer.acquire().await?;
        // Tasks start in any order, so to start in arrival order they take their permits here.
        let worker = match job.setup.mode {
            Mode::Channel => Some(workers.acquire().await?),
            _ => None,
        };
        let partition = consumer.context().get(message.topic(), message.partition());
        let (offset, value) = (
            message.offset(),
            message.payload().unwrap_or_default().to_vec(),
        );
        let output = outlet.map(|outlet| (outlet, message.key().map(Vec::from)));
        // Two keys with one hash would only share a chain, so the key itself need not be copied.
        let chain = match job.setup.mode {
            Mode::Key => message.key().map(|key| hasher.hash_one(key)),
            Mode::Partition => Some(0),
            Mode::Shared | Mode::Channel => None,
        };

        let mut progress = partition.progress.lock();
        let ticket = progress.tracker.deliver(offset);
        let (turn_over, before) = chain
            .map(|chain| {
                let (turn_over, next) = oneshot::channel();
                (turn_over, progress.tails.insert(chain, (ticket, next)))
            })
            .unzip();
        drop(progress);

        tokio::spawn(async move {
            if let Some((_, before)) = before.flatten() {
                // Nothing is ever sent: the channel closes.
                let _ = before.await;
            }
            process(handler, workers, worker, &partition, offset, &value, output).await;
            let mut progress = partition.progress.lock();
            progress.tracker.finish(ticket);
            if let Some(chain) = chain
                && progress
                    .tails
                    .get(&chain)
                    .is_some_and(|(last, _)| *last == ticket)
            {
                progress.tails.remove(&chain);
            }
            drop((progress, turn_over, room));
        });
    }
    drop(messages);

    storing.abort();
    let _ = storing.await;
    tokio::task::block_in_place(move || {
        if let Err(error) = partitions::hand_over(&*consumer, &consumer.context().all()) {
            eprintln!("handmade: the last commit failed: {error}");
        }
        drop(consumer);
    });
    Ok(())
}

async fn process(
    handler: &Handler,
    workers: &'static Semaphore,
    mut reserved: Option<SemaphorePermit<'static>>,
    partition: &Partition,
    offset: i64,
    value: &[u8],
    output: Option<(&Outlet, Option<Vec<u8>>)>,
) {
    let payload: Payload = serde_json::from_slice(value).expect("the harness wrote the value");
    for attempt in 1.. {
        let place = || Place {
            topic: &partition.topic,
            partition: partition.index,
            offset,
            attempt,
        };
        let worker = match reserved.take() {
            Some(worker) => worker,
            None => workers
                .acquire()
                .await
                .expect("the semaphore is never closed"),
        };
        let mut done = handler.handle(&payload, place).await.is_ok();
        let output = output.as_ref().filter(|_| done);
        let queued = output.map(|(outlet, key)| outlet.enqueue(key.as_deref(), &payload));
        // Waiting for the broker holds the record's chain, but no worker.
        drop(worker);
        if let Some(acknowledged) = queued {
            done = acknowledged.await;
        }
        if done {
            return;
        }
        tokio::time::sleep(RETRY_BACKOFF).await;
    }
}

async fn store_offsets(consumer: Arc<StreamConsumer<Partitions>>) {
    loop {
        tokio::time::sleep(STORE_INTERVAL).await;
        // The client refuses a partition that was just revoked, whose hand-over stored it already.
        let _ = partitions::store(&*consumer, &consumer.context().all());
    }
}
