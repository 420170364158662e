//! Members, their partitions and their commits.

use highmark::Protocol::{Consumer, CooperativeSticky, Range};

use super::backend::METADATA_LIMIT;
use super::*;

on_both! {
    async fn a_rebalance_takes_only_what_moves_unless_it_is_eager(rig) {
        let gentle = ["assigned 2, revoked 1", "assigned 2, revoked 1, assigned 1"];
        let eager = [
            "assigned 2, revoked 2, assigned 1",
            "assigned 2, revoked 2, assigned 1, revoked 1, assigned 2",
        ];
        for (protocol, [joined, left]) in
            filter_protocols([(CooperativeSticky, gentle), (Consumer, gentle), (Range, eager)])
        {
            rig.protocol = protocol;
            rig.begin(2, 0)?;
            let mut first = rig.start()?;
            first.told("assigned 2").await?;
            let mut second = rig.start()?;
            second.told("assigned 1").await?;
            first.told(joined).await?;
            second.stop().await?;
            first.told(left).await?;
            first.stop().await?;
            assert_eq!(rig.cluster.members(&rig.group)?, 0);
        }
        Ok(())
    }

    async fn a_partition_moves_only_once_it_has_drained_and_is_committed(rig) {
        for protocol in filter_protocols([CooperativeSticky, Consumer, Range]) {
            rig.protocol = protocol;
            rig.begin(2, 3)?;
            let mut first = rig.start_with(|_, offset| offset == 1, |it| it, |it| it)?;
            first.finished(4).await?;
            let mut second = rig.start()?;
            let draining = || Ok(first.control.status().partitions.iter().any(|it| it.draining));
            until("a drain", true, draining).await?;
            sleep(Duration::from_secs(1)).await;
            second.told("").await?;

            first.held.send_replace(NOTHING);
            second.owns(1).await?;
            (0..2).try_for_each(|partition| rig.fill(partition, 1))?;
            rig.committed(0, 4).await?;
            rig.committed(1, 4).await?;
            assert_eq!([second.started(0), second.started(1)].concat(), [3]);
            second.stop().await?;
            first.stop().await?;
        }
        Ok(())
    }

    async fn a_checkpoint_is_read_back_as_it_was_committed(rig) {
        rig.begin(1, 10)?;
        let mut first = rig.start_with(|_, offset| offset % 5 == 2, |it| it, |it| it)?;
        first.finished(8).await?;
        first.stop().await?;
        assert!(rig.commit(0)?.is_some_and(|it| it.offset == 2 && it.lists_finished()));
        assert_eq!(rig.consume_to(10).await?, [2, 7]);
        Ok(())
    }

    async fn a_checkpoint_that_the_broker_refuses_is_trimmed_until_it_fits(rig) {
        rig.begin(1, 1_000)?;
        let held: Choice = |_, offset| offset > 4 && offset % 2 == 1;
        let mut first = rig.start_with(held, |it| it, |it| it.concurrency(1_000))?;
        first.finished(502).await?;
        first.stop().await?;
        let commit = rig.commit(0)?.expect("a shutdown commits");
        assert!(commit.offset == 5 && commit.metadata.len() <= METADATA_LIMIT);
        let started = rig.consume_to(1_000).await?;
        assert_eq!(started[..3], [5, 7, 9]);
        assert!(started.ends_with(&Vec::from_iter(500..1_000)));
        Ok(())
    }

    async fn a_member_that_was_replaced_commits_nothing_and_hears_of_its_loss(rig) {
        for protocol in filter_protocols([CooperativeSticky, Consumer]) {
            rig.protocol = protocol;
            rig.begin(1, 5)?;
            let brief = |kafka: Kafka| match protocol {
                Consumer => kafka,
                _ => kafka.session_timeout(Duration::from_secs(20)),
            };
            let mut first = rig.start_with(|_, offset| offset >= 2, brief, |it| it)?;
            rig.committed(0, 2).await?;
            rig.cluster.cut(first.number, true);
            first.held.send_replace(|_, offset| offset >= 3);
            first.finished(3).await?;
            assert_eq!(rig.consume_to(5).await?, [2, 3, 4]);

            // It would commit 3.
            rig.cluster.cut(first.number, false);
            first.told("assigned 1, lost 1, assigned 1").await?;
            rig.fill(0, 1)?;
            first.held.send_replace(NOTHING);
            rig.committed(0, 6).await?;
            assert_eq!(first.started(0), Vec::from_iter(0..6));
            first.stop().await?;
        }
        Ok(())
    }

    async fn a_static_member_keeps_its_seat_through_a_restart(rig) {
        for protocol in filter_protocols([CooperativeSticky, Consumer]) {
            rig.protocol = protocol;
            rig.begin(2, 0)?;
            let mut staying = rig.start()?;
            staying.told("assigned 2").await?;
            for _ in 0..2 {
                let mut seated = rig.start_with(NOTHING, |it| it.instance_id("seat"), |it| it)?;
                seated.told("assigned 1").await?;
                seated.stop().await?;
                assert_eq!(rig.cluster.members(&rig.group)?, 2);
            }
            staying.told("assigned 2, revoked 1").await?;
            staying.stop().await?;
        }
        Ok(())
    }

    async fn a_classic_twin_fences_the_member_and_another_assignor_is_turned_away(rig) {
        rig.begin(1, 0)?;
        let mut old = rig.start_with(NOTHING, |it| it.instance_id("seat"), |it| it)?;
        old.told("assigned 1").await?;
        let mut new = rig.start_with(NOTHING, |it| it.instance_id("seat"), |it| it)?;
        assert!(matches!(old.ended().await?, Err(Error::Fenced { .. })));
        old.told("assigned 1, lost 1").await?;

        rig.protocol = Range;
        assert!(matches!(rig.start()?.ended().await?, Err(Error::CannotJoin(_))));
        new.told("assigned 1").await?;
        new.stop().await
    }
}
