//! One downstream call: which items it sends, and which caller gets which result.

use std::any::Any;
use std::collections::HashMap;
use std::hash::Hash;
use std::panic::{AssertUnwindSafe, catch_unwind};

use futures::FutureExt;

use super::{CoalesceError, Reply};
use crate::vocabulary::failure::{BoxError, panic_text};

/// What merging needs of the item and result types, so that nothing else has to ask for it.
pub struct Merge<I, O> {
    distinct: fn(Vec<I>) -> Distinct<I>,
    clone: fn(&O) -> O,
}

/// The distinct items in order of first appearance, and each original's place among them.
type Distinct<I> = (Vec<I>, Vec<usize>);

impl<I: Eq + Hash, O: Clone> Merge<I, O> {
    pub fn equal() -> Self {
        Self {
            distinct,
            clone: O::clone,
        }
    }
}

fn distinct<I: Eq + Hash>(items: Vec<I>) -> Distinct<I> {
    let mut seen = HashMap::with_capacity(items.len());
    let places = Vec::from_iter(items.into_iter().map(|item| {
        let next = seen.len();
        *seen.entry(item).or_insert(next)
    }));
    let mut distinct = Vec::from_iter(seen);
    distinct.sort_unstable_by_key(|&(_, place)| place);
    (distinct.into_iter().map(|(item, _)| item).collect(), places)
}

/// How a downstream reply becomes one result for each caller.
pub struct Spread<O> {
    sent: usize,
    merged: Option<Merged<O>>,
}

struct Merged<O> {
    places: Vec<usize>,
    clone: fn(&O) -> O,
}

impl<O> Spread<O> {
    /// Gives the items to send for those of the callers.
    pub fn plan<I>(items: Vec<I>, merge: Option<&Merge<I, O>>) -> (Vec<I>, Self) {
        let (items, merged) = match merge {
            None => (items, None),
            Some(&Merge { distinct, clone }) => {
                let (items, places) = distinct(items);
                (items, Some(Merged { places, clone }))
            }
        };
        let sent = items.len();
        (items, Self { sent, merged })
    }

    pub fn apply(self, results: Vec<O>) -> Result<Vec<O>, CoalesceError> {
        if results.len() != self.sent {
            let (items, results) = (self.sent, results.len());
            return Err(CoalesceError::WrongLength { items, results });
        }
        Ok(match self.merged {
            None => results,
            Some(Merged { places, clone }) => {
                places.into_iter().map(|at| clone(&results[at])).collect()
            }
        })
    }
}

/// Those who wait for one downstream call, in the order of their items.
pub struct Callers<O>(pub Vec<Reply<O>>);

impl<O> Callers<O> {
    /// Runs `work` for the callers. Gives `None` if they all leave first.
    pub async fn attend<T>(
        &mut self,
        work: impl Future<Output = Result<T, CoalesceError>>,
    ) -> Option<Result<T, CoalesceError>> {
        let gone = async {
            for reply in &mut self.0 {
                reply.closed().await;
            }
        };
        tokio::select! {
            biased;
            result = AssertUnwindSafe(work).catch_unwind() => {
                Some(result.unwrap_or_else(|payload| Err(panicked(payload))))
            }
            () = gone => None,
        }
    }

    pub fn answer(self, results: Result<Vec<O>, CoalesceError>) {
        // Sending fails only to a caller that has left.
        match results {
            Ok(results) => (self.0.into_iter().zip(results))
                .for_each(|(reply, result)| drop(reply.send(Ok(result)))),
            Err(error) => {
                (self.0.into_iter()).for_each(|reply| drop(reply.send(Err(error.clone()))))
            }
        }
    }
}

/// Runs code of the user's, which must not take the worker down with it.
pub fn guarded<T>(work: impl FnOnce() -> T) -> Result<T, CoalesceError> {
    catch_unwind(AssertUnwindSafe(work)).map_err(panicked)
}

pub fn failed(error: impl Into<BoxError>) -> CoalesceError {
    CoalesceError::Failed(error.into().into())
}

fn panicked(payload: Box<dyn Any + Send>) -> CoalesceError {
    CoalesceError::Panicked(panic_text(&*payload).into())
}
