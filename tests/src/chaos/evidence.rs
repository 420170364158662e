//! Puts one group's run before the checker, as a history from three sources on one clock: attempts from
//! the handlers' ledgers, commits from the brokers, and who had which partition from the pools' logs.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};

use super::commits::Stored;
use super::crew::Crew;
use super::{Summary, TOPIC};
use crate::history::{Deed, Entry, History, Partition, Promises};
use crate::{Ledger, Scratch, Sent};

/// How long after a handler's last line its pool may still not know that it has ended.
const SLACK: Duration = Duration::from_secs(1);
/// How long after a request has timed out the broker may still carry it out.
const LATEST: Duration = Duration::from_secs(60);

pub(super) fn judge(
    crew: &Crew,
    scratch: &Scratch,
    sent: &[Sent],
    commits: &[Stored],
    summary: &mut Summary,
) -> Result<()> {
    let (mut entries, mut timeouts) = (Vec::new(), Vec::new());
    for (member, name) in crew.names.iter().enumerate() {
        let ledger: Ledger = scratch.read(&format!("{name}.ledger")).parse()?;
        let log = scratch.read(&format!("{name}.log"));
        ensure!(!log.contains("panicked"), "worker {name} panicked");
        for line in log.lines().filter(|line| line.contains("Timed out")) {
            timeouts.push(time_of(line)?);
        }
        let custody = custody(member, &log)?;
        ensure!(
            !custody.is_empty() || ledger.events.is_empty(),
            "worker {name} handled records, but its log shows no assignment"
        );
        let mut own = Vec::from_iter(custody.into_iter().chain(ledger.entries(member)));
        own.sort_by_key(|entry| entry.at);
        entries.extend(without_stale_assignments(own));
    }
    entries.sort_by_key(|entry| entry.at);
    ensure!(!commits.is_empty(), "the brokers hold no commit");
    let timely = timely(commits, &timeouts);
    summary.late_commits += commits.len() - timely.len();
    entries.extend(owners_commits(&entries, &timely));
    entries.sort_by_key(|entry| entry.at);
    for entry in &entries {
        summary.hand_overs += usize::from(matches!(entry.deed, Deed::HandOver(_)));
        summary.forfeits += usize::from(matches!(entry.deed, Deed::Forfeit(_)));
    }

    let history = History {
        sent: sent.to_vec(),
        entries,
        ..History::default()
    };
    let mut findings = history.check(&Promises::of(crew.group.order));
    // A stored commit does not name its sender.
    findings.foreign_commits.clear();
    summary.commits += commits.len();
    summary.repeats += findings.duplicates.len();
    let verdict = findings.at_least_once();
    if verdict.is_err() {
        let lines = history.entries.iter().map(|entry| {
            let at = humantime::format_rfc3339_micros(UNIX_EPOCH + entry.at);
            format!("{at} {} {:?}\n", crew.names[entry.member], entry.deed)
        });
        let file = scratch.path().join(format!("{}.history", crew.group.name));
        std::fs::write(file, lines.collect::<String>())?;
    }
    verdict
}

/// A member that wakes from a freeze can report an assignment that has long been another's, and then its
/// loss. So one that is forfeited with no record finished takes the partition from nobody.
fn without_stale_assignments(mut entries: Vec<Entry>) -> Vec<Entry> {
    let mut fruitless = HashSet::new();
    entries.reverse();
    entries.retain(|entry| {
        match &entry.deed {
            Deed::Forfeit((_, partition)) => _ = fruitless.insert(*partition),
            Deed::Finish(place, _) => _ = fruitless.remove(&place.partition),
            Deed::Own((_, partition)) => return !fruitless.remove(partition),
            _ => {}
        }
        true
    });
    entries.reverse();
    entries
}

fn time_of(line: &str) -> Result<Duration> {
    let time = line.split_whitespace().next().unwrap_or_default();
    Ok(humantime::parse_rfc3339(time)?.duration_since(UNIX_EPOCH)?)
}

