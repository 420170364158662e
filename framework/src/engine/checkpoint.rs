//! A commit's metadata: which topic it was made for, and the finished records above it.
//!
//! The book's "Checkpoint format" page is the specification. What is read is untrusted: it counts only
//! for the topic, partition and offset that it was written for. What does not fit is left out from the
//! highest offset down and no other way, or a replay would leave a key's older write last.

use std::collections::VecDeque;
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;

use crate::vocabulary::partition::{Incarnation, TopicPartition};

const FAMILY: &str = "hm";
const VERSION: &str = "1";
/// A dot and eight hexadecimal digits.
const CHECKSUM_LEN: usize = 9;
/// The length of metadata that names the topic, and no finished record.
pub(crate) const STAMP_LEN: usize = FAMILY.len() + VERSION.len() + 17 + CHECKSUM_LEN;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Encoded {
    /// Printable ASCII; empty if the limit is below [`STAMP_LEN`].
    pub text: String,
    /// Whether finished records were left out.
    pub trimmed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Checkpoint {
    /// The latest leader epoch that the writer had seen.
    pub leader_epoch: i32,
    /// At least one range. They ascend, and do not touch.
    pub finished: VecDeque<Range<i64>>,
}

/// Why a commit's metadata is not believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Doubt {
    #[error("it was written by another tool")]
    Foreign,
    #[error("it was written by a later version of highmark")]
    FutureVersion,
    #[error("it is damaged, or was written for another position")]
    Damaged,
    #[error("it was written on another cluster")]
    OtherCluster,
    /// The one doubt that extends to the commit's offset.
    #[error("it was written for an earlier topic of this name")]
    EarlierTopic,
}

/// Writes as many of the `finished` ranges as fit in `limit` bytes.
///
/// The ranges ascend from `offset` or above, are not empty and do not overlap.
pub(crate) fn encode(
    partition: &TopicPartition,
    incarnation: Incarnation,
    offset: i64,
    leader_epoch: i32,
    finished: impl Iterator<Item = Range<i64>>,
    limit: usize,
) -> Encoded {
    let mut finished = finished.peekable();
    let Incarnation { cluster, topic } = incarnation;
    let mut text = format!("{FAMILY}{VERSION}.{cluster:08x}{topic:08x}");
    let leader_epoch = format!(".{leader_epoch}.");
    let body_len = limit.saturating_sub(STAMP_LEN + leader_epoch.len());
    let room = body_len.saturating_mul(6) / 8 * 8;

    let mut bits = BitWriter::default();
    let mut trimmed = false;
    // Only the first unfinished run can be empty, and the code has no zero.
    let (mut end, mut extra) = (offset, 1);
    while let Some(mut range) = finished.next() {
        while let Some(next) = finished.next_if(|next| next.start == range.end) {
            range.end = next.end;
        }
        debug_assert!(end <= range.start && !range.is_empty());
        let runs = [
            range.start.abs_diff(end) + extra,
            range.end.abs_diff(range.start),
        ];
        if bits.len + runs.map(gamma_len).iter().sum::<usize>() > room {
            trimmed = true;
            break;
        }
        runs.into_iter().for_each(|run| bits.push_gamma(run));
        (end, extra) = (range.end, 0);
    }

    if bits.len > 0 {
        text.push_str(&leader_epoch);
        BASE64.encode_string(bits.bytes, &mut text);
    }
    text = format!("{text}.{}", checksum(partition, offset, &text));
    if limit < STAMP_LEN {
        text.clear();
    }
    Encoded { text, trimmed }
}

/// Reads the metadata of the commit at `offset`. Empty metadata is no checkpoint, and no doubt.
pub(crate) fn decode(
    partition: &TopicPartition,
    incarnation: Incarnation,
    offset: i64,
    metadata: &[u8],
) -> Result<Option<Checkpoint>, Doubt> {
    if metadata.is_empty() {
        return Ok(None);
    }
    let tag = metadata.split(|&byte| byte == b'.').next();
    match tag.and_then(|tag| tag.strip_prefix(FAMILY.as_bytes())) {
        Some(version) if version == VERSION.as_bytes() => {
            let (written_for, rest) = unseal(partition, offset, metadata).ok_or(Doubt::Damaged)?;
            if written_for.is_other_cluster(incarnation) {
                return Err(Doubt::OtherCluster);
            }
            if written_for.is_other_topic(incarnation) {
                return Err(Doubt::EarlierTopic);
            }
            let checkpoint = |text| parse(offset, text).ok_or(Doubt::Damaged);
            Some(rest)
                .filter(|rest| !rest.is_empty())
                .map(checkpoint)
                .transpose()
        }
        Some(version @ [b'1'..=b'9', ..]) if version.iter().all(u8::is_ascii_digit) => {
            Err(Doubt::FutureVersion)
        }
        _ => Err(Doubt::Foreign),
    }
}

