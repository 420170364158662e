//! A connection against scripted servers on loopback, for responses that no real broker sends.

#[cfg(feature = "tls")]
mod secure;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::metadata_response::{
    MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, HeaderVersion, decode_request_header_from_buffer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::decode::decode_response;
use super::*;
use crate::kafka::config::Config;
use crate::kafka::properties::Kafka;
use crate::settings::budget::Budget;

/// The server's end of one connection.
struct Server<S = TcpStream> {
    stream: S,
    header: RequestHeader,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Server<S> {
    fn new(stream: S) -> Self {
        let header = RequestHeader::default();
        Self { stream, header }
    }

    async fn read_request<R: Request>(&mut self) -> R {
        let mut frame = vec![0; self.stream.read_u32().await.unwrap() as usize];
        self.stream.read_exact(&mut frame).await.unwrap();
        let mut frame = Bytes::from(frame);
        self.header = decode_request_header_from_buffer(&mut frame).unwrap();
        assert_eq!(self.header.request_api_key, R::KEY);
        R::decode(&mut frame, self.header.request_api_version).unwrap()
    }

    async fn write_response<T: Encodable + HeaderVersion>(&mut self, response: T) {
        let RequestHeader {
            correlation_id,
            request_api_version,
            ..
        } = self.header;
        let frame = encode_response(correlation_id, &response, request_api_version);
        self.write_frame(frame.len() as i32, &frame).await;
    }

    async fn write_frame(&mut self, length: i32, frame: &[u8]) {
        let bytes = [&length.to_be_bytes(), frame].concat();
        self.stream.write_all(&bytes).await.unwrap();
    }

    async fn negotiate_versions(&mut self) {
        self.read_request::<ApiVersionsRequest>().await;
        self.write_response(create_api_versions()).await;
    }
}

fn encode_response<T: Encodable + HeaderVersion>(id: i32, response: &T, version: i16) -> Vec<u8> {
    let mut frame = Vec::new();
    let header = ResponseHeader::default().with_correlation_id(id);
    (header.encode(&mut frame, T::header_version(version))).unwrap();
    response.encode(&mut frame, version).unwrap();
    frame
}

/// Some of the APIs of Kafka 2.1.
fn create_api_versions() -> ApiVersionsResponse {
    let apis = [
        (ApiKey::Metadata, 7),
        (ApiKey::SaslHandshake, 1),
        (ApiKey::SaslAuthenticate, 0),
    ];
    let apis = apis.map(|(key, max_version)| {
        let api = ApiVersion::default().with_api_key(key as i16);
        api.with_max_version(max_version)
    });
    ApiVersionsResponse::default().with_api_keys(apis.into())
}

pub(super) fn create_settings(properties: &[(&str, &str)]) -> Arc<ConnectionSettings> {
    let kafka = Kafka::new("127.0.0.1:1", "group");
    let kafka = (properties.iter()).fold(kafka, |kafka, &(key, value)| kafka.set(key, value));
    ConnectionSettings::new(&Config::check(&kafka, Budget::DEFAULT).unwrap()).unwrap()
}

/// Opens a connection to `host`, which must resolve to loopback, while `serve` plays the broker.
async fn open_with<T>(
    host: &str,
    properties: &[(&str, &str)],
    serve: impl AsyncFnOnce(TcpStream) -> T,
) -> (Result<Connection, ProtocolError>, T) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = BrokerAddress {
        host: host.into(),
        port: listener.local_addr().unwrap().port(),
    };
    let settings = create_settings(&[&[("broker.address.family", "v4")], properties].concat());
    let server = async { serve(listener.accept().await.unwrap().0).await };
    tokio::join!(Connection::open(&address, &settings), server)
}

async fn open(properties: &[(&str, &str)]) -> (Connection, Server) {
    let (connection, server) = open_with("127.0.0.1", properties, async |stream| {
        let mut server = Server::new(stream);
        server.negotiate_versions().await;
        server
    })
    .await;
    (connection.unwrap(), server)
}

async fn request_metadata(connection: &mut Connection) -> Result<MetadataResponse, ProtocolError> {
    let request = MetadataRequest::default();
    connection.send(&request, 7, Duration::ZERO).await
}

#[tokio::test]
async fn negotiation_falls_back_for_a_broker_without_api_versions_3() {
    let (connection, _server) = open_with("localhost", &[], async |stream| {
        let mut server = Server::new(stream);
        server.read_request::<ApiVersionsRequest>().await;
        server.header.request_api_version = 0;
        let unsupported = ApiVersionsResponse::default().with_error_code(35);
        server.write_response(unsupported).await;
        server.negotiate_versions().await;
        assert!(server.header.request_api_version <= 2);
        server
    })
    .await;
    let connection = connection.unwrap();
    assert_eq!(
        connection.get_version::<MetadataRequest>(4..=12).unwrap(),
        7
    );
    assert_eq!(connection.get_version::<MetadataRequest>(4..=5).unwrap(), 5);
    let error = connection.get_version::<MetadataRequest>(9..=12);
    let error = error.unwrap_err().to_string();
    assert!(error.contains("versions 0 to 7 of Metadata"), "{error}");
    assert!(connection.get_version::<FetchRequest>(4..=12).is_err());
}

#[tokio::test]
async fn invalid_frame_fails_the_request_and_the_connection() {
    // The Metadata request has the correlation id 2.
    let cases: [(i32, &[u8], &str); 6] = [
        (-1, &[0, 0, 0, 2], "its length is -1"),
        (3, &[0, 0, 0, 2], "its length is 3"),
        (5_001, &[0, 0, 0, 2], "receive.message.max.bytes is 5000"),
        (4, &[0, 0, 0, 9], "correlation id is 9, expected 2"),
        (5, &[0, 0, 0, 2, 0], "cannot decode version 7 of Metadata"),
        (100, &[0, 0, 0, 2, 0], "closed the connection"),
    ];
    for (length, frame, expected) in cases {
        let (mut connection, mut server) = open(&[("receive.message.max.bytes", "5000")]).await;
        let (result, ()) = tokio::join!(request_metadata(&mut connection), async move {
            server.read_request::<MetadataRequest>().await;
            server.write_frame(length, frame).await;
        });
        let error = result.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert!(!connection.is_usable());
    }
}

#[tokio::test]
async fn response_larger_than_the_initial_buffer_arrives_whole() {
    let (mut connection, mut server) = open(&[]).await;
    let payload = Bytes::from(b"0123456".repeat(3 << 20));
    let request = SaslAuthenticateRequest::default();
    let (response, ()) = tokio::join!(connection.send(&request, 0, Duration::ZERO), async {
        server.read_request::<SaslAuthenticateRequest>().await;
        let response = SaslAuthenticateResponse::default().with_auth_bytes(payload.clone());
        server.write_response(response).await;
    });
    assert!(response.unwrap().auth_bytes == payload);
    assert!(connection.is_usable());
}

#[tokio::test]
async fn timeout_cancellation_idleness_and_disconnect_make_a_connection_unusable() {
    let (mut connection, _server) = open(&[("socket.timeout.ms", "10")]).await;
    let (request, broker_wait) = (MetadataRequest::default(), Duration::from_millis(5));
    let result = connection.send(&request, 7, broker_wait).await;
    assert!(matches!(result, Err(ProtocolError::Timeout(it)) if it.as_millis() == 15));
    assert!(!connection.is_usable());

    let (mut connection, mut server) = open(&[]).await;
    tokio::select! {
        _ = request_metadata(&mut connection) => unreachable!(),
        _ = server.read_request::<MetadataRequest>() => {}
    }
    assert!(!connection.is_usable());

    let (idle, _server) = open(&[("connections.max.idle.ms", "1")]).await;
    let (disconnected, _) = open(&[]).await;
    for mut connection in [idle, disconnected] {
        let wait_until_unusable = async {
            while connection.is_usable() {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            Ok(())
        };
        (with_timeout(Duration::from_secs(60), wait_until_unusable).await).unwrap();
    }
}

#[tokio::test]
async fn silent_server_fails_setup_after_the_api_versions_timeout() {
    let properties = [("api.version.request.timeout.ms", "10")];
    let (result, _stream) = open_with("127.0.0.1", &properties, async |stream| stream).await;
    assert!(matches!(result, Err(ProtocolError::Timeout(it)) if it.as_millis() == 10));
}

#[tokio::test]
async fn throttle_time_delays_the_next_request() {
    let (mut connection, mut server) = open(&[]).await;
    let throttled_at = Instant::now();
    connection.throttle(100);
    tokio::select! {
        _ = request_metadata(&mut connection) => unreachable!(),
        _ = server.read_request::<MetadataRequest>() => {}
    }
    assert!(throttled_at.elapsed() >= Duration::from_millis(100));
}

#[tokio::test]
async fn address_family_excludes_other_addresses() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = BrokerAddress {
        host: "127.0.0.1".into(),
        port: listener.local_addr().unwrap().port(),
    };
    let settings = create_settings(&[("broker.address.family", "V6")]);
    let error = Connection::open(&address, &settings).await.err().unwrap();
    assert!(
        error.to_string().contains("broker.address.family"),
        "{error}"
    );
}

#[test]
fn response_that_would_decode_to_more_than_the_limit_is_rejected() {
    // Version 12 of Fetch, with 500,000 topics of 3 bytes that take about 100 bytes each.
    let mut frame = vec![0; 15];
    frame.put_slice(&[0xa1, 0xc2, 0x1e]);
    frame.put_slice(&[1, 1, 0].repeat(500_000));
    frame.put_u8(0);
    let result = decode_response::<FetchRequest>(frame.into(), 12, 20 << 20);
    let error = result.err().unwrap().to_string();
    assert!(error.contains("receive.message.max.bytes"), "{error}");
}

#[test]
fn metadata_of_a_large_cluster_fits_the_default_limit() {
    let replicas = vec![BrokerId(1); 3];
    let partition = MetadataResponsePartition::default()
        .with_replica_nodes(replicas.clone())
        .with_isr_nodes(replicas);
    let topic = MetadataResponseTopic::default().with_partitions(vec![partition; 10]);
    let response = MetadataResponse::default().with_topics(vec![topic; 15_000]);
    let frame = encode_response(1, &response, 12);
    let decoded = decode_response::<MetadataRequest>(frame.into(), 12, 100_000_000);
    assert_eq!(decoded.unwrap().topics.len(), 15_000);
}

#[test]
fn random_responses_do_not_panic() {
    fn decode_random_frames<R: Request>() {
        let mut random = fastrand::Rng::with_seed(R::KEY as u64);
        for _ in 0..2_000 {
            // Mostly small numbers, so that lengths are often valid and nested fields are reached.
            let bytes = (0..random.usize(..120)).map(|_| match random.u8(..20) {
                0 => random.u8(..),
                1 => 0xff,
                2..10 => random.u8(..4),
                _ => 0,
            });
            let frame = Bytes::from_iter(bytes);
            let version = random.i16(R::VERSIONS.min..=R::VERSIONS.max);
            let _ = decode_response::<R>(frame, version, 0);
        }
    }
    decode_random_frames::<ApiVersionsRequest>();
    decode_random_frames::<DescribeGroupsRequest>();
    decode_random_frames::<FetchRequest>();
    decode_random_frames::<FindCoordinatorRequest>();
    decode_random_frames::<ListOffsetsRequest>();
    decode_random_frames::<MetadataRequest>();
    decode_random_frames::<OffsetCommitRequest>();
    decode_random_frames::<OffsetFetchRequest>();
    decode_random_frames::<SaslAuthenticateRequest>();
}
