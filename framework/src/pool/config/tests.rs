use std::time::Duration;

use super::*;
use crate::settings::batching::PerKey;
use crate::*;

const WHOLE: &str = r#"
mode = "key_ordered"
concurrency = 1_000
adaptive_concurrency = true
buffer = { records = 5000, bytes = "1.5 MiB" }
commit_interval = "250ms"
drain_deadline = "1m 30s"
on_overrun = "cancel"
rate_limit = "600/min"
hook_timeout = "1.5s"
leave_for_good = true
on_out_of_range = "stop"
skip = ["orders.eu:3:1042", "orders.eu:0:7"]
http = "127.0.0.1:0"
timeout = "2 minutes"
retry = { attempts = 7, first_delay = "1s", max_delay = "1h", jitter = 0.25 }
breaker = { enabled = false, threshold = 9, letter_period = "10m" }

[dead_letter]
topic = "orders.dlq"
hold_key = true
flood_limit = "5/10"
too_large = "omit_value"

[kafka]
brokers = ["a:1", "b:2"]
group = "billing"
protocol = "round_robin"
instance_id = "pod-0"
client_id = "biller"
session_timeout = "30s"
max_poll_interval = "10m"
heartbeat_interval = "1s"
start_at = "latest"
start_partition_at = ["orders.eu:1:offset(5)", "orders.eu:2:1970-01-01T00:00:00Z"]
fetch_min_bytes = 9
fetch_max_wait = "20ms"
fetch_max_bytes = "4MiB"
partition_fetch_max_bytes = "64 kB"
properties = { client.rack = "r1", "check.crcs" = false }

[topics."orders.eu"]
timeout = "off"
retry.attempts = 2
rate_limit = "5/10s"
key_rate_limit = "3 per second"
batching = { size = 10, wait = "5ms", max_bytes = "1KiB", per_key = "newest", split = false }
"#;

const fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn builder() -> Builder {
    let handler = batch_handler_fn(Text, |_: Batch<String>| async { Ok(()) });
    Pool::builder(Kafka::new("127.0.0.1:1", "group")).topic("orders.eu", handler)
}

fn toml(text: &str) -> Settings {
    Settings::new().toml(text).unwrap()
}

fn variables(variables: &[(&str, &str)]) -> Result<Settings, ConfigError> {
    Settings::new().variables("APP", variables.iter().copied())
}

fn options(options: &TopicOptions) -> String {
    let letters = options.dead_letters.as_ref();
    let letters = letters.map(|l| (l.topic_name(), l.hold_key, l.flood_limit, l.too_large));
    let key_rate = options.key_rate_limit.as_ref().map(|(rate, _)| rate);
    let TopicOptions {
        retry,
        timeout,
        breaker,
        batching,
        rate_limit,
        ..
    } = options;
    format!(
        "{:?}",
        (
            retry, timeout, breaker, batching, rate_limit, key_rate, letters
        )
    )
}

/// All that settings can change, with each topic's options as they will be in force.
fn state(pool: Builder) -> Vec<String> {
    let (topics, mut endpoints): (Vec<_>, Vec<_>) = pool.topics.into_iter().unzip();
    for endpoint in &mut endpoints {
        endpoint.options = endpoint.options.clone().or(pool.defaults.clone());
    }
    change_topics(&pool.topic_changes, &topics, &mut endpoints).unwrap();
    let mut state = vec![
        format!(
            "{:?}",
            (
                pool.mode,
                pool.concurrency,
                pool.adaptive,
                pool.budget,
                pool.rate_limit
            )
        ),
        format!(
            "{:?}",
            (pool.commit_interval, pool.drain_deadline, pool.hook_timeout)
        ),
        format!(
            "{:?}",
            (pool.overrun, pool.leave_for_good, pool.out_of_range)
        ),
        format!("{:?}", (pool.skips, pool.exposure.address)),
        format!("{:?}", (pool.kafka.shown(), pool.kafka.starts.own)),
        options(&pool.defaults),
    ];
    state.extend(endpoints.iter().map(|endpoint| options(&endpoint.options)));
    state
}

