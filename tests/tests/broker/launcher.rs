//! The `kafka` program and the cluster behind it: they serve, and leave nothing behind.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use anyhow::{Context, Result, ensure};
use highmark_tests::{Admin, Cluster, Message, Options, Scratch, Signal, wait_until};
use nix::sys::signal::kill;
use nix::unistd::Pid;

/// The program, with a temporary directory of its own in which leftovers would show.
struct Launcher {
    process: Child,
    scratch: Scratch,
}

impl Launcher {
    fn start(adjust: impl FnOnce(&mut Command, &Scratch) -> Result<()>) -> Result<Self> {
        let scratch = Scratch::new("launcher")?;
        fs::create_dir(scratch.path().join("tmp"))?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_kafka"));
        command
            .arg("--quick-start")
            .env("TMPDIR", scratch.path().join("tmp"))
            .stdout(fs::File::create(scratch.path().join("stdout"))?)
            .stderr(fs::File::create(scratch.path().join("stderr"))?);
        adjust(&mut command, &scratch)?;
        Ok(Self {
            process: scratch.spawn(&mut command)?,
            scratch,
        })
    }

    fn bootstrap(&mut self) -> Result<String> {
        wait_until("the address", || {
            ensure!(
                self.process.try_wait()?.is_none(),
                "{}",
                self.scratch.read("stderr")
            );
            Ok(self.scratch.read("stdout").ends_with('\n'))
        })?;
        let printed = self.scratch.read("stdout");
        let port = printed
            .strip_prefix("bootstrap=127.0.0.1:")
            .context(printed.clone())?;
        Ok(format!("127.0.0.1:{}", port.trim_end().parse::<u16>()?))
    }

    fn signal(&mut self, signal: Signal) -> Result<ExitStatus> {
        kill(Pid::from_raw(self.process.id().try_into()?), signal)?;
        self.wait()
    }

    fn wait(&mut self) -> Result<ExitStatus> {
        wait_until("the launcher to exit", || {
            Ok(self.process.try_wait()?.is_some())
        })?;
        Ok(self.process.wait()?)
    }

    fn files(&self) -> Result<usize> {
        Ok(fs::read_dir(self.scratch.path().join("tmp"))?.count())
    }
}

#[test]
fn it_serves_once_it_prints_its_address_and_cleans_up_on_sigterm() -> Result<()> {
    let mut launcher = Launcher::start(|_, _| Ok(()))?;
    let bootstrap = launcher.bootstrap()?;
    TcpStream::connect(&bootstrap)?;
    assert_eq!(Admin::new(&bootstrap)?.group("nobody")?.members, []);
    assert_eq!(launcher.files()?, 1);

    assert!(launcher.signal(Signal::SIGTERM)?.success());
    assert!(TcpStream::connect(&bootstrap).is_err());
    assert_eq!(launcher.files()?, 0);
    Ok(())
}

#[test]
fn killing_the_launcher_leaves_no_broker_and_no_folder() -> Result<()> {
    let mut launcher = Launcher::start(|_, _| Ok(()))?;
    let bootstrap = launcher.bootstrap()?;
    launcher.signal(Signal::SIGKILL)?;
    wait_until("the broker to end", || {
        Ok(TcpStream::connect(&bootstrap).is_err())
    })?;
    wait_until("the folder to go", || Ok(launcher.files()? == 0))
}

#[test]
fn sigint_during_the_start_leaves_no_folder() -> Result<()> {
    let mut launcher = Launcher::start(|_, _| Ok(()))?;
    wait_until("the folder to fill", || {
        let folder = fs::read_dir(launcher.scratch.path().join("tmp"))?
            .next()
            .transpose()?;
        Ok(folder.is_some_and(|folder| folder.path().join("node-1.log").exists()))
    })?;
    assert!(launcher.signal(Signal::SIGINT)?.success());
    wait_until("the folder to go", || Ok(launcher.files()? == 0))
}

#[test]
fn missing_java_is_named() -> Result<()> {
    let error = error_with_only(&["rm"])?;
    assert!(error.contains("install Java 17 or later"), "{error}");
    Ok(())
}

#[test]
fn missing_maven_is_named() -> Result<()> {
    let error = error_with_only(&["rm", "java"])?;
    assert!(error.contains("install Maven"), "{error}");
    Ok(())
}

/// What the launcher says with an empty cache and only these programs on its path.
fn error_with_only(programs: &[&str]) -> Result<String> {
    let mut launcher = Launcher::start(|command, scratch| {
        for program in programs {
            symlink(find(program)?, scratch.path().join(program))?;
        }
        command
            .env("PATH", scratch.path())
            .env("XDG_CACHE_HOME", scratch.path());
        Ok(())
    })?;
    assert_eq!(launcher.wait()?.code(), Some(1));
    assert_eq!(launcher.files()?, 0);
    Ok(launcher.scratch.read("stderr"))
}

fn find(program: &str) -> Result<PathBuf> {
    std::env::split_paths(&std::env::var("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
        .with_context(|| format!("{program} is not on PATH"))
}

#[test]
fn a_cluster_of_three_keeps_its_records_through_the_loss_of_a_node() -> Result<()> {
    let cluster = Cluster::start(Options::new().nodes(3))?;
    let topic = cluster.admin().topic("replicated", 3)?;
    let one_each = || (0..3).map(|partition| Message::new("x").partition(partition));
    cluster.writer()?.send(&topic, one_each())?;

    cluster.stop(2)?;
    cluster.writer()?.send(&topic, one_each())?;
    cluster.restart(&[2])?;
    let admin = Admin::new(cluster.bootstrap())?;
    assert_eq!(admin.brokers()?.len(), 3);
    assert_eq!(admin.log_ends(&topic)?, [2, 2, 2]);
    Ok(())
}