/// Leaves out the commits that a stalled broker stored after newer ones, from a connection that its
/// client had given up. No client can prevent those. Any other step back stays, for the checker to find.
fn timely<'a>(commits: &'a [Stored], timeouts: &[Duration]) -> Vec<&'a Stored> {
    let mut highest = HashMap::new();
    let timely = commits.iter().filter(|Stored { place, at, .. }| {
        let highest = highest.entry(place.partition).or_insert(place.offset);
        *highest = place.offset.max(*highest);
        let excuses = |&timeout: &Duration| (timeout..timeout + LATEST).contains(at);
        place.offset == *highest || !timeouts.iter().any(excuses)
    });
    timely.collect()
}

/// A hand-over counts as whole unless the pool has said that its last commit did not land.
fn custody(member: usize, log: &str) -> Result<Vec<Entry>> {
    let (mut entries, mut uncommitted) = (Vec::new(), HashSet::new());
    for line in log.lines() {
        let Some((before, list)) = line.split_once(&format!(" {TOPIC}[")) else {
            continue;
        };
        let changes = ["assigned", "the last commit of", "handed over", "lost"];
        if !changes.iter().any(|change| before.ends_with(change)) {
            continue;
        }
        let at = time_of(line)?;
        for number in numbers(list)? {
            let home: Partition = (TOPIC.into(), number);
            let deeds = if before.ends_with("assigned") {
                vec![Deed::Own(home.clone()), Deed::Begin(home)]
            } else if before.ends_with("the last commit of") {
                uncommitted.insert(home);
                continue;
            } else if before.ends_with("handed over") && !uncommitted.remove(&home) {
                vec![Deed::HandOver(home)]
            } else {
                vec![Deed::Forfeit(home)]
            };
            entries.extend(deeds.into_iter().map(|deed| Entry { at, member, deed }));
        }
    }
    Ok(entries)
}

/// The partitions of a list in a log, from behind its opening bracket: `0-2, 7]`.
fn numbers(list: &str) -> Result<Vec<i32>> {
    let (list, _) = list.split_once(']').context("a list in a log has no end")?;
    let mut numbers = Vec::new();
    for range in list.split(", ") {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        numbers.extend(first.parse::<i32>()?..=last.parse()?);
    }
    Ok(numbers)
}

/// Ascribes each commit to its partition's latest owner. One commit is in flight at a time, so it was
/// sent after the one before it was stored, unless it is that one again.
fn owners_commits(entries: &[Entry], commits: &[&Stored]) -> Vec<Entry> {
    let mut entries = entries.iter().peekable();
    let mut owners = HashMap::new();
    let mut latest: HashMap<i32, (&Stored, Duration)> = HashMap::new();
    let ascribed = commits.iter().map(|&commit| {
        while let Some(entry) = entries.next_if(|entry| entry.at <= commit.at) {
            if let Deed::Own((_, partition)) = entry.deed {
                owners.insert(partition, entry.member);
            }
        }
        let Stored {
            place, metadata, ..
        } = commit;
        let sent = match latest.get(&place.partition) {
            Some(&(last, sent)) if (&last.place, &last.metadata) == (place, metadata) => sent,
            Some((last, _)) => last.at.saturating_sub(SLACK),
            None => Duration::ZERO,
        };
        latest.insert(place.partition, (commit, sent));
        Entry {
            // The end of its millisecond.
            at: commit.at + Duration::from_millis(1),
            member: owners.get(&place.partition).copied().unwrap_or_default(),
            deed: Deed::Commit(place.clone(), sent),
        }
    });
    ascribed.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Place;

    #[test]
    fn a_list_of_partitions_is_read_with_its_ranges() {
        assert_eq!(numbers("0-2, 7] after 3s").unwrap(), [0, 1, 2, 7]);
    }

    #[test]
    fn only_an_assignment_that_is_forfeited_unused_is_left_out() {
        let home = || (TOPIC.to_owned(), 0);
        let (own, forfeit) = (|| Deed::Own(home()), || Deed::Forfeit(home()));
        let finish = Deed::Finish(Place::new(TOPIC, 0, 0), None);
        let deeds = [own(), forfeit(), own(), finish, forfeit(), own()];
        let at = Duration::ZERO;
        let entries = deeds.map(|deed| Entry {
            at,
            member: 0,
            deed,
        });
        assert_eq!(without_stale_assignments(entries.to_vec()), entries[1..]);
    }
}
