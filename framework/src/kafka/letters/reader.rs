//! Reads a dead-letter topic for a replay, up to where the topic ended at the start.
//!
//! It returns one round of letters at a time, which the caller commits before it reads the next. It joins no
//! group.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Wake, Waker};

use tokio::sync::Notify;

use super::retry::{RETRY_TIMEOUT, retry_request};
use crate::client::Commit;
use crate::client::admin::{Admin, Request};
use crate::client::fetcher::{CursorId, FetchEvent, Fetcher};
use crate::engine::checkpoint::{self, STAMP_LEN};
use crate::kafka::config::Config;
use crate::kafka::protocol::admin::{NativeAdmin, collect_results};
use crate::kafka::protocol::cluster::{Cluster, Committer, Coordinator};
use crate::kafka::protocol::connection::with_timeout;
use crate::kafka::protocol::fetcher::NativeFetcher;
use crate::settings::budget::Load;
use crate::settings::subscription::Subscription;
use crate::vocabulary::failure::BoxError;
use crate::vocabulary::partition::{Epoch, Position, Source};
use crate::vocabulary::record::RawRecord;

/// A round may exceed the bytes by one letter.
const ROUND_LIMIT: Load = Load {
    records: 1_000,
    bytes: 16 << 20,
};
const CURSOR_ALLOWANCE: usize = 1 << 20;

#[derive(Default)]
struct FetchSignal(Notify);

impl Wake for FetchSignal {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// A partition that has letters left.
struct Cursor {
    source: Arc<Source>,
    next_offset: i64,
    end_offset: i64,
}

#[derive(Default)]
struct Round {
    letters: Vec<RawRecord>,
    byte_count: usize,
}

pub(super) struct Reader {
    cluster: Cluster,
    coordinator: Arc<Coordinator>,
    fetcher: Box<dyn Fetcher>,
    signal: Arc<FetchSignal>,
    cursors: BTreeMap<CursorId, Cursor>,
    /// The cursors that have data, each with the size of its next record.
    readable: VecDeque<(CursorId, usize)>,
}

impl Reader {
    /// Starts at the committed offsets of `group`.
    pub async fn open(
        cluster: &Cluster,
        config: &Config,
        topic: &str,
        group: &str,
    ) -> Result<Self, BoxError> {
        let admin: &dyn Admin = &NativeAdmin::new(cluster.clone(), group, config.reads_committed());
        let topics = Arc::new(Subscription::new([topic.into()], Vec::new())?);
        let starts = retry_request(|| admin.send(Request::Starts(topics.clone()))).await?;
        if starts.is_empty() {
            return Err("it does not exist; correct its name".into());
        }
        let incarnation = cluster.get_incarnation(topic);
        let partitions = Vec::from_iter(starts.keys().cloned());
        let ends = retry_request(|| admin.send(Request::Ends(partitions.clone()))).await?;
        let commits = retry_request(|| admin.send(Request::Commits(partitions.clone()))).await?;

        let signal = Arc::new(FetchSignal::default());
        let waker = Waker::from(signal.clone());
        let mut reader = Self {
            cluster: cluster.clone(),
            coordinator: Arc::new(Coordinator::new(group)),
            fetcher: Box::new(NativeFetcher::new(cluster.clone(), config, waker)),
            signal,
            cursors: BTreeMap::new(),
            readable: VecDeque::new(),
        };
        for (slot, (partition, end_offset)) in (0..).zip(ends) {
            // A commit past the end is from a log that has since been truncated or recreated.
            let commit = commits.get(&partition).filter(|&&it| it <= end_offset);
            let next_offset = *commit.max(starts.get(&partition)).unwrap_or(&0);
            let source = Source::new(partition, Epoch { slot, serial: 0 });
            source.bind(incarnation);
            reader.open_cursor(Cursor {
                source,
                next_offset,
                end_offset,
            });
        }
        Ok(reader)
    }

    /// The next letters, in order of offset within each partition. There are none at the end.
    pub async fn read_round(&mut self) -> Result<Vec<RawRecord>, BoxError> {
        let (mut round, mut events) = (Round::default(), Vec::new());
        loop {
            self.fetcher.poll(&mut events);
            for (id, event) in events.drain(..) {
                self.handle_event(id, event, &mut round)?;
            }
            let remaining = Load {
                records: ROUND_LIMIT.records.saturating_sub(round.letters.len()),
                bytes: ROUND_LIMIT.bytes.saturating_sub(round.byte_count),
            };
            if remaining.records == 0 || remaining.bytes == 0 || self.cursors.is_empty() {
                return Ok(round.letters);
            }
            if let Some((id, next_record_bytes)) = self.readable.pop_front() {
                let bytes = remaining.bytes.max(next_record_bytes);
                self.fetcher.read(id, Load { bytes, ..remaining });
                tokio::task::yield_now().await;
            } else if round.letters.is_empty() {
                let woken = tokio::time::timeout(RETRY_TIMEOUT, self.signal.0.notified()).await;
                woken.map_err(|_| format!("no letter came for {RETRY_TIMEOUT:?}"))?;
            } else {
                return Ok(round.letters);
            }
        }
    }

