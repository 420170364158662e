//! The status page. It has no script and no outside asset, and every text from elsewhere is escaped.

use std::fmt::{Display, Write};
use std::time::Duration;

use super::chart::{Line, chart, short};
use super::{View, get_class_name};
use crate::engine::moment::Moment;
use crate::engine::observe::Sample;
use crate::vocabulary::diagnosis::{Health, PartitionLag};
use crate::vocabulary::status::PartitionStatus;

const UNKNOWN: &str = "&ndash;";
/// The output rate is drawn over this many samples, which is as long as the input rate's window.
const SMOOTHING: usize = 30;

pub(super) fn render(group: &str, view: &View) -> String {
    let partitions = view
        .status
        .partitions
        .iter()
        .zip(&view.diagnosis.partitions);
    format!(
        "<!doctype html><html lang=\"en\"><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width\"><meta http-equiv=\"refresh\" content=\"5\">\
         <title>{group}: highmark</title><style>{}</style>\
         <h1>{group} <small>{}</small></h1>{}<dl>{}</dl><div class=\"charts\">{}</div>\
         <table><tr><th>partition<th>committed<th class=\"key finished\">finished<th class=\"key running\">running\
         <th class=\"key waiting\">waiting<th><th>oldest unfinished record{}</table></html>",
        include_str!("page.css"),
        view.health.name(),
        findings(view),
        figures(view),
        charts(&view.history),
        String::from_iter(partitions.map(row)),
        group = escaped(group),
    )
}

fn findings(view: &View) -> String {
    let bad = |title: &dyn Display, advice: &str| {
        let advice = advice.split('`').map(escaped).enumerate();
        let advice = advice.map(|(place, text)| match place % 2 {
            0 => text,
            _ => format!("<code>{text}</code>"),
        });
        let (title, advice) = (escaped(title), String::from_iter(advice));
        format!("<section class=\"bad\"><h2>{title}</h2><p>{advice}</p></section>")
    };
    let mut html = match (view.health, &view.diagnosis.bottleneck) {
        (Health::Hung | Health::Stopped, _) => bad(&"The pool is not running", "Restart it."),
        (Health::Stopping, _) => "<section><h2>Shutting down</h2></section>".into(),
        (_, Some(bottleneck)) => bad(bottleneck, bottleneck.advice()),
        (_, None) => "<section><h2>Keeping up</h2></section>".into(),
    };
    for (topic, why) in &view.diagnosis.unavailable_topics {
        let title = format!("The topic {topic} is {}", why.name());
        html += &bad(&title, "The pool takes it up once it can be read.");
    }
    if let Some(age) = view.diagnosis.log_end_age.filter(|age| age.as_secs() >= 30) {
        let title = format!("A log's end was last read {} ago", time(age));
        html += &bad(
            &title,
            "The lag may be larger than shown. Check the brokers.",
        );
    }
    html
}

fn figures(
    View {
        status, diagnosis, ..
    }: &View,
) -> String {
    let rate = |rate: f64| format!("{}/s", short(rate));
    let figures = [
        ("input", diagnosis.input_rate.map(rate)),
        ("output", Some(rate(diagnosis.output_rate))),
        ("lag", diagnosis.lag.map(|lag| short(lag as f64))),
        ("lag growth", diagnosis.lag_growth.map(rate)),
        ("caught up in", diagnosis.time_to_catch_up.map(time)),
        (
            "retention overtakes in",
            diagnosis.time_to_retention.map(time),
        ),
        (
            "calls",
            Some(format!("{} of {}", status.running, status.concurrency)),
        ),
        ("retried", Some(short(status.retried as f64))),
        ("dead letters", Some(short(status.dead_lettered as f64))),
    ];
    String::from_iter(
        figures.map(|(name, value)| format!("<div><dt>{name}</dt><dd>{}</dd></div>", known(value))),
    )
}

fn charts(history: &[Sample]) -> String {
    let line = |name, value: &dyn Fn(usize, &Sample) -> Option<f64>| {
        let points = history.iter().enumerate().filter_map(|(place, sample)| {
            Some((
                (sample.at - Moment::default()).as_secs_f64(),
                value(place, sample)?,
            ))
        });
        let points = points.collect();
        Line { name, points }
    };
    let output = line("output", &|place, sample| {
        let old = &history[place.saturating_sub(SMOOTHING)];
        let seconds = (sample.at - old.at).as_secs_f64();
        (seconds > 0.0).then(|| (sample.finished - old.finished) as f64 / seconds)
    });
    let input = line("input", &|_, sample| sample.input_rate);
    let lag = line("unfinished", &|_, sample| Some(sample.lag? as f64));
    chart("Records per second", &[input, output]) + &chart("Lag", &[lag])
}

fn row((status, lag): (&PartitionStatus, &PartitionLag)) -> String {
    let running = Some(lag.running as u64);
    let finished = (lag.committed_lag.zip(lag.unfinished_lag))
        .map(|(uncommitted, unfinished)| uncommitted.saturating_sub(unfinished));
    let waiting = (lag.unfinished_lag).map(|all| all.saturating_sub(lag.running as u64));
    let state = match (status.draining, status.paused) {
        (true, _) => " (draining)",
        (_, true) => " (paused)",
        _ => "",
    };
    let (name, committed) = (escaped(&lag.partition), known(lag.committed));
    let (mut html, mut bar) = (
        format!("<tr><td>{name}{state}<td>{committed}"),
        String::new(),
    );
    for (class, count) in [
        ("finished", finished),
        ("running", running),
        ("waiting", waiting),
    ] {
        let _ = write!(html, "<td>{}", known(count));
        if let Some(count @ 1..) = count {
            let _ = write!(bar, "<i class=\"{class}\" style=\"flex:{count}\"></i>");
        }
    }
    let _ = write!(html, "<td><div class=\"bar\">{bar}</div><td>");
    if let Some(record) = &lag.oldest {
        let _ = write!(html, "{}, for {}", record.offset, time(record.age));
        if let Some(class) = record.failure_class.map(get_class_name) {
            let _ = write!(html, "; attempt {} failed ({class})", record.failures);
        }
    }
    html
}

fn known(value: Option<impl Display>) -> String {
    value.map_or(UNKNOWN.into(), |value| value.to_string())
}

/// In its two largest units.
fn time(time: Duration) -> String {
    let text = humantime::format_duration(Duration::from_secs(time.as_secs())).to_string();
    Vec::from_iter(text.split(' ').take(2)).join(" ")
}

/// For an element's text. No text from elsewhere goes into an attribute.
fn escaped(text: impl Display) -> String {
    let text = text.to_string().replace('&', "&amp;");
    text.replace('<', "&lt;").replace('>', "&gt;")
}
