//! What the user says about the cluster and the group.
//!
//! Every typed setter writes a librdkafka property, so a setter and [`Kafka::set`] mean the same and the
//! later one wins. Nothing is checked until the pool is built.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::config::{Config, get_canonical_name, printable, translate};
use super::connector::KafkaConnector;
#[cfg(feature = "testing")]
use super::output::SimulatedProducer;
use super::output::{OutputRegistry, OutputTopic};
use super::producer::SharedProducer;
use super::tokens::TokenSource;
use crate::client::Connector;
#[cfg(feature = "testing")]
use crate::client::Membership;
use crate::settings::budget::Budget;
use crate::settings::extent::{Start, Starts};
use crate::vocabulary::error::ConfigError;
use crate::vocabulary::partition::TopicPartition;

/// How the members of a group share its partitions. All members must use the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// The classic protocol, in which a rebalance revokes only the partitions that move.
    #[default]
    CooperativeSticky,
    /// KIP-848, in which the broker assigns partitions and sets the timings. It needs Kafka 4.0.
    Consumer,
    /// Classic and eager: each rebalance revokes everything. Members get a range of each topic.
    Range,
    /// Classic and eager: each rebalance revokes everything. Partitions are dealt out in turn.
    RoundRobin,
}

impl Protocol {
    /// The value of `partition.assignment.strategy`, where the protocol has one.
    pub(super) fn assignor(self) -> Option<&'static str> {
        match self {
            Self::CooperativeSticky => Some("cooperative-sticky"),
            Self::Consumer => None,
            Self::Range => Some("range"),
            Self::RoundRobin => Some("roundrobin"),
        }
    }
}

#[cfg(feature = "testing")]
type Simulate =
    Arc<dyn Fn(Membership, Protocol, Start, Budget) -> Arc<dyn Connector> + Send + Sync>;

/// The cluster, the consumer group, and the settings of the Kafka client.
///
/// ```
/// use highmark::{Kafka, Protocol};
///
/// let kafka = Kafka::new("localhost:9092", "billing")
///     .protocol(Protocol::Consumer)
///     .instance_id_from_env("POD_NAME")
///     .set("client.rack", "eu-west-1a");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Kafka {
    pub(super) properties: BTreeMap<String, String>,
    pub(super) instance_id_variable: Option<String>,
    pub(crate) starts: Starts,
    producer: SharedProducer,
    /// Shared with every clone, whatever its settings.
    pub(crate) output_topics: OutputRegistry,
    pub(super) token_callback: Option<TokenSource>,
    #[cfg(feature = "testing")]
    simulate: Option<(Simulate, Arc<dyn SimulatedProducer>)>,
}

impl Kafka {
    /// Names the brokers, as `host:port` separated by commas, and the consumer group.
    pub fn new(brokers: impl Into<String>, group: impl Into<String>) -> Self {
        let empty = Self {
            properties: BTreeMap::new(),
            instance_id_variable: None,
            starts: Starts::default(),
            producer: SharedProducer::default(),
            output_topics: OutputRegistry::default(),
            token_callback: None,
            #[cfg(feature = "testing")]
            simulate: None,
        };
        empty
            .set("bootstrap.servers", brokers)
            .set("group.id", group)
    }

    /// Sets any [librdkafka property] for every client that the pool opens and that it applies to.
    /// The Java client's spellings work too, or get an error that names the equivalent.
    ///
    /// `build()` refuses an unknown property, and those that would break the pool's promises:
    /// `enable.auto.commit` or `enable.auto.offset.store` on, `enable.partition.eof` off, `acks` other
    /// than `all`, `partitioner=random` and `transactional.id`, among others.
    ///
    /// [librdkafka property]: https://github.com/confluentinc/librdkafka/blob/master/CONFIGURATION.md
    pub fn set(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        let key = key.into();
        // One name for each property, or two spellings would be applied in no particular order.
        let key = match key.as_str() {
            "metadata.broker.list" => "bootstrap.servers",
            "fetch.message.max.bytes" => "max.partition.fetch.bytes",
            "topic.auto.offset.reset" => "auto.offset.reset",
            "auto.commit.enable" | "topic.auto.commit.enable" | "topic.enable.auto.commit" => {
                "enable.auto.commit"
            }
            other => get_canonical_name(other),
        };
        if key == "group.instance.id" {
            self.instance_id_variable = None;
        }
        if key == "auto.offset.reset" {
            self.starts.all = None;
        } else {
            self.producer = SharedProducer::default();
        }
        for (key, value) in translate(key, value.into()) {
            self.properties.insert(key.to_owned(), value);
        }
        self
    }

