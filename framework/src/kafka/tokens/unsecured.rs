//! The unsigned JWTs of `enable.sasl.oauthbearer.unsecure.jwt`, which are for development.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures::FutureExt;

use super::{Token, TokenSource, check_extensions};
use crate::vocabulary::error::ConfigError;

struct Claims {
    principal_claim_name: String,
    principal: String,
    scope_claim_name: String,
    scope: String,
    lifetime: Duration,
    /// Names and values in turn.
    extensions: Vec<String>,
}

/// `config` is the value of `sasl.oauthbearer.config`.
pub(in crate::kafka) fn create_token_source(config: &str) -> Result<TokenSource, ConfigError> {
    let claims = Claims::parse(config).map_err(|problem| {
        let fix = "write `principal=NAME`, and optionally principalClaimName, scope, \
            scopeClaimName, lifeSeconds and extension_NAME, separated by spaces";
        ConfigError::new("sasl.oauthbearer.config", problem, fix)
    })?;
    Ok(TokenSource::new(Arc::new(move || {
        std::future::ready(Ok(claims.create_token())).boxed_local()
    })))
}

impl Claims {
    fn parse(config: &str) -> Result<Self, &'static str> {
        let mut claims = Self {
            principal_claim_name: "sub".into(),
            principal: String::new(),
            scope_claim_name: "scope".into(),
            scope: String::new(),
            lifetime: Duration::from_secs(3_600),
            extensions: Vec::new(),
        };
        for entry in config.split_whitespace() {
            let (name, value) = entry.split_once('=').ok_or("has an entry without `=`")?;
            if let Some(name) = name.strip_prefix("extension_") {
                claims.extensions.extend([name.into(), value.into()]);
                continue;
            }
            if value.is_empty() || value.contains(['"', '\\']) {
                return Err("has a value that is empty, or contains a quote or a backslash");
            }
            match name {
                "principalClaimName" => claims.principal_claim_name = value.into(),
                "principal" => claims.principal = value.into(),
                "scopeClaimName" => claims.scope_claim_name = value.into(),
                "scope" => claims.scope = value.into(),
                "lifeSeconds" => match value.parse::<u32>() {
                    Ok(seconds @ 1..) => claims.lifetime = Duration::from_secs(seconds.into()),
                    _ => return Err("has a lifeSeconds that is not a positive integer"),
                },
                _ => return Err("has an entry with an unknown name"),
            }
        }
        if claims.principal.is_empty() {
            return Err("has no principal");
        }
        check_extensions(&claims.extensions)?;
        Ok(claims)
    }

    fn create_token(&self) -> Token {
        let now = SystemTime::now();
        let issued_at = now.duration_since(UNIX_EPOCH).unwrap_or_default();
        let mut payload = format!(
            r#"{{"{}":"{}","iat":{:.3},"exp":{:.3}"#,
            self.principal_claim_name,
            self.principal,
            issued_at.as_secs_f64(),
            (issued_at + self.lifetime).as_secs_f64(),
        );
        let scopes = Vec::from_iter(self.scope.split(',').filter(|scope| !scope.is_empty()));
        if !scopes.is_empty() {
            payload += &format!(
                r#","{}":["{}"]"#,
                self.scope_claim_name,
                scopes.join("\",\"")
            );
        }
        payload.push('}');
        let [header, payload] =
            [r#"{"alg":"none"}"#, &payload].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
        Token {
            value: format!("{header}.{payload}."),
            expires: now + self.lifetime,
            extensions: self.extensions.clone(),
        }
    }
}
