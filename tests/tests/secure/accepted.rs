//! Each way to connect carries records, commits, dead letters and a replay.

use anyhow::Result;
use highmark::{Kafka, Protocol, Sasl, Settings, Tls};

use crate::broker::{SECRET, USER, at, broker, file, text, trusting};
use crate::stage::{log, works};

#[test]
fn tls() -> Result<()> {
    works(at("TLS").tls(trusting()))
}

#[test]
fn tls_with_a_ca_directory_and_a_revocation_list() -> Result<()> {
    let kafka = at("TLS").tls(Tls::new().ca_file(file("authorities")));
    works(kafka.set("ssl.crl.location", file("empty.crl").to_string_lossy()))
}

#[test]
fn optional_client_certificate_from_another_authority_is_withheld() -> Result<()> {
    let tls = trusting().identity_files(file("stranger.pem"), file("stranger.key"));
    works(at("OPTIONAL").tls(tls))
}

#[test]
fn mutual_tls_with_an_encrypted_key() -> Result<()> {
    let tls = trusting().identity_files(file("client.pem"), file("client.locked"));
    works(at("MUTUAL").tls(tls.key_password(SECRET)))
}

#[test]
fn mutual_tls_from_pem_text() -> Result<()> {
    let tls = Tls::new().ca_pem(&text("ca.pem"));
    works(at("MUTUAL").tls(tls.identity_pem(&text("client.pem"), &text("client.key"))))
}

#[test]
fn plain_without_tls_and_with_a_warning() -> Result<()> {
    works(at("BARE").sasl(Sasl::plain(USER, SECRET)))?;
    assert!(log().contains("PLAIN without TLS sends its secret unencrypted"));
    Ok(())
}

#[test]
fn plain_with_librdkafkas_own_debugging_on() -> Result<()> {
    let kafka = at("LOGIN").set("debug", "security,conf");
    works(kafka.tls(trusting()).sasl(Sasl::plain(USER, SECRET)))
}

#[test]
fn scram_sha_256_under_kip_848() -> Result<()> {
    let kafka = at("LOGIN").protocol(Protocol::Consumer);
    works(
        kafka
            .sasl(Sasl::scram_sha_256(USER, SECRET))
            .tls(trusting()),
    )
}

#[test]
fn scram_sha_512() -> Result<()> {
    works(
        at("LOGIN")
            .tls(trusting())
            .sasl(Sasl::scram_sha_512(USER, SECRET)),
    )
}

#[test]
fn a_properties_file_for_java_saved_on_windows() -> Result<()> {
    let properties = format!(
        "\u{feff}bootstrap.servers={}
        security.protocol=SASL_SSL
        sasl.mechanism=SCRAM-SHA-512
        sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\
            username=\"{USER}\" password=\"{SECRET}\";
        ssl.truststore.type=PEM
        ssl.truststore.certificates={}
        value.deserializer=org.apache.kafka.common.serialization.StringDeserializer
        client.dns.lookup=use_all_dns_ips
        acks=all",
        broker().cluster.listener("LOGIN")?,
        text("ca.pem").trim().replace('\n', " \\\n"),
    );
    std::fs::write(file("java.properties"), properties.replace('\n', "\r\n"))?;
    works(Kafka::from_properties_file(file("java.properties"))?)
}

#[test]
fn a_pkcs12_keystore_named_in_toml_with_its_password_in_a_variable() -> Result<()> {
    let toml = format!(
        "kafka.brokers = {:?}
        [kafka.properties]
        security.protocol = 'SSL'
        ssl.truststore.location = {:?}
        ssl.keystore.type = 'PKCS12'
        ssl.keystore.location = {:?}",
        broker().cluster.listener("MUTUAL")?,
        file("ca.pem"),
        file("client.p12"),
    );
    let password = [("APP_KAFKA_PROPERTIES_SSL_KEYSTORE_PASSWORD", SECRET)];
    works(
        Settings::new()
            .toml(&toml)?
            .variables("APP", password)?
            .kafka(),
    )
}
