//! Keeps all clients with the same login supplied with OAUTHBEARER tokens.
//!
//! One thread calls the callback and pushes the result into every librdkafka client, and native connections
//! read the latest result. So no client has to be polled before it can connect, and no user code runs
//! where a client is polled.

#[cfg(feature = "oidc")]
pub(super) mod oidc;
pub(super) mod unsecured;

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};

use super::ffi::Handle;
use crate::logging::warn;
use crate::settings::retry::Retry;
use crate::vocabulary::failure::{BoxError, error_text};

const DEADLINE: Duration = Duration::from_secs(10);
const BACKOFF: Retry = Retry::new().backoff(Duration::from_millis(500), Duration::from_secs(10));
/// A callback that keeps returning one cached token is not called in a tight loop as that runs out.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// The clients are told after this many failures in a row, which stops a pool that has never joined.
const FAILURES_TO_REPORT: u32 = 3;

pub(super) type Callback =
    Arc<dyn Fn() -> LocalBoxFuture<'static, Result<Token, BoxError>> + Send + Sync>;

/// An OAUTHBEARER token, as the callback of [`Sasl::oauth`](crate::Sasl::oauth) returns it.
#[derive(Clone)]
#[must_use]
pub struct Token {
    pub(super) value: String,
    pub(super) expires: SystemTime,
    /// Names and values in turn.
    pub(super) extensions: Vec<String>,
}

impl Token {
    /// A token as its issuer wrote it, without "Bearer", and the time at which it stops being valid.
    pub fn new(value: impl Into<String>, expires: SystemTime) -> Self {
        Self {
            value: value.into(),
            expires,
            extensions: Vec::new(),
        }
    }

    /// Adds a SASL extension, by which some providers choose a cluster or an identity.
    pub fn extension(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extensions.extend([name.into(), value.into()]);
        self
    }

    /// Returns how long it is still valid. The rules are RFC 7628's; librdkafka's errors quote values.
    fn check(&self) -> Result<Duration, &'static str> {
        if self.value.is_empty() || !self.value.bytes().all(|b| b.is_ascii_graphic()) {
            return Err("its token is empty, or holds a space, a line break or more than ASCII");
        }
        check_extensions(&self.extensions)?;
        let left = self.expires.duration_since(SystemTime::now());
        left.map_err(|_| "its token has already expired")
    }
}

/// Checks names and values, which alternate.
fn check_extensions(extensions: &[String]) -> Result<(), &'static str> {
    let is_name = |name: &str| {
        !name.is_empty() && name != "auth" && name.bytes().all(|b| b.is_ascii_alphabetic())
    };
    let is_text = |text: &str| text.bytes().all(|b| b.is_ascii_graphic() || b == b' ');
    if (extensions.chunks(2)).all(|pair| is_name(&pair[0]) && is_text(&pair[1])) {
        Ok(())
    } else {
        Err("an extension's name must be letters, and its value printable ASCII")
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token")
            .field("expires", &self.expires)
            .finish_non_exhaustive()
    }
}

/// The callback, and the supply of all who use it. That is weak, so that it ends with its last user.
#[derive(Clone)]
pub(super) struct TokenSource(Callback, Arc<Mutex<Weak<Supply>>>);

impl TokenSource {
    pub fn new(callback: Callback) -> Self {
        Self(callback, Arc::default())
    }

    fn supply(&self) -> Arc<Supply> {
        let mut shared = self.1.lock();
        let supply = shared.upgrade().unwrap_or_else(|| {
            Arc::new(Supply {
                callback: self.0.clone(),
                state: Mutex::default(),
                published: Notify::new(),
            })
        });
        *shared = Arc::downgrade(&supply);
        supply
    }
}

/// A use of the supply, if there is one. Its thread ends with the last use.
#[derive(Clone)]
pub(super) struct Tokens(Option<Arc<Supply>>);

struct Supply {
    callback: Callback,
    state: Mutex<State>,
    published: Notify,
}

#[derive(Default)]
struct State {
    clients: Vec<Weak<Handle>>,
    token: Option<Token>,
    /// Why there has been no newer token.
    failure: Option<String>,
    /// There once the thread runs. Dropping it ends the thread.
    running: Option<oneshot::Sender<()>>,
}

impl Tokens {
    pub fn new(source: Option<&TokenSource>) -> Self {
        Self(source.map(TokenSource::supply))
    }

    /// Gives a client the present token, and each later one for as long as the client lives.
    pub fn supply(&self, client: &Arc<Handle>) {
        let Some(supply) = &self.0 else { return };
        let mut state = supply.state.lock();
        state.clients.push(Arc::downgrade(client));
        state.ensure_started(supply);
        state.hand_to(client);
    }

    /// Waits for a token that has not expired, or until the callback has failed repeatedly.
    pub async fn get_token(&self) -> Result<Token, String> {
        let supply = self.0.as_ref().ok_or("no token callback is set")?;
        loop {
            let published = supply.published.notified();
            {
                let mut state = supply.state.lock();
                state.ensure_started(supply);
                if let Some(token) = &state.token
                    && token.expires > SystemTime::now()
                {
                    return Ok(token.clone());
                }
                if let Some(failure) = &state.failure {
                    return Err(format!("the token callback failed: {failure}"));
                }
            }
            published.await;
        }
    }
}

