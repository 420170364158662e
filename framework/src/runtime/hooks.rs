//! Runs the user's hooks one after another, each under a deadline.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::mpsc::UnboundedReceiver;

use super::log;
use super::shared::Shared;
use crate::engine::Engine;
use crate::engine::output::Hook;
use crate::vocabulary::failure::panic_text;
use crate::vocabulary::hooks::Hooks;

/// Ends when the driver has, and every call has been made.
pub(super) async fn run(
    shared: Arc<Shared>,
    hooks: Arc<dyn Hooks>,
    timeout: Duration,
    mut calls: UnboundedReceiver<Hook>,
) {
    while let Some(hook) = calls.recv().await {
        let call = tokio::time::timeout(timeout, call(&*hooks, &hook));
        match AssertUnwindSafe(call).catch_unwind().await {
            Ok(Ok(())) => {}
            Ok(Err(_)) => log::safely(
                || tracing::error!(target: "highmark", "the hook for {hook:?} was dropped after {timeout:?}"),
            ),
            Err(panic) => log::safely(
                || tracing::error!(target: "highmark", "the hook for {hook:?} panicked: {}", panic_text(&*panic)),
            ),
        }
        shared.with(Engine::hook_done);
    }
}

async fn call(hooks: &dyn Hooks, hook: &Hook) {
    match hook {
        Hook::Started => hooks.started().await,
        Hook::Assigned(rebalance) => hooks.assigned(rebalance).await,
        Hook::Revoking(rebalance) => hooks.revoking(rebalance).await,
        Hook::Revoked(rebalance) => hooks.revoked(rebalance).await,
        Hook::Lost(rebalance) => hooks.lost(rebalance).await,
        Hook::Shutdown(step, elapsed) => hooks.shutdown(*step, *elapsed).await,
    }
}
