//! Runs each example as a user would, on the embedded cluster, and checks what it prints.
//!
//! `cargo test` builds the examples before it runs this. Run alone, with `--test examples`, it needs
//! `cargo build --workspace --examples` first.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

/// What an example wrote to stdout.
struct Output(String);

fn run(example: &str) -> Output {
    let tests = std::env::current_exe().unwrap();
    let programs = tests.parent().unwrap().with_file_name("examples");
    let folder = tempfile::tempdir().unwrap();
    let [out, errors] = ["out", "errors"].map(|name| folder.path().join(name));
    let mut child = Command::new(programs.join(example))
        .stdout(File::create(&out).unwrap())
        .stderr(File::create(&errors).unwrap())
        .spawn()
        .expect("the example is not built; run `cargo build --workspace --examples`");

    let started = Instant::now();
    while child.try_wait().unwrap().is_none() && started.elapsed() < WAIT_TIMEOUT {
        std::thread::sleep(Duration::from_millis(50));
    }
    // This ends one that has not ended by itself, and leaves the status of any other as it is.
    child.kill().unwrap();
    let status = child.wait().unwrap();
    let [out, errors] = [out, errors].map(|path| fs::read_to_string(path).unwrap());
    assert!(status.success(), "{example}: {status}\n{out}{errors}");
    Output(out)
}

impl Output {
    #[track_caller]
    fn says_in_order(&self, texts: &[&str]) {
        let mut rest = &*self.0;
        for text in texts {
            let Some((_, after)) = rest.split_once(text) else {
                panic!("{text:?} is missing or out of order in:\n{}", self.0);
            };
            rest = after;
        }
    }

    /// The whole numbers on each line that holds `text`.
    fn numbers(&self, text: &str) -> Vec<Vec<u64>> {
        let numbers = |line: &str| {
            let words = line.split(|c: char| !c.is_ascii_digit());
            words.filter_map(|word| word.parse().ok()).collect()
        };
        let lines = self.0.lines().filter(|line| line.contains(text));
        lines.map(numbers).collect()
    }
}

#[test]
fn orders_handles_and_commits_every_order_in_both_modes() {
    let output = run("orders");
    let runs = ["partition order: 500 orders", "key order: 500 orders"];
    output.says_in_order(&[runs[0], "orders/s", runs[1], "orders/s", "times as fast"]);
    let committed = output.numbers("committed offsets");
    assert_eq!(committed, output.numbers("ends of the logs"));
    let totals = committed.iter().map(|run| (run.len(), run.iter().sum()));
    assert_eq!(Vec::from_iter(totals), [(6, 500_u64); 2]);
}

#[test]
fn smallest_retries_one_order_in_key_order_and_sets_one_aside() {
    let output = run("smallest");
    output.says_in_order(&[
        "charged order 1 at attempt 1",
        "charged order 5 at attempt 2",
        "charged order 9 at attempt 1",
        "finished: 10, dead_lettered: 1",
        "committed: true",
    ]);
    assert_eq!(output.numbers("charged").len(), 9);
}

#[test]
fn handlers_gives_the_same_total_in_all_four_ways() {
    let output = run("handlers");
    assert_eq!(output.numbers("cents"), [[14_950]; 4]);
}

#[test]
fn modes_shows_what_each_mode_runs_at_once() {
    let output = run("modes");
    let modes = [
        ("partition-ordered", 2..=6, "order kept"),
        ("key-ordered", 7..=20, "order kept"),
        ("shared-pool", 21..=50, "order not kept"),
        ("bounded-channel", 21..=50, "order not kept"),
    ];
    for (mode, at_once, order) in modes {
        let line = output.0.lines().find(|line| line.starts_with(mode));
        let (line, numbers) = (line.unwrap(), &output.numbers(mode)[0]);
        assert!(numbers[0] == 200 && at_once.contains(&numbers[1]), "{line}");
        assert!(line.ends_with(order), "{line}");
    }
}

#[test]
fn sqlite_stores_every_order_but_the_bad_one() {
    let output = run("sqlite");
    output.says_in_order(&["999 rows, 1 dead letter"]);
}

#[test]
fn enrich_makes_far_fewer_requests_than_there_are_orders() {
    let numbers = &run("enrich").numbers("orders enriched")[0];
    assert!(numbers[0] == 2_000 && numbers[1] <= 200, "{numbers:?}");
}

#[test]
fn deliveries_sums_every_order_and_sees_the_stream_end() {
    let output = run("deliveries");
    output.says_in_order(&["100 orders, 14950 cents"]);
}

#[test]
fn dead_letters_bills_the_replayed_orders_in_order_after_the_fix() {
    let output = run("dead_letters");
    let billed = output.numbers("billed order").concat();
    assert_eq!(billed, [0, 2, 4, 1, 3, 5]);
    output.says_in_order(&["opening", "replayed 3", "finished: 9, dead_lettered: 3"]);
}

#[test]
fn protobuf_decodes_two_readings_and_sets_the_garbage_aside() {
    let output = run("protobuf");
    output.says_in_order(&["-4 degrees", "21 degrees", "1 dead letter"]);
}

#[test]
fn hooks_tells_of_the_assignment_and_each_step_of_the_shutdown() {
    let output = run("hooks");
    let steps = ["Draining", "Committing", "Leaving", "Stopped"];
    output.says_in_order(&[&["assigned 6 partitions"][..], &steps, &["finished: 100"]].concat());
}

#[test]
fn order_service_charges_stores_and_announces_every_order() {
    run("order_service").says_in_order(&["200 charges, 200 rows, 200 events"]);
}

#[test]
fn backfill_exports_every_order_and_ends_by_itself() {
    let output = run("backfill");
    let mut exported = output.numbers("exported order").concat();
    exported.sort_unstable();
    assert_eq!(exported, Vec::from_iter(0..1_000));
    output.says_in_order(&["the backfill is complete"]);
}

#[test]
fn unit_test_passes() {
    run("unit_test").says_in_order(&["the test passed"]);
}

#[test]
fn every_example_is_run_here_and_listed_in_the_book() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let tests = include_str!("examples.rs");
    let book = include_str!("../../book/src/getting-started.md");
    for file in fs::read_dir(root.join("examples")).unwrap() {
        let path = file.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        assert!(tests.contains(&format!("run({name:?})")), "{name}");
        assert!(book.contains(&format!("| `{name}` |")), "{name}");
    }
}

#[test]
fn the_readmes_consumer_takes_at_most_12_lines_without_imports_and_business_logic() {
    let (_, code) = include_str!("../../README.md")
        .split_once("```rust")
        .unwrap();
    let (code, _) = code.split_once("// Your own").unwrap();
    for part in ["json", "KeyOrdered", ".dead_letter(", "shutdown_signal"] {
        assert!(code.contains(part), "{part}");
    }
    let is_free = |line: &str| line.starts_with("use ") || line.contains("charge(");
    let is_counted = |line: &&str| !line.is_empty() && !is_free(line);
    assert!(code.lines().skip(1).filter(is_counted).count() <= 12);
}
