//! The results as a Markdown page, which lies beside the folder `charts`.

use super::charts::Chart;
use super::measured;
use crate::about::About;
use crate::job::Contestant;
use crate::metric::Metric;
use crate::results::{Entry, Results};
use crate::stats::Summary;
use crate::target::Target;
use crate::workload::Variant;

/// How it was measured, the targets, a table for each workload, and what failed.
pub fn page(variants: &[Variant], results: &Results, charts: &[Chart]) -> String {
    let pictures = |section: &str| -> String {
        let picture = |chart: &Chart| format!("![{}](charts/{}.svg)\n\n", chart.title, chart.name);
        let here = charts.iter().filter(|chart| chart.section == Some(section));
        here.map(picture).collect()
    };
    let mut sections = vec![
        format!("# Figures\n\n{}{}", pictures(""), about(&results.runs)),
        format!("## Targets\n\n{}", targets(variants, results)),
    ];
    for workload in variants.chunk_by(|a, b| a.workload() == b.workload()) {
        let name = workload[0].workload();
        let entries: Vec<_> = workload
            .iter()
            .flat_map(|variant| measured(variant, results))
            .collect();
        if !entries.is_empty() {
            let table = figures(&entries, results);
            sections.push(format!("## {name}\n\n{}{table}", pictures(name)));
        }
    }
    for (rival, reason) in &results.unbuilt {
        sections.push(format!(
            "## Not built: {}\n\n{}",
            rival.name(),
            quoted(reason)
        ));
    }
    for (entry, error) in &results.failures {
        sections.push(format!("## Failed: {entry}\n\n{}", quoted(error)));
    }
    sections.join("\n")
}

/// An indented block, which no text can end.
fn quoted(text: &str) -> String {
    text.lines().map(|line| format!("    {line}\n")).collect()
}

fn about(runs: &[About]) -> String {
    let mut text = String::new();
    if runs.iter().any(|run| run.is_trial) {
        text += "**This run is unoptimised or scaled down: its figures mean nothing.**\n\n";
    }
    text += "A cell holds the median of the rounds, and their range in brackets.\n\n";
    let mut facts = Vec::new();
    for fact in runs.iter().flat_map(|run| &run.facts) {
        if !facts.contains(&fact) {
            facts.push(fact);
            text += &format!("- {fact}\n");
        }
    }
    text
}

fn figures(entries: &[Entry], results: &Results) -> String {
    let metrics = results.metrics(entries);
    let labels = metrics.iter().map(|metric| metric.label);
    let rows = entries.iter().map(|&entry| {
        let cells = metrics
            .iter()
            .map(|&metric| cell(metric, results.summary(entry, metric)));
        let rounds = results.samples(entry).count().to_string();
        [entry.variant.into(), entry.contestant.name().into(), rounds]
            .into_iter()
            .chain(cells)
            .collect()
    });
    table(
        &["variant", "contestant", "rounds"]
            .into_iter()
            .chain(labels)
            .collect::<Vec<_>>(),
        rows,
    )
}

fn cell(metric: Metric, summary: Option<Summary>) -> String {
    let Some(Summary { median, min, max }) = summary else {
        return String::new();
    };
    let [median, min, max] = [median, min, max].map(|value| metric.show(value));
    if min == max {
        median
    } else {
        format!("{median} ({min}–{max})")
    }
}

fn targets(variants: &[Variant], results: &Results) -> String {
    let ran = |variant: &&Variant| {
        results.has(Entry {
            variant: variant.name,
            contestant: Contestant::Highmark,
        })
    };
    let rows = variants.iter().filter(ran).flat_map(|variant| {
        let row = |target: &Target| {
            let (measured, verdict) = verdict(variant, target, results);
            vec![
                variant.name.into(),
                target.quantity(),
                target.bounds(),
                measured,
                verdict,
            ]
        };
        let mut rows: Vec<_> = variant.targets.iter().map(row).collect();
        // Neighbours that differ only in what they count, such as faults that are all 0, share a row.
        rows.dedup_by(|next, kept| {
            let same = next[2..] == kept[2..];
            if same {
                kept[1] += &format!(", {}", next[1]);
            }
            same
        });
        rows
    });
    table(
        &["variant", "highmark's", "target", "measured", "verdict"],
        rows,
    )
}

fn verdict(variant: &Variant, target: &Target, results: &Results) -> (String, String) {
    let (measured, verdict) = match target.judge(variant.name, results) {
        Some(verdict) if verdict.holds => (verdict.measured, "holds"),
        Some(verdict) => (verdict.measured, "**missed**"),
        None => (String::new(), "not measured"),
    };
    let absent: Vec<_> = target
        .baselines()
        .filter(|&entry| !results.is_measured(entry))
        .map(|entry| entry.contestant.name())
        .collect();
    if absent.is_empty() {
        (measured, verdict.into())
    } else {
        (
            measured,
            format!("{verdict}; no figure for {}", absent.join(", ")),
        )
    }
}

/// Padded, so that it reads well in a terminal too.
fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut rows: Vec<_> = [header.iter().map(|&label| label.into()).collect()]
        .into_iter()
        .chain(rows)
        .collect();
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .fold(3, usize::max)
    };
    let widths: Vec<_> = (0..header.len()).map(width).collect();
    rows.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("{cell:width$}"))
            .collect();
        format!("| {} |\n", cells.join(" | "))
    };
    rows.iter().map(line).collect()
}
