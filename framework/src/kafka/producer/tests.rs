//! The producer's settings, and its life on librdkafka's mock cluster.

use futures::FutureExt;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use super::*;
use crate::Kafka;
use crate::settings::budget::Budget;

fn on_mock_cluster() -> (Producer, MockCluster<'static, DefaultProducerContext>) {
    let cluster = MockCluster::new(2).unwrap();
    for (topic, leader) in [("first", 1), ("second", 2)] {
        cluster.create_topic(topic, 1, 1).unwrap();
        cluster.partition_leader(topic, 0, Some(leader)).unwrap();
    }
    let kafka = Kafka::new(cluster.bootstrap_servers(), "g");
    let config = Config::check(&kafka, Budget::DEFAULT).unwrap();
    (Producer::new(&config), cluster)
}

fn record<'a>(topic: &'a str, value: &'a [u8]) -> Outgoing<'a> {
    Outgoing {
        topic,
        partition: None,
        key: None,
        value: Some(value),
        headers: Vec::new(),
    }
}

#[tokio::test]
async fn after_a_fatal_error_a_new_client_takes_the_next_record() {
    let (producer, cluster) = on_mock_cluster();
    let (record, room) = (record("first", b"x"), producer.room("first"));
    producer.send(record.clone()).await.unwrap();
    let first = Arc::downgrade(&producer.handle().await.unwrap());

    let fatal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER;
    cluster.request_errors(RDKafkaApiKey::Produce, &[fatal]);
    let error = producer.send(record.clone()).await.unwrap_err();
    assert!(matches!(error, SendError::Other(_)), "{error}");
    assert!(producer.try_enqueue(&record, &room).is_none());

    producer.send(record.clone()).await.unwrap();
    let second = Arc::downgrade(&producer.handle().await.unwrap());
    assert!(!first.ptr_eq(&second));
    // No record of the dead client keeps its room.
    drop(room.acquire_many(QUEUE_BYTES).await.unwrap());
}

#[tokio::test]
async fn a_timeout_replaces_a_client_unless_it_is_young() {
    for (renewal, is_replaced) in [(Duration::ZERO, true), (Duration::from_secs(3_600), false)] {
        let (mut producer, cluster) = on_mock_cluster();
        producer.renewal = renewal;
        producer.config.set("delivery.timeout.ms", "100");
        cluster.broker_down(1).unwrap();
        let first = Arc::downgrade(&producer.handle().await.unwrap());
        let error = producer.send(record("first", b"x")).await.unwrap_err();
        assert!(error.to_string().contains("timed out"), "{error}");
        let second = Arc::downgrade(&producer.handle().await.unwrap());
        assert_eq!(!first.ptr_eq(&second), is_replaced);
    }
}

#[tokio::test]
async fn a_full_queue_holds_up_its_own_topic_alone_and_then_delivers_everything() {
    let (producer, cluster) = on_mock_cluster();
    let value = vec![0; (1 << 20) - OVERHEAD];
    let (large, room) = (record("first", &value), producer.room("first"));
    producer.send(large.clone()).await.unwrap();
    drop(room.acquire_many(QUEUE_BYTES).await.unwrap());

    cluster.broker_down(1).unwrap();
    let acks = std::iter::from_fn(|| producer.try_enqueue(&large, &room));
    let acks = Vec::from_iter(acks.take(100));
    assert_eq!(acks.len(), 32);
    let mut waiting = Box::pin(producer.send(large.clone()));
    assert!((&mut waiting).now_or_never().is_none());
    producer.send(record("second", b"x")).await.unwrap();

    cluster.broker_up(1).unwrap();
    waiting.await.unwrap();
    for ack in acks {
        ack.wait().await.unwrap();
    }
}

#[tokio::test]
async fn a_producer_that_is_dropped_answers_the_records_that_it_gives_up() {
    let (producer, cluster) = on_mock_cluster();
    cluster.broker_down(1).unwrap();
    let ack = producer.enqueue(&record("first", b"x"), 1).await.unwrap();
    drop(producer);
    assert_eq!(ack.wait().await, Err(stopped()));
}

#[tokio::test]
async fn without_idempotence_a_retried_record_is_not_overtaken_by_its_key() {
    let (_, cluster) = on_mock_cluster();
    let kafka = Kafka::new(cluster.bootstrap_servers(), "g")
        .set("enable.idempotence", "false")
        .set("batch.num.messages", "1");
    let producer = Producer::new(&Config::check(&kafka, Budget::DEFAULT).unwrap());
    let retryable = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS;
    cluster.request_errors(RDKafkaApiKey::Produce, &[retryable]);
    let acknowledged = parking_lot::Mutex::new(Vec::new());
    let send = async |value: &'static [u8]| {
        let key = Some(&b"k"[..]);
        let record = Outgoing {
            key,
            ..record("first", value)
        };
        producer.send(record).await.unwrap();
        acknowledged.lock().push(value);
    };
    tokio::join!(send(b"0"), send(b"1"), send(b"2"));
    assert_eq!(*acknowledged.lock(), [b"0", b"1", b"2"]);
}

#[tokio::test]
async fn a_value_above_the_queue_limit_is_too_large() {
    let kafka = Kafka::new("127.0.0.1:1", "g").set("queue.buffering.max.kbytes", "1");
    let producer = Producer::new(&Config::check(&kafka, Budget::DEFAULT).unwrap());
    let result = producer.send(record("first", &[0; 1_025])).await;
    assert_eq!(result, Err(SendError::TooLarge));
}

#[test]
fn the_users_properties_override_the_defaults_under_any_alias() {
    let kafka = Kafka::new("127.0.0.1:1", "billing")
        .sasl(crate::Sasl::plain("ann", "secret"))
        .set("delivery.timeout.ms", "1000")
        .set("topic.message.timeout.ms", "9000")
        .set("enable.idempotence", "FALSE")
        .set("message.send.max.retries", "0")
        .set("max.in.flight", "10")
        .set("max.request.size", "2000")
        .set("topic.partitioner", "fnv1a");
    let config = Config::check(&kafka, Budget::DEFAULT).unwrap();
    let config = config.build_producer_config();
    for (name, value) in [
        ("sasl.username", Some("ann")),
        ("delivery.timeout.ms", Some("9000")),
        ("topic.message.timeout.ms", None),
        ("acks", Some("all")),
        ("enable.idempotence", Some("false")),
        ("retries", Some("0")),
        ("max.in.flight.requests.per.connection", Some("10")),
        ("message.max.bytes", Some("2000")),
        ("partitioner", Some("fnv1a")),
        ("group.id", None),
    ] {
        assert_eq!(config.get(name), value, "{name}");
    }
    assert!(Outbound::<()>::open(&config, &Tokens::new(None)).is_ok());
}
