//! What only a history with members shows. The ledger's tests cover plain order and loss.

use super::*;

/// Checks a story such as `"A own, A begin, A start 0, A ok 0, A commit 1"` about four records of one
/// key. A call's number may follow an offset. Each deed takes a second, and a commit no time.
fn check(story: &str, promises: Promises) -> Findings {
    let entries = (0..).zip(story.split(", ")).map(|(second, deed)| {
        let words: Vec<_> = deed.split(' ').collect();
        let number = |index: usize| words.get(index).map(|word| word.parse::<usize>().unwrap());
        let (place, call) = (at(number(2).unwrap_or(0) as i64), number(3));
        let at = Duration::from_secs(second);
        let deed = match words[1] {
            "start" => Deed::Start(place, call),
            "ok" => Deed::Finish(place, call),
            "err" => Deed::Fail(place, call),
            "letter" => Deed::DeadLetter(place),
            "own" => Deed::Own(place.home()),
            "begin" => Deed::Begin(place.home()),
            "hand" => Deed::HandOver(place.home()),
            "forfeit" => Deed::Forfeit(place.home()),
            "commit" => Deed::Commit(place, at),
            "late" => Deed::LateCommit(place, Duration::ZERO),
            "holds" => Deed::Buffered(place.offset as usize),
            other => panic!("{other} is no deed"),
        };
        let member = words[0].as_bytes()[0].into();
        Entry { at, member, deed }
    });
    let sent = (0..4).map(|offset| Sent {
        place: at(offset),
        key: Some(vec![]),
    });
    let history = History {
        sent: sent.collect(),
        entries: entries.collect(),
        ..History::default()
    };
    history.check(&promises)
}

fn at(offset: i64) -> Place {
    Place::new("t", 0, offset)
}

fn after_start(story: &str, order: Order) -> Findings {
    check(&format!("A own, A begin, {story}"), Promises::of(order))
}

#[test]
fn a_commit_may_not_pass_an_unfinished_record_move_back_or_come_from_another_member() {
    let story = "A start 0, A err 0, A letter 0, A commit 2, A commit 1, B commit 1";
    let findings = after_start(story, Order::Any);
    assert_eq!(findings.passed_over, [at(1)]);
    assert_eq!(findings.backward_commits, [at(1)]);
    assert_eq!(findings.foreign_commits, [at(1)]);
}

#[test]
fn only_what_no_commit_or_hand_over_saved_may_repeat() {
    let repeats = |end: &str| {
        let story = format!("A start 2, A ok 2, {end}, B own, B begin, B start 2");
        after_start(&story, Order::Any).needless_repeats
    };
    assert_eq!(repeats("A forfeit"), []);
    assert_eq!(repeats("A commit 0, A forfeit"), [at(2)]);
    assert_eq!(repeats("A hand"), [at(2)]);
    assert_eq!(repeats("A start 2, A forfeit"), [at(2)]);
}

#[test]
fn a_late_commit_excuses_a_repeat_only_until_the_next_commit_or_hand_over() {
    let repeats = |end: &str| {
        let start = "A start 0, A ok 0, A commit 1, A late 0";
        let story = format!("{start}, {end}, B own, B begin, B start 0");
        let findings = after_start(&story, Order::Any);
        assert_eq!(findings.backward_commits, []);
        findings.needless_repeats
    };
    assert_eq!(repeats("A forfeit"), []);
    assert_eq!(repeats("A commit 1, A forfeit"), [at(0)]);
    assert_eq!(repeats("A hand"), [at(0)]);
}

#[test]
fn a_member_that_has_lost_its_partition_is_outside_the_order() {
    let story =
        "A start 0, A ok 0, A forfeit, B own, B begin, B start 0, A start 1, A ok 1, B ok 0";
    let findings = after_start(story, Order::Key);
    assert_eq!(
        (findings.out_of_order, findings.overlapping),
        (vec![], vec![])
    );
    let findings = after_start(&format!("{story}, B start 2"), Order::Key);
    assert_eq!(findings.out_of_order, [at(2)]);
}

#[test]
fn a_key_may_not_run_twice_in_a_member_that_got_its_partition_back() {
    let story = "A start 0 1, A forfeit, A own, A begin, A start 0 2, A err 0 1, A ok 0 2";
    assert_eq!(after_start(story, Order::Key).overlapping, [at(0)]);
}

#[test]
fn a_batch_holds_an_unbroken_run() {
    let run = "A start 0 1, A start 1 1, A ok 0 1, A err 1 1, A start 1 2";
    let findings = after_start(run, Order::Key);
    assert_eq!(
        (findings.out_of_order, findings.overlapping),
        (vec![], vec![])
    );
    let findings = after_start(&format!("{run}, A start 3 2"), Order::Key);
    assert_eq!(findings.out_of_order, [at(3)]);
}

#[test]
fn limits_count_calls_and_buffered_records_for_each_member() {
    let promises = Promises {
        concurrency: 1,
        buffer: 5,
        ..Promises::of(Order::Any)
    };
    let story = "A start 0 1, A start 1 1, B start 2 2, A holds 5, A start 3 3, A holds 6";
    let excesses = ["2 calls in member 65 at 4s", "6 records in member 65 at 5s"];
    assert_eq!(check(story, promises).over_limit, excesses);
}

#[test]
fn a_batch_may_finish_records_behind_a_dead_letter_but_the_next_call_must_wait_for_it() {
    let batch = "A start 0 1, A start 1 1, A err 0 1, A ok 1 1";
    let find_early = |rest| after_start(&format!("{batch}, {rest}"), Order::Key).out_of_order;
    assert_eq!(find_early("A letter 0, A start 2 2"), []);
    assert_eq!(find_early("A start 2 2"), [at(2)]);
    assert_eq!(find_early("A start 0 2, A ok 0 2, A start 2 3"), [at(2)]);
}