#[test]
fn every_key_means_what_its_builder_method_does() {
    let kafka = Kafka::new("a:1,b:2", "billing")
        .protocol(Protocol::RoundRobin)
        .instance_id("pod-0")
        .client_id("biller")
        .session_timeout(seconds(30))
        .max_poll_interval(seconds(600))
        .heartbeat_interval(seconds(1))
        .start_at(Start::Latest)
        .start_partition_at("orders.eu", 1, Start::Offset(5))
        .start_partition_at("orders.eu", 2, Start::Time(std::time::UNIX_EPOCH))
        .fetch_min_bytes(9)
        .fetch_max_wait(Duration::from_millis(20))
        .fetch_max_bytes(4 << 20)
        .partition_fetch_max_bytes(64_000)
        .set("client.rack", "r1")
        .set("check.crcs", "false");
    let retry = Retry::new().backoff(seconds(1), seconds(3600)).jitter(0.25);
    let letters = DeadLetters::topic("orders.dlq").hold_key();
    let batching = Batching::new(10, Duration::from_millis(5)).max_bytes(1024);
    let topic = TopicOptions::new()
        .retry(retry.attempts(2))
        .rate_limit(Rate::new(5, seconds(10)))
        .key_rate_limit(Rate::per_second(3))
        .batching(batching.newest_per_key().split(false));
    let in_code = Pool::builder(kafka)
        .topic_with(
            "orders.eu",
            batch_handler_fn(Text, |_: Batch<String>| async { Ok(()) }),
            topic,
        )
        .mode(Mode::KeyOrdered)
        .adaptive_concurrency(1_000)
        .buffer(5_000, 3 << 19)
        .commit_interval(Duration::from_millis(250))
        .drain_deadline(seconds(90))
        .on_overrun(Overrun::Cancel)
        .rate_limit(Rate::per_minute(600))
        .hook_timeout(Duration::from_millis(1_500))
        .leave_for_good(true)
        .on_out_of_range(OutOfRange::Stop)
        .skip("orders.eu", 3, 1042)
        .skip("orders.eu", 0, 7)
        .http("127.0.0.1:0")
        .timeout(seconds(120))
        .retry(retry.attempts(7))
        .breaker(Breaker::off().threshold(9).letter_period(seconds(600)))
        .dead_letter(
            letters
                .flood_limit(Some((5, 10)))
                .too_large(TooLarge::OmitValue),
        )
        // Code cannot take a default away from one topic.
        .settings(&toml("topics.'orders.eu'.timeout = 'off'"));
    let expected = state(in_code);
    assert!(!expected.last().unwrap().contains("120s"));
    assert_eq!(state(builder().settings(&toml(WHOLE))), expected);
    drop(builder().settings(&toml(WHOLE)).build().unwrap());
}

#[test]
fn a_variable_means_what_its_key_does() {
    let entries = super::toml::entries(WHOLE, "").unwrap();
    let as_variables = entries.into_iter().map(|Entry { key, value, .. }| {
        let name = match key {
            Key::Kafka(key) | Key::Pool(key) => key.to_owned(),
            Key::Property(name) => format!("kafka.properties.{name}"),
            Key::Topic(_, key) => format!("topics.orders.eu__{key}"),
            Key::PropertiesFile => unreachable!(),
        };
        (format!("APP_{}", env::spelling(&name)), value)
    });
    let settings = Settings::new().variables("APP", as_variables).unwrap();
    assert_eq!(
        state(builder().settings(&settings)),
        state(builder().settings(&toml(WHOLE)))
    );
}

#[test]
fn the_real_environment_is_read() {
    let error = Settings::new().env("CARGO_PKG").unwrap_err();
    assert!(error.setting().starts_with("CARGO_PKG_"), "{error}");
}

#[test]
fn a_later_source_overrides_an_earlier_one_field_by_field() {
    let settings = toml("concurrency = 2\nretry.attempts = 2\ndead_letter.hold_key = true")
        .variables(
            "APP",
            [
                ("APP_CONCURRENCY", "3"),
                ("APP_DEAD_LETTER_TOPIC", "dlq"),
                ("APP_MODE", ""),
            ],
        )
        .unwrap();
    let retry = Retry::new().jitter(0.0);
    let common = || builder().mode(Mode::SharedPool).retry(retry);
    let expected = common().concurrency(3).retry(retry.attempts(2));
    assert_eq!(
        state(common().concurrency(1).settings(&settings)),
        state(expected.dead_letter(DeadLetters::topic("dlq").hold_key()))
    );
    assert_eq!(builder().settings(&settings).concurrency(4).concurrency, 4);
}

