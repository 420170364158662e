//! The manual, the alert rules and the dashboard agree with what a pool exports.
//!
//! These tests need `promtool`, which Debian has in the package `prometheus`.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use highmark::{Batch, Bottleneck, Text, batch_handler_fn};
use tokio::time::sleep;

use crate::support::{Rig, handler, secs};

fn book() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../book/src")
}

/// Gives whether it succeeded, and all that it printed.
fn promtool(arguments: &[&str], input: &str) -> (bool, String) {
    let mut command = Command::new("promtool");
    command.args(arguments).current_dir(book().join("deploy"));
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().expect("promtool must be installed");
    child
        .stdin
        .take()
        .unwrap()
        .write_all(input.as_bytes())
        .unwrap();
    let output = child.wait_with_output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.success(), text)
}

/// The metrics of a pool that has a value for every one.
async fn every_metric() -> String {
    let rig = Rig::new(2);
    rig.send(0, 1, "0");
    rig.send(0, 1, "stuck");
    rig.send(1, 2_000, "100");
    rig.cluster.send("dlq", "0");
    let batches = batch_handler_fn(Text, |_: Batch<String>| async { Ok(()) });
    let builder = rig.peer().topic("dlq", batches).topic("missing", handler());
    let (_member, site) = rig.serve(builder.concurrency(4));
    sleep(secs(10)).await;
    rig.cluster.faults().delete_below("t", 0, 1);
    sleep(secs(10)).await;
    site.get("/metrics").await.1
}

fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    let is_metric =
        |word: &&str| word.starts_with("highmark_") || word.starts_with("kafka_consumer_");
    words.filter(is_metric).collect()
}

#[tokio::test(start_paused = true)]
async fn every_metric_that_is_named_exists_and_every_one_that_exists_is_in_the_manual() {
    let exported = every_metric().await;
    let files = [book(), book().join("deploy")].map(|folder| folder.read_dir().unwrap());
    let texts = files.into_iter().flatten().map(|file| file.unwrap().path());
    let texts = texts.filter_map(|path| std::fs::read_to_string(path).ok());
    let (named, existing) = (Vec::from_iter(texts).join("\n"), metrics_in(&exported));
    assert_eq!(&metrics_in(&named) - &existing, BTreeSet::new());

    let manual = std::fs::read_to_string(book().join("monitoring.md")).unwrap();
    let types = String::from_iter(exported.lines().filter(|line| line.starts_with("# TYPE")));
    assert_eq!(&metrics_in(&types) - &metrics_in(&manual), BTreeSet::new());
    let causes = std::fs::read_to_string(book().join("troubleshooting.md")).unwrap();
    for cause in Bottleneck::NAMES {
        assert!(causes.contains(&format!("| `{cause}`")), "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn promtool_parses_the_metrics_and_objects_only_to_a_name_that_teams_already_use() {
    let (_, remarks) = promtool(&["check", "metrics"], &every_metric().await);
    assert_eq!(
        remarks.trim(),
        "kafka_consumer_group_member_count non-histogram and non-summary metrics should not have \"_count\" suffix"
    );
}

#[test]
fn the_alert_rules_pass_their_unit_tests() {
    let (passed, output) = promtool(&["test", "rules", "alerts.test.yml"], "");
    assert!(passed, "{output}");
}
