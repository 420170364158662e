//! Streaming decompression of one batch's records.
//!
//! The memory is the codec's own state and a window of [`STEP_BYTES`], or of one record if that is larger.
//! The codec is dropped when its output ends, so a small batch holds only its decompressed bytes.

use std::cell::Cell;
use std::io::{BufRead, Cursor};

use bytes::{Buf, Bytes};
use flate2::{FlushDecompress, Status};
use lz4_flex::frame::FrameDecoder;
use zstd::zstd_safe::{self, DCtx, DParameter, InBuffer, OutBuffer, ResetDirective};

use super::snappy::SnappyStream;

const STEP_BYTES: usize = 64 << 10;

/// A decompression algorithm, with the input that it has not consumed.
pub(super) trait Codec: Send {
    /// Appends to `output`, which has spare capacity, and returns whether the stream has ended. Each call
    /// consumes input or produces output. Only snappy exceeds the capacity, by at most one block.
    fn decompress_into(&mut self, output: &mut Vec<u8>) -> Result<bool, String>;

    fn get_memory_bytes(&self) -> usize;
}

pub(super) struct Decompressor {
    codec_name: &'static str,
    /// `None` once the stream has ended.
    codec: Option<Box<dyn Codec>>,
    buffer: Vec<u8>,
    consumed_bytes: usize,
    /// The work of creating the codec, which the first fill reports.
    setup_bytes: usize,
}

impl Decompressor {
    pub fn new(codec_id: u16, input: Bytes, max_record_bytes: usize) -> Result<Self, String> {
        let (codec_name, codec): (_, Box<dyn Codec>) = match codec_id {
            1 => ("gzip", Box::new(GzipStream::new(input))),
            2 => (
                "snappy",
                Box::new(SnappyStream::new(input, max_record_bytes)),
            ),
            3 => ("lz4", Box::new(Lz4Stream::new(input)?)),
            4 => ("zstd", Box::new(ZstdStream::new(input)?)),
            _ => return Err(format!("it has the unknown compression type {codec_id}")),
        };
        Ok(Self {
            codec_name,
            // lz4 zeroes a whole block, of up to 4 MiB, however small the batch is.
            setup_bytes: if codec_id == 3 {
                codec.get_memory_bytes() / 16
            } else {
                0
            },
            codec: Some(codec),
            buffer: Vec::new(),
            consumed_bytes: 0,
        })
    }

    /// The decompressed bytes that have not been consumed.
    pub fn get_window(&self) -> &[u8] {
        &self.buffer[self.consumed_bytes..]
    }

    pub fn consume(&mut self, byte_count: usize) {
        self.consumed_bytes += byte_count;
    }

    /// Whether the window holds all that is left.
    pub fn is_finished(&self) -> bool {
        self.codec.is_none()
    }

    /// Extends the window to at least `min_bytes`, unless the stream ends first. Returns the work in bytes.
    pub fn fill_window(&mut self, min_bytes: usize) -> Result<usize, String> {
        self.drop_consumed_bytes();
        let (initial_bytes, target_bytes) = (self.buffer.len(), min_bytes.max(STEP_BYTES));
        // After a large record, a step must not fill all of its capacity.
        self.buffer.shrink_to(target_bytes.saturating_mul(2));
        (self.buffer).reserve_exact(target_bytes.saturating_sub(initial_bytes));
        while let Some(codec) = &mut self.codec
            && self.buffer.len() < target_bytes
        {
            match codec.decompress_into(&mut self.buffer) {
                Ok(true) => self.codec = None,
                Ok(false) => {}
                Err(error) => {
                    return Err(format!("{} decompression failed: {error}", self.codec_name));
                }
            }
        }
        Ok(self.buffer.len() - initial_bytes + std::mem::take(&mut self.setup_bytes))
    }

    /// Shrinks the buffer between reads, if most of it is unused and no step would need it.
    pub fn release_unused_memory(&mut self) {
        let step_bytes = if self.is_finished() { 0 } else { STEP_BYTES };
        let needed_bytes = self.get_window().len().max(step_bytes);
        if self.buffer.capacity() > 2 * needed_bytes {
            self.drop_consumed_bytes();
            self.buffer.shrink_to(needed_bytes);
        }
    }

    pub fn get_memory_bytes(&self) -> usize {
        let codec_bytes = (self.codec.as_ref()).map_or(0, |codec| codec.get_memory_bytes());
        size_of::<Self>() + self.buffer.capacity() + codec_bytes
    }

    fn drop_consumed_bytes(&mut self) {
        self.buffer
            .drain(..std::mem::take(&mut self.consumed_bytes));
    }
}

const TRUNCATED: &str = "the compressed data is truncated";

struct GzipStream {
    input: Bytes,
    inflater: flate2::Decompress,
}

impl GzipStream {
    const WINDOW_BITS: u8 = 15;
    /// The window, and zlib's tables.
    const MEMORY_BYTES: usize = 40 << 10;

    fn new(input: Bytes) -> Self {
        let inflater = flate2::Decompress::new_gzip(Self::WINDOW_BITS);
        Self { input, inflater }
    }
}

