//! Gathers a topic's ready records into a batch. Each brings the records behind it in its key, as a run.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;

use super::entry::Phase;
use super::gather::Gather;
use super::moment::Moment;
use super::observe::meters::Closed;
use super::tracker::Id;
use super::{Engine, Slot, Timer, TopicId};
use crate::settings::batching::{Batching, PerKey};

/// The part of the poll budget that a batch is sized to take at most.
const BUDGET_SHARE: f64 = 0.75;

/// A batch that has not been started. All its records are `Gathered`, and of runnable assignments.
pub(super) struct Forming {
    gather: Gather<Moment>,
    /// The first and the last record of each run.
    runs: Vec<(Id, Id)>,
    /// Whether it holds a record that has already waited for a retry.
    overdue: bool,
    /// Each run's place by its first record, and the runs' assignments. Only a batch that waits has them.
    places: HashMap<Id, usize>,
    slots: BTreeSet<Slot>,
    /// The places of the runs whose keys have got more records.
    grown: Vec<usize>,
}

impl Forming {
    pub fn records(&self) -> usize {
        self.gather.count()
    }

    /// Notes that a record has joined the queue of `first`, and so may extend its run.
    pub fn note_growth(&mut self, first: Id) {
        let place = self.places.get(&first);
        self.grown
            .extend(place.filter(|&place| self.grown.last() != Some(place)));
    }

    fn why_closed(&self, flush: bool) -> Closed {
        match self.gather.is_full() {
            true if self.gather.has_reached_size() => Closed::Size,
            true => Closed::Bytes,
            false if flush => Closed::Drain,
            false if self.overdue => Closed::Retry,
            false => Closed::Wait,
        }
    }
}

impl Engine {
    /// Adds what is ready to the topic's batch, and gives its records if it has closed.
    pub(super) fn close_batch(
        &mut self,
        topic: TopicId,
        batching: Batching,
        newest: bool,
        flush: bool,
    ) -> Option<Vec<Id>> {
        let now = self.out.now;
        let mut forming = self.topics[topic]
            .forming
            .take()
            .unwrap_or_else(|| Forming {
                gather: Gather::open(batching.size, batching.max_bytes, batching.wait, now),
                runs: Vec::with_capacity(batching.size.min(self.intake.window.records)),
                overdue: false,
                places: HashMap::default(),
                slots: BTreeSet::new(),
                grown: Vec::new(),
            });
        forming
            .gather
            .shrink(self.size_within_budget(topic, batching.size).max(1));
        let mut grown = std::mem::take(&mut forming.grown);
        if flush || forming.gather.is_closed(now) {
            // A key's rate limit may by now let any run go on.
            grown = Vec::from_iter(0..forming.runs.len());
        }
        for run in grown {
            self.extend_run(topic, batching, &mut forming, run);
        }
        while (!forming.gather.is_full() || forming.runs.is_empty())
            && let Some(id) = self.pop_ready(topic, newest)
        {
            if !self.gather(&mut forming, id) {
                self.make_ready(id);
                break;
            }
            let run = forming.runs.len();
            forming.runs.push((id, id));
            self.extend_run(topic, batching, &mut forming, run);
        }
        if forming.runs.is_empty() {
            return None;
        }
        let is_due = flush || forming.overdue || forming.gather.is_closed(now);
        if !is_due {
            self.index_new_runs(&mut forming);
        }
        if is_due || self.cannot_grow(topic, &forming) {
            self.timers
                .remove(&(forming.gather.deadline(), Timer::Batch(topic)));
            let tally = &mut self.topics[topic].tally;
            tally.count_batch(forming.records(), forming.why_closed(flush));
            let mut ids = Vec::with_capacity(forming.records());
            for &run in &forming.runs {
                ids.extend(self.records_of(run));
            }
            return Some(ids);
        }
        self.set_timer(forming.gather.deadline(), Timer::Batch(topic));
        self.topics[topic].forming = Some(forming);
        None
    }

