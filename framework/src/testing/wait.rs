//! Waiting for a condition while tokio's clock moves.

use std::panic::Location;
use std::time::Duration;

use tokio::time::{Instant, sleep};

/// How long any wait of the test kit lasts before it fails the test.
pub(super) const WAIT_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

/// Lets time pass until `condition` holds. It is checked every millisecond at first, and later
/// overshoots by at most 1% of the wait.
///
/// # Panics
///
/// If it still does not hold after a day on tokio's clock.
#[track_caller]
pub fn until(condition: impl FnMut() -> bool) -> impl Future<Output = ()> {
    let caller = Location::caller();
    async move {
        let held = holds_in_time(condition).await;
        assert!(held, "the condition at {caller} did not hold within a day");
    }
}

pub(super) async fn holds_in_time(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > WAIT_TIMEOUT {
            return false;
        }
        let millis = (start.elapsed() / 100).as_millis().max(1);
        sleep(Duration::from_millis(millis as u64)).await;
    }
    true
}
