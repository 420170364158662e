//! One connection to one broker, with one request in flight.
//!
//! Setup has four steps: TCP, TLS, ApiVersions and SASL. A request that does not complete leaves the
//! stream at an unknown position, so the connection is not used again.

mod channel;
mod decode;
#[cfg(feature = "gssapi")]
mod kerberos;
mod sasl;
#[cfg(feature = "tls")]
mod scram;
mod settings;
mod socket;
#[cfg(test)]
mod tests;
#[cfg(feature = "tls")]
pub(in crate::kafka) mod tls;

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::protocol::Request;
use tokio::time::{Instant, sleep_until};

use self::channel::{Channel, get_api_name};
pub(in crate::kafka) use self::settings::ConnectionSettings;
use super::error::ProtocolError;
use crate::logging::debug;

/// A broker rejects a re-authentication that starts less than a second after the previous one.
const MIN_REAUTHENTICATION_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::kafka) struct BrokerAddress {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for BrokerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(f, "[{host}]:{port}")
        } else {
            write!(f, "{host}:{port}")
        }
    }
}

pub(in crate::kafka) struct Connection {
    channel: Channel,
    settings: Arc<ConnectionSettings>,
    address: BrokerAddress,
    /// The host name that the broker's certificate and Kerberos principal must have.
    host: String,
    /// Set while a request is in flight, so it stays set if that fails or is dropped.
    is_broken: bool,
    last_response_at: Instant,
    throttled_until: Option<Instant>,
    /// Set if the SASL session expires.
    reauthenticate_at: Option<Instant>,
    last_reauthenticated_at: Option<Instant>,
}

impl Connection {
    /// Connects, negotiates versions and authenticates, within the setup timeout.
    pub async fn open(
        address: &BrokerAddress,
        settings: &Arc<ConnectionSettings>,
    ) -> Result<Self, ProtocolError> {
        let setup = async {
            let (socket, host) = settings.dialer.connect(address).await?;
            let stream = settings.wrap_socket(socket, &host).await?;
            let client_id = settings.client_id.clone();
            let mut channel = Channel::new(stream, client_id, settings.max_response_bytes);
            with_timeout(settings.api_versions_timeout, channel.negotiate_versions()).await?;
            let reauthenticate_at = match &settings.mechanism {
                Some(mechanism) => mechanism.authenticate(&mut channel, &host).await?,
                None => None,
            };
            Ok(Self {
                channel,
                settings: settings.clone(),
                address: address.clone(),
                host,
                is_broken: false,
                last_response_at: Instant::now(),
                throttled_until: None,
                reauthenticate_at,
                last_reauthenticated_at: None,
            })
        };
        // Boxed, so that the futures of all requests do not have the size of a handshake.
        Box::pin(with_timeout(settings.setup_timeout, setup)).await
    }

    /// The highest of `versions` that the broker has.
    pub fn get_version<R: Request>(
        &self,
        versions: RangeInclusive<i16>,
    ) -> Result<i16, ProtocolError> {
        self.channel.get_version::<R>(versions)
    }

    /// Sends a request and waits for its response, for the request timeout plus `broker_wait`. It first
    /// waits out a throttle time, and authenticates again if the session is about to expire.
    ///
    /// # Cancel safety
    ///
    /// After an error, or if the future is dropped once it has written to the socket, the connection is
    /// no longer [usable](Self::is_usable).
    pub async fn send<R: Request>(
        &mut self,
        request: &R,
        version: i16,
        broker_wait: Duration,
    ) -> Result<R::Response, ProtocolError> {
        if self.is_broken {
            let problem = "an earlier request on this connection did not complete";
            return Err(ProtocolError::Transport(problem.into()));
        }
        if let Some(deadline) = self.throttled_until {
            sleep_until(deadline).await;
            self.throttled_until = None;
        }
        self.is_broken = true;
        // A broker checks the session when a request arrives, so a long poll may outlast it.
        if (self.reauthenticate_at).is_some_and(|deadline| deadline <= Instant::now()) {
            Box::pin(self.reauthenticate()).await?;
            let (address, api) = (&self.address, get_api_name(R::KEY));
            debug!("renewed the SASL session with {address} before a {api} request");
        }
        let timeout = self.settings.request_timeout.saturating_add(broker_wait);
        let response = with_timeout(timeout, self.channel.exchange(request, version)).await?;
        self.is_broken = false;
        self.last_response_at = Instant::now();
        Ok(response)
    }

    /// Delays the next request by a response's `throttle_time_ms`, up to the request timeout.
    pub fn throttle(&mut self, throttle_time_ms: i32) {
        if let Ok(millis @ 1..) = u64::try_from(throttle_time_ms) {
            let delay = Duration::from_millis(millis).min(self.settings.request_timeout);
            self.throttled_until = Some(Instant::now() + delay);
        }
    }

    /// False once a request has failed or been dropped, the broker has closed the connection, or it has
    /// been idle for too long.
    pub fn is_usable(&mut self) -> bool {
        let idle_time = self.last_response_at.elapsed();
        let is_expired = (self.settings.idle_timeout).is_some_and(|timeout| idle_time >= timeout);
        self.is_broken = self.is_broken || is_expired || !self.channel.is_open();
        !self.is_broken
    }

    async fn reauthenticate(&mut self) -> Result<(), ProtocolError> {
        let Some(mechanism) = &self.settings.mechanism else {
            return Ok(());
        };
        if let Some(previous) = self.last_reauthenticated_at {
            sleep_until(previous + MIN_REAUTHENTICATION_INTERVAL).await;
        }
        let authentication = mechanism.authenticate(&mut self.channel, &self.host);
        self.reauthenticate_at = with_timeout(self.settings.setup_timeout, authentication).await?;
        self.last_reauthenticated_at = Some(Instant::now());
        Ok(())
    }
}

pub(in crate::kafka) async fn with_timeout<T>(
    timeout: Duration,
    future: impl Future<Output = Result<T, ProtocolError>>,
) -> Result<T, ProtocolError> {
    let result = tokio::time::timeout(timeout, future).await;
    result.map_err(|_| ProtocolError::Timeout(timeout))?
}

/// Runs `function` off the I/O thread.
async fn run_blocking<T: Send + 'static>(
    function: impl FnOnce() -> Result<T, ProtocolError> + Send + 'static,
) -> Result<T, ProtocolError> {
    let result = tokio::task::spawn_blocking(function).await;
    result.map_err(|error| ProtocolError::Transport(format!("connection setup failed: {error}")))?
}
