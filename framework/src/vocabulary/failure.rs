//! Why an attempt did not succeed, and what the pool should do about it.

use std::any::Any;
use std::error::Error;
use std::fmt::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

/// Any error.
pub type BoxError = Box<dyn Error + Send + Sync>;

/// The most bytes of an error's text that reach a log or a dead letter.
const MAX_TEXT: usize = 1024;

/// What the pool does with a record whose attempt failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureClass {
    /// Try again after the policy's backoff.
    Retry,
    /// Try again after this delay.
    RetryAfter(Duration),
    /// Trying again cannot help: write a dead letter. With nowhere to write it, the pool stops.
    DeadLetter,
    /// Count the record as finished, and log it.
    Skip,
    /// Stop the pool, and leave the record unfinished.
    Fatal,
}

/// A failed attempt: a [class](FailureClass) and the error behind it.
///
/// `?` turns any error into a failure that is retried. For that to work, `Failure` is not itself an
/// [`Error`]; [`into_error`](Self::into_error) makes one.
///
/// The error's text reaches logs and dead letters, so keep keys, values and secrets out of it.
///
/// ```
/// use std::time::Duration;
/// use highmark::{Failure, OrFailure, Record};
/// # async fn post(_: u32) -> std::io::Result<u16> { Ok(200) }
///
/// async fn pay(amount: Record<String>) -> Result<(), Failure> {
///     let cents: u32 = amount.parse().or_dead_letter()?;
///     match post(cents).await? {
///         200 => Ok(()),
///         409 => Err(Failure::skip("it is paid already")),
///         429 => Err(Failure::retry_after(Duration::from_secs(5), "throttled")),
///         status => Err(Failure::retry(format!("the status was {status}"))),
///     }
/// }
/// ```
pub struct Failure(Box<Classed>);

/// A failure in the form of an error, so that it can pass through tower layers.
#[derive(Debug)]
struct Classed {
    class: FailureClass,
    source: BoxError,
}

impl fmt::Display for Classed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}

impl Error for Classed {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source.source()
    }
}

impl Failure {
    fn new(class: FailureClass, source: impl Into<BoxError>) -> Self {
        Self(Box::new(Classed {
            class,
            source: source.into(),
        }))
    }

    /// Try again after the policy's backoff.
    pub fn retry(source: impl Into<BoxError>) -> Self {
        Self::new(FailureClass::Retry, source)
    }

    /// Try again after `delay`, as when a server sends `Retry-After`.
    pub fn retry_after(delay: Duration, source: impl Into<BoxError>) -> Self {
        Self::new(FailureClass::RetryAfter(delay), source)
    }

    /// Trying again cannot help: write a dead letter. With nowhere to write it, the pool stops.
    pub fn dead_letter(source: impl Into<BoxError>) -> Self {
        Self::new(FailureClass::DeadLetter, source)
    }

    /// Count the record as finished, and log it.
    pub fn skip(source: impl Into<BoxError>) -> Self {
        Self::new(FailureClass::Skip, source)
    }

    /// Stop the pool, and leave the record unfinished.
    pub fn fatal(source: impl Into<BoxError>) -> Self {
        Self::new(FailureClass::Fatal, source)
    }

    /// What the pool does with the record.
    pub fn class(&self) -> FailureClass {
        self.0.class
    }

    /// The error behind the failure.
    pub fn source(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.0.source
    }

    /// An error that turns back into this failure, class and all, even when other errors wrap it.
    pub fn into_error(self) -> BoxError {
        self.0
    }
}

impl<E: Into<BoxError>> From<E> for Failure {
    fn from(error: E) -> Self {
        match error.into().downcast() {
            Ok(classed) => Self(classed),
            Err(error) => {
                let wrapped = causes(&*error).find_map(|cause| cause.downcast_ref::<Classed>());
                Self::new(
                    wrapped.map_or(FailureClass::Retry, |classed| classed.class),
                    error,
                )
            }
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Failure")
            .field(&self.0.class)
            .field(&self.0.source)
            .finish()
    }
}

/// Gives an error another class than retry.
pub trait OrFailure<T> {
    /// On an error, write a dead letter at once.
    fn or_dead_letter(self) -> Result<T, Failure>;
    /// On an error, count the record as finished.
    fn or_skip(self) -> Result<T, Failure>;
    /// On an error, stop the pool.
    fn or_fatal(self) -> Result<T, Failure>;
}

impl<T, E: Into<BoxError>> OrFailure<T> for Result<T, E> {
    fn or_dead_letter(self) -> Result<T, Failure> {
        self.map_err(Failure::dead_letter)
    }

