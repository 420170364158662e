//! The words that users and every other layer share: records, failures, codecs and errors.

pub(crate) mod batch;
pub(crate) mod chunk;
pub(crate) mod codec;
pub(crate) mod diagnosis;
pub(crate) mod display;
pub(crate) mod encode;
pub(crate) mod error;
pub(crate) mod failure;
pub(crate) mod hooks;
pub(crate) mod id;
pub(crate) mod letter;
pub(crate) mod nearest;
pub(crate) mod partition;
#[cfg(feature = "protobuf")]
pub(crate) mod protobuf;
pub(crate) mod record;
pub(crate) mod status;
pub(crate) mod varint;