impl State {
    fn ensure_started(&mut self, supply: &Arc<Supply>) {
        if self.running.is_none() {
            match start(supply) {
                Ok(running) => self.running = Some(running),
                Err(error) => self.failure = Some(format!("cannot start its thread: {error}")),
            }
        }
    }

    fn hand_to(&self, client: &Handle) {
        // After a failure the last token may still have some life left.
        if let Some(token) = &self.token {
            client.set_token(Ok(token));
        }
        if let Some(failure) = &self.failure {
            client.set_token(Err(failure));
        }
    }
}

impl Supply {
    fn publish(&self, result: Result<Token, String>) {
        let mut state = self.state.lock();
        state.failure = result.map(|token| state.token = Some(token)).err();
        state.clients.retain(|client| client.strong_count() > 0);
        let clients = Vec::from_iter(state.clients.iter().filter_map(Weak::upgrade));
        clients.iter().for_each(|client| state.hand_to(client));
        self.published.notify_waiters();
        // Dropping a client for the last time blocks.
        drop(state);
    }
}

fn start(supply: &Arc<Supply>) -> std::io::Result<oneshot::Sender<()>> {
    let (running, stopped) = oneshot::channel();
    let (callback, supply) = (supply.callback.clone(), Arc::downgrade(supply));
    let span = tracing::Span::current();
    let run = move || {
        let _span = span.enter();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let publish = |result| {
            if let Some(supply) = supply.upgrade() {
                supply.publish(result);
            }
        };
        match runtime {
            Ok(runtime) => runtime.block_on(async {
                tokio::select! {
                    _ = stopped => {}
                    () = renew(&callback, publish) => {}
                }
            }),
            Err(error) => publish(Err(format!("cannot start its runtime: {error}"))),
        }
    };
    let thread = std::thread::Builder::new().name("highmark-token".into());
    thread.spawn(run).map(|_| running)
}

async fn renew(callback: &Callback, publish: impl Fn(Result<Token, String>)) {
    let mut failures = 0u32;
    loop {
        let pause = match fetch(callback).await {
            Ok((token, left)) => {
                failures = 0;
                publish(Ok(token));
                left / 5 * 4
            }
            Err(problem) => {
                failures = failures.saturating_add(1);
                warn!(
                    failures,
                    "the token callback failed, and is tried again: {problem}"
                );
                if failures >= FAILURES_TO_REPORT {
                    publish(Err(problem));
                }
                BACKOFF.delay(failures, fastrand::f64())
            }
        };
        sleep(pause.max(SHORTEST_PAUSE)).await;
    }
}

async fn fetch(callback: &Callback) -> Result<(Token, Duration), String> {
    let call = AssertUnwindSafe(async { callback().await }).catch_unwind();
    let token = timeout(DEADLINE, call)
        .await
        .map_err(|_| format!("it gave no answer in {DEADLINE:?}"))?
        .map_err(|_| "it panicked")?
        .map_err(|error| error_text(&*error).to_string())?;
    let left = token.check()?;
    Ok((token, left))
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tokio::time::Instant;

    use super::*;

    fn lasting(seconds: u64) -> Token {
        Token::new("hunter2", SystemTime::now() + Duration::from_secs(seconds))
    }

    /// What is published in so many seconds, and when, if the callback's nth call does `call(n)`.
    async fn published<F: Future<Output = Result<Token, BoxError>> + 'static>(
        seconds: u64,
        call: fn(u32) -> F,
    ) -> Vec<(u64, Option<String>)> {
        let (calls, seen, start) = (Mutex::new(0..), RefCell::new(Vec::new()), Instant::now());
        let callback: Callback = Arc::new(move || call(calls.lock().next().unwrap()).boxed_local());
        let note = |result: Result<_, _>| {
            let at = start.elapsed().as_secs_f64().round() as u64;
            seen.borrow_mut().push((at, result.err()));
        };
        let _ = timeout(Duration::from_secs(seconds), renew(&callback, note)).await;
        seen.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_is_renewed_when_four_fifths_of_its_life_have_passed() {
        let seen = published(2_000, |_| async { Ok(lasting(1_000)) }).await;
        assert_eq!(seen, [(0, None), (800, None), (1_600, None)]);
    }

    #[tokio::test(start_paused = true)]
    async fn clients_hear_only_of_lasting_failures_and_then_of_the_recovery() {
        let seen = published(600, |call| async move {
            match call {
                0 => Err("the issuer is down".into()),
                1 | 3 => std::future::pending().await,
                2 => panic!("on purpose"),
                4 => Ok(Token::new("hunter2", SystemTime::UNIX_EPOCH)),
                _ => Ok(lasting(1_000)),
            }
        });
        let seen = seen.await;
        let problems = Vec::from_iter(seen.iter().map(|(_, problem)| problem.as_deref()));
        let expected = [
            "it panicked",
            "it gave no answer in 10s",
            "its token has already expired",
        ];
        assert_eq!(problems, [&expected.map(Some)[..], &[None]].concat());
    }

    #[test]
    fn a_malformed_token_is_refused_and_no_token_is_shown() {
        let later = lasting(9).expires;
        assert!(lasting(9).extension("cluster", "a b").check().is_ok());
        assert!(lasting(9).extension("clu-ster", "a").check().is_err());
        assert!(lasting(9).extension("cluster", "a\0").check().is_err());
        assert!(Token::new("hunter2\n", later).check().is_err());
        assert!(Token::new("", later).check().is_err());
        assert!(!format!("{:?}", lasting(9)).contains("hunter2"));
    }
}
