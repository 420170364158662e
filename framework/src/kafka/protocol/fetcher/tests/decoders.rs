use std::time::{Duration, Instant};

use crate::kafka::protocol::fetcher::CursorKey;
use crate::kafka::protocol::fetcher::decoders::{DecoderPool, IDLE_TIMEOUT};

const LIMIT: usize = 1_000;
const HOLDER: CursorKey = CursorKey(1);
const WAITER: CursorKey = CursorKey(2);

fn create_pool_with_waiter(now: Instant) -> DecoderPool {
    let mut pool = DecoderPool::default();
    assert!(pool.try_acquire(HOLDER, false, LIMIT, now, &mut Vec::new()));
    pool.set_decoder_bytes(HOLDER, 2 * LIMIT, now);
    assert!(!pool.try_acquire(WAITER, false, LIMIT, now, &mut Vec::new()));
    assert_eq!(pool.pop_waiters(LIMIT, now), []);
    pool
}

#[test]
fn wait_ends_when_the_holder_finishes_its_batch() {
    let now = Instant::now();
    let mut pool = create_pool_with_waiter(now);
    pool.set_decoder_bytes(HOLDER, 0, now);
    assert_eq!(pool.pop_waiters(LIMIT, now), [WAITER]);
}

#[test]
fn waiter_replaces_an_idle_holder_soon_and_an_active_one_after_a_timeout() {
    for (is_active, wait) in [(false, IDLE_TIMEOUT), (true, Duration::from_secs(1))] {
        let start_time = Instant::now();
        let (mut pool, now) = (create_pool_with_waiter(start_time), start_time + wait);
        if is_active {
            pool.set_decoder_bytes(HOLDER, 2 * LIMIT, now);
        }
        assert_eq!(pool.pop_waiters(LIMIT, now), [WAITER]);
        let mut released = Vec::new();
        assert!(pool.try_acquire(WAITER, true, LIMIT, now, &mut released));
        assert_eq!((released, pool.get_total_bytes()), (vec![HOLDER], 0));
    }
}
