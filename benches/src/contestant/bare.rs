//! `bare`: a serial loop that decodes and stores offsets. It shows the client's own pace.
//!
//! `plain` is the same loop, but makes each record's downstream call before it polls again.

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::stream::Abortable;
use rdkafka::Message;
use rdkafka::consumer::{Consumer, StreamConsumer};

use super::handler::{Handler, Place};
use super::{Stop, client};
use crate::data::Payload;
use crate::job::{Contestant, Job};

pub async fn run(job: Job, handler: &'static Handler, stop: Stop) -> Result<()> {
    let config = if job.setup.uses_client_defaults {
        client::build_default_config(&job)
    } else {
        client::tuned(&job)
    };
    let consumer: StreamConsumer = config.create()?;
    consumer.subscribe(&job.topics.iter().map(String::as_str).collect::<Vec<_>>())?;
    let plain = job.contestant == Contestant::Plain;
    let mut messages = Abortable::new(consumer.stream(), stop);
    while let Some(message) = messages.next().await {
        let Some(message) = client::survive(message)? else {
            continue;
        };
        let payload: Payload = serde_json::from_slice(message.payload().context("null value")?)?;
        let place = || Place {
            topic: message.topic(),
            partition: message.partition(),
            offset: message.offset(),
            attempt: 1,
        };
        handler.start(place);
        if plain {
            handler.call(payload.ms).await?;
        }
        handler.end(&payload, true, place);
        let stored = consumer.store_offset_from_message(&message);
        // An evicted member no longer has the partition.
        if !plain {
            stored?;
        }
    }
    Ok(())
}