#[test]
fn toml_reads_the_same_however_it_was_saved() {
    let expected = state(builder().settings(&toml(WHOLE)));
    let capitals = [
        "kafka",
        "retry",
        "mode",
        "key_ordered",
        "latest",
        "1m 30s",
        "MiB",
        "/min",
        "client.rack",
        "off",
    ];
    for text in [
        WHOLE.replace('\n', "\r\n"),
        format!("\u{feff}{}", WHOLE.trim()),
        WHOLE.replace('\n', " \t\n  ").replace("= \"", "=   \" "),
        WHOLE
            .replace("commit_interval", "commit-interval")
            .replace("key_ordered", "KeyOrdered"),
        (capitals.iter()).fold(WHOLE.to_owned(), |text, word| {
            text.replace(word, &word.to_uppercase())
        }),
    ] {
        assert_eq!(state(builder().settings(&toml(&text))), expected, "{text}");
    }
}

#[test]
fn values_are_read_as_people_write_them() {
    assert_eq!(values::duration("5M"), Ok(seconds(300)));
    assert_eq!(values::size("64mb"), Ok(64_000_000));
    assert_eq!(values::rate("10 / S"), Ok(Rate::per_second(10)));
    assert_eq!(
        values::mode("bounded_channel(64)"),
        Ok(Mode::BoundedChannel { capacity: 64 })
    );
    assert_eq!(
        values::choice("NEWEST", &[("newest", PerKey::Newest)]),
        Ok(PerKey::Newest)
    );
    for size in ["-1", "1,5 MB", "MB", "99999999999 EB", ""] {
        assert!(values::size(size).is_err(), "{size}");
    }
    for rate in ["100", "1.5/s", "100/", "/s", "100/5"] {
        assert!(values::rate(rate).is_err(), "{rate}");
    }
}

#[test]
fn places_in_the_log_are_read_and_a_time_must_say_that_it_is_utc() {
    let day = |day: u64| std::time::UNIX_EPOCH + seconds(day * 86_400);
    let text = "between = [1970-01-02T00:00:00Z, '1970-01-03 00:00:00z']\nlateness = '1m'\nstop_at = 'End'";
    let extent = builder().settings(&toml(text)).extent;
    assert_eq!(
        (extent.between, extent.lateness, extent.stop),
        (Some(day(1)..day(2)), Some(seconds(60)), Some(Stop::End))
    );
    assert_eq!(values::start("offset(42)"), Ok(Start::Offset(42)));
    assert_eq!(
        values::start("1970-01-02T00:00:00Z"),
        Ok(Start::Time(day(1)))
    );
    for time in [
        "1970-01-02",
        "1970-01-02T00:00:00",
        "1970-01-02T00:00:00+02:00",
        "42",
    ] {
        assert!(
            values::start(time).unwrap_err().contains("a time in UTC"),
            "{time}"
        );
    }
}

#[test]
fn a_replay_takes_its_own_topics_settings_and_passes_over_the_others() {
    let replay = |text| builder().settings(&toml(text)).build_replay("letters");
    drop(replay("topics.refunds.retry.attempts = 0").unwrap());
    let error = replay("topics.'orders.eu'.retry.attempts = 0").unwrap_err();
    assert_eq!(error.setting(), "retry attempts");
}

