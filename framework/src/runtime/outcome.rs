//! Turns a call's input into a handler's request, and the handler's result into each record's fate.

use std::collections::HashMap;
use std::sync::Arc;

use crate::engine::job::{Fate, Input, Item, Outcome};
use crate::layers::request::{Records, Request};
use crate::vocabulary::batch::Marks;
use crate::vocabulary::failure::{FailureClass, PlainFailure};

/// What must be remembered of a batch while it runs.
pub(super) struct RunningBatch {
    len: usize,
    marks: Arc<Marks>,
    /// For each place, the place of the record that stands in for it. Empty if all stand for themselves.
    carriers: Vec<usize>,
}

#[inline]
pub(super) fn request(input: Input, newest_per_key: bool) -> (Request, Option<Box<RunningBatch>>) {
    let (mut items, runs) = match input {
        Input::One(item) => return (Request(Records::One(item), None), None),
        Input::Many { items, runs } => (items, runs),
    };
    let carriers = if newest_per_key {
        newest_of_each_key(&items)
    } else {
        Vec::new()
    };
    let batch = RunningBatch {
        len: items.len(),
        marks: Arc::new(Marks::new(runs)),
        carriers,
    };
    if newest_per_key {
        items.retain(|item| batch.carrier(item.place as usize) == item.place as usize);
    }
    (
        Request(Records::Many(items, batch.marks.clone()), None),
        Some(Box::new(batch)),
    )
}

fn newest_of_each_key(items: &[Item]) -> Vec<usize> {
    let keys = Vec::from_iter(
        items
            .iter()
            .map(|item| Some((item.record.partition(), item.record.key()?))),
    );
    let mut newest = HashMap::with_capacity(items.len());
    for (place, key) in keys.iter().enumerate().filter(|(_, key)| key.is_some()) {
        let best = newest.entry(key).or_insert(place);
        if items[place].record.offset() > items[*best].record.offset() {
            *best = place;
        }
    }
    keys.iter()
        .enumerate()
        .map(|(place, key)| newest.get(key).copied().unwrap_or(place))
        .collect()
}

impl RunningBatch {
    fn carrier(&self, place: usize) -> usize {
        self.carriers.get(place).copied().unwrap_or(place)
    }

    /// Whether the handler's success is this record's too.
    pub fn shares_success(&self, place: u32) -> bool {
        place as usize >= self.len
            || !(self.marks.is_stopped(place) || self.marks.has_failed(place))
    }

    pub fn outcome(&self, result: Result<(), PlainFailure>) -> Outcome {
        let failures = self.marks.take();
        if failures.is_empty() && result.is_ok() {
            return Outcome::Done;
        }
        let own = |place: usize| match (
            failures.binary_search_by_key(&(place as u32), |(place, _)| *place),
            &result,
        ) {
            _ if self.marks.is_stopped(place as u32) => Fate::NotDone,
            (Ok(at), _) => Fate::Failed(failures[at].1.clone()),
            (Err(_), Ok(())) => Fate::Done,
            (Err(_), Err(failure)) => Fate::Shared(failure.clone()),
        };
        let fate = |place: usize| match own(self.carrier(place)) {
            // The handler never saw this record, so it takes no verdict from another.
            Fate::Shared(failure)
                if self.carrier(place) != place && failure.class == FailureClass::Skip =>
            {
                Fate::NotDone
            }
            Fate::Failed(_) if self.carrier(place) != place => Fate::NotDone,
            fate => fate,
        };
        Outcome::Each((0..self.len).map(fate).collect())
    }
}
