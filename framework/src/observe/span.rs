//! The span around each handler call. While no subscriber wants it, it costs one comparison.

use tracing::field::Empty;
use tracing::{Instrument, Span};

use crate::layers::endpoint::Running;
use crate::layers::request::Request;
use crate::vocabulary::failure::FailureClass;

/// The span of a call, if it is enabled. A batch is named by its first record.
#[inline]
pub(crate) fn attempt(group: &str, request: &Request) -> Option<Span> {
    let first = || request.first().map(|item| &item.record);
    let span = tracing::debug_span!(
        target: "highmark::attempt",
        parent: None,
        "attempt",
        group,
        topic = first().map(|record| record.topic()),
        partition = first().map(|record| record.partition()),
        offset = first().map(|record| record.offset()),
        attempt = request.first().map(|item| item.attempt),
        records = request.len(),
        outcome = Empty,
        otel.kind = "consumer",
        otel.status_code = Empty,
    );
    if span.is_disabled() {
        return None;
    }
    #[cfg(feature = "opentelemetry")]
    trace_context::adopt(&span, request);
    Some(span)
}

/// A call that is cancelled or panics leaves its span without an outcome.
pub(crate) fn within(span: Span, call: Running) -> Running {
    Box::pin(async move {
        let result = call.instrument(span.clone()).await;
        let outcome = match result.as_ref().map_err(|failure| failure.class()) {
            Ok(()) => "succeeded",
            Err(FailureClass::Retry | FailureClass::RetryAfter(_)) => "retry",
            Err(FailureClass::DeadLetter) => "dead_letter",
            Err(FailureClass::Skip) => "skip",
            Err(FailureClass::Fatal) => "fatal",
        };
        span.record("outcome", outcome);
        if result.is_err() {
            span.record("otel.status_code", "error");
        }
        result
    })
}

#[cfg(feature = "opentelemetry")]
mod trace_context {
    use opentelemetry::Context;
    use opentelemetry::propagation::{Extractor, TextMapPropagator};
    use opentelemetry::trace::TraceContextExt;
    use opentelemetry_sdk::propagation::TraceContextPropagator;
    use tracing::Span;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    use crate::layers::request::{Records, Request};
    use crate::vocabulary::record::RawRecord;

    /// A record's trace is the parent of its call. A batch has many, so it links to each.
    pub(super) fn adopt(span: &Span, request: &Request) {
        match &request.0 {
            Records::One(item) => {
                // It fails only if the subscriber has no OpenTelemetry layer.
                let _ = context_of(&item.record).map(|context| span.set_parent(context));
            }
            Records::Many(items, _) => {
                for context in items.iter().filter_map(|it| context_of(&it.record)) {
                    span.add_link(context.span().span_context().clone());
                }
            }
        }
    }

    fn context_of(record: &RawRecord) -> Option<Context> {
        let propagator = TraceContextPropagator::new();
        let context = propagator.extract_with_context(&Context::new(), &Headers(record));
        context.has_active_span().then_some(context)
    }

    struct Headers<'a>(&'a RawRecord);

    impl Extractor for Headers<'_> {
        fn get(&self, name: &str) -> Option<&str> {
            str::from_utf8(self.0.header(name)?).ok()
        }

        fn keys(&self) -> Vec<&str> {
            let names = self.0.headers().map(|header| str::from_utf8(header.name));
            names.flatten().collect()
        }
    }
}
