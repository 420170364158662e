//! Rate limits of the pool, a topic, a key and a tenant.

use std::time::Duration;

use highmark::testing::Message;
use highmark::{Builder, Control, ControlError, Mode, Rate, RawRecord, Retry, TopicOptions};
use tokio::time::sleep;

use crate::support::*;

fn limited(rig: &Rig, mode: Mode, options: TopicOptions) -> Builder {
    rig.builder(mode).topic_with(TOPIC, Gate::new(), options)
}

fn starts(rig: &Rig, of: impl Fn(&RawRecord) -> bool) -> Vec<Duration> {
    let attempts = rig.group.attempts().into_iter();
    attempts
        .filter(|it| of(&it.record))
        .map(|it| it.started)
        .collect()
}

/// The rate is right over the whole run, and no tenth of a second has much more than its share.
#[track_caller]
fn assert_paced(starts: &[Duration], per_second: u32) {
    let span = starts[starts.len() - 1] - starts[0];
    let share = (starts.len() - 1) as f64 / span.as_secs_f64() / f64::from(per_second);
    assert!((0.98..1.02).contains(&share), "{share} of {per_second}/s");
    let too_many = per_second as usize * 13 / 100 + 2;
    assert!(
        starts
            .windows(too_many)
            .all(|it| it[too_many - 1] - it[0] >= millis(100))
    );
}

#[tokio::test(start_paused = true)]
async fn the_pools_limit_is_held_smoothly_in_every_mode() {
    for mode in MODES {
        let rig = Rig::filled(4, 250);
        let builder = rig.pool(&Gate::taking(millis(5))).mode(mode);
        rig.start(builder.rate_limit(Rate::per_second(100)))
            .caught_up()
            .await;
        assert_paced(&starts(&rig, |_| true), 100);
    }
}

#[tokio::test(start_paused = true)]
async fn a_high_limit_is_held_too() {
    let rig = Rig::filled(4, 10_000);
    let builder = rig.pool(&Gate::new()).rate_limit(Rate::per_second(20_000));
    rig.start(builder).caught_up().await;
    assert_paced(&starts(&rig, |_| true), 20_000);
}

#[tokio::test(start_paused = true)]
async fn a_topics_limit_leaves_the_rest_of_the_pools_to_other_topics() {
    let rig = Rig::filled(2, 50);
    rig.cluster.create_topic("other", 1);
    for _ in 0..900 {
        rig.cluster.send("other", "v");
    }
    let options = TopicOptions::new().rate_limit(Rate::per_second(10));
    let builder = limited(&rig, Mode::SharedPool, options).topic("other", Gate::new());
    let member = rig.start(builder.concurrency(1).rate_limit(Rate::per_second(100)));
    member.caught_up().await;
    assert_paced(&starts(&rig, |it| it.topic() == TOPIC), 10);
    assert_paced(&starts(&rig, |it| it.topic() != TOPIC), 90);
}

