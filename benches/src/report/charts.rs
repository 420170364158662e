//! Which charts there are, and what each shows. A panel without figures is left out.

use super::measured;
use crate::job::Contestant::{self, Bare, Handmade, Highmark, Plain};
use crate::metric::{Curve, MEMBERS, MOVED_GAP, Metric, RATE, RETAINED_GAP, RSS, UNFINISHED};
use crate::results::{Entry, Results};
use crate::workload::Variant;

pub struct Chart {
    /// Of its file.
    pub name: &'static str,
    pub title: String,
    /// The workload under whose heading the page shows it, or `""` for the top.
    pub section: Option<&'static str>,
    pub panels: Vec<Panel>,
}

pub struct Panel {
    pub title: &'static str,
    pub plot: Plot,
}

pub enum Plot {
    Bars(Vec<Bar>),
    /// Named curves. The first is the one to look at.
    Lines(Vec<(&'static str, Curve)>),
}

pub struct Bar {
    pub label: &'static str,
    pub of: Contestant,
    pub value: f64,
    pub text: String,
}

pub fn all(variants: &[Variant], results: &Results) -> Vec<Chart> {
    let mut charts = comparisons(variants, results);
    charts.extend(experiments(results));
    if results.runs.iter().any(|run| run.is_trial) {
        for chart in &mut charts {
            chart.title = "A trial run: these figures mean nothing".into();
        }
    }
    for chart in &mut charts {
        chart.panels.retain(|panel| match &panel.plot {
            Plot::Bars(bars) => !bars.is_empty(),
            Plot::Lines(lines) => !lines.is_empty(),
        });
    }
    charts.retain(|chart| !chart.panels.is_empty());
    charts
}

fn comparisons(variants: &[Variant], results: &Results) -> Vec<Chart> {
    // The best comes first.
    let bars = |title, name, metric: Metric| {
        let entries = variants
            .iter()
            .filter(|variant| variant.name == name)
            .flat_map(|variant| measured(variant, results));
        let bar = |entry: Entry| {
            let value = results.figure(entry, metric)?;
            Some(Bar {
                label: match entry.contestant {
                    Bare => "bare client loop",
                    other => other.name(),
                },
                of: entry.contestant,
                value,
                text: metric.show(value),
            })
        };
        let mut bars: Vec<_> = entries.filter_map(bar).collect();
        bars.sort_by(|a, b| a.value.total_cmp(&b.value));
        if metric == RATE {
            bars.reverse();
        }
        let plot = Plot::Bars(bars);
        Panel { title, plot }
    };
    let of_bare = |variant: &Variant| {
        let rate = |contestant| {
            let variant = variant.name;
            results.figure(
                Entry {
                    variant,
                    contestant,
                },
                RATE,
            )
        };
        let label = variant.name.strip_prefix("sweep/")?;
        let value = rate(Highmark)? / rate(Bare)?;
        Some(Bar {
            label,
            of: Highmark,
            value,
            text: format!("{value:.2}×"),
        })
    };
    let chart = |name, section, title: &str, panels| Chart {
        name,
        title: title.into(),
        section: Some(section),
        panels,
    };

    vec![
        chart(
            "headline",
            "",
            "Records per second in key order, on 64 partitions (more is better)",
            vec![
                bars("noop: decode only", "noop/key", RATE),
                bars("wide: 10 ms calls, 20,000 at once", "wide/20000", RATE),
                bars("flat: 10 ms calls, 1,000 at once", "flat/spread", RATE),
                bars("zipf: as flat, with hot keys", "zipf/0.5", RATE),
            ],
        ),
        chart(
            "deploy",
            "deploy",
            "The longest stall in a rolling restart, in milliseconds (less is better)",
            vec![
                bars("Partitions that stay", "deploy/cooperative", RETAINED_GAP),
                bars("Partitions that move", "deploy/cooperative", MOVED_GAP),
            ],
        ),
        chart(
            "sweep",
            "sweep",
            "highmark's rate beside the bare client loop's (more is better)",
            vec![Panel {
                title: "Decode only",
                plot: Plot::Bars(variants.iter().filter_map(of_bare).collect()),
            }],
        ),
    ]
}

fn experiments(results: &Results) -> Vec<Chart> {
    const LAG: (&str, Metric) = ("Lag, in records", UNFINISHED);
    const PACE: (&str, Metric) = ("Records per second", RATE);
    type Line = (&'static str, &'static str, Contestant);
    let chart = |name, title: &str, panels: [(&'static str, Metric); 2], lines: &[Line]| {
        let panel = |(title, metric)| {
            let line = |&(label, variant, contestant): &Line| {
                let sample = results
                    .samples(Entry {
                        variant,
                        contestant,
                    })
                    .last()?;
                let (_, curve) = sample.curves.iter().find(|(of, _)| *of == metric)?;
                Some((label, curve.clone()))
            };
            let plot = Plot::Lines(lines.iter().filter_map(line).collect());
            Panel { title, plot }
        };
        Chart {
            name,
            title: title.into(),
            section: None,
            panels: panels.map(panel).into(),
        }
    };

    vec![
        chart(
            "workers",
            "20 ms calls, with 300 records a second arriving for 10 s",
            [LAG, PACE],
            &[
                ("16 workers", "experiments/workers-16", Highmark),
                ("4 workers", "experiments/workers-4", Highmark),
                ("1 worker", "experiments/workers-1", Highmark),
            ],
        ),
        chart(
            "eviction",
            "One record takes 5 s, and max.poll.interval.ms is 3 s",
            [("Members in the group", MEMBERS), LAG],
            &[
                ("pool", "experiments/eviction", Highmark),
                ("plain consumer", "experiments/eviction", Plain),
            ],
        ),
        chart(
            "channel",
            "16 workers and 20 ms calls, on a backlog of 200 MB",
            [("Peak memory so far, in MiB", RSS), PACE],
            &[
                ("channel of 100", "experiments/channel", Highmark),
                ("a task for each record", "experiments/no-channel", Handmade),
            ],
        ),
        chart(
            "batching",
            "50 ms calls in partition order, with 500 records a second arriving",
            [LAG, PACE],
            &[
                ("batched calls", "experiments/batched", Highmark),
                ("single calls", "experiments/single", Highmark),
            ],
        ),
    ]
}
