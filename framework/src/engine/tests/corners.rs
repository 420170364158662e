//! Orders of events that a whole pool is hard to bring to.

use super::*;
use crate::Batching;
use crate::client::CommitError;
use crate::engine::Verdict;

fn partition() -> TopicPartition {
    TopicPartition::new("t", 0)
}

fn batching(size: usize) -> Bench {
    let batching = Batching::new(size, Duration::from_secs(5));
    Bench::new(TopicOptions::new().batching(batching), partitions(1), 0)
}

/// One record, and the job that stores its letter.
fn sending_a_letter() -> (Bench, Job) {
    let options = TopicOptions::new().dead_letter("letters");
    let mut bench = Bench::new(options, partitions(1), 1);
    bench
        .engine
        .set_verdict(partition(), 0, Verdict::DeadLetter)
        .unwrap();
    let job = bench.take(1).remove(0);
    assert!(matches!(job.work, Work::Letter(_)));
    (bench, job)
}

impl Bench {
    fn tell(&mut self, event: Event) {
        self.events.push(event);
        self.drive();
    }

    fn answer_commit(&mut self, result: Result<(), CommitError>) {
        assert_eq!(self.unanswered.replace(0), Some(1));
        self.tell(Event::Committed(vec![result]));
    }
}

#[test]
fn later_records_of_its_keys_fill_a_waiting_batch() {
    let mut bench = batching(6);
    bench.log.key_count = Some(2);
    for records in 1..=6 {
        bench.append();
        assert_eq!(bench.work(succeed), records == 6);
    }
    assert_eq!(bench.engine.counts.finished, 6);
}

#[test]
fn a_pause_holds_back_a_waiting_batch() {
    let mut bench = batching(6);
    bench.append();
    assert!(!bench.work(succeed));
    bench.engine.pause(crate::Scope::Pool);
    bench.pass(Duration::from_secs(10));
    assert!(!bench.work(succeed));
    bench.engine.resume(&crate::Scope::Pool);
    bench.finish(succeed, 1);
}

#[test]
fn a_commit_that_was_already_in_flight_does_not_replace_a_dropped_checkpoint() {
    let mut bench = Bench::new(TopicOptions::new(), partitions(1), 1);
    bench.unanswered = Some(0);
    bench.work(succeed);
    bench.pass(Duration::from_secs(2));
    bench.engine.void_checkpoint(0);
    bench.append();
    bench.answer_commit(Ok(()));
    assert!(!bench.work(succeed));
    bench.answer_commit(Ok(()));
    assert!(bench.work(succeed));
}

#[test]
fn a_hand_over_gives_up_only_when_its_own_commit_is_refused() {
    let mut bench = Bench::new(TopicOptions::new(), partitions(1), 1);
    bench.unanswered = Some(0);
    bench.work(succeed);
    bench.pass(Duration::from_millis(1_100));
    bench.answer_commit(Err(CommitError::Refused("denied".into())));
    bench.tell(Event::Revoked(partitions(1)));
    assert_eq!(bench.engine.owned.len(), 1);
    bench.answer_commit(Err(CommitError::Refused("denied".into())));
    assert_eq!(bench.engine.owned.len(), 0);
}

#[test]
fn a_hand_over_commits_again_after_a_stall_even_if_the_group_has_answered_since() {
    let mut bench = Bench::new(TopicOptions::new(), partitions(1), 1);
    bench.unanswered = Some(0);
    bench.work(succeed);
    bench.pass(Duration::from_secs(3));
    bench.tell(Event::Revoked(partitions(1)));
    bench.answer_commit(Ok(()));
    bench.engine.set_time(bench.now() + Duration::from_secs(1));
    bench.tell(Event::Assigned(Vec::new()));
    assert_eq!(bench.engine.owned.len(), 1);
    bench.answer_commit(Ok(()));
    assert_eq!(bench.engine.owned.len(), 0);
}

#[test]
fn a_verdict_on_one_ready_record_leaves_the_others_to_run() {
    let mut bench = Bench::new(TopicOptions::new(), partitions(1), 3);
    bench
        .engine
        .set_verdict(partition(), 1, Verdict::Skip)
        .unwrap();
    assert_eq!(bench.take(3).len(), 2);
}

