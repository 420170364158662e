//! The admin routes, the skip list, and stopping at an offset that is out of range.

use axum::http::Request;
use highmark::{Batch, Error, Mode, OutOfRange, Text, batch_handler_fn};
use tokio::time::sleep;

use crate::support::{Rig, secs};
use crate::tracing::logged;

#[tokio::test(start_paused = true)]
async fn an_operator_pauses_and_resumes_a_partition_a_topic_or_the_pool() {
    for (scope, finished) in [
        (r#"{"topic":"t","partition":1}"#, 1),
        (r#"{"topic":"t"}"#, 0),
        ("{}", 0),
    ] {
        let rig = Rig::new(2);
        let (member, site) = rig.serve(rig.peer());
        assert_eq!(site.post("/admin/pause", scope).await.0, 200);
        (0..2).for_each(|partition| rig.send(partition, 1, "0"));
        sleep(secs(5)).await;
        assert_eq!(member.status().finished, finished);
        assert_eq!(site.post("/admin/resume", scope).await.0, 200);
        member.caught_up().await;
        assert!(logged("pausing") && logged("resuming"));
    }
}

#[tokio::test(start_paused = true)]
async fn an_operator_skips_or_dead_letters_a_record_and_it_is_logged() {
    let rig = Rig::new(1);
    rig.send(0, 2, "stuck");
    let (member, site) = rig.serve(rig.peer().dead_letter("dlq"));
    sleep(secs(5)).await;
    for (path, offset) in [("/admin/skip", 0), ("/admin/dead-letter", 1)] {
        let record = format!(r#"{{"topic":"t","partition":0,"offset":{offset}}}"#);
        assert_eq!(site.post(path, &record).await.0, 200);
    }
    member.caught_up().await;
    assert_eq!(
        (member.status().skipped, rig.cluster.records("dlq").len()),
        (1, 1)
    );
    assert!(logged("t[0] offset 0: skipped") && logged("t[0] offset 1: became a dead letter"));
}

#[tokio::test(start_paused = true)]
async fn a_wrong_request_says_why_and_changes_nothing() {
    let rig = Rig::new(1);
    rig.send(0, 1, "stuck");
    let (member, site) = rig.serve(rig.peer());
    sleep(secs(5)).await;
    let before = member.status();
    for (path, body, code, text) in [
        ("pause", r#"{"topik":"t"}"#, 422, "topik"),
        ("pause", r#"{"partition":0}"#, 422, "needs its topic"),
        ("pause", r#"{"topic":"t","partition":-1}"#, 422, "from 0 up"),
        ("pause", r#"{"topic":"u"}"#, 404, "does not consume"),
        ("pause", "", 400, "JSON"),
        ("skip", r#"{"topic":"t","partition":0}"#, 422, "offset"),
        (
            "skip",
            r#"{"topic":"t","partition":0,"offset":9}"#,
            404,
            "no unfinished record",
        ),
        (
            "skip",
            r#"{"topic":"t","partition":5,"offset":0}"#,
            409,
            "not assigned",
        ),
        (
            "dead-letter",
            r#"{"topic":"t","partition":0,"offset":0}"#,
            409,
            "no dead-letter",
        ),
    ] {
        let answer = site.post(&format!("/admin/{path}"), body).await;
        assert!(
            answer.0 == code && answer.1.contains(text),
            "{body}: {answer:?}"
        );
    }
    assert_eq!(site.get("/admin/pause").await.0, 405);
    let form = Request::post("/admin/pause").header("content-type", "text/plain");
    assert_eq!(site.ask(form.body("{}".into()).unwrap()).await.0, 415);
    assert_eq!(member.status(), before);
}

#[tokio::test(start_paused = true)]
async fn the_skip_list_gets_a_group_past_a_record_that_stops_every_member() {
    for mode in [
        Mode::PartitionOrdered,
        Mode::KeyOrdered,
        Mode::BoundedChannel { capacity: 2 },
    ] {
        let rig = Rig::new(2);
        for value in ["bad", "0", "0", "bad", "0"] {
            rig.send(0, 1, value);
        }
        rig.send(1, 4, "0");
        let stopped = rig.start(rig.peer().mode(mode)).stopped().await;
        assert!(matches!(stopped, Err(Error::Permanent { .. })));

        let group = rig.cluster.group("g");
        let earlier = group.attempts().len();
        let member = rig.start(rig.peer().mode(mode).skip("t", 0, 0).skip("t", 0, 3));
        member.caught_up().await;
        assert_eq!((member.status().skipped, group.succeeded().len()), (2, 7));
        let later = &group.attempts()[earlier..];
        assert!(later.iter().all(|it| it.record.value() != Some(b"bad")));
        assert!(logged("t[0] offset 3: skipped: it is on the skip list"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_listed_record_is_in_no_batch() {
    let rig = Rig::new(1);
    rig.send(0, 5, "0");
    let batches = batch_handler_fn(Text, |_: Batch<String>| async { Ok(()) });
    let builder = rig.bare().mode(Mode::PartitionOrdered).topic("t", batches);
    rig.start(builder.skip("t", 0, 2)).caught_up().await;
    let succeeded = rig.cluster.group("g").succeeded();
    assert_eq!(
        Vec::from_iter(succeeded.iter().map(|it| it.offset())),
        [0, 1, 3, 4]
    );
}

#[tokio::test(start_paused = true)]
async fn a_skip_that_can_never_apply_is_refused() {
    let rig = Rig::new(1);
    for (topic, partition, offset) in [("u", 0, 0), ("t", -1, 0), ("t", 0, -1)] {
        let error = rig
            .peer()
            .skip(topic, partition, offset)
            .build()
            .unwrap_err();
        assert_eq!(error.setting(), "skip");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_told_to_stop_out_of_range_stops_at_every_start_and_commits_nothing_past_the_gap() {
    for truncates in [false, true] {
        let rig = Rig::new(1);
        let strict = || rig.peer().on_out_of_range(OutOfRange::Stop);
        rig.send(0, 10, "0");
        let member = rig.start(strict());
        member.caught_up().await;
        member.stop().await.unwrap();
        if truncates {
            rig.cluster.faults().truncate("t", 0, 5);
        }
        rig.send(0, 90, "0");
        if !truncates {
            rig.cluster.faults().delete_below("t", 0, 50);
        }
        for _ in 0..2 {
            let stopped = rig.start(strict()).stopped().await;
            let Err(Error::OutOfRange { offset, resume, .. }) = stopped else {
                panic!("{stopped:?}");
            };
            assert_eq!((offset, resume), (10, if truncates { 5 } else { 50 }));
            assert_eq!(rig.cluster.group("g").committed("t", 0), Some(10));
        }
        rig.start(rig.peer()).caught_up().await;
    }
}
