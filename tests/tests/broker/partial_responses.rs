//! A request that fails, or whose response lacks a partition, is retried and never read as a result.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use highmark::{Builder, Bytes, Failure, Kafka, Pool, Raw, Record, Start, Stop};
use highmark::{handler_fn, replay_dead_letters};
use highmark_tests::RequestFilter::{Api, EarliestOffset, LatestOffset, TimestampOffset};
use highmark_tests::{Message, Proxy, RequestFilter, ResponseFault, WAIT_TIMEOUT};
use highmark_tests::{wait_for, wait_until};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use parking_lot::Mutex;

use crate::stage::{Running, Stage};

/// Longer than the timeout of one ListOffsets request.
const SLOW_LEADER_DELAY: Duration = Duration::from_secs(6);

/// A topic behind a proxy. Each of its two partitions has its own leader, and offsets 0 to 3 with
/// timestamps one second apart.
struct Fixture {
    stage: Stage<'static>,
    proxy: Proxy,
    first_timestamp: SystemTime,
    handled_offsets: Arc<Mutex<[Vec<i64>; 2]>>,
}

impl Fixture {
    fn new() -> Result<Self> {
        let (stage, proxy) = Stage::behind_proxy("partial", 2)?;
        proxy.add_second_leader();
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
        let mut fixture = Self {
            stage,
            proxy,
            first_timestamp: SystemTime::UNIX_EPOCH + Duration::from_secs(now - 3_600),
            handled_offsets: Arc::default(),
        };
        let messages = Vec::from_iter((0..8).map(|index| {
            let message = Message::new("v").key(index.to_string());
            (message.partition(index % 2)).timestamp(fixture.get_timestamp(index as u64 / 2))
        }));
        fixture.stage.send(messages)?;
        Ok(fixture)
    }

    fn get_timestamp(&self, offset: u64) -> SystemTime {
        self.first_timestamp + Duration::from_secs(offset)
    }

    fn create_builder(&self, kafka: Kafka) -> Builder {
        let handled_offsets = self.handled_offsets.clone();
        let handler = handler_fn(Raw, move |record: Record<Bytes>| {
            handled_offsets.lock()[record.partition() as usize].push(record.offset());
            async { Ok(()) }
        });
        Pool::builder(kafka).topic(&self.stage.topic, handler)
    }

    /// Dead-letters every record, to a new topic with two partitions, and returns its name.
    fn create_dead_letters(&self) -> Result<String> {
        let topic = self.stage.admin.topic("partial-dead-letters", 2)?;
        let handler = handler_fn(Raw, |_: Record<Bytes>| async {
            Err(Failure::dead_letter("invalid"))
        });
        let builder = Pool::builder(self.stage.kafka()).topic(&self.stage.topic, handler);
        run_to_stop(builder.dead_letter(&topic).stop_at(Stop::End).build()?)?;
        let log_ends = self.stage.admin.log_ends(&topic)?;
        ensure!(!log_ends.contains(&0), "a partition has no dead letter");
        Ok(topic)
    }

