//! Each row of the manual's table of retryable failures, in the table's order.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use highmark::testing::{Member, Message, until};
use highmark::{Breaker, Builder, DeadLetters, Failure, Mode, Record, Retry, Text, handler_fn};
use tokio::time::{Instant, sleep};

use crate::batches::{Tally, of};
use crate::support::*;

const NON_PARTITION_MODES: [Mode; 3] = [MODES[1], MODES[2], MODES[3]];

const fn minutes(count: u64) -> Duration {
    secs(60 * count)
}

fn build_pool(rig: &Rig, gate: &Gate, mode: Mode) -> Builder {
    rig.pool(gate).mode(mode).dead_letter(DLQ)
}

/// Sends `record_count` records that take turns among `key_count` keys.
fn send_keyed(rig: &Rig, partition: i32, record_count: usize, key_count: usize) {
    for index in 0..record_count {
        let message = Message::new("v").key((index % key_count).to_string());
        rig.cluster.send(TOPIC, message.partition(partition));
    }
}

/// Sends one record with a new key after each `interval`, for `duration`.
async fn send_steadily(rig: &Rig, partition: i32, interval: Duration, duration: Duration) {
    let start = Instant::now();
    while start.elapsed() < duration {
        let key = format!("{:?}", start.elapsed());
        rig.cluster
            .send(TOPIC, Message::new("v").key(key).partition(partition));
        sleep(interval).await;
    }
}

fn count_attempts(rig: &Rig, partition: i32, offset: i64) -> usize {
    let attempts = rig.group.attempts();
    let records = attempts.iter().map(|attempt| &attempt.record);
    records
        .filter(|record| (record.partition(), record.offset()) == (partition, offset))
        .count()
}

fn count_dead_letters(member: &Member) -> u64 {
    member.status().dead_lettered
}

