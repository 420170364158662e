//! SCRAM-SHA-256 and SCRAM-SHA-512 (RFC 5802). As in Kafka, names and passwords are not normalized.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use openssl::hash::MessageDigest;
use rsasl::callback::{Context, Request, SessionCallback, SessionData};
use rsasl::mechanisms::scram::properties::{Iterations, Salt, SaltedPassword};
use rsasl::mechanisms::scram::{SCRAM_SHA256, SCRAM_SHA512};
use rsasl::prelude::{Mechname, SASLClient, SASLConfig, Session, SessionError};
use rsasl::property::AuthId;

use super::run_blocking;
use super::sasl::{SaslExchange, create_sasl_error};
use crate::kafka::protocol::error::ProtocolError;

/// librdkafka's limit. The broker chooses the count, and the client does the work.
const MAX_ITERATIONS: u32 = 1_000_000;

pub(super) struct Scram {
    config: Arc<SASLConfig>,
    name: &'static Mechname,
}

impl Scram {
    pub fn new(mechanism: &str, username: &str, password: &str) -> Result<Self, ProtocolError> {
        let (name, digest) = match mechanism {
            "SCRAM-SHA-256" => (SCRAM_SHA256.mechanism, MessageDigest::sha256()),
            _ => (SCRAM_SHA512.mechanism, MessageDigest::sha512()),
        };
        let callback = CredentialsCallback {
            username: username.into(),
            password: password.into(),
            digest,
        };
        let config = SASLConfig::builder()
            .with_defaults()
            .with_callback(callback);
        let config = config.map_err(create_sasl_error)?;
        Ok(Self { config, name })
    }

    pub async fn authenticate(&self, exchange: &mut SaslExchange<'_>) -> Result<(), ProtocolError> {
        let session = SASLClient::new(self.config.clone()).start_suggested(&[self.name]);
        let mut session = session.map_err(create_sasl_error)?;
        let client_first = run_step(&mut session, None)?;
        let server_first = exchange.send(client_first).await?;
        let (mut session, client_final) = run_blocking(move || {
            run_step(&mut session, Some(server_first)).map(|message| (session, message))
        })
        .await?;
        let server_final = exchange.send(client_final).await?;
        // This step verifies that the broker knows the password too.
        run_step(&mut session, Some(server_final)).map(drop)
    }
}

fn run_step(session: &mut Session, challenge: Option<Bytes>) -> Result<Vec<u8>, ProtocolError> {
    // rsasl 2.3 panics on an attribute that is shorter than its `x=` prefix.
    let has_short_attribute = |it: &Bytes| it.split(|&byte| byte == b',').any(|it| it.len() < 2);
    if challenge.as_ref().is_some_and(has_short_attribute) {
        return Err(create_sasl_error("the SCRAM challenge is malformed"));
    }
    let mut message = Vec::new();
    match session.step(challenge.as_deref(), &mut message) {
        Ok(_) => Ok(message),
        Err(SessionError::MutualAuthenticationFailed) => Err(ProtocolError::Authentication(
            "the broker's SCRAM signature is wrong, so it does not have this user's credentials; \
             check the broker's address"
                .into(),
        )),
        // rsasl does not display the cause of this variant, which is the callback's error.
        Err(SessionError::Io { source }) => Err(create_sasl_error(source)),
        Err(error) => Err(create_sasl_error(error)),
    }
}

struct CredentialsCallback {
    username: String,
    password: String,
    digest: MessageDigest,
}

impl CredentialsCallback {
    fn derive_salted_password(&self, salt: &[u8], iterations: u32) -> io::Result<Vec<u8>> {
        if iterations > MAX_ITERATIONS {
            return Err(io::Error::other(format!(
                "the SCRAM iteration count is {iterations}, above the limit of {MAX_ITERATIONS}"
            )));
        }
        let (password, mut key) = (self.password.as_bytes(), vec![0; self.digest.size()]);
        openssl::pkcs5::pbkdf2_hmac(password, salt, iterations as usize, self.digest, &mut key)?;
        Ok(key)
    }
}

impl SessionCallback for CredentialsCallback {
    fn callback(
        &self,
        _: &SessionData,
        context: &Context,
        request: &mut Request<'_>,
    ) -> Result<(), SessionError> {
        request.satisfy::<AuthId>(&self.username)?;
        if request.is::<SaltedPassword>()
            && let Some(salt) = context.get_ref::<Salt>()
            && let Some(&iterations) = context.get_ref::<Iterations>()
        {
            request.satisfy::<SaltedPassword>(&self.derive_salted_password(salt, iterations)?)?;
        }
        Ok(())
    }
}
