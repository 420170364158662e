//! TLS from the `ssl.*` properties. It makes the same OpenSSL calls as librdkafka, so that all of a pool's
//! clients trust the same brokers and present the same certificate.

use std::fmt::Display;
use std::net::IpAddr;
use std::path::Path;
use std::pin::Pin;

use openssl::error::ErrorStack;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::ssl::{
    Ssl, SslContext, SslContextBuilder, SslMethod, SslMode, SslOptions, SslVerifyMode,
};
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509VerifyResult};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use super::channel::Stream;
use crate::kafka::denial;
use crate::kafka::ffi::client_certificate::withhold_unaccepted_certificate;
use crate::kafka::protocol::error::ProtocolError;
use crate::vocabulary::error::ConfigError;
use crate::vocabulary::failure::BoxError;

/// Where `ssl.ca.location=probe` looks, in librdkafka's order.
const CA_PROBE_PATHS: [&str; 17] = [
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/certs/ca-bundle.crt",
    "/etc/pki/tls/certs/ca-bundle.trust.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/pki/tls/cacert.pem",
    "/etc/ssl/cert.pem",
    "/etc/ssl/cacert.pem",
    "/etc/certs/ca-certificates.crt",
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/ssl/certs",
    "/usr/local/etc/ssl/cert.pem",
    "/usr/local/etc/ssl/cacert.pem",
    "/usr/local/etc/ssl/certs/cert.pem",
    "/usr/local/etc/ssl/certs/cacert.pem",
    "/usr/local/share/certs/ca-root-nss.crt",
    "/etc/openssl/certs/ca-certificates.crt",
];

/// Returns a property's value, if it is set.
type GetProperty<'a> = dyn Fn(&str) -> Option<&'a str> + 'a;

pub(super) struct TlsConnector {
    context: SslContext,
    verifies_host: bool,
}

impl TlsConnector {
    pub fn new(get_property: &GetProperty<'_>) -> Result<Self, ConfigError> {
        let mut builder = ContextBuilder::from_properties(get_property)?;
        builder.load_system_authorities();
        Ok(Self {
            context: builder.context.build(),
            verifies_host: get_property("ssl.endpoint.identification.algorithm") != Some("none"),
        })
    }

    pub async fn connect(
        &self,
        socket: TcpStream,
        host: &str,
    ) -> Result<Pin<Box<dyn Stream>>, ProtocolError> {
        let stream = (self.create_session(host)).and_then(|ssl| SslStream::new(ssl, socket));
        let mut stream = Box::pin(stream.map_err(convert_handshake_error)?);
        let Err(error) = stream.as_mut().connect().await else {
            return Ok(stream);
        };
        Err(match stream.ssl().verify_result() {
            X509VerifyResult::OK => convert_handshake_error(error),
            reason => convert_handshake_error(format_args!("{reason}: {error}")),
        })
    }

    fn create_session(&self, host: &str) -> Result<Ssl, ErrorStack> {
        let mut ssl = Ssl::new(&self.context)?;
        // A certificate has neither the trailing dot of an absolute name nor the zone of an IPv6 address.
        let host = host.strip_suffix('.').unwrap_or(host);
        let without_zone = host.split('%').next().unwrap_or(host);
        match without_zone.parse::<IpAddr>() {
            Ok(address) if self.verifies_host => ssl.param_mut().set_ip(address)?,
            Ok(_) => {}
            Err(_) => {
                ssl.set_hostname(host)?;
                if self.verifies_host {
                    ssl.param_mut().set_host(host)?;
                }
            }
        }
        Ok(ssl)
    }
}

/// Loads every file and list that the properties name.
pub(in crate::kafka) fn check_properties(
    get_property: &GetProperty<'_>,
) -> Result<(), ConfigError> {
    ContextBuilder::from_properties(get_property).map(drop)
}

fn convert_handshake_error(error: impl Display) -> ProtocolError {
    let text = format!("the TLS handshake failed: {error}");
    denial::explain_tls_rejection(&text).map_or(ProtocolError::Transport(text), ProtocolError::Tls)
}

struct ContextBuilder<'a, 'b> {
    context: SslContextBuilder,
    get_property: &'b GetProperty<'a>,
}

impl<'a, 'b> ContextBuilder<'a, 'b> {
    fn from_properties(get_property: &'b GetProperty<'a>) -> Result<Self, ConfigError> {
        let mut context = SslContext::builder(SslMethod::tls_client()).map_err(|error| {
            let problem = format!("OpenSSL cannot create a context: {error}");
            ConfigError::new(
                "security.protocol",
                problem,
                "check OpenSSL's configuration",
            )
        })?;
        context.set_options(SslOptions::NO_SSLV3);
        context.set_mode(
            SslMode::AUTO_RETRY
                | SslMode::ENABLE_PARTIAL_WRITE
                | SslMode::ACCEPT_MOVING_WRITE_BUFFER,
        );
        // One system call for each TLS record, not two.
        context.set_read_ahead(true);
        context.set_verify(match get_property("enable.ssl.certificate.verification") {
            Some("false") => SslVerifyMode::NONE,
            _ => SslVerifyMode::PEER,
        });
        withhold_unaccepted_certificate(&mut context);
        let mut builder = Self {
            context,
            get_property,
        };
        builder.set_algorithms()?;
        builder.load_authorities()?;
        builder.load_identity()?;
        Ok(builder)
    }

