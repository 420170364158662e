//! The Kafka release that the nodes run, and the group protocols that tests can use with it.

use std::io::{Write, stderr};
use std::sync::LazyLock;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use highmark::Protocol;

/// Set this variable to a release such as `3.9.2`, and every node runs it instead of the default.
pub const KAFKA_VERSION_VARIABLE: &str = "HIGHMARK_TEST_KAFKA_VERSION";
/// The release of the tools, and of the nodes unless [`KAFKA_VERSION_VARIABLE`] is set.
pub(super) const DEFAULT_VERSION: &str = "4.4.0";
/// KRaft mode is production-ready from this major and minor version on.
const MIN_VERSION: (u32, u32) = (3, 3);

/// The release of Apache Kafka that the nodes of a [`Cluster`](super::Cluster) run.
pub fn get_kafka_version() -> &'static str {
    static VERSION: LazyLock<String> = LazyLock::new(|| {
        let version = env::var(KAFKA_VERSION_VARIABLE).ok();
        (version.filter(|version| !version.is_empty())).unwrap_or_else(|| DEFAULT_VERSION.into())
    });
    &VERSION
}

/// Fails unless `version` is `MAJOR.MINOR.PATCH` and at least [`MIN_VERSION`].
pub(super) fn parse_major_version(version: &str) -> Result<u32> {
    let numbers: Option<Vec<u32>> = version.split('.').map(|part| part.parse().ok()).collect();
    let [major, minor, _patch] = numbers
        .and_then(|numbers| <[u32; 3]>::try_from(numbers).ok())
        .with_context(|| {
            format!(
                "{KAFKA_VERSION_VARIABLE}={version} is invalid: expected a version such as 3.9.2"
            )
        })?;
    let (min_major, min_minor) = MIN_VERSION;
    ensure!(
        (major, minor) >= MIN_VERSION,
        "{KAFKA_VERSION_VARIABLE}={version} is unsupported: the nodes run in KRaft mode, which needs \
         Kafka {min_major}.{min_minor} or later"
    );
    Ok(major)
}

/// Whether the configured release has the group protocol of KIP-848.
pub fn supports_kip_848() -> bool {
    // An invalid version is reported when a node starts.
    !matches!(parse_major_version(get_kafka_version()), Ok(..4))
}

/// A test case that selects a group protocol. In a tuple, the first element selects it.
pub trait ProtocolCase {
    /// Whether the protocol is that of KIP-848.
    fn uses_kip_848(&self) -> bool;
}

impl ProtocolCase for Protocol {
    fn uses_kip_848(&self) -> bool {
        *self == Self::Consumer
    }
}

/// Flags of the `worker` program.
impl ProtocolCase for &str {
    fn uses_kip_848(&self) -> bool {
        self.contains("group.protocol=consumer")
    }
}

impl<P: ProtocolCase, T> ProtocolCase for (P, T) {
    fn uses_kip_848(&self) -> bool {
        self.0.uses_kip_848()
    }
}

/// The `cases` whose protocol the configured release supports. Prints a line if it omits any.
pub fn filter_protocols<T: ProtocolCase>(cases: impl IntoIterator<Item = T>) -> Vec<T> {
    let (supported, omitted): (Vec<_>, Vec<_>) = cases
        .into_iter()
        .partition(|case| supports_kip_848() || !case.uses_kip_848());
    if !omitted.is_empty() {
        report_kip_848_omitted();
    }
    supported
}

/// Prints that the current test omits its KIP-848 cases.
pub fn report_kip_848_omitted() {
    let line = format!(
        "{}: omitting the KIP-848 cases, which Kafka {} does not support\n",
        thread::current().name().unwrap_or("unnamed test"),
        get_kafka_version()
    );
    // The test harness captures `eprintln!`, and discards it if the test passes.
    let _ = stderr().write_all(line.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn malformed_or_pre_kraft_version_is_rejected_with_the_variable_name() {
        assert_eq!(parse_major_version("3.9.2").unwrap(), 3);
        for version in ["3.9", "latest", "../3.9.2", "2.8.2", "3.2.3"] {
            let error = parse_major_version(version).unwrap_err().to_string();
            assert!(error.starts_with(&format!("{KAFKA_VERSION_VARIABLE}={version} ")));
        }
    }
}
