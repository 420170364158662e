//! Observes a member's join requests through librdkafka's interceptors, since no API reports them.
//!
//! The callbacks run on librdkafka's threads. They take one lock, and call nothing in librdkafka.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::bindings::{
    rd_kafka_conf_interceptor_add_on_new, rd_kafka_conf_t,
    rd_kafka_interceptor_add_on_request_sent, rd_kafka_resp_err_t, rd_kafka_t,
};

use super::Fault;
use super::code::{Code, rd_kafka_interceptor_add_on_response_received};

const INTERCEPTOR_NAME: &CStr = c"highmark-join-monitor";
const NO_ERROR: rd_kafka_resp_err_t = rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;

const FIND_COORDINATOR: i16 = 10;
const JOIN_GROUP: i16 = 11;
const SYNC_GROUP: i16 = 14;
const CONSUMER_GROUP_HEARTBEAT: i16 = 68;

#[derive(Default)]
pub(in crate::kafka) struct JoinMonitor(Mutex<State>);

#[derive(Default)]
struct State {
    has_coordinator_response: bool,
    /// librdkafka has at most one JoinGroup, SyncGroup or ConsumerGroupHeartbeat request in flight.
    in_flight: Option<InFlightRequest>,
}

struct InFlightRequest {
    sent_at: Instant,
    /// For a request that the coordinator may block. It is a duplicate of librdkafka's descriptor,
    /// so it cannot refer to another connection after librdkafka has closed its own.
    socket: Option<TcpStream>,
}

impl JoinMonitor {
    /// Whether a FindCoordinator response has arrived. No join request can be sent before one has.
    pub fn has_coordinator_response(&self) -> bool {
        self.0.lock().has_coordinator_response
    }

    pub fn has_request_in_flight(&self) -> bool {
        self.0.lock().in_flight.is_some()
    }

    /// Disconnects from the coordinator if a JoinGroup or SyncGroup request has been in flight for
    /// `min_age`. librdkafka then fails that request and reconnects, with the same member id.
    pub fn abort_blocked_request(&self, min_age: Duration) {
        let mut state = self.0.lock();
        let request = (state.in_flight.as_mut()).filter(|it| it.sent_at.elapsed() >= min_age);
        if let Some(socket) = request.and_then(|it| it.socket.take()) {
            // It fails only if the connection is closed already.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// # Safety
    /// `config` is live, and the monitor outlives the client that is created from it.
    pub(super) unsafe fn install(
        self: &Arc<Self>,
        config: *mut rd_kafka_conf_t,
    ) -> Result<(), Fault> {
        let (name, monitor) = (INTERCEPTOR_NAME.as_ptr(), Arc::as_ptr(self).cast_mut());
        // SAFETY: the caller's promise.
        Fault::check(unsafe {
            rd_kafka_conf_interceptor_add_on_new(config, name, Some(on_new), monitor.cast())
        })
    }
}

unsafe extern "C" fn on_new(
    client: *mut rd_kafka_t,
    _config: *const rd_kafka_conf_t,
    monitor: *mut c_void,
    _error_text: *mut c_char,
    _error_text_size: usize,
) -> rd_kafka_resp_err_t {
    let name = INTERCEPTOR_NAME.as_ptr();
    // SAFETY: the client is being created, which is when interceptors may be added. Each call fails
    // only for a name that is already registered.
    unsafe {
        rd_kafka_interceptor_add_on_request_sent(client, name, Some(on_request_sent), monitor);
        rd_kafka_interceptor_add_on_response_received(client, name, on_response_received, monitor);
    }
    NO_ERROR
}

unsafe extern "C" fn on_request_sent(
    _client: *mut rd_kafka_t,
    socket: c_int,
    _broker_name: *const c_char,
    _broker_id: i32,
    api_key: i16,
    _api_version: i16,
    _correlation_id: i32,
    _size: usize,
    monitor: *mut c_void,
) -> rd_kafka_resp_err_t {
    let socket = match api_key {
        // SAFETY: this is the thread that owns the socket, and it has just written to it.
        JOIN_GROUP | SYNC_GROUP => unsafe { duplicate_socket(socket) }.ok(),
        CONSUMER_GROUP_HEARTBEAT => None,
        _ => return NO_ERROR,
    };
    let sent_at = Instant::now();
    // SAFETY: the monitor outlives the client.
    let monitor = unsafe { &*monitor.cast::<JoinMonitor>() };
    monitor.0.lock().in_flight = Some(InFlightRequest { sent_at, socket });
    NO_ERROR
}

/// librdkafka also calls this for a request that timed out or lost its connection.
unsafe extern "C" fn on_response_received(
    _client: *mut rd_kafka_t,
    _socket: c_int,
    _broker_name: *const c_char,
    _broker_id: i32,
    api_key: i16,
    _api_version: i16,
    _correlation_id: i32,
    _size: usize,
    _round_trip_micros: i64,
    error: Code,
    monitor: *mut c_void,
) -> Code {
    // SAFETY: the monitor outlives the client.
    let state = &unsafe { &*monitor.cast::<JoinMonitor>() }.0;
    match api_key {
        FIND_COORDINATOR if error == Code::NONE => state.lock().has_coordinator_response = true,
        JOIN_GROUP | SYNC_GROUP | CONSUMER_GROUP_HEARTBEAT => state.lock().in_flight = None,
        _ => {}
    }
    Code::NONE
}

/// # Safety
/// `socket` is open throughout the call.
unsafe fn duplicate_socket(socket: c_int) -> io::Result<TcpStream> {
    // SAFETY: the caller's promise.
    #[cfg(unix)]
    let socket = unsafe { std::os::fd::BorrowedFd::borrow_raw(socket) };
    // SAFETY: the caller's promise.
    #[cfg(windows)]
    let socket = unsafe { std::os::windows::io::BorrowedSocket::borrow_raw(socket as _) };
    socket.try_clone_to_owned().map(TcpStream::from)
}