#[tokio::test(start_paused = true)]
async fn default_policy_makes_no_dead_letter_in_an_outage_at_any_input_rate() {
    for mode in NON_PARTITION_MODES {
        for interval in [minutes(20), secs(60), secs(2)] {
            let (rig, gate) = (Rig::filled(1, 20), Gate::taking(millis(10)));
            let member = rig.start(build_pool(&rig, &gate, mode));
            member.caught_up().await;
            gate.fail(|_, _| true);
            send_steadily(&rig, 0, interval, minutes(17)).await;
            gate.open();
            member.caught_up().await;
            rig.assert_each_succeeded_once();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn default_policy_makes_no_dead_letter_in_an_outage_with_a_full_buffer() {
    let key_cases = [1, 2, 10].map(|key_count| (Mode::KeyOrdered, key_count));
    for (mode, key_count) in key_cases
        .into_iter()
        .chain(NON_PARTITION_MODES.map(|it| (it, 600)))
    {
        let (rig, gate) = (Rig::new(1), Gate::taking(millis(10)));
        send_keyed(&rig, 0, 600, key_count);
        let builder = build_pool(&rig, &gate, mode).concurrency(16);
        let member = rig.start(builder.buffer(400, 1 << 20));
        until(|| member.status().finished > 50).await;
        gate.fail(|_, _| true);
        sleep(minutes(17)).await;
        gate.open();
        member.caught_up().await;
        rig.assert_each_succeeded_once();
    }
}

#[tokio::test(start_paused = true)]
async fn default_policy_makes_no_dead_letter_when_an_outage_begins_within_a_batch() {
    let rig = Rig::new(1);
    send_keyed(&rig, 0, 600, 5);
    let (outage_end, handled_count) = (Instant::now() + minutes(17), AtomicUsize::new(0));
    let tally = Tally::judging(of(50), move |batch| {
        for record in batch {
            if handled_count.fetch_add(1, SeqCst) >= 120 && Instant::now() < outage_end {
                batch.fail(record, "unavailable");
            }
        }
        Ok(())
    });
    let builder = tally.pool(&rig, Mode::KeyOrdered).buffer(400, 1 << 20);
    rig.start(builder.dead_letter(DLQ)).caught_up().await;
    rig.assert_each_succeeded_once();
}

#[tokio::test(start_paused = true)]
async fn default_policy_does_not_count_an_outage_against_a_record_that_fails_after_it() {
    for mode in NON_PARTITION_MODES {
        let (rig, gate) = (Rig::new(1), Gate::failing(|_, offset| offset == 0));
        let member = rig.start(build_pool(&rig, &gate, mode));
        send_steadily(&rig, 0, secs(30), minutes(5)).await;
        gate.fail(|_, _| true);
        send_steadily(&rig, 0, secs(30), minutes(15)).await;
        gate.fail(|_, offset| offset < 20);
        send_steadily(&rig, 0, secs(30), minutes(5)).await;
        gate.open();
        member.caught_up().await;
        rig.assert_each_succeeded_once();
    }
}

#[tokio::test(start_paused = true)]
async fn default_policy_retries_a_failing_fifth_of_the_records_until_they_succeed() {
    for mode in NON_PARTITION_MODES {
        let (rig, gate) = (Rig::filled(4, 700), Gate::taking(millis(10)));
        gate.fail(|_, offset| offset % 5 == 0);
        let member = rig.start(build_pool(&rig, &gate, mode));
        sleep(secs(2)).await;
        assert_eq!(member.status().finished, 2_240, "{mode:?}");
        sleep(secs(30)).await;
        gate.open();
        member.caught_up().await;
        rig.assert_each_succeeded_once();
    }
}

#[tokio::test(start_paused = true)]
async fn default_policy_dead_letters_after_15_minutes_or_30_seconds_while_others_succeed() {
    for mode in MODES {
        let budget = match mode {
            Mode::PartitionOrdered => secs(30),
            _ => minutes(15),
        };
        let (rig, gate) = (Rig::new(2), Gate::taking(millis(10)));
        gate.fail(|partition, _| partition == 0);
        let member = rig.start(build_pool(&rig, &gate, mode));
        rig.fill(0, 1);
        send_steadily(&rig, 1, secs(1), budget).await;
        assert_eq!(count_dead_letters(&member), 0, "{mode:?}");
        assert_eq!(member.status().finished, budget.as_secs(), "{mode:?}");
        send_steadily(&rig, 1, secs(1), secs(15)).await;
        assert_eq!(count_dead_letters(&member), 1, "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn default_policy_dead_letters_the_bad_records_of_a_burst_after_which_the_topic_is_idle() {
    for mode in NON_PARTITION_MODES {
        let (rig, gate) = (Rig::filled(1, 100), Gate::taking(millis(10)));
        gate.fail(|_, offset| offset % 10 == 3);
        let member = rig.start(build_pool(&rig, &gate, mode));
        sleep(minutes(15)).await;
        assert_eq!(count_dead_letters(&member), 0, "{mode:?}");
        sleep(secs(15)).await;
        assert_eq!(count_dead_letters(&member), 10, "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn default_policy_dead_letters_a_panic_after_five_attempts_while_others_succeed() {
    for (mode, call_time) in MODES.into_iter().zip([10, 10, 5_000, 10].map(millis)) {
        let rig = Rig::filled(2, 20);
        let handler = handler_fn(Text, move |record: Record<String>| async move {
            assert_ne!((record.partition(), record.offset()), (0, 3));
            sleep(call_time).await;
            Ok(())
        });
        let builder = rig.builder(mode).concurrency(4).topic(TOPIC, handler);
        let member = rig.start(builder.dead_letter(DLQ));
        sleep(secs(2) + call_time * 20).await;
        assert_eq!(member.status().finished, 40, "{mode:?}");
        assert_eq!(count_attempts(&rig, 0, 3), 5, "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn default_policy_dead_letters_the_oldest_failing_records_when_they_fill_the_buffer() {
    for mode in NON_PARTITION_MODES {
        let (rig, gate) = (Rig::filled(1, 4_000), Gate::taking(millis(100)));
        gate.fail(|_, offset| offset % 10 == 0);
        let builder = build_pool(&rig, &gate, mode).concurrency(20);
        let _member = rig.start(builder.buffer(400, 1 << 20));
        sleep(secs(45)).await;
        assert_eq!(rig.succeeded().len(), 3_600, "{mode:?}");
        let letters = sorted(offsets(&rig.group.dead_lettered()));
        assert!((250..400).contains(&letters.len()), "{mode:?}");
        assert!(
            letters
                .iter()
                .copied()
                .eq((0..).step_by(10).take(letters.len()))
        );
        for letter in rig.cluster.records(DLQ) {
            let attempts = str::from_utf8(letter.header("highmark.attempts").unwrap());
            assert!(attempts.unwrap().parse::<u32>().unwrap() >= 5);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn default_policy_dead_letters_the_oldest_failing_records_when_they_fill_the_checkpoint() {
    let (rig, gate) = (Rig::filled(1, 6_000), Gate::taking(millis(100)));
    rig.faults.metadata_limit(600);
    gate.fail(|_, offset| offset % 10 == 0);
    let member = rig.start(build_pool(&rig, &gate, Mode::KeyOrdered).concurrency(30));
    until(|| member.status().finished >= 5_400).await;
    sleep(secs(20)).await;
    let letters = sorted(offsets(&rig.group.dead_lettered()));
    assert!((100..550).contains(&letters.len()), "{}", letters.len());
    assert!(
        letters
            .iter()
            .copied()
            .eq((0..).step_by(10).take(letters.len()))
    );
    member.stop().await.unwrap();
    // Nothing was trimmed from the checkpoint, so only the failing records run again.
    assert_eq!(rig.finish().await.len(), 600 - letters.len());
    assert_eq!(rig.succeeded().len(), 6_000 - letters.len());
}

#[tokio::test(start_paused = true)]
async fn default_policy_never_stalls_on_one_percent_of_bad_records_with_few_keys_or_partitions() {
    for (mode, partition_count, key_count) in
        [(Mode::KeyOrdered, 1, 23), (Mode::PartitionOrdered, 8, 23)]
    {
        let (rig, gate) = (Rig::new(partition_count), Gate::taking(millis(10)));
        let record_count = 8_000 / partition_count as usize;
        (0..partition_count).for_each(|it| send_keyed(&rig, it, record_count, key_count));
        gate.fail(|partition, offset| offset % 100 == 11 * i64::from(partition) + 7);
        let member = rig.start(build_pool(&rig, &gate, mode).buffer(1_000, 1 << 20));
        // The last records do not fill the buffer, so they get the whole retry budget.
        sleep(secs(100)).await;
        assert!(member.status().finished > 7_000, "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_percent_of_bad_records_at_20000_a_second_costs_the_others_under_a_tenth() {
    let (rig, gate) = (Rig::new(1), Gate::taking(millis(10)));
    send_keyed(&rig, 0, 170_000, 10_007);
    gate.fail(|_, offset| offset % 100 == 50);
    // Every worker is in use, so each retry takes the place of a healthy record.
    let builder = build_pool(&rig, &gate, Mode::KeyOrdered).concurrency(200);
    let member = rig.start(builder.buffer(12_000, 64 << 20));
    let count_successes = || member.status().finished - count_dead_letters(&member);
    sleep(secs(4)).await;
    let earlier_successes = count_successes();
    sleep(secs(4)).await;
    let rate = (count_successes() - earlier_successes) / 4;
    assert!(rate > 18_000, "{rate} records/s");
    assert!(count_dead_letters(&member) > 0);
}

#[tokio::test(start_paused = true)]
async fn default_policy_in_partition_order_doubles_the_letter_period_until_a_success() {
    for partition_count in [1, 4] {
        let rig = Rig::filled(partition_count, 20);
        let gate = Gate::failing(|_, _| true);
        let builder = build_pool(&rig, &gate, Mode::PartitionOrdered);
        let member = rig.start(builder.breaker(Breaker::new().letter_period(secs(400))));
        let assert_letter_after = async |period: u64| {
            let (start, earlier_letters) = (Instant::now(), count_dead_letters(&member));
            until(|| count_dead_letters(&member) > earlier_letters).await;
            let elapsed = start.elapsed().as_secs();
            assert!(
                (period * 97 / 100..period * 105 / 100).contains(&elapsed),
                "{elapsed} s"
            );
            assert_eq!(count_dead_letters(&member), earlier_letters + 1);
        };
        for period in [400, 800, 1_600] {
            assert_letter_after(period).await;
        }
        gate.open();
        member.caught_up().await;
        gate.fail(|_, _| true);
        (0..partition_count).for_each(|partition| rig.fill(partition, 5));
        assert_letter_after(400).await;
    }
}

#[tokio::test(start_paused = true)]
async fn explicit_attempts_dead_letter_three_consecutive_bad_records_with_no_further_wait() {
    let cases = MODES.map(|mode| (mode, 500)).into_iter();
    for (mode, key_count) in cases.chain([(Mode::KeyOrdered, 1)]) {
        for (attempts, call_time) in [(1, 10), (3, 10), (5, 10), (3, 2_000)] {
            let rig = Rig::new(1);
            send_keyed(&rig, 0, 40, key_count);
            let handler = handler_fn(Text, move |record: Record<String>| async move {
                if record.offset() < 3 {
                    return Err(Failure::retry("bad"));
                }
                sleep(millis(call_time)).await;
                Ok(())
            });
            let builder = rig.builder(mode).concurrency(4).topic(TOPIC, handler);
            let retry = Retry::new().attempts(attempts).jitter(0.0);
            let _member = rig.start(builder.retry(retry).dead_letter(DLQ));
            let backoff = millis(100 * ((1 << (attempts - 1)) - 1));
            sleep(backoff * 3 + millis(call_time * u64::from(attempts) + 300)).await;
            let case = format!("{mode:?}, {key_count} keys, {attempts} attempts, {call_time} ms");
            let letters = sorted(offsets(&rig.group.dead_lettered()));
            assert_eq!(letters, [0, 1, 2], "{case}");
            for offset in letters {
                assert_eq!(count_attempts(&rig, 0, offset), attempts as usize, "{case}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn explicit_attempts_make_no_dead_letter_in_an_outage_with_a_backlog() {
    for mode in NON_PARTITION_MODES {
        for (attempts, key_count) in [(1, 300), (2, 2), (3, 10), (3, 300)] {
            let (rig, gate) = (Rig::new(1), Gate::taking(millis(10)));
            send_keyed(&rig, 0, 300, key_count);
            let builder = build_pool(&rig, &gate, mode).concurrency(8);
            let member = rig.start(builder.retry(Retry::new().attempts(attempts)));
            until(|| member.status().finished > 20).await;
            gate.fail(|_, _| true);
            sleep(minutes(7)).await;
            gate.open();
            member.caught_up().await;
            rig.assert_each_succeeded_once();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn explicit_attempts_in_partition_order_make_three_dead_letters_in_an_outage_then_wait() {
    for partition_count in [1, 2, 3, 32] {
        let (rig, gate) = (Rig::filled(partition_count, 100), Gate::taking(millis(10)));
        let builder = build_pool(&rig, &gate, Mode::PartitionOrdered);
        let member = rig.start(builder.retry(Retry::new().attempts(3)));
        until(|| member.status().finished > 20).await;
        gate.fail(|_, _| true);
        sleep(secs(290)).await;
        let early_letters = count_dead_letters(&member);
        assert!(early_letters <= 3, "{partition_count}: {early_letters}");
        sleep(secs(600)).await;
        assert_eq!(count_dead_letters(&member), early_letters + 1);
        sleep(secs(60)).await;
        assert_eq!(count_dead_letters(&member), early_letters + 2);
    }
}

#[tokio::test(start_paused = true)]
async fn flood_limit_holds_only_would_be_dead_letters_and_successes_lift_it() {
    for mode in MODES {
        let rig = Rig::new(2);
        for _ in 0..600 {
            rig.cluster.send(TOPIC, Message::new(b"\xff").partition(0));
        }
        let handler = handler_fn(Text, |_: Record<String>| async { Ok(()) });
        let builder = rig.builder(mode).topic(TOPIC, handler);
        let member = rig.start(builder.dead_letter(DLQ));
        sleep(minutes(5)).await;
        assert_eq!(count_dead_letters(&member), 500, "{mode:?}");

        rig.fill(1, 400);
        settle().await;
        assert_eq!(member.status().finished, 900, "{mode:?}");
        assert!(member.status().topics[0].flooded, "{mode:?}");

        rig.fill(1, 101);
        member.caught_up().await;
        let letters = sorted(offsets(&rig.group.dead_lettered()));
        assert_eq!(letters, Vec::from_iter(0..600), "{mode:?}");
        assert!(!member.status().topics[0].flooded, "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn flood_limit_lets_held_records_succeed_once_the_cause_is_gone() {
    let rig = Rig::filled(1, 100);
    let recovery = Instant::now() + minutes(1);
    let handler = handler_fn(Text, move |_: Record<String>| async move {
        match Instant::now() < recovery {
            true => Err(Failure::dead_letter("no such account")),
            false => Ok(()),
        }
    });
    let builder = rig.builder(Mode::KeyOrdered).topic(TOPIC, handler);
    let letters = DeadLetters::topic(DLQ).flood_limit(Some((10, 20)));
    let member = rig.start(builder.dead_letter(letters));
    sleep(minutes(2)).await;
    rig.send_keys(0, &"-".repeat(11));
    member.caught_up().await;
    assert_eq!(
        (count_dead_letters(&member), rig.succeeded().len()),
        (10, 101)
    );
}
