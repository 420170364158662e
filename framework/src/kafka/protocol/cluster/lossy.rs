//! Decodes a response whose strings may not be UTF-8.
//!
//! Other clients store arbitrary bytes as commit metadata, and some brokers return them unchanged.
//! `kafka-protocol` would fail the whole response for one such string.

use std::ops::Range;

use bytes::{Buf, Bytes};
use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut};
use kafka_protocol::protocol::{
    Decodable, Encodable, HeaderVersion, Message, Request, VersionRange,
};

use super::request::ThrottledResponse;

/// A message in which decoding replaces invalid UTF-8 with U+FFFD. It must have no field of type bytes.
pub(super) struct Lossy<M>(pub M);

impl<R: Request> Request for Lossy<R> {
    const KEY: i16 = R::KEY;
    type Response = Lossy<R::Response>;
}

impl<M: Message> Message for Lossy<M> {
    const VERSIONS: VersionRange = M::VERSIONS;
    const DEPRECATED_VERSIONS: Option<VersionRange> = M::DEPRECATED_VERSIONS;
}

impl<M: HeaderVersion> HeaderVersion for Lossy<M> {
    fn header_version(version: i16) -> i16 {
        M::header_version(version)
    }
}

impl<M: Encodable> Encodable for Lossy<M> {
    fn encode<B: ByteBufMut>(&self, buffer: &mut B, version: i16) -> anyhow::Result<()> {
        self.0.encode(buffer, version)
    }

    fn compute_size(&self, version: i16) -> anyhow::Result<usize> {
        self.0.compute_size(version)
    }
}

impl<M: Decodable> Decodable for Lossy<M> {
    fn decode<B: ByteBuf>(buffer: &mut B, version: i16) -> anyhow::Result<Self> {
        M::decode(&mut LossyBuffer(buffer), version).map(Self)
    }
}

impl<M: ThrottledResponse> ThrottledResponse for Lossy<M> {
    fn get_throttle_time_ms(&self) -> i32 {
        self.0.get_throttle_time_ms()
    }
}

struct LossyBuffer<'a, B>(&'a mut B);

impl<B: Buf> Buf for LossyBuffer<'_, B> {
    fn remaining(&self) -> usize {
        self.0.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.0.chunk()
    }

    fn advance(&mut self, count: usize) {
        self.0.advance(count);
    }
}

impl<B: ByteBuf> ByteBuf for LossyBuffer<'_, B> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.0.peek_bytes(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        let bytes = self.0.get_bytes(size);
        match str::from_utf8(&bytes) {
            Ok(_) => bytes,
            Err(_) => String::from_utf8_lossy(&bytes).into_owned().into(),
        }
    }
}
