//! The [`Fetcher`] of a real cluster.
//!
//! The [`planner`] decides what to fetch, and the [`tasks`] send its requests on the cluster's I/O thread.
//! Each broker has a long poll for the cursors that are caught up, and a shared connection for the others.
//! Batches reach a cursor's [`reader`] undecoded. The caller's thread decodes them, and holds no lock then.

mod broker;
mod cursor;
mod decoders;
mod messages;
mod offsets;
mod planner;
mod reader;
mod recovery;
mod requests;
mod responses;
mod session;
mod settings;
mod sizing;
mod table;
mod tasks;
#[cfg(test)]
mod tests;
mod usage;

use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::time::Instant;

use self::cursor::Cursor;
use self::decoders::{DecoderPool, IDLE_TIMEOUT};
use self::reader::{CursorReader, Events, ReaderState};
use self::settings::FetchSettings;
use self::tasks::{FetchContext, SESSION_CLOSE_TIMEOUT};
use super::cluster::Cluster;
use crate::client::fetcher::{CursorId, FetchEvent, Fetcher};
use crate::kafka::config::Config;
use crate::settings::budget::Load;
use crate::vocabulary::partition::{Position, Source};

type Map<K, V> = hashbrown::HashMap<K, V, foldhash::fast::RandomState>;
type Set<T> = hashbrown::HashSet<T, foldhash::fast::RandomState>;

/// Identifies one opening of a cursor, so that a late response does not reach a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct CursorKey(u64);

pub(in crate::kafka) struct NativeFetcher {
    cluster: Cluster,
    context: Arc<FetchContext>,
    keys: Map<CursorId, CursorKey>,
    readers: Map<CursorKey, CursorReader>,
    last_key: CursorKey,
    decoders: DecoderPool,
    /// When the timer for the cursors that wait for a decompressor fires.
    decoder_deadline: Instant,
    /// The sum of the readers' buffered bytes.
    buffered_bytes: usize,
    events: Events,
}

impl NativeFetcher {
    pub fn new(cluster: Cluster, config: &Config, waker: Waker) -> Self {
        let settings = FetchSettings::new(config.get_fetch_buffer_bytes(), |key| config.get(key));
        Self {
            context: FetchContext::start(&cluster, settings, waker),
            cluster,
            keys: Map::default(),
            readers: Map::default(),
            last_key: CursorKey(0),
            decoders: DecoderPool::default(),
            decoder_deadline: Instant::now(),
            buffered_bytes: 0,
            events: Vec::new(),
        }
    }

    fn remove_cursor(&mut self, key: CursorKey) {
        let Some(reader) = self.readers.remove(&key) else {
            return;
        };
        self.keys.remove(&reader.get_id());
        self.buffered_bytes -= reader.get_buffered_bytes();
        self.decoders.set_decoder_bytes(key, 0, Instant::now());
        self.context.update_planner(|planner, _| {
            planner.close(key);
            planner.set_decoder_bytes(self.decoders.get_total_bytes());
        });
    }

    /// A quarter of the buffer, and up to half while batches leave it unused.
    fn get_decoder_limit(&self) -> usize {
        let quarter = (self.context.get_settings().buffer_bytes / 4).max(1);
        ((3 * quarter).saturating_sub(self.buffered_bytes)).clamp(quarter, 2 * quarter)
    }

    fn acquire_decoder(&mut self, key: CursorKey, has_waited: bool, now: Instant) -> bool {
        let (limit, mut released) = (self.get_decoder_limit(), Vec::new());
        let is_acquired = (self.decoders).try_acquire(key, has_waited, limit, now, &mut released);
        for key in released {
            if let Some(reader) = self.readers.get_mut(&key) {
                reader.release_decoder();
            }
        }
        is_acquired
    }

    fn wake_decoder_waiters(&mut self, now: Instant) {
        for key in self.decoders.pop_waiters(self.get_decoder_limit(), now) {
            if let Some(reader) = self.readers.get_mut(&key) {
                reader.end_decoder_wait(&mut self.events);
            }
        }
        if self.decoders.has_waiters() && self.decoder_deadline <= now {
            self.decoder_deadline = now + IDLE_TIMEOUT;
            self.context.wake_reader_after(&self.cluster, IDLE_TIMEOUT);
        }
    }

