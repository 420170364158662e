//! Seeded random logs, intact and mutated.

use fastrand::Rng;

use super::*;

fn generate_bytes(rng: &mut Rng, max_length: usize) -> Option<Vec<u8>> {
    let mut pattern = [0; 16];
    rng.fill(&mut pattern);
    let mut bytes = pattern.repeat(max_length / 16 + 1);
    bytes.truncate(rng.usize(..=max_length));
    (rng.u8(..5) > 0).then_some(bytes)
}

/// Returns batches with offset gaps and every codec, and their records.
fn generate_log(rng: &mut Rng, max_value_bytes: usize) -> (Vec<u8>, Vec<TestRecord>) {
    let (mut bytes, mut all_records, mut end_offset) = (Vec::new(), Vec::new(), 0);
    for _ in 0..rng.usize(1..5) {
        let base_offset = end_offset + rng.i64(0..2);
        end_offset = base_offset + rng.i64(1..20);
        let mut records = Vec::new();
        for offset in base_offset..end_offset {
            let headers = (0..rng.usize(..3)).map(|_| {
                (
                    generate_bytes(rng, 5).unwrap_or_default(),
                    generate_bytes(rng, 200),
                )
            });
            let record = TestRecord {
                offset,
                leader_epoch: LEADER_EPOCH,
                headers: headers.collect(),
                timestamp: rng.i64(0..1 << 50),
                key: generate_bytes(rng, 10),
                value: generate_bytes(rng, max_value_bytes),
            };
            records.extend((rng.u8(..8) > 0).then_some(record));
        }
        let batch = TestBatch::new(base_offset..end_offset, &records);
        let compression = rng.choice(Compression::ALL).unwrap();
        bytes.extend(batch.with_compression(compression).encode());
        all_records.extend(records);
    }
    (bytes, all_records)
}

fn generate_limit(rng: &mut Rng) -> Load {
    let max_bytes = 1 << rng.u8(..18);
    Load {
        records: rng.usize(1..20),
        bytes: rng.usize(..max_bytes),
    }
}

#[test]
fn any_limit_and_start_offset_give_the_written_records() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let (bytes, mut expected) = generate_log(&mut rng, [100, 30_000][seed as usize % 2]);
        let start_offset = rng.i64(0..20);
        expected.retain(|record| record.offset >= start_offset);
        let mut reader = create_reader(bytes, start_offset);
        let mut records = copy_records(&reader.read(generate_limit(&mut rng)).0);
        if rng.bool() {
            reader.release_decoder();
        }
        let result = read_to_end(&mut reader, generate_limit(&mut rng));
        records.extend(result.records);
        assert!(
            records == expected && result.end == ReadEnd::Exhausted,
            "seed {seed}"
        );
    }
}

#[test]
fn mutated_batches_keep_the_reader_invariants() {
    for seed in 0..50 {
        let mut rng = Rng::with_seed(seed);
        let (original, _) = generate_log(&mut rng, 20);
        for _ in 0..20 {
            let mut bytes = original.clone();
            for _ in 0..rng.usize(1..4) {
                // Half of the mutations are in the first header.
                let end_index = if rng.bool() { 61 } else { bytes.len() };
                bytes[rng.usize(..end_index)] = rng.u8(..);
            }
            if rng.u8(..4) > 0 {
                update_crcs(&mut bytes);
            }
            check_arbitrary_bytes(&bytes, rng.i64(0..20), generate_limit(&mut rng));
        }
    }
}
