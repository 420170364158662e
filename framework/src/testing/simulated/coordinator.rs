//! Who is in each group, and who has which partition.
//!
//! A partition has at most one owner. It leaves that owner only by a release, by the owner's leaving,
//! or by an eviction: after the session timeout in silence, or the poll interval with no release.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use tokio::time::Instant;

use super::{Stored, World};
use crate::client::Event;
use crate::settings::subscription::Subscription;
use crate::testing::journal::{Fact, MemberId};
use crate::{Error, Protocol, TopicPartition};

#[derive(Default)]
pub(in crate::testing) struct Group {
    pub seats: BTreeMap<MemberId, Seat>,
    pub offsets: BTreeMap<TopicPartition, Stored>,
    /// An eager group is waiting for every partition to be released.
    gathering: bool,
    generations: u64,
}

/// A member, as the coordinator knows it.
pub(in crate::testing) struct Seat {
    subscription: Arc<Subscription>,
    pub kept: BTreeSet<TopicPartition>,
    /// Partitions that await a release, and by when.
    revoking: VecDeque<(Vec<TopicPartition>, Instant)>,
    /// It changes whenever the member gains or releases partitions, and is 0 before the first assignment.
    generation: u64,
    /// Set while no heartbeats arrive.
    pub expires: Option<Instant>,
}

impl Seat {
    fn owned(&self) -> impl Iterator<Item = &TopicPartition> {
        let revoking = self.revoking.iter().flat_map(|(partitions, _)| partitions);
        self.kept.iter().chain(revoking)
    }

    fn deadline(&self) -> Option<Instant> {
        let release = self.revoking.front().map(|(_, deadline)| *deadline);
        self.expires.into_iter().chain(release).min()
    }

    fn reads(&self, topic: &str) -> bool {
        self.subscription.route(topic).is_some()
    }
}

impl World {
    pub(super) fn group_of(&mut self, member: MemberId) -> &mut Group {
        let name = self.nodes[member].membership.group.clone();
        self.groups.entry(name).or_default()
    }

    pub fn seat(&self, member: MemberId) -> Option<&Seat> {
        let group = self.groups.get(&self.nodes[member].membership.group)?;
        group.seats.get(&member)
    }

    pub(super) fn generation(&self, member: MemberId) -> Option<u64> {
        self.seat(member).map(|seat| seat.generation)
    }

    /// Makes the member's commits that are on their way fail.
    pub(super) fn renew_generation(&mut self, member: MemberId) {
        let group = self.group_of(member);
        group.generations += 1;
        if let Some(seat) = group.seats.get_mut(&member) {
            seat.generation = group.generations;
        }
    }

    pub(super) fn join(&mut self, member: MemberId, subscription: Arc<Subscription>) {
        let others: Vec<_> = self.group_of(member).seats.keys().copied().collect();
        let node = &self.nodes[member];
        let (name, protocol) = (node.membership.group.clone(), node.protocol);
        let clash = others.iter().find(|&&other| {
            let theirs = self.nodes[other].protocol;
            theirs != protocol && theirs != Protocol::Consumer && protocol != Protocol::Consumer
        });
        if let Some(&other) = clash {
            let theirs = &self.nodes[other].membership.protocol;
            let ours = &node.membership.protocol;
            let why = format!("its members use {theirs}, and this one uses {ours}");
            return self.fail(member, Error::CannotJoin(why));
        }
        let instance_id = node.membership.instance_id.clone();
        let twin = others.into_iter().find(|&other| {
            instance_id.is_some() && self.nodes[other].membership.instance_id == instance_id
        });
        let mut inherited = None;
        if let (Some(twin), Some(instance_id)) = (twin, instance_id) {
            let fenced = Error::Fenced { instance_id };
            // Under KIP-848 the id stays with a live member; otherwise the newcomer takes it.
            if protocol == Protocol::Consumer && self.nodes[twin].is_running() {
                return self.fail(member, fenced);
            }
            inherited = Some(self.unseat(twin));
            self.nodes[twin].die_of(fenced);
        }
        let seat = Seat {
            subscription,
            kept: BTreeSet::new(),
            revoking: VecDeque::new(),
            generation: 0,
            expires: None,
        };
        self.group(&name).seats.insert(member, seat);
        match inherited {
            Some(partitions) => self.assign(member, partitions),
            None => self.group(&name).gathering = true,
        }
        self.reconcile(&name);
    }

