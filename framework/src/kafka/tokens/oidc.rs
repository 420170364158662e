//! Tokens from an OIDC token endpoint, by the client credentials grant (RFC 6749, section 4.4).

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures::FutureExt;
use reqwest::header::ACCEPT;
use reqwest::{Certificate, Client, Response, Url};
use serde_json::Value;

use super::{Token, TokenSource, check_extensions};
use crate::logging::warn;
use crate::vocabulary::error::ConfigError;
use crate::vocabulary::failure::BoxError;

const ENDPOINT_URL: &str = "sasl.oauthbearer.token.endpoint.url";
const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
const MAX_RESPONSE_BYTES: usize = 1 << 20;

struct TokenEndpoint {
    url: Url,
    client_id: String,
    client_secret: String,
    scope: Option<String>,
    subject_claim_name: String,
    /// Names and values in turn.
    extensions: Vec<String>,
    /// Trusted in place of the system's authorities.
    authorities: Option<Vec<Certificate>>,
}

/// `get_property` returns a property's value, if it is set and not empty.
pub(in crate::kafka) fn create_token_source<'a>(
    get_property: impl Fn(&str) -> Option<&'a str>,
) -> Result<TokenSource, ConfigError> {
    let get_required = |key| {
        let fix = "sasl.oauthbearer.method=oidc needs it";
        get_property(key).ok_or_else(|| ConfigError::new(key, "is not set, or is empty", fix))
    };
    let subject_claim_name = get_property("sasl.oauthbearer.sub.claim.name");
    let endpoint = Arc::new(TokenEndpoint {
        url: parse_url(get_required(ENDPOINT_URL)?)?,
        client_id: get_required("sasl.oauthbearer.client.id")?.into(),
        client_secret: get_required("sasl.oauthbearer.client.secret")?.into(),
        scope: get_property("sasl.oauthbearer.scope").map(Into::into),
        subject_claim_name: subject_claim_name.unwrap_or("sub").into(),
        extensions: parse_extensions(get_property(EXTENSIONS).unwrap_or_default())?,
        authorities: load_authorities(
            get_property("https.ca.location"),
            get_property("https.ca.pem"),
        )?,
    });
    Ok(TokenSource::new(Arc::new(move || {
        let endpoint = endpoint.clone();
        async move { endpoint.request_token().await }.boxed_local()
    })))
}

impl TokenEndpoint {
    async fn request_token(&self) -> Result<Token, BoxError> {
        let mut client = Client::builder().tls_backend_native();
        if let Some(authorities) = &self.authorities {
            client = client.tls_certs_only(authorities.clone());
        }
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(self.scope.as_deref().map(|scope| ("scope", scope)));
        let request = (client.build()?.post(self.url.clone()))
            .basic_auth(&self.client_id, Some(&self.client_secret))
            .header(ACCEPT, "application/json")
            .form(&form);
        // The URL may hold a secret.
        let response =
            (request.send().await).map_err(|error| RequestError::Transport(error.without_url()))?;
        let status = response.status();
        let body: Value = serde_json::from_slice(&read_body(response).await?).unwrap_or_default();
        if !status.is_success() {
            let details = ["error", "error_description"].map(|field| body[field].as_str());
            let details = String::from_iter(details.iter().flatten().flat_map(|it| [": ", it]));
            let details = details.replace(&self.client_secret, "...");
            return Err(format!("{ENDPOINT_URL} returned {status}{details}").into());
        }
        let value = (body["access_token"].as_str())
            .ok_or_else(|| format!("the response from {ENDPOINT_URL} has no access_token"))?;
        Ok(Token {
            value: value.into(),
            expires: self.parse_expiry(value)?,
            extensions: self.extensions.clone(),
        })
    }

