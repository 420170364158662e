//! Weaves what the handlers do and what the cluster saw into one history.
//!
//! Truncation lets two records share an offset. So a record's place in the history is its serial
//! number, which it carries as its timestamp, and a commit is the serial of the next record to read.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use highmark::testing::journal::{self, Fact};
use highmark::testing::{Cluster, Message};
use highmark::{RawRecord, TopicPartition};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::plan::POLL_INTERVAL;
use crate::history::{Deed, Entry, History, Partition};
use crate::{Place, Sent};

/// A hand-over need not outwait a copy of a stalled commit that comes this late.
const LATEST_COPY: Duration = Duration::from_secs(1);

pub(super) fn place_of(record: &RawRecord) -> Place {
    let serial = record.timestamp().expect("each record has a serial");
    Place::new(record.topic(), record.partition(), serial)
}

fn home(partition: &TopicPartition) -> Partition {
    (partition.topic().into(), partition.partition())
}

#[derive(Clone)]
pub(super) struct Recorder(Arc<Mutex<Notes>>);

pub(super) struct Notes {
    cluster: Cluster,
    born: Instant,
    drain_deadline: Duration,
    /// How much of the cluster's journal is in the history.
    read: usize,
    pub history: History,
    /// The serial at each offset of each log.
    pub logs: BTreeMap<Partition, BTreeMap<i64, i64>>,
    members: HashMap<usize, Standing>,
    commits_held: bool,
    /// Evictions that no fault accounts for.
    pub wrongly_evicted: Vec<usize>,
}

/// What decides whether a member's hand-over had to be clean.
#[derive(Default)]
struct Standing {
    owned: BTreeSet<Partition>,
    revoked: HashMap<Partition, Duration>,
    stopping: Option<Duration>,
    /// When a fault last hindered its commits.
    hindered: Option<Duration>,
    cut: bool,
    /// After a cut it may hear of a revoke too late.
    excused_until: Duration,
    may_be_evicted: bool,
}

impl Recorder {
    /// The cluster must be new.
    pub fn new(cluster: &Cluster, drain_deadline: Duration) -> Self {
        Self(Arc::new(Mutex::new(Notes {
            cluster: cluster.clone(),
            born: Instant::now(),
            drain_deadline,
            read: 0,
            history: History::default(),
            logs: BTreeMap::new(),
            members: HashMap::new(),
            commits_held: false,
            wrongly_evicted: Vec::new(),
        })))
    }

    /// The notes, with all that the cluster has seen so far.
    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        let mut notes = self.0.lock();
        for entry in notes.cluster.journal_from(notes.read) {
            notes.read += 1;
            notes.translate(entry);
        }
        notes
    }

    pub fn write(&self, member: usize, deed: Deed) {
        let mut notes = self.notes();
        let at = notes.born.elapsed();
        notes.history.entries.push(Entry { at, member, deed });
    }
}

impl Notes {
    pub fn send(&mut self, (topic, partition): &Partition, message: Message) -> Place {
        let serial = self.history.sent.len() as i64;
        let message = message.partition(*partition).timestamp(serial);
        let record = self.cluster.send(topic, message);
        let place = place_of(&record);
        let log = self.logs.entry((topic.clone(), *partition)).or_default();
        log.insert(record.offset(), serial);
        let key = record.key().map(Vec::from);
        self.history.sent.push(Sent {
            place: place.clone(),
            key,
        });
        place
    }

    /// Notes that the broker drops the records at these offsets.
    pub fn remove(&mut self, home: &Partition, gone: impl Fn(i64) -> bool) {
        let log = self.logs.entry(home.clone()).or_default();
        log.retain(|&offset, &mut serial| {
            if gone(offset) {
                self.history
                    .removed
                    .insert(Place::new(&home.0, home.1, serial));
            }
            !gone(offset)
        });
    }

