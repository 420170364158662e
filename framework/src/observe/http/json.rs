//! The body of `/status` and of the admin's `/diagnosis`. Times are in seconds, and what is unknown is `null`.

use std::time::Duration;

use serde_json::{Value, json};

use super::{View, get_class_name};

pub(super) fn status(group: &str, view: &View) -> Value {
    let (status, diagnosis) = (&view.status, &view.diagnosis);
    let seconds = |time: Option<Duration>| time.map(|time| time.as_secs_f64());
    let bottleneck = diagnosis.bottleneck.as_ref().map(|bottleneck| {
        json!({
            "cause": bottleneck.name(),
            "text": bottleneck.to_string(),
            "advice": bottleneck.advice(),
        })
    });
    let topics = status.topics.iter().map(|topic| {
        json!({
            "name": topic.name,
            "handler": topic.handler,
            "breaker_open": topic.breaker_open,
            "flooded": topic.flooded,
        })
    });
    let unavailable = diagnosis.unavailable_topics.iter();
    let unavailable = unavailable.map(|(name, why)| json!({"name": name, "reason": why.name()}));
    let partitions = status.partitions.iter().zip(&diagnosis.partitions);
    let partitions = partitions.map(|(state, lag)| {
        let oldest = lag.oldest.as_ref().map(|record| {
            json!({
                "offset": record.offset,
                "age_seconds": record.age.as_secs_f64(),
                "failures": record.failures,
                "failure_class": record.failure_class.map(get_class_name),
                "error": record.error,
            })
        });
        json!({
            "topic": lag.partition.topic(),
            "partition": lag.partition.partition(),
            "committed": lag.committed,
            "highmark": state.highmark,
            "log_end": lag.log_end,
            "committed_lag": lag.committed_lag,
            "unfinished_lag": lag.unfinished_lag,
            "buffered": state.buffered,
            "running": lag.running,
            "paused": state.paused,
            "draining": state.draining,
            "oldest": oldest,
        })
    });
    json!({
        "group": group,
        "health": view.health.name(),
        "bottleneck": bottleneck,
        "input_rate": diagnosis.input_rate,
        "output_rate": diagnosis.output_rate,
        "lag": diagnosis.lag,
        "lag_growth": diagnosis.lag_growth,
        "seconds_to_catch_up": seconds(diagnosis.time_to_catch_up),
        "seconds_to_retention": seconds(diagnosis.time_to_retention),
        "log_end_age_seconds": seconds(diagnosis.log_end_age),
        "concurrency": status.concurrency,
        "running": status.running,
        "buffered_records": status.buffered_records,
        "buffered_bytes": status.buffered_bytes,
        "finished": status.finished,
        "retried": status.retried,
        "dead_lettered": status.dead_lettered,
        "skipped": status.skipped,
        "topics": Vec::from_iter(topics),
        "unavailable_topics": Vec::from_iter(unavailable),
        "partitions": Vec::from_iter(partitions),
    })
}