#[test]
fn a_skip_is_carried_out_once_the_letter_that_it_cancelled_has_ended() {
    let (mut bench, letter) = sending_a_letter();
    bench
        .engine
        .set_verdict(partition(), 0, Verdict::Skip)
        .unwrap();
    assert_eq!(bench.engine.counts.finished, 0);
    bench.engine.complete(letter.ticket, Outcome::Cancelled);
    assert_eq!(bench.engine.counts.finished, 1);
}

#[test]
fn a_letter_is_not_sent_again_after_a_drain_has_cancelled_it() {
    let (mut bench, letter) = sending_a_letter();
    bench.unanswered = Some(0);
    bench.engine.shut_down_now();
    bench.engine.complete(letter.ticket, Outcome::Cancelled);
    assert!(bench.take(1).is_empty());
}

#[test]
fn a_drain_does_not_try_a_failing_sink_again() {
    let (mut bench, letter) = sending_a_letter();
    bench.append();
    let _holds_the_drain = bench.take(1).remove(0);
    bench.engine.complete(letter.ticket, refusal());
    bench.tell(Event::Revoked(partitions(1)));
    bench.pass(Duration::from_secs(15));
    assert!(bench.take(1).is_empty());
}

#[test]
fn a_topic_that_was_forgotten_while_its_service_was_not_ready_is_not_woken() {
    let mut bench = Bench::new(TopicOptions::new(), topics(2), 1);
    let service = bench.engine.config.routes[0].readiness.clone();
    service.set(false);
    assert!(bench.take(2).is_empty());
    bench.tell(Event::Revoked(topics(1)));
    bench.pass(Duration::from_secs(700));
    assert_eq!(bench.engine.topics.len(), 1);
    service.set(true);
    bench.engine.on_readiness();
    assert_eq!(bench.take(2).len(), 1);
}

#[test]
fn results_that_come_after_a_loss_finish_nothing() {
    let (mut bench, letter) = sending_a_letter();
    bench.append();
    let call = bench.take(1).remove(0);
    bench.tell(Event::Lost);
    bench.engine.complete(letter.ticket, Outcome::Done);
    bench.engine.complete(call.ticket, Outcome::Done);
    assert_eq!(bench.engine.counts.finished, 0);
}

#[test]
fn news_of_an_earlier_assignment_does_not_move_the_next_ones_commit() {
    let mut bench = Bench::new(TopicOptions::new(), partitions(1), 0);
    let epoch = bench.engine.assignments[0].source.epoch;
    bench.tell(Event::Lost);
    bench.tell(Event::Assigned(partitions(1)));
    let position = Position::at(50);
    let advanced = FetchEvent::Advanced {
        position,
        log_end: 50,
    };
    bench
        .fetch_events
        .push((CursorId { epoch, index: 0 }, advanced));
    bench.drive();
    bench.pass(Duration::from_secs(20));
    assert_eq!(bench.committed[&partition()], 0);
}

#[test]
fn a_loss_during_shutdown_is_reported_as_uncommitted_only_if_work_was() {
    for finished in [false, true] {
        let mut bench = Bench::new(TopicOptions::new(), partitions(1), 2);
        let jobs = bench.take(2);
        bench.engine.shut_down(false);
        if finished {
            bench.engine.complete(jobs[0].ticket, Outcome::Done);
        }
        bench.tell(Event::Lost);
        bench.tell(Event::Closed);
        let report = bench.engine.result().unwrap().unwrap();
        assert_eq!(report.committed, !finished);
    }
}

#[test]
fn a_topics_counts_return_to_zero_after_failures_and_a_hand_over() {
    let mut bench = Bench::new(TopicOptions::new(), partitions(2), 2);
    bench.work(fail);
    bench.tell(Event::Revoked(partitions(1)));
    bench.finish(succeed, 2);
    let topic = &bench.engine.topics[0];
    assert_eq!((topic.running, topic.evidence.get_failing_count()), (0, 0));
    assert_eq!(topic.slots, [1]);
}
