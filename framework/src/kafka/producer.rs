//! The pool's one producer, whose writes are acknowledged by all in-sync replicas.
//!
//! It knows nothing of what it writes. It connects on first use, and again after a fatal error or a
//! timeout. Whatever blocks runs on a thread of its own, which ends soon after the producer is dropped.

mod key_locks;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use self::key_locks::KeyLocks;
use super::config::Config;
use super::denial;
use super::ffi::{self, Fault, Notice, Outbound};
use super::log::Log;
use super::tokens::Tokens;
use crate::logging::error;

/// The most bytes that wait for the broker, per topic. A larger record goes alone. It holds a small
/// output for each record of the default window.
const QUEUE_BYTES: u32 = 32 << 20;
/// What a queued record costs beyond its own bytes.
const OVERHEAD: usize = 512;
const METADATA_TIMEOUT: Duration = Duration::from_secs(10);
/// The age from which a client is replaced when a record times out. librdkafka never finds the leaders
/// of a recreated topic whose epochs are below the old one's. Replacing it fails all that it has queued.
const RENEWAL: Duration = Duration::from_secs(120);
/// How soon the thread notices that the producer is gone.
const POLL: Duration = Duration::from_millis(100);
/// The time between attempts to add a record to a queue that is at a `queue.buffering.max.*` limit.
const QUEUE_FULL_RETRY_INTERVAL: Duration = Duration::from_millis(2);

/// A record to write. It gets the present time as its timestamp.
#[derive(Clone)]
pub(crate) struct Outgoing<'a> {
    pub topic: &'a str,
    /// `None` leaves the choice to the key.
    pub partition: Option<i32>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Vec<OutgoingHeader<'a>>,
}

/// A name, and a value unless it is null.
type OutgoingHeader<'a> = (&'a [u8], Option<Cow<'a, [u8]>>);

impl Outgoing<'_> {
    /// The bytes of its key, value and headers.
    pub fn size(&self) -> usize {
        let headers = self.headers.iter();
        let headers = headers.flat_map(|(name, value)| [Some(*name), value.as_deref()]);
        let parts = headers.chain([self.key, self.value]);
        parts.flatten().map(<[u8]>::len).sum()
    }

    /// The room that it takes in its topic's queue.
    pub fn cost(&self) -> u32 {
        (self.size() + OVERHEAD).min(QUEUE_BYTES as usize) as u32
    }
}

/// The broker's answer to a record that is queued.
pub(crate) struct Ack(pub oneshot::Receiver<Result<(), SendError>>);

impl Ack {
    pub async fn wait(self) -> Result<(), SendError> {
        self.0.await.map_err(|_| stopped())?
    }
}

/// The producer of all who have the same settings. Weak, so that it ends with its last user.
#[derive(Clone, Default)]
pub(super) struct SharedProducer(Arc<parking_lot::Mutex<Weak<Producer>>>);

impl SharedProducer {
    pub fn get(&self, config: &Config) -> Arc<Producer> {
        let mut shared = self.0.lock();
        let producer = shared.upgrade();
        let producer = producer.unwrap_or_else(|| Producer::new(config).into());
        *shared = Arc::downgrade(&producer);
        producer
    }
}

/// Why a record is not known to be stored. The text continues "cannot write to the topic: ".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SendError {
    #[error(
        "the record is larger than the topic's max.message.bytes (or the client's message.max.bytes or queue.buffering.max.kbytes, if set)"
    )]
    TooLarge,
    /// The broker's validation rejected this record, or another one in its batch.
    #[error("the broker rejected the record as invalid: {0}")]
    Invalid(RDKafkaErrorCode),
    #[error("it does not exist; create it")]
    NoSuchTopic,
    #[error("it has no such partition")]
    NoSuchPartition,
    #[error("access is denied; allow this client to describe and write the topic")]
    Denied,
    #[error(
        "the cluster does not support idempotent writes, or denies them to this client; set enable.idempotence=false, or allow them ({0})"
    )]
    IdempotenceUnavailable(String),
    #[error("{0}")]
    Other(String),
}

impl SendError {
    /// Whether the content of the record, or of another in its batch, is the cause. An invalid timestamp
    /// is not: each send takes it from the clock, so the cause is clock skew.
    pub fn is_record_rejection(&self) -> bool {
        match self {
            Self::TooLarge => true,
            Self::Invalid(code) => *code != RDKafkaErrorCode::InvalidTimestamp,
            _ => false,
        }
    }
}

