//! How a value becomes the bytes of a published record: the codecs' other direction.

use super::codec::{Raw, Text};
use super::failure::BoxError;

/// Encodes values for a [`Publisher`](crate::Publisher).
///
/// An error is permanent: the input becomes a dead letter at once. Its text reaches logs, so it should
/// not quote the value. Any `Fn(&T) -> Result<Vec<u8>, E>` is an encoder.
pub trait Encode<T: ?Sized>: Send + Sync {
    /// Encodes a value.
    fn encode(&self, value: &T) -> Result<Vec<u8>, BoxError>;
}

impl<T: ?Sized, E: Into<BoxError>, F: Fn(&T) -> Result<Vec<u8>, E> + Send + Sync> Encode<T> for F {
    fn encode(&self, value: &T) -> Result<Vec<u8>, BoxError> {
        self(value).map_err(Into::into)
    }
}

impl<T: AsRef<[u8]> + ?Sized> Encode<T> for Raw {
    fn encode(&self, value: &T) -> Result<Vec<u8>, BoxError> {
        Ok(value.as_ref().into())
    }
}

impl<T: AsRef<str> + ?Sized> Encode<T> for Text {
    fn encode(&self, value: &T) -> Result<Vec<u8>, BoxError> {
        Ok(value.as_ref().into())
    }
}

#[cfg(feature = "json")]
impl<T: serde::Serialize + ?Sized> Encode<T> for super::codec::Json {
    #[inline]
    fn encode(&self, value: &T) -> Result<Vec<u8>, BoxError> {
        Ok(serde_json::to_vec(value)?)
    }
}

#[cfg(feature = "protobuf")]
impl<T: prost::Message> Encode<T> for super::protobuf::Protobuf {
    fn encode(&self, value: &T) -> Result<Vec<u8>, BoxError> {
        Ok(value.encode_to_vec())
    }
}

#[cfg(all(test, feature = "json", feature = "protobuf"))]
mod tests {
    use super::*;
    use crate::{Bytes, Codec, Json, Protobuf};

    fn there_and_back<T, C: Encode<T> + Codec<T>>(codec: C, value: &T) -> T {
        codec.decode(&codec.encode(value).unwrap()).unwrap()
    }

    #[test]
    fn each_codec_decodes_what_it_encodes() {
        let (text, bytes) = ("é\"".to_owned(), Bytes::from_static(b"\xff\0"));
        assert_eq!(there_and_back(Raw, &bytes), bytes);
        assert_eq!(there_and_back(Text, &text), text);
        assert_eq!(there_and_back(Json, &text), text);
        assert_eq!(there_and_back(Protobuf, &text), text);
    }
}
