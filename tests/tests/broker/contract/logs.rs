//! Where a partition starts, what is fetched from it, and what is written.

use std::time::SystemTime;

use highmark::{DeadLetters, OutOfRange, Start, Stop, TooLarge, Unavailable};

use super::*;

on_both! {
    async fn a_partition_starts_at_its_commit_or_else_where_the_pool_says(rig) {
        rig.begin(1, 10)?;
        rig.cluster.delete_below(&rig.topic, 3)?;
        assert_eq!(rig.consume_to(10).await?, Vec::from_iter(3..10));
        rig.plant(8, "another tool's")?;
        assert_eq!(rig.consume_to(10).await?, [8, 9]);

        rig.group = unique("latest");
        let mut member = rig.start_with(NOTHING, |it| it.start_at(Start::Latest), |it| it)?;
        rig.committed(0, 10).await?;
        rig.fill(0, 1)?;
        rig.committed(0, 11).await?;
        assert_eq!(member.started(0), [10]);
        member.stop().await
    }

    async fn a_time_means_the_first_record_from_then_and_the_end_is_reached(rig) {
        rig.begin(1, 0)?;
        let start = SystemTime::now() - Duration::from_secs(600);
        let at = |seconds| start + Duration::from_secs(seconds);
        let messages = [0, 30, 10, 40].map(|it| Message::new("v").timestamp(at(it)));
        rig.cluster.send(&rig.topic, messages.into())?;
        let from = |kafka: Kafka| kafka.start_at(Start::Time(at(20)));
        let mut member = rig.start_with(NOTHING, from, |it| it.stop_at(Stop::End))?;
        assert!(member.ended().await??.reached_stop);
        assert_eq!(member.started(0), [1, 2, 3]);
        Ok(())
    }

    async fn gaps_are_passed_within_a_log_and_at_its_end(rig) {
        rig.begin(1, 2)?;
        rig.cluster.abort(&rig.topic)?;
        rig.fill(0, 1)?;
        rig.cluster.abort(&rig.topic)?;
        assert_eq!(rig.consume_to(7).await?, [0, 1, 4]);
        Ok(())
    }

    async fn a_partition_that_is_stopped_and_started_skips_and_repeats_nothing(rig) {
        rig.begin(2, 0)?;
        rig.fill(0, 3_000)?;
        let small = |pool: Builder| pool.mode(Mode::PartitionOrdered).buffer(200, 1 << 20);
        let mut member = rig.start_with(|partition, _| partition == 0, |it| it, small)?;
        until("a stop", true, || Ok(member.control.status().fetch_stops > 0)).await?;
        rig.fill(1, 5)?;
        rig.committed(1, 5).await?;
        member.held.send_replace(NOTHING);
        rig.committed(0, 3_000).await?;
        assert_eq!(member.started(0), Vec::from_iter(0..3_000));
        member.stop().await
    }

    async fn a_commit_outside_the_log_leads_to_its_start_or_to_an_error(rig) {
        rig.begin(1, 10)?;
        rig.cluster.delete_below(&rig.topic, 6)?;
        for planted in [2, 50] {
            rig.plant(planted, "")?;
            let strict = |pool: Builder| pool.on_out_of_range(OutOfRange::Stop);
            let ended = rig.start_with(NOTHING, |it| it, strict)?.ended().await?;
            assert!(
                matches!(ended, Err(Error::OutOfRange { offset, resume: 6, .. }) if offset == planted),
                "{ended:?}"
            );
            rig.committed(0, planted).await?;
            assert_eq!(rig.consume_to(10).await?, [6, 7, 8, 9]);
        }
        Ok(())
    }

    async fn an_added_partition_is_read_from_its_start_even_by_a_pool_that_starts_at_the_end(rig) {
        for protocol in filter_protocols([Protocol::CooperativeSticky, Protocol::Consumer]) {
            rig.protocol = protocol;
            rig.begin(1, 3)?;
            let mut member = rig.start_with(NOTHING, |it| it.start_at(Start::Latest), |it| it)?;
            rig.committed(0, 3).await?;
            rig.cluster.add_partition(&rig.topic)?;
            rig.fill(1, 2)?;
            rig.committed(1, 2).await?;
            assert_eq!([member.started(0), member.started(1)], [vec![], vec![0, 1]]);
            member.told("assigned 1, assigned 1").await?;
            member.stop().await?;
        }
        Ok(())
    }

    async fn a_deleted_topic_is_reported_and_read_from_its_start_once_it_is_back(rig) {
        for protocol in filter_protocols([Protocol::CooperativeSticky, Protocol::Consumer]) {
            rig.protocol = protocol;
            rig.begin(1, 2)?;
            let mut member = rig.start()?;
            rig.committed(0, 2).await?;
            rig.cluster.delete_topic(&rig.topic)?;
            member.owns(0).await?;
            let missing = vec![(rig.topic.clone(), Unavailable::Missing)];
            let unavailable = || Ok(member.control.diagnosis().unavailable_topics);
            until("the missing topics", missing, unavailable).await?;

            rig.cluster.create_topic(&rig.topic, 1, false)?;
            rig.fill(0, 3)?;
            rig.committed(0, 3).await?;
            assert_eq!(member.started(0), [0, 0, 1, 1, 2]);
            member.stop().await?;
        }
        Ok(())
    }

    async fn a_topics_commits_go_with_it_and_one_that_comes_late_is_not_believed(rig) {
        rig.begin(1, 2)?;
        rig.consume_to(2).await?;
        let late = rig.commit(0)?.expect("a shutdown commits");
        rig.cluster.delete_topic(&rig.topic)?;
        rig.cluster.create_topic(&rig.topic, 1, false)?;
        until("the commit", None, || rig.commit(0)).await?;
        rig.fill(0, 3)?;
        rig.plant(late.offset, &late.metadata)?;
        assert_eq!(rig.consume_to(3).await?, [0, 1, 2]);
        Ok(())
    }

    async fn lag_follows_both_bounds_of_a_log(rig) {
        rig.begin(1, 10)?;
        let mut member = rig.start_with(|_, offset| offset == 2, |it| it, |it| it)?;
        let lag = || {
            let partition = member.control.diagnosis().partitions.pop();
            Ok(partition.and_then(|it| it.log_end.zip(it.committed_lag)))
        };
        until("the lag", Some((10, 8)), lag).await?;
        member.finished(9).await?;
        rig.cluster.delete_below(&rig.topic, 6)?;
        rig.fill(0, 1)?;
        until("the lag", Some((11, 5)), lag).await?;
        member.stop().await
    }

    async fn a_letter_waits_for_its_topic_and_can_lose_a_value_that_is_too_large(rig) {
        rig.begin(1, 0)?;
        let values = ["fine".into(), "!".into(), "!".repeat(5_000)];
        rig.cluster.send(&rig.topic, values.map(|it| Message::new(it).key("k")).into())?;
        let topic = unique("letters");
        let letters = DeadLetters::from(topic.as_str()).too_large(TooLarge::OmitValue);
        let options = |pool: Builder| pool.mode(Mode::KeyOrdered).dead_letter(letters);
        let mut member = rig.start_with(NOTHING, |it| it, options)?;
        until("the starts", vec![0, 1], || Ok(member.started(0))).await?;
        rig.committed(0, 1).await?;
        rig.cluster.create_topic(&topic, 1, true)?;
        rig.committed(0, 3).await?;
        member.stop().await?;

        rig.topic = topic;
        let mut reader = rig.start_with(|_, _| true, |it| it, |it| it)?;
        until("the letters", vec![0, 1], || Ok(reader.started(0))).await?;
        reader.stop().await?;
        let mut letters = reader.seen.records.lock().clone();
        letters.sort_by_key(RawRecord::offset);
        let parts = Vec::from_iter(letters.iter().map(|it| (it.key(), it.value())));
        assert_eq!(parts, [(Some(&b"k"[..]), Some(&b"!"[..])), (Some(&b"k"[..]), None)]);
        Ok(())
    }
}
