use std::time::Duration;

use super::*;
use crate::kafka::properties::Kafka;

fn kafka() -> Kafka {
    Kafka::new("127.0.0.1:1", "group")
}

fn checked(kafka: Kafka) -> Config {
    Config::check(&kafka, Budget::DEFAULT).unwrap()
}

fn refusal(kafka: Kafka) -> String {
    let error = Config::check(&kafka, Budget::DEFAULT).err();
    error.expect("the settings were accepted").to_string()
}

#[test]
fn a_bad_setting_is_refused_by_name_with_its_fix() {
    let seconds = Duration::from_secs;
    let consumer = || kafka().protocol(Protocol::Consumer);
    let strategy = |list| kafka().set("partition.assignment.strategy", list);
    let cases = [
        (Kafka::new(" , ", "group"), "bootstrap.servers: is empty;"),
        (Kafka::new("broker", ""), "group.id: is empty;"),
        (kafka().instance_id(""), "group.instance.id: is empty;"),
        (kafka().set("colour", "red"), "colour: is not a librdkafka"),
        (kafka().set("check.crcs", "maybe"), "true or false"),
        (kafka().set("client.id", "a\0b"), "client.id: holds a zero"),
        (kafka().set("session.timeout.ms", "30s"), "without a unit"),
        (kafka().max_poll_interval(Duration::MAX), "below 2^31"),
        (kafka().set("enable.auto.commit", "1"), "commits by itself"),
        (kafka().set("auto.commit.enable", "TRUE"), "by itself"),
        (kafka().set("enable.auto.offset.store", "t"), "by itself"),
        (kafka().set("enable.partition.eof", "false"), "by itself"),
        (kafka().set("auto.offset.reset", "error"), "`earliest` or"),
        (kafka().fetch_min_bytes(0), "is 0; set it to 1 or more"),
        (kafka().fetch_max_bytes(10), "set it to 1000 or more"),
        (
            kafka()
                .session_timeout(seconds(9))
                .heartbeat_interval(seconds(4)),
            "4000 is above a third of session.timeout.ms (9000 / 3 = 3000)",
        ),
        (
            kafka()
                .session_timeout(seconds(10))
                .max_poll_interval(seconds(6)),
            "10000 is above max.poll.interval.ms, 6000",
        ),
        (consumer().session_timeout(seconds(9)), "KIP-848"),
        (consumer().heartbeat_interval(seconds(1)), "KIP-848"),
        (strategy("range").set("group.protocol", "consumer"), "848"),
        (strategy("range, cooperative-sticky"), "to migrate a group"),
        (strategy("sticky"), "\"sticky\" is not an assignor"),
        (
            kafka().instance_id_from_env("HIGHMARK_NEVER_SET"),
            "HIGHMARK_NEVER_SET is not set",
        ),
    ];
    for (kafka, expected) in cases {
        let refusal = refusal(kafka);
        assert!(refusal.contains(expected), "{expected:?} in {refusal:?}");
    }
}

#[test]
fn no_error_and_no_debug_output_shows_a_secret() {
    let shown = [
        format!("{:?}", kafka().set("sasl.password", "hunter2")),
        refusal(kafka().set("sasl.pasword", "hunter2")),
        refusal(kafka().set("sasl.password=hunter2", "")),
        refusal(kafka().set("sasl.password", "hunter2\0")),
        refusal(kafka().set("sasl.oauthbearer.method", "hunter2")),
    ];
    for text in shown {
        assert!(!text.contains("hunter2"), "{text}");
    }
}

#[test]
fn properties_mean_what_the_typed_setters_do() {
    let config = checked(
        kafka()
            .set("partition.assignment.strategy", "roundrobin, range")
            .set("group.instance.id", "pod-0")
            .set("max.poll.interval.ms", "6000")
            .set("auto.offset.reset", "END"),
    );
    assert_eq!(config.protocol, Protocol::RoundRobin);
    assert_eq!(config.start, Start::Latest);
    assert_eq!(config.membership.instance_id.as_deref(), Some("pod-0"));
    assert_eq!(config.membership.poll_interval, Duration::from_secs(6));
    assert_eq!(config.membership.session_timeout, Duration::from_secs(6));
    let config = checked(kafka().set("group.protocol", "Consumer"));
    assert_eq!(config.protocol, Protocol::Consumer);
}

#[test]
fn the_instance_id_comes_from_the_environment() {
    let config = checked(kafka().instance_id_from_env("CARGO_PKG_NAME"));
    assert_eq!(config.member().get("group.instance.id"), Some("highmark"));
}

#[test]
fn each_client_takes_only_what_is_meant_for_it() {
    let kafka = kafka()
        .instance_id("pod-0")
        .start_at(Start::Latest)
        .fetch_min_bytes(9)
        .set("client.rack", "a");
    let config = checked(kafka);
    let connection = config.connection();
    let keys: Vec<_> = connection.config_map().into_keys().collect();
    assert_eq!(
        keys,
        [
            "bootstrap.servers",
            "client.id",
            "client.rack",
            "enable.metrics.push"
        ]
    );
    assert_eq!(config.member().get("group.instance.id"), Some("pod-0"));
}

#[test]
fn heartbeat_interval_defaults_to_500_ms_under_every_assignor() {
    let get_interval_ms = |kafka| checked(kafka).heartbeat().map(|it| it.as_millis());
    let eager = kafka().protocol(Protocol::Range);
    assert_eq!(get_interval_ms(kafka()), Some(500));
    assert_eq!(get_interval_ms(eager.clone()), Some(500));
    let short_session = kafka().session_timeout(Duration::from_millis(900));
    assert_eq!(get_interval_ms(short_session), Some(300));
    let explicit = eager.heartbeat_interval(Duration::from_millis(900));
    assert_eq!(get_interval_ms(explicit), Some(900));
}

#[test]
fn queue_properties_are_accepted_or_name_their_replacement() {
    for (key, accepted, refused, replacement) in [
        ("queued.min.messages", "100000", "10", "buffer.records"),
        ("fetch.queue.backoff.ms", "10", "5000", "fetch.min.bytes"),
    ] {
        checked(kafka().set(key, accepted));
        let error = refusal(kafka().set(key, refused));
        assert!(error.contains(replacement), "{error}");
    }
}

#[test]
fn fetch_properties_are_normalized_for_the_fetcher() {
    for (key, value, canonical_key, expected) in [
        ("check.crcs", "F", "check.crcs", "false"),
        (
            "fetch.message.max.bytes",
            " 7",
            "max.partition.fetch.bytes",
            "7",
        ),
        (
            "isolation.level",
            "READ_UNCOMMITTED",
            "isolation.level",
            "read_uncommitted",
        ),
    ] {
        let config = checked(kafka().set(key, value));
        assert_eq!(config.get(canonical_key), Some(expected));
    }
}
