//! The handler that every contestant runs.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use highmark_tests::{LedgerWriter, Step};
use reqwest::{Client, Url};

use super::meter;
use crate::data::Payload;
use crate::job::{Job, Work};

/// An attempt at a record. Handlers take a function that gives it, which a timed run never calls.
pub struct Place<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub attempt: u32,
}

pub struct Handler {
    downstream: Downstream,
    ledger: Option<LedgerWriter>,
}

enum Downstream {
    Calls(u32),
    Compute(u64),
    Http(Client, Url),
}

impl Handler {
    pub fn new(job: &Job) -> Result<Self> {
        Ok(Self {
            downstream: match &job.setup.work {
                Work::Calls(calls) => Downstream::Calls(*calls),
                Work::Publish(_) => Downstream::Calls(0),
                Work::Compute(steps) => Downstream::Compute(*steps),
                Work::Http(url) => {
                    Downstream::Http(Client::builder().no_proxy().build()?, url.parse()?)
                }
            },
            ledger: job.ledger.as_deref().map(LedgerWriter::open).transpose()?,
        })
    }

    /// One whole attempt.
    #[inline]
    pub async fn handle<'a>(&self, payload: &Payload, place: impl Fn() -> Place<'a>) -> Result<()> {
        self.start(&place);
        let called = self.call(payload.ms).await;
        let ok = called.is_ok() && (payload.fail == 0 || place().attempt > payload.fail);
        self.end(payload, ok, &place);
        called?;
        ensure!(ok, "the record asked to fail");
        Ok(())
    }

    #[inline]
    pub fn start<'a>(&self, place: impl Fn() -> Place<'a>) {
        meter::started();
        if let Some(ledger) = &self.ledger {
            write(ledger, Step::Start, place());
        }
    }

    /// The downstream's part, which is the same for one record as for many.
    #[inline]
    pub async fn call(&self, ms: u32) -> Result<()> {
        match &self.downstream {
            Downstream::Calls(_) if ms == 0 => {}
            Downstream::Calls(calls) => {
                for _ in 0..*calls {
                    wait(ms).await;
                }
            }
            Downstream::Compute(steps) => compute(*steps),
            Downstream::Http(client, url) => {
                // Boxed, so that the futures of the other workloads stay small.
                Box::pin(client.post(url.clone()).send())
                    .await?
                    .error_for_status()?;
            }
        }
        Ok(())
    }

    #[inline]
    pub fn end<'a>(&self, payload: &Payload, ok: bool, place: impl Fn() -> Place<'a>) {
        black_box(&payload.note);
        if let Some(ledger) = &self.ledger {
            write(ledger, if ok { Step::Ok } else { Step::Err }, place());
        }
        if ok {
            meter::finished();
        }
    }
}

#[cold]
fn write(ledger: &LedgerWriter, step: Step, at: Place<'_>) {
    let place = highmark_tests::Place::new(at.topic, at.partition, at.offset);
    ledger
        .write(step, &place, at.attempt)
        .expect("the ledger cannot be written");
}

fn wait(ms: u32) -> tokio::time::Sleep {
    tokio::time::sleep(Duration::from_millis(ms.into()))
}

fn compute(steps: u64) {
    black_box((0..steps).fold(black_box(1_u64), |x, step| {
        (x ^ (x >> 29) ^ step).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }));
}

/// By how much a handler's wait runs over on an idle runtime: timers round up.
#[tokio::main(flavor = "current_thread")]
pub async fn overshoot() -> Duration {
    const MS: u32 = 10;
    let mut waits = Vec::new();
    for _ in 0..51 {
        let started = Instant::now();
        wait(MS).await;
        waits.push(started.elapsed());
    }
    // The median, since one hiccup in a mean would flatter every contestant.
    waits.sort();
    waits[waits.len() / 2].saturating_sub(Duration::from_millis(MS.into()))
}

/// How many steps of computing take `time` on this machine.
pub fn steps_in(time: Duration) -> u64 {
    const STEPS: u64 = 100_000;
    let timed = |_| {
        let started = Instant::now();
        compute(STEPS);
        started.elapsed()
    };
    let quickest = (0..20).map(timed).fold(Duration::MAX, Duration::min);
    (STEPS as f64 * time.div_duration_f64(quickest)) as u64
}