impl From<Fault> for SendError {
    fn from(fault: Fault) -> Self {
        use RDKafkaErrorCode::*;
        match fault.code {
            MessageSizeTooLarge | MessageBatchTooLarge => Self::TooLarge,
            InvalidRecord | InvalidTimestamp | InvalidDifferentRecord => Self::Invalid(fault.code),
            UnknownTopic | UnknownTopicOrPartition => Self::NoSuchTopic,
            UnknownPartition => Self::NoSuchPartition,
            TopicAuthorizationFailed => Self::Denied,
            _ => Self::Other(fault.text),
        }
    }
}

type Handle = Arc<Outbound<Waiter>>;
type Current = parking_lot::RwLock<Option<Handle>>;

pub(super) struct Producer {
    config: ClientConfig,
    tokens: Tokens,
    renewal: Duration,
    /// Shared by successive clients, so that replacing one does not reset the rate limit.
    log: Arc<Log>,
    /// Present if the client can reorder the records that it has in flight.
    key_locks: Option<KeyLocks>,
    /// The user's limit for the values in librdkafka's queue, in bytes.
    queue_limit: Option<usize>,
    /// Held while a record waits for librdkafka's queue. It is fair, which keeps the callers in order.
    enqueuing: tokio::sync::Mutex<()>,
    handle: Arc<Current>,
    /// Held while the handle is checked or made. It is fair, which keeps the callers in order.
    connecting: tokio::sync::Mutex<()>,
    /// The room in each topic's queue, so that a topic that is stuck holds up no other.
    room: parking_lot::Mutex<HashMap<String, Arc<Semaphore>>>,
}

impl Producer {
    pub fn new(config: &Config) -> Self {
        let client_config = config.build_producer_config();
        Self {
            log: Log::new("producer", &client_config).into(),
            key_locks: (!config.producer_preserves_order()).then(KeyLocks::default),
            queue_limit: config.get_producer_queue_limit(),
            enqueuing: Default::default(),
            config: client_config,
            tokens: config.tokens.clone(),
            renewal: RENEWAL,
            handle: Default::default(),
            connecting: Default::default(),
            room: Default::default(),
        }
    }

    /// Waits for room in the queue, and then for the broker. If it is dropped, the record may still be
    /// stored.
    ///
    /// Records of a key are stored in the order of the calls, except that later ones can overtake
    /// a record that was first refused as part of a batch that was too large or invalid.
    pub async fn send(&self, record: Outgoing<'_>) -> Result<(), SendError> {
        let _key_guard = match (&self.key_locks, record.key) {
            (Some(locks), Some(key)) => Some(locks.lock_key(record.topic, key).await),
            _ => None,
        };
        match self.enqueue(&record, record.cost()).await?.wait().await {
            // The broker refuses a batch as a whole. Taking all the room makes a batch of one.
            Err(SendError::TooLarge | SendError::Invalid(_)) => {
                self.enqueue(&record, QUEUE_BYTES).await?.wait().await
            }
            result => result,
        }
    }

    /// Says whether `topic` exists and may be seen.
    pub async fn check(&self, topic: &str) -> Result<(), SendError> {
        let topic = topic.to_owned();
        self.run_request(move |client| client.check_topic(&topic, METADATA_TIMEOUT))
            .await
    }

    /// Runs a blocking `request` with this producer's client, on a thread of its own.
    pub async fn run_request<T: Send + 'static>(
        &self,
        request: impl FnOnce(&Arc<ffi::Handle>) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, SendError> {
        let handle = self.handle().await?;
        let response = on_thread(move |answer| {
            let _ = answer.send(request(handle.handle()));
        });
        Ok(response.await??)
    }

    /// Waits for `cost` of room, and queues a record.
    pub async fn enqueue(&self, record: &Outgoing<'_>, cost: u32) -> Result<Ack, SendError> {
        // librdkafka would report a full queue for ever.
        let value_size = record.value.map_or(0, <[u8]>::len);
        if self.queue_limit.is_some_and(|limit| value_size > limit) {
            return Err(SendError::TooLarge);
        }
        let room = self.room(record.topic).acquire_many_owned(cost).await;
        let mut room = room.map_err(|_| stopped())?;
        let _guard = self.enqueuing.lock().await;
        loop {
            let handle = self.handle().await?;
            match produce(&handle, record, room) {
                Ok(ack) => return Ok(ack),
                Err((fault, permit)) if fault.code == RDKafkaErrorCode::QueueFull => room = permit,
                Err((fault, _)) => return Err(convert_send_fault(&handle, fault)),
            }
            tokio::time::sleep(QUEUE_FULL_RETRY_INTERVAL).await;
        }
    }

    /// Queues a record in its topic's `room`, unless it would have to wait or anything is amiss.
    #[inline]
    pub fn try_enqueue(&self, record: &Outgoing<'_>, room: &Arc<Semaphore>) -> Option<Ack> {
        let room = room.clone().try_acquire_many_owned(record.cost()).ok()?;
        produce(self.handle.read().as_ref()?, record, room).ok()
    }

