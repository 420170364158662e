//! What reaches a dead-letter topic, and what happens when nothing can.

use highmark::{Header, TooLarge};
use highmark_tests::Writer;

use super::*;

#[test]
fn a_letter_holds_the_original_bytes_and_then_the_pinned_headers() -> Result<()> {
    let setup = Setup::new(3, &[])?.with_letters(1, &[])?;
    let odd = Message::new(*b"\0\xff")
        .key(*b"\xfe\0")
        .header("twice", Some(b"\xff"))
        .header("null", None)
        .header("", Some(b""))
        .header("twice", Some(b"2"));
    let messages = [odd, Message::default(), Message::new("").key("")];
    setup.send(messages.map(|message| message.partition(2)))?;
    let originals = read(shared(), &setup.source)?;
    setup.finish(setup.start(setup.pool().mode(Mode::PartitionOrdered))?)?;

    let letters = read(shared(), &setup.letters)?;
    assert_eq!(letters.len(), 3);
    for (letter, original) in letters.iter().zip(&originals) {
        assert_eq!(
            (letter.key(), letter.value()),
            (original.key(), original.value())
        );
        assert!(letter.timestamp() > original.timestamp());
        let (topic, offset) = (&setup.source, original.offset());
        let pinned = [
            ("highmark.source.topic", topic.clone()),
            ("highmark.source.partition", "2".into()),
            ("highmark.source.offset", offset.to_string()),
            (
                "highmark.source.timestamp",
                original.timestamp().unwrap().to_string(),
            ),
            ("highmark.group", setup.group.clone()),
            ("highmark.attempts", "1".into()),
            ("highmark.error", "no way".repeat(200)[..1_024].into()),
            ("highmark.origin", format!("{topic}:2:{offset}")),
            (
                "highmark.id",
                format!("{topic}:2:{offset}:{}", original.timestamp().unwrap()),
            ),
        ];
        let pinned = pinned
            .iter()
            .map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
        fn pair(header: Header<'_>) -> (&[u8], Option<&[u8]>) {
            (header.name, header.value)
        }
        assert_eq!(
            Vec::from_iter(letter.headers().map(pair)),
            Vec::from_iter(original.headers().map(pair).chain(pinned))
        );
    }
    assert_eq!((letters[1].key(), letters[1].value()), (None, None));
    assert_eq!(
        (letters[2].key(), letters[2].value()),
        (Some(&[][..]), Some(&[][..]))
    );
    Ok(())
}

#[test]
fn letters_are_placed_where_javas_producer_places_their_keys() -> Result<()> {
    let setup = Setup::new(1, &[])?.with_letters(7, &[])?;
    // What `Utils.murmur2` of the Java client gives.
    let hashes = [
        ("21", -973_932_308),
        ("foobar", -790_332_482),
        ("a-little-bit-long-string", -985_981_536),
        ("a-little-bit-longer-string", -1_486_304_829),
        ("abc", 479_470_107),
    ];
    setup.send(
        hashes.map(|(key, hash)| Message::new(((hash & i32::MAX) % 7).to_string()).key(key)),
    )?;
    setup.finish(setup.start(setup.pool())?)?;
    let letters = read(shared(), &setup.letters)?;
    assert_eq!(letters.len(), hashes.len());
    for letter in letters {
        assert_eq!(
            letter.value(),
            Some(letter.partition().to_string().as_bytes())
        );
    }
    Ok(())
}

/// Keeps the errors that any test of this program logs.
#[derive(Clone, Default)]
struct ErrorLog(Arc<Mutex<String>>);

