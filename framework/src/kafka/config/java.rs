//! Properties as the Java client spells them.
//!
//! Each is translated, or dropped because it asks for what happens anyway, or kept as it is so that the
//! check refuses it with advice. None is dropped that would have changed what the pool does.

use std::sync::LazyLock;

use regex::Regex;

use crate::vocabulary::error::ConfigError;

const RENAMED: [(&str, &str); 10] = [
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("max.request.size", "message.max.bytes"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    (
        "sasl.oauthbearer.client.credentials.client.id",
        "sasl.oauthbearer.client.id",
    ),
    (
        "sasl.oauthbearer.client.credentials.client.secret",
        "sasl.oauthbearer.client.secret",
    ),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
    ("ssl.truststore.location", "ssl.ca.location"),
];

const CODEC: &str =
    "remove it, and give the handler a codec: `Json`, `Text`, `Raw`, `Protobuf` or your own";
const TOKEN: &str =
    "remove it, and supply tokens with `Sasl::oauth` or sasl.oauthbearer.method=oidc";
const VERSIONS: &str = "remove it: OpenSSL agrees on the version with the broker";
pub(super) const EXPORT_CA: &str = "export the certificates with `keytool -list -rfc -keystore FILE > ca.pem`, \
    set ssl.ca.location to that file, and remove ssl.truststore.*";

const ADVICE: [(&str, &str); 20] = [
    (
        "buffer.memory",
        "remove it: the pool bounds its producer's queue itself",
    ),
    (
        "default.api.timeout.ms",
        "remove it, or use socket.timeout.ms",
    ),
    (
        "exclude.internal.topics",
        "remove it: a pattern never matches an internal topic",
    ),
    (
        "interceptor.classes",
        "remove it, and use a tower layer: `Builder::layer`",
    ),
    (
        "key.deserializer",
        "remove it, and decode the bytes of `Record::key` in the handler",
    ),
    (
        "key.serializer",
        "remove it: a dead letter keeps its record's bytes",
    ),
    ("max.block.ms", "remove it, or use delivery.timeout.ms"),
    (
        "max.poll.records",
        "remove it: a slow handler cannot overrun a poll here. `concurrency` limits the records that \
         run, `buffer` those in memory, and `Batching` sizes a batch",
    ),
    (
        "metric.reporters",
        "remove it: the pool has Prometheus metrics",
    ),
    ("sasl.client.callback.handler.class", TOKEN),
    (
        "sasl.jaas.config",
        "write it as `...PlainLoginModule required username=\"NAME\" password=\"SECRET\";` (or \
         ScramLoginModule), or set sasl.username and sasl.password; for tokens, use `Sasl::oauth` or \
         sasl.oauthbearer.method=oidc; for Kerberos, set sasl.kerberos.principal and sasl.kerberos.keytab",
    ),
    ("sasl.login.callback.handler.class", TOKEN),
    ("sasl.login.class", TOKEN),
    ("ssl.enabled.protocols", VERSIONS),
    (
        "ssl.keystore.type",
        "convert a JKS store to PKCS12 with `keytool -importkeystore`; for PEM files, set \
         ssl.certificate.location and ssl.key.location instead",
    ),
    ("ssl.protocol", VERSIONS),
    ("ssl.truststore.password", EXPORT_CA),
    ("ssl.truststore.type", EXPORT_CA),
    ("value.deserializer", CODEC),
    (
        "value.serializer",
        "remove it: a dead letter keeps its record's bytes",
    ),
];

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    RENAMED.iter().chain(&ADVICE).map(|(name, _)| *name)
}

/// The librdkafka properties that mean the same as this one, whichever client it was written for.
pub(in crate::kafka) fn translate(key: &str, value: String) -> Vec<(&str, String)> {
    let renamed = RENAMED.iter().find(|(java, _)| *java == key);
    let key = renamed.map_or(key, |(_, ours)| ours);
    let value = match key {
        _ if changes_nothing(key, &value) => return Vec::new(),
        "sasl.jaas.config" => return login(&value).unwrap_or_else(|| vec![(key, value)]),
        "sasl.mechanism" | "sasl.mechanisms" => {
            return vec![("sasl.mechanism", value.to_ascii_uppercase())];
        }
        "partition.assignment.strategy" => Vec::from_iter(value.split(',').map(assignor)).join(","),
        "socket.receive.buffer.bytes" | "socket.send.buffer.bytes" if value == "-1" => "0".into(),
        "ssl.endpoint.identification.algorithm" if value.is_empty() => "none".into(),
        "ssl.ca.pem" | "ssl.certificate.pem" | "ssl.key.pem" if !value.contains('\n') => {
            with_line_breaks(&value)
        }
        _ => value,
    };
    vec![(key, value)]
}

/// Refuses a Java property that [`translate`] had to leave.
pub(super) fn check(key: &str) -> Result<(), ConfigError> {
    let Some((_, fix)) = ADVICE.iter().find(|(java, _)| *java == key) else {
        return Ok(());
    };
    let problem = "is for the Java client, and cannot be carried over as it stands";
    Err(ConfigError::new(key, problem, fix))
}