    pub fn room(&self, topic: &str) -> Arc<Semaphore> {
        let mut room = self.room.lock();
        let room = room.entry(topic.to_owned());
        room.or_insert_with(|| Semaphore::new(QUEUE_BYTES as usize).into())
            .clone()
    }

    async fn handle(&self) -> Result<Handle, SendError> {
        let _turn = self.connecting.lock().await;
        let current = self.handle.read().clone();
        match current {
            Some(handle) if handle.handle().fatal_error().is_none() => Ok(handle),
            _ => {
                let (config, tokens) = (self.config.clone(), self.tokens.clone());
                let (current, due) = (Arc::downgrade(&self.handle), Instant::now() + self.renewal);
                let retire = move |handle: &Handle| {
                    if let Some(current) = current.upgrade().filter(|_| Instant::now() >= due) {
                        current.write().take_if(|it| Arc::ptr_eq(it, handle));
                    }
                };
                let log = self.log.clone();
                let handle =
                    on_thread(move |it| serve(&config, &tokens, &log, retire, it)).await??;
                Ok(self.handle.write().insert(handle).clone())
            }
        }
    }
}

fn produce(
    handle: &Handle,
    record: &Outgoing<'_>,
    room: OwnedSemaphorePermit,
) -> Result<Ack, (Fault, OwnedSemaphorePermit)> {
    let (answer, ack) = oneshot::channel();
    match handle.send(record, Waiter { answer, room }) {
        Ok(()) => Ok(Ack(ack)),
        Err((fault, waiter)) => Err((fault, waiter.room)),
    }
}

/// After a fatal error a record's own `fault` says only that it was purged or refused.
fn convert_send_fault(handle: &Handle, fault: Fault) -> SendError {
    get_idempotence_error(handle).unwrap_or_else(|| fault.into())
}

/// The error of a client that could not get a producer id from the cluster.
fn get_idempotence_error(handle: &Handle) -> Option<SendError> {
    use RDKafkaErrorCode::{ClusterAuthorizationFailed, UnsupportedFeature};
    let fault = handle.handle().fatal_error()?;
    matches!(fault.code, UnsupportedFeature | ClusterAuthorizationFailed)
        .then_some(SendError::IdempotenceUnavailable(fault.text))
}

/// Creates a handle and polls it for as long as anyone else has it. The last drop blocks, so it is here.
fn serve(
    config: &ClientConfig,
    tokens: &Tokens,
    log: &Log,
    on_timeout: impl Fn(&Handle),
    answer: oneshot::Sender<Result<Handle, Fault>>,
) {
    let opened = Outbound::open(config, tokens).map(|(it, reports)| (Arc::new(it), reports));
    let _ = answer.send(opened.as_ref().map(|it| it.0.clone()).map_err(Fault::clone));
    let Ok((handle, reports)) = opened else {
        return;
    };
    // Why the broker has turned this client away since the last delivery, if it has.
    let mut denied = None;
    while Arc::strong_count(&handle) > 1 {
        let notice = reports.next(POLL, |waiter, result| {
            match result.as_ref().map_err(|fault| fault.code) {
                Ok(()) => denied = None,
                Err(RDKafkaErrorCode::MessageTimedOut) => on_timeout(&handle),
                Err(_) => {}
            }
            let result = result.map_err(|fault| convert_send_fault(&handle, fault));
            let result = result.map_err(|error| match (error, &denied) {
                (SendError::Other(what), Some(why)) => SendError::Other(format!("{what}: {why}")),
                (error, _) => error,
            });
            let _ = waiter.answer.send(result);
        });
        if let Some(Notice::Fault(fault)) = &notice {
            denied = denial::of(fault.code, &fault.text).or(denied);
            if let Some(error) = get_idempotence_error(&handle)
                && log.is_due("idempotence")
            {
                error!(client = "producer", "cannot write any record: {error}");
            }
        }
        notice.inspect(|notice| log.notice(notice));
    }
}

/// Not tokio's blocking pool, which would keep the runtime from shutting down.
async fn on_thread<T: Send + 'static>(
    work: impl FnOnce(oneshot::Sender<T>) + Send + 'static,
) -> Result<T, SendError> {
    let (answer, result) = oneshot::channel();
    std::thread::Builder::new()
        .name("highmark-send".into())
        .spawn(move || work(answer))
        .map_err(|error| SendError::Other(format!("cannot start a thread: {error}")))?;
    result.await.map_err(|_| stopped())
}

fn stopped() -> SendError {
    SendError::Other("the producer has stopped".into())
}

/// Travels with a record, so that its room is given back when it has really left the queue.
struct Waiter {
    answer: oneshot::Sender<Result<(), SendError>>,
    room: OwnedSemaphorePermit,
}