impl std::io::Write for ErrorLog {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().push_str(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_missing_topic_is_reported_at_start_and_holds_the_record_until_it_is_created() -> Result<()> {
    let log = ErrorLog::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::ERROR);
    subscriber.with_writer(move || writer.clone()).init();
    let setup = Setup::new(1, &[])?;
    let logged = |word: &str| {
        let words = [word, &setup.letters, "does not exist"];
        Ok(log
            .0
            .lock()
            .lines()
            .any(|line| words.iter().all(|word| line.contains(word))))
    };

    let running = setup.start(setup.pool())?;
    wait_until("the report at start", || logged(""))?;
    setup.send([Message::new("v")])?;
    wait_until("a letter to fail", || logged("not stored"))?;
    assert_eq!(running.control.status().finished, 0);
    assert_eq!(setup.admin.partitions(&setup.letters)?, 0);

    setup.admin.create_topic(&setup.letters, 1, &[])?;
    assert_eq!(setup.finish(running)?.dead_lettered, 1);
    assert_eq!(setup.admin.log_ends(&setup.letters)?, [1]);
    Ok(())
}

#[test]
fn a_letter_above_the_clients_usual_limit_is_written_if_the_broker_takes_it() -> Result<()> {
    let large = [("max.message.bytes", "4000000")];
    let setup = Setup::new(1, &large)?.with_letters(1, &large)?;
    let value = noise(3_000_000);
    Writer::new(shared().bootstrap(), &[("message.max.bytes", "4000000")])?
        .send(&setup.source, [Message::new(value.clone())])?;
    setup.finish(setup.start(setup.pool())?)?;
    assert!(read(shared(), &setup.letters)?[0].value() == Some(&value));
    Ok(())
}

fn with_small_letters(policy: TooLarge) -> Result<(Setup, Builder)> {
    let setup = Setup::new(1, &[])?.with_letters(1, &[("max.message.bytes", "5000")])?;
    let pool = setup
        .pool()
        .dead_letter(DeadLetters::topic(&setup.letters).too_large(policy));
    Ok((setup, pool))
}

#[test]
fn only_a_letter_that_is_too_large_by_itself_loses_its_value() -> Result<()> {
    let (setup, pool) = with_small_letters(TooLarge::OmitValue)?;
    setup.send((0..30).map(|n| Message::new(noise(if n == 7 { 6_000 } else { 2_000 }))))?;
    setup.finish(setup.start(pool)?)?;
    let mut letters = read(shared(), &setup.letters)?;
    assert_eq!(letters.len(), 30);
    letters.retain(|letter| letter.value().is_none());
    let omitted = letters.iter().map(|letter| {
        ["highmark.source.offset", "highmark.value.omitted"].map(|name| text(letter, name))
    });
    assert_eq!(Vec::from_iter(omitted), [["7", "6000"]]);
    Ok(())
}

#[test]
fn too_large_a_letter_can_stop_the_pool_before_its_record() -> Result<()> {
    let (setup, pool) = with_small_letters(TooLarge::Stop)?;
    setup.send([Message::new("small"), Message::new(noise(6_000))])?;
    let error = setup.stopped(setup.start(pool)?)?.unwrap_err();
    assert!(matches!(error, Error::Fatal { offset: 1, .. }), "{error}");
    assert!(error.to_string().contains("max.message.bytes"));
    assert_eq!(
        setup.admin.committed(&setup.group, &setup.source)?,
        [Some(1)]
    );
    Ok(())
}

#[test]
fn a_header_name_that_is_not_text_reaches_the_letter_and_no_connection_outlives_the_pool()
-> Result<()> {
    let (mut stage, proxy) = Stage::behind_proxy("odd", 1)?;
    let letters = stage.admin.topic("letters", 1)?;
    stage.send([Message::new("v").header("odd-name", Some(b"v"))])?;
    // The tests' producer cannot write such a name.
    let odd = b"odd\xff\xfe\xc0me";
    proxy.replace(b"odd-name", odd);
    let give_up = handler_fn(Raw, |_: Record<Option<Bytes>>| async {
        Err(Failure::dead_letter("no"))
    });
    let pool = Pool::builder(stage.kafka().set("check.crcs", "false")).topic(&stage.topic, give_up);
    let pool = stage::Running::start(pool.dead_letter(&letters).build()?);
    stage.caught_up()?;
    let _control = pool.control.clone();
    pool.stop()?;
    wait_for("the connections to close", 0, || Ok(proxy.connections()))?;

    let letter = read(stage.cluster, &letters)?.remove(0);
    assert_eq!(
        letter.headers().next().map(|header| header.name),
        Some(&odd[..])
    );
    Ok(())
}