    fn get(&self, key: &str) -> Option<&'a str> {
        (self.get_property)(key).filter(|value| !value.is_empty())
    }

    /// Calls `apply` with the value of `key`, if it is set.
    fn apply(
        &mut self,
        key: &str,
        fix: &str,
        apply: impl FnOnce(&mut SslContextBuilder, &str) -> Result<(), BoxError>,
    ) -> Result<(), ConfigError> {
        let Some(value) = self.get(key) else {
            return Ok(());
        };
        apply(&mut self.context, value)
            .map_err(|error| ConfigError::new(key, format!("cannot be loaded: {error}"), fix))
    }

    fn set_algorithms(&mut self) -> Result<(), ConfigError> {
        const FIX: &str = "list names that OpenSSL has, separated by colons";
        self.apply("ssl.cipher.suites", FIX, |context, list| {
            Ok(context.set_cipher_list(list)?)
        })?;
        self.apply("ssl.curves.list", FIX, |context, list| {
            Ok(context.set_groups_list(list)?)
        })?;
        self.apply("ssl.sigalgs.list", FIX, |context, list| {
            Ok(context.set_sigalgs_list(list)?)
        })
    }

    fn load_authorities(&mut self) -> Result<(), ConfigError> {
        const FIX: &str = "give it certificates in PEM format";
        self.apply("ssl.ca.location", FIX, |context, path| match path {
            "probe" => Ok(()),
            _ => Ok(load_ca_path(context, Path::new(path))?),
        })?;
        self.apply("ssl.ca.pem", FIX, |context, pem| {
            let (first, others) = parse_certificates(pem)?;
            let mut certificates = [first].into_iter().chain(others);
            Ok(certificates.try_for_each(|it| context.cert_store_mut().add_cert(it))?)
        })?;
        let fix = "give it a file with certificate revocation lists in PEM format";
        self.apply("ssl.crl.location", fix, |context, path| {
            context.load_verify_locations(Some(Path::new(path)), None)?;
            let store = context.cert_store_mut();
            Ok(store.set_flags(X509VerifyFlags::CRL_CHECK)?)
        })
    }

    /// Trusts the system's authorities, unless the properties name others.
    fn load_system_authorities(&mut self) {
        let location = self.get("ssl.ca.location");
        if location.is_some_and(|path| path != "probe") || self.get("ssl.ca.pem").is_some() {
            return;
        }
        if location.is_some() || cfg!(target_os = "macos") {
            let mut paths = CA_PROBE_PATHS.into_iter().map(Path::new);
            if paths.any(|path| path.exists() && load_ca_path(&mut self.context, path).is_ok()) {
                return;
            }
        }
        // If this fails, no certificate is trusted, which the handshake reports.
        let _ = self.context.set_default_verify_paths();
    }

    fn load_identity(&mut self) -> Result<(), ConfigError> {
        const CERTIFICATE_FIX: &str = "give it the client's certificate chain in PEM format";
        const KEY_FIX: &str =
            "give it the certificate's key in PEM format, and check ssl.key.password";
        self.apply(
            "ssl.certificate.location",
            CERTIFICATE_FIX,
            |context, path| Ok(context.set_certificate_chain_file(path)?),
        )?;
        self.apply("ssl.certificate.pem", CERTIFICATE_FIX, |context, pem| {
            let (certificate, chain) = parse_certificates(pem)?;
            set_certificate_chain(context, &certificate, chain)
        })?;
        // With no password at all, OpenSSL would prompt for one on the terminal.
        let password = self.get("ssl.key.password").unwrap_or_default();
        let set_key = |context: &mut SslContextBuilder, pem: &[u8]| {
            let key = PKey::private_key_from_pem_passphrase(pem, password.as_bytes())?;
            context.set_private_key(&key)?;
            Ok(context.check_private_key()?)
        };
        self.apply("ssl.key.location", KEY_FIX, |context, path| {
            set_key(context, &std::fs::read(path)?)
        })?;
        self.apply("ssl.key.pem", KEY_FIX, |context, pem| {
            set_key(context, pem.as_bytes())
        })?;
        let password = self.get("ssl.keystore.password").unwrap_or_default();
        let fix = "give it a PKCS12 file, and check ssl.keystore.password";
        self.apply("ssl.keystore.location", fix, |context, path| {
            let keystore = Pkcs12::from_der(&std::fs::read(path)?)?.parse2(password)?;
            let certificate = keystore.cert.ok_or("it has no certificate")?;
            set_certificate_chain(context, &certificate, keystore.ca.into_iter().flatten())?;
            let key = keystore.pkey.ok_or("it has no key")?;
            context.set_private_key(&key)?;
            Ok(context.check_private_key()?)
        })
    }
}

fn load_ca_path(context: &mut SslContextBuilder, path: &Path) -> Result<(), ErrorStack> {
    if path.is_dir() {
        context.load_verify_locations(None, Some(path))
    } else {
        context.load_verify_locations(Some(path), None)
    }
}

/// Returns the first certificate and the others.
fn parse_certificates(pem: &str) -> Result<(X509, impl Iterator<Item = X509>), BoxError> {
    let mut certificates = X509::stack_from_pem(pem.as_bytes())?.into_iter();
    let first = certificates.next().ok_or("it has no certificate")?;
    Ok((first, certificates))
}

fn set_certificate_chain(
    context: &mut SslContextBuilder,
    certificate: &X509,
    mut chain: impl Iterator<Item = X509>,
) -> Result<(), BoxError> {
    context.set_certificate(certificate)?;
    Ok(chain.try_for_each(|issuer| context.add_extra_chain_cert(issuer))?)
}
