//! How a value's bytes become the type that a handler takes.

use bytes::Bytes;

use super::failure::BoxError;

/// Decodes values. It runs beside the handler, never on the poll thread.
///
/// A decoding error is permanent: the record becomes a dead letter at once. Its text reaches logs, so
/// it should not quote the value. Any `Fn(&[u8]) -> Result<T, E>` is a codec.
///
/// ```
/// use highmark::{Record, handler_fn};
///
/// let big_endian = |bytes: &[u8]| bytes.try_into().map(u64::from_be_bytes);
/// let handler = handler_fn(big_endian, |reading: Record<u64>| async move {
///     println!("{}", reading.value());
///     Ok(())
/// });
/// ```
pub trait Codec<T>: Send + Sync {
    /// Decodes a value that is not null.
    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError>;

    /// What a null value decodes to. By default it is an error.
    fn tombstone(&self) -> Result<T, BoxError> {
        Err(TOMBSTONE.into())
    }
}

const TOMBSTONE: &str = "the value is null (a tombstone); take an `Option` to handle tombstones";

impl<T, E: Into<BoxError>, F: Fn(&[u8]) -> Result<T, E> + Send + Sync> Codec<T> for F {
    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        self(bytes).map_err(Into::into)
    }
}

/// Lends a codec that a handler owns.
pub(crate) struct Lent<'a, C>(pub &'a C);

impl<T, C: Codec<T>> Codec<T> for Lent<'_, C> {
    #[inline]
    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        self.0.decode(bytes)
    }

    fn tombstone(&self) -> Result<T, BoxError> {
        self.0.tombstone()
    }
}

/// Makes any codec give `None` for a tombstone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Nullable<C>(pub C);

impl<T, C: Codec<T>> Codec<Option<T>> for Nullable<C> {
    fn decode(&self, bytes: &[u8]) -> Result<Option<T>, BoxError> {
        self.0.decode(bytes).map(Some)
    }

    fn tombstone(&self) -> Result<Option<T>, BoxError> {
        Ok(None)
    }
}

/// Lets a codec with one output type give an `Option` of it too.
macro_rules! also_optional {
    ($codec:ident, $value:ty) => {
        impl Codec<Option<$value>> for $codec {
            fn decode(&self, bytes: &[u8]) -> Result<Option<$value>, BoxError> {
                Codec::<$value>::decode(self, bytes).map(Some)
            }

            fn tombstone(&self) -> Result<Option<$value>, BoxError> {
                Ok(None)
            }
        }
    };
}

/// The value as it is: [`Bytes`], or `Option<Bytes>` to take tombstones.
#[derive(Clone, Copy, Debug, Default)]
pub struct Raw;

impl Codec<Bytes> for Raw {
    fn decode(&self, bytes: &[u8]) -> Result<Bytes, BoxError> {
        Ok(Bytes::copy_from_slice(bytes))
    }
}

also_optional!(Raw, Bytes);

/// UTF-8 text: `String`, or `Option<String>` to take tombstones.
#[derive(Clone, Copy, Debug, Default)]
pub struct Text;

impl Codec<String> for Text {
    fn decode(&self, bytes: &[u8]) -> Result<String, BoxError> {
        Ok(str::from_utf8(bytes)?.to_owned())
    }
}

also_optional!(Text, String);

/// JSON, into any type that serde can deserialize. A tombstone reads as `null`, so `Option<T>` takes it.
#[cfg(feature = "json")]
#[derive(Clone, Copy, Debug, Default)]
pub struct Json;

#[cfg(feature = "json")]
impl<T: serde::de::DeserializeOwned> Codec<T> for Json {
    #[inline]
    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        // One check of the whole text is quicker than serde_json's check of each string.
        serde_json::from_str(str::from_utf8(bytes)?).map_err(|error| without_data(&error))
    }

    fn tombstone(&self) -> Result<T, BoxError> {
        serde_json::from_str("null").map_err(|_| TOMBSTONE.into())
    }
}

/// serde quotes the data that it rejects. Only messages that are known to quote none are kept.
#[cfg(feature = "json")]
#[cold]
fn without_data(error: &serde_json::Error) -> BoxError {
    let text = error.to_string();
    if !error.is_data() || text.starts_with("missing field `") {
        return format!("invalid JSON: {text}").into();
    }
    let (line, column) = (error.line(), error.column());
    let wanted = std::iter::once("the JSON does not fit the handler's type");
    let kind = [
        "invalid type",
        "invalid value",
        "invalid length",
        "unknown variant",
        "unknown field",
        "duplicate field",
    ]
    .into_iter()
    .find(|kind| text.starts_with(kind));
    format!(
        "{} at line {line} column {column}",
        Vec::from_iter(wanted.chain(kind)).join(": ")
    )
    .into()
}

#[cfg(all(test, feature = "json"))]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Card {
        number: u32,
    }

    #[test]
    fn json_errors_say_where_and_quote_no_data() {
        for value in [
            r#"{"number":"secret"}"#,
            r#"{"secret":1}"#,
            r#""secret""#,
            "secret",
            "{}",
        ] {
            let error = Codec::<Card>::decode(&Json, value.as_bytes())
                .unwrap_err()
                .to_string();
            assert!(
                !error.contains("secret") && error.contains("line 1"),
                "{error}"
            );
        }
    }

    #[test]
    fn only_an_option_takes_a_tombstone() {
        assert_eq!(Codec::<Option<Card>>::tombstone(&Json).unwrap(), None);
        assert_eq!(Codec::<Option<String>>::tombstone(&Text).unwrap(), None);
        assert!(Codec::<Card>::tombstone(&Json).is_err());
        assert!(Codec::<Bytes>::tombstone(&Raw).is_err());
        assert_eq!(
            Codec::<Option<Bytes>>::decode(&Raw, b"").unwrap(),
            Some(Bytes::new())
        );
    }
}
