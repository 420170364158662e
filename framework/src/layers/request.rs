//! Decodes the records of a call, and lets single and batch handlers be treated alike.

use std::sync::Arc;

use super::gate::Gate;
use super::pool::CallService;
use crate::engine::job::Item;
use crate::handlers::{BatchHandler, Handler};
use crate::settings::topic::TopicOptions;
use crate::vocabulary::batch::{Batch, Marks};
use crate::vocabulary::codec::Codec;
use crate::vocabulary::display::debug_as_name;
use crate::vocabulary::failure::{BoxError, Failure};
use crate::vocabulary::record::Record;

/// The records of one call, not yet decoded, and the pool's layers that the call must pass through.
pub struct Request(
    pub(crate) Records,
    pub(crate) Option<Arc<Gate<CallService>>>,
);

debug_as_name!(Request);

pub(crate) enum Records {
    One(Item),
    Many(Vec<Item>, Arc<Marks>),
}

impl Request {
    pub(crate) fn first(&self) -> Option<&Item> {
        match &self.0 {
            Records::One(item) => Some(item),
            Records::Many(items, _) => items.first(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        match &self.0 {
            Records::One(_) => 1,
            Records::Many(items, _) => items.len(),
        }
    }
}

/// What a handler takes, or the result of a call that has nothing left to hand to it.
pub type Decoded<In> = Result<In, Result<(), Failure>>;

/// What a handler takes: a [`Record`] or a [`Batch`].
pub trait Input: Sized + Send + 'static {
    type Value;
    const IS_BATCH: bool;

    fn decode(codec: &impl Codec<Self::Value>, request: Request) -> Decoded<Self>;
}

#[derive(Debug, thiserror::Error)]
#[error("the value cannot be decoded")]
struct Undecodable(#[source] BoxError);

#[inline(always)]
fn decode<T>(
    codec: &impl Codec<T>,
    Item {
        record: raw,
        attempt,
        place,
    }: Item,
) -> Result<Record<T>, Failure> {
    match raw
        .value()
        .map_or_else(|| codec.tombstone(), |bytes| codec.decode(bytes))
    {
        Ok(value) => Ok(Record {
            value,
            raw,
            attempt,
            place,
        }),
        Err(error) => Err(Failure::dead_letter(Undecodable(error))),
    }
}

impl<T: Send + 'static> Input for Record<T> {
    type Value = T;
    const IS_BATCH: bool = false;

    #[inline]
    fn decode(codec: &impl Codec<T>, request: Request) -> Decoded<Self> {
        let Records::One(item) = request.0 else {
            unreachable!("a batch for a handler of single records")
        };
        decode(codec, item).map_err(Err)
    }
}

impl<T: Send + 'static> Input for Batch<T> {
    type Value = T;
    const IS_BATCH: bool = true;

    fn decode(codec: &impl Codec<T>, request: Request) -> Decoded<Self> {
        let Records::Many(items, marks) = request.0 else {
            unreachable!("a single record for a batch handler")
        };
        let mut records = Vec::with_capacity(items.len());
        for item in items {
            let place = item.place;
            if marks.is_stopped(place) {
                continue;
            }
            match decode(codec, item) {
                Ok(record) => records.push(record),
                Err(failure) => marks.fail(place, failure.into()),
            }
        }
        if records.is_empty() {
            Err(Ok(()))
        } else {
            Ok(Batch { records, marks })
        }
    }
}

/// A [`Handler`] or a [`BatchHandler`].
pub trait Serve<In>: Send + Sync + 'static {
    fn decode(&self, request: Request) -> Decoded<In>;
    fn serve(&self, input: In) -> impl Future<Output = Result<(), Failure>> + Send;
    fn describe(&self) -> (String, TopicOptions);
}

macro_rules! serve {
    ($handler:ident, $input:ident) => {
        impl<H: $handler> Serve<$input<H::Value>> for H {
            #[inline]
            fn decode(&self, request: Request) -> Decoded<$input<H::Value>> {
                Input::decode(&self.codec(), request)
            }

            #[inline]
            fn serve(
                &self,
                input: $input<H::Value>,
            ) -> impl Future<Output = Result<(), Failure>> + Send {
                self.handle(input)
            }

            fn describe(&self) -> (String, TopicOptions) {
                (self.name().to_owned(), self.options())
            }
        }
    };
}

serve!(Handler, Record);
serve!(BatchHandler, Batch);
