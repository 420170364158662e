use std::collections::BTreeMap;

use super::*;

impl Kafka {
    pub(crate) fn shown(&self) -> BTreeMap<String, String> {
        self.properties.clone()
    }
}

const PROVIDERS: &str = r#"# Saved from C:\users\ann
bootstrap.servers=broker:9092
security.protocol=SASL_PLAINTEXT
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
    username='ann' \
    password="hunter2 \\"é=;";
sasl.mechanism=PLAIN

! Tuning
fetch.max.wait.ms : 250
value.deserializer=org.apache.kafka.common.serialization.StringDeserializer
schema.registry.url=https://registry
partition.assignment.strategy=org.apache.kafka.clients.consumer.RangeAssignor
"#;

fn load(bytes: impl AsRef<[u8]>) -> Result<Kafka, ConfigError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Kafka::from_properties_file(&file)
}

#[test]
fn a_providers_file_reads_the_same_however_it_was_saved() {
    let expected = Kafka::new("broker:9092", "")
        .sasl(crate::Sasl::plain("ann", "hunter2 \"é=;"))
        .set("security.protocol", "SASL_PLAINTEXT")
        .set("fetch.wait.max.ms", "250")
        .set("partition.assignment.strategy", "range");
    for text in [
        PROVIDERS.into(),
        PROVIDERS.replace('\n', "\r\n"),
        format!("\u{feff}{PROVIDERS}"),
        format!("\u{feff}{}", PROVIDERS.split_once('\n').unwrap().1),
        format!("{}\\", PROVIDERS.trim_end()),
        PROVIDERS
            .replace("9092\n", "9092 \t\n  ")
            .replace("l=", "l = "),
        PROVIDERS
            .replace("sasl.", "SASL.")
            .replace("=PLAIN", "=plain"),
    ] {
        assert_eq!(load(&text).unwrap().shown(), expected.shown(), "{text}");
    }
}

#[test]
fn a_mistake_is_named_with_its_line_and_shows_no_secret() {
    let utf_16 = Vec::from_iter(
        "\u{feff}a=hunter2"
            .encode_utf16()
            .flat_map(u16::to_le_bytes),
    );
    let cases: [(&[u8], _); 11] = [
        (
            b"\nsasl.pasword=hunter2",
            "line 2: sasl.pasword: is not a librdkafka property; did you mean sasl.password?",
        ),
        (
            b"max.poll.records=500",
            "line 1: max.poll.records: is for the Java client",
        ),
        (
            b"sasl.password=\nhunter2",
            "line 2: the line: is not a Kafka property",
        ),
        (
            b"sasl.password=\nhunter2==",
            "line 2: the line: is not a Kafka property",
        ),
        (b"sasl.password=\"hunter2\"", "has quotes around its value"),
        (b"sasl.password=hunter2\\user", "line 1: has a \\u"),
        (
            b"sasl.jaas.config=PlainLoginModule required password=\"hunter2",
            "sasl.username and",
        ),
        (
            b"linger.ms=5\\\nsasl.password=hunter2",
            "two lines were joined",
        ),
        (
            b"session.timeout.ms=45000 # at least",
            "write the number alone",
        ),
        (b"sasl.password=hunter2\xe9", "save it as UTF-8"),
        (&utf_16, "save it as UTF-8"),
    ];
    for (bytes, expected) in cases {
        let error = load(bytes).unwrap_err().to_string();
        assert!(error.contains(expected), "{expected:?} in {error:?}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}
