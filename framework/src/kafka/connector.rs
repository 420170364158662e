//! Opens real clients from checked settings.

use std::sync::Arc;
use std::task::Waker;

use super::config::Config;
use super::consumer::Consumer;
use super::letters::LetterTopic;
use super::producer::SharedProducer;
use super::protocol::admin::NativeAdmin;
use super::protocol::cluster::SharedCluster;
use super::protocol::fetcher::NativeFetcher;
use crate::client::admin::Admin;
use crate::client::fetcher::Fetcher;
use crate::client::{Client, Connector, Membership};
use crate::settings::dead_letters::TooLarge;
use crate::settings::subscription::Subscription;
use crate::vocabulary::error::Error;
use crate::vocabulary::letter::DeadLetterSink;

pub(super) struct KafkaConnector {
    config: Arc<Config>,
    producer: SharedProducer,
    cluster: SharedCluster,
}

impl KafkaConnector {
    pub fn new(config: Config, producer: SharedProducer) -> Self {
        Self {
            config: Arc::new(config),
            producer,
            cluster: SharedCluster::default(),
        }
    }
}

impl Connector for KafkaConnector {
    fn membership(&self) -> &Membership {
        &self.config.membership
    }

    fn connect(
        &self,
        subscription: Arc<Subscription>,
        waker: Waker,
    ) -> Result<Box<dyn Client>, Error> {
        let cluster = self.cluster.get_or_start(&self.config)?;
        let consumer = Consumer::connect(self.config.clone(), cluster, subscription, waker)?;
        Ok(Box::new(consumer))
    }

    fn fetcher(&self, waker: Waker) -> Result<Box<dyn Fetcher>, Error> {
        let cluster = self.cluster.get_or_start(&self.config)?;
        Ok(Box::new(NativeFetcher::new(cluster, &self.config, waker)))
    }

    fn dead_letter_topic(
        &self,
        topic: &str,
        too_large: TooLarge,
    ) -> Result<Arc<dyn DeadLetterSink>, Error> {
        Ok(Arc::new(LetterTopic {
            producer: self.producer.get(&self.config),
            topic: topic.into(),
            too_large,
            requires_key: false.into(),
        }))
    }

    fn admin(&self) -> Result<Box<dyn Admin>, Error> {
        let config = &self.config;
        let cluster = self.cluster.get_or_start(config)?;
        let admin = NativeAdmin::new(cluster, &config.membership.group, config.reads_committed());
        Ok(Box::new(admin))
    }

    fn is_simulated(&self) -> bool {
        false
    }
}
