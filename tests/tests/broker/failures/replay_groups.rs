//! Whose letters a replay writes back, to which topics, and from which stored progress.

use highmark::{Replay, ReplayError, ReplayReport, replay_dead_letters};

use super::*;

impl Setup {
    /// A source topic that this group has a commit for, and a dead-letter topic.
    fn with_commit() -> Result<Self> {
        let setup = Self::new(1, &[])?.with_letters(1, &[])?;
        setup.commit_start(&setup.group, &setup.source)?;
        Ok(setup)
    }

    /// Stores a letter for each group and source topic. Its value is its index.
    fn store_letters(&self, letters: &[(&str, &str)]) -> Result<()> {
        let letters = letters.iter().enumerate().map(|(index, (group, topic))| {
            Message::new(index.to_string())
                .key(index.to_string())
                .header("highmark.source.topic", Some(topic.as_bytes()))
                .header("highmark.group", Some(group.as_bytes()))
        });
        shared().writer()?.send(&self.letters, letters).map(drop)
    }

    fn select_letters(&self) -> Replay {
        Replay::new(&self.letters)
    }

    fn write_back(&self, letters: Replay) -> Result<ReplayReport, ReplayError> {
        (self.runtime).block_on(replay_dead_letters(self.kafka(), letters))
    }
}

fn read_sorted_values(topic: &str) -> Result<String> {
    let records = read(shared(), topic)?;
    let mut values = Vec::from_iter(records.iter().filter_map(RawRecord::value));
    values.sort();
    Ok(String::from_utf8(values.concat())?)
}

#[test]
fn a_replay_takes_another_groups_letters_only_on_request() -> Result<()> {
    let (setup, other_group) = (Setup::with_commit()?, unique("other"));
    let other_topic = setup.admin.topic("other", 1)?;
    setup.commit_start(&other_group, &other_topic)?;
    setup.store_letters(&[(&setup.group, &setup.source), (&other_group, &other_topic)])?;

    let report = setup.write_back(setup.select_letters())?;
    assert_eq!((report.replayed, report.filtered), (1, 1));
    assert_eq!(read_sorted_values(&setup.source)?, "0");
    assert_eq!(setup.admin.log_ends(&other_topic)?, [0]);

    setup.write_back(setup.select_letters().group(&other_group))?;
    assert_eq!(read_sorted_values(&other_topic)?, "1");
    assert_eq!(
        setup
            .write_back(setup.select_letters().all_groups())?
            .replayed,
        2
    );
    Ok(())
}

#[test]
fn a_letter_for_a_topic_without_commits_stops_the_replay_and_is_kept() -> Result<()> {
    for names_source in [false, true] {
        let setup = Setup::with_commit()?;
        let (group, source) = (&*setup.group, &*setup.source);
        let uncommitted = setup.admin.topic("uncommitted", 1)?;
        setup.store_letters(&[(group, source), (group, &uncommitted), (group, source)])?;

        for _ in 0..2 {
            let error = setup.write_back(setup.select_letters()).unwrap_err();
            for part in [&*uncommitted, "no committed offset", "Replay::source"] {
                assert!(error.to_string().contains(part), "{error}");
            }
        }
        assert_eq!(setup.admin.log_ends(&uncommitted)?, [0]);
        assert_eq!(read_sorted_values(source)?, "0");

        if names_source {
            setup.write_back(setup.select_letters().source(&uncommitted))?;
        } else {
            setup.commit_start(group, &uncommitted)?;
        }
        setup.write_back(setup.select_letters())?;
        assert_eq!(read_sorted_values(&uncommitted)?, "1");
        assert_eq!(read_sorted_values(source)?, "02");
    }
    Ok(())
}

#[test]
fn version_1_progress_is_honoured_by_the_default_and_by_all_groups() -> Result<()> {
    let (setup, other_group) = (Setup::with_commit()?, unique("other"));
    setup.commit_start(&other_group, &setup.source)?;
    let (own, other) = (
        (&*setup.group, &*setup.source),
        (&*other_group, &*setup.source),
    );
    setup.store_letters(&[own, other, own, other])?;
    let store_progress = |suffix: &str, offset| {
        let (group, metadata) = (format!("{}.{suffix}", setup.group), String::new());
        (setup.admin).commit(&group, &setup.letters, 0, &Commit { offset, metadata })
    };
    store_progress("replay", 2)?;
    // The names of the filters `key("0")` and `key("2")`.
    store_progress("replay.2bcc90ec", 4)?;
    store_progress("replay.c5c2f1c0", 2)?;

    setup.write_back(setup.select_letters())?;
    assert_eq!(read_sorted_values(&setup.source)?, "2");
    setup.write_back(setup.select_letters().all_groups())?;
    assert_eq!(read_sorted_values(&setup.source)?, "223");
    for (key, expected) in [("0", 0), ("2", 1)] {
        let report = setup.write_back(setup.select_letters().key(key))?;
        assert_eq!(report.replayed, expected, "key {key}");
    }
    Ok(())
}
