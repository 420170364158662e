//! A librdkafka producer. The `rdkafka` crate's reads a broker's error code as an enum, and takes only
//! header names that are UTF-8.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::bindings::rd_kafka_vtype_t::*;
use rdkafka::bindings::*;

use super::code::{RawMessage, rd_kafka_producev};
use super::handle::Handle;
use super::queue::{Notice, Queue};
use super::{Fault, c_string};
use crate::kafka::producer::Outgoing;
use crate::kafka::tokens::Tokens;

const ANY_PARTITION: i32 = -1;

/// Takes records, each with a `T` that comes back with its result.
pub(in crate::kafka) struct Outbound<T>(Arc<Handle>, PhantomData<fn(T) -> T>);

/// The results of one [`Outbound`]'s records. Dropping it gives up those that have none yet.
pub(in crate::kafka) struct Reports<T>(Queue, PhantomData<fn(T) -> T>);

impl<T: Send> Outbound<T> {
    pub fn open(config: &ClientConfig, tokens: &Tokens) -> Result<(Self, Reports<T>), Fault> {
        let kind = rd_kafka_type_t::RD_KAFKA_PRODUCER;
        let handle = Handle::open(kind, RD_KAFKA_EVENT_DR, config, tokens)?;
        // SAFETY: the handle is live.
        let queue = Queue::own(unsafe { rd_kafka_queue_get_main(handle.ptr()) }, &handle);
        Ok((Self(handle, PhantomData), Reports(queue, PhantomData)))
    }

    pub fn handle(&self) -> &Arc<Handle> {
        &self.0
    }

    /// Queues a copy of the record, without waiting. An error returns `companion`.
    pub fn send(&self, record: &Outgoing<'_>, companion: T) -> Result<(), (Fault, T)> {
        let (topic, companion) = (c_string(record.topic), Box::into_raw(Box::new(companion)));
        let ((key, key_len), (value, value_len)) = (parts(record.key), parts(record.value));
        // SAFETY: the handle is live, each tag is followed by the types that librdkafka reads for it,
        // and all bytes are copied up to the given lengths. If it takes the record it owns the headers,
        // and gives the companion back in one report. Otherwise both are still ours.
        unsafe {
            let headers = match record.headers.len() {
                0 => ptr::null_mut(),
                count => rd_kafka_headers_new(count),
            };
            for (name, value) in &record.headers {
                let (value, len) = parts(value.as_deref());
                let name_len = name.len() as isize;
                rd_kafka_header_add(headers, name.as_ptr().cast(), name_len, value, len as isize);
            }
            let queued = Fault::check(rd_kafka_producev(
                self.0.ptr(),
                RD_KAFKA_VTYPE_TOPIC,
                topic.as_ptr(),
                RD_KAFKA_VTYPE_PARTITION,
                record.partition.unwrap_or(ANY_PARTITION),
                RD_KAFKA_VTYPE_MSGFLAGS,
                RD_KAFKA_MSG_F_COPY,
                RD_KAFKA_VTYPE_KEY,
                key,
                key_len,
                RD_KAFKA_VTYPE_VALUE,
                value,
                value_len,
                RD_KAFKA_VTYPE_HEADERS,
                headers,
                RD_KAFKA_VTYPE_OPAQUE,
                companion,
                RD_KAFKA_VTYPE_END,
            ));
            queued.map_err(|fault| {
                if !headers.is_null() {
                    rd_kafka_headers_destroy(headers);
                }
                (fault, *Box::from_raw(companion))
            })
        }
    }
}

fn parts(bytes: Option<&[u8]>) -> (*const c_void, usize) {
    bytes.map_or((ptr::null(), 0), |it| (it.as_ptr().cast(), it.len()))
}

impl<T> Reports<T> {
    /// Waits for one event. It passes results to `report`, and returns an error or a line of the log.
    pub fn next(
        &self,
        timeout: Duration,
        mut report: impl FnMut(T, Result<(), Fault>),
    ) -> Option<Notice> {
        let event = self.0.next_event(timeout)?;
        // SAFETY: the event is live and owns its messages. Each comes once, with the box that `send` made.
        unsafe {
            if rd_kafka_event_type(event.ptr()) != RD_KAFKA_EVENT_DR {
                return Queue::notice(&event);
            }
            let next = || {
                rd_kafka_event_message_next(event.ptr())
                    .cast::<RawMessage>()
                    .as_ref()
            };
            for message in std::iter::from_fn(next) {
                report(
                    *Box::from_raw(message.private.cast()),
                    Fault::check(message.err),
                );
            }
        }
        None
    }
}

impl<T> Drop for Reports<T> {
    fn drop(&mut self) {
        let everything = RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT;
        // SAFETY: the handle is live. The call returns once each record has its report in the queue.
        unsafe { rd_kafka_purge(self.0.handle().ptr(), everything) };
        while !self.0.is_empty() {
            self.next(Duration::ZERO, |_, _| {});
        }
    }
}
