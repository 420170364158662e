//! Follows the README as a new user would: its dependencies and its consumer, in a crate of their own.
//!
//! Only the source of highmark, the broker's address and the names of the group and the topics are replaced.

use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use highmark_tests::{Message, Scratch, Signal, shared, unique, wait_until};
use nix::unistd::Pid;

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The profile is the workspace's, so that dependencies which are built already stay so.
const MANIFEST: &str = r#"
[package]
name = "newcomer"
edition = "2024"

[profile.dev.package."*"]
debug = false
"#;

/// Builds the README's consumer outside the checkout, and runs it against a real broker.
#[derive(Parser)]
struct Flags {
    /// Where the new crate gets highmark from
    source: Source,
}

#[derive(Clone, Copy, ValueEnum)]
enum Source {
    /// What `cargo package` makes of the working tree
    Packaged,
    /// The last commit, by a `file://` URL
    Git,
}

fn main() -> ExitCode {
    highmark_tests::exit_code(check(Flags::parse().source))
}

fn check(source: Source) -> Result<()> {
    let this = std::env::current_exe()?;
    let target = this.ancestors().nth(2).context("no target folder")?;
    let scratch = Scratch::new("outside")?;
    let folder = scratch.path();
    write_manifest(source, folder, target)?;

    let (cluster, group, topic) = (shared(), unique("billing"), unique("orders"));
    let mut code = readme_block("rust")?;
    code = replace(&code, "localhost:9092", cluster.bootstrap())?;
    code = replace(&code, "\"billing", &format!("\"{group}"))?;
    code = replace(&code, "\"orders", &format!("\"{topic}"))?;
    fs::create_dir(folder.join("src"))?;
    fs::write(folder.join("src/main.rs"), code)?;
    run(cargo(folder, target).arg("build"))?;

    let (admin, letters) = (cluster.admin(), format!("{topic}.dlq"));
    admin.create_topic(&topic, 3, &[])?;
    admin.create_topic(&letters, 1, &[])?;
    let order = |n: u32| Message::new(format!(r#"{{"cents": {n}}}"#)).key((n % 10).to_string());
    let orders = (0..100).map(order).chain([Message::new("not JSON")]);
    cluster.writer()?.send(&topic, orders)?;

    let mut consumer = scratch.spawn(&mut Command::new(target.join("debug/newcomer")))?;
    admin.wait_until_caught_up(&group, &topic)?;
    nix::sys::signal::kill(Pid::from_raw(consumer.id().try_into()?), Signal::SIGTERM)?;
    wait_until("the consumer to end", || Ok(consumer.try_wait()?.is_some()))?;
    let (status, written) = (consumer.wait()?, admin.log_ends(&letters)?);
    ensure!(status.success(), "the consumer ended with {status}");
    ensure!(written == [1], "wanted one dead letter, saw {written:?}");
    println!("the README's consumer committed 101 records, set one aside, and shut down");
    Ok(())
}

fn write_manifest(source: Source, folder: &Path, target: &Path) -> Result<()> {
    let checkout = Path::new(CHECKOUT).canonicalize()?;
    let (dependency, patch) = match source {
        Source::Git => (format!("git = \"file://{}\"", checkout.display()), None),
        Source::Packaged => {
            unpack(folder, target)?;
            let macros = format!("highmark-macros.path = \"highmark-macros-{VERSION}\"");
            let patch = format!("[patch.crates-io]\n{macros}");
            (format!("path = \"highmark-{VERSION}\""), Some(patch))
        }
    };
    let by_path = "path = \"../highmark/framework\"";
    let dependencies = replace(&readme_block("toml")?, by_path, &dependency)?;
    let manifest = [MANIFEST, &dependencies, &patch.unwrap_or_default()].join("\n");
    fs::write(folder.join("Cargo.toml"), manifest)?;
    // With the versions that are locked here, somebody else's release cannot fail the check.
    fs::copy(checkout.join("Cargo.lock"), folder.join("Cargo.lock"))?;
    Ok(())
}

/// Packages both crates and unpacks them in `folder`. The new crate's build is what verifies them.
fn unpack(folder: &Path, target: &Path) -> Result<()> {
    const CRATES: [&str; 2] = ["highmark-macros", "highmark"];
    run(cargo(Path::new(CHECKOUT), target)
        .args(["package", "--no-verify", "--allow-dirty"])
        .args(CRATES.map(|name| format!("--package={name}"))))?;
    for name in CRATES {
        let archive = target.join(format!("package/{name}-{VERSION}.crate"));
        let mut tar = Command::new("tar");
        run(tar.current_dir(folder).arg("-xzf").arg(archive))?;
    }
    Ok(())
}

/// The README's first code block in `language`.
fn readme_block(language: &str) -> Result<String> {
    let readme = fs::read_to_string(Path::new(CHECKOUT).join("README.md"))?;
    let block = readme.split("```").find(|part| part.starts_with(language));
    let block = block.and_then(|block| block.split_once('\n'));
    let (_, code) = block.with_context(|| format!("the README has no {language} block"))?;
    Ok(code.into())
}

fn replace(text: &str, old: &str, new: &str) -> Result<String> {
    ensure!(text.contains(old), "the README no longer has {old}");
    Ok(text.replace(old, new))
}

fn cargo(folder: &Path, target: &Path) -> Command {
    let mut cargo = Command::new("cargo");
    cargo.current_dir(folder).env("CARGO_TARGET_DIR", target);
    cargo
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("{command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}
