//! Retries a replay's requests.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::client::admin::AdminError;

/// How long a replay waits for any response.
pub(super) const RETRY_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_BACKOFF: Duration = Duration::from_millis(250);

/// Calls `send_request` until it succeeds, fails permanently or [`RETRY_TIMEOUT`] has elapsed. Each attempt
/// must have a timeout of its own.
pub(super) async fn retry_request<T, F: Future<Output = Result<T, AdminError>>>(
    send_request: impl Fn() -> F,
) -> Result<T, AdminError> {
    let deadline = Instant::now() + RETRY_TIMEOUT;
    loop {
        match send_request().await {
            Err(error) if !error.is_permanent && Instant::now() < deadline => {}
            result => return result,
        }
        sleep(RETRY_BACKOFF).await;
    }
}
