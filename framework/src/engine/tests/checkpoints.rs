//! What the engine does as a checkpoint fills.

use super::*;

/// One of so many partitions has records. Its even ones wait behind the first, which never ends.
fn fragmenting(partitions_owned: usize) -> Bench {
    let mut bench = Bench::new(TopicOptions::new(), partitions(partitions_owned), 0);
    bench.log.retain_slot(0);
    bench.log.key_count = Some(2);
    bench.log.set_log_end(30_000);
    bench.append();
    bench
}

/// Lets so many more odd records finish, and gives the length of the checkpoint that is committed.
fn fragment(bench: &mut Bench, records: u64) -> usize {
    let goal = bench.engine.counts.finished + records;
    let odd = |item: &Item| (item.record.offset() % 2 == 1).then_some(Outcome::Done);
    bench.work_until(odd, |engine| engine.counts.finished == goal);
    bench.pass(Duration::from_secs(2));
    let commit = bench.engine.assignments[0].acknowledged.as_ref();
    commit.unwrap().metadata.len()
}

#[test]
fn a_checkpoint_is_crowded_from_three_quarters_of_its_limit() {
    let mut bench = fragmenting(1);
    assert!((2_800..3_072).contains(&fragment(&mut bench, 8_800)));
    assert!(!bench.engine.assignments[0].crowded);
    assert!((3_073..3_300).contains(&fragment(&mut bench, 600)));
    assert!(bench.engine.assignments[0].crowded);
}

#[test]
fn the_checkpoints_of_a_thousand_partitions_fit_one_commit() {
    let length = fragment(&mut fragmenting(1_000), 3_000);
    assert!(
        (400_000..512 * 1024).contains(&(length * 1_000)),
        "{length}"
    );
}
