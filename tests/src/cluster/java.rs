//! Kafka's jars, and the Java commands that run them.
//!
//! Maven fetches the jars once into the user's cache. The folder appears by a rename, so one that
//! exists is complete, and a lock keeps concurrent starts from fetching together.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::fcntl::{Flock, FlockArg};

use super::release::{DEFAULT_VERSION, get_kafka_version, parse_major_version};
use crate::Scratch;

const COPY_JARS: &str = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies";
/// Stored beside the jars of a 3.x release.
const LOG4J_1_CONFIG: &str = "log4j.properties";

/// Skips the optimising compiler and the collector's threads, which cost a short run more than
/// they give it.
pub(super) const QUICK_START: &[&str] =
    &["-Xmx768m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];
pub(super) const FULL_SPEED: &[&str] = &["-Xms1g", "-Xmx1g", "-XX:+UseParallelGC"];

/// A command that runs the client `class` from the default release, whichever release the nodes run.
/// The tools' class names and flags differ between releases, and these support every KRaft broker.
pub(super) fn command(scratch: &Scratch, flags: &[&str], class: &str) -> Result<Command> {
    build_command(scratch, DEFAULT_VERSION, flags, class)
}

/// A command that runs the server `class` from the configured release.
pub(super) fn build_server_command(
    scratch: &Scratch,
    flags: &[&str],
    class: &str,
) -> Result<Command> {
    build_command(scratch, get_kafka_version(), flags, class)
}

/// A command that runs `class` from the jars of `version`, with its temporary files in `scratch`.
fn build_command(scratch: &Scratch, version: &str, flags: &[&str], class: &str) -> Result<Command> {
    let uses_log4j_1 = uses_log4j_1(version)?;
    require("java", "Java 17 or later (Debian: default-jre-headless)")?;
    let jar_directory = jars(scratch, version)?;
    let logging_flag = if uses_log4j_1 {
        let config = jar_directory.join(LOG4J_1_CONFIG);
        format!("-Dlog4j.configuration=file:{}", config.display())
    } else {
        "-Dlog4j2.level=WARN".into()
    };
    let mut java = Command::new("java");
    java.args(flags)
        .arg(format!("-Djava.io.tmpdir={}", scratch.path().display()))
        .args(["-XX:-UsePerfData", &logging_flag, "-cp"])
        .arg(jar_directory.join("*"))
        .arg(class);
    Ok(java)
}

fn uses_log4j_1(version: &str) -> Result<bool> {
    Ok(parse_major_version(version)? < 4)
}

fn require(program: &str, package: &str) -> Result<()> {
    let path = env::var_os("PATH").unwrap_or_default();
    ensure!(
        env::split_paths(&path).any(|folder| folder.join(program).is_file()),
        "running Kafka needs `{program}`, which is not on PATH: install {package}"
    );
    Ok(())
}

fn jars(scratch: &Scratch, version: &str) -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no folder to keep Kafka's jars in: set HOME or XDG_CACHE_HOME")?
        .join("highmark");
    let jars = cache.join(format!("kafka-{version}"));
    if jars.is_dir() {
        return Ok(jars);
    }
    require(
        "mvn",
        "Maven (Debian: maven), which fetches Kafka's jars once",
    )?;
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let _lock = Flock::lock(File::create(cache.join("lock"))?, FlockArg::LockExclusive)
        .map_err(|(_, errno)| errno)?;
    if !jars.is_dir() {
        eprintln!("fetching Kafka {version} into {}", jars.display());
        let partial = cache.join("partial");
        if partial.exists() {
            fs::remove_dir_all(&partial)?;
        }
        fetch(scratch, version, &partial)?;
        fs::rename(&partial, &jars)?;
    }
    Ok(jars)
}

fn fetch(scratch: &Scratch, version: &str, into: &Path) -> Result<()> {
    // The SLF4J binding for the release's logging library.
    let (group, artifact, binding_version) = if uses_log4j_1(version)? {
        fs::create_dir_all(into)?;
        fs::write(into.join(LOG4J_1_CONFIG), include_str!("log4j.properties"))?;
        ("org.slf4j", "slf4j-reload4j", "1.7.36")
    } else {
        ("org.apache.logging.log4j", "log4j-slf4j-impl", "2.25.5")
    };
    fs::write(scratch.path().join("pom.xml"), include_str!("pom.xml"))?;
    let mut maven = Command::new("mvn");
    maven
        .current_dir(scratch.path())
        .args(["--batch-mode", "--quiet", COPY_JARS])
        .arg(format!("-Dkafka.version={version}"))
        .arg(format!("-Dlogging.group={group}"))
        .arg(format!("-Dlogging.artifact={artifact}"))
        .arg(format!("-Dlogging.version={binding_version}"))
        .arg(format!("-DoutputDirectory={}", into.display()));
    ensure!(
        scratch
            .spawn_logged(&mut maven, "maven.log")?
            .wait()?
            .success(),
        "Maven could not fetch Kafka {version}; check its access to a repository:\n{}",
        scratch.tail("maven.log")
    );
    Ok(())
}
