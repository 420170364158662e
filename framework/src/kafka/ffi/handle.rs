//! A librdkafka client whose events the caller serves itself.
//!
//! Queues keep their handle alive, and no list outlives the call that it was made for, so
//! nothing that would make librdkafka's destructor wait for ever can exist when it runs.

use std::ffi::c_char;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::bindings::*;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{ClientConfig, TopicPartitionList};

use super::code::{Code, rd_kafka_fatal_error, rd_kafka_metadata};
use super::join_monitor::JoinMonitor;
use super::{Fault, c_string, millis, slice, text};
use crate::kafka::tokens::Tokens;

pub(in crate::kafka) struct Handle {
    raw: NonNull<rd_kafka_t>,
    /// The client's interceptors point to it. It is dropped after the client has been destroyed.
    _join_monitor: Option<Arc<JoinMonitor>>,
}

// SAFETY: librdkafka's API is thread-safe.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

/// Who the member is to the group's coordinator, as far as the client knows.
#[derive(Default)]
pub(in crate::kafka) struct GroupMetadata {
    pub member_id: Option<String>,
    /// The member epoch under KIP-848.
    pub generation: i32,
}

impl GroupMetadata {
    pub fn has_joined(&self) -> bool {
        self.generation > 0
    }
}

impl Handle {
    /// A consumer that reports its join requests to `join_monitor`.
    pub fn with_join_monitor(
        config: &ClientConfig,
        tokens: &Tokens,
        join_monitor: Arc<JoinMonitor>,
    ) -> Result<Arc<Self>, Fault> {
        let (kind, events) = (rd_kafka_type_t::RD_KAFKA_CONSUMER, RD_KAFKA_EVENT_REBALANCE);
        let handle = Self::open_client(kind, events, config, tokens, Some(join_monitor))?;
        // SAFETY: the handle is live. Its main queue goes to the consumer queue from now on.
        Fault::check(unsafe { rd_kafka_poll_set_consumer(handle.ptr()) })?;
        Ok(handle)
    }

    /// A client whose main queue gets these `events`, its errors and its logs.
    pub(super) fn open(
        kind: rd_kafka_type_t,
        events: i32,
        config: &ClientConfig,
        tokens: &Tokens,
    ) -> Result<Arc<Self>, Fault> {
        Self::open_client(kind, events, config, tokens, None)
    }

    fn open_client(
        kind: rd_kafka_type_t,
        events: i32,
        config: &ClientConfig,
        tokens: &Tokens,
        join_monitor: Option<Arc<JoinMonitor>>,
    ) -> Result<Arc<Self>, Fault> {
        let mut config = config.clone();
        config.set("log.queue", "true");
        // The error would quote a value. Every property was tried when the pool was built.
        let native = config.create_native_config().map_err(|_| Fault {
            code: RDKafkaErrorCode::InvalidArgument,
            text: "librdkafka refused a property".into(),
        })?;
        if let Some(monitor) = &join_monitor {
            // SAFETY: the configuration is live, and the handle keeps the monitor.
            unsafe { monitor.install(native.ptr()) }?;
        }
        let mut problem = [0 as c_char; 512];
        // SAFETY: the configuration is live, and the buffer has the length that is passed.
        let raw = unsafe {
            rd_kafka_conf_set_events(native.ptr(), events | RD_KAFKA_EVENT_ERROR);
            rd_kafka_new(kind, native.ptr(), problem.as_mut_ptr(), problem.len())
        };
        let client = NonNull::new(raw).ok_or_else(|| Fault {
            code: RDKafkaErrorCode::InvalidArgument,
            // SAFETY: librdkafka ends what it writes with a zero.
            text: unsafe { text(problem.as_ptr()) },
        })?;
        let handle = Self {
            raw: client,
            _join_monitor: join_monitor,
        };
        // A client that was created owns its configuration.
        let _ = ManuallyDrop::new(native);
        // SAFETY: the handle is live.
        unsafe {
            rd_kafka_set_log_level(raw, config.log_level as i32);
            Fault::check(rd_kafka_set_log_queue(raw, ptr::null_mut()))?;
        }
        let handle = Arc::new(handle);
        tokens.supply(&handle);
        Ok(handle)
    }

    pub(super) fn ptr(&self) -> *mut rd_kafka_t {
        self.raw.as_ptr()
    }

    pub fn subscribe(&self, topics: &[Arc<str>]) -> Result<(), Fault> {
        let mut list = TopicPartitionList::new();
        for topic in topics {
            list.add_topic_unassigned(topic);
        }
        // SAFETY: the handle and the list are live, and librdkafka copies the list.
        Fault::check(unsafe { rd_kafka_subscribe(self.ptr(), list.ptr()) })
    }

    pub fn unsubscribe(&self) -> Result<(), Fault> {
        // SAFETY: the handle is live.
        Fault::check(unsafe { rd_kafka_unsubscribe(self.ptr()) })
    }

