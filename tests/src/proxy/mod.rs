//! A loopback proxy in front of a one-node cluster, which counts fetches and stages faults.
//!
//! A client connects to the address that a broker advertises, whatever it was given first. So the
//! proxy puts its own port in place of the broker's in the answers that name brokers.

mod faults;
mod fetches;
mod injection;

use std::io::Write;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::{Context, Result};
use parking_lot::Mutex;

use crate::Cluster;
use crate::wire::{Reader, read_frame};
use faults::Faults;
pub use fetches::FetchSummary;
use injection::Injection;
pub use injection::{RequestFilter, ResponseFault};

const FETCH: i16 = 1;
const METADATA: i16 = 3;
const FIND_COORDINATOR: i16 = 10;
const API_VERSIONS: i16 = 18;

/// Stands between clients and one broker. It serves until it is dropped.
pub struct Proxy {
    shared: Arc<Shared>,
}

struct Shared {
    address: SocketAddr,
    broker: SocketAddr,
    /// The clients' connections, or `None` while out of service.
    clients: Mutex<Option<Vec<TcpStream>>>,
    dropped: AtomicBool,
    fetched: AtomicU64,
    refused: AtomicU64,
    /// The API key of each request so far.
    api_keys: Mutex<Vec<i16>>,
    fetches: Mutex<Vec<FetchSummary>>,
    faults: Mutex<Faults>,
    /// Each open connection holds a clone.
    open: Arc<()>,
}

impl Proxy {
    /// Starts in service, in front of a cluster such as [`local`](crate::local).
    pub fn start(cluster: &Cluster) -> Result<Self> {
        Self::start_for_listener(cluster.bootstrap())
    }

    /// Starts in front of one listener of a one-node cluster. The listener must not use TLS.
    pub fn start_for_listener(address: &str) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let shared = Arc::new(Shared {
            address: listener.local_addr()?,
            broker: address
                .parse()
                .context("a proxy serves a single local node")?,
            clients: Mutex::new(Some(Vec::new())),
            dropped: AtomicBool::new(false),
            fetched: AtomicU64::new(0),
            refused: AtomicU64::new(0),
            api_keys: Mutex::default(),
            fetches: Mutex::default(),
            faults: Mutex::default(),
            open: Arc::default(),
        });
        let proxy = Self {
            shared: shared.clone(),
        };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if shared.dropped.load(SeqCst) {
                    break;
                }
                // A failure closes the connection, which is all that a client needs to know.
                let _ = shared.admit(client);
            }
        });
        Ok(proxy)
    }

    /// The address to give to clients.
    pub fn bootstrap(&self) -> String {
        self.shared.address.to_string()
    }

    /// Closes every connection, and each new one until [`restore`](Self::restore).
    pub fn cut(&self) {
        for client in self.shared.clients.lock().take().into_iter().flatten() {
            let _ = client.shutdown(Shutdown::Both);
        }
    }

    /// Serves again, the coordinator included.
    pub fn restore(&self) {
        self.shared.faults.lock().coordinator_cut = false;
        self.shared.clients.lock().get_or_insert_default();
    }

    /// From now on, closes any connection that is used to find, join or commit to a group.
    pub fn cut_coordinator(&self) {
        self.shared.faults.lock().coordinator_cut = true;
    }

    /// Has each of the next commits refused with one of these error codes.
    pub fn refuse_commits(&self, codes: &[i16]) {
        self.shared.faults.lock().refusals.extend(codes);
    }

    /// How many of those commits have yet to come.
    pub fn commits_to_refuse(&self) -> usize {
        self.shared.faults.lock().refusals.len()
    }

    /// Makes the broker look like one from before KIP-848 to clients that connect from now on.
    pub fn hide_kip_848(&self) {
        self.hide_api(faults::CONSUMER_GROUP_HEARTBEAT);
    }

    /// Removes `api_key` from the ApiVersions responses of connections that open from now on.
    pub fn hide_api(&self, api_key: i16) {
        self.shared.faults.lock().hidden_apis.push(api_key);
    }

    /// Limits the ApiVersions responses of connections that open from now on to those of Kafka 2.1.
    pub fn imitate_kafka_2_1(&self) {
        self.shared.faults.lock().is_kafka_2_1 = true;
    }

    /// Makes the broker look like one that opens no fetch sessions.
    pub fn disable_fetch_sessions(&self) {
        self.shared.faults.lock().has_no_fetch_sessions = true;
    }

    /// Keeps these members' heartbeats of KIP-848 from the group, in a way that librdkafka never reports.
    pub fn drop_heartbeats_of(&self, member_ids: Vec<String>) {
        self.shared.faults.lock().unheard = member_ids;
    }

    /// Replaces the first occurrence of `old` in each answer, in place of any earlier replacement.
    pub fn replace(&self, old: &[u8], new: &[u8]) {
        assert_eq!(old.len(), new.len(), "an answer keeps its length");
        self.shared.faults.lock().replacement = Some((old.into(), new.into()));
    }

    /// Presents the broker as two, so that odd partitions have a leader and connections of their own.
    pub fn add_second_leader(&self) {
        self.shared.faults.lock().has_second_leader = true;
    }

    /// Applies `fault` to the responses to the next `request_count` requests that `filter` selects.
    pub fn inject_fault(&self, filter: RequestFilter, fault: ResponseFault, request_count: usize) {
        self.shared.faults.lock().injections.push(Injection {
            filter,
            fault,
            remaining_count: request_count,
        });
    }

    /// Removes every fault of [`inject_fault`](Self::inject_fault).
    pub fn clear_injected_faults(&self) {
        self.shared.faults.lock().injections.clear();
    }

    /// How many requests have matched a fault of [`inject_fault`](Self::inject_fault).
    pub fn injected_fault_count(&self) -> usize {
        self.shared.faults.lock().injected_count
    }

    /// How many connections are open.
    pub fn connections(&self) -> usize {
        Arc::strong_count(&self.shared.open) - 1
    }

    /// The size of all answers to fetch requests so far.
    pub fn fetched_bytes(&self) -> u64 {
        self.shared.fetched.load(SeqCst)
    }

    /// The API key of each request so far, in order.
    pub fn get_api_keys(&self) -> Vec<i16> {
        self.shared.api_keys.lock().clone()
    }

    /// The Fetch requests so far, in order.
    pub fn get_fetches(&self) -> Vec<FetchSummary> {
        self.shared.fetches.lock().clone()
    }

    /// How many connections it has turned away.
    pub fn refused(&self) -> u64 {
        self.shared.refused.load(SeqCst)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        self.shared.dropped.store(true, SeqCst);
        // Wakes the thread that waits in `accept`.
        let _ = TcpStream::connect(self.shared.address);
    }
}

