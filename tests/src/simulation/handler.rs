//! Handlers that misbehave as the plan says until the calm, and write down what they do.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use highmark::{
    Batch, BatchHandler, Codec, Failure, FailureClass, Handler, Hooks, Rebalance, Record, Text,
    async_trait,
};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::plan::Behaviour;
use super::recorder::{Recorder, place_of};
use crate::Place;
use crate::history::Deed;

/// The value of a record that succeeds sooner or later.
pub(super) const SOUND: &[u8] = b"sound";
/// The values of records that never do: one fails, one is refused, one cannot be decoded.
pub(super) const POISONS: [&[u8]; 3] = [b"failing", b"refused", b"\xff"];

/// What the handlers of all members share.
pub(super) struct Script {
    pub rng: Rng,
    pub behaviour: Behaviour,
    pub calm: bool,
    /// Whether the records that always failed with a retryable error now succeed.
    pub is_repaired: bool,
    pub calls: usize,
}

/// One member's handler.
#[derive(Clone)]
pub(super) struct Actor {
    pub member: usize,
    pub script: Arc<Mutex<Script>>,
    pub recorder: Recorder,
}

/// A call under way. However it ends, dropping it writes an end for each record.
struct Call<'a> {
    actor: &'a Actor,
    id: usize,
    /// Each with whether it is finished.
    records: Vec<(Place, bool)>,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        for (place, finished) in self.records.drain(..) {
            let end = if finished { Deed::Finish } else { Deed::Fail };
            self.actor
                .recorder
                .write(self.actor.member, end(place, Some(self.id)));
        }
    }
}

impl Script {
    fn strikes(&mut self, per_thousand: u32) -> bool {
        !self.calm && self.rng.u32(..1_000) < per_thousand
    }

    fn judge(&mut self, record: &Record<String>) -> Result<(), Failure> {
        match record.as_str() {
            "failing" if !self.is_repaired => Err(Failure::retry("poison")),
            "refused" => Err(Failure::dead_letter("refused")),
            _ if self.strikes(self.behaviour.fail) => Err(match self.rng.u64(..400) {
                delay @ ..100 => Failure::retry_after(Duration::from_millis(delay), "busy"),
                _ => Failure::retry("flaky"),
            }),
            _ => Ok(()),
        }
    }

    /// A record with an outcome of its own can also be skipped.
    fn judge_alone(&mut self, record: &Record<String>) -> Result<(), Failure> {
        self.judge(record)?;
        match self.strikes(self.behaviour.skip) {
            true => Err(Failure::skip("stale")),
            false => Ok(()),
        }
    }
}

impl Actor {
    /// Starts a call, and lets it take its time, hang, panic or give up.
    async fn work<'a>(&'a self, records: &[Record<String>]) -> Result<Call<'a>, Failure> {
        let (id, work, hangs, panics, yields) = {
            let script = &mut *self.script.lock();
            let Behaviour {
                work,
                instant,
                hang,
                panic,
                yields,
                ..
            } = script.behaviour;
            script.calls += 1;
            let work = if script.strikes(instant) { 0 } else { work };
            let work = Duration::from_millis(script.rng.u64(..=work));
            (
                script.calls,
                work,
                script.strikes(hang),
                script.strikes(panic),
                yields,
            )
        };
        let places = records.iter().map(|record| place_of(record.raw()));
        let records_at: Vec<_> = places.map(|place| (place, false)).collect();
        for (place, _) in &records_at {
            self.recorder
                .write(self.member, Deed::Start(place.clone(), Some(id)));
        }
        let call = Call {
            actor: self,
            id,
            records: records_at,
        };
        if !work.is_zero() {
            sleep(work).await;
        }
        while hangs && !self.script.lock().calm {
            sleep(Duration::from_secs(1)).await;
        }
        if panics {
            // Unlike `panic!`, this prints nothing.
            resume_unwind(Box::new("a planned panic"));
        }
        if yields && records[0].is_draining() {
            return Err(Failure::retry("draining"));
        }
        Ok(call)
    }
}

fn finishes(result: &Result<(), Failure>) -> bool {
    (result.as_ref().err()).is_none_or(|failure| failure.class() == FailureClass::Skip)
}

pub(super) struct SlowHooks(pub Duration);

#[async_trait]
impl Hooks for SlowHooks {
    async fn assigned(&self, _: &Rebalance) {
        sleep(self.0).await;
    }

    async fn revoking(&self, _: &Rebalance) {
        sleep(self.0).await;
    }
}

pub(super) struct Single(pub Actor);

impl Handler for Single {
    type Value = String;

    fn codec(&self) -> impl Codec<String> {
        Text
    }

    async fn handle(&self, record: Record<String>) -> Result<(), Failure> {
        let mut call = self.0.work(std::slice::from_ref(&record)).await?;
        let result = self.0.script.lock().judge_alone(&record);
        call.records[0].1 = finishes(&result);
        result
    }
}

pub(super) struct Batched(pub Actor);

impl BatchHandler for Batched {
    type Value = String;

    fn codec(&self) -> impl Codec<String> {
        Text
    }

    async fn handle(&self, batch: Batch<String>) -> Result<(), Failure> {
        let mut call = self.0.work(batch.records()).await?;
        let script = &mut *self.0.script.lock();
        if script.behaviour.bulk {
            batch.iter().try_for_each(|record| script.judge(record))?;
            call.records
                .iter_mut()
                .for_each(|(_, finished)| *finished = true);
            return Ok(());
        }
        let mut finished = Vec::new();
        for record in &batch {
            let result = script.judge_alone(record);
            if finishes(&result) {
                finished.push(place_of(record.raw()));
            }
            if let Err(failure) = result {
                batch.fail(record, failure);
            }
        }
        for (place, is_finished) in &mut call.records {
            *is_finished = finished.contains(place);
        }
        Ok(())
    }
}