    /// Answers a rebalance event without taking or giving up anything to fetch.
    pub fn answer_rebalance(&self, assigning: bool) -> Result<(), Fault> {
        let none = TopicPartitionList::new();
        // SAFETY: the handle and the list are live, and the protocol's name is static or null.
        unsafe {
            let incremental = text(rd_kafka_rebalance_protocol(self.ptr())) == "COOPERATIVE";
            match (incremental, assigning) {
                (true, true) => Fault::take(rd_kafka_incremental_assign(self.ptr(), none.ptr())),
                (true, false) => Fault::take(rd_kafka_incremental_unassign(self.ptr(), none.ptr())),
                (false, true) => Fault::check(rd_kafka_assign(self.ptr(), none.ptr())),
                (false, false) => Fault::check(rd_kafka_assign(self.ptr(), ptr::null())),
            }
        }
    }

    pub fn assignment_is_lost(&self) -> bool {
        // SAFETY: the handle is live.
        unsafe { rd_kafka_assignment_lost(self.ptr()) != 0 }
    }

    /// Asks librdkafka's main thread, which does not involve the network.
    pub fn get_group_metadata(&self) -> GroupMetadata {
        // SAFETY: the handle is live, and the metadata is read before it is destroyed.
        unsafe {
            let metadata = rd_kafka_consumer_group_metadata(self.ptr());
            if metadata.is_null() {
                return GroupMetadata::default();
            }
            let id = text(rd_kafka_consumer_group_metadata_member_id(metadata));
            let result = GroupMetadata {
                member_id: Some(id).filter(|id| !id.is_empty()),
                generation: rd_kafka_consumer_group_metadata_generation_id(metadata),
            };
            rd_kafka_consumer_group_metadata_destroy(metadata);
            result
        }
    }

    pub fn fatal_error(&self) -> Option<Fault> {
        let mut reason = [0 as c_char; 512];
        // SAFETY: the handle is live, and the buffer has the length that is passed and ends with a zero.
        unsafe {
            let code = rd_kafka_fatal_error(self.ptr(), reason.as_mut_ptr(), reason.len());
            Fault::explained(code, reason.as_ptr()).err()
        }
    }

    pub fn is_closed(&self) -> bool {
        // SAFETY: the handle is live.
        unsafe { rd_kafka_consumer_closed(self.ptr()) != 0 }
    }

    /// Blocks until a broker says whether `topic` exists and may be seen.
    pub fn check_topic(&self, topic: &str, timeout: Duration) -> Result<(), Fault> {
        // SAFETY: the metadata has as many topics as it says, and a code is an integer.
        self.fetch_metadata(topic, timeout, |metadata| unsafe {
            let mut topics = (0..metadata.topic_cnt as usize).map(|at| metadata.topics.add(at));
            topics.try_for_each(|it| Fault::check((&raw const (*it).err).cast::<Code>().read()))
        })?
    }

    /// Blocks until a broker answers a question about `topic`, and returns the id of a live broker.
    pub fn any_broker(&self, topic: &str, timeout: Duration) -> Result<i32, Fault> {
        self.fetch_metadata(topic, timeout, |metadata| {
            // A broker that was reached through the bootstrap list has no id.
            let own = Some(metadata.orig_broker_id).filter(|&id| id >= 0);
            own.or(fastrand::choice(broker_ids(metadata))).unwrap_or(0)
        })
    }

    fn fetch_metadata<T>(
        &self,
        topic: &str,
        timeout: Duration,
        read: impl FnOnce(&rd_kafka_metadata) -> T,
    ) -> Result<T, Fault> {
        let (name, mut metadata) = (c_string(topic), ptr::null());
        // SAFETY: the handle and the name are live. The topic is null for an invalid name, and otherwise ours.
        Fault::check(unsafe {
            let topic = rd_kafka_topic_new(self.ptr(), name.as_ptr(), ptr::null_mut());
            let all_topics = topic.is_null().into();
            let code = rd_kafka_metadata(
                self.ptr(),
                all_topics,
                topic,
                &mut metadata,
                millis(timeout),
            );
            if !topic.is_null() {
                rd_kafka_topic_destroy(topic);
            }
            code
        })?;
        // SAFETY: after a success the metadata is ours, and it is read before it is destroyed.
        unsafe {
            let result = read(&*metadata);
            rd_kafka_metadata_destroy(metadata);
            Ok(result)
        }
    }
}

fn broker_ids(metadata: &rd_kafka_metadata) -> Vec<i32> {
    // SAFETY: metadata comes from librdkafka alone, and has as many brokers as it says.
    let brokers = unsafe { slice(metadata.brokers, metadata.broker_cnt as usize) };
    brokers.iter().map(|broker| broker.id).collect()
}

impl Drop for Handle {
    /// Does not leave the group: a member closes before it is dropped.
    fn drop(&mut self) {
        // SAFETY: this is the last reference, and every queue held one.
        unsafe { rd_kafka_destroy_flags(self.ptr(), RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE) }
    }
}
