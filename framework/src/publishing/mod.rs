//! Follow-up events.
//!
//! Publishing only adds an output to the running attempt. The pool sends the outputs once the handler
//! has succeeded and ends the attempt once they are acknowledged, so there is nothing to forget.

pub(crate) mod monitor;
pub(crate) mod outbox;
pub(crate) mod sending;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use self::outbox::{Output, SendState};
use crate::kafka::output::OutputTopic;
use crate::kafka::properties::Kafka;
use crate::settings::subscription::check_topic_name;
use crate::vocabulary::encode::Encode;
use crate::vocabulary::error::ConfigError;
use crate::vocabulary::failure::BoxError;
use crate::vocabulary::record::Record;

impl Kafka {
    /// A publisher of values to `topic`, with these connection and security settings.
    ///
    /// Publishers and dead letters share one producer, unless the settings change between them. It
    /// connects on first use. A pool that is built from this value or a clone of it checks `topic` when it
    /// starts, and starts no handler while `topic` is missing or denied.
    pub fn publisher<C>(&self, topic: &str, codec: C) -> Result<Publisher<C>, ConfigError> {
        check_topic_name("publisher", topic)?;
        let topic = self.register_output_topic(topic)?;
        Ok(Publisher { topic, codec })
    }
}

/// Publishes a handler's follow-up events to one topic. [`Kafka::publisher`] makes one.
///
/// Outputs are sent when the handler has succeeded, and their input finishes only when the broker has
/// acknowledged them. A send that fails is retried without running the handler again. An attempt that
/// fails publishes nothing.
///
/// ```
/// use highmark::{Failure, Kafka, Pool, Publisher, Record, Text};
///
/// #[highmark::handler(text)]
/// async fn shout(line: Record<String>, loud: &Publisher<Text>) -> Result<(), Failure> {
///     loud.publish(&line, &line.to_uppercase());
///     Ok(())
/// }
///
/// let kafka = Kafka::new("localhost:9092", "shouting");
/// let loud = kafka.publisher("lines.loud", Text)?;
/// let pool = Pool::builder(kafka).topic("lines", shout(loud)).build()?;
/// # Ok::<(), highmark::ConfigError>(())
/// ```
#[derive(Clone)]
pub struct Publisher<C> {
    topic: Arc<OutputTopic>,
    codec: C,
}

impl<C> Publisher<C> {
    /// Adds an output to the attempt at `input`, with the input's key and no headers.
    ///
    /// # Panics
    ///
    /// Outside the handler's own future, as in a task that it has spawned: nothing would wait for the output.
    #[track_caller]
    pub fn publish<I, T: ?Sized>(&self, input: &Record<I>, value: &T) -> Published
    where
        C: Encode<T>,
    {
        self.add(input, self.codec.encode(value).map(Some))
    }

    /// Like [`publish`](Self::publish), with a null value.
    #[track_caller]
    pub fn tombstone<I>(&self, input: &Record<I>) -> Published {
        self.add(input, Ok(None))
    }

    #[track_caller]
    fn add<I>(&self, input: &Record<I>, value: Result<Option<Vec<u8>>, BoxError>) -> Published {
        let index = outbox::add(Output {
            topic: self.topic.clone(),
            place: input.place,
            key: input.key().map(Vec::from),
            value,
            headers: Vec::new(),
            state: SendState::Unsent,
        });
        Published(index, PhantomData)
    }
}

impl<C> fmt::Debug for Publisher<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Publisher").field(&self.topic.name).finish()
    }
}

/// An output that has just been published, whose key and headers can still be set. It is sent whatever
/// becomes of this value, which cannot be kept across an `.await`.
#[derive(Debug)]
pub struct Published(usize, PhantomData<*const ()>);

impl Published {
    /// Replaces the input's key.
    pub fn key(self, key: impl Into<Vec<u8>>) -> Self {
        let key = Some(key.into());
        self.change(|output| output.key = key)
    }

    /// Gives the output a null key, so that it goes to any partition.
    pub fn no_key(self) -> Self {
        self.change(|output| output.key = None)
    }

    /// Adds a header.
    pub fn header(self, name: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Self {
        let header = (name.into(), value.into());
        self.change(|output| output.headers.push(header))
    }

    fn change(self, change: impl FnOnce(&mut Output)) -> Self {
        outbox::change(self.0, change);
        self
    }
}
