//! A pool as a Prometheus collector. Each scrape reads the engine once, so no series can go stale.

use std::collections::HashMap;
use std::sync::Arc;

use prometheus::Registry;
use prometheus::core::{Collector, Desc};
use prometheus::proto::{Bucket, Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

use super::families::{FAMILIES, Family};
use crate::engine::observe::meters::Histogram;
use crate::engine::observe::readings::Readings;
use crate::vocabulary::error::ConfigError;

/// Gives nothing if the pool does not answer.
pub(crate) type Reader = Arc<dyn Fn() -> Option<Readings> + Send + Sync>;

/// Keeps a pool's series in a registry until it is dropped.
pub(crate) struct Registration {
    pub registry: Registry,
    collector: PoolCollector,
}

impl Registration {
    pub fn new(registry: Registry, group: &str, read: Reader) -> Result<Self, ConfigError> {
        let refusal = |error| {
            ConfigError::new(
                "metrics",
                format!("the registry does not take the metrics of the group {group:?} ({error})"),
                "pools that share a registry need different groups, and no other collector in it may use their metric names",
            )
        };
        let describe = |family: &Family| {
            let labels = family.labels.iter().map(|&label| label.into()).collect();
            let group = HashMap::from([("group".into(), group.into())]);
            Desc::new(family.name.into(), family.help.into(), labels, group)
        };
        let descriptions: Result<_, _> = FAMILIES.iter().map(describe).collect();
        let collector = PoolCollector {
            descriptions: descriptions.map_err(refusal)?,
            group: group.into(),
            read,
        };
        (registry.register(Box::new(collector.clone()))).map_err(refusal)?;
        Ok(Self {
            registry,
            collector,
        })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let _ = self.registry.unregister(Box::new(self.collector.clone()));
    }
}

#[derive(Clone)]
struct PoolCollector {
    descriptions: Arc<[Desc]>,
    group: Arc<str>,
    read: Reader,
}

impl Collector for PoolCollector {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptions.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let Some(readings) = (self.read)() else {
            return Vec::new();
        };
        let fill = |family: &'static Family| {
            let mut series = Series {
                family,
                group: &self.group,
                metrics: Vec::new(),
            };
            (family.read)(&readings, &mut series);
            let mut filled = MetricFamily::default();
            filled.set_name(family.name.into());
            filled.set_help(family.help.into());
            filled.set_field_type(family.kind);
            filled.set_metric(series.metrics);
            filled
        };
        FAMILIES.iter().map(fill).collect()
    }
}

/// The series of one family. Label values come in the order of the family's labels.
pub(super) struct Series<'a> {
    family: &'static Family,
    group: &'a str,
    metrics: Vec<Metric>,
}

impl Series<'_> {
    /// An unknown value has no series.
    pub fn put(&mut self, labels: &[&str], value: impl Into<Option<f64>>) {
        let Some(value) = value.into() else {
            return;
        };
        let mut metric = self.labelled(labels);
        if self.family.kind == MetricType::COUNTER {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        }
        self.metrics.push(metric);
    }

    /// `unit` is how many of the histogram's steps make one of the metric's.
    pub fn put_histogram(&mut self, labels: &[&str], from: &Histogram, unit: f64) {
        let mut below = 0;
        let buckets = from.bounds.iter().zip(from.counts).map(|(&bound, count)| {
            below += count;
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(bound as f64 / unit);
            bucket.set_cumulative_count(below);
            bucket
        });
        let mut histogram = prometheus::proto::Histogram::default();
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(from.counts.iter().sum());
        histogram.set_sample_sum(from.sum as f64 / unit);
        let mut metric = self.labelled(labels);
        metric.set_histogram(histogram);
        self.metrics.push(metric);
    }

    fn labelled(&self, values: &[&str]) -> Metric {
        debug_assert_eq!(values.len(), self.family.labels.len());
        let own = self.family.labels.iter().zip(values);
        let pairs = [(&"group", &self.group)].into_iter().chain(own);
        let pairs = pairs.map(|(&name, &value)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        });
        Metric::from_label(pairs.collect())
    }
}