    pub fn stopping(&mut self, member: usize) {
        let now = self.born.elapsed();
        self.standing(member).stopping.get_or_insert(now);
    }

    /// A drain that is under way need not be clean.
    pub fn hinder(&mut self, member: usize) {
        self.standing(member).hindered = Some(self.born.elapsed());
    }

    pub fn may_evict(&mut self, member: usize, may: bool) {
        self.standing(member).may_be_evicted = may;
    }

    pub fn cut(&mut self, member: usize, cut: bool) {
        self.hinder(member);
        let until = self.born.elapsed() + POLL_INTERVAL;
        let standing = self.standing(member);
        if std::mem::replace(&mut standing.cut, cut) {
            standing.excused_until = until;
        }
    }

    pub fn hold_commits(&mut self, held: bool) {
        self.commits_held = held;
        let now = Some(self.born.elapsed());
        self.members.values_mut().for_each(|it| it.hindered = now);
    }

    fn standing(&mut self, member: usize) -> &mut Standing {
        self.members.entry(member).or_default()
    }

    fn translate(&mut self, journal::Entry { at, member, fact }: journal::Entry) {
        let standing = self.members.entry(member).or_default();
        let homes = |partitions: Vec<TopicPartition>| Vec::from_iter(partitions.iter().map(home));
        let deeds = match fact {
            Fact::DeadLettered(record) => vec![Deed::DeadLetter(place_of(&record))],
            Fact::Committed {
                partition,
                resume,
                sent,
                late_by,
                ..
            } => {
                let log = self.logs.entry(home(&partition)).or_default();
                let next = log.range(resume..).next().map(|(_, &serial)| serial);
                let serial = next.unwrap_or(self.history.sent.len() as i64);
                let place = Place::new(partition.topic(), partition.partition(), serial);
                if late_by >= Some(LATEST_COPY) {
                    standing.hindered = Some(at);
                }
                vec![match late_by {
                    None => Deed::Commit(place, sent),
                    Some(_) => Deed::LateCommit(place, sent),
                }]
            }
            Fact::Located(partition, _) => vec![Deed::Begin(home(&partition))],
            Fact::Assigned(partitions) => {
                standing.owned.extend(partitions.iter().map(home));
                homes(partitions).into_iter().map(Deed::Own).collect()
            }
            Fact::Revoked(partitions) => {
                standing
                    .revoked
                    .extend(partitions.iter().map(|it| (home(it), at)));
                return;
            }
            Fact::CommitFailed(_) => return standing.hindered = Some(at),
            Fact::Released(partitions) => self.part(member, homes(partitions), at),
            Fact::Closed => {
                let owned = standing.owned.iter().cloned().collect();
                self.part(member, owned, at)
            }
            Fact::Evicted(partitions) => {
                if !standing.may_be_evicted && !standing.cut && at >= standing.excused_until {
                    self.wrongly_evicted.push(member);
                }
                standing.owned.clear();
                standing.revoked.clear();
                homes(partitions).into_iter().map(Deed::Forfeit).collect()
            }
            Fact::Started(..) | Fact::Ended(..) | Fact::Lost | Fact::Crashed => return,
        };
        let entries = deeds.into_iter().map(|deed| Entry { at, member, deed });
        self.history.entries.extend(entries);
    }

    fn part(&mut self, member: usize, partitions: Vec<Partition>, at: Duration) -> Vec<Deed> {
        let standing = self.members.entry(member).or_default();
        let deeds = partitions.into_iter().map(|partition| {
            standing.owned.remove(&partition);
            let revoked = standing.revoked.remove(&partition);
            let began = revoked.into_iter().chain(standing.stopping).min();
            let clean = began.is_some_and(|began| {
                at - began < self.drain_deadline && standing.hindered < Some(began)
            });
            match clean && !standing.cut && !self.commits_held {
                true => Deed::HandOver(partition),
                false => Deed::Forfeit(partition),
            }
        });
        deeds.collect()
    }
}
