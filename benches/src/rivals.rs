//! Builds the rivals that are programs of their own, with the script `rivals/build`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::job::Contestant;

pub const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/rivals/build");

pub struct Built {
    pub versions: String,
    pub command: Vec<String>,
}

/// The script prints a line of versions and then one argument a line, or fails with a last line on why.
pub fn build(script: &Path, rival: Contestant) -> Result<Built> {
    let mut command = Command::new(script);
    // `cargo run` sets these, and build scripts that watch them would run again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
    let output = command.arg(rival.name()).output();
    let output = output.context("cannot run the rivals' build script")?;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        match errors.trim().lines().last() {
            Some(reason) => bail!("{reason}"),
            None => bail!("the build failed ({})", output.status),
        }
    }
    let printed = String::from_utf8_lossy(&output.stdout);
    let mut lines = printed.lines().map(String::from);
    Ok(Built {
        versions: lines.next().context("the build printed nothing")?,
        command: lines.collect(),
    })
}