    /// Answers the member's oldest revocation, and returns whether there was one.
    pub(super) fn release(&mut self, member: MemberId) -> bool {
        let seat = self.group_of(member).seats.get_mut(&member);
        let Some((partitions, _)) = seat.and_then(|seat| seat.revoking.pop_front()) else {
            return false;
        };
        self.renew_generation(member);
        self.note(member, Fact::Released(partitions));
        self.reconcile(&self.nodes[member].membership.group.clone());
        true
    }

    /// Takes the member out of its group, if it is in it, and shares out its partitions.
    pub(super) fn remove(&mut self, member: MemberId) {
        if self.seat(member).is_some() {
            self.unseat(member);
            self.group_of(member).gathering = true;
            self.reconcile(&self.nodes[member].membership.group.clone());
        }
    }

    /// Removes the member against its will. It joins again when it hears of that.
    pub fn evict(&mut self, member: MemberId) {
        if self.seat(member).is_some() {
            self.remove(member);
            self.nodes[member].tell(Event::Lost);
        }
    }

    pub fn revoke_where(&mut self, name: &str, chosen: impl Fn(&TopicPartition) -> bool) {
        self.revoke_unless(name, |_, partition| !chosen(partition));
        self.group(name).gathering = true;
        self.reconcile(name);
    }

    pub(super) fn topic_changed(&mut self, topic: &str) {
        for name in self.groups.keys().cloned().collect::<Vec<_>>() {
            let group = self.group(&name);
            if group.seats.values().any(|seat| seat.reads(topic)) {
                group.gathering = true;
                self.reconcile(&name);
            }
        }
    }

    pub(super) fn next_eviction(&self) -> Option<(Instant, MemberId)> {
        let seats = self.groups.values().flat_map(|group| &group.seats);
        seats
            .filter_map(|(&member, seat)| Some((seat.deadline()?, member)))
            .min()
    }

    pub(super) fn expire_seats(&mut self) {
        while let Some((_, member)) = self.next_eviction().filter(|(at, _)| *at <= self.now) {
            self.evict(member);
        }
    }

    /// Says why the member's group is not at rest with all of the member's topics committed to their ends.
    pub fn behind(&self, member: MemberId) -> Option<String> {
        let node = &self.nodes[member];
        let Some(own) = self.seat(member).filter(|_| !node.has_news()) else {
            return Some("the member is still joining its group".into());
        };
        let name = &node.membership.group;
        let mut seats = self.groups[name].seats.values();
        if seats.any(|seat| !seat.revoking.is_empty()) {
            return Some("partitions are being handed over".into());
        }
        let topics = self.topics.iter().filter(|(topic, _)| own.reads(topic));
        topics.flat_map(|(_, topic)| &topic.logs).find_map(|log| {
            let (partition, end) = (log.partition(), log.end);
            let position = self.position_in(name, log);
            let committed = position.map(|position| position.offset);
            // A log that was truncated may have grown back to the very offset that is committed.
            let is_stale = position.is_some_and(|position| log.diversion(position).is_some());
            (is_stale || committed.unwrap_or(log.start) != end).then(|| {
                format!("{partition} ends at {end}, and its committed offset is {committed:?}")
            })
        })
    }

    fn unseat(&mut self, member: MemberId) -> Vec<TopicPartition> {
        let Some(seat) = self.group_of(member).seats.remove(&member) else {
            return Vec::new();
        };
        let owned: Vec<_> = seat.owned().cloned().collect();
        let node = &mut self.nodes[member];
        node.void_revocations += seat.revoking.len();
        if !node.has_closed() {
            self.note(member, Fact::Evicted(owned.clone()));
        }
        owned
    }

