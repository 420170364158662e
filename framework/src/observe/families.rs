//! Every metric: its name, its labels besides `group`, and where its value comes from.
//!
//! A label is a topic, a partition or one of a fixed set of words, so the series are bounded.

use std::sync::Arc;

use prometheus::proto::MetricType::{self, COUNTER, GAUGE, HISTOGRAM};

use super::metrics::Series;
use crate::engine::observe::meters::{Closed, Histogram, Tally};
use crate::engine::observe::readings::Readings;
use crate::vocabulary::diagnosis::{Bottleneck, PartitionLag};

pub(super) struct Family {
    pub name: &'static str,
    pub kind: MetricType,
    pub labels: &'static [&'static str],
    pub help: &'static str,
    pub read: fn(&Readings, &mut Series<'_>),
}

pub(super) const FAMILIES: &[Family] = &[
    Family {
        name: "kafka_consumer_rebalance_total",
        kind: COUNTER,
        labels: &[],
        help: "Rebalances in which this member joined, gained or gave up partitions.",
        read: |r, out| out.put(&[], r.rebalances.count as f64),
    },
    Family {
        name: "kafka_consumer_last_rebalance_seconds",
        kind: GAUGE,
        labels: &[],
        help: "How long the last rebalance took, from the join or revocation to the next assignment.",
        read: |r, out| out.put(&[], r.rebalances.last_time.as_secs_f64()),
    },
    Family {
        name: "kafka_consumer_rebalance_time_avg_seconds",
        kind: GAUGE,
        labels: &[],
        help: "The mean of those times since the pool started.",
        read: |r, out| {
            out.put(
                &[],
                (r.rebalances.total_time / r.rebalances.timed.max(1)).as_secs_f64(),
            )
        },
    },
    Family {
        name: "kafka_consumer_group_member_count",
        kind: GAUGE,
        labels: &[],
        help: "Members of the group, by its coordinator.",
        read: |r, out| out.put(&[], r.members.map(|it| it as f64)),
    },
    Family {
        name: "highmark_live",
        kind: GAUGE,
        labels: &[],
        help: "1 unless the pool is hung or has stopped.",
        read: |r, out| out.put(&[], f64::from(r.health.is_live())),
    },
    Family {
        name: "highmark_records_total",
        kind: COUNTER,
        labels: &["topic", "outcome"],
        help: "Records by outcome. A record is retried once for each failed attempt that is run again.",
        read: |r, out| {
            for (topic, tally) in &r.tallies {
                out.put(&[topic, "succeeded"], tally.succeeded as f64);
                out.put(&[topic, "retried"], tally.retried as f64);
                out.put(&[topic, "dead_lettered"], tally.dead_lettered as f64);
                out.put(&[topic, "skipped"], tally.skipped as f64);
            }
        },
    },
    Family {
        name: "highmark_records_abandoned_total",
        kind: COUNTER,
        labels: &[],
        help: "Records whose attempt a drain deadline or a lost partition cancelled.",
        read: |r, out| out.put(&[], r.abandoned as f64),
    },
    Family {
        name: "highmark_records_lost_total",
        kind: COUNTER,
        labels: &["topic"],
        help: "Offsets that retention deleted before they were read.",
        read: |r, out| {
            for (topic, tally) in &r.tallies {
                out.put(&[topic], tally.missing as f64);
            }
        },
    },
    Family {
        name: "highmark_handler_seconds",
        kind: HISTOGRAM,
        labels: &["topic"],
        help: "How long handler calls took. A batch is one call.",
        read: |r, out| times(r, out, |tally| &tally.handler_time),
    },
    Family {
        name: "highmark_queue_seconds",
        kind: HISTOGRAM,
        labels: &["topic"],
        help: "From a record's arrival in the buffer to its first attempt.",
        read: |r, out| times(r, out, |tally| &tally.queue_time),
    },
    Family {
        name: "highmark_end_to_end_seconds",
        kind: HISTOGRAM,
        labels: &["topic"],
        help: "From a record's timestamp to its success.",
        read: |r, out| times(r, out, |tally| &tally.end_to_end_time),
    },
    Family {
        name: "highmark_running_calls",
        kind: GAUGE,
        labels: &[],
        help: "Handler calls under way.",
        read: |r, out| out.put(&[], r.status.running as f64),
    },
    Family {
        name: "highmark_running_records",
        kind: GAUGE,
        labels: &[],
        help: "Records in calls.",
        read: |r, out| {
            out.put(
                &[],
                r.diagnosis
                    .partitions
                    .iter()
                    .map(|it| it.running)
                    .sum::<usize>() as f64,
            )
        },
    },
    Family {
        name: "highmark_concurrency_limit",
        kind: GAUGE,
        labels: &[],
        help: "The present limit on handler calls.",
        read: |r, out| out.put(&[], r.status.concurrency as f64),
    },
    Family {
        name: "highmark_buffered_records",
        kind: GAUGE,
        labels: &[],
        help: "Records in the buffer, running ones included.",
        read: |r, out| out.put(&[], r.status.buffered_records as f64),
    },
    Family {
        name: "highmark_buffered_bytes",
        kind: GAUGE,
        labels: &[],
        help: "The memory that they take.",
        read: |r, out| out.put(&[], r.status.buffered_bytes as f64),
    },
    Family {
        name: "highmark_assigned_partitions",
        kind: GAUGE,
        labels: &[],
        help: "Partitions of this member.",
        read: |r, out| out.put(&[], r.status.partitions.len() as f64),
    },
    Family {
        name: "highmark_committed_lag",
        kind: GAUGE,
        labels: &["topic", "partition"],
        help: "Retained offsets from the commit to the log's end.",
        read: |r, out| partitions(r, out, |_, it| Some(it.committed_lag? as f64)),
    },
    Family {
        name: "highmark_unfinished_lag",
        kind: GAUGE,
        labels: &["topic", "partition"],
        help: "Records that are not finished, read or not.",
        read: |r, out| partitions(r, out, |_, it| Some(it.unfinished_lag? as f64)),
    },
    Family {
        name: "highmark_oldest_unfinished_seconds",
        kind: GAUGE,
        labels: &["topic", "partition"],
        help: "How long this member has had the record that the commit waits for; 0 if there is none.",
        read: |r, out| {
            partitions(r, out, |_, it| {
                Some(it.oldest.as_ref().map_or(0.0, |it| it.age.as_secs_f64()))
            })
        },
    },
    Family {
        name: "highmark_oldest_unfinished_offset",
        kind: GAUGE,
        labels: &["topic", "partition"],
        help: "That record's offset.",
        read: |r, out| partitions(r, out, |_, it| Some(it.oldest.as_ref()?.offset as f64)),
    },
    Family {
        name: "highmark_log_end_age_seconds",
        kind: GAUGE,
        labels: &[],
        help: "How long ago the least recent log end was read. Lag is no fresher than this.",
        read: |r, out| out.put(&[], r.diagnosis.log_end_age.map(|it| it.as_secs_f64())),
    },
    Family {
        name: "highmark_input_rate",
        kind: GAUGE,
        labels: &[],
        help: "Offsets written to this member's partitions per second.",
        read: |r, out| out.put(&[], r.diagnosis.input_rate),
    },
    Family {
        name: "highmark_time_to_catch_up_seconds",
        kind: GAUGE,
        labels: &[],
        help: "When the lag will be gone. Absent while it does not shrink.",
        read: |r, out| out.put(&[], r.diagnosis.time_to_catch_up.map(|it| it.as_secs_f64())),
    },
    Family {
        name: "highmark_time_to_retention_seconds",
        kind: GAUGE,
        labels: &[],
        help: "When retention will delete an unfinished record. Absent while it does not gain.",
        read: |r, out| {
            out.put(
                &[],
                r.diagnosis.time_to_retention.map(|it| it.as_secs_f64()),
            )
        },
    },
    Family {
        name: "highmark_bottleneck",
        kind: GAUGE,
        labels: &["cause"],
        help: "1 for the cause that holds the pool back, if any does.",
        read: |r, out| {
            let found = r.diagnosis.bottleneck.as_ref().map(Bottleneck::name);
            for &cause in Bottleneck::NAMES {
                out.put(&[cause], f64::from(found == Some(cause)));
            }
        },
    },
    Family {
        name: "highmark_topic_unavailable",
        kind: GAUGE,
        labels: &["topic", "reason"],
        help: "1 for a subscribed topic that is missing or denied.",
        read: |r, out| {
            for (topic, why) in &r.diagnosis.unavailable_topics {
                out.put(&[topic, why.name()], 1.0);
            }
        },
    },
    Family {
        name: "highmark_paused_partitions",
        kind: GAUGE,
        labels: &["reason"],
        help: "Partitions that start nothing, or for the reason buffer fetch nothing.",
        read: |r, out| {
            for (reason, count) in r.pauses {
                out.put(&[reason], count as f64);
            }
        },
    },
    Family {
        name: "highmark_fetch_stops_total",
        kind: COUNTER,
        labels: &[],
        help: "Times that a partition's fetching was stopped to keep the buffer fair and bounded.",
        read: |r, out| out.put(&[], r.status.fetch_stops as f64),
    },
    Family {
        name: "highmark_commits_total",
        kind: COUNTER,
        labels: &[],
        help: "Commit requests that have ended, however they did.",
        read: |r, out| out.put(&[], r.commits as f64),
    },
    Family {
        name: "highmark_commit_failures_total",
        kind: COUNTER,
        labels: &[],
        help: "Those that failed for at least one partition.",
        read: |r, out| out.put(&[], r.commit_failures as f64),
    },
    Family {
        name: "highmark_checkpoint_bytes",
        kind: GAUGE,
        labels: &["topic", "partition"],
        help: "The size of the last acknowledged commit's metadata.",
        read: |r, out| partitions(r, out, |place, _| Some(r.checkpoint_bytes[place]? as f64)),
    },
    Family {
        name: "highmark_poll_budget_used_ratio",
        kind: GAUGE,
        labels: &[],
        help: "The longest running call as a share of max.poll.interval.ms.",
        read: |r, out| out.put(&[], r.poll_budget_used),
    },
    Family {
        name: "highmark_overruns_total",
        kind: COUNTER,
        labels: &[],
        help: "Attempts that outlasted max.poll.interval.ms.",
        read: |r, out| out.put(&[], r.status.overruns as f64),
    },
    Family {
        name: "highmark_batch_size",
        kind: HISTOGRAM,
        labels: &["topic"],
        help: "Records per batch.",
        read: |r, out| {
            for (topic, tally) in batched(r) {
                out.put_histogram(&[topic], &tally.batch_size, 1.0);
            }
        },
    },
    Family {
        name: "highmark_batches_total",
        kind: COUNTER,
        labels: &["topic", "reason"],
        help: "Batches by why they closed.",
        read: |r, out| {
            for (topic, tally) in batched(r) {
                for (reason, count) in Closed::NAMES.into_iter().zip(tally.batches) {
                    out.put(&[topic, reason], count as f64);
                }
            }
        },
    },
    Family {
        name: "highmark_breaker_open",
        kind: GAUGE,
        labels: &["topic"],
        help: "1 while the topic's circuit breaker is open.",
        read: |r, out| {
            for topic in &r.status.topics {
                out.put(&[&topic.name], f64::from(topic.breaker_open));
            }
        },
    },
];

fn times(r: &Readings, out: &mut Series<'_>, of: fn(&Tally) -> &Histogram) {
    for (topic, tally) in &r.tallies {
        out.put_histogram(&[topic], of(tally), 1e9);
    }
}

fn partitions(
    r: &Readings,
    out: &mut Series<'_>,
    of: impl Fn(usize, &PartitionLag) -> Option<f64>,
) {
    for (place, lag) in r.diagnosis.partitions.iter().enumerate() {
        let number = lag.partition.partition().to_string();
        out.put(&[lag.partition.topic(), &number], of(place, lag));
    }
}

fn batched(r: &Readings) -> impl Iterator<Item = &(Arc<str>, Tally)> {
    r.tallies
        .iter()
        .filter(|(_, tally)| tally.batch_size.sum > 0)
}
