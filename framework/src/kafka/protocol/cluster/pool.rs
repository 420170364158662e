//! The known brokers, and one connection to each for each role.
//!
//! A connection opens on first use. Failed attempts back off by address, so the roles share one backoff.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedMutexGuard};

use super::settings::ClusterSettings;
use crate::kafka::log::Log;
use crate::kafka::protocol::connection::{BrokerAddress, Connection, ConnectionSettings};
use crate::kafka::protocol::error::ProtocolError;

/// Each broker has at most one connection of each role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::kafka) enum ConnectionRole {
    /// For requests that the broker answers at once or soon.
    Shared,
    /// For the fetch that waits long at the broker.
    LongPoll,
    /// For the group's coordinator, so that a throttled fetch delays no commit.
    Coordinator,
}

/// A connection, with the address that it was opened to.
type Slot = Option<(BrokerAddress, Connection)>;

/// The exclusive use of one connection. Waiters get it in order.
pub(in crate::kafka) struct ConnectionGuard(OwnedMutexGuard<Slot>);

impl Deref for ConnectionGuard {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.0.as_ref().expect("a guard's slot is occupied").1
    }
}

impl DerefMut for ConnectionGuard {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.0.as_mut().expect("a guard's slot is occupied").1
    }
}

/// Where a request that any broker can answer may go.
#[derive(Clone)]
pub(super) enum Endpoint {
    Broker(i32),
    Bootstrap(BrokerAddress),
}

/// What to do about an address whose backoff has not expired.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BackoffPolicy {
    Wait,
    Fail,
}

struct ConnectFailure {
    count: u32,
    retry_at: Instant,
    error: ProtocolError,
}

#[derive(Default)]
struct State {
    brokers: BTreeMap<i32, BrokerAddress>,
    slots: HashMap<(i32, ConnectionRole), Arc<tokio::sync::Mutex<Slot>>>,
    /// The addresses whose last attempt to connect failed.
    failures: HashMap<BrokerAddress, ConnectFailure>,
    /// The broker that answered last. Staying with it saves connections, and keeps the answers in order.
    preferred_broker: Option<i32>,
}

pub(super) struct ConnectionPool {
    settings: Arc<ClusterSettings>,
    connection_settings: Arc<ConnectionSettings>,
    log: Arc<Log>,
    state: Mutex<State>,
    /// Notified when a backoff may have ended early.
    backoff_reset: Notify,
}

impl ConnectionPool {
    pub fn new(
        settings: Arc<ClusterSettings>,
        connection_settings: Arc<ConnectionSettings>,
        log: Arc<Log>,
    ) -> Self {
        Self {
            settings,
            connection_settings,
            log,
            state: Mutex::default(),
            backoff_reset: Notify::new(),
        }
    }

    pub fn get_log(&self) -> &Log {
        &self.log
    }

    /// Replaces the known brokers, and closes the connections to the others. Returns whether any changed.
    pub fn set_brokers(&self, brokers: BTreeMap<i32, BrokerAddress>) -> bool {
        let state = &mut *self.state.lock();
        if state.brokers == brokers {
            return false;
        }
        // A broker that has just joined the cluster is up, whatever happened before.
        let is_unchanged = |address: &BrokerAddress| {
            let contains = |list: &BTreeMap<_, _>| list.values().any(|it| it == address);
            contains(&state.brokers) && contains(&brokers)
        };
        state.failures.retain(|address, _| is_unchanged(address));
        // A slot that is in use stays, so that its broker cannot get a second one for the role.
        state
            .slots
            .retain(|(id, _), slot| brokers.contains_key(id) || Arc::strong_count(slot) > 1);
        state.brokers = brokers;
        self.backoff_reset.notify_waiters();
        true
    }

    /// Adds a broker that another response than Metadata has named.
    pub fn add_broker(&self, id: i32, address: BrokerAddress) {
        self.state.lock().brokers.insert(id, address);
    }

    /// The endpoints for a request that any broker can answer: first those to try, then those to fall back on.
    pub fn list_endpoints(&self) -> [Vec<Endpoint>; 2] {
        let state = self.state.lock();
        let mut brokers = Vec::from_iter(&state.brokers);
        fastrand::shuffle(&mut brokers);
        brokers.sort_by_key(|&(&id, _)| Some(id) != state.preferred_broker);
        let (mut healthy, mut fallback) = (Vec::new(), Vec::new());
        for (&id, address) in brokers {
            let has_failed = state.failures.contains_key(address);
            if has_failed {
                &mut fallback
            } else {
                &mut healthy
            }
            .push(Endpoint::Broker(id));
        }
        if state.brokers.is_empty() || self.settings.allows_rebootstrap {
            let is_known = |address: &_| state.brokers.values().any(|it| it == address);
            let servers = self.settings.bootstrap_servers.iter();
            let mut servers = Vec::from_iter(servers.filter(|it| !is_known(it)).cloned());
            fastrand::shuffle(&mut servers);
            fallback.splice(..0, servers.into_iter().map(Endpoint::Bootstrap));
        }
        [healthy, fallback]
    }

    /// Whether the last attempt to connect has failed for each known broker.
    pub fn is_every_broker_down(&self) -> bool {
        let state = self.state.lock();
        let mut addresses = state.brokers.values();
        addresses.all(|address| state.failures.contains_key(address))
    }

