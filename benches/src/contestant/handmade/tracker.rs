//! The offsets of one partition that were delivered and that the commit has not passed yet.

use std::collections::VecDeque;

#[derive(Default)]
pub struct Tracker {
    /// Offsets in delivery order, and whether each is finished. The first never is.
    pending: VecDeque<(i64, bool)>,
    passed: usize,
    commit: Option<i64>,
}

/// A delivered record's place in its tracker.
#[derive(Clone, Copy, PartialEq)]
pub struct Ticket(usize);

impl Tracker {
    pub fn deliver(&mut self, offset: i64) -> Ticket {
        self.pending.push_back((offset, false));
        Ticket(self.passed + self.pending.len() - 1)
    }

    pub fn finish(&mut self, ticket: Ticket) {
        self.pending[ticket.0 - self.passed].1 = true;
        while let Some(&(offset, true)) = self.pending.front() {
            self.pending.pop_front();
            self.passed += 1;
            self.commit = Some(offset + 1);
        }
    }

    /// The offset after the unbroken run of finished records.
    pub fn commit(&self) -> Option<i64> {
        self.commit
    }

    pub fn is_drained(&self) -> bool {
        self.pending.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commit_never_passes_an_unfinished_record() {
        let mut tracker = Tracker::default();
        let [a, b, c] = [10, 11, 15].map(|offset| tracker.deliver(offset));
        tracker.finish(c);
        assert_eq!(tracker.commit(), None);
        tracker.finish(a);
        assert_eq!((tracker.commit(), tracker.is_drained()), (Some(11), false));
        tracker.finish(b);
        assert_eq!((tracker.commit(), tracker.is_drained()), (Some(16), true));
    }
}
