//! Each mode keeps its order on a large backlog, and the worker does what its records say.

use anyhow::Result;
use highmark_tests::{Message, Order, Step};

use crate::stage::{Stage, fails_with, job, keyed};

#[test]
fn every_mode_handles_200_000_records_once_and_in_its_order() -> Result<()> {
    let mut stage = Stage::new("modes", 12)?;
    // A few slow records, so that later ones would overtake them if they could.
    let slow = |(index, message): (usize, Message)| match index % 199 {
        0 => Message {
            value: job(2).value,
            ..message
        },
        _ => message,
    };
    stage.send(keyed(200_000, 500, 0).enumerate().map(slow))?;
    let modes = [
        ("partition", Order::Partition),
        ("key", Order::Key),
        ("shared", Order::Any),
        ("channel", Order::Arrival { concurrency: 64 }),
    ];
    for (mode, order) in modes {
        stage.group = highmark_tests::unique(mode);
        let worker = stage.consume(&format!("--mode {mode} --concurrency 64"))?;
        stage.check([&worker], order)?.exactly_once()?;
    }
    Ok(())
}

#[test]
fn a_failing_record_is_retried_in_place_until_it_succeeds() -> Result<()> {
    let mut stage = Stage::new("retry", 1)?;
    let failing = Message::new(r#"{"fail": 2, "other": [1]}"#);
    stage.send([failing, Message::default(), Message::new("{}")])?;
    let ledger = stage.consume("")?.ledger()?;
    let ends = ledger
        .events
        .iter()
        .filter(|event| event.step != Step::Start);
    assert_eq!(
        Vec::from_iter(ends.map(|event| (event.step, event.place.offset, event.attempt))),
        [
            (Step::Err, 0, 1),
            (Step::Err, 0, 2),
            (Step::Ok, 0, 3),
            (Step::Ok, 1, 1),
            (Step::Ok, 2, 1)
        ]
    );
    Ok(())
}

#[test]
fn a_record_that_cannot_be_decoded_stops_the_pool_at_its_offset() -> Result<()> {
    for bad in [&b"\xff"[..], b"[]"] {
        let mut stage = Stage::new("permanent", 1)?;
        stage.send([job(0), Message::new(bad), job(0)])?;
        let mut worker = stage.worker("")?;
        fails_with(&mut worker, &[&stage.topic, "partition 0, offset 1"])?;
        assert_eq!(worker.ledger()?.offsets(Step::Ok), [0]);
        assert_eq!(stage.commit()?.map(|commit| commit.offset), Some(1));
    }
    Ok(())
}

#[test]
fn a_panic_fails_its_attempt_and_nothing_else() -> Result<()> {
    let mut stage = Stage::new("panic", 1)?;
    stage.send([job(0), Message::new(r#"{"panic": true}"#), job(0)])?;
    let mut worker = stage.worker("--mode shared")?;
    worker.wait_until("a retry", |w| Ok(w.ledger()?.steps(Step::Err).count() > 1))?;
    worker.wait_for_finished(2)?;
    worker.stop()?;
    assert_eq!(stage.commit()?.map(|commit| commit.offset), Some(1));
    Ok(())
}

#[test]
fn a_bad_property_ends_the_worker_with_its_name_and_the_fix() -> Result<()> {
    let stage = Stage::new("property", 1)?;
    let mut worker = stage.worker("-X enable.auto.commit=true")?;
    fails_with(&mut worker, &["enable.auto.commit", "remove it"])
}

#[test]
fn a_log_subscriber_that_panics_ends_none_of_the_clients_threads() -> Result<()> {
    let mut stage = Stage::new("subscriber", 1)?;
    let (letters, missing) = (
        stage.admin.topic("letters", 1)?,
        highmark_tests::unique("missing"),
    );
    stage.send([
        highmark_tests::Message::new("no JSON"),
        crate::stage::job(0),
    ])?;
    // Each of librdkafka's clients has something to say about this property.
    let flags =
        format!("--panicking-log --topic {missing} --dead-letter {letters} -X debug=broker");
    let mut worker = highmark_tests::Worker::spawn(stage.command(&flags).env("RUST_LOG", "debug"))?;
    for line in [
        "does not exist",
        "client=\"producer\"",
        "client=\"consumer\"",
        "told to panic",
    ] {
        worker.wait_for_log(line)?;
    }
    stage.caught_up()?;
    worker.stop()
}
