//! The figures as the JSON list that `--json` writes.

use serde_json::{Map, Value, json};

use super::measured;
use crate::metric::CPU;
use crate::results::Results;
use crate::workload::Variant;

/// An object for each entry. The first variant of a workload goes by the workload's name.
pub fn list(variants: &[Variant], results: &Results) -> Value {
    let mut objects = Vec::new();
    for workload in variants.chunk_by(|a, b| a.workload() == b.workload()) {
        for (index, variant) in workload.iter().enumerate() {
            for entry in measured(variant, results) {
                let mut object = json!({
                    "workload": if index == 0 { variant.workload() } else { variant.name },
                    "variant": variant.name,
                    "contestant": entry.contestant,
                    "rounds": results.samples(entry).count(),
                    CPU.key: null,
                });
                let mut ranges = Map::new();
                for metric in results.metrics(&[entry]) {
                    object[metric.key] = json!(results.figure(entry, metric));
                    ranges.insert(metric.key.into(), json!(results.summary(entry, metric)));
                }
                object["ranges"] = ranges.into();
                objects.push(object);
            }
        }
    }
    objects.into()
}