    /// Names the consumer group, in place of the one that was named before.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        // Not through `set`, since the producer can stay.
        self.properties.insert("group.id".into(), group.into());
        self
    }

    /// Chooses the group protocol. The default is [`Protocol::CooperativeSticky`].
    pub fn protocol(mut self, protocol: Protocol) -> Self {
        match protocol.assignor() {
            Some(assignor) => self
                .set("group.protocol", "classic")
                .set("partition.assignment.strategy", assignor),
            None => {
                self.properties.remove("partition.assignment.strategy");
                self.set("group.protocol", "consumer")
            }
        }
    }

    /// Makes this a static member, which keeps its partitions through a restart within the session
    /// timeout. No two running members may share an id.
    pub fn instance_id(self, id: impl Into<String>) -> Self {
        self.set("group.instance.id", id)
    }

    /// Takes the [instance id](Self::instance_id) from an environment variable, which must be set.
    pub fn instance_id_from_env(mut self, variable: impl Into<String>) -> Self {
        self.instance_id_variable = Some(variable.into());
        self
    }

    /// The name that the brokers' logs and tools show. The default is `highmark`.
    pub fn client_id(self, id: impl Into<String>) -> Self {
        self.set("client.id", id)
    }

    /// How long the group waits for a silent member. The default is 45 s, or the poll interval if that
    /// is shorter. Under [`Protocol::Consumer`] the broker sets it.
    pub fn session_timeout(self, timeout: Duration) -> Self {
        self.set_millis("session.timeout.ms", timeout)
    }

    /// The budget of one attempt and of one drain. The default is 5 minutes.
    pub fn max_poll_interval(self, interval: Duration) -> Self {
        self.set_millis("max.poll.interval.ms", interval)
    }

    /// How often the member reports to the group, and so how soon it hears of a rebalance. The default
    /// is 500 ms. Under [`Protocol::Consumer`] the broker sets it.
    pub fn heartbeat_interval(self, interval: Duration) -> Self {
        self.set_millis("heartbeat.interval.ms", interval)
    }

    /// Where a partition starts if the group has no commit for it. The default is [`Start::Earliest`].
    ///
    /// The start is committed at once, so it applies once and not at a restart. To take a group back,
    /// use [`Control::rewind`](crate::Control::rewind).
    pub fn start_at(self, start: Start) -> Self {
        let value = if start == Start::Latest {
            "latest"
        } else {
            "earliest"
        };
        let mut kafka = self.set("auto.offset.reset", value);
        kafka.starts.all = matches!(start, Start::Time(_) | Start::Offset(_)).then_some(start);
        kafka
    }

    /// Like [`start_at`](Self::start_at), for one partition, which must exist.
    pub fn start_partition_at(mut self, topic: &str, partition: i32, start: Start) -> Self {
        let partition = TopicPartition::new(topic, partition);
        self.starts.own.insert(partition, start);
        self
    }

    /// The broker holds a fetch until it has this many bytes, or the wait is over. The default is 1.
    pub fn fetch_min_bytes(self, bytes: usize) -> Self {
        self.set("fetch.min.bytes", bytes.to_string())
    }

    /// The longest that the broker holds a fetch of partitions that are caught up. Other partitions do
    /// not wait for that fetch. The default is 2 s.
    pub fn fetch_max_wait(self, wait: Duration) -> Self {
        self.set_millis("fetch.wait.max.ms", wait)
    }

    /// The most bytes to ask one broker for at once. The default is 4 MiB, and less if the pool's
    /// buffer is below 43 MiB. A larger batch still comes through.
    pub fn fetch_max_bytes(self, bytes: usize) -> Self {
        self.set("fetch.max.bytes", bytes.to_string())
    }

    /// The most bytes to ask for from one partition at once. By default only the partition's share of
    /// the buffer and the size of a fetch limit it. A larger batch still comes through.
    pub fn partition_fetch_max_bytes(self, bytes: usize) -> Self {
        self.set("max.partition.fetch.bytes", bytes.to_string())
    }

    fn set_millis(self, key: &str, duration: Duration) -> Self {
        self.set(key, duration.as_millis().to_string())
    }

    /// Settings that are checked like any others, and then lead to the connector that `make` returns.
    #[cfg(feature = "testing")]
    pub(crate) fn simulated(
        group: impl Into<String>,
        make: Simulate,
        producer: Arc<dyn SimulatedProducer>,
    ) -> Self {
        Self {
            simulate: Some((make, producer)),
            ..Self::new("simulated", group)
        }
    }

    /// Checks everything that can be checked without a broker.
    pub(crate) fn connector(&self, budget: Budget) -> Result<Arc<dyn Connector>, ConfigError> {
        let config = Config::check(self, budget)?;
        #[cfg(feature = "testing")]
        if let Some((make, _)) = &self.simulate {
            return Ok(make(
                config.membership,
                config.protocol,
                config.start,
                budget,
            ));
        }
        Ok(Arc::new(KafkaConnector::new(config, self.producer.clone())))
    }

    /// Creates an output topic, which the pools of this value and its clones check when they start.
    pub(crate) fn register_output_topic(
        &self,
        topic: &str,
    ) -> Result<Arc<OutputTopic>, ConfigError> {
        let config = Config::check(self, Budget::DEFAULT)?;
        #[cfg(feature = "testing")]
        if let Some((_, producer)) = &self.simulate {
            let topic = OutputTopic::simulated(topic, &config, producer.clone());
            return Ok(self.output_topics.insert(topic));
        }
        let topic = OutputTopic::real(topic, &config, self.producer.get(&config));
        Ok(self.output_topics.insert(topic))
    }

    pub(crate) fn group_id(&self) -> &str {
        &self.properties["group.id"]
    }
}

/// Shows which properties are set, but not to what: any of them may hold a secret.
impl fmt::Debug for Kafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kafka")
            .field("group", &self.properties["group.id"])
            .field(
                "properties",
                &Vec::from_iter(self.properties.keys().map(|key| printable(key))),
            )
            .finish_non_exhaustive()
    }
}