fn changes_nothing(key: &str, value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    match key {
        "key.serializer" | "value.serializer" | "key.deserializer" | "value.deserializer" => {
            let class = value.strip_prefix("org.apache.kafka.common.serialization.");
            class.is_some_and(|class| class.starts_with("string") || class.starts_with("byte"))
        }
        "ssl.truststore.type" => value == "pem",
        "ssl.keystore.type" => value == "pkcs12",
        "ssl.protocol" | "ssl.enabled.protocols" => value == "tls" || value.contains("tlsv1.2"),
        // Providers put a Schema Registry client's settings in the same file.
        _ => key.starts_with("schema.registry.") || key.starts_with("basic.auth."),
    }
}

fn assignor(name: &str) -> String {
    let name = name.trim().to_ascii_lowercase();
    match name.trim_start_matches("org.apache.kafka.clients.consumer.") {
        "cooperativestickyassignor" => "cooperative-sticky".into(),
        "rangeassignor" => "range".into(),
        "roundrobinassignor" => "roundrobin".into(),
        _ => name,
    }
}

/// The user and the password of a JAAS entry for PLAIN or SCRAM that has no other option.
fn login(entry: &str) -> Option<Vec<(&'static str, String)>> {
    static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
        let option = r#"\s+(\w+)\s*=\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s"';]+)"#;
        let entry =
            format!(r"^\s*[\w.]*(?i-u:(?:Plain|Scram)LoginModule)\s+\w+{option}{option}\s*;?\s*$");
        Regex::new(&entry).expect("the pattern is valid")
    });
    let (_, [first, one, second, other]) = ENTRY.captures(entry)?.extract();
    let (user, password) = match (&*first.to_lowercase(), &*second.to_lowercase()) {
        ("username", "password") => (one, other),
        ("password", "username") => (other, one),
        _ => return None,
    };
    Some(vec![
        ("sasl.username", unquoted(user)),
        ("sasl.password", unquoted(password)),
    ])
}

fn unquoted(word: &str) -> String {
    if !word.starts_with(['"', '\'']) {
        return word.into();
    }
    let mut characters = word[1..word.len() - 1].chars();
    let next = || match characters.next()? {
        '\\' => characters.next(),
        plain => Some(plain),
    };
    std::iter::from_fn(next).collect()
}

/// A `.properties` file joins continued lines. Java reads such PEM text, and OpenSSL does not.
fn with_line_breaks(pem: &str) -> String {
    let mut text = String::new();
    for part in pem.split("-----") {
        if part.starts_with("BEGIN ") || part.starts_with("END ") {
            text += &format!("-----{part}-----\n");
        } else {
            for line in Vec::from_iter(part.chars().filter(|c| !c.is_whitespace())).chunks(64) {
                text.extend(line.iter().chain(&['\n']));
            }
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use crate::Kafka;
    use crate::kafka::config::Config;
    use crate::settings::budget::Budget;

    fn with(key: &str, value: &str) -> Kafka {
        Kafka::new("127.0.0.1:1", "group").set(key, value)
    }

    #[test]
    fn a_java_spelling_becomes_librdkafkas() {
        const STRATEGY: &str = "partition.assignment.strategy";
        const JAAS: &str = "sasl.jaas.config";
        let classes = "org.apache.kafka.clients.consumer.RoundRobinAssignor, RangeAssignor";
        let scram = r#"a.b.ScramLoginModule required password = 'p"\'; x' username=ann ;"#;
        let pem = "-----BEGIN A B----- ab cd -----END A B-----";
        for (java, value, ours, expected) in [
            ("fetch.max.wait.ms", "9", "fetch.wait.max.ms", "9"),
            ("send.buffer.bytes", "-1", "socket.send.buffer.bytes", "0"),
            (STRATEGY, classes, STRATEGY, "roundrobin,range"),
            (
                STRATEGY,
                "CooperativeStickyAssignor",
                STRATEGY,
                "cooperative-sticky",
            ),
            ("sasl.mechanisms", "plain", "sasl.mechanism", "PLAIN"),
            (JAAS, scram, "sasl.username", "ann"),
            (JAAS, scram, "sasl.password", "p\"'; x"),
            (
                "ssl.keystore.key",
                pem,
                "ssl.key.pem",
                "-----BEGIN A B-----\nabcd\n-----END A B-----\n",
            ),
        ] {
            assert_eq!(with(java, value).properties[ours], expected);
        }
    }

    #[test]
    fn a_property_that_cannot_be_carried_over_names_its_equivalent() {
        let delegated = r#"ScramLoginModule required username="a" password="b" tokenauth="true";"#;
        for (key, value, expected) in [
            ("max.poll.records", "500", "`Batching` sizes a batch"),
            (
                "value.deserializer",
                "com.example.AvroDeserializer",
                "give the handler a codec",
            ),
            ("ssl.truststore.type", "JKS", "keytool -list -rfc"),
            ("ssl.enabled.protocols", "TLSv1.3", "OpenSSL agrees"),
            (
                "sasl.jaas.config",
                "OAuthBearerLoginModule required;",
                "`Sasl::oauth`",
            ),
            (
                "sasl.jaas.config",
                delegated,
                "sasl.username and sasl.password",
            ),
            ("sesion.timeout.ms", "1", "did you mean session.timeout.ms?"),
            ("Client.Rack", "a", "did you mean client.rack?"),
            ("max.poll.record", "1", "did you mean max.poll.records?"),
        ] {
            let error = Config::check(&with(key, value), Budget::DEFAULT)
                .err()
                .unwrap();
            assert_eq!(error.setting(), key);
            assert!(error.to_string().contains(expected), "{error}");
        }
    }
}
