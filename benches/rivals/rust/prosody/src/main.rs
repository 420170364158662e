//! The prosody rival: its direct consumer, with no middleware and nothing to reach but the broker.

use std::sync::Arc;

use anyhow::{Result, bail};
use common::job::{Job, Mode};
use common::{Handler, Payload};
use prosody::consumer::message::UncommittedMessage;
use prosody::consumer::middleware::CloneProvider;
use prosody::consumer::{
    ConsumerConfiguration, DemandType, EventContext, EventHandler, KeyedStateConfiguration,
    ProsodyConsumer, Uncommitted,
};
use prosody::high_level::config::TriggerStoreConfiguration;
use prosody::telemetry::Telemetry;
use prosody::timers::UncommittedTimer;
use prosody::{Codec, EventIdentity, EventType};
use tokio::signal::unix::Signal;
use tokio::sync::Semaphore;

/// At this many, prosody pauses a partition, and librdkafka drops what it has fetched of it.
const MAX_UNCOMMITTED: usize = 100_000;

#[derive(Clone)]
struct Event(Payload);

impl EventIdentity for Event {
    fn event_id(&self) -> Option<&str> {
        None
    }
}

impl EventType for Event {
    fn event_type(&self) -> Option<&str> {
        None
    }
}

/// Decodes into a struct, as the other contestants do. The built-in codec builds a JSON tree.
#[derive(Default)]
struct Typed;

impl Codec for Typed {
    const FORMAT_ID: &'static str = "json";
    type Payload = Event;
    type Error = serde_json::Error;

    fn deserialize(&mut self, value: &mut [u8]) -> serde_json::Result<Event> {
        serde_json::from_slice(value).map(Event)
    }

    fn serialize_ref(&mut self, event: &Event, value: &mut Vec<u8>) -> serde_json::Result<()> {
        serde_json::to_writer(value, &event.0)
    }
}

/// The direct consumer starts every key at once, so the handler keeps the cap.
#[derive(Clone)]
struct Capped {
    handler: &'static Handler,
    workers: Arc<Semaphore>,
}

impl EventHandler for Capped {
    type Payload = Event;

    async fn on_message<C>(&self, _: C, message: UncommittedMessage<Event>, _: DemandType)
    where
        C: EventContext<Payload = Event>,
    {
        let worker = self.workers.acquire().await;
        let place = || {
            (
                message.topic().to_string(),
                message.partition(),
                message.offset(),
            )
        };
        self.handler.handle(&message.payload().0, place).await;
        drop(worker);
        message.commit().await;
    }

    async fn on_excise<C>(&self, _: C, message: UncommittedMessage<()>, _: DemandType)
    where
        C: EventContext<Payload = Event>,
    {
        message.commit().await;
    }

    async fn on_timer<C, T>(&self, _: C, timer: T, _: DemandType)
    where
        C: EventContext<Payload = Event>,
        T: UncommittedTimer,
    {
        timer.commit().await;
    }

    async fn shutdown(self) {}
}

fn main() -> Result<()> {
    common::run(consume)
}

async fn consume(job: Job, handler: &'static Handler, mut terminate: Signal) -> Result<()> {
    if let mode @ (Mode::Partition | Mode::Channel) = job.setup.mode {
        bail!("prosody keeps key order, and has no mode {mode:?}");
    }
    let configuration = ConsumerConfiguration::builder()
        .bootstrap_servers(vec![job.brokers])
        .group_id(job.group)
        .subscribed_topics(job.topics)
        .max_uncommitted(MAX_UNCOMMITTED)
        // The probe server would listen on every interface.
        .probe_port(None)
        .build()?;
    let workers = Arc::new(Semaphore::new(job.setup.concurrency.get()));
    let consumer = ProsodyConsumer::<Typed>::new(
        &configuration,
        &TriggerStoreConfiguration::InMemory,
        KeyedStateConfiguration::builder().build()?,
        CloneProvider::new(Capped { handler, workers }),
        Telemetry::new(),
    )
    .await?;
    terminate.recv().await;
    // Its poll loop stores finished offsets, and shutdown ends that loop first.
    tokio::time::sleep(5 * configuration.poll_interval).await;
    consumer.shutdown().await;
    Ok(())
}
