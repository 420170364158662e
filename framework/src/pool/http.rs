//! A pool's HTTP endpoints, as routers to mount and as a server of its own.

use std::fmt::Display;
use std::net::{SocketAddr, TcpListener};

use axum::Router;
use prometheus::Registry;
use tokio::sync::oneshot;

use super::Pool;
use super::builder::Builder;
use super::control::{Control, LOCK_PATIENCE};
use crate::engine::Verdict;
use crate::observe::http::admin::{self, Steered};
use crate::observe::http::{self, View, Watched};
use crate::runtime::log;
use crate::settings::pool::Scope;
use crate::vocabulary::diagnosis::Health;
use crate::vocabulary::error::{ConfigError, ControlError, Error};
use crate::vocabulary::partition::TopicPartition;

impl Builder {
    /// Serves [`Pool::router`] on an address such as `0.0.0.0:9464` while the pool runs. By default nothing
    /// is served. [`build`](Self::build) binds it, and the runtime must have I/O enabled.
    pub fn http(mut self, address: impl Display) -> Self {
        self.exposure.address = Some(address.to_string());
        self
    }
}

impl Pool {
    /// The read-only endpoints: a status page at `/`, `/status` as JSON, `/metrics`, `/livez` and `/readyz`.
    ///
    /// They show a failure's class and attempt, and never its text, which may quote the record.
    /// `/metrics` shows all of the registry given to [`Builder::metrics`], or else one of the pool's own.
    pub fn router(&self) -> Router {
        let registration = self.exposure.registration.get_or_init(|| {
            let own = self.register(Registry::new());
            own.expect("an empty registry takes the pool's fixed metric names")
        });
        let group = self.run.connector.membership().group.clone();
        http::router(group, registration.registry.clone(), self.control())
    }

    /// The endpoints that act: `POST` to `/pause`, `/resume`, `/skip` and `/dead-letter`, with `topic`,
    /// `partition` and `offset` in a JSON body. `GET /diagnosis` is `/status` with the handlers' error text.
    ///
    /// Whoever reaches them can drop records, and read what errors quote of them. The pool never serves them:
    /// mount them behind your own authentication.
    pub fn admin_router(&self) -> Router {
        let group = self.run.connector.membership().group.clone();
        admin::router(group, self.control())
    }

    /// Where [`Builder::http`] listens, which tells the port if 0 was asked for.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.exposure.listener.as_ref()?.local_addr().ok()
    }

    pub(super) fn bind(mut self, address: &str) -> Result<Self, ConfigError> {
        let listener = TcpListener::bind(address.trim());
        let listener = listener.and_then(|it| it.set_nonblocking(true).map(|()| it));
        self.exposure.listener = Some(listener.map_err(|error| {
            let problem = format!("cannot listen on {address:?}: {error}");
            ConfigError::new(
                "http",
                problem,
                "give a free host:port, such as 0.0.0.0:9464",
            )
        })?);
        Ok(self)
    }

    /// Serves until the result is dropped. Requests that are under way then still get their answers.
    pub(super) fn serve(&self) -> Result<Option<oneshot::Sender<()>>, Error> {
        let Some(listener) = &self.exposure.listener else {
            return Ok(None);
        };
        let listener = listener
            .try_clone()
            .and_then(tokio::net::TcpListener::from_std)
            .map_err(|error| Error::Internal(format!("cannot serve HTTP: {error}")))?;
        let address = self
            .http_address()
            .map_or(String::new(), |it| it.to_string());
        let group = &*self.run.connector.membership().group;
        log::safely(
            || tracing::info!(target: "highmark", event = "serving", group, "serving status on http://{address}/"),
        );
        let (serving, ended) = oneshot::channel();
        let server = axum::serve(listener, self.router());
        let server = server.with_graceful_shutdown(async { _ = ended.await });
        tokio::spawn(server.into_future());
        Ok(Some(serving))
    }
}

impl Watched for Control {
    fn health(&self) -> Health {
        self.health()
    }

    fn view(&self) -> Option<View> {
        self.shared.inspect(LOCK_PATIENCE, |engine| View {
            health: engine.health(),
            status: engine.status(),
            diagnosis: engine.diagnosis(),
            history: engine.history(),
        })
    }
}

impl Steered for Control {
    fn set_paused(&self, scope: Scope, paused: bool) -> Result<(), ControlError> {
        if paused {
            self.pause(scope)
        } else {
            self.resume(scope)
        }
    }

    fn set_verdict(
        &self,
        at: TopicPartition,
        offset: i64,
        verdict: Verdict,
    ) -> Result<(), ControlError> {
        self.shared
            .with(|engine| engine.set_verdict(at, offset, verdict))
    }
}
