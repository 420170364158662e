//! A temporary folder and the processes that work in it, gone when their owner is.
//!
//! Destructors do not run on SIGKILL, nor for statics, so two small shells do the cleaning. The
//! first leads a process group and kills it when the owner's end of a pipe closes, which the kernel
//! does however the owner dies. The second waits for the first and removes the folder.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::wait_until;

const KILL_THE_GROUP: &str = "read -r _; kill -s KILL 0";
// A dying process may add one last file while the folder is being emptied.
const REMOVE_THE_FOLDER: &str = r#"read -r _; rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;

/// A temporary folder and a process group that end with this value or with this process.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    leader: Child,
    janitor: Child,
}

impl Scratch {
    /// Makes `highmark-NAME-…` in the temporary directory.
    pub fn new(name: &str) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(&format!("highmark-{name}-"))
            .tempdir()
            .context("cannot make a temporary folder; check TMPDIR")?;
        let mut leader = shell(KILL_THE_GROUP)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot run /bin/sh")?;
        let janitor = shell(REMOVE_THE_FOLDER)
            .arg(folder.path())
            .stdin(leader.stdout.take().expect("stdout is piped"))
            .stdout(Stdio::null())
            .spawn()
            .context("cannot run /bin/sh")?;
        Ok(Self {
            path: folder.keep(),
            leader,
            janitor,
        })
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Starts `command` in the process group, with no input.
    pub fn spawn(&self, command: &mut Command) -> Result<Child> {
        command
            .process_group(self.leader.id().try_into()?)
            .stdin(Stdio::null())
            .spawn()
            .with_context(|| format!("cannot run {}", command.get_program().display()))
    }

    /// As [`spawn`](Self::spawn), with all output appended to the file `log` in the folder.
    pub fn spawn_logged(&self, command: &mut Command, log: &str) -> Result<Child> {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.path.join(log))?;
        self.spawn(command.stdout(log.try_clone()?).stderr(log))
    }

    /// The text of a file in the folder. Empty if there is none yet.
    pub fn read(&self, file: &str) -> String {
        let bytes = std::fs::read(self.path.join(file)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The last lines of a file in the folder, for an error message.
    pub(crate) fn tail(&self, file: &str) -> String {
        let text = self.read(file);
        let lines: Vec<_> = text.lines().collect();
        lines[lines.len().saturating_sub(40)..].join("\n")
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // `wait` closes the child's input first.
        let _ = self.leader.wait();
        let _ = self.janitor.wait();
    }
}

/// A shell in a group of its own, which a Ctrl-C meant for the owner does not reach.
fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", script, "sh"])
        .process_group(0)
        .stderr(Stdio::null());
    command
}

/// Signals a child that is still running. The id of one that has ended may be another's by now.
pub(crate) fn signal(child: &mut Child, signal: Signal) -> Result<()> {
    if child.try_wait()?.is_none() {
        kill(Pid::from_raw(child.id().try_into()?), signal)?;
    }
    Ok(())
}

/// Waits for a child to end, with a deadline.
pub(crate) fn exit_of(child: &mut Child, what: &str) -> Result<ExitStatus> {
    wait_until(&format!("{what} to exit"), || {
        Ok(child.try_wait()?.is_some())
    })?;
    Ok(child.wait()?)
}