    /// Whether its next records are kept out by a full window, in which no call of the topic will make room.
    fn cannot_grow(&self, topic: TopicId, forming: &Forming) -> bool {
        let has_more = |&slot: &Slot| self.assignments[slot].fetch.has_records();
        self.topics[topic].running == 0
            && !self.intake.window.is_below(self.common_window())
            && forming.slots.iter().any(has_more)
    }

    fn index_new_runs(&self, forming: &mut Forming) {
        for place in forming.places.len()..forming.runs.len() {
            let (first, _) = forming.runs[place];
            forming.places.insert(first, place);
            forming.slots.insert(self.entries[first].slot as usize);
        }
    }

    #[inline]
    fn extend_run(
        &mut self,
        topic: TopicId,
        batching: Batching,
        forming: &mut Forming,
        run: usize,
    ) {
        while batching.per_key != PerKey::Oldest
            && let Some(next) = self.entries[forming.runs[run].1].successor
            && !forming.gather.is_full()
            && self.entries[next].verdict().is_none()
            && self.topics[topic]
                .key_limit
                .try_now(self.entries[next].limit_key, self.out.now)
            && self.gather(forming, next)
        {
            forming.runs[run].1 = next;
        }
    }

    #[inline(always)]
    fn gather(&mut self, forming: &mut Forming, id: Id) -> bool {
        let entry = &mut self.entries[id];
        if let Some(state) = &entry.failure {
            forming
                .gather
                .shrink(state.batch_size.unwrap_or(usize::MAX));
            forming.overdue = true;
        }
        let fields = self
            .chunks
            .chunk(entry.bytes)
            .fields(entry.bytes.index as usize);
        let fits = forming
            .gather
            .admit(fields.key.map_or(0, <[u8]>::len) + fields.value.map_or(0, <[u8]>::len));
        if fits {
            entry.phase = Phase::Gathered;
        }
        fits
    }

    fn records_of(&self, (first, last): (Id, Id)) -> impl Iterator<Item = Id> {
        std::iter::successors(Some(first), move |&id| {
            (id != last).then(|| self.entries[id].successor)?
        })
    }

    /// How many records fit the poll budget, at the time per record that batches have lately taken.
    fn size_within_budget(&self, topic: TopicId, size: usize) -> usize {
        match self.topics[topic].time_per_record {
            Duration::ZERO => size,
            each => {
                (self.config.membership.poll_interval.div_duration_f64(each) * BUDGET_SHARE)
                    as usize
            }
        }
    }

    /// A slower batch counts at once, and a quicker one by half.
    pub(super) fn measure_batch(&mut self, topic: TopicId, records: usize, took: Duration) {
        let (each, known) = (
            took.div_f64(records as f64),
            &mut self.topics[topic].time_per_record,
        );
        *known = each.max((*known + each) / 2);
    }

    /// Starts the batches that hold records of `slots` before their time, as far as the limits allow.
    pub(super) fn flush_batches(&mut self, slots: &[Slot]) {
        for &slot in slots {
            let topic = self.assignments[slot].topic;
            let holds_some = |forming: &Forming| forming.slots.contains(&slot);
            if self.topics[topic].forming.as_ref().is_some_and(holds_some)
                && self.spare_calls() > 0
                && self.may_start()
            {
                let job = self.start(topic, true);
                self.outbox.extend(job);
            }
        }
    }

    /// Puts the records of a forming batch back where they came from.
    pub(super) fn dissolve_batch(&mut self, topic: TopicId) {
        let Some(forming) = self.topics[topic].forming.take() else {
            return;
        };
        self.timers
            .remove(&(forming.gather.deadline(), Timer::Batch(topic)));
        for run in forming.runs {
            for id in Vec::from_iter(self.records_of(run)) {
                self.entries[id].phase = Phase::Queued;
            }
            self.make_ready(run.0);
        }
    }
}
