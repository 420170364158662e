//! The format is pinned, and nothing that is damaged or foreign is believed.

use super::*;

const HERE: Incarnation = Incarnation {
    cluster: 0x0a1b_2c3d,
    topic: 0x4e5f_6071,
};

fn orders() -> TopicPartition {
    TopicPartition::new("orders", 3)
}

fn written(offset: i64, finished: &[Range<i64>], limit: usize) -> Encoded {
    encode(&orders(), HERE, offset, 7, finished.iter().cloned(), limit)
}

fn read(offset: i64, text: &str) -> Result<Vec<Range<i64>>, Doubt> {
    let checkpoint = decode(&orders(), HERE, offset, text.as_bytes())?;
    Ok(checkpoint.map_or(Vec::new(), |checkpoint| checkpoint.finished.into()))
}

/// A checkpoint with any body, and a checksum that is right for it.
fn forged(offset: i64, body: &[u8]) -> String {
    let text = format!("hm1.0a1b2c3d4e5f6071.7.{}", BASE64.encode(body));
    format!("{text}.{}", checksum(&orders(), offset, &text))
}

#[test]
fn the_format_is_the_one_in_the_book() {
    let book = include_str!("../../../../book/src/checkpoint-format.md");
    for (offset, leader_epoch, finished, text) in [
        (
            100,
            7,
            vec![101..105, 107..108],
            "hm1.0a1b2c3d4e5f6071.7.RFA.7d7c47b7",
        ),
        (0, -1, vec![0..1], "hm1.0a1b2c3d4e5f6071.-1.wA.0203a1b3"),
        (
            5,
            0,
            vec![6..3_000_000_001],
            "hm1.0a1b2c3d4e5f6071.0.QAAAACy0F37A.6a058696",
        ),
    ] {
        let encoded = encode(
            &orders(),
            HERE,
            offset,
            leader_epoch,
            finished.iter().cloned(),
            99,
        );
        assert_eq!((&*encoded.text, encoded.trimmed), (text, false));
        let expected = Checkpoint {
            leader_epoch,
            finished: finished.into(),
        };
        assert_eq!(
            decode(&orders(), HERE, offset, text.as_bytes()),
            Ok(Some(expected))
        );
        assert!(book.contains(text));
    }
}

#[test]
fn with_nothing_finished_it_names_the_topic_alone_if_there_is_room() {
    let text = written(100, &[], STAMP_LEN).text;
    assert_eq!(
        (&*text, text.len()),
        ("hm1.0a1b2c3d4e5f6071.f74c9469", STAMP_LEN)
    );
    assert!(include_str!("../../../../book/src/checkpoint-format.md").contains(&text));
    assert_eq!(written(100, &[], STAMP_LEN - 1), Encoded::default());
    assert_eq!([read(100, &text), read(100, "")], [Ok(vec![]), Ok(vec![])]);
}

#[test]
fn an_earlier_topic_is_told_from_a_mirror_and_from_a_topic_without_an_id() {
    let text = written(100, &[101..105], 99).text;
    for (cluster, topic, doubt) in [
        (HERE.cluster, 9, Some(Doubt::EarlierTopic)),
        (0, 9, Some(Doubt::EarlierTopic)),
        (9, 9, Some(Doubt::OtherCluster)),
        (9, 0, Some(Doubt::OtherCluster)),
        (HERE.cluster, 0, None),
        (0, HERE.topic, None),
    ] {
        let read = decode(
            &orders(),
            Incarnation { cluster, topic },
            100,
            text.as_bytes(),
        );
        assert_eq!(read.err(), doubt, "{cluster} {topic}");
    }
}

#[test]
fn ranges_that_touch_are_merged() {
    assert_eq!(
        written(0, &[1..2, 2..5, 5..6, 8..9], 99),
        written(0, &[1..6, 8..9], 99)
    );
}

#[test]
fn the_largest_offsets_survive() {
    for range in [0..i64::MAX, i64::MAX - 1..i64::MAX] {
        let finished = [range];
        assert_eq!(read(0, &written(0, &finished, 99).text).unwrap(), finished);
    }
}

#[test]
fn every_second_record_costs_two_bits_and_an_endless_list_is_cut_short() {
    let endless = (0..).map(|n| 2 * n + 1..2 * n + 2);
    let encoded = encode(&orders(), HERE, 0, 7, endless, 4_096);
    assert!(encoded.trimmed && encoded.text.len() <= 4_096);
    assert_eq!(read(0, &encoded.text).unwrap().len(), 12_191);
}

