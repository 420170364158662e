//! Runs the benchmark program at a tiny size. It checks what is reported, never how fast.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use highmark_tests::{Scratch, shared};
use serde_json::Value;

/// In place of the real builds: one rival fails when it runs, and the others cannot be built.
const BUILDER: &str = r#"#!/bin/sh
[ "$1" = franz-go ] || { echo "no compiler for $1" >&2; exit 1; }
printf 'version 1\nfalse\n'
"#;

fn benches(scratch: &Scratch, arguments: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_highmark-benches"))
        .current_dir(scratch.path())
        .args(arguments.split(' '))
        .output()
        .unwrap()
}

#[test]
fn a_run_reports_figures_failed_rivals_and_unbuilt_ones_and_can_be_rendered_again() {
    let scratch = Scratch::new("benches").unwrap();
    let builder = scratch.path().join("build");
    fs::write(&builder, BUILDER).unwrap();
    fs::set_permissions(&builder, Permissions::from_mode(0o755)).unwrap();
    let output = benches(
        &scratch,
        &format!(
            "flat/spread noop/key --quick --scale 0.002 --seed 7 --brokers {} \
             --builder ./build --out run --json list.json",
            shared().bootstrap()
        ),
    );
    let log = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{log}");
    assert!(log.contains("error: 2 of the entries failed"), "{log}");

    let report = scratch.read("run/report.md");
    for wanted in [
        "≥ 0.97",
        "(handmade)",
        "not measured; no figure for franz-go",
        "## Failed: flat/spread franz-go",
        "## Failed: noop/key franz-go",
        "## Not built: spring\n\n    no compiler for spring",
    ] {
        assert!(report.contains(wanted), "{wanted} in {report}");
    }

    let list: Vec<Value> = serde_json::from_str(&scratch.read("list.json")).unwrap();
    let contestants: Vec<_> = list.iter().map(|result| &result["contestant"]).collect();
    assert_eq!(
        contestants,
        ["highmark", "handmade", "bare", "highmark", "handmade"]
    );
    for result in &list {
        for field in ["records_per_s", "cpu_ns_per_record", "peak_rss_mb"] {
            assert!(result[field].is_f64(), "{field} in {result}");
        }
        assert_eq!(
            result["share_of_limit"].is_f64(),
            result["workload"] == "flat"
        );
    }

    let rendered = benches(&scratch, "--out again --render run/results.json");
    assert!(rendered.status.success());
    assert_eq!(scratch.read("again/report.md"), report);
    assert!(
        scratch
            .read("again/charts/headline.svg")
            .contains("handmade")
    );
}

#[test]
fn a_results_file_that_cannot_be_written_stops_the_run_before_it_begins() {
    let scratch = Scratch::new("benches").unwrap();
    let output = benches(
        &scratch,
        "noop/10k --scale 0.002 --out run --json missing/list.json",
    );
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).starts_with("error: cannot write"));
}
