//! Decodes a response with bounded memory.
//!
//! `kafka-protocol` checks an array's length only against the remaining bytes, and a decoded element is up
//! to a hundred times larger than its encoding. So it reads through a buffer that charges each read to a
//! budget, and reports no more remaining bytes than that budget has room for elements.

use std::ops::Range;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::ResponseHeader;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};

use super::channel::get_api_name;
use crate::kafka::protocol::error::ProtocolError;

/// The size of the largest array element of a response, rounded up.
const ELEMENT_BYTES: usize = 256;
/// The share of an element's size for each field that is read.
const FIELD_BYTES: usize = 32;
/// A slice is not copied, but an unknown tagged field adds a `BTreeMap` node.
const SLICE_BYTES: usize = 384;
/// So that a valid response that fits a low `receive.message.max.bytes` is decoded.
const MIN_BUDGET_BYTES: usize = 16 << 20;

/// Decodes a frame that starts at its correlation id. Strings and records are slices of it.
pub(super) fn decode_response<R: Request>(
    frame: Bytes,
    version: i16,
    max_response_bytes: usize,
) -> Result<R::Response, ProtocolError> {
    let mut buffer = BudgetedBuffer {
        bytes: frame,
        budget_bytes: max_response_bytes.max(MIN_BUDGET_BYTES),
    };
    let header = ResponseHeader::decode(&mut buffer, R::Response::header_version(version));
    let response = header.and_then(|_| R::Response::decode(&mut buffer, version));
    response.map_err(|error| {
        let hint = if buffer.remaining() < buffer.bytes.len() {
            "; its decoded size may exceed receive.message.max.bytes"
        } else {
            ""
        };
        ProtocolError::InvalidResponse(format!(
            "cannot decode version {version} of {}: {}{hint}",
            get_api_name(R::KEY),
            error.to_string().trim_end()
        ))
    })
}

struct BudgetedBuffer {
    bytes: Bytes,
    budget_bytes: usize,
}

impl Buf for BudgetedBuffer {
    fn remaining(&self) -> usize {
        self.bytes.len().min(self.budget_bytes / ELEMENT_BYTES)
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[..self.remaining()]
    }

    fn advance(&mut self, count: usize) {
        self.budget_bytes = self.budget_bytes.saturating_sub(FIELD_BYTES);
        self.bytes.advance(count);
    }
}

impl ByteBuf for BudgetedBuffer {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.budget_bytes = self.budget_bytes.saturating_sub(SLICE_BYTES);
        self.bytes.split_to(size)
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        if size > self.bytes.len() {
            return Err(NotEnoughBytesError);
        }
        Ok(self.get_bytes(size))
    }
}
