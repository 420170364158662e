//! Puts a pool's metrics into a registry, and holds what shows them until its run ends.

use std::sync::{Arc, OnceLock};

use prometheus::Registry;

use super::Pool;
use super::builder::Builder;
use super::control::LOCK_PATIENCE;
use crate::observe::metrics::Registration;
use crate::vocabulary::error::ConfigError;

/// What the builder was asked for.
#[derive(Default)]
pub(super) struct Wanted {
    registry: Option<Registry>,
    #[cfg(feature = "http")]
    pub address: Option<String>,
}

/// What a pool holds until its run ends.
#[derive(Default)]
pub(super) struct Exposure {
    pub registration: OnceLock<Registration>,
    #[cfg(feature = "http")]
    pub listener: Option<std::net::TcpListener>,
}

impl Builder {
    /// Keeps the pool's metrics in `registry` until its run ends. Pools of different groups can share one.
    pub fn metrics(mut self, registry: &Registry) -> Self {
        self.exposure.registry = Some(registry.clone());
        self
    }
}

impl Pool {
    pub(super) fn expose(self, wanted: Wanted) -> Result<Self, ConfigError> {
        if let Some(registry) = wanted.registry {
            let _ = self.exposure.registration.set(self.register(registry)?);
        }
        #[cfg(feature = "http")]
        if let Some(address) = wanted.address {
            return self.bind(&address);
        }
        Ok(self)
    }

    pub(super) fn register(&self, registry: Registry) -> Result<Registration, ConfigError> {
        let (shared, connector) = (self.run.shared.clone(), &self.run.connector);
        let unix_time = connector.unix_time();
        shared.with(|engine| engine.time_records(unix_time));
        let read = Arc::new(move || shared.inspect(LOCK_PATIENCE, |engine| engine.readings()));
        Registration::new(registry, &connector.membership().group, read)
    }
}
