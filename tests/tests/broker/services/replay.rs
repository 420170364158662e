use anyhow::Result;
use highmark::replay_dead_letters;
use highmark::{Failure, Pool, RawRecord, Record, Replay, Stop, Text, handler_fn};
use highmark_tests::Message;

use super::{Seen, read, run, value};
use crate::stage::Stage;

/// Four records, which have each become a letter whose error is the record's value.
fn failed(name: &str) -> Result<(Stage<'static>, String, Vec<RawRecord>)> {
    let mut stage = Stage::new(name, 1)?;
    let letters = stage.admin.topic("letters", 1)?;
    stage.send(["slow 1", "bad 1", "slow 2", "bad 2"].map(Message::new))?;
    let fail = |record: Record<String>| async { Err(Failure::dead_letter(record.into_value())) };
    let pool = Pool::builder(stage.kafka()).topic(&stage.topic, handler_fn(Text, fail));
    run(pool.dead_letter(&letters).stop_at(Stop::End).build()?)??;
    let originals = read(&stage.topic)?;
    Ok((stage, letters, originals))
}

#[test]
fn letters_go_straight_to_the_handler_once_and_never_to_the_source() -> Result<()> {
    let ((stage, letters, originals), seen) = (failed("direct")?, Seen::default());
    for _ in 0..2 {
        let pool = seen.pool(stage.kafka(), &stage.topic).dead_letter(&letters);
        assert!(run(pool.build_replay(&letters)?)??.reached_stop);
    }
    let facts = |it: &RawRecord| (it.id(), it.offset(), it.timestamp(), value(it).to_owned());
    let replayed = Vec::from_iter(seen.take().iter().map(facts));
    assert_eq!(replayed, Vec::from_iter(originals.iter().map(facts)));
    assert_eq!(stage.admin.log_ends(&stage.topic)?, [4]);
    Ok(())
}

#[test]
fn a_filter_leaves_other_letters_for_later_and_a_written_record_keeps_its_id() -> Result<()> {
    let (stage, letters, originals) = failed("filtered")?;
    let runtime = tokio::runtime::Runtime::new()?;
    for (error, counts) in [("bad", (2, 2)), ("bad", (0, 0)), ("slow", (2, 2))] {
        let replay = Replay::new(&letters).error_containing(error);
        let report = runtime.block_on(replay_dead_letters(stage.kafka(), replay))?;
        assert_eq!((report.replayed, report.filtered), counts, "{error}");
    }
    let facts = |it: &RawRecord| (it.id(), value(it).to_owned());
    let mut written = Vec::from_iter(read(&stage.topic)?[4..].iter().map(facts));
    written.sort();
    assert_eq!(written, Vec::from_iter(originals.iter().map(facts)));
    Ok(())
}
