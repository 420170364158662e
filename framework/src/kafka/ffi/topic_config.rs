//! Reads a topic's configuration and replica counts. Both requests block.
//!
//! Each goes to the given broker, because librdkafka would otherwise wait for the controller.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::bindings::*;
use rdkafka::error::RDKafkaErrorCode;

use super::code::{Code, rd_kafka_error_code};
use super::handle::Handle;
use super::queue::Queue;
use super::{Fault, c_string, millis, slice, text};

unsafe extern "C" {
    /// Declared again for the reason that [`Code`]'s module gives.
    fn rd_kafka_ConfigResource_error(resource: *const rd_kafka_ConfigResource_t) -> Code;
}

/// The replicas of one partition.
#[derive(Clone, Copy)]
pub(in crate::kafka) struct ReplicaCounts {
    pub partition: i32,
    pub assigned: usize,
    pub in_sync: usize,
}

impl Handle {
    /// Returns the effective value of each of `topic`'s settings, by name.
    pub fn describe_topic_config(
        self: &Arc<Self>,
        broker: i32,
        topic: &str,
        timeout: Duration,
    ) -> Result<BTreeMap<String, String>, Fault> {
        let name = c_string(topic);
        let api = rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS;
        let kind = rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
        // SAFETY: the name is live, and is copied.
        let mut resource = unsafe { rd_kafka_ConfigResource_new(kind, name.as_ptr()) };
        if resource.is_null() {
            return Err(missing_topic());
        }
        // SAFETY: the resource, the options and the queue are live, and librdkafka copies the resource.
        let send = |options: *mut _, queue| unsafe {
            rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
            rd_kafka_DescribeConfigs(self.ptr(), &mut resource, 1, options, queue);
            rd_kafka_ConfigResource_destroy(resource);
        };
        // SAFETY: the event is the live result of that request, and owns the resources and their entries.
        self.send_admin_request(api, timeout, send, |event| unsafe {
            let (result, mut len) = (rd_kafka_event_DescribeConfigs_result(event), 0);
            let resources = rd_kafka_DescribeConfigs_result_resources(result, &mut len);
            let &resource = slice(resources, len).first().ok_or_else(missing_topic)?;
            Fault::check(rd_kafka_ConfigResource_error(resource))?;
            let entries = rd_kafka_ConfigResource_configs(resource, &mut len);
            let entries = slice(entries, len).iter().map(|&entry| {
                let name = text(rd_kafka_ConfigEntry_name(entry));
                (name, text(rd_kafka_ConfigEntry_value(entry)))
            });
            Ok(entries.collect())
        })?
    }

    /// Returns the replica counts of each of `topic`'s partitions.
    pub fn count_replicas(
        self: &Arc<Self>,
        broker: i32,
        topic: &str,
        timeout: Duration,
    ) -> Result<Vec<ReplicaCounts>, Fault> {
        let name = c_string(topic);
        let api = rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
        // SAFETY: the name, the options and the queue are live, and librdkafka copies the collection.
        let send = |options: *mut _, queue| unsafe {
            let topics = rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
            rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
            rd_kafka_DescribeTopics(self.ptr(), topics, options, queue);
            rd_kafka_TopicCollection_destroy(topics);
        };
        // SAFETY: the event is the live result of that request, and owns the descriptions.
        self.send_admin_request(api, timeout, send, |event| unsafe {
            let (result, mut len) = (rd_kafka_event_DescribeTopics_result(event), 0);
            let topics = rd_kafka_DescribeTopics_result_topics(result, &mut len);
            let &topic = slice(topics, len).first().ok_or_else(missing_topic)?;
            let error = rd_kafka_TopicDescription_error(topic);
            Fault::explained(rd_kafka_error_code(error), rd_kafka_error_string(error))?;
            let partitions = rd_kafka_TopicDescription_partitions(topic, &mut len);
            let counts = slice(partitions, len).iter().map(|&info| {
                let (mut assigned, mut in_sync) = (0, 0);
                rd_kafka_TopicPartitionInfo_replicas(info, &mut assigned);
                rd_kafka_TopicPartitionInfo_isr(info, &mut in_sync);
                ReplicaCounts {
                    partition: rd_kafka_TopicPartitionInfo_partition(info),
                    assigned,
                    in_sync,
                }
            });
            Ok(counts.collect())
        })?
    }

    /// Sends one request with a queue of its own, and reads the result if it is no error.
    fn send_admin_request<T>(
        self: &Arc<Self>,
        api: rd_kafka_admin_op_t,
        timeout: Duration,
        send: impl FnOnce(*mut rd_kafka_AdminOptions_t, *mut rd_kafka_queue_t),
        read: impl FnOnce(*mut rd_kafka_event_t) -> T,
    ) -> Result<T, Fault> {
        let queue = Queue::new(self);
        // SAFETY: the handle is live, and librdkafka copies the options with the request.
        unsafe {
            let options = rd_kafka_AdminOptions_new(self.ptr(), api);
            rd_kafka_AdminOptions_set_request_timeout(options, millis(timeout), ptr::null_mut(), 0);
            send(options, queue.ptr());
            rd_kafka_AdminOptions_destroy(options);
        }
        // The request times out by itself. This is in case it does not.
        let event = queue.next_event(timeout * 2).ok_or_else(|| Fault {
            code: RDKafkaErrorCode::OperationTimedOut,
            text: "no broker answered".into(),
        })?;
        event.result()?;
        Ok(read(event.ptr()))
    }
}

fn missing_topic() -> Fault {
    Fault {
        code: RDKafkaErrorCode::UnknownTopic,
        text: "the broker did not describe the topic".into(),
    }
}
