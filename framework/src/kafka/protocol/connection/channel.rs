//! Requests and responses on a byte stream: framing, correlation ids and API versions. It has no timeouts.

use std::io;
use std::ops::RangeInclusive;
use std::pin::Pin;
use std::task::{Context, Waker};

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, RequestHeader};
use kafka_protocol::protocol::{Encodable, Request, StrBytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::decode::decode_response;
use crate::kafka::denial;
use crate::kafka::protocol::error::ProtocolError;

/// A response up to this size takes one allocation. A larger one's buffer grows as its bytes arrive.
const MAX_INITIAL_CAPACITY: usize = 16 << 20;
/// The least limit on a Fetch response. A broker returns the first batch whole, and the batch must arrive for
/// an oversized record's offset to be known. This is above the brokers' default `socket.request.max.bytes`.
const MIN_FETCH_LIMIT_BYTES: usize = 128 << 20;
/// The first version that reports the client's name and version (Kafka 2.4).
const API_VERSIONS_VERSION: i16 = 3;
const CORRELATION_ID_BYTES: usize = size_of::<i32>();

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Send + Sync> Stream for T {}

pub(super) struct Channel {
    stream: Pin<Box<dyn Stream>>,
    client_id: StrBytes,
    max_response_bytes: usize,
    correlation_id: i32,
    broker_versions: Vec<ApiVersion>,
}

impl Channel {
    pub fn new(
        stream: Pin<Box<dyn Stream>>,
        client_id: StrBytes,
        max_response_bytes: usize,
    ) -> Self {
        Self {
            stream,
            client_id,
            max_response_bytes,
            correlation_id: 0,
            broker_versions: Vec::new(),
        }
    }

    pub async fn negotiate_versions(&mut self) -> Result<(), ProtocolError> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name(env!("CARGO_PKG_NAME").into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        let mut version = API_VERSIONS_VERSION;
        let mut frame = self.exchange_frames(&request, version).await?;
        // Only the error code is read: after it, brokers use version 0 and librdkafka's mock cluster a
        // format of its own.
        let unsupported = ResponseError::UnsupportedVersion.code().to_be_bytes();
        if frame[CORRELATION_ID_BYTES..].starts_with(&unsupported) {
            version = 0;
            let request = ApiVersionsRequest::default();
            frame = self.exchange_frames(&request, version).await?;
        }
        let response =
            decode_response::<ApiVersionsRequest>(frame, version, self.max_response_bytes)?;
        if let Some(error) = ResponseError::try_from_code(response.error_code) {
            return Err(error.into());
        }
        self.broker_versions = response.api_keys;
        Ok(())
    }

    pub fn get_version<R: Request>(
        &self,
        versions: RangeInclusive<i16>,
    ) -> Result<i16, ProtocolError> {
        let min = R::VERSIONS.min.max(*versions.start());
        let max = R::VERSIONS.max.min(*versions.end());
        let offered = match (self.broker_versions.iter()).find(|api| api.api_key == R::KEY) {
            Some(api) if min.max(api.min_version) <= max.min(api.max_version) => {
                return Ok(max.min(api.max_version));
            }
            Some(api) => format!("versions {} to {}", api.min_version, api.max_version),
            None => "no version".into(),
        };
        Err(ProtocolError::UnsupportedVersion(format!(
            "the broker supports {offered} of {}, and highmark needs one of {min} to {max}; \
             use Kafka 2.1 or later",
            get_api_name(R::KEY)
        )))
    }

    pub async fn exchange<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, ProtocolError> {
        let frame = self.exchange_frames(request, version).await?;
        decode_response::<R>(frame, version, self.max_response_bytes)
    }

    /// With no request in flight, anything readable is the end of the stream, an error or a stray response.
    pub fn is_open(&mut self) -> bool {
        let mut byte = [0];
        let mut context = Context::from_waker(Waker::noop());
        let stream = self.stream.as_mut();
        let poll = stream.poll_read(&mut context, &mut ReadBuf::new(&mut byte));
        poll.is_pending()
    }

    /// Returns the response from its correlation id on.
    async fn exchange_frames<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<Bytes, ProtocolError> {
        // Brokers and Java clients reserve negative ids.
        self.correlation_id = self.correlation_id.checked_add(1).unwrap_or(0);
        let frame = self.encode_request(request, version)?;
        (self.stream.write_all(&frame).await).map_err(convert_io_error)?;
        let mut limit_bytes = self.max_response_bytes;
        if R::KEY == ApiKey::Fetch as i16 {
            limit_bytes = limit_bytes.max(MIN_FETCH_LIMIT_BYTES);
        }
        self.read_frame(limit_bytes).await
    }

    fn encode_request<R: Request>(
        &self,
        request: &R,
        version: i16,
    ) -> Result<Vec<u8>, ProtocolError> {
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(self.client_id.clone()));
        let header_version = R::header_version(version);
        let encode = || {
            let length = header.compute_size(header_version)? + request.compute_size(version)?;
            let mut frame = Vec::with_capacity(size_of::<i32>() + length);
            frame.put_i32(i32::try_from(length)?);
            header.encode(&mut frame, header_version)?;
            request.encode(&mut frame, version).map(|()| frame)
        };
        encode().map_err(|error| {
            let name = get_api_name(R::KEY);
            ProtocolError::UnsupportedVersion(format!(
                "cannot encode version {version} of {name}: {error}"
            ))
        })
    }

    async fn read_frame(&mut self, limit_bytes: usize) -> Result<Bytes, ProtocolError> {
        let prefix = self.stream.read_i64().await.map_err(convert_io_error)?;
        let (length, correlation_id) = ((prefix >> 32) as i32, prefix as i32);
        if correlation_id != self.correlation_id {
            return Err(ProtocolError::InvalidResponse(format!(
                "its correlation id is {correlation_id}, expected {}; check security.protocol and \
                 the port",
                self.correlation_id
            )));
        }
        let valid_lengths = CORRELATION_ID_BYTES..=limit_bytes;
        let Some(length) = (usize::try_from(length).ok()).filter(|it| valid_lengths.contains(it))
        else {
            return Err(ProtocolError::InvalidResponse(format!(
                "its length is {length} bytes, and receive.message.max.bytes is {}",
                self.max_response_bytes
            )));
        };
        // The spare capacity is never initialized, so its pages are committed only as they are filled.
        let mut frame = Vec::with_capacity(length.min(MAX_INITIAL_CAPACITY));
        frame.put_i32(correlation_id);
        while frame.len() < length {
            let missing_bytes = length - frame.len();
            if frame.len() == frame.capacity() {
                frame.reserve_exact(missing_bytes.min(frame.len()));
            }
            let mut spare = (&mut frame).limit(missing_bytes);
            if (self.stream.read_buf(&mut spare).await).map_err(convert_io_error)? == 0 {
                return Err(convert_io_error(io::ErrorKind::UnexpectedEof.into()));
            }
        }
        Ok(frame.into())
    }
}

pub(super) fn get_api_name(key: i16) -> String {
    ApiKey::try_from(key).map_or_else(|_| format!("API {key}"), |key| format!("{key:?}"))
}

fn convert_io_error(error: io::Error) -> ProtocolError {
    if error.kind() == io::ErrorKind::UnexpectedEof {
        return ProtocolError::Transport("the broker closed the connection".into());
    }
    // Under TLS 1.3 the rejection of a client certificate arrives after the handshake.
    let text = error.to_string();
    denial::explain_tls_rejection(&text).map_or_else(
        || ProtocolError::Transport(format!("the connection failed: {text}")),
        ProtocolError::Tls,
    )
}
