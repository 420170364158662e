//! librdkafka's queues, and the events that come out of them.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use rdkafka::bindings::*;

use super::code::rd_kafka_event_error;
use super::handle::Handle;
use super::{Fault, millis, text};
use crate::vocabulary::partition::TopicPartition;

pub(in crate::kafka) struct Queue {
    raw: NonNull<rd_kafka_queue_t>,
    /// The callback points to it. It is shared, not boxed, since moving a box would claim it alone.
    waker: Option<Arc<Waker>>,
    handle: Arc<Handle>,
}

// SAFETY: a queue has its own lock.
unsafe impl Send for Queue {}

/// What a client's event queue reports.
pub(in crate::kafka) enum Notice {
    Assign(Vec<TopicPartition>),
    Revoke(Vec<TopicPartition>),
    Fault(Fault),
    Log {
        /// As in syslog: 3 is an error, and 7 is for debugging.
        level: i32,
        facility: String,
        text: String,
    },
}

impl Queue {
    /// The queue of a client's rebalances, errors and logs.
    pub fn events(handle: &Arc<Handle>) -> Self {
        // SAFETY: the handle is live.
        Self::own(unsafe { rd_kafka_queue_get_consumer(handle.ptr()) }, handle)
    }

    pub fn new(handle: &Arc<Handle>) -> Self {
        // SAFETY: the handle is live.
        Self::own(unsafe { rd_kafka_queue_new(handle.ptr()) }, handle)
    }

    pub(super) fn own(raw: *mut rd_kafka_queue_t, handle: &Arc<Handle>) -> Self {
        Self {
            raw: NonNull::new(raw).expect("every consumer has a group id, and so has queues"),
            waker: None,
            handle: handle.clone(),
        }
    }

    /// Wakes `waker` whenever the queue stops being empty.
    pub fn waking(mut self, waker: &Waker) -> Self {
        unsafe extern "C" fn wake(_: *mut rd_kafka_t, waker: *mut c_void) {
            // SAFETY: the queue keeps the waker until it has removed this callback.
            unsafe { &*waker.cast::<Waker>() }.wake_by_ref();
        }
        let waker = Arc::new(waker.clone());
        let opaque = Arc::as_ptr(&waker).cast_mut().cast();
        // SAFETY: the queue is live, and keeps the waker.
        unsafe { rd_kafka_queue_cb_event_enable(self.ptr(), Some(wake), opaque) };
        self.waker = Some(waker);
        self
    }

    pub fn handle(&self) -> &Arc<Handle> {
        &self.handle
    }

    pub(super) fn ptr(&self) -> *mut rd_kafka_queue_t {
        self.raw.as_ptr()
    }

    pub fn is_empty(&self) -> bool {
        // SAFETY: the queue is live.
        unsafe { rd_kafka_queue_length(self.ptr()) == 0 }
    }

    /// Starts leaving the group. The rebalances on the way come to this queue.
    pub fn close(&self) -> Result<(), Fault> {
        // SAFETY: the handle and the queue are live.
        unsafe { Fault::take(rd_kafka_consumer_close_queue(self.handle.ptr(), self.ptr())) }
    }

    /// `None` does not prove that the queue is empty: some events are internal.
    pub fn next(&self, timeout: Duration) -> Option<Notice> {
        Self::notice(&self.next_event(timeout)?)
    }

    pub(super) fn notice(event: &RawEvent<'_>) -> Option<Notice> {
        let raw = event.ptr();
        // SAFETY: the event is live, and each accessor is used for the type that it belongs to.
        unsafe {
            match rd_kafka_event_type(raw) {
                RD_KAFKA_EVENT_REBALANCE => {
                    let partitions = copy_partitions(rd_kafka_event_topic_partition_list(raw));
                    let assign = rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
                    Some(if rd_kafka_event_error(raw) == assign.into() {
                        Notice::Assign(partitions)
                    } else {
                        Notice::Revoke(partitions)
                    })
                }
                RD_KAFKA_EVENT_ERROR => event.result().err().map(Notice::Fault),
                RD_KAFKA_EVENT_LOG => {
                    let (mut facility, mut line, mut level) = (ptr::null(), ptr::null(), 0);
                    rd_kafka_event_log(raw, &mut facility, &mut line, &mut level);
                    Some(Notice::Log {
                        level,
                        facility: text(facility),
                        text: text(line),
                    })
                }
                _ => None,
            }
        }
    }

    pub(super) fn next_event(&self, timeout: Duration) -> Option<RawEvent<'_>> {
        // SAFETY: the queue is live.
        let raw = unsafe { rd_kafka_queue_poll(self.ptr(), millis(timeout)) };
        NonNull::new(raw).map(|raw| RawEvent { raw, _queue: self })
    }
}

/// # Safety
/// `list` is null or live.
unsafe fn copy_partitions(list: *const rd_kafka_topic_partition_list_t) -> Vec<TopicPartition> {
    // SAFETY: a live list has `cnt` live elements, each with a C string as its topic. No reference to an
    // element is made, since its error code may be one that the enum lacks.
    unsafe {
        let Some(list) = list.as_ref() else {
            return Vec::new();
        };
        let elements = (0..list.cnt as usize).map(|index| list.elems.add(index));
        elements
            .map(|element| TopicPartition::new(text((*element).topic), (*element).partition))
            .collect()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the queue is live. The callback runs under the queue's lock, which removing it takes,
        // so it has ended before the waker is dropped.
        unsafe {
            if self.waker.is_some() {
                rd_kafka_queue_cb_event_enable(self.ptr(), None, ptr::null_mut());
            }
            rd_kafka_queue_destroy(self.ptr());
        }
    }
}

pub(super) struct RawEvent<'a> {
    raw: NonNull<rd_kafka_event_t>,
    _queue: &'a Queue,
}

impl RawEvent<'_> {
    pub fn ptr(&self) -> *mut rd_kafka_event_t {
        self.raw.as_ptr()
    }

    pub fn result(&self) -> Result<(), Fault> {
        // SAFETY: the event is live, and so is its text.
        unsafe {
            let code = rd_kafka_event_error(self.ptr());
            Fault::explained(code, rd_kafka_event_error_string(self.ptr()))
        }
    }
}

impl Drop for RawEvent<'_> {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and its client is still alive.
        unsafe { rd_kafka_event_destroy(self.ptr()) }
    }
}
