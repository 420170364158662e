//! Name resolution and TCP connections.

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{Instant, timeout};

use super::settings::{get_duration, get_number};
use super::{BrokerAddress, run_blocking};
use crate::kafka::config::Config;
use crate::kafka::protocol::error::ProtocolError;

/// Below the idle timeouts of common load balancers and NAT gateways. The system's default is two hours.
const KEEPALIVE_TIME: Duration = Duration::from_secs(60);
/// How long one address may take before the next is tried as well, as in RFC 8305.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

pub(super) struct Dialer {
    allows_ipv4: bool,
    allows_ipv6: bool,
    address_ttl: Duration,
    has_keepalive: bool,
    has_no_delay: bool,
    send_buffer_bytes: Option<u32>,
    receive_buffer_bytes: Option<u32>,
    /// The entries of `bootstrap.servers`, if `client.dns.lookup` replaces them with canonical names.
    bootstrap_aliases: Vec<String>,
    resolutions: Mutex<HashMap<BrokerAddress, Resolution>>,
}

struct Resolution {
    addresses: Vec<SocketAddr>,
    resolved_at: Instant,
    /// Each connection starts at the next address, so that one that accepts and then fails is not
    /// chosen every time.
    connection_count: usize,
}

impl Dialer {
    pub fn new(config: &Config) -> Self {
        let family = config.get("broker.address.family");
        let get_buffer_bytes = |key| get_number(config, key).filter(|&bytes| bytes > 0);
        let aliases = match config.get("client.dns.lookup") {
            Some("resolve_canonical_bootstrap_servers_only") => config.get("bootstrap.servers"),
            _ => None,
        };
        let aliases = aliases.into_iter().flat_map(|list| list.split([',', ' ']));
        let aliases = aliases.filter_map(|entry| entry.rsplit("://").next());
        Self {
            allows_ipv4: family != Some("v6"),
            allows_ipv6: family != Some("v4"),
            address_ttl: get_duration(config, "broker.address.ttl", 1_000),
            has_keepalive: config.get("socket.keepalive.enable") != Some("false"),
            has_no_delay: config.get("socket.nagle.disable") != Some("false"),
            send_buffer_bytes: get_buffer_bytes("socket.send.buffer.bytes"),
            receive_buffer_bytes: get_buffer_bytes("socket.receive.buffer.bytes"),
            bootstrap_aliases: aliases.map(Into::into).collect(),
            resolutions: Mutex::default(),
        }
    }

    /// Tries each of the broker's addresses. Returns the socket, and the host name to authenticate.
    pub async fn connect(
        &self,
        broker: &BrokerAddress,
    ) -> Result<(TcpStream, String), ProtocolError> {
        let mut addresses = self.resolve(broker).await?.into_iter();
        let connect = |address| async move { (address, self.connect_address(address).await) };
        let (mut attempts, mut failures) = (FuturesUnordered::new(), Vec::new());
        loop {
            attempts.extend(addresses.next().map(connect));
            match timeout(ATTEMPT_DELAY, attempts.next()).await {
                Ok(Some((address, Ok(socket)))) => {
                    return Ok((socket, self.get_host_name(broker, address).await?));
                }
                Ok(Some((address, Err(error)))) => failures.push(format!("{address}: {error}")),
                Ok(None) => break,
                Err(_) => {}
            }
        }
        let failures = failures.join("; ");
        let problem = format!("cannot connect to {broker} ({failures})");
        Err(ProtocolError::Transport(problem))
    }

    async fn get_host_name(
        &self,
        broker: &BrokerAddress,
        address: SocketAddr,
    ) -> Result<String, ProtocolError> {
        let is_broker = |entry: &String| *entry == broker.host || *entry == broker.to_string();
        if !self.bootstrap_aliases.iter().any(is_broker) {
            return Ok(broker.host.clone());
        }
        // As in librdkafka, an address without a reverse record stands for itself.
        let ip = address.ip();
        run_blocking(move || Ok(dns_lookup::lookup_addr(&ip).unwrap_or_else(|_| ip.to_string())))
            .await
    }

