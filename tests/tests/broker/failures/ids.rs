//! A record's id when offsets are reused, and in dead letters that version 0.1 stored.

use highmark::{Stop, replay_dead_letters};

use super::*;

fn format_ids(records: &[RawRecord]) -> Vec<String> {
    records.iter().map(|it| it.id().to_string()).collect()
}

#[test]
fn a_recreated_topic_does_not_reuse_ids() -> Result<()> {
    for timestamp_type in ["CreateTime", "LogAppendTime"] {
        let settings = [("message.timestamp.type", timestamp_type)];
        let setup = Setup::new(1, &settings)?;
        let send_and_read = || {
            setup.send([Message::new("v")])?;
            anyhow::Ok(read(shared(), &setup.source)?.remove(0))
        };
        let old = send_and_read()?;
        setup.admin.delete_topic(&setup.source)?;
        setup.admin.create_topic(&setup.source, 1, &settings)?;
        let new = send_and_read()?;

        assert_ne!(old.id(), new.id());
        let expected = format!("{}:0:0:{}", setup.source, new.timestamp().unwrap());
        assert_eq!(new.id().to_string(), expected);
        assert_eq!(read(shared(), &setup.source)?[0].id(), new.id());
    }
    Ok(())
}

#[test]
fn a_version_1_letter_keeps_its_id_through_both_replays_and_repeated_failures() -> Result<()> {
    let setup = Setup::new(1, &[])?.with_letters(1, &[])?;
    let id = format!("{}:0:41", setup.source);
    let headers = [
        ("highmark.source.topic", &*setup.source),
        ("highmark.source.partition", "0"),
        ("highmark.source.offset", "41"),
        ("highmark.source.timestamp", "1700000000000"),
        ("highmark.group", &setup.group),
        ("highmark.attempts", "5"),
        ("highmark.error", "no account"),
        ("highmark.origin", &id),
    ];
    let letter = (headers.iter()).fold(Message::new("v"), |letter, (name, value)| {
        letter.header(name, Some(value.as_bytes()))
    });
    shared().writer()?.send(&setup.letters, [letter])?;

    assert_eq!(
        format_ids(&setup.replay_to_handler(&setup.letters)?),
        [&*id]
    );
    setup.commit_start(&setup.group, &setup.source)?;
    let replay = replay_dead_letters(setup.kafka(), &setup.letters);
    assert_eq!(setup.runtime.block_on(replay)?.replayed, 2);
    assert_eq!(format_ids(&read(shared(), &setup.source)?), [&*id; 2]);

    setup.stopped(setup.start(setup.pool().stop_at(Stop::End))?)??;
    let replayed = setup.replay_to_handler(&setup.letters)?;
    assert_eq!(format_ids(&replayed), [&*id; 3]);
    Ok(())
}
