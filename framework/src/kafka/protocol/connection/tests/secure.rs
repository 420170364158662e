//! TLS properties and SASL messages. Through a pool, librdkafka's connection would fail first.

use std::pin::Pin;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{NameType, Ssl, SslContext, SslMethod, SslVersion};
use openssl::x509::extension::SubjectAlternativeName;
use openssl::x509::{X509, X509Name};
use tokio_openssl::SslStream;

use super::*;

/// A self-signed certificate for `localhost`, and its key.
fn create_certificate() -> anyhow::Result<(X509, PKey<Private>)> {
    let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
    let key = PKey::from_ec_key(EcKey::generate(&curve)?)?;
    let mut name = X509Name::builder()?;
    name.append_entry_by_text("CN", "broker")?;
    let (name, mut builder) = (name.build(), X509::builder()?);
    builder.set_version(2)?;
    builder.set_subject_name(&name)?;
    builder.set_issuer_name(&name)?;
    builder.set_pubkey(&key)?;
    builder.set_not_before(&*Asn1Time::from_unix(0)?)?;
    builder.set_not_after(&*Asn1Time::days_from_now(1)?)?;
    let context = builder.x509v3_context(None, None);
    let host_name = SubjectAlternativeName::new()
        .dns("localhost")
        .build(&context)?;
    builder.append_extension(host_name)?;
    builder.sign(&key, MessageDigest::sha256())?;
    Ok((builder.build(), key))
}

#[tokio::test]
async fn tls_properties_decide_the_handshake() -> anyhow::Result<()> {
    const NAME: &str = "localhost";
    const IP: &str = "127.0.0.1";
    const CIPHER: &str = "ECDHE-ECDSA-AES128-GCM-SHA256";
    const FAILED: Option<&str> = Some("the TLS handshake failed");
    let (certificate, key) = create_certificate()?;
    let pem = String::from_utf8(certificate.to_pem()?)?;
    let other_pem = String::from_utf8(create_certificate()?.0.to_pem()?)?;
    let mut context = SslContext::builder(SslMethod::tls_server())?;
    context.set_certificate(&certificate)?;
    context.set_private_key(&key)?;
    // A cipher list does not apply to TLS 1.3.
    context.set_max_proto_version(Some(SslVersion::TLS1_2))?;
    context.set_cipher_list(CIPHER)?;
    let context = context.build();
    for (host, key, value, expected_error) in [
        (NAME, "ssl.cipher.suites", CIPHER, None),
        (NAME, "ssl.cipher.suites", "AES256", FAILED),
        (NAME, "ssl.curves.list", "P-256", None),
        (NAME, "ssl.curves.list", "P-384", FAILED),
        (NAME, "ssl.sigalgs.list", "ECDSA+SHA256", None),
        (NAME, "ssl.sigalgs.list", "RSA+SHA256", FAILED),
        (NAME, "ssl.ca.pem", &other_pem, Some("is not trusted")),
        (NAME, "ssl.ca.location", "probe", None),
        (IP, "ssl.ca.pem", &pem, Some("IP address mismatch")),
        (IP, "ssl.endpoint.identification.algorithm", "none", None),
        (IP, "enable.ssl.certificate.verification", "false", None),
    ] {
        let properties = [
            ("security.protocol", "ssl"),
            ("ssl.ca.pem", &pem),
            (key, value),
        ];
        let (result, server) = open_with(host, &properties, async |socket| {
            let mut stream = SslStream::new(Ssl::new(&context).ok()?, socket).ok()?;
            Pin::new(&mut stream).accept().await.ok()?;
            let mut server = Server::new(stream);
            server.negotiate_versions().await;
            Some(server)
        })
        .await;
        let error = result.err().map(|error| error.to_string());
        if let Some(expected) = expected_error {
            let is_expected = error.as_ref().is_some_and(|text| text.contains(expected));
            assert!(is_expected, "{key}={value}: {error:?}");
        } else {
            assert_eq!(error, None, "{key}={value}");
            let stream = server.unwrap().stream;
            let server_name = stream.ssl().servername(NameType::HOST_NAME);
            assert_eq!(server_name, (host == NAME).then_some(NAME));
        }
    }
    Ok(())
}

/// Answers `message_count` SASL messages, each with `respond(index, message)`.
async fn authenticate(
    properties: &[(&str, &str)],
    mut respond: impl FnMut(usize, &str) -> String,
    message_count: usize,
) -> Result<Connection, ProtocolError> {
    let properties = [&[("security.protocol", "sasl_plaintext")], properties].concat();
    let (result, _server) = open_with("127.0.0.1", &properties, async |stream| {
        let mut server = Server::new(stream);
        server.negotiate_versions().await;
        server.read_request::<SaslHandshakeRequest>().await;
        (server.write_response(SaslHandshakeResponse::default())).await;
        for index in 0..message_count {
            let request = server.read_request::<SaslAuthenticateRequest>().await;
            let challenge = respond(index, str::from_utf8(&request.auth_bytes).unwrap());
            let response = SaslAuthenticateResponse::default().with_auth_bytes(challenge.into());
            server.write_response(response).await;
        }
        server
    })
    .await;
    result
}

#[tokio::test]
async fn invalid_scram_challenge_fails_authentication() {
    let properties = [
        ("sasl.mechanism", "SCRAM-SHA-256"),
        ("sasl.username", "ann"),
        ("sasl.password", "dummy"),
    ];
    let valid = "r=NONCEx,s=c2FsdA==,i=1";
    let cases: [(&[&str], &str); 5] = [
        (&["r=NONCEx,s"], "malformed"),
        (&["r=other,s=c2FsdA==,i=1"], "nonce"),
        (&["r=NONCEx,s=c2FsdA==,i=1000001"], "above the limit"),
        (&[valid, ""], "malformed"),
        (&[valid, "v=c2FsdA=="], "signature is wrong"),
    ];
    for (challenges, expected) in cases {
        let respond = |index: usize, message: &str| {
            challenges[index].replace("NONCE", message.split_once(",r=").unwrap().1)
        };
        let result = authenticate(&properties, respond, challenges.len()).await;
        let error = result.err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn oauthbearer_message_has_the_configured_claims_and_extensions() {
    let config = "principalClaimName=azp principal=ann scope=a,b lifeSeconds=600 extension_id=7";
    let properties = [
        ("sasl.mechanism", "OAUTHBEARER"),
        ("enable.sasl.oauthbearer.unsecure.jwt", "true"),
        ("sasl.oauthbearer.config", config),
    ];
    let respond = |_, message: &str| {
        let token = message.strip_prefix("n,,\x01auth=Bearer ").unwrap();
        let token = token.strip_suffix("\x01id=7\x01\x01").unwrap();
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap());
        let claims: serde_json::Value = serde_json::from_slice(&claims.unwrap()).unwrap();
        assert_eq!(claims["azp"], "ann");
        assert_eq!(claims["scope"], serde_json::json!(["a", "b"]));
        let lifetime = claims["exp"].as_f64().unwrap() - claims["iat"].as_f64().unwrap();
        assert_eq!(lifetime.round(), 600.0);
        String::new()
    };
    authenticate(&properties, respond, 1).await.unwrap();
}
