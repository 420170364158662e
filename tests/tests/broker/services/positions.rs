use std::time::{Duration, SystemTime};

use anyhow::Result;
use highmark::{Error, Kafka, Protocol, RawRecord, Start, Stop};
use highmark_tests::{Message, Writer, unique, wait_for};

use super::{Seen, an_hour_ago, run};
use crate::stage::{Running, Stage};

const SECOND: Duration = Duration::from_secs(1);

/// Partition 0 holds ten records a second apart, from the time that is returned. Partition 1 is empty.
fn ten_records(name: &str) -> Result<(Stage<'static>, SystemTime)> {
    let (mut stage, first) = (Stage::new(name, 2)?, an_hour_ago());
    stage.send((0..10).map(|n| Message::new("v").partition(0).timestamp(first + SECOND * n)))?;
    Ok((stage, first))
}

fn offsets(seen: &Seen) -> Vec<i64> {
    seen.take().iter().map(RawRecord::offset).collect()
}

#[test]
fn a_start_time_applies_once_and_a_later_run_goes_on_from_the_stop() -> Result<()> {
    let ((stage, first), seen) = (ten_records("times")?, Seen::default());
    let protocols =
        highmark_tests::filter_protocols([Protocol::Consumer, Protocol::CooperativeSticky]);
    let kafka = stage.kafka().protocol(protocols[0]);
    let kafka = kafka.start_at(Start::Time(first + SECOND * 3));
    let pool = |stop| seen.pool(kafka.clone(), &stage.topic).stop_at(stop).build();

    assert!(run(pool(Stop::Time(first + SECOND * 7))?)??.reached_stop);
    assert_eq!(offsets(&seen), [3, 4, 5, 6]);
    let committed = stage.admin.committed(&stage.group, &stage.topic)?;
    assert_eq!(committed, [Some(7), Some(0)]);

    let tomorrow = SystemTime::now() + SECOND * 86_400;
    assert!(run(pool(Stop::Time(tomorrow))?)??.reached_stop);
    assert_eq!(offsets(&seen), [7, 8, 9]);
    Ok(())
}

#[test]
fn a_start_after_the_logs_end_takes_nothing_and_one_outside_the_log_is_an_error() -> Result<()> {
    let ((stage, _), seen) = (ten_records("bad-start")?, Seen::default());
    stage.admin.delete_records(&stage.topic, 0, 2)?;
    let from = |partition, start| {
        let kafka = Kafka::new(&stage.brokers, unique("bad-start"));
        let kafka = kafka.start_partition_at(&stage.topic, partition, start);
        run(seen.pool(kafka, &stage.topic).stop_at(Stop::End).build()?)
    };
    assert!(from(0, Start::Time(SystemTime::now()))??.reached_stop);
    for (partition, offset, text) in [
        (0, 1, "from 2 to 10"),
        (1, 1, "from 0 to 0"),
        (2, 0, "has 2 partitions"),
    ] {
        let error = from(partition, Start::Offset(offset))?.unwrap_err();
        assert!(
            matches!(&error, Error::Position(it) if it.contains(text)),
            "{error}"
        );
    }
    assert!(offsets(&seen).is_empty());
    from(0, Start::Offset(8))??;
    assert_eq!(offsets(&seen), [8, 9]);

    let missing = seen
        .pool(stage.kafka(), &unique("missing"))
        .stop_at(Stop::End);
    let error = run(missing.build()?)?.unwrap_err().to_string();
    assert!(error.contains("does not exist"), "{error}");
    Ok(())
}

#[test]
fn the_end_is_reached_in_a_log_that_ends_with_an_aborted_transaction() -> Result<()> {
    let (stage, seen) = (Stage::new("markers", 1)?, Seen::default());
    let mut writer = Writer::transactional(&stage.brokers)?;
    writer.commit(&stage.topic, [Message::new("kept")])?;
    writer.abort(&stage.topic, [Message::new("dropped")])?;
    wait_for("both markers", vec![4], || {
        stage.admin.log_ends(&stage.topic)
    })?;
    let pool = seen.pool(stage.kafka(), &stage.topic).stop_at(Stop::End);
    assert!(run(pool.build()?)??.reached_stop);
    assert_eq!(offsets(&seen), [0]);
    Ok(())
}

#[test]
fn a_running_pool_is_rewound_to_a_time() -> Result<()> {
    let ((stage, first), seen) = (ten_records("rewind")?, Seen::default());
    let running = Running::start(seen.pool(stage.kafka(), &stage.topic).build()?);
    stage.wait_for_commit(10)?;
    let runtime = tokio::runtime::Runtime::new()?;
    let rewind = |to| runtime.block_on(running.control.rewind(&*stage.topic, to));

    let error = rewind(Start::Offset(5)).unwrap_err().to_string();
    assert!(error.contains("[1]; choose one from 0 to 0"), "{error}");
    let rewound = rewind(Start::Time(first + SECOND * 7))?;
    assert_eq!(Vec::from_iter(rewound.iter().map(|it| it.1)), [7, 0]);
    stage.wait_for_commit(10)?;
    running.stop()?;
    assert_eq!(offsets(&seen), Vec::from_iter((0..10).chain(7..10)));
    Ok(())
}
