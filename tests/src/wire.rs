//! As much of Kafka's wire format as the helpers need to read.

use std::io::{self, Read};

use anyhow::{Context, Result, bail};

/// Reads one request or response, without the length that precedes it.
pub(crate) fn read_frame(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut len = [0; 4];
    stream.read_exact(&mut len)?;
    let mut frame = vec![0; u32::from_be_bytes(len) as usize];
    stream.read_exact(&mut frame)?;
    Ok(frame)
}

/// The unread part of a frame. Text, bytes and lists are in the compact encoding.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0
            .split_off(..len)
            .context("a Kafka frame ends too early")
    }

    pub fn i16(&mut self) -> Result<i16> {
        Ok(i16::from_be_bytes(self.take(2)?.try_into()?))
    }

    pub fn i32(&mut self) -> Result<i32> {
        Ok(i32::from_be_bytes(self.take(4)?.try_into()?))
    }

    pub fn i64(&mut self) -> Result<i64> {
        Ok(i64::from_be_bytes(self.take(8)?.try_into()?))
    }

    /// Text in the older encoding, with a length of two bytes.
    pub fn old_text(&mut self) -> Result<&'a str> {
        let len = self.i16()?.try_into()?;
        Ok(str::from_utf8(self.take(len)?)?)
    }

    /// A null counts as empty.
    pub fn compact_len(&mut self) -> Result<usize> {
        Ok(self.varint()?.saturating_sub(1))
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let len = self.compact_len()?;
        self.take(len)
    }

    pub fn text(&mut self) -> Result<String> {
        Ok(str::from_utf8(self.bytes()?)?.into())
    }

    /// Empty text counts as null.
    pub fn nullable_text(&mut self) -> Result<Option<String>> {
        Ok(Some(self.text()?).filter(|text| !text.is_empty()))
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.compact_len()?).map(|_| item(self)).collect()
    }

    /// Skips the tagged fields that end a structure.
    pub fn tags(&mut self) -> Result<()> {
        for _ in 0..self.varint()? {
            let (_tag, len) = (self.varint()?, self.varint()?);
            self.take(len)?;
        }
        Ok(())
    }

    fn varint(&mut self) -> Result<usize> {
        let mut value = 0;
        for shift in (0..32).step_by(7) {
            let byte = self.take(1)?[0];
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        bail!("a number in a Kafka frame is too long")
    }
}