#[test]
fn a_mistake_is_named_with_its_place_and_its_fix() {
    for (text, expected) in [
        (
            "\nconcurency = 1",
            "line 2: concurency: is not a setting; did you mean concurrency?",
        ),
        ("[retry]\natempts = 1", "did you mean retry.attempts?"),
        ("dead_letter = 'dlq'", "did you mean dead_letter.topic?"),
        ("[kafka]\nconcurrency = 1", "did you mean concurrency?"),
        ("colour = 1", "see Configuration in highmark's manual"),
        ("[topics.a]\ntimeot = '1s'", "did you mean timeout?"),
        ("[topics.orders.eu]\ntimeout = '1s'", "name in quotes"),
        (
            "timeout = 30",
            "line 1: timeout: cannot be read; write a duration with its unit",
        ),
        ("concurrency = -1", "write a whole number"),
        (
            "mode = 'fast'",
            "key_ordered, shared_pool, bounded_channel(CAPACITY)",
        ),
        (
            "mode = 'shared_pool'\n\ntimeout = 5s",
            "line 3: is not TOML",
        ),
        (
            "mode = 'shared_pool'\nMode = 'key_ordered'",
            "sets the same as",
        ),
        (
            "kafka.properties.'client.rak' = 'a'",
            "line 1: client.rak: is not a librdkafka property; did you mean client.rack?",
        ),
        (
            "kafka.properties_file = 'absent.properties'",
            "absent.properties: cannot be read",
        ),
        (
            "topics.'orders.ue'.timeout = '1s'",
            "does not name; did you mean orders.eu?",
        ),
        (
            "dead_letter.hold_key = true",
            "dead_letter: \"\" is not a topic's name",
        ),
        ("concurrency\u{a0}= 1", "no-break spaces"),
        ("mode = “shared_pool”", "curly quotes"),
        ("concurrency = 0", "concurrency: is 0"),
    ] {
        let built =
            (Settings::new().toml(text)).and_then(|settings| builder().settings(&settings).build());
        let error = built.unwrap_err().to_string();
        assert!(error.contains(expected), "{expected:?} in {error:?}");
    }
    for (name, expected) in [
        (
            "APP_RETRY_ATEMPTS",
            "APP_RETRY_ATEMPTS: is not a setting; did you mean APP_RETRY_ATTEMPTS?",
        ),
        (
            "APP_DB_URL",
            "every variable that starts with APP_, so rename it",
        ),
        ("APP_TOPICS_A_TIMEOUT", "two underscores"),
        (
            "APP_TOPICS_A__TIMEOT",
            "did you mean APP_TOPICS_A__TIMEOUT?",
        ),
        (
            "APP_KAFKA_PROPERTIES_MAX_POLL_RECORDS",
            "`concurrency` limits",
        ),
    ] {
        let error = variables(&[(name, "1")]).unwrap_err().to_string();
        assert!(error.contains(expected), "{expected:?} in {error:?}");
    }
}

#[test]
fn other_programs_variables_and_those_of_kubernetes_services_are_left_alone() {
    let settings = variables(&[
        ("APPLE", "1"),
        ("APP_SERVICE_HOST", "127.0.0.1"),
        ("APP_METRICS_SERVICE_PORT_HTTP", "9090"),
        ("APP_PORT", "tcp://127.0.0.1:9090"),
        ("APP_PORT_9090_TCP_PROTO", "tcp"),
    ]);
    assert_eq!(
        state(builder().settings(&settings.unwrap())),
        state(builder())
    );
}

#[test]
fn no_error_and_no_debug_output_shows_a_value() {
    for text in [
        "kafka.properties.'sasl.password' = 'hunter2'",
        "kafka.properties.'sasl.password' = hunter2",
        "kafka.properties.'sasl.password' = \"hunter2",
        "kafka.properties.'sasl.password' = \"hunter2\\q\"",
        "kafka.properties.'sasl.pasword' = 'hunter2'",
        "kafka.properties.'sasl.password=hunter2' = ''",
        "kafka.properties.'sasl.jaas.config' = 'Other required password=\"hunter2\";'",
        "kafka.password = 'hunter2'",
        "timeout = 'hunter2'",
        "hunter2",
    ] {
        let result = Settings::new().toml(text);
        let shown = format!("{result:?} {:?}", result.as_ref().map(Settings::kafka));
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn a_properties_file_is_found_beside_the_toml_file_and_yields_to_its_keys() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, text| std::fs::write(folder.path().join(name), text).unwrap();
    write(
        "client.properties",
        "bootstrap.servers=a:1\ngroup.id=theirs\nclient.rack=theirs",
    );
    write(
        "app.toml",
        "[kafka]\ngroup = 'ours'\nproperties.client.rack = 'ours'\nproperties_file = 'client.properties'",
    );
    let settings = Settings::new()
        .file(folder.path().join("app.toml"))
        .unwrap();
    assert_eq!(
        settings.kafka().shown(),
        Kafka::new("a:1", "ours").set("client.rack", "ours").shown()
    );
}

#[test]
fn the_manual_lists_every_key_and_its_example_loads() {
    let book = include_str!("../../../../book/src/configuration.md");
    for key in keys::all().chain(keys::of_topic()) {
        assert!(book.contains(&format!("| `{key}` |")), "{key}");
    }
    let example = book
        .split("```toml\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    drop(builder().settings(&toml(example)).build().unwrap());
}
