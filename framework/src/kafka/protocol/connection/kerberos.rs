//! The GSSAPI mechanism (RFC 4752), with the ticket in the process's default credential cache.
//!
//! A GSSAPI call may wait for DNS or the KDC, so each one runs off the I/O thread.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use libgssapi::context::{ClientCtx, CtxFlags, SecurityContext};
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_HOSTBASED_SERVICE};
use tokio::sync::Mutex;

use super::run_blocking;
use super::sasl::{SaslExchange, create_sasl_error};
use super::settings::get_duration;
use crate::kafka::config::Config;
use crate::kafka::protocol::error::ProtocolError;
use crate::logging::warn;

/// The bit of "no security layer", which is the only one that Kafka uses.
const NO_SECURITY_LAYER: u8 = 1;

pub(super) struct Kerberos {
    service_name: String,
    ticket_refresher: Arc<Mutex<TicketRefresher>>,
}

/// Runs `sasl.kerberos.kinit.cmd`. librdkafka's clients run it too, but none of them may be open yet.
struct TicketRefresher {
    command: String,
    /// Zero turns the command off.
    min_interval: Duration,
    last_run_at: Option<Instant>,
}

impl Kerberos {
    pub fn new(config: &Config) -> Result<Self, ProtocolError> {
        // The command may name any property, and librdkafka has their defaults.
        let properties = config.connection().create_native_config();
        let properties = properties.map_err(|_| create_sasl_error("a property is invalid"))?;
        let get_property = |key: &str| properties.get(key).unwrap_or_default();
        let ticket_refresher = TicketRefresher {
            command: render_template(&get_property("sasl.kerberos.kinit.cmd"), get_property),
            min_interval: get_duration(config, "sasl.kerberos.min.time.before.relogin", 60_000),
            last_run_at: None,
        };
        Ok(Self {
            service_name: get_property("sasl.kerberos.service.name"),
            ticket_refresher: Arc::new(Mutex::new(ticket_refresher)),
        })
    }

    pub async fn authenticate(
        &self,
        exchange: &mut SaslExchange<'_>,
        host: &str,
    ) -> Result<(), ProtocolError> {
        // The lock is awaited here, so that a command that hangs occupies one thread at most.
        let mut ticket_refresher = self.ticket_refresher.clone().lock_owned().await;
        let service = format!("{}@{host}", self.service_name);
        let mut context = run_blocking(move || {
            ticket_refresher.refresh_if_due();
            let name = Name::new(service.as_bytes(), Some(GSS_NT_HOSTBASED_SERVICE));
            let name = name.map_err(convert_gssapi_error)?;
            let flags = CtxFlags::GSS_C_MUTUAL_FLAG
                | CtxFlags::GSS_C_SEQUENCE_FLAG
                | CtxFlags::GSS_C_INTEG_FLAG;
            Ok(ClientCtx::new(None, name, flags, Some(GSS_MECH_KRB5)))
        })
        .await?;
        let mut challenge: Option<Bytes> = None;
        loop {
            let is_last_step = context.is_complete();
            let message;
            (context, message) = run_blocking(move || {
                run_step(&mut context, challenge.as_deref()).map(|message| (context, message))
            })
            .await?;
            challenge = Some(exchange.send(message).await?);
            if is_last_step {
                return Ok(());
            }
        }
    }
}

/// Establishes the context, and then answers the broker's offer of security layers.
fn run_step(context: &mut ClientCtx, challenge: Option<&[u8]>) -> Result<Vec<u8>, ProtocolError> {
    if !context.is_complete() {
        let token = (context.step(challenge, None)).map_err(convert_gssapi_error)?;
        return Ok(token.map(|token| token.to_vec()).unwrap_or_default());
    }
    let offer = context.unwrap(challenge.unwrap_or_default());
    match *offer.map_err(convert_gssapi_error)? {
        [layers, _, _, _] if layers & NO_SECURITY_LAYER != 0 => {
            let choice = context.wrap(false, &[NO_SECURITY_LAYER, 0, 0, 0]);
            Ok(choice.map_err(convert_gssapi_error)?.to_vec())
        }
        _ => Err(create_sasl_error(
            "the broker requires a GSSAPI security layer",
        )),
    }
}

fn convert_gssapi_error(error: libgssapi::error::Error) -> ProtocolError {
    create_sasl_error(format_args!("Kerberos: {error}"))
}

impl TicketRefresher {
    /// A failure is only logged, since the cache may still hold a valid ticket.
    fn refresh_if_due(&mut self) {
        let is_recent = (self.last_run_at).is_some_and(|at| at.elapsed() < self.min_interval);
        if self.min_interval.is_zero() || is_recent {
            return;
        }
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &self.command]).stdin(Stdio::null());
        match shell.status() {
            Ok(status) if status.success() => {}
            Ok(status) => warn!("sasl.kerberos.kinit.cmd failed: {status}"),
            Err(error) => warn!("cannot run sasl.kerberos.kinit.cmd: {error}"),
        }
        self.last_run_at = Some(Instant::now());
    }
}

/// Replaces each `%{key}` with the value of that property.
fn render_template(template: &str, get_property: impl Fn(&str) -> String) -> String {
    let (mut rendered, mut rest) = (String::new(), template);
    while let Some((prefix, suffix)) = rest.split_once("%{")
        && let Some((key, suffix)) = suffix.split_once('}')
    {
        rendered += prefix;
        rendered += &get_property(key);
        rest = suffix;
    }
    rendered + rest
}
