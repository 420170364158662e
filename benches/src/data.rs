//! The records of a workload, as a pure function of their shape and the seed.
//!
//! A key always maps to the same partition, and a longer run of records begins with every shorter one.

use std::io::Write;

use serde::{Deserialize, Serialize};

/// How many keys of a flaky shape never succeed.
const POISON_KEYS: u32 = 10;
/// The share of a flaky shape's records that fail their first attempt.
const FLAKY_SHARE: f64 = 0.05;
/// The share of records that always fail, in a shape with bad records.
const BAD_SHARE: f64 = 0.01;
/// The share of slow records in a shape with a tail, and how long they take.
const TAIL_SHARE: f64 = 0.01;
const TAIL_MS: u32 = 500;

/// A record's value. It tells the handler what to do, so every contestant runs the same handler.
#[derive(Debug, Deserialize, Serialize)]
pub struct Payload {
    /// How long one downstream call takes.
    pub ms: u32,
    /// How many attempts fail before one succeeds.
    #[serde(default)]
    pub fail: u32,
    /// Brings the value to its size.
    #[serde(default)]
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub partitions: u32,
    pub keys: u32,
    /// The Zipf exponent of the keys; without one they are uniform.
    pub zipf: Option<f64>,
    /// The mean size of a value; each is within 20% of it.
    pub value_bytes: u32,
    pub ms: u32,
    pub quirk: Option<Quirk>,
    /// How many headers each record has.
    pub headers: u32,
    /// The producer's `compression.type`.
    pub compression: &'static str,
    /// The record batches that the broker must store, if not those of a busy producer.
    pub batch_layout: Option<BatchLayout>,
}

/// The mean size and compression of a backlog's record batches, which are verified on the broker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BatchLayout {
    pub uncompressed_bytes: u32,
    /// Uncompressed bytes for each stored byte.
    pub compression_ratio: u32,
}

/// How some records differ from the rest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quirk {
    /// Some fail once, and a few keys always do.
    Flaky,
    /// Some always fail, whatever their key.
    Bad,
    /// Some are slow.
    Tail,
    /// The first has a key of its own and never ends.
    Stuck,
    /// All are in the first partition.
    OneBusy,
    /// The record at this index takes so many milliseconds.
    OneSlow { index: usize, ms: u32 },
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            partitions: 64,
            keys: 100_000,
            zipf: None,
            value_bytes: 100,
            ms: 0,
            quirk: None,
            headers: 0,
            compression: "none",
            batch_layout: None,
        }
    }
}

/// One record, before it is encoded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Draw {
    pub key: u32,
    pub partition: u32,
    pub value_bytes: u32,
    pub ms: u32,
    pub fail: u32,
}

impl Shape {
    /// The endless run of records for `seed`.
    pub fn draws(self, seed: u64) -> impl Iterator<Item = Draw> + Send {
        let mut rng = fastrand::Rng::with_seed(seed);
        let hottest = rng.u32(..self.keys);
        let ranks = self
            .zipf
            .map(|exponent| cumulative_weights(self.keys, exponent));
        let spread = self.value_bytes / 5;
        (0..self.partitions)
            .cycle()
            .enumerate()
            .map(move |(nth, turn)| {
                let mut key = match &ranks {
                    Some(ranks) => {
                        let point = rng.f64() * ranks[ranks.len() - 1];
                        (ranks.partition_point(|&sum| sum < point) as u32 + hottest) % self.keys
                    }
                    // Partitions take turns, so that none is the critical path by chance.
                    None => turn + self.partitions * rng.u32(..self.keys / self.partitions),
                };
                let (mut ms, mut fail) = (self.ms, 0);
                match self.quirk {
                    Some(Quirk::Flaky) if (key + self.keys - hottest) % self.keys < POISON_KEYS => {
                        fail = u32::MAX
                    }
                    Some(Quirk::Flaky) => fail = u32::from(rng.f64() < FLAKY_SHARE),
                    Some(Quirk::Bad) if rng.f64() < BAD_SHARE => fail = u32::MAX,
                    Some(Quirk::Tail) if rng.f64() < TAIL_SHARE => ms = TAIL_MS,
                    Some(Quirk::Stuck) if nth == 0 => (key, ms) = (self.keys, u32::MAX),
                    Some(Quirk::OneBusy) => key -= key % self.partitions,
                    Some(Quirk::OneSlow { index, ms: slow }) if nth == index => ms = slow,
                    _ => {}
                }
                Draw {
                    key,
                    partition: key % self.partitions,
                    value_bytes: rng.u32(self.value_bytes - spread..=self.value_bytes + spread),
                    ms,
                    fail,
                }
            })
    }

