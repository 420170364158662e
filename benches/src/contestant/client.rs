//! The client settings of the contestants that use rdkafka directly.

use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, KafkaResult};

use crate::job::{Job, Protocol};

/// At-least-once commits of stored offsets, and otherwise librdkafka's defaults.
pub fn build_default_config(job: &Job) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", &job.brokers)
        .set("group.id", &job.group)
        .set("auto.offset.reset", "earliest")
        .set("enable.auto.offset.store", "false");
    config
}

/// At-least-once commits of stored offsets each second, and librdkafka at its quickest.
pub fn tuned(job: &Job) -> ClientConfig {
    let setup = &job.setup;
    let mut config = build_default_config(job);
    config
        .set("auto.commit.interval.ms", "1000")
        // By default a full queue stops fetching for a second, and each poll feeds a histogram.
        .set("fetch.queue.backoff.ms", "10")
        .set("enable.metrics.push", "false");
    match setup.protocol {
        Protocol::Cooperative => config.set("partition.assignment.strategy", "cooperative-sticky"),
        Protocol::Eager => config.set("partition.assignment.strategy", "range"),
        Protocol::Kip848 => config.set("group.protocol", "consumer"),
    };
    if setup.protocol != Protocol::Kip848 {
        // A classic member learns of a rebalance from its next heartbeat. This is highmark's default.
        config.set("heartbeat.interval.ms", "500");
    }
    if setup.live {
        // A partition that is assigned or resumed waits for the fetch in flight to return.
        config.set("fetch.wait.max.ms", "50");
    }
    if let Some(interval) = setup.poll_interval {
        let millis = interval.as_millis().to_string();
        config
            .set("max.poll.interval.ms", &millis)
            .set("session.timeout.ms", millis);
    }
    if let Some(id) = &setup.instance_id {
        config.set("group.instance.id", id);
    }
    config
}

/// Logs an error from which the client recovers by itself, and passes on any other.
pub fn survive<T>(polled: KafkaResult<T>) -> KafkaResult<Option<T>> {
    if let Err(error @ KafkaError::MessageConsumption(_)) = &polled {
        eprintln!("{error}");
        return Ok(None);
    }
    polled.map(Some)
}