    pub fn set_preferred_broker(&self, id: i32) {
        self.state.lock().preferred_broker = Some(id);
    }

    /// Closes every connection that is not in use, and starts from the bootstrap servers, if that is allowed.
    pub fn reset_to_bootstrap(&self) {
        if self.settings.allows_rebootstrap {
            self.set_brokers(BTreeMap::new());
        }
    }

    /// Fails at once during a backoff. A bootstrap connection closes with its guard.
    pub async fn acquire_endpoint(
        self: &Arc<Self>,
        endpoint: &Endpoint,
    ) -> Result<ConnectionGuard, ProtocolError> {
        match endpoint {
            Endpoint::Broker(id) => {
                self.acquire(*id, ConnectionRole::Shared, BackoffPolicy::Fail)
                    .await
            }
            Endpoint::Bootstrap(address) => {
                if let Some((_, error)) = self.get_backoff(address) {
                    return Err(error);
                }
                let slot = Arc::new(tokio::sync::Mutex::new(None)).lock_owned().await;
                self.connect(slot, address.clone()).await
            }
        }
    }

    /// Keeps a bootstrap connection as the shared connection of the broker that has its address, if that
    /// has none. Any other is closed.
    pub fn adopt_bootstrap_connection(&self, mut guard: ConnectionGuard) {
        let Some((address, connection)) = guard.0.take() else {
            return;
        };
        let state = &mut *self.state.lock();
        let mut brokers = state.brokers.iter().filter(|(_, it)| **it == address);
        // Brokers behind one address cannot be told apart.
        if let (Some((&id, _)), None) = (brokers.next(), brokers.next()) {
            let slot = state.slots.entry((id, ConnectionRole::Shared)).or_default();
            if let Ok(mut slot) = slot.try_lock() {
                slot.get_or_insert((address, connection));
                state.preferred_broker = Some(id);
            }
        }
    }

    pub async fn acquire(
        self: &Arc<Self>,
        broker: i32,
        role: ConnectionRole,
        policy: BackoffPolicy,
    ) -> Result<ConnectionGuard, ProtocolError> {
        let address = self.get_address(broker)?;
        let slot = self
            .state
            .lock()
            .slots
            .entry((broker, role))
            .or_default()
            .clone();
        let mut slot = match (slot.clone().try_lock_owned(), self.get_backoff(&address)) {
            (Ok(slot), _) => slot,
            // The slot's holder may be waiting for the same backoff.
            (Err(_), Some((_, error))) if policy == BackoffPolicy::Fail => return Err(error),
            (Err(_), _) => slot.lock_owned().await,
        };
        loop {
            let backoff_reset = self.backoff_reset.notified();
            let address = self.get_address(broker)?;
            if let Some((connected_to, connection)) = &mut *slot
                && *connected_to == address
                && connection.is_usable()
            {
                return Ok(ConnectionGuard(slot));
            }
            *slot = None;
            match self.get_backoff(&address) {
                None => return self.connect(slot, address).await,
                Some((_, error)) if policy == BackoffPolicy::Fail => return Err(error),
                Some((retry_at, _)) => {
                    let _ = tokio::time::timeout_at(retry_at.into(), backoff_reset).await;
                }
            }
        }
    }

    /// Connects in a task of its own, so that callers with short timeouts get through on a slow link too.
    async fn connect(
        self: &Arc<Self>,
        mut slot: OwnedMutexGuard<Slot>,
        address: BrokerAddress,
    ) -> Result<ConnectionGuard, ProtocolError> {
        let pool = self.clone();
        let task = tokio::spawn(async move {
            match Connection::open(&address, &pool.connection_settings).await {
                Ok(connection) => {
                    if pool.state.lock().failures.remove(&address).is_some() {
                        pool.backoff_reset.notify_waiters();
                    }
                    *slot = Some((address, connection));
                    Ok(ConnectionGuard(slot))
                }
                Err(error) => {
                    pool.record_failure(address, &error);
                    Err(error)
                }
            }
        });
        let result = task.await;
        result.map_err(|error| ProtocolError::Transport(format!("failed to connect: {error}")))?
    }

    fn record_failure(&self, address: BrokerAddress, error: &ProtocolError) {
        self.log.log_connect_error(&address, error);
        let failures = &mut self.state.lock().failures;
        let count = failures.get(&address).map_or(0, |it| it.count);
        let count = count.saturating_add(1);
        let failure = ConnectFailure {
            count,
            retry_at: Instant::now() + self.settings.reconnect_backoff.get_delay(count),
            error: error.clone(),
        };
        failures.insert(address, failure);
    }

    fn get_address(&self, broker: i32) -> Result<BrokerAddress, ResponseError> {
        let address = self.state.lock().brokers.get(&broker).cloned();
        address.ok_or(ResponseError::BrokerNotAvailable)
    }

    /// The end of the address's backoff and the error that began it, unless it has expired.
    fn get_backoff(&self, address: &BrokerAddress) -> Option<(Instant, ProtocolError)> {
        let state = self.state.lock();
        let failure = state.failures.get(address)?;
        (failure.retry_at > Instant::now()).then(|| (failure.retry_at, failure.error.clone()))
    }
}
