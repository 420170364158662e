//! Why a request has no usable response.

use std::time::Duration;

use kafka_protocol::ResponseError;

/// No variant holds a secret.
#[derive(Clone, Debug, thiserror::Error)]
pub(in crate::kafka) enum ProtocolError {
    /// The connection could not be made, or broke. Another attempt may work.
    #[error("{0}")]
    Transport(String),
    #[error("no response within {0:?}")]
    Timeout(Duration),
    /// The broker's certificate was rejected, or it rejected the client's.
    #[error("{0}")]
    Tls(String),
    /// The broker rejected the credentials or the mechanism.
    #[error("{0}")]
    Authentication(String),
    /// The broker has no version of a request that this client has.
    #[error("{0}")]
    UnsupportedVersion(String),
    #[error("invalid response: {0}")]
    InvalidResponse(String),
    #[error("the broker answered with the error {0}")]
    Broker(#[from] ResponseError),
}