#[test]
fn what_is_read_is_the_longest_start_of_what_was_written_that_fits() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2_000 {
        let offset = random.i64(0..1 << 40);
        let mut end = offset - 1;
        let mut run = || {
            let digits = random.u32(0..34);
            random.i64(1..=1 << digits)
        };
        let finished: Vec<_> = (0..run() % 20)
            .map(|_| {
                let start = end + run();
                end = start + run();
                start..end
            })
            .collect();
        let limit = random.usize(0..200);

        let Encoded { text, trimmed } = written(offset, &finished, limit);
        assert!(text.len() <= limit && text.bytes().all(|byte| byte.is_ascii_graphic()));
        let kept = read(offset, &text).unwrap();
        assert_eq!(kept, finished[..kept.len()]);
        assert_eq!(trimmed, kept.len() < finished.len());
        if trimmed {
            let one_more = written(offset, &finished[..=kept.len()], usize::MAX);
            assert!(one_more.text.len() > limit);
        }
    }
}

#[test]
fn a_checkpoint_counts_only_where_it_was_written() {
    let text = written(100, &[101..105], 99).text;
    for (topic, partition, offset) in [("order", 3, 100), ("orders", 4, 100), ("orders", 3, 99)] {
        let elsewhere = TopicPartition::new(topic, partition);
        assert_eq!(
            decode(&elsewhere, HERE, offset, text.as_bytes()),
            Err(Doubt::Damaged)
        );
    }
}

#[test]
fn other_writers_are_told_apart() {
    for foreign in [
        &b"{}"[..],
        b"hm",
        b"hmm.1",
        b"hm2x.1",
        b"hm0.1",
        b"\0",
        b"\xff.",
    ] {
        assert_eq!(decode(&orders(), HERE, 0, foreign), Err(Doubt::Foreign));
    }
    for future in [&b"hm2.x"[..], b"hm10.\xff"] {
        assert_eq!(
            decode(&orders(), HERE, 0, future),
            Err(Doubt::FutureVersion)
        );
    }
}

#[test]
fn no_cut_and_no_changed_byte_goes_unnoticed() {
    let text = written(100, &[101..105, 200..900], 99).text.into_bytes();
    for at in 0..text.len() {
        assert!(at == 0 || decode(&orders(), HERE, 100, &text[..at]).is_err());
        for byte in (0..=u8::MAX).filter(|&byte| byte != text[at]) {
            let mut changed = text.clone();
            changed[at] = byte;
            assert!(decode(&orders(), HERE, 100, &changed).is_err());
        }
    }
}

#[test]
fn a_right_checksum_does_not_excuse_a_wrong_body() {
    let too_long = [[0; 8], [0xff; 8], [0xff; 8]].concat();
    for body in [&[][..], &[0], &[0x80], &[0xc0, 0], &[0xe0], &too_long] {
        assert_eq!(read(0, &forged(0, body)), Err(Doubt::Damaged), "{body:?}");
    }
    assert_eq!(
        read(i64::MAX, &forged(i64::MAX, &[0xc0])),
        Err(Doubt::Damaged)
    );
}

#[test]
fn any_body_is_refused_or_gives_ascending_ranges() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut believed = 0;
    for _ in 0..20_000 {
        let offset = [0, i64::MAX - 300][random.usize(..2)];
        let zeros = random.f32();
        let body: Vec<u8> = (0..random.usize(..24))
            .map(|_| random.u8(..) * u8::from(random.f32() > zeros))
            .collect();
        if let Ok(finished) = read(offset, &forged(offset, &body)) {
            believed += 1;
            let edges = finished.iter().flat_map(|range| [range.start, range.end]);
            assert!(offset <= finished[0].start && edges.is_sorted_by(|a, b| a < b));
        }
    }
    assert!(believed > 100);
}

/// Odd texts after the fuzzer's corpus.
#[test]
fn a_right_checksum_does_not_excuse_a_wrong_text() {
    for text in [
        "hm1.0a1b2c3d4e5f607",
        "hm1.0a1b2c3d4e5f607\u{fffd}.7.RFA",
        "hm1.0a1b2c3d\u{fffd}f6071.7.RFA",
        "hm1.0a1b2c3d4e5f6071*?",
        "hm1.0a1b2c3d4e5f6071.",
        "hm1.0a1b2c3d4e5f6071..RFA",
        "hm1.0a1b2c3d4e5f6071.-+7000.RFA",
        "hm1.0a1b2c3d4e5f6071.7\0.RFA",
        "hm1.0a1b2c3d4e5f6071.1200000027000.RFA",
        "hm1.0a1b2c3d4e5f6071.7.RFA=",
        "hm1.0a1b2c3d4e5f6071.7.RF2",
    ] {
        let sealed = format!("{text}.{}", checksum(&orders(), 100, text));
        assert_eq!(read(100, &sealed), Err(Doubt::Damaged), "{text:?}");
    }
}
