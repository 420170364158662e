//! `noop` on records, topics and runtimes of other kinds, to find cliffs. It has no targets.

use super::{Scale, Variant};
use crate::data::{Quirk, Shape};
use crate::job::Contestant::Bare;

/// Enough small records for about two seconds, as the other sizes are.
const SMALL: u64 = 3_000_000;

pub fn variants(scale: Scale) -> Vec<Variant> {
    let sweep = |name, records, change: &dyn Fn(&mut Shape)| {
        let mut shape = Shape::default();
        change(&mut shape);
        Variant::new(name, scale.counted(shape, records))
            .beside(&[Bare])
            .rounds(1)
    };
    let sized = |name, bytes, records| sweep(name, records, &|shape| shape.value_bytes = bytes);
    let packed = |name, codec| sweep(name, SMALL, &|shape| shape.compression = codec);
    let spread = |name, count| sweep(name, SMALL, &|shape| shape.partitions = count);
    let threads =
        |name, count| sweep(name, SMALL, &|_| ()).setup(|setup| setup.threads = Some(count));

    vec![
        sized("sweep/10b", 10, SMALL),
        sized("sweep/1k", 1 << 10, 1_000_000),
        sized("sweep/100k", 100 << 10, 10_000),
        sized("sweep/1m", 1 << 20, 1_000),
        sweep("sweep/headers", SMALL / 2, &|shape| shape.headers = 5),
        packed("sweep/gzip", "gzip"),
        packed("sweep/snappy", "snappy"),
        packed("sweep/lz4", "lz4"),
        packed("sweep/zstd", "zstd"),
        spread("sweep/1-partition", 1),
        spread("sweep/1000-partitions", 1_000),
        sweep("sweep/one-busy", SMALL, &|shape| {
            shape.quirk = Some(Quirk::OneBusy)
        }),
        threads("sweep/1-thread", 1),
        threads("sweep/8-threads", 8),
    ]
}
