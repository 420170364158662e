//! OIDC client credentials, with an HTTPS token endpoint on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use base64::prelude::*;
use highmark::Kafka;
use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};

use crate::broker::{SECRET, at, file, trusting, unsigned};
use crate::refused::{get_build_error, stops_with};
use crate::stage::works;

const CLIENT_ID: &str = "billing";

static ENDPOINT_URL: LazyLock<String> = LazyLock::new(|| start_token_endpoint().unwrap());

fn start_token_endpoint() -> Result<String> {
    let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
    acceptor.set_certificate_chain_file(file("broker.pem"))?;
    acceptor.set_private_key_file(file("broker.key"), SslFiletype::PEM)?;
    let (acceptor, listener) = (acceptor.build(), TcpListener::bind("127.0.0.1:0")?);
    let url = format!("https://{}", listener.local_addr()?);
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            // A client that does not trust the certificate fails the handshake.
            let _ = serve_request(&acceptor, socket);
        }
    });
    Ok(url)
}

fn serve_request(acceptor: &SslAcceptor, socket: TcpStream) -> Result<()> {
    let mut stream = BufReader::new(acceptor.accept(socket)?);
    let lines = (&mut stream).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let get_header = |name| head.iter().find_map(|line| line.strip_prefix(name));
    let mut form = vec![0; get_header("content-length: ").unwrap_or("0").parse()?];
    stream.read_exact(&mut form)?;
    let credentials = BASE64_STANDARD.encode(format!("{CLIENT_ID}:{SECRET}"));
    let (status, body) = if get_header("authorization: Basic ") != Some(&credentials) {
        ("401 Unauthorized", r#"{"error":"invalid_client"}"#.into())
    } else if form != b"grant_type=client_credentials&scope=read+write" {
        ("400 Bad Request", r#"{"error":"invalid_request"}"#.into())
    } else if head[0].starts_with("POST /opaque ") {
        ("200 OK", r#"{"access_token":"dummy"}"#.into())
    } else {
        let token = unsigned(SystemTime::now() + Duration::from_secs(3_600));
        ("200 OK", format!(r#"{{"access_token":"{token}"}}"#))
    };
    let length = body.len();
    let response = format!("HTTP/1.1 {status}\r\ncontent-length: {length}\r\n\r\n{body}");
    Ok(stream.get_mut().write_all(response.as_bytes())?)
}

fn create_settings(path: &str) -> Kafka {
    at("LOGIN")
        .tls(trusting())
        .set("security.protocol", "SASL_SSL")
        .set("sasl.mechanism", "OAUTHBEARER")
        .set("sasl.oauthbearer.method", "OIDC")
        .set(
            "sasl.oauthbearer.token.endpoint.url",
            format!("{}/{path}", *ENDPOINT_URL),
        )
        .set("sasl.oauthbearer.client.id", CLIENT_ID)
        .set("sasl.oauthbearer.client.credentials.client.secret", SECRET)
        .set("sasl.oauthbearer.scope", "read write")
        .set("sasl.oauthbearer.extensions", "cluster=one,pool=two")
        .set("https.ca.location", file("ca.pem").to_string_lossy())
}

#[test]
fn client_credentials_serve_every_client() -> Result<()> {
    works(create_settings("token"))
}

#[test]
fn token_endpoint_failure_stops_the_pool_with_its_cause() -> Result<()> {
    let with_property = |key, value: &str| create_settings("token").set(key, value);
    let cases = [
        (
            with_property("sasl.oauthbearer.client.secret", &format!("not-{SECRET}")),
            "401 Unauthorized: invalid_client",
        ),
        (
            with_property("https.ca.location", &file("stranger.pem").to_string_lossy()),
            "certificate verify failed",
        ),
        (
            with_property("sasl.oauthbearer.sub.claim.name", "azp"),
            "has no \"azp\" claim",
        ),
        (create_settings("opaque"), "is not a JWT"),
    ];
    std::thread::scope(|scope| {
        let threads = cases.map(|(kafka, expected)| scope.spawn(|| stops_with(kafka, expected)));
        (threads.into_iter()).try_for_each(|thread| thread.join().unwrap().map(drop))
    })
}

#[test]
fn unsupported_or_incomplete_oidc_settings_fail_the_build() {
    for (key, value, expected) in [
        ("client.id", "", "is not set"),
        ("token.endpoint.url", "example", "not an HTTP(S) URL"),
        ("extensions", "a-b=c", "name must be letters"),
        ("method", "saml", "not a known method"),
        (
            "grant.type",
            "urn:ietf:params:oauth:grant-type:jwt-bearer",
            "`Sasl::oauth`",
        ),
        ("assertion.private.key.pem", SECRET, "JWT assertions"),
        ("metadata.authentication.type", "aws_iam", "`Sasl::oauth`"),
    ] {
        let key = format!("sasl.oauthbearer.{key}");
        let error = get_build_error(create_settings("token").set(&key, value));
        assert!(
            error.starts_with(&key) && error.contains(expected),
            "{error}"
        );
    }
}
