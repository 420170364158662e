//! Writing dead letters back to their source.

use highmark::{ReplayError, replay_dead_letters};
use highmark_tests::Writer;

use super::*;

impl Setup {
    /// How many letters were replayed, and how many skipped.
    fn replay(&self) -> Result<(u64, u64), ReplayError> {
        let replay = replay_dead_letters(self.kafka(), &self.letters);
        let report = self.runtime.block_on(replay)?;
        Ok((report.replayed, report.skipped))
    }

    fn build_letter(&self, topic: &str) -> Message {
        Message::new("v")
            .key("k")
            .header("highmark.source.topic", Some(topic.as_bytes()))
            .header("highmark.group", Some(self.group.as_bytes()))
    }
}

#[test]
fn letters_return_once_to_their_partitions_with_each_key_in_order() -> Result<()> {
    let setup = Setup::new(2, &[])?.with_letters(3, &[])?;
    setup.send((0..1_500).map(|n| {
        let message = Message::new(format!("{n:04}")).key((n % 50).to_string());
        message.partition(n % 2).header("trace", Some(b"\xff"))
    }))?;
    let running = setup.start(setup.pool())?;
    setup
        .admin
        .wait_until_caught_up(&setup.group, &setup.source)?;
    setup.broken.store(false, SeqCst);

    assert_eq!(setup.replay()?, (1_500, 0));
    assert_eq!(setup.replay()?, (0, 0));
    assert_eq!(setup.finish(running)?.finished, 3_000);

    let mut records = read(shared(), &setup.source)?;
    records.sort_by_key(|record| record.key().map(Vec::from));
    assert_eq!(records.len(), 3_000);
    for of_key in records.chunks(60) {
        for (first, again) in of_key[..30].iter().zip(&of_key[30..]) {
            assert_eq!(
                (again.partition(), again.value()),
                (first.partition(), first.value())
            );
            assert_eq!(
                (again.headers().count(), again.header("trace")),
                (3, first.header("trace"))
            );
            let origin = format!("{}:{}:{}", setup.source, first.partition(), first.offset());
            assert_eq!(text(again, "highmark.origin"), origin);
            assert_eq!(again.id(), first.id());
        }
    }
    Ok(())
}

#[test]
fn a_record_that_fails_after_every_replay_keeps_its_size_and_its_origin() -> Result<()> {
    let limit = [("max.message.bytes", "102000")];
    let setup = Setup::new(1, &[("max.message.bytes", "100200")])?.with_letters(1, &limit)?;
    setup.send([Message::new(noise(100_000))])?;
    let running = setup.start(setup.pool())?;
    for round in 1..=20 {
        wait_for("the letter", round, || {
            Ok(running.control.status().dead_lettered)
        })?;
        wait_until("a commit", || {
            Ok(setup.admin.committed(&setup.group, &setup.source)?[0].is_some())
        })?;
        assert_eq!(setup.replay()?, (1, 0));
    }
    setup.finish(running)?;
    let last = read(shared(), &setup.letters)?.pop().unwrap();
    assert!(last.value() == Some(&noise(100_000)));
    assert_eq!(last.headers().count(), 9);
    assert_eq!(text(&last, "highmark.source.offset"), "20");
    assert_eq!(
        text(&last, "highmark.origin"),
        format!("{}:0:0", setup.source)
    );
    Ok(())
}

#[test]
fn what_cannot_be_replayed_is_skipped_and_counted() -> Result<()> {
    let setup = Setup::new(1, &[("max.message.bytes", "5000")])?.with_letters(2, &[])?;
    setup.commit_start(&setup.group, &setup.source)?;
    let fit = || setup.build_letter(&setup.source);
    let letters = [
        Message::new("no topic").header("highmark.group", Some(setup.group.as_bytes())),
        setup.build_letter("not a name"),
        setup.build_letter(&setup.letters),
        fit().header("highmark.value.omitted", Some(b"9")),
        Message {
            value: Some(noise(6_000)),
            ..fit()
        },
        fit().header("highmark.source.partition", Some(b"99")),
        fit().header("highmark.source.partition", Some(b"-7")),
    ];
    // The topic then ends with a marker, and not with a letter.
    Writer::transactional(shared().bootstrap())?.commit(&setup.letters, letters)?;
    let mut total = (0, 0);
    wait_for("the transaction's letters", (2, 5), || {
        let (replayed, skipped) = setup.replay()?;
        total = (total.0 + replayed, total.1 + skipped);
        Ok(total)
    })?;
    assert_eq!(setup.admin.log_ends(&setup.source)?, [2]);
    Ok(())
}

#[test]
fn a_missing_topic_stops_a_replay_which_can_then_go_on() -> Result<()> {
    let setup = Setup::new(1, &[])?;
    let error = setup.replay().unwrap_err().to_string();
    assert!(error.contains(&setup.letters), "{error}");

    let (setup, gone) = (setup.with_letters(1, &[])?, unique("gone"));
    assert_eq!(setup.replay()?, (0, 0));
    setup.commit_start(&setup.group, &setup.source)?;
    let letters = [&setup.source, &gone, &setup.source].map(|topic| setup.build_letter(topic));
    shared().writer()?.send(&setup.letters, letters)?;
    let error = setup.replay().unwrap_err().to_string();
    assert!(
        error.contains(&gone) && error.contains("does not exist"),
        "{error}"
    );

    setup.admin.create_topic(&gone, 1, &[])?;
    setup.commit_start(&setup.group, &gone)?;
    assert_eq!(setup.replay()?, (2, 0));
    assert_eq!(setup.admin.log_ends(&setup.source)?, [2]);
    Ok(())
}

#[test]
fn progress_that_lands_on_a_recreated_topic_skips_no_letter() -> Result<()> {
    let setup = Setup::new(1, &[])?.with_letters(1, &[])?;
    let write = || {
        shared()
            .writer()?
            .send(&setup.letters, [setup.build_letter(&setup.source)])
    };
    setup.commit_start(&setup.group, &setup.source)?;
    write()?;
    let all_groups = Replay::new(&setup.letters).all_groups();
    let replay_all = || {
        setup
            .runtime
            .block_on(replay_dead_letters(setup.kafka(), all_groups.clone()))
    };
    assert_eq!(replay_all()?.replayed, 1);
    let group = format!("{}.replay", setup.group);
    let progress = || Ok(setup.admin.commits(&group, &setup.letters)?.remove(0));
    let late = progress()?.expect("a replay commits");

    setup.admin.delete_topic(&setup.letters)?;
    setup.admin.create_topic(&setup.letters, 1, &[])?;
    highmark_tests::wait_for("the progress to go", None, progress)?;
    setup.admin.commit(&group, &setup.letters, 0, &late)?;
    write()?;
    assert_eq!(setup.replay()?, (1, 0));
    assert_eq!(replay_all()?.replayed, 1);
    Ok(())
}
