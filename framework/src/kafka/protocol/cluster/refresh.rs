//! Metadata requests. One is in flight at a time, and the callers that arrive meanwhile share the next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use super::metadata::{MetadataCache, parse_topics};
use super::pool::{ConnectionPool, Endpoint};
use super::request::{check_error_code, create_topic_name, send_to_any_broker};
use super::settings::ClusterSettings;
use crate::kafka::protocol::connection::BrokerAddress;
use crate::kafka::protocol::error::ProtocolError;

struct RefreshRequest {
    topics: Vec<Arc<str>>,
    reply: oneshot::Sender<Result<(), ProtocolError>>,
}

pub(super) struct MetadataRefresher(mpsc::UnboundedSender<RefreshRequest>);

impl MetadataRefresher {
    pub fn start(
        runtime: &Handle,
        settings: Arc<ClusterSettings>,
        pool: Arc<ConnectionPool>,
        cache: Arc<MetadataCache>,
    ) -> Self {
        let (sender, mut receiver) = mpsc::unbounded_channel::<RefreshRequest>();
        runtime.spawn(async move {
            let (mut requests, mut failure_count) = (Vec::new(), 0_u32);
            while receiver.recv_many(&mut requests, usize::MAX).await > 0 {
                let topics = requests.iter().flat_map(|it| it.topics.iter().cloned());
                let result = refresh_cache(topics.collect(), &settings, &pool, &cache).await;
                for request in requests.drain(..) {
                    let _ = request.reply.send(result.clone());
                }
                if result.is_ok() {
                    failure_count = 0;
                } else {
                    failure_count = failure_count.saturating_add(1);
                    tokio::time::sleep(settings.retry_backoff.get_delay(failure_count)).await;
                }
            }
        });
        Self(sender)
    }

    pub fn request_refresh(
        &self,
        topics: &[Arc<str>],
    ) -> oneshot::Receiver<Result<(), ProtocolError>> {
        let (reply, result) = oneshot::channel();
        let topics = topics.to_vec();
        let _ = self.0.send(RefreshRequest { topics, reply });
        result
    }
}

async fn refresh_cache(
    topics: BTreeSet<Arc<str>>,
    settings: &ClusterSettings,
    pool: &Arc<ConnectionPool>,
    cache: &MetadataCache,
) -> Result<(), ProtocolError> {
    let (ignored, topics): (Vec<_>, Vec<_>) = topics
        .into_iter()
        .partition(|topic| settings.topic_blacklist.is_match(topic));
    let entries = topics
        .iter()
        .map(|topic| MetadataRequestTopic::default().with_name(Some(create_topic_name(topic))));
    let request = MetadataRequest::default()
        .with_topics(Some(entries.collect()))
        .with_allow_auto_topic_creation(settings.allows_topic_creation);
    let (response, version) = fetch_metadata(pool, cache, &request).await?;
    let ignored = ignored
        .into_iter()
        .map(|topic| (topic, Err(ResponseError::UnknownTopicOrPartition)));
    let results = parse_topics(topics, &response, version).chain(ignored);
    cache.update(results, Instant::now());
    Ok(())
}

pub(super) async fn list_topic_names(
    settings: &ClusterSettings,
    pool: &Arc<ConnectionPool>,
    cache: &MetadataCache,
) -> Result<Vec<Arc<str>>, ProtocolError> {
    let request = MetadataRequest::default()
        .with_topics(None)
        .with_allow_auto_topic_creation(false);
    let (response, _) = fetch_metadata(pool, cache, &request).await?;
    let names = response.topics.iter().filter_map(|it| it.name.as_ref());
    let names = names.filter(|name| !settings.topic_blacklist.is_match(name));
    Ok(names.map(|name| name.as_str().into()).collect())
}

/// Returns the response and its version, and updates the known brokers.
async fn fetch_metadata(
    pool: &Arc<ConnectionPool>,
    cache: &MetadataCache,
    request: &MetadataRequest,
) -> Result<(MetadataResponse, i16), ProtocolError> {
    let check_response = |response: &MetadataResponse| {
        if response.error_code == ResponseError::RebootstrapRequired.code() {
            pool.reset_to_bootstrap();
        }
        check_error_code(response.error_code)?;
        // A broker that has just started may not know the cluster yet, and reports every topic as missing.
        if response.brokers.is_empty() {
            return Err(ResponseError::BrokerNotAvailable.into());
        }
        Ok(())
    };
    let reply = send_to_any_broker(pool, request, 4..=13, check_response).await?;
    let brokers = reply.response.brokers.iter().filter_map(|broker| {
        let address = BrokerAddress {
            host: broker.host.to_string(),
            port: broker.port.try_into().ok()?,
        };
        Some((broker.node_id.0, address))
    });
    if pool.set_brokers(BTreeMap::from_iter(brokers)) {
        cache.notify_subscribers();
    }
    if let Endpoint::Bootstrap(_) = reply.endpoint {
        pool.adopt_bootstrap_connection(reply.connection);
    }
    Ok((reply.response, reply.version))
}