    /// A topic name that differs whenever the records do, so that a filled topic can be used again.
    pub fn topic(self, seed: u64, records: u64) -> String {
        let Self {
            partitions,
            keys,
            zipf,
            value_bytes,
            ms,
            quirk,
            headers,
            compression,
            batch_layout,
        } = self;
        let batches = batch_layout
            .map(|layout| format!("-batch{}", layout.uncompressed_bytes))
            .unwrap_or_default();
        let zipf = zipf
            .map(|exponent| format!("-zipf{exponent}"))
            .unwrap_or_default();
        let quirk = quirk
            .map(|quirk| format!("{quirk:?}").replace(|c: char| !c.is_alphanumeric(), ""))
            .map(|quirk| format!("-{}", quirk.to_lowercase()))
            .unwrap_or_default();
        format!(
            "bench-{records}x{value_bytes}b-{partitions}p-{keys}k-{ms}ms-{headers}h-{compression}{batches}{zipf}{quirk}-seed{seed}"
        )
    }
}

fn cumulative_weights(keys: u32, exponent: f64) -> Vec<f64> {
    (1..=keys)
        .scan(0.0, |sum, rank| {
            *sum += f64::from(rank).powf(-exponent);
            Some(*sum)
        })
        .collect()
}

impl Draw {
    /// Whether the record ever succeeds.
    pub fn healthy(&self) -> bool {
        self.fail != u32::MAX && self.ms != u32::MAX
    }

    pub fn key(&self) -> Vec<u8> {
        format!("key-{}", self.key).into_bytes()
    }

    /// A [`Payload`] as JSON.
    pub fn value(&self) -> Vec<u8> {
        const END: &[u8] = b"\"}";
        const SHORTEST: &str = r#"{"ms":0,"fail":0,"note":""}"#;
        let size = self.value_bytes as usize;
        if size < SHORTEST.len() && self.fail == 0 {
            return format!("{:size$}", format!(r#"{{"ms":{}}}"#, self.ms)).into_bytes();
        }
        let mut value = Vec::with_capacity(size);
        write!(value, r#"{{"ms":{},"fail":{},"note":""#, self.ms, self.fail)
            .expect("a Vec takes every write");
        value.resize(value.len().max(size - END.len()), b'x');
        value.extend_from_slice(END);
        value
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use super::*;

    fn sample(shape: Shape, seed: u64, records: usize) -> Vec<Draw> {
        shape.draws(seed).take(records).collect()
    }

    #[test]
    fn the_seed_alone_decides_the_records() {
        let shape = Shape::default();
        assert_eq!(sample(shape, 1, 100), sample(shape, 1, 100));
        assert_ne!(sample(shape, 1, 100), sample(shape, 2, 100));
    }

    #[test]
    fn uniform_keys_fill_the_partitions_evenly() {
        let mut counts = [0; 64];
        for draw in sample(Shape::default(), 1, 6_400) {
            counts[draw.partition as usize] += 1;
        }
        assert_eq!(counts, [100; 64]);
    }

    #[test]
    fn the_hottest_zipf_key_gets_its_share() {
        let mut counts = HashMap::new();
        for draw in sample(
            Shape {
                zipf: Some(1.0),
                ..Shape::default()
            },
            1,
            50_000,
        ) {
            *counts.entry(draw.key).or_insert(0) += 1;
        }
        // One part in the 100,000th harmonic number, 12.09, is 4,136.
        assert!((3_900..4_400).contains(counts.values().max().unwrap()));
    }

    #[test]
    fn a_flaky_shape_has_ten_poison_keys_and_one_record_in_twenty_failing_once() {
        let draws = sample(
            Shape {
                keys: 640,
                quirk: Some(Quirk::Flaky),
                ..Shape::default()
            },
            1,
            20_000,
        );
        let poison: HashSet<_> = draws
            .iter()
            .filter(|d| !d.healthy())
            .map(|d| d.key)
            .collect();
        assert_eq!(poison.len(), 10);
        assert!(
            draws
                .iter()
                .all(|draw| draw.healthy() != poison.contains(&draw.key))
        );
        assert!((900..1_100).contains(&draws.iter().filter(|draw| draw.fail == 1).count()));
    }

    #[test]
    fn a_stuck_record_comes_first_and_holds_up_no_other() {
        let draws = sample(
            Shape {
                partitions: 1,
                keys: 4,
                quirk: Some(Quirk::Stuck),
                ..Shape::default()
            },
            1,
            100,
        );
        assert!(!draws[0].healthy());
        assert!(
            draws[1..]
                .iter()
                .all(|draw| draw.healthy() && draw.key != draws[0].key)
        );
    }

    #[test]
    fn a_value_decodes_and_has_the_drawn_size() {
        let draw = Draw {
            key: 7,
            partition: 7,
            value_bytes: 90,
            ms: 10,
            fail: 1,
        };
        let (key, value) = (draw.key(), draw.value());
        let payload: Payload = serde_json::from_slice(&value).unwrap();
        assert_eq!(
            (&key[..], value.len(), payload.ms, payload.fail),
            (&b"key-7"[..], 90, 10, 1)
        );
    }
}
