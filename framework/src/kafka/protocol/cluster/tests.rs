use std::sync::mpsc;

use kafka_protocol::messages::MetadataResponse;
use kafka_protocol::messages::metadata_response::{
    MetadataResponsePartition, MetadataResponseTopic,
};
use uuid::Uuid;

use super::metadata::parse_topics;
use super::request::create_topic_name;
use super::*;
use crate::kafka::properties::Kafka;
use crate::settings::budget::Budget;

const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(30);
const TEST_TIMEOUT: Duration = Duration::from_secs(60);

/// Each partition's leader has its leader epoch as its id.
fn create_response(topic_id: u128, leader_epochs: &[i32]) -> MetadataResponse {
    let partitions = (0..).zip(leader_epochs).map(|(index, &epoch)| {
        MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_leader_id(epoch.into())
            .with_leader_epoch(epoch)
    });
    let topic = MetadataResponseTopic::default()
        .with_name(Some(create_topic_name("orders")))
        .with_topic_id(Uuid::from_u128(topic_id))
        .with_partitions(partitions.collect());
    MetadataResponse::default()
        .with_cluster_id(Some("MkU3OEVBNTcwNTJENDM2Qk".into()))
        .with_topics(vec![topic])
}

struct CacheFixture {
    cache: MetadataCache,
    now: Instant,
}

impl CacheFixture {
    fn new() -> Self {
        Self {
            cache: MetadataCache::new(PROPAGATION_TIMEOUT, Duration::MAX),
            now: Instant::now(),
        }
    }

    /// Returns the topic's id and its partitions' leaders afterwards.
    fn apply(&self, response: &MetadataResponse) -> Result<(u128, Vec<i32>), ResponseError> {
        (self.cache).update(parse_topics(["orders".into()], response, 12), self.now);
        let topic = self.cache.get_topic("orders").unwrap()?;
        let leaders = topic.partitions.iter().filter_map(|it| it.leader);
        Ok((topic.id.as_u128(), leaders.collect()))
    }
}

#[test]
fn incarnation_digests_are_those_of_released_checkpoints() {
    let fixture = CacheFixture::new();
    let topic_id = 0xf123_4567_89ab_cdef_8011_2233_4455_6677;
    fixture.apply(&create_response(topic_id, &[0])).unwrap();
    let expected = Incarnation {
        cluster: 0xbcf4_d31e,
        topic: 0x1426_4946,
    };
    assert_eq!(fixture.cache.get_incarnation("orders"), expected);

    let without_ids = create_response(0, &[0]).with_cluster_id(None);
    fixture.apply(&without_ids).unwrap();
    assert_eq!(
        fixture.cache.get_incarnation("orders"),
        Incarnation::default()
    );
}

#[test]
fn lagging_broker_lowers_no_leader_epoch_and_removes_no_partition() {
    let fixture = CacheFixture::new();
    fixture.apply(&create_response(1, &[5, 5, 5])).unwrap();
    let changes = fixture.cache.subscribe();
    assert_eq!(
        fixture.apply(&create_response(1, &[4, 5])),
        Ok((1, vec![5, 5, 5]))
    );
    assert!(!changes.has_changed().unwrap());
    assert_eq!(
        fixture.apply(&create_response(1, &[4, 6])),
        Ok((1, vec![5, 6, 5]))
    );
    assert!(changes.has_changed().unwrap());
}

#[test]
fn new_topic_id_resets_leader_epochs_and_the_replaced_id_is_ignored() {
    let fixture = CacheFixture::new();
    fixture.apply(&create_response(1, &[5, 5])).unwrap();
    assert_eq!(fixture.apply(&create_response(2, &[0])), Ok((2, vec![0])));
    assert_eq!(
        fixture.apply(&create_response(1, &[5, 5])),
        Ok((2, vec![0]))
    );
}

#[test]
fn older_metadata_is_accepted_once_it_has_lasted_for_the_propagation_timeout() {
    let mut fixture = CacheFixture::new();
    fixture.apply(&create_response(0, &[5, 5])).unwrap();
    assert_eq!(
        fixture.apply(&create_response(0, &[0])),
        Ok((0, vec![5, 5]))
    );
    fixture.now += PROPAGATION_TIMEOUT;
    assert_eq!(fixture.apply(&create_response(0, &[0])), Ok((0, vec![0])));
}

#[test]
fn response_that_lacks_a_topic_or_a_partition_is_a_transient_error() {
    let fixture = CacheFixture::new();
    let mut response = create_response(1, &[0, 0, 0]);
    response.topics[0].partitions.remove(1);
    assert_eq!(
        fixture.apply(&response),
        Err(ResponseError::LeaderNotAvailable)
    );
    response.topics.clear();
    assert_eq!(
        fixture.apply(&response),
        Err(ResponseError::LeaderNotAvailable)
    );
}

#[test]
fn member_without_an_id_or_a_generation_has_no_identity_to_commit_with() {
    let has_identity =
        |id: &str, generation| MemberIdentity::new(id.into(), generation, None).is_some();
    assert!(has_identity("member", 1));
    assert!(!has_identity("", 1) && !has_identity("member", 0) && !has_identity("member", -1));
}

#[test]
fn dropping_the_cluster_cancels_its_tasks_without_waiting_for_a_blocking_call() {
    let config = Config::check(&Kafka::new("127.0.0.1:1", "group"), Budget::DEFAULT).unwrap();
    let cluster = Cluster::start(&config).unwrap();
    let (started_sender, started) = mpsc::channel();
    let (unblock, unblocked) = mpsc::channel::<()>();
    let task = cluster.spawn(|cluster| async move {
        let _cluster = cluster;
        let call = move || {
            (
                started_sender.send(()),
                unblocked.recv_timeout(TEST_TIMEOUT),
            )
        };
        tokio::task::spawn_blocking(call).await
    });
    started.recv_timeout(TEST_TIMEOUT).unwrap();
    drop(cluster);
    assert!(task.is_finished());
    assert!(unblock.send(()).is_ok(), "the blocking call has timed out");
}