    /// Drops at least `bytes` of data, from the cursors least recently read.
    fn evict_cursors(&mut self, mut bytes: usize, now: Instant) {
        let mut candidates = Vec::from_iter(
            (self.readers.iter_mut()).filter(|(_, reader)| reader.get_buffered_bytes() > 0),
        );
        candidates.sort_unstable_by_key(|(key, reader)| (reader.get_last_use(), **key));
        for (&key, reader) in candidates {
            if bytes == 0 {
                break;
            }
            bytes = bytes.saturating_sub(reader.get_buffered_bytes() + reader.get_decoder_bytes());
            self.buffered_bytes -= reader.get_buffered_bytes();
            self.decoders.set_decoder_bytes(key, 0, now);
            let position = reader.evict(self.context.get_settings().decode, &mut self.events);
            self.context.update_planner(|planner, now| {
                planner.evict(key, position, now);
                planner.set_decoder_bytes(self.decoders.get_total_bytes());
            });
        }
    }
}

impl Fetcher for NativeFetcher {
    fn open(
        &mut self,
        cursor: CursorId,
        source: Arc<Source>,
        position: Position,
        allowance: usize,
    ) {
        debug_assert!(!self.keys.contains_key(&cursor), "{cursor:?} is open");
        self.last_key.0 += 1;
        let (key, settings) = (self.last_key, self.context.get_settings().decode);
        let reader = CursorReader::new(cursor, source.clone(), position, settings, Instant::now());
        self.keys.insert(cursor, key);
        self.readers.insert(key, reader);
        self.context.update_planner(|planner, now| {
            let metadata = self.cluster.get_topic(source.partition.topic());
            planner.open(key, Cursor::new(source, position, allowance), metadata, now);
        });
    }

    fn close(&mut self, cursor: CursorId) {
        self.events.retain(|(id, _)| *id != cursor);
        if let Some(&key) = self.keys.get(&cursor) {
            self.remove_cursor(key);
        }
    }

    fn read(&mut self, cursor: CursorId, limit: Load) {
        let Some(&key) = self.keys.get(&cursor) else {
            return;
        };
        let (reader, now) = (&self.readers[&key], Instant::now());
        let state = reader.get_state();
        let can_decode = match state {
            ReaderState::Readable {
                has_waited_for_decoder,
            } => {
                !reader.needs_new_decoder()
                    || self.acquire_decoder(key, has_waited_for_decoder, now)
            }
            ReaderState::Evicted => false,
            _ => return,
        };
        let Some(reader) = self.readers.get_mut(&key) else {
            return;
        };
        if state == ReaderState::Evicted {
            reader.resume();
            return (self.context).update_planner(|planner, now| planner.resume(key, now));
        }
        if !can_decode {
            return reader.start_decoder_wait();
        }
        let released_bytes = reader.read(limit, now, &mut self.events);
        self.buffered_bytes -= released_bytes;
        if reader.get_state() == ReaderState::Ended {
            return self.remove_cursor(key);
        }
        (self.decoders).set_decoder_bytes(key, reader.get_decoder_bytes(), now);
        self.context.update_planner(|planner, now| {
            planner.set_decoder_bytes(self.decoders.get_total_bytes());
            if released_bytes > 0 {
                planner.release_bytes(key, released_bytes, now);
            }
        });
    }

    fn poll(&mut self, events: &mut Vec<(CursorId, FetchEvent)>) {
        assert!(!self.context.has_panicked(), "a fetch task has panicked");
        let (output, now) = (self.context).update_planner(|it, now| (it.take_output(), now));
        for (key, delivery) in output.deliveries {
            let Some(reader) = self.readers.get_mut(&key) else {
                continue;
            };
            self.buffered_bytes -= reader.get_buffered_bytes();
            reader.handle_delivery(delivery, now, &mut self.events);
            self.buffered_bytes += reader.get_buffered_bytes();
            if reader.get_state() == ReaderState::Ended {
                self.remove_cursor(key);
            }
        }
        if output.eviction_bytes > 0 {
            self.evict_cursors(output.eviction_bytes, now);
        }
        self.wake_decoder_waiters(now);
        events.append(&mut self.events);
    }
}

impl Drop for NativeFetcher {
    fn drop(&mut self) {
        // This may hold the last clone of the cluster, whose thread has to send the requests first.
        let (sender, receiver) = mpsc::channel::<()>();
        self.context.shut_down(&self.cluster, sender);
        let _ = receiver.recv_timeout(SESSION_CLOSE_TIMEOUT);
    }
}