impl Codec for GzipStream {
    fn decompress_into(&mut self, output: &mut Vec<u8>) -> Result<bool, String> {
        let (initial_in, initial_out) = (self.inflater.total_in(), output.len());
        let status = (self.inflater)
            .decompress_vec(&self.input, output, FlushDecompress::None)
            .map_err(|error| error.to_string())?;
        let consumed_bytes = (self.inflater.total_in() - initial_in) as usize;
        self.input.advance(consumed_bytes);
        match status {
            // As in Java, another member may follow, and other trailing bytes are ignored.
            Status::StreamEnd if self.input.starts_with(&[0x1f, 0x8b]) => {
                self.inflater = flate2::Decompress::new_gzip(Self::WINDOW_BITS);
                Ok(false)
            }
            Status::StreamEnd => Ok(true),
            _ if consumed_bytes == 0 && output.len() == initial_out => Err(TRUNCATED.to_owned()),
            _ => Ok(false),
        }
    }

    fn get_memory_bytes(&self) -> usize {
        Self::MEMORY_BYTES
    }
}

/// One LZ4 frame. As in Java, what follows it is ignored.
struct Lz4Stream {
    decoder: FrameDecoder<Cursor<Bytes>>,
    memory_bytes: usize,
}

impl Lz4Stream {
    const INDEPENDENT_BLOCKS_FLAG: u8 = 0x20;
    const HISTORY_BYTES: usize = 64 << 10;

    fn new(input: Bytes) -> Result<Self, String> {
        let [0x04, 0x22, 0x4d, 0x18, flags, block_descriptor, ..] = input[..] else {
            return Err("lz4 decompression failed: the frame header is invalid".to_owned());
        };
        let block_bytes = 1 << (8 + 2 * (block_descriptor >> 4 & 7));
        let output_bytes = if flags & Self::INDEPENDENT_BLOCKS_FLAG == 0 {
            2 * block_bytes + Self::HISTORY_BYTES
        } else {
            block_bytes
        };
        Ok(Self {
            memory_bytes: output_bytes + input.len().min(block_bytes),
            decoder: FrameDecoder::new(Cursor::new(input)),
        })
    }
}

impl Codec for Lz4Stream {
    fn decompress_into(&mut self, output: &mut Vec<u8>) -> Result<bool, String> {
        let block = self.decoder.fill_buf().map_err(|error| error.to_string())?;
        let byte_count = block.len().min(output.capacity() - output.len());
        output.extend_from_slice(&block[..byte_count]);
        self.decoder.consume(byte_count);
        Ok(byte_count == 0)
    }

    fn get_memory_bytes(&self) -> usize {
        self.memory_bytes
    }
}

thread_local! {
    /// The context of the last batch that this thread read to its end. Creating one costs more than
    /// decompressing a small batch.
    static IDLE_ZSTD_CONTEXT: Cell<Option<ZstdContext>> = const { Cell::new(None) };
}

struct ZstdContext {
    context: DCtx<'static>,
    /// The most output of one batch. zstd allocates a frame's whole window, and writes only this much of it.
    max_output_bytes: usize,
}

impl ZstdContext {
    /// Level 22 declares this window when the size is not known in advance, as in Java's producer.
    const MAX_WINDOW_LOG: u32 = 27;
    /// The tables, and the buffers for one block of input and of output.
    const BASE_BYTES: usize = 512 << 10;
    /// A context that occupies more is not kept for the next batch.
    const MAX_IDLE_BYTES: usize = 3 << 20;

    fn new() -> Option<Self> {
        let mut context = DCtx::try_create()?;
        let window_limit = DParameter::WindowLogMax(Self::MAX_WINDOW_LOG);
        context.set_parameter(window_limit).ok()?;
        Some(Self {
            context,
            max_output_bytes: 0,
        })
    }

    fn get_resident_bytes(&self) -> usize {
        (self.context.sizeof()).min(self.max_output_bytes.saturating_add(Self::BASE_BYTES))
    }
}

struct ZstdStream {
    input: Bytes,
    /// `None` once the stream has ended.
    context: Option<ZstdContext>,
    output_bytes: usize,
}

impl ZstdStream {
    fn new(input: Bytes) -> Result<Self, String> {
        let context = IDLE_ZSTD_CONTEXT.take().or_else(ZstdContext::new);
        Ok(Self {
            input,
            context: Some(context.ok_or("a zstd context could not be allocated")?),
            output_bytes: 0,
        })
    }
}

impl Codec for ZstdStream {
    fn decompress_into(&mut self, output: &mut Vec<u8>) -> Result<bool, String> {
        let Some(state) = &mut self.context else {
            return Ok(true);
        };
        let (mut input, initial_bytes) = (InBuffer::around(&self.input), output.len());
        let input_hint = (state.context)
            .decompress_stream(
                &mut OutBuffer::around_pos(output, initial_bytes),
                &mut input,
            )
            .map_err(zstd_safe::get_error_name)?;
        let (consumed_bytes, produced_bytes) = (input.pos(), output.len() - initial_bytes);
        self.input.advance(consumed_bytes);
        self.output_bytes = self.output_bytes.saturating_add(produced_bytes);
        state.max_output_bytes = state.max_output_bytes.max(self.output_bytes);
        // The hint is 0 at the end of each frame.
        if input_hint == 0 && self.input.is_empty() {
            if state.get_resident_bytes() <= ZstdContext::MAX_IDLE_BYTES
                && state.context.reset(ResetDirective::SessionOnly).is_ok()
            {
                IDLE_ZSTD_CONTEXT.set(self.context.take());
            }
            return Ok(true);
        }
        if consumed_bytes == 0 && produced_bytes == 0 {
            return Err(TRUNCATED.to_owned());
        }
        Ok(false)
    }

    fn get_memory_bytes(&self) -> usize {
        (self.context.as_ref()).map_or(0, ZstdContext::get_resident_bytes)
    }
}