    fn or_skip(self) -> Result<T, Failure> {
        self.map_err(Failure::skip)
    }

    fn or_fatal(self) -> Result<T, Failure> {
        self.map_err(Failure::fatal)
    }
}

/// A failure reduced to plain data, so that the engine runs none of the user's code.
///
/// It is one pointer, since each call's result has room for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PlainFailure(Arc<FailureData>);

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct FailureData {
    pub class: FailureClass,
    pub is_panic: bool,
    pub text: Arc<str>,
}

impl std::ops::Deref for PlainFailure {
    type Target = FailureData;

    fn deref(&self) -> &FailureData {
        &self.0
    }
}

impl PlainFailure {
    pub fn new(class: FailureClass, text: impl fmt::Display) -> Self {
        Self::from_parts(class, false, capped(text))
    }

    /// A panic is retried: it may come from a passing state, and it must not finish the record.
    pub fn panic(payload: Box<dyn Any + Send>) -> Self {
        let text = capped(format_args!("panicked: {}", panic_text(&*payload)));
        Self::from_parts(FailureClass::Retry, true, text)
    }

    fn from_parts(class: FailureClass, is_panic: bool, text: Arc<str>) -> Self {
        Self(Arc::new(FailureData {
            class,
            is_panic,
            text,
        }))
    }

    pub fn is_retryable(&self) -> bool {
        matches!(
            self.class,
            FailureClass::Retry | FailureClass::RetryAfter(_)
        )
    }
}

impl From<Failure> for PlainFailure {
    fn from(failure: Failure) -> Self {
        let class = failure.class();
        let text = catch_unwind(AssertUnwindSafe(move || error_text(failure.source())));
        let text = text.unwrap_or_else(|_| "an error that panics when it is shown".into());
        Self::from_parts(class, false, text)
    }
}

pub(crate) fn panic_text(payload: &(dyn Any + Send)) -> &str {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    owned
        .or(payload.downcast_ref::<&str>().copied())
        .unwrap_or("no message")
}

/// An error and its causes, capped.
pub(crate) fn error_text(error: &(dyn Error + 'static)) -> Arc<str> {
    let mut text = Capped::default();
    let _ = causes(error).enumerate().try_for_each(|(depth, cause)| {
        write!(text, "{}{cause}", if depth == 0 { "" } else { ": " })
    });
    text.0.into()
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // The limit ends a chain that loops.
    std::iter::successors(Some(error), |&error| error.source()).take(32)
}

fn capped(text: impl fmt::Display) -> Arc<str> {
    let mut capped = Capped::default();
    let _ = write!(capped, "{text}");
    capped.0.into()
}

/// Keeps the start of a text, on one line, so that it cannot forge a line of a log.
#[derive(Default)]
struct Capped(String);

impl Write for Capped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for c in text.chars().map(|c| if c.is_control() { ' ' } else { c }) {
            if self.0.len() + c.len_utf8() > MAX_TEXT {
                return Err(fmt::Error);
            }
            self.0.push(c);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("outer")]
    struct Wrapper(#[source] BoxError);

    #[test]
    fn any_error_means_retry() {
        assert_eq!(
            Failure::from(anyhow::anyhow!("down")).class(),
            FailureClass::Retry
        );
        assert_eq!(Failure::from(fmt::Error).class(), FailureClass::Retry);
    }

    #[test]
    fn the_class_survives_being_wrapped_in_other_errors() {
        let failure =
            PlainFailure::from(Failure::from(Wrapper(Failure::skip("inner").into_error())));
        assert_eq!(
            failure,
            PlainFailure::new(FailureClass::Skip, "outer: inner")
        );
    }

    #[test]
    fn a_long_text_is_cut_between_characters_and_kept_on_one_line() {
        let failure = PlainFailure::from(Failure::retry(format!("a\nb{}", "é".repeat(1 << 20))));
        assert_eq!(*failure.text, format!("a b{}", "é".repeat(510)));
    }
}