impl Shared {
    fn admit(self: &Arc<Self>, client: TcpStream) -> Result<()> {
        let mut clients = self.clients.lock();
        let Some(clients) = clients.as_mut() else {
            self.refused.fetch_add(1, SeqCst);
            return Ok(());
        };
        let broker = TcpStream::connect(self.broker)?;
        clients.push(client.try_clone()?);

        // A connection's answers come in the order of its requests.
        let (asked, unanswered) = mpsc::channel();
        let (shared, open) = (self.clone(), self.open.clone());
        relay(client.try_clone()?, broker.try_clone()?, move |request| {
            let _held = &open;
            let mut header = Reader(request);
            let (api_key, version) = (header.i16()?, header.i16()?);
            let mut faults = shared.faults.lock();
            shared.api_keys.lock().push(api_key);
            if api_key == FETCH {
                let summary = fetches::inspect_fetch(request, faults.has_no_fetch_sessions)?;
                shared.fetches.lock().push(summary);
            }
            let fault = faults.take_injected_fault(api_key, request)?;
            Ok(asked.send((faults.request(request)?, version, fault))?)
        })?;
        let shared = self.clone();
        relay(broker, client, move |answer| {
            let (asked, version, fault) = unanswered.recv()?;
            shared.faults.lock().answer(&asked, answer)?;
            if let Some(fault) = fault {
                fault.apply(asked.api, version, answer)?;
            }
            match asked.api {
                FETCH => drop(shared.fetched.fetch_add(answer.len() as u64, SeqCst)),
                METADATA | FIND_COORDINATOR => shared.advertise(answer),
                API_VERSIONS if shared.faults.lock().is_kafka_2_1 => {
                    fetches::limit_api_versions(answer, version)?;
                }
                _ => {}
            }
            if asked.api == METADATA && shared.faults.lock().has_second_leader {
                injection::add_second_leader(answer, version)?;
            }
            Ok(())
        })
    }

    fn advertise(&self, answer: &mut [u8]) {
        let [theirs, ours] = [self.broker, self.address].map(|address| {
            [
                address.ip().to_string().as_bytes(),
                &i32::from(address.port()).to_be_bytes(),
            ]
            .concat()
        });
        faults::replace(answer, &theirs, &ours);
    }
}

/// Passes frames one way on a thread of its own, and closes both ends when either fails.
fn relay(
    mut from: TcpStream,
    mut to: TcpStream,
    mut inspect: impl FnMut(&mut Vec<u8>) -> Result<()> + Send + 'static,
) -> Result<()> {
    to.set_nodelay(true)?;
    thread::spawn(move || {
        let mut pass = || -> Result<()> {
            let mut frame = read_frame(&mut from)?;
            inspect(&mut frame)?;
            to.write_all(&u32::try_from(frame.len())?.to_be_bytes())?;
            Ok(to.write_all(&frame)?)
        };
        while pass().is_ok() {}
        let _ = from.shutdown(Shutdown::Both);
        let _ = to.shutdown(Shutdown::Both);
    });
    Ok(())
}