    /// Takes the group as far towards a fair assignment as it can go without a release.
    fn reconcile(&mut self, name: &str) {
        let mut members = self.groups[name].seats.keys();
        let eager = members.any(|&member| {
            let protocol = self.nodes[member].protocol;
            matches!(protocol, Protocol::Range | Protocol::RoundRobin)
        });
        if eager {
            if !self.groups[name].gathering {
                return;
            }
            self.revoke_unless(name, |_, _| false);
            let mut seats = self.groups[name].seats.values();
            if seats.any(|seat| !seat.revoking.is_empty()) {
                return;
            }
        }
        self.group(name).gathering = false;
        let target = self.target(&self.groups[name]);
        self.revoke_unless(name, |member, partition| {
            target[&member].contains(partition)
        });
        let seats = self.groups[name].seats.values();
        let owned: BTreeSet<_> = seats.flat_map(Seat::owned).cloned().collect();
        for (member, partitions) in target {
            let free: Vec<_> = partitions.difference(&owned).cloned().collect();
            if eager || !free.is_empty() || self.generation(member) == Some(0) {
                self.assign(member, free);
            }
        }
    }

    /// A balanced assignment that moves as few partitions as it can.
    fn target(&self, group: &Group) -> BTreeMap<MemberId, BTreeSet<TopicPartition>> {
        let seats = group.seats.iter();
        let mut target: BTreeMap<_, _> = seats.map(|(&id, seat)| (id, seat.kept.clone())).collect();
        let idlest = |target: &BTreeMap<_, BTreeSet<_>>, partition: &TopicPartition| {
            let seats = group.seats.iter();
            let readers = seats.filter(|(_, seat)| seat.reads(partition.topic()));
            readers.map(|(id, _)| (target[id].len(), *id)).min()
        };
        for log in self.topics.values().flat_map(|topic| &topic.logs) {
            let partition = log.partition();
            if !target.values().any(|kept| kept.contains(partition))
                && let Some((_, member)) = idlest(&target, partition)
            {
                target.entry(member).or_default().insert(partition.clone());
            }
        }
        loop {
            let mut busiest_first: Vec<_> = target.iter().collect();
            busiest_first.sort_by_key(|(_, partitions)| std::cmp::Reverse(partitions.len()));
            let step = busiest_first.into_iter().find_map(|(&from, partitions)| {
                partitions.iter().rev().find_map(|partition| {
                    let (load, to) = idlest(&target, partition)?;
                    (load + 1 < partitions.len()).then(|| (from, to, partition.clone()))
                })
            });
            let Some((from, to, partition)) = step else {
                return target;
            };
            target.entry(from).or_default().remove(&partition);
            target.entry(to).or_default().insert(partition);
        }
    }

    fn revoke_unless(&mut self, name: &str, stays: impl Fn(MemberId, &TopicPartition) -> bool) {
        for (&member, seat) in &mut self.groups.entry(name.into()).or_default().seats {
            let (kept, revoked): (BTreeSet<_>, _) = std::mem::take(&mut seat.kept)
                .into_iter()
                .partition(|partition| stays(member, partition));
            seat.kept = kept;
            let node = &mut self.nodes[member];
            // A static member that has closed is running nothing, so nobody waits for it.
            if !revoked.is_empty() && !node.has_closed() {
                let revoked: Vec<_> = revoked.into_iter().collect();
                let deadline = self.now + node.membership.poll_interval;
                seat.revoking.push_back((revoked.clone(), deadline));
                node.tell(Event::Revoked(revoked));
            }
        }
        // Each client sleeps until the next eviction, which may now be sooner.
        self.wake_all();
    }

    fn assign(&mut self, member: MemberId, partitions: Vec<TopicPartition>) {
        self.renew_generation(member);
        if let Some(seat) = self.group_of(member).seats.get_mut(&member) {
            seat.kept.extend(partitions.iter().cloned());
        }
        self.note(member, Fact::Assigned(partitions.clone()));
        self.nodes[member].tell(Event::Assigned(partitions));
    }
}
