//! Puts a ledger before the history checker. A ledger names no members and holds no commits.

use std::time::Duration;

use super::{Ledger, Step};
use crate::history::{Deed, Entry, History, Promises};
use crate::{Findings, Order, Sent};

impl Ledger {
    /// The events, as the deeds of one member.
    pub(crate) fn entries(&self, member: usize) -> impl Iterator<Item = Entry> {
        self.events.iter().map(move |event| {
            let place = event.place.clone();
            Entry {
                at: Duration::from_micros(event.micros as u64),
                member,
                deed: match event.step {
                    Step::Start => Deed::Start(place, None),
                    Step::Ok => Deed::Finish(place, None),
                    Step::Err => Deed::Fail(place, None),
                },
            }
        })
    }

    /// Compares the ledger with `sent`, the records that should have succeeded.
    pub fn check(&self, sent: &[Sent], order: Order) -> Findings {
        let history = History {
            sent: sent.to_vec(),
            entries: self.entries(0).collect(),
            ..History::default()
        };
        history.check(&Promises::of(order))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Place;

    /// Checks a story such as `"start 0, ok 0"` against one record for each letter of `keys`,
    /// where `-` is no key.
    fn check(keys: &str, story: &str, order: Order) -> Findings {
        let sent: Vec<_> = (0..)
            .zip(keys.bytes())
            .map(|(offset, key)| Sent {
                place: at(offset),
                key: (key != b'-').then(|| vec![key]),
            })
            .collect();
        let lines = story
            .split(", ")
            .map(|event| event.replace(' ', " 1 t 0 ") + " 1\n");
        lines
            .collect::<String>()
            .parse::<Ledger>()
            .unwrap()
            .check(&sent, order)
    }

    fn at(offset: i64) -> Place {
        Place::new("t", 0, offset)
    }

    #[test]
    fn a_retry_in_place_is_no_fault() {
        let story = "start 0, err 0, start 0, ok 0, start 1, ok 1";
        check("aa", story, Order::Partition).exactly_once().unwrap();
    }

    #[test]
    fn a_record_that_only_failed_is_lost() {
        let findings = check("ab", "start 0, err 0, start 1, ok 1", Order::Key);
        assert_eq!(findings.lost, [at(0)]);
        assert!(findings.at_least_once().is_err());
    }

    #[test]
    fn a_replay_after_a_crash_repeats_but_keeps_order() {
        let story = "start 0, ok 0, start 1, start 0, ok 0, start 1, ok 1";
        let findings = check("aa", story, Order::Key);
        findings.at_least_once().unwrap();
        assert_eq!(findings.duplicates, [at(0)]);
        assert!(findings.exactly_once().is_err());
    }

    #[test]
    fn a_replay_that_jumps_ahead_is_out_of_order() {
        let story = "start 0, ok 0, start 1, ok 1, start 0, ok 0, start 2, ok 2";
        assert_eq!(check("aaa", story, Order::Key).out_of_order, [at(2)]);
    }

    #[test]
    fn overtaking_is_a_fault_only_within_a_chain() {
        let story = "start 1, ok 1, start 0, ok 0";
        assert_eq!(check("ab", story, Order::Partition).out_of_order, [at(1)]);
        assert_eq!(check("aa", story, Order::Key).out_of_order, [at(1)]);
        check("ab", story, Order::Key).exactly_once().unwrap();
        check("--", story, Order::Key).exactly_once().unwrap();
        check("aa", story, Order::Any).exactly_once().unwrap();
    }

    #[test]
    fn two_attempts_at_once_on_a_key_overlap() {
        let story = "start 0, start 1, ok 0, ok 1";
        assert_eq!(check("aa", story, Order::Key).overlapping, [at(1)]);
        let story = "start 0, start 0, ok 0, ok 0";
        assert_eq!(check("a", story, Order::Key).overlapping, [at(0)]);
    }

    #[test]
    fn arrival_order_allows_one_unstarted_record_for_each_other_worker() {
        let story = "start 2, start 0, start 1, ok 0, ok 1, ok 2";
        let with = |concurrency| check("---", story, Order::Arrival { concurrency }).out_of_order;
        assert_eq!(with(3), []);
        assert_eq!(with(2), [at(2)]);
    }

    #[test]
    fn a_record_that_was_never_sent_is_unexpected() {
        let findings = check("a", "start 0, ok 0, start 7, ok 7", Order::Key);
        assert_eq!(findings.unexpected, [at(7)].into());
    }
}
