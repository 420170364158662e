//! Snappy as Kafka has it: one raw block (librdkafka), or blocks in Xerial's framing (Java).
//!
//! `snap` decompresses only whole blocks, and a raw block is a whole batch. So a large block is split into
//! *segments*, which refer to no earlier output and are each decompressed as a block. The reference compressor
//! and its ports restart every 64 KiB or less. A block that cannot be split is decompressed whole, if it is
//! within the record limit.

use bytes::{Buf, Bytes};
use integer_encoding::VarInt;

use super::compression::Codec;

const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The magic and two version numbers.
const XERIAL_HEADER_BYTES: usize = 16;
/// The densest element is a copy of 64 bytes, encoded in 3.
const MAX_RATIO: usize = 22;
/// A block up to this size is not split.
const MAX_WHOLE_BLOCK_BYTES: usize = 1 << 20;
const MIN_SEGMENT_BYTES: usize = 64 << 10;

pub(super) struct SnappyStream {
    /// The blocks that have not been started.
    input: Bytes,
    is_framed: bool,
    max_segment_bytes: usize,
    /// The remaining elements of a block that has been split.
    elements: Bytes,
    /// The starts of its remaining segments and then its end, in descending order.
    boundaries: Vec<Boundary>,
}

/// The start of an element, in a block's elements and in its output.
#[derive(Clone, Copy, Default)]
struct Boundary {
    input_index: usize,
    output_index: usize,
}

impl SnappyStream {
    pub fn new(input: Bytes, max_record_bytes: usize) -> Self {
        Self {
            is_framed: input.starts_with(XERIAL_MAGIC),
            input,
            max_segment_bytes: max_record_bytes.saturating_add(MAX_WHOLE_BLOCK_BYTES),
            elements: Bytes::new(),
            boundaries: Vec::new(),
        }
    }

    fn take_block(&mut self) -> Option<Bytes> {
        if !self.is_framed {
            return Some(std::mem::take(&mut self.input));
        }
        let length = self.input.try_get_u32().ok()? as usize;
        (length <= self.input.len()).then(|| self.input.split_to(length))
    }

    fn start_block(&mut self, output: &mut Vec<u8>) -> Result<(), String> {
        let block = self.take_block().ok_or("a Xerial block is truncated")?;
        let (declared_bytes, prefix_bytes) =
            u64::decode_var(&block).ok_or("a block has no valid length")?;
        if declared_bytes > block.len().saturating_mul(MAX_RATIO) as u64 {
            return Err(format!(
                "a block of {} bytes declares the impossible length {declared_bytes}",
                block.len()
            ));
        }
        if declared_bytes <= MAX_WHOLE_BLOCK_BYTES as u64 {
            return decompress_block(&block, declared_bytes as usize, output);
        }
        self.elements = block.slice(prefix_bytes..);
        self.boundaries = find_boundaries(&self.elements)
            .filter(|boundaries| boundaries[0].output_index as u64 == declared_bytes)
            .ok_or("a block's elements are invalid, or do not match its declared length")?;
        Ok(())
    }

    fn decompress_segment(
        &self,
        start: Boundary,
        end: Boundary,
        output: &mut Vec<u8>,
    ) -> Result<(), String> {
        let output_bytes = end.output_index - start.output_index;
        if output_bytes > self.max_segment_bytes {
            return Err(format!(
                "{output_bytes} bytes must be decompressed at once, more than \
                 `receive.message.max.bytes` allows"
            ));
        }
        let mut block = output_bytes.encode_var_vec();
        block.extend_from_slice(&self.elements[start.input_index..end.input_index]);
        decompress_block(&block, output_bytes, output)
    }
}

impl Codec for SnappyStream {
    fn decompress_into(&mut self, output: &mut Vec<u8>) -> Result<bool, String> {
        if let [.., end, start] = self.boundaries[..] {
            self.boundaries.pop();
            self.decompress_segment(start, end, output)?;
        } else if self.is_framed && self.input.starts_with(XERIAL_MAGIC) {
            // The header repeats where streams were concatenated.
            if self.input.len() < XERIAL_HEADER_BYTES {
                return Err("the Xerial header is truncated".to_owned());
            }
            self.input.advance(XERIAL_HEADER_BYTES);
        } else {
            self.start_block(output)?;
        }
        Ok(self.input.is_empty() && self.boundaries.len() < 2)
    }

    fn get_memory_bytes(&self) -> usize {
        self.boundaries.capacity() * size_of::<Boundary>()
    }
}

fn decompress_block(block: &[u8], output_bytes: usize, output: &mut Vec<u8>) -> Result<(), String> {
    let start_index = output.len();
    output.reserve_exact(output_bytes);
    output.resize(start_index + output_bytes, 0);
    let result = snap::raw::Decoder::new().decompress(block, &mut output[start_index..]);
    result.map(drop).map_err(|error| error.to_string())
}

/// Returns the end of `elements`, and then the starts of their segments in descending order.
fn find_boundaries(elements: &[u8]) -> Option<Vec<Boundary>> {
    let mut boundaries = vec![Boundary::default()];
    let (mut rest, mut output_index) = (elements, 0usize);
    while let Some(&tag) = rest.split_off_first() {
        if output_index - boundaries.last()?.output_index >= MIN_SEGMENT_BYTES {
            boundaries.push(Boundary {
                input_index: elements.len() - rest.len() - 1,
                output_index,
            });
        }
        let mut read_operand = |width| Some(rest.try_get_uint_le(width).ok()? as usize);
        let upper_bits = usize::from(tag >> 2);
        let (length, copy_distance) = match tag & 3 {
            0 if upper_bits < 60 => (upper_bits + 1, None),
            0 => (read_operand(upper_bits - 59)?.checked_add(1)?, None),
            1 => (
                (upper_bits & 7) + 4,
                Some((upper_bits >> 3) << 8 | read_operand(1)?),
            ),
            2 => (upper_bits + 1, Some(read_operand(2)?)),
            _ => (upper_bits + 1, Some(read_operand(4)?)),
        };
        if let Some(distance) = copy_distance {
            let source_index = output_index.checked_sub(distance)?;
            while boundaries
                .pop_if(|start| start.output_index > source_index)
                .is_some()
            {}
        } else {
            rest = rest.get(length..)?;
        }
        output_index = output_index.checked_add(length)?;
    }
    boundaries.push(Boundary {
        input_index: elements.len(),
        output_index,
    });
    boundaries.reverse();
    Some(boundaries)
}