    /// Commits past a round's `letters`, but not past any of `unwritten`.
    pub async fn commit(
        &mut self,
        letters: &[RawRecord],
        unwritten: &[RawRecord],
    ) -> Result<(), BoxError> {
        let mut offsets = BTreeMap::new();
        for letter in letters {
            let source = &letter.chunk.source;
            offsets.insert(source.epoch, (source, letter.offset() + 1));
        }
        for letter in unwritten {
            let entry = offsets.entry(letter.chunk.source.epoch);
            entry.and_modify(|(_, offset)| *offset = letter.offset().min(*offset));
        }
        let commits = offsets.into_values();
        let commits: Arc<[Commit]> = commits.map(|(it, at)| create_commit(it, at)).collect();
        let (cluster, coordinator) = (&self.cluster, &self.coordinator);
        let send_commit = || {
            let (coordinator, commits) = (coordinator.clone(), commits.clone());
            let task = cluster.spawn(|cluster| async move {
                let request =
                    coordinator.commit_offsets(&cluster, &Committer::Standalone, &commits);
                collect_results::<_, Vec<_>>(with_timeout(RETRY_TIMEOUT, request).await?)
            });
            async { task.await? }
        };
        match retry_request(send_commit).await {
            Ok(_) => Ok(()),
            Err(error) => Err(format!("the progress was not committed: {error}").into()),
        }
    }

    fn open_cursor(&mut self, cursor: Cursor) {
        if cursor.next_offset < cursor.end_offset {
            let id = CursorId {
                epoch: cursor.source.epoch,
                index: 0,
            };
            let position = Position::at(cursor.next_offset);
            (self.fetcher).open(id, cursor.source.clone(), position, CURSOR_ALLOWANCE);
            self.cursors.insert(id, cursor);
        }
    }

    fn close_cursor(&mut self, id: CursorId) -> Option<Cursor> {
        self.fetcher.close(id);
        self.readable.retain(|&(readable, _)| readable != id);
        self.cursors.remove(&id)
    }

    fn handle_event(
        &mut self,
        id: CursorId,
        event: FetchEvent,
        round: &mut Round,
    ) -> Result<(), String> {
        let Some(cursor) = self.cursors.get_mut(&id) else {
            return Ok(());
        };
        match event {
            FetchEvent::Readable { next_record_bytes } => {
                self.readable.push_back((id, next_record_bytes));
            }
            FetchEvent::Records { chunks, .. } => {
                for chunk in chunks.into_iter().map(Arc::new) {
                    round.byte_count += chunk.size();
                    for index in 0..chunk.len() as u32 {
                        let chunk = chunk.clone();
                        let letter = RawRecord { chunk, index };
                        cursor.next_offset = letter.offset().saturating_add(1);
                        if letter.offset() < cursor.end_offset {
                            round.letters.push(letter);
                        }
                    }
                }
            }
            FetchEvent::Advanced { position, .. } => cursor.next_offset = position.offset,
            FetchEvent::OutOfRange { incarnation, .. }
                if incarnation.is_other_topic(cursor.source.incarnation()) =>
            {
                return Err("it has been recreated; replay again".into());
            }
            FetchEvent::OutOfRange { resume, .. } => {
                // Retention has deleted letters, or the log was truncated and has only new ones from there on.
                let is_deleted = resume > cursor.next_offset;
                if let Some(mut cursor) = self.close_cursor(id).filter(|_| is_deleted) {
                    cursor.next_offset = resume;
                    self.open_cursor(cursor);
                }
                return Ok(());
            }
            FetchEvent::Failed { reason, .. } => {
                return Err(format!("{}: {reason}", cursor.source.partition));
            }
        }
        if cursor.next_offset >= cursor.end_offset {
            self.close_cursor(id);
        }
        Ok(())
    }
}

/// Its metadata names the topic, so that a recreated one is replayed from its start.
fn create_commit(source: &Source, offset: i64) -> Commit {
    let (partition, incarnation) = (source.partition.clone(), source.incarnation());
    let position = Position::at(offset);
    let stamp = checkpoint::encode(
        &partition,
        incarnation,
        offset,
        position.leader_epoch,
        std::iter::empty(),
        STAMP_LEN,
    );
    Commit {
        partition,
        incarnation,
        position,
        metadata: stamp.text,
    }
}
