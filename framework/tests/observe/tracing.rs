//! The span of an attempt, and the trace that it joins. Also the subscriber that all tests share.

use std::cell::{Cell, RefCell};
use std::sync::Once;

use highmark::testing::Message;
use highmark::{Batch, Record, Text, batch_handler_fn, handler_fn};
use opentelemetry::trace::{SpanId, SpanKind, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;

use crate::support::Rig;

thread_local! {
    static WANTS_SPANS: Cell<bool> = Cell::default();
    static SPANS: RefCell<Vec<SpanData>> = RefCell::default();
    static LOG: RefCell<Vec<u8>> = RefCell::default();
}

#[derive(Debug)]
struct PerThread;

impl SpanExporter for PerThread {
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        SPANS.with_borrow_mut(|all| all.extend(spans));
        Ok(())
    }
}

impl std::io::Write for PerThread {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// One global subscriber serves all threads: with one for each, tracing may cache a call site as off.
pub fn subscribe() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let provider = SdkTracerProvider::builder().with_simple_exporter(PerThread);
        let traces = tracing_opentelemetry::layer().with_tracer(provider.build().tracer("tests"));
        let log = tracing_subscriber::fmt::layer().with_writer(|| PerThread);
        let wanted = dynamic_filter_fn(|callsite, _| !callsite.is_span() || WANTS_SPANS.get());
        tracing_subscriber::registry()
            .with(traces)
            .with(log)
            .with(wanted)
            .init();
    });
    WANTS_SPANS.set(false);
    SPANS.take();
    LOG.take();
}

/// Whether this thread has logged `text` since its last rig was made.
pub fn logged(text: &str) -> bool {
    LOG.with_borrow(|log| String::from_utf8_lossy(log).contains(text))
}

/// The values of these attributes, with spaces between.
fn attributes(span: &SpanData, names: &[&str]) -> String {
    let value = |name: &&str| {
        let attribute = span.attributes.iter().rfind(|it| it.key.as_str() == *name);
        attribute.map_or("-".into(), |it| it.value.to_string())
    };
    Vec::from_iter(names.iter().map(value)).join(" ")
}

#[tokio::test(start_paused = true)]
async fn a_missing_dead_letter_topic_is_reported_once_for_all_topics_that_share_it() {
    subscribe();
    let cluster = highmark::testing::Cluster::new();
    let mut builder = highmark::Pool::builder(cluster.kafka("billing")).dead_letter("missing");
    for topic in ["a", "b"] {
        cluster.create_topic(topic, 3);
        builder = builder.topic(
            topic,
            handler_fn(Text, |_: Record<String>| async { Ok(()) }),
        );
    }
    let member = cluster.start(builder.build().unwrap());
    highmark::testing::until(|| logged("assigned a[0-2], b[0-2]")).await;
    member.stop().await.unwrap();
    let log = String::from_utf8(LOG.take()).unwrap();
    let reports = Vec::from_iter(log.lines().filter(|line| line.contains("\"missing\"")));
    assert!(
        matches!(reports[..], [one] if one.contains("billing")),
        "{log}"
    );
}

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00f067aa0ba902b7";

fn traced() -> Message {
    let message = Message::new("0").header("tracestate", "vendor=1");
    message.header("traceparent", format!("00-{TRACE}-{PARENT}-01"))
}

#[tokio::test(start_paused = true)]
async fn each_attempt_has_a_span_with_its_place_and_outcome_and_no_key() {
    let rig = Rig::new(1);
    WANTS_SPANS.set(true);
    rig.send(0, 1, "skip");
    rig.cluster.send("t", Message::new("flaky").key("secret"));
    rig.start(rig.peer()).caught_up().await;
    let spans = SPANS.take();
    let names = [
        "group",
        "topic",
        "partition",
        "offset",
        "attempt",
        "outcome",
    ];
    assert_eq!(
        Vec::from_iter(spans.iter().map(|span| attributes(span, &names))),
        ["g t 0 0 1 skip", "g t 0 1 1 retry", "g t 0 1 2 succeeded"]
    );
    assert!(
        spans
            .iter()
            .all(|span| span.span_kind == SpanKind::Consumer)
    );
    assert!(!format!("{spans:?}").contains("secret"));
}

#[tokio::test(start_paused = true)]
async fn a_handler_runs_within_the_span_only_if_it_is_enabled() {
    for enabled in [true, false] {
        let rig = Rig::new(1);
        WANTS_SPANS.set(enabled);
        rig.send(0, 1, "0");
        let reporting = handler_fn(Text, |_: Record<String>| async {
            tokio::task::yield_now().await;
            tracing::info!("in a span: {}", !tracing::Span::current().is_none());
            Ok(())
        });
        rig.start(rig.bare().topic("t", reporting))
            .caught_up()
            .await;
        assert!(logged(&format!("in a span: {enabled}")));
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_joins_its_records_trace_and_ignores_a_damaged_header() {
    let rig = Rig::new(1);
    WANTS_SPANS.set(true);
    rig.cluster.send("t", traced());
    for damaged in [&b"\xff\xfe"[..], b"", b"00-short-01"] {
        rig.cluster
            .send("t", Message::new("0").header("traceparent", damaged));
    }
    rig.start(rig.peer().concurrency(1)).caught_up().await;
    let spans = SPANS.take();
    assert_eq!(spans.len(), 4);
    assert_eq!(spans[0].span_context.trace_id().to_string(), TRACE);
    assert_eq!(spans[0].span_context.trace_state().get("vendor"), Some("1"));
    assert_eq!(spans[0].parent_span_id.to_string(), PARENT);
    assert!(
        spans[1..]
            .iter()
            .all(|it| it.parent_span_id == SpanId::INVALID)
    );
}

#[tokio::test(start_paused = true)]
async fn a_batch_links_to_the_traces_of_its_records() {
    let rig = Rig::new(1);
    WANTS_SPANS.set(true);
    for message in [traced(), Message::new("0"), traced()] {
        rig.cluster.send("t", message);
    }
    let batches = batch_handler_fn(Text, |_: Batch<String>| async { Ok(()) });
    rig.start(rig.bare().topic("t", batches)).caught_up().await;
    let [span] = &SPANS.take()[..] else {
        panic!("not one span")
    };
    assert_eq!(
        (attributes(span, &["records"]), span.parent_span_id),
        ("3".into(), SpanId::INVALID)
    );
    let links = span
        .links
        .iter()
        .map(|it| it.span_context.trace_id().to_string());
    assert_eq!(Vec::from_iter(links), [TRACE, TRACE]);
}
