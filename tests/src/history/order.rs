//! Checks order.
//!
//! A *chain* is a sequence of records that must run one after another: a partition, or a key within
//! one. A replay may rewind a chain, and must then go on in order. Work on a lost partition is no part
//! of that order, but must still not overlap other work of its own member.

use std::collections::{BTreeSet, HashMap};

use super::{Call, Deed, Entry, Findings, History, Order, Promises};
use crate::{Place, Sent};

pub(super) fn check(
    history: &History,
    promises: &Promises,
    rightful: &[bool],
    findings: &mut Findings,
) {
    let order = promises.order;
    let mut sent: Vec<_> = history.sent.iter().collect();
    sent.sort();

    let mut chains: Vec<Chain> = Vec::new();
    let mut chain_ids = HashMap::new();
    let mut seats = HashMap::new();
    for Sent { place, key } in sent {
        let key = key.as_ref().filter(|_| order == Order::Key);
        let alone = (order == Order::Key && key.is_none()).then_some(place.offset);
        let id = *chain_ids
            .entry((&place.topic, place.partition, key, alone))
            .or_insert(chains.len());
        if id == chains.len() {
            chains.push(Chain {
                truncated: history.truncated.contains(&place.home()),
                ..Chain::default()
            });
        }
        seats.insert(place, (id, chains[id].optional.len()));
        chains[id].optional.push(history.removed.contains(place));
        chains[id]
            .rejected
            .push(history.rejected_in_batch.contains(place));
    }

    for (Entry { member, deed, .. }, &rightful) in history.entries.iter().zip(rightful) {
        let (place, call, kind) = match deed {
            Deed::Start(place, call) => (place, *call, Kind::Start),
            Deed::Finish(place, call) => (place, *call, Kind::Finish),
            Deed::Fail(place, call) => (place, *call, Kind::Fail),
            Deed::DeadLetter(place) => (place, None, Kind::Letter),
            _ => continue,
        };
        if let Some(&(chain, turn)) = seats.get(place) {
            let member = *member;
            chains[chain].steps.push(Step {
                place,
                turn,
                member,
                call,
                kind,
                rightful,
            });
        }
    }

    for chain in &mut chains {
        match order {
            Order::Partition | Order::Key => {
                if !promises.superseding {
                    chain.check_turns(&mut findings.out_of_order);
                }
                chain.check_overlaps(&mut findings.overlapping);
            }
            Order::Arrival { concurrency } => {
                chain.check_arrival(concurrency, &mut findings.out_of_order)
            }
            Order::Any => {}
        }
    }
}

#[derive(Default)]
struct Chain<'a> {
    /// For each record, in order, whether it may be left out.
    optional: Vec<bool>,
    /// For each record, whether a batch may go on without it.
    rejected: Vec<bool>,
    truncated: bool,
    steps: Vec<Step<'a>>,
}

struct Step<'a> {
    place: &'a Place,
    /// The record's index in the chain.
    turn: usize,
    member: usize,
    call: Call,
    kind: Kind,
    rightful: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Start,
    Finish,
    Fail,
    Letter,
}

impl Chain<'_> {
    /// Whether `turn` may come when `due` is next.
    fn follows(&self, due: usize, turn: usize) -> bool {
        due <= turn && self.optional[due..turn].iter().all(|&optional| optional)
    }

    /// Whether a batch may hold `turn` when `due` is next.
    fn follows_in_batch(&self, due: usize, turn: usize) -> bool {
        due <= turn && (due..turn).all(|it| self.optional[it] || self.rejected[it])
    }

    fn check_turns(&mut self, early: &mut Vec<Place>) {
        let mut due = 0;
        let mut last: Option<&Step> = None;
        // A batch goes on behind a record whose dead letter is stored only after the call.
        let mut finished_in_batch = BTreeSet::new();
        for step in self.steps.iter().filter(|step| step.rightful) {
            match step.kind {
                Kind::Start => {
                    let batched = last.filter(|it| it.call.is_some() && it.call == step.call);
                    let in_turn = match batched {
                        Some(last) => self.follows_in_batch(last.turn + 1, step.turn),
                        None => step.turn < due || self.follows_in_batch(due, step.turn),
                    };
                    if !in_turn {
                        early.push(step.place.clone());
                    }
                    if batched.is_none() {
                        due = step.turn;
                        finished_in_batch.clear();
                    }
                    last = Some(step);
                }
                Kind::Finish | Kind::Letter => {
                    if self.follows(due, step.turn) {
                        due = step.turn + 1;
                    } else if step.call.is_some() && step.turn > due {
                        finished_in_batch.insert(step.turn);
                    }
                    while let Some(&turn) = finished_in_batch.range(due..).next()
                        && self.follows(due, turn)
                    {
                        due = turn + 1;
                    }
                    self.optional[step.turn] |= self.truncated;
                }
                Kind::Fail => {}
            }
        }
    }

    fn check_overlaps(&self, overlapping: &mut Vec<Place>) {
        // Backwards, because only an attempt whose end is recorded is known to have been running.
        let mut running: Vec<&Step> = Vec::new();
        for step in self.steps.iter().rev() {
            match step.kind {
                Kind::Finish | Kind::Fail => running.push(step),
                Kind::Letter => {}
                Kind::Start => {
                    let id = |step: &Step| (step.member, step.call, step.turn);
                    if let Some(own) = running.iter().position(|end| id(end) == id(step)) {
                        running.swap_remove(own);
                    }
                    let beside = |end: &&Step| {
                        end.member == step.member && (step.call.is_none() || end.call != step.call)
                    };
                    if running.iter().any(beside) {
                        overlapping.push(step.place.clone());
                    }
                }
            }
        }
    }

    fn check_arrival(&self, concurrency: usize, early: &mut Vec<Place>) {
        let starts = self.steps.iter().filter(|step| step.kind == Kind::Start);
        let turns = starts.clone().map(|step| step.turn);
        let mut waiting: BTreeSet<_> = turns.filter(|&turn| !self.optional[turn]).collect();
        for step in starts {
            if waiting.remove(&step.turn)
                && waiting.range(..step.turn).take(concurrency).count() == concurrency
            {
                early.push(step.place.clone());
            }
        }
    }
}