    /// Requires that each partition's handled offsets are `expected`, in any order.
    fn check_handled_offsets(&self, expected: &[i64]) -> Result<()> {
        let mut actual = self.handled_offsets.lock().clone();
        actual.iter_mut().for_each(|offsets| offsets.sort());
        ensure!(actual == [expected; 2], "handled offsets: {actual:?}");
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    Ok(tokio::time::timeout(WAIT_TIMEOUT, future).await?)
}

fn run_to_stop(pool: Pool) -> Result<()> {
    ensure!(block_on(pool.run())??.reached_stop);
    Ok(())
}

/// Runs `scenario` for each filter and each kind of leader failure, concurrently. The scenario calls
/// its second argument to make the next matching request fail.
fn run_with_leader_faults(
    filters: &[RequestFilter],
    scenario: impl Fn(&Fixture, &dyn Fn()) -> Result<()> + Sync,
) -> Result<()> {
    let run_case = |filter, fault: &ResponseFault| {
        let fixture = Fixture::new()?;
        scenario(&fixture, &|| {
            fixture.proxy.inject_fault(filter, fault.clone(), 1);
        })?;
        let fault_count = fixture.proxy.injected_fault_count();
        ensure!(fault_count == 1, "no request matched the filter");
        Ok(())
    };
    let faults = [
        ResponseFault::Disconnect,
        ResponseFault::Delay(SLOW_LEADER_DELAY),
        ResponseFault::OmitPartition(1),
    ];
    let errors = thread::scope(|scope| {
        let mut threads = Vec::new();
        for &filter in filters {
            for fault in &faults {
                threads.push(scope.spawn(move || {
                    run_case(filter, fault).with_context(|| format!("{filter:?} with {fault:?}"))
                }));
            }
        }
        let results = threads.into_iter().map(|it| it.join().expect("no panic"));
        Vec::from_iter(results.filter_map(|it| Some(format!("{:#}", it.err()?))))
    });
    ensure!(errors.is_empty(), "{errors:#?}");
    Ok(())
}

#[test]
fn start_time_is_resolved_after_a_leader_failure() -> Result<()> {
    run_with_leader_faults(&[TimestampOffset(1)], |fixture, inject_fault| {
        inject_fault();
        let kafka = (fixture.stage.kafka()).start_at(Start::Time(fixture.get_timestamp(2)));
        run_to_stop(fixture.create_builder(kafka).stop_at(Stop::End).build()?)?;
        fixture.check_handled_offsets(&[2, 3])
    })
}

#[test]
fn start_latest_is_resolved_after_a_leader_failure() -> Result<()> {
    run_with_leader_faults(&[LatestOffset(1)], |fixture, inject_fault| {
        inject_fault();
        let kafka = fixture.stage.kafka().start_at(Start::Latest);
        let running = Running::start(fixture.create_builder(kafka).build()?);
        fixture.stage.caught_up()?;
        running.stop()?;
        fixture.check_handled_offsets(&[])
    })
}

#[test]
fn stop_end_covers_every_partition_after_a_leader_failure() -> Result<()> {
    run_with_leader_faults(
        &[EarliestOffset(1), LatestOffset(1)],
        |fixture, inject_fault| {
            inject_fault();
            let builder = fixture.create_builder(fixture.stage.kafka());
            run_to_stop(builder.stop_at(Stop::End).build()?)?;
            fixture.check_handled_offsets(&[0, 1, 2, 3])
        },
    )
}

#[test]
fn backfill_covers_every_partition_after_a_leader_failure() -> Result<()> {
    run_with_leader_faults(&[TimestampOffset(1)], |fixture, inject_fault| {
        inject_fault();
        let range = fixture.get_timestamp(1)..fixture.get_timestamp(3);
        let builder = fixture.create_builder(fixture.stage.kafka());
        run_to_stop(builder.between(range).build()?)?;
        fixture.check_handled_offsets(&[1, 2])
    })
}

#[test]
fn rewind_moves_every_partition_after_a_leader_failure() -> Result<()> {
    run_with_leader_faults(&[TimestampOffset(1)], |fixture, inject_fault| {
        let Fixture { stage, .. } = fixture;
        let running = Running::start(fixture.create_builder(stage.kafka()).build()?);
        stage.caught_up()?;
        inject_fault();
        let start = Start::Time(fixture.get_timestamp(2));
        let rewound = block_on(running.control.rewind(&*stage.topic, start))??;
        ensure!(rewound.iter().map(|it| it.1).eq([2, 2]), "{rewound:?}");
        stage.caught_up()?;
        running.stop()?;
        fixture.check_handled_offsets(&[0, 1, 2, 2, 3, 3])
    })
}

#[test]
fn replay_to_the_handler_covers_every_partition_after_a_leader_failure() -> Result<()> {
    run_with_leader_faults(&[EarliestOffset(1)], |fixture, inject_fault| {
        let topic = fixture.create_dead_letters()?;
        inject_fault();
        let builder = fixture.create_builder(fixture.stage.kafka());
        run_to_stop(builder.build_replay(&topic)?)?;
        fixture.check_handled_offsets(&[0, 1, 2, 3])
    })
}

#[test]
fn replay_to_the_source_covers_every_partition_after_a_leader_failure() -> Result<()> {
    run_with_leader_faults(&[LatestOffset(1)], |fixture, inject_fault| {
        let topic = fixture.create_dead_letters()?;
        inject_fault();
        let report = block_on(replay_dead_letters(fixture.stage.kafka(), &topic))??;
        ensure!(report.replayed == 8, "{report:?}");
        Ok(())
    })
}

#[test]
fn partition_missing_from_offset_fetch_resumes_at_its_committed_offset() -> Result<()> {
    let fixture = Fixture::new()?;
    let Fixture { stage, proxy, .. } = &fixture;
    stage.plant(3, "")?;
    proxy.inject_fault(Api(ApiKey::OffsetFetch), ResponseFault::OmitPartition(0), 2);
    let running = Running::start(fixture.create_builder(stage.kafka()).build()?);
    stage.caught_up()?;
    running.stop()?;
    assert_eq!(fixture.handled_offsets.lock()[0], [3]);
    Ok(())
}

#[test]
fn partition_missing_from_offset_commit_is_committed_again() -> Result<()> {
    let mut fixture = Fixture::new()?;
    let running = Running::start(fixture.create_builder(fixture.stage.kafka()).build()?);
    fixture.stage.caught_up()?;
    let Fixture { stage, proxy, .. } = &mut fixture;
    // The refusal keeps the broker from storing the offset, and the omission hides the refusal.
    proxy.refuse_commits(&[ResponseError::RebalanceInProgress.code()]);
    let filter = Api(ApiKey::OffsetCommit);
    proxy.inject_fault(filter, ResponseFault::OmitPartition(0), 1);
    stage.send([Message::new("v").partition(0)])?;
    wait_for("the record", 9, || Ok(running.control.status().finished))?;
    assert!(running.stop()?.committed);
    assert_eq!(stage.commit()?.map(|commit| commit.offset), Some(5));
    Ok(())
}

#[test]
fn start_latest_skips_the_history_of_a_topic_whose_first_metadata_request_fails() -> Result<()> {
    for error in [
        Some(ResponseError::TopicAuthorizationFailed),
        Some(ResponseError::LeaderNotAvailable),
        None,
    ] {
        let fixture = Fixture::new()?;
        let Fixture { stage, proxy, .. } = &fixture;
        let fault = match error {
            Some(error) => ResponseFault::TopicError(stage.topic.clone(), error),
            None => ResponseFault::OmitTopic(stage.topic.clone()),
        };
        proxy.inject_fault(Api(ApiKey::Metadata), fault, usize::MAX);
        // It sorts after the first topic, so an omission leaves a gap in the response.
        let other_topic = stage.admin.topic("readable", 1)?;
        let handler = handler_fn(Raw, |_: Record<Bytes>| async { Ok(()) });
        let kafka = stage.kafka().start_at(Start::Latest);
        let builder =
            fixture.create_builder(kafka.set("topic.metadata.refresh.interval.ms", "200"));
        let running = Running::start(builder.topic(&other_topic, handler).build()?);
        wait_until("several metadata refreshes", || {
            Ok(proxy.injected_fault_count() >= 15)
        })?;
        proxy.clear_injected_faults();
        stage.caught_up()?;
        running.stop()?;
        (fixture.check_handled_offsets(&[])).with_context(|| format!("{error:?}"))?;
    }
    Ok(())
}
