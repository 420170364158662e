//! What a proxy does to the frames that pass through it.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};

use super::injection::{Injection, ResponseFault};
use crate::wire::Reader;

const OFFSET_COMMIT: i16 = 8;
const API_VERSIONS: i16 = 18;
pub(super) const CONSUMER_GROUP_HEARTBEAT: i16 = 68;
const COORDINATOR_LOAD_IN_PROGRESS: i16 = 14;
/// From OffsetCommit to SyncGroup, less OffsetFetch, and the heartbeat of KIP-848.
const MEMBERSHIP: [i16; 7] = [8, 10, 11, 12, 13, 14, CONSUMER_GROUP_HEARTBEAT];

#[derive(Default)]
pub(super) struct Faults {
    /// The error codes for the next commits.
    pub refusals: VecDeque<i16>,
    pub coordinator_cut: bool,
    /// The API keys that ApiVersions responses omit.
    pub hidden_apis: Vec<i16>,
    /// The ids of the members whose heartbeats do not count.
    pub unheard: Vec<String>,
    pub replacement: Option<(Vec<u8>, Vec<u8>)>,
    pub has_second_leader: bool,
    pub is_kafka_2_1: bool,
    pub has_no_fetch_sessions: bool,
    pub injections: Vec<Injection>,
    /// How many requests the injections have matched.
    pub injected_count: usize,
}

/// What was asked, and the error code to answer it with.
pub(super) struct Asked {
    pub api: i16,
    refusal: Option<i16>,
}

impl Faults {
    /// An error closes the connection.
    pub fn request(&mut self, request: &mut [u8]) -> Result<Asked> {
        let mut reader = Reader(request);
        let api = reader.i16()?;
        ensure!(!(self.coordinator_cut && MEMBERSHIP.contains(&api)));
        if api == CONSUMER_GROUP_HEARTBEAT {
            let mut ids = self.unheard.iter().map(String::as_bytes);
            let is_unheard = ids.any(|id| replace(request, id, &vec![b'x'; id.len()]));
            let refusal = is_unheard.then_some(COORDINATOR_LOAD_IN_PROGRESS);
            return Ok(Asked { api, refusal });
        }
        let refusal = (api == OFFSET_COMMIT).then(|| self.refusals.pop_front());
        let refusal = refusal.flatten();
        if refusal.is_some() {
            let (_version, _correlation_id) = (reader.i16()?, reader.i32()?);
            let client_id = reader.i16()?;
            reader.take(client_id.try_into()?)?;
            reader.tags()?;
            let _group = reader.bytes()?;
            // A generation that the group never had, so that the broker really stores nothing.
            let generation = request.len() - reader.0.len();
            overwrite(request, generation, &i32::MAX.to_be_bytes())?;
        }
        Ok(Asked { api, refusal })
    }

    /// The fault for the response to `request`, from the first injection that matches it.
    pub fn take_injected_fault(
        &mut self,
        api_key: i16,
        request: &[u8],
    ) -> Result<Option<ResponseFault>> {
        for injection in &mut self.injections {
            if injection.remaining_count > 0 && injection.filter.matches(api_key, request)? {
                injection.remaining_count -= 1;
                self.injected_count += 1;
                return Ok(Some(injection.fault.clone()));
            }
        }
        Ok(None)
    }

    pub fn answer(&self, asked: &Asked, answer: &mut [u8]) -> Result<()> {
        if let Some(code) = asked.refusal {
            let places = match asked.api {
                OFFSET_COMMIT => commit_results(answer)?,
                _ => vec![answer.len() - body(answer)?.0.len()],
            };
            for at in places {
                overwrite(answer, at, &code.to_be_bytes())?;
            }
        }
        if asked.api == API_VERSIONS {
            for &api in &self.hidden_apis {
                hide_api(answer, api)?;
            }
        }
        if let Some((old, new)) = &self.replacement {
            replace(answer, old, new);
        }
        Ok(())
    }
}

/// Replaces the first occurrence with bytes of the same length, and says whether there was one.
pub(super) fn replace(frame: &mut [u8], old: &[u8], new: &[u8]) -> bool {
    let found = frame.windows(old.len()).position(|window| window == old);
    if let Some(at) = found {
        frame[at..at + old.len()].copy_from_slice(new);
    }
    found.is_some()
}

fn overwrite(frame: &mut [u8], at: usize, bytes: &[u8]) -> Result<()> {
    let place = frame.get_mut(at..at + bytes.len());
    place.context("a frame ends early")?.copy_from_slice(bytes);
    Ok(())
}

/// What follows an answer's header and throttle time.
fn body(answer: &[u8]) -> Result<Reader<'_>> {
    let mut reader = Reader(answer);
    let _correlation_id = reader.i32()?;
    reader.tags()?;
    let _throttle_time = reader.i32()?;
    Ok(reader)
}

/// Where each partition's error code lies in the answer to a commit.
fn commit_results(answer: &[u8]) -> Result<Vec<usize>> {
    let topics = body(answer)?.list(|topic| {
        let _name = topic.bytes()?;
        let places = topic.list(|partition| {
            let _index = partition.i32()?;
            let at = answer.len() - partition.0.len();
            let _code = partition.i16()?;
            partition.tags().map(|()| at)
        })?;
        topic.tags().map(|()| places)
    })?;
    Ok(topics.concat())
}

/// Gives an API a key that no client knows.
fn hide_api(answer: &mut [u8], hidden: i16) -> Result<()> {
    let mut reader = Reader(answer);
    let (_correlation_id, _code) = (reader.i32()?, reader.i16()?);
    let apis = reader.list(|api| {
        let at = answer.len() - api.0.len();
        let (key, _versions) = (api.i16()?, api.i32()?);
        api.tags().map(|()| (key, at))
    })?;
    for (_, at) in apis.into_iter().filter(|&(key, _)| key == hidden) {
        overwrite(answer, at, &i16::MAX.to_be_bytes())?;
    }
    Ok(())
}