#[tokio::test(start_paused = true)]
async fn retries_count_against_a_limit() {
    let (rig, gate) = (Rig::filled(1, 5), Gate::failing(|_, _| true));
    let builder = rig
        .pool(&gate)
        .retry(Retry::new().backoff(millis(1), millis(1)));
    let _member = rig.start(builder.rate_limit(Rate::per_second(2)));
    sleep(secs(30)).await;
    assert_paced(&starts(&rig, |_| true), 2);
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_limit_waits_on_no_worker_and_keyless_records_have_none() {
    for mode in [Mode::KeyOrdered, Mode::SharedPool, MODES[3]] {
        let rig = Rig::new(1);
        rig.send_keys(0, &["a", "b", "-"].map(|key| key.repeat(30)).concat());
        let options = TopicOptions::new().key_rate_limit(Rate::per_second(2));
        rig.start(limited(&rig, mode, options).concurrency(1))
            .caught_up()
            .await;
        for key in [b"a", b"b"] {
            let starts = starts(&rig, |it| it.key() == Some(key));
            assert!(starts[0] < millis(100), "{mode:?}");
            assert_paced(&starts, 2);
        }
        assert!(starts(&rig, |it| it.key().is_none())[29] < millis(100));
        let of_a = rig.succeeded().into_iter().filter(|&offset| offset < 30);
        assert!(of_a.is_sorted(), "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttled_tenant_does_not_delay_the_others() {
    for mode in [Mode::KeyOrdered, Mode::SharedPool] {
        let rig = Rig::new(2);
        let send = |n: u32, tenant: &str| {
            let message = Message::new("v").key(n.to_string());
            rig.cluster.send(TOPIC, message.header("tenant", tenant));
        };
        (0..2_000).for_each(|n| send(n, "big"));
        (2_000..2_100).for_each(|n| send(n, &n.to_string()));
        let options = TopicOptions::new().tenant_rate_limit(Rate::per_second(100), |record| {
            record.header("tenant").map(Vec::from)
        });
        rig.start(limited(&rig, mode, options).concurrency(4))
            .caught_up()
            .await;
        let is_big = |record: &RawRecord| record.header("tenant") == Some(b"big");
        assert_paced(&starts(&rig, is_big), 100);
        assert!(starts(&rig, |it| !is_big(it))[99] < millis(100), "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_limit_holds_through_a_rebalance_and_loses_nothing() {
    let rig = Rig::new(1);
    rig.send_keys(0, &"a".repeat(20));
    let options = TopicOptions::new().key_rate_limit(Rate::per_second(1));
    let member = rig.start(limited(&rig, Mode::SharedPool, options));
    sleep(millis(5_500)).await;
    rig.group.rebalance();
    member.caught_up().await;
    rig.assert_each_succeeded_once();
    assert_paced(&starts(&rig, |_| true), 1);
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_leaves_the_oldest_records_a_share_of_a_rate_limit() {
    let rig = Rig::new(1);
    rig.send_keys(0, &format!("abcdef{}", "a".repeat(1_000)));
    let _member = rig.start(rig.pool(&Gate::new()).rate_limit(Rate::per_second(5)));
    sleep(secs(5)).await;
    assert!((1..6).all(|offset| rig.succeeded().contains(&offset)));
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_saves_no_permit_while_idle() {
    let rate = Rate::per_minute(1);
    for mode in MODES {
        for is_topic_limit in [false, true] {
            let rig = Rig::new(2);
            let member = rig.start(match is_topic_limit {
                true => limited(&rig, mode, TopicOptions::new().rate_limit(rate)),
                false => limited(&rig, mode, TopicOptions::new()).rate_limit(rate),
            });
            for _ in 0..2 {
                sleep(secs(200)).await;
                (0..2).for_each(|partition| rig.fill(partition, 1));
            }
            member.caught_up().await;
            let starts = starts(&rig, |_| true);
            let mut gaps = starts.windows(2).map(|pair| pair[1] - pair[0]);
            assert!(gaps.all(|gap| gap >= secs(60)), "{mode:?}: {starts:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn setting_a_rate_limit_again_grants_no_extra_permit() {
    type Setter = fn(&Control, Rate) -> Result<(), ControlError>;
    let setters: [Setter; 3] = [
        |control, rate| control.set_rate_limit(Some(rate)),
        |control, rate| control.set_topic_rate_limit(TOPIC, Some(rate)),
        |control, rate| control.set_key_rate_limit(TOPIC, Some(rate)),
    ];
    for set_rate in setters {
        let rig = Rig::new(1);
        let member = rig.start(limited(&rig, Mode::SharedPool, TopicOptions::new()));
        set_rate(member.control(), Rate::per_minute(1)).unwrap();
        rig.send_keys(0, &"a".repeat(200));
        for second in 0..150 {
            let period = secs(60 + second % 2);
            set_rate(member.control(), Rate::new(1, period)).unwrap();
            sleep(secs(1)).await;
        }
        assert_eq!(rig.started().len(), 3);
        set_rate(member.control(), Rate::per_second(10)).unwrap();
        sleep(secs(2)).await;
        assert!((22..=25).contains(&rig.started().len()));
    }
}
