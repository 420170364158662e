//! The Protobuf codec.

use super::codec::Codec;
use super::failure::BoxError;

/// Protobuf, into any [prost](https://docs.rs/prost/0.14) message. `Nullable(Protobuf)` takes tombstones.
/// It needs the `protobuf` feature.
///
/// The value must be one bare message, without a length or a Schema Registry header before it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Protobuf;

impl<T: prost::Message + Default> Codec<T> for Protobuf {
    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        T::decode(bytes).map_err(|error| without_data(&error))
    }
}

/// prost ends some messages with a number that it read from the value.
#[cold]
fn without_data(error: &prost::DecodeError) -> BoxError {
    let text = error.to_string();
    match text.rsplit_once(": ") {
        Some((problem, number)) if number.parse::<i128>().is_ok() => problem.into(),
        _ => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vocabulary::codec::Nullable;

    // prost reads a `String` as the message `google.protobuf.StringValue`.
    fn decode(bytes: &[u8]) -> Result<String, BoxError> {
        Protobuf.decode(bytes)
    }

    #[test]
    fn an_empty_value_is_the_default_message_and_a_tombstone_is_not() {
        assert_eq!(decode(b"\x0a\x02hi").unwrap(), "hi");
        assert_eq!(decode(b"").unwrap(), "");
        assert!(Codec::<String>::tombstone(&Protobuf).is_err());
        let nullable = Codec::<Option<String>>::tombstone(&Nullable(Protobuf));
        assert_eq!(nullable.unwrap(), None);
    }

    #[test]
    fn errors_name_the_problem_and_quote_no_data() {
        let values: [&[u8]; 4] = [
            b"\xf3\xe5\xe3\xf2\xe5\x74",
            b"\x0f",
            b"\x0a\x09secret",
            b"\x0a\x07secret\xff",
        ];
        for value in values {
            let error = decode(value).unwrap_err().to_string();
            let problem = error.strip_prefix("failed to decode Protobuf message: ");
            let problem = problem.expect(&error).replace("UTF-8", "");
            assert!(!problem.contains(char::is_numeric), "{error}");
            assert!(!problem.contains("secret"), "{error}");
        }
    }
}
