//! The zigzag varints and length-prefixed bytes of Kafka's record format.
//!
//! A `read_` function advances its input, and returns `None` if that is truncated or invalid.

use integer_encoding::VarInt;

const MAX_VARINT_BYTES: usize = 10;
const NULL_LENGTH: i64 = -1;

#[inline(always)]
pub(crate) fn read_varint(input: &mut &[u8]) -> Option<i64> {
    // Nearly all varints of a record have one or two bytes, and the general decoder is not inlined.
    let (encoded, byte_count) = match **input {
        [low @ ..0x80, ..] => (u64::from(low), 1),
        [low, high @ ..0x80, ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, 2),
        _ => u64::decode_var(input)?,
    };
    *input = input.get(byte_count..)?;
    Some((encoded >> 1) as i64 ^ -((encoded & 1) as i64))
}

#[inline(always)]
pub(crate) fn read_nullable_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match read_varint(input)? {
        NULL_LENGTH => Some(None),
        length => input.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

pub(crate) fn write_nullable_bytes(output: &mut Vec<u8>, bytes: Option<&[u8]>) {
    let length = bytes.map_or(NULL_LENGTH, |bytes| bytes.len() as i64);
    let mut prefix = [0; MAX_VARINT_BYTES];
    let prefix_bytes = length.encode_var(&mut prefix);
    output.extend_from_slice(&prefix[..prefix_bytes]);
    output.extend_from_slice(bytes.unwrap_or_default());
}
