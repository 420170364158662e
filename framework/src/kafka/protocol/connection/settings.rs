//! The connection properties, with librdkafka's names and defaults.

use std::pin::Pin;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;
use tokio::net::TcpStream;

use super::channel::Stream;
use super::sasl::Mechanism;
use super::socket::Dialer;
#[cfg(feature = "tls")]
use super::tls::TlsConnector;
use crate::kafka::config::Config;
use crate::kafka::protocol::error::ProtocolError;

/// Azure's load balancers silently drop a connection after four idle minutes.
const AZURE_IDLE_TIMEOUT_MS: u64 = 230_000;

/// What all of a pool's connections share: socket options, the TLS context and the credentials.
pub(in crate::kafka) struct ConnectionSettings {
    pub(super) client_id: StrBytes,
    pub(super) max_response_bytes: usize,
    pub(super) setup_timeout: Duration,
    pub(super) api_versions_timeout: Duration,
    pub(super) request_timeout: Duration,
    pub(super) idle_timeout: Option<Duration>,
    pub(super) dialer: Dialer,
    pub(super) mechanism: Option<Mechanism>,
    #[cfg(feature = "tls")]
    tls: Option<TlsConnector>,
}

impl ConnectionSettings {
    /// `Config::check` has already refused what this could fail on, unless a file has changed since.
    pub fn new(config: &Config) -> Result<Arc<Self>, ProtocolError> {
        let protocol = config.get("security.protocol").unwrap_or_default();
        let (has_tls, has_sasl) = (protocol.ends_with("ssl"), protocol.starts_with("sasl"));
        #[cfg(not(feature = "tls"))]
        if has_tls {
            let problem = "TLS needs highmark's `tls` feature";
            return Err(ProtocolError::Tls(problem.into()));
        }
        let brokers = config.get("bootstrap.servers").unwrap_or_default();
        let is_azure = brokers.to_ascii_lowercase().contains("azure");
        let default_idle_ms = if is_azure { AZURE_IDLE_TIMEOUT_MS } else { 0 };
        let idle_timeout = get_duration(config, "connections.max.idle.ms", default_idle_ms);
        // As in librdkafka, the default leaves room for a fetch of `fetch.max.bytes`.
        let max_fetch_bytes: usize = get_number(config, "fetch.max.bytes").unwrap_or(0);
        let max_response_bytes = get_number(config, "receive.message.max.bytes");
        Ok(Arc::new(Self {
            client_id: config.membership.client_id.to_string().into(),
            max_response_bytes: max_response_bytes
                .unwrap_or((max_fetch_bytes + 512).max(100_000_000)),
            setup_timeout: get_duration(config, "socket.connection.setup.timeout.ms", 30_000),
            api_versions_timeout: get_duration(config, "api.version.request.timeout.ms", 10_000),
            request_timeout: get_duration(config, "socket.timeout.ms", 60_000),
            idle_timeout: Some(idle_timeout).filter(|timeout| !timeout.is_zero()),
            dialer: Dialer::new(config),
            mechanism: has_sasl.then(|| Mechanism::new(config)).transpose()?,
            #[cfg(feature = "tls")]
            tls: (has_tls.then(|| TlsConnector::new(&|key| config.get(key))))
                .transpose()
                .map_err(|error| ProtocolError::Tls(error.to_string()))?,
        }))
    }

    /// Runs the TLS handshake, if `security.protocol` has TLS.
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    pub(super) async fn wrap_socket(
        &self,
        socket: TcpStream,
        host: &str,
    ) -> Result<Pin<Box<dyn Stream>>, ProtocolError> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.connect(socket, host).await;
        }
        Ok(Box::pin(socket))
    }
}

pub(super) fn get_number<T: FromStr>(config: &Config, key: &str) -> Option<T> {
    config.get(key)?.trim().parse().ok()
}

pub(super) fn get_duration(config: &Config, key: &str, default_ms: u64) -> Duration {
    Duration::from_millis(get_number(config, key).unwrap_or(default_ms))
}