/// Whether a commit says nothing about the topic as it is `now`.
pub(crate) fn is_for_earlier_topic(
    partition: &TopicPartition,
    now: Incarnation,
    offset: i64,
    metadata: &[u8],
) -> bool {
    decode(partition, now, offset, metadata) == Err(Doubt::EarlierTopic)
}

/// Checks the checksum, and splits off the topic that the metadata names.
fn unseal<'a>(
    partition: &TopicPartition,
    offset: i64,
    metadata: &'a [u8],
) -> Option<(Incarnation, &'a str)> {
    let (text, sum) = str::from_utf8(metadata).ok()?.rsplit_once('.')?;
    if sum != checksum(partition, offset, text) {
        return None;
    }
    let (digests, rest) = text.split_once('.')?.1.split_at_checked(16)?;
    let digests = u64::from_str_radix(digests, 16).ok()?;
    let (cluster, topic) = ((digests >> 32) as u32, digests as u32);
    Some((Incarnation { cluster, topic }, rest))
}

fn parse(offset: i64, text: &str) -> Option<Checkpoint> {
    let (leader_epoch, body) = text.strip_prefix('.')?.split_once('.')?;
    let bytes = BASE64.decode(body).ok()?;
    let mut bits = BitReader {
        bytes: &bytes,
        at: 0,
    };

    let mut finished = VecDeque::new();
    let (mut end, mut extra) = (offset, 1);
    while finished.is_empty() || !bits.only_padding_is_left() {
        let start = end.checked_add_unsigned(bits.gamma()? - extra)?;
        (end, extra) = (start.checked_add_unsigned(bits.gamma()?)?, 0);
        finished.push_back(start..end);
    }
    Some(Checkpoint {
        leader_epoch: leader_epoch.parse().ok()?,
        finished,
    })
}

/// Ties `text` to its position. A topic's name holds no colon, so the parts cannot run together.
fn checksum(partition: &TopicPartition, offset: i64, text: &str) -> String {
    let mut crc = crc32fast::Hasher::new();
    crc.update(format!("{}:{}:{offset}:", partition.topic, partition.partition).as_bytes());
    crc.update(text.as_bytes());
    format!("{:08x}", crc.finalize())
}

/// The length of a number's Elias gamma code: its binary digits, after one zero fewer than those.
fn gamma_len(number: u64) -> usize {
    2 * number.ilog2() as usize + 1
}

/// Fills each byte from its highest bit.
#[derive(Default)]
struct BitWriter {
    bytes: Vec<u8>,
    len: usize,
}

impl BitWriter {
    fn push_gamma(&mut self, number: u64) {
        self.len += gamma_len(number);
        self.bytes.resize(self.len.div_ceil(8), 0);
        for digit in (0..=number.ilog2() as usize).filter(|digit| number >> digit & 1 == 1) {
            let at = self.len - 1 - digit;
            self.bytes[at / 8] |= 0x80 >> (at % 8);
        }
    }
}

struct BitReader<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl BitReader<'_> {
    fn bit(&mut self) -> Option<u64> {
        let bit = self.bytes.get(self.at / 8)? >> (7 - self.at % 8) & 1;
        self.at += 1;
        Some(bit.into())
    }

    fn gamma(&mut self) -> Option<u64> {
        let mut zeros = 0;
        while self.bit()? == 0 {
            zeros += 1;
        }
        (0..zeros).try_fold(1u64, |number, _| Some(number.checked_mul(2)? | self.bit()?))
    }

    fn only_padding_is_left(&self) -> bool {
        match self.bytes[self.at / 8..] {
            [] => true,
            [last] => !self.at.is_multiple_of(8) && last << (self.at % 8) == 0,
            _ => false,
        }
    }
}

#[cfg(test)]
#[allow(clippy::single_range_in_vec_init)]
mod tests;
