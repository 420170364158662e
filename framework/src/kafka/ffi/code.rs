//! Error codes as integers.
//!
//! The bindings declare them as an enum, and librdkafka passes on whatever a broker sends. A code from a
//! later Kafka would be a value that the enum lacks. So all that can carry a broker's code is declared
//! again here, and imported by name in place of the bindings' own.

use std::ffi::{c_char, c_int, c_void};

use rdkafka::bindings::{
    self, rd_kafka_error_t, rd_kafka_event_t, rd_kafka_resp_err_t, rd_kafka_t, rd_kafka_topic_t,
};
use rdkafka::error::RDKafkaErrorCode;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Code(pub c_int);

impl Code {
    pub const NONE: Self = Self(0);

    pub fn known(self) -> Option<RDKafkaErrorCode> {
        rd_kafka_resp_err_t::try_from(self.0).ok().map(Into::into)
    }
}

impl From<rd_kafka_resp_err_t> for Code {
    fn from(code: rd_kafka_resp_err_t) -> Self {
        Self(code as c_int)
    }
}

/// `rd_kafka_message_t`.
#[repr(C)]
pub(super) struct RawMessage {
    pub err: Code,
    pub rkt: *mut rd_kafka_topic_t,
    pub partition: i32,
    pub payload: *mut c_void,
    pub len: usize,
    pub key: *mut c_void,
    pub key_len: usize,
    pub offset: i64,
    pub private: *mut c_void,
}

const _: () = assert!(size_of::<RawMessage>() == size_of::<bindings::rd_kafka_message_t>());

/// `rd_kafka_interceptor_f_on_response_received_t`.
type ResponseInterceptor = unsafe extern "C" fn(
    rk: *mut rd_kafka_t,
    socket: c_int,
    broker_name: *const c_char,
    broker_id: i32,
    api_key: i16,
    api_version: i16,
    correlation_id: i32,
    size: usize,
    round_trip_micros: i64,
    error: Code,
    opaque: *mut c_void,
) -> Code;

unsafe extern "C" {
    pub(super) fn rd_kafka_interceptor_add_on_response_received(
        rk: *mut rd_kafka_t,
        name: *const c_char,
        interceptor: ResponseInterceptor,
        opaque: *mut c_void,
    ) -> Code;
    pub(super) fn rd_kafka_err2str(code: Code) -> *const c_char;
    pub(super) fn rd_kafka_error_code(error: *const rd_kafka_error_t) -> Code;
    pub(super) fn rd_kafka_event_error(event: *mut rd_kafka_event_t) -> Code;
    pub(super) fn rd_kafka_fatal_error(rk: *mut rd_kafka_t, text: *mut c_char, len: usize) -> Code;
    pub(super) fn rd_kafka_producev(rk: *mut rd_kafka_t, ...) -> Code;
    pub(super) fn rd_kafka_metadata(
        rk: *mut rd_kafka_t,
        all_topics: c_int,
        only: *mut rd_kafka_topic_t,
        metadata: *mut *const bindings::rd_kafka_metadata,
        timeout_ms: c_int,
    ) -> Code;
}