    /// Reads the claims that a broker requires. The broker verifies the signature.
    fn parse_expiry(&self, token: &str) -> Result<SystemTime, BoxError> {
        let claims: Value = (token.split('.').nth(1))
            .and_then(|it| BASE64_URL_SAFE_NO_PAD.decode(it.trim_end_matches('=')).ok())
            .and_then(|payload| serde_json::from_slice(&payload).ok())
            .ok_or("the access_token is not a JWT")?;
        let name = &self.subject_claim_name;
        if claims[name].as_str().is_none_or(str::is_empty) {
            let fix = "set sasl.oauthbearer.sub.claim.name to the claim that has the principal";
            return Err(format!("the access_token has no {name:?} claim; {fix}").into());
        }
        (claims["exp"].as_f64())
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .and_then(|since_epoch| UNIX_EPOCH.checked_add(since_epoch))
            .ok_or_else(|| "the access_token has no valid \"exp\" claim".into())
    }
}

#[derive(Debug, thiserror::Error)]
enum RequestError {
    #[error("the request to {ENDPOINT_URL} failed")]
    Transport(#[source] reqwest::Error),
    #[error("the response from {ENDPOINT_URL} is longer than {MAX_RESPONSE_BYTES} bytes")]
    ResponseTooLong,
}

async fn read_body(mut response: Response) -> Result<Vec<u8>, RequestError> {
    let convert_error = |error: reqwest::Error| RequestError::Transport(error.without_url());
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(convert_error)? {
        if body.len() + chunk.len() > MAX_RESPONSE_BYTES {
            return Err(RequestError::ResponseTooLong);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

fn parse_url(text: &str) -> Result<Url, ConfigError> {
    let url = Url::parse(text).ok();
    let Some(url) = url.filter(|url| matches!(url.scheme(), "http" | "https")) else {
        let fix = "give it the token endpoint's full URL";
        return Err(ConfigError::new(ENDPOINT_URL, "is not an HTTP(S) URL", fix));
    };
    if url.scheme() == "http" {
        warn!("{ENDPOINT_URL} does not use HTTPS, so the client secret is sent unencrypted");
    }
    Ok(url)
}

fn parse_extensions(list: &str) -> Result<Vec<String>, ConfigError> {
    let refuse = |problem| ConfigError::new(EXTENSIONS, problem, "write NAME=VALUE,NAME=VALUE");
    let mut extensions = Vec::new();
    for entry in list.split(',').map(str::trim).filter(|it| !it.is_empty()) {
        let pair = entry.split_once('=');
        let (name, value) = pair.ok_or_else(|| refuse("has an entry without `=`"))?;
        extensions.extend([name.into(), value.into()]);
    }
    check_extensions(&extensions).map_err(refuse)?;
    Ok(extensions)
}

fn load_authorities(
    location: Option<&str>,
    pem: Option<&str>,
) -> Result<Option<Vec<Certificate>>, ConfigError> {
    let parse = |pem: &[u8]| Certificate::from_pem_bundle(pem).map_err(BoxError::from);
    let load_file = |path: &Path| parse(&std::fs::read(path)?);
    let load_directory = |path: &Path| {
        // Such a directory also has files that are not certificates.
        let entries = std::fs::read_dir(path)?.flatten();
        let files = entries.filter_map(|entry| load_file(&entry.path()).ok());
        Ok(files.flatten().collect())
    };
    let (key, certificates) = match (location, pem) {
        (None | Some("probe"), None) => return Ok(None),
        (Some(_), Some(_)) => {
            let problem = "is set together with https.ca.location";
            return Err(ConfigError::new("https.ca.pem", problem, "remove one"));
        }
        (None, Some(pem)) => ("https.ca.pem", parse(pem.as_bytes())),
        (Some(path), None) if Path::new(path).is_dir() => {
            ("https.ca.location", load_directory(Path::new(path)))
        }
        (Some(path), None) => ("https.ca.location", load_file(Path::new(path))),
    };
    let problem = match certificates {
        Ok(certificates) if !certificates.is_empty() => return Ok(Some(certificates)),
        Ok(_) => "has no certificate".into(),
        Err(error) => format!("cannot be loaded: {error}"),
    };
    let fix = "give it certificates in PEM format";
    Err(ConfigError::new(key, problem, fix))
}
