//! The thread that runs a cluster's tasks.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::vocabulary::error::Error;

/// Dropping it cancels every task, which closes their connections, and joins the thread.
pub(super) struct IoThread {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl IoThread {
    pub fn start() -> Result<(Self, Handle), Error> {
        let (stop, stopped) = oneshot::channel::<()>();
        let (handle_sender, handle_receiver) = mpsc::channel();
        let span = tracing::Span::current();
        // The runtime is built on its thread, since dropping one inside the caller's runtime panics.
        let run = move || {
            let runtime = Builder::new_current_thread()
                .enable_io()
                .enable_time()
                .thread_name("highmark-blocking")
                .build();
            let runtime = match runtime {
                Ok(runtime) => runtime,
                Err(error) => return drop(handle_sender.send(Err(error))),
            };
            let _ = handle_sender.send(Ok(runtime.handle().clone()));
            let _ = span.in_scope(|| runtime.block_on(stopped));
            // A DNS lookup or a token callback cannot be cancelled, and must not delay the shutdown.
            runtime.shutdown_background();
        };
        let create_error = |error: std::io::Error| {
            Error::Internal(format!("cannot start the I/O thread: {error}"))
        };
        let thread = thread::Builder::new().name("highmark-io".into());
        let thread = thread.spawn(run).map_err(create_error)?;
        let handle = handle_receiver.recv().map_err(std::io::Error::other);
        let handle = handle.flatten().map_err(create_error)?;
        let thread = Self {
            stop: Some(stop),
            thread: Some(thread),
        };
        Ok((thread, handle))
    }
}

impl Drop for IoThread {
    fn drop(&mut self) {
        self.stop = None;
        // A task's waker can own the last reference to a pool, so this can run on the thread itself.
        if let Some(thread) = self.thread.take()
            && thread.thread().id() != thread::current().id()
        {
            let _ = thread.join();
        }
    }
}
