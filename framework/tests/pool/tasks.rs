//! The pool's own tasks: none dies unnoticed, and none sleeps through a record.

use std::panic::resume_unwind;

use highmark::testing::Member;
use highmark::{Error, Hooks, Raw, Rebalance, Record, async_trait, handler_fn};
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

/// A panic's payload that panics when it is dropped, and so kills the task that has caught it.
struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        resume_unwind(Box::new("a second panic"));
    }
}

struct Mined;

#[async_trait]
impl Hooks for Mined {
    async fn assigned(&self, _: &Rebalance) {
        resume_unwind(Box::new(Bomb));
    }
}

async fn assert_dies_and_leaves(rig: &Rig, member: Member, task: &str) {
    let result = timeout(secs(10), member.stopped()).await;
    assert!(
        matches!(&result, Ok(Err(Error::Internal(why))) if why.contains(task)),
        "{result:?}"
    );
    assert_eq!((rig.group.members(), rig.faults.counters().clients), (0, 0));
    rig.finish().await;
    rig.assert_each_succeeded_once();
}

#[tokio::test(start_paused = true)]
async fn a_dead_lane_ends_the_run_leaves_the_group_and_costs_no_record() {
    let rig = Rig::filled(1, 1);
    let handler = handler_fn(Raw, |_: Record<Option<highmark::Bytes>>| async {
        resume_unwind(Box::new(Bomb)) as Result<(), highmark::Failure>
    });
    let member = rig.start(rig.builder(MODES[0]).topic(TOPIC, handler));
    assert_dies_and_leaves(&rig, member, "worker task").await;
}

#[tokio::test(start_paused = true)]
async fn a_dead_task_of_hooks_ends_the_run_leaves_the_group_and_costs_no_record() {
    let rig = Rig::filled(1, 3);
    let member = rig.start(rig.pool(&Gate::new()).hooks(Mined));
    assert_dies_and_leaves(&rig, member, "hooks").await;
}

#[tokio::test(start_paused = true)]
async fn a_sparse_record_starts_at_once_whatever_pauses_and_rebalances_come_before_it() {
    let mut random = fastrand::Rng::with_seed(1);
    for mode in MODES {
        let (rig, born) = (Rig::new(3), Instant::now());
        let _member = rig.start(rig.pool(&Gate::new()).mode(mode));
        for sent in 0..50 {
            sleep(millis(1 << random.u32(..17))).await;
            if random.bool() {
                rig.group.rebalance();
            }
            rig.fill(random.i32(0..3), 1);
            sleep(millis(10)).await;
            assert_eq!(
                rig.succeeded().len(),
                sent + 1,
                "{mode:?} at {:?}",
                born.elapsed()
            );
        }
    }
}
