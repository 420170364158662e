//! Network traffic, from Linux's counters. Nothing stands between a contestant and the broker.

use std::collections::HashMap;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// A socket's counters vanish when it closes, so they are sampled at this interval.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

/// The bytes that the processes have written to sockets and files, by `write` and `sendfile`.
///
/// For a broker with no producer this is its responses, those on closed connections included.
pub fn read_written_bytes(process_ids: &[u32]) -> Result<u64> {
    let read_counter = |process_id: &u32| -> Result<u64> {
        let path = format!("/proc/{process_id}/io");
        let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        let value = text.lines().find_map(|line| line.strip_prefix("wchar: "));
        Ok(value
            .with_context(|| format!("{path} has no wchar"))?
            .parse()?)
    };
    process_ids.iter().map(read_counter).sum()
}

/// What a process sent during an interval.
pub struct Requests {
    /// TCP segments with data. On loopback, a request under 32 KiB in one write is one segment.
    pub count: u64,
    /// The most connections that were open at a time.
    pub connection_count: usize,
}

/// Watches the TCP sockets of `process_id` for `duration`.
pub fn count_requests(process_id: u32, duration: Duration) -> Result<Requests> {
    let deadline = Instant::now() + duration;
    let initial = read_segment_counts(process_id)?;
    ensure!(
        !initial.is_empty(),
        "`ss` lists no connection of process {process_id}"
    );
    let (mut latest, mut connection_count) = (initial.clone(), initial.len());
    while let Some(remaining) = deadline.checked_duration_since(Instant::now()) {
        sleep(remaining.min(SAMPLE_INTERVAL));
        let sample = read_segment_counts(process_id)?;
        connection_count = connection_count.max(sample.len());
        latest.extend(sample);
    }
    Ok(Requests {
        count: (latest.values().sum::<u64>()).saturating_sub(initial.values().sum()),
        connection_count,
    })
}

fn read_segment_counts(process_id: u32) -> Result<HashMap<String, u64>> {
    let output = Command::new("ss")
        .args(
            "--tcp --info --processes --numeric --oneline --no-header state established".split(' '),
        )
        .output()
        .context("cannot run `ss`, which reads socket counters: install iproute2")?;
    ensure!(
        output.status.success(),
        "`ss` failed ({}): {}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(parse_segment_counts(
        &String::from_utf8_lossy(&output.stdout),
        process_id,
    ))
}

/// The data segments that each socket of `process_id` has sent, by its pair of addresses.
fn parse_segment_counts(listing: &str, process_id: u32) -> HashMap<String, u64> {
    let owner = format!(",pid={process_id},");
    let parse_line = |line: &str| {
        let fields = || line.split_whitespace();
        let addresses = Vec::from_iter(fields().skip(2).take(2)).join(" ");
        // `ss` omits a counter that is 0.
        let count = fields().find_map(|field| field.strip_prefix("data_segs_out:")?.parse().ok());
        (addresses, count.unwrap_or(0))
    };
    let lines = listing.lines().filter(|line| line.contains(&owner));
    lines.map(parse_line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segment_counts_cover_only_the_given_process() {
        let listing = r#"
0 0 127.0.0.1:1 127.0.0.1:9 users:(("a",pid=7,fd=3)) cubic segs_out:30 data_segs_out:12 data_segs_in:11
0 0 127.0.0.1:2 127.0.0.1:9 users:(("a",pid=7,fd=4)) cubic segs_out:2
0 0 127.0.0.1:9 127.0.0.1:1 users:(("b",pid=77,fd=3)) cubic segs_out:30 data_segs_out:11"#;
        let expected = [
            ("127.0.0.1:1 127.0.0.1:9", 12),
            ("127.0.0.1:2 127.0.0.1:9", 0),
        ];
        assert_eq!(
            parse_segment_counts(listing, 7),
            HashMap::from(expected.map(|(addresses, count)| (addresses.into(), count)))
        );
    }
}