    /// Returns at least one address, in the order in which to try them.
    async fn resolve(&self, broker: &BrokerAddress) -> Result<Vec<SocketAddr>, ProtocolError> {
        let is_fresh = |it: &&mut Resolution| it.resolved_at.elapsed() < self.address_ttl;
        if let Some(resolution) = self.resolutions.lock().get_mut(broker).filter(is_fresh) {
            return Ok(resolution.rotate_addresses());
        }
        let addresses = self.look_up(broker.clone()).await?;
        let mut resolutions = self.resolutions.lock();
        let mut resolution = Resolution {
            addresses,
            resolved_at: Instant::now(),
            connection_count: resolutions.get(broker).map_or(0, |it| it.connection_count),
        };
        let addresses = resolution.rotate_addresses();
        resolutions.insert(broker.clone(), resolution);
        Ok(addresses)
    }

    async fn look_up(&self, broker: BrokerAddress) -> Result<Vec<SocketAddr>, ProtocolError> {
        let (allows_ipv4, allows_ipv6) = (self.allows_ipv4, self.allows_ipv6);
        let is_allowed =
            move |it: &SocketAddr| (it.is_ipv4() && allows_ipv4) || (it.is_ipv6() && allows_ipv6);
        let resolve = move |broker: &BrokerAddress| {
            let addresses = (broker.host.as_str(), broker.port).to_socket_addrs()?;
            let addresses = Vec::from_iter(addresses.filter(is_allowed));
            if addresses.is_empty() {
                return Err(io::Error::other("no address matches broker.address.family"));
            }
            Ok(addresses)
        };
        let convert_error =
            |broker, error| ProtocolError::Transport(format!("cannot resolve {broker}: {error}"));
        // An IP address needs no DNS query, and so no thread.
        if broker.host.parse::<std::net::IpAddr>().is_ok() {
            return resolve(&broker).map_err(|error| convert_error(broker, error));
        }
        run_blocking(move || resolve(&broker).map_err(|error| convert_error(broker, error))).await
    }

    async fn connect_address(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        if let Some(bytes) = self.send_buffer_bytes {
            socket.set_send_buffer_size(bytes)?;
        }
        if let Some(bytes) = self.receive_buffer_bytes {
            socket.set_recv_buffer_size(bytes)?;
        }
        if self.has_keepalive {
            let keepalive = TcpKeepalive::new().with_time(KEEPALIVE_TIME);
            SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
        }
        socket.set_nodelay(self.has_no_delay)?;
        socket.connect(address).await
    }
}

impl Resolution {
    fn rotate_addresses(&mut self) -> Vec<SocketAddr> {
        let mut addresses = self.addresses.clone();
        addresses.rotate_left(self.connection_count % self.addresses.len());
        self.connection_count += 1;
        addresses
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::create_settings;
    use super::*;

    #[tokio::test]
    async fn connects_to_the_address_that_accepts_with_keepalive_and_no_delay() -> io::Result<()> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        let not_listening = TcpSocket::new_v4()?;
        not_listening.bind(([127, 0, 0, 1], 0).into())?;
        let broker = BrokerAddress {
            host: "localhost".into(),
            port: listener.local_addr()?.port(),
        };
        let resolution = Resolution {
            addresses: vec![not_listening.local_addr()?, listener.local_addr()?],
            resolved_at: Instant::now(),
            connection_count: 0,
        };
        let dialer = &create_settings(&[("broker.address.ttl", "86400000")]).dialer;
        dialer.resolutions.lock().insert(broker.clone(), resolution);
        let (socket, _) = dialer.connect(&broker).await.unwrap();
        assert!(SockRef::from(&socket).keepalive()? && socket.nodelay()?);
        Ok(())
    }
}
