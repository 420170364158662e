//! A cluster with fresh topics, for the length of one example.
//!
//! Every name is unique to the run, so an example never touches what a real cluster already holds.

use std::io::{IsTerminal, stderr};
use std::mem::ManuallyDrop;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use clap::Parser;
use futures::future::try_join_all;
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{DefaultProducerContext, FutureProducer, FutureRecord};
use tracing_subscriber::EnvFilter;

use crate::{Offsets, Order};

pub(crate) const PARTITIONS: i32 = 6;
pub(crate) const WAIT_TIMEOUT: Duration = Duration::from_secs(15);

/// An example of highmark. It writes its own records, handles them, and ends by itself.
#[derive(Parser)]
struct Flags {
    /// Run on this cluster instead of an embedded one. The example's topics are deleted at its end
    #[arg(long, value_name = "HOST:PORT")]
    brokers: Option<String>,
}

/// The settings of an example that is started as `EXAMPLE run ...`, on the user's own topics.
pub fn own_settings<T: Parser>() -> Option<T> {
    std::env::args_os().nth(1).filter(|word| word == "run")?;
    log_to_stderr();
    Some(T::parse_from(std::env::args_os().skip(1)))
}

fn log_to_stderr() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn".into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter);
    let logs = logs.with_ansi(stderr().is_terminal());
    logs.with_writer(stderr).init();
}

/// The cluster, and the names that an example uses on it.
pub struct Demo {
    pub brokers: String,
    pub group: String,
    /// A topic of 6 partitions.
    pub topic: String,
    /// A topic for its dead letters.
    pub dead_letters: String,
    /// A topic for what its handlers publish.
    pub events: String,
    cluster: Cluster,
}

enum Cluster {
    /// It runs until the process ends, so that clients which are still closing do not report it down.
    Embedded(ManuallyDrop<MockCluster<'static, DefaultProducerContext>>),
    Real(AdminClient<DefaultClientContext>),
}

impl Demo {
    /// Reads the command line, sends logs to stderr, and creates the topics.
    pub async fn start() -> Result<Self> {
        let flags = Flags::parse();
        log_to_stderr();

        let (brokers, cluster) = match flags.brokers {
            Some(brokers) => {
                let admin = client(&brokers).create()?;
                (brokers, Cluster::Real(admin))
            }
            None => {
                let mock = ManuallyDrop::new(MockCluster::new(1)?);
                (mock.bootstrap_servers(), Cluster::Embedded(mock))
            }
        };
        let run = SystemTime::UNIX_EPOCH.elapsed()?.as_micros();
        let topic = format!("highmark-example-{run}");
        let dead_letters = format!("{topic}-dlq");
        let events = format!("{topic}-events");
        for name in [&topic, &dead_letters, &events] {
            cluster.create_topic(name).await.with_context(|| {
                format!("cannot create a topic on {brokers}; check `--brokers`, or leave it out")
            })?;
        }
        Ok(Self {
            brokers,
            group: topic.clone(),
            topic,
            dead_letters,
            events,
            cluster,
        })
    }

    /// Starts, and writes `orders` to the topic as JSON.
    pub async fn with_orders(orders: &[Order]) -> Result<Self> {
        let demo = Self::start().await?;
        let record = |order: &Order| Ok((order.customer.clone(), serde_json::to_vec(order)?));
        let records: Result<Vec<_>> = orders.iter().map(record).collect();
        demo.send(&records?).await?;
        Ok(demo)
    }

    /// Writes keys and values to the topic, in order.
    pub async fn send(&self, records: &[(String, Vec<u8>)]) -> Result<()> {
        let producer: FutureProducer = client(&self.brokers)
            .set("enable.idempotence", "true")
            .set("partitioner", "murmur2_random")
            .set("message.timeout.ms", WAIT_TIMEOUT.as_millis().to_string())
            .create()?;
        let mut deliveries = Vec::new();
        for (key, value) in records {
            let record = FutureRecord::to(&self.topic).key(key).payload(value);
            deliveries.push(producer.send_result(record).map_err(|(error, _)| error)?);
        }
        for delivery in try_join_all(deliveries).await? {
            delivery.map_err(|(error, _)| error)?;
        }
        Ok(())
    }

    /// What `group` has committed of the topic.
    pub fn offsets(&self, group: &str) -> Result<Offsets> {
        Offsets::new(&self.brokers, group, &self.topic)
    }

    /// How many events have been published.
    pub async fn count_events(&self) -> Result<i64> {
        let offsets = Offsets::new(&self.brokers, &self.group, &self.events)?;
        Ok(offsets.read().await?.iter().map(|(_, end)| end).sum())
    }

    /// Stands in for `highmark::shutdown_signal()`, so that an example ends by itself: it also
    /// completes once `group` has committed the whole topic.
    pub fn done(&self, group: &str) -> Result<impl Future<Output = ()> + Send + use<>> {
        let offsets = self.offsets(group)?;
        Ok(async move {
            tokio::select! {
                _ = highmark::shutdown_signal() => {}
                () = offsets.caught_up() => {}
            }
        })
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        if let Cluster::Real(admin) = &self.cluster {
            let topics = [&*self.topic, &*self.dead_letters, &*self.events];
            let deleted = futures::executor::block_on(admin.delete_topics(&topics, &patiently()));
            if !deleted.is_ok_and(|results| results.iter().all(Result::is_ok)) {
                eprintln!("could not delete the topics {topics:?}");
            }
        }
    }
}

impl Cluster {
    async fn create_topic(&self, name: &str) -> Result<()> {
        match self {
            Self::Embedded(mock) => mock.create_topic(name, PARTITIONS, 1)?,
            Self::Real(admin) => {
                // -1 is the cluster's default.
                let topic = NewTopic::new(name, PARTITIONS, TopicReplication::Fixed(-1));
                for result in admin.create_topics([&topic], &patiently()).await? {
                    result.map_err(|(_, code)| anyhow!(code))?;
                }
            }
        }
        Ok(())
    }
}

pub(crate) fn client(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers);
    config
}

fn patiently() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(WAIT_TIMEOUT))
}
