//! The broker's own view of a consumer group.
//!
//! rdkafka describes only classic groups, and Kafka's tool takes seconds to start, which is too
//! slow to watch a group change. So this sends the two requests itself, over plain TCP.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::TcpStream;

use anyhow::{Result, bail, ensure};

use crate::wire::{Reader, read_frame};
use crate::{WAIT_TIMEOUT, supports_kip_848};

/// An API's key and version. Both take a list of groups and one flag.
type Api = (i16, i16);
const DESCRIBE_GROUPS: Api = (15, 5);
const CONSUMER_GROUP_DESCRIBE: Api = (69, 0);

const NOT_COORDINATOR: i16 = 16;
const GROUP_ID_NOT_FOUND: i16 = 69;

/// A consumer group under either protocol.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// Such as `Stable`, `Empty`, or `Dead` for a group that does not exist.
    pub state: String,
    /// The assignor in use, such as `cooperative-sticky` or `uniform`.
    pub assignor: String,
    /// The id of the broker that coordinates it.
    pub coordinator: i32,
    /// Its members.
    pub members: Vec<Member>,
}

/// A member of a [`Group`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Changes when the member joins anew.
    pub id: String,
    /// Its `group.instance.id`.
    pub instance_id: Option<String>,
    /// Its `client.id`.
    pub client_id: String,
    /// The topics and partitions that it owns.
    pub partitions: BTreeSet<(String, i32)>,
}

impl Group {
    /// Whether the group is at rest with `members` members, who own `partitions` between them.
    pub fn is_settled(&self, members: usize, partitions: usize) -> bool {
        let owned: usize = self
            .members
            .iter()
            .map(|member| member.partitions.len())
            .sum();
        self.state == "Stable" && self.members.len() == members && owned == partitions
    }
}

/// Asks one broker. `None` means that it is not the group's coordinator.
pub(crate) fn describe(broker: i32, address: (&str, u16), group: &str) -> Result<Option<Group>> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(WAIT_TIMEOUT))?;
    // Before 4.0, ConsumerGroupDescribe fails or closes the connection.
    let consumer_api = supports_kip_848().then_some(CONSUMER_GROUP_DESCRIBE);
    for api in consumer_api.into_iter().chain([DESCRIBE_GROUPS]) {
        stream.write_all(&request(api, group)?)?;
        let frame = read_frame(&mut stream)?;
        let mut answer = Reader(&frame);
        let _correlation_id = answer.i32()?;
        answer.tags()?;
        let _throttle_time = answer.i32()?;
        let _groups = answer.compact_len()?;
        match (answer.i16()?, api) {
            (0, DESCRIBE_GROUPS) => return classic(broker, answer).map(Some),
            (0, _) => return consumer(broker, answer).map(Some),
            (NOT_COORDINATOR, _) => return Ok(None),
            (GROUP_ID_NOT_FOUND, _) => {}
            (code, _) => bail!("broker {broker} answered with error {code} for group {group}"),
        }
    }
    bail!("broker {broker} does not know group {group}")
}

fn request((key, version): Api, group: &str) -> Result<Vec<u8>> {
    ensure!(
        group.len() < 127,
        "the group name {group} needs more than one byte for its length"
    );
    let body = [
        &key.to_be_bytes()[..],
        &version.to_be_bytes(),
        &[0, 0, 0, 0, 0, 0, 0], // correlation id, empty client id, no tags
        &[2, group.len() as u8 + 1], // one group; compact lengths count from 1
        group.as_bytes(),
        &[0, 0], // no authorised operations, no tags
    ]
    .concat();
    Ok([&(body.len() as u32).to_be_bytes()[..], &body].concat())
}

fn consumer(coordinator: i32, mut answer: Reader) -> Result<Group> {
    let (_error, _group, state) = (answer.text()?, answer.text()?, answer.text()?);
    let (_group_epoch, _assignment_epoch) = (answer.i32()?, answer.i32()?);
    let assignor = answer.text()?;
    let members = answer.list(|member| {
        let (id, instance_id) = (member.text()?, member.nullable_text()?);
        let (_rack, _epoch) = (member.text()?, member.i32()?);
        let (client_id, _host) = (member.text()?, member.text()?);
        let (_topics, _pattern) = (member.list(Reader::text)?, member.text()?);
        let (partitions, _target) = (consumer_assignment(member)?, consumer_assignment(member)?);
        member.tags()?;
        Ok(Member {
            id,
            instance_id,
            client_id,
            partitions,
        })
    })?;
    Ok(Group {
        state,
        assignor,
        coordinator,
        members,
    })
}

fn consumer_assignment(answer: &mut Reader) -> Result<BTreeSet<(String, i32)>> {
    let mut owned = BTreeSet::new();
    for _ in 0..answer.compact_len()? {
        let (_topic_id, topic) = (answer.take(16)?, answer.text()?);
        owned.extend(answer.list(|partition| Ok((topic.clone(), partition.i32()?)))?);
        answer.tags()?;
    }
    answer.tags()?;
    Ok(owned)
}

fn classic(coordinator: i32, mut answer: Reader) -> Result<Group> {
    let (_group, state) = (answer.text()?, answer.text()?);
    let (_protocol_type, assignor) = (answer.text()?, answer.text()?);
    let members = answer.list(|member| {
        let (id, instance_id) = (member.text()?, member.nullable_text()?);
        let (client_id, _host) = (member.text()?, member.text()?);
        let _subscription = member.bytes()?;
        let partitions = classic_assignment(Reader(member.bytes()?))?;
        member.tags()?;
        Ok(Member {
            id,
            instance_id,
            client_id,
            partitions,
        })
    })?;
    Ok(Group {
        state,
        assignor,
        coordinator,
        members,
    })
}

/// The group's leader writes this, in the older encoding. It is empty during a rebalance.
fn classic_assignment(mut assignment: Reader) -> Result<BTreeSet<(String, i32)>> {
    let mut owned = BTreeSet::new();
    if assignment.0.is_empty() {
        return Ok(owned);
    }
    let _version = assignment.i16()?;
    for _ in 0..assignment.i32()? {
        let topic = assignment.old_text()?;
        for _ in 0..assignment.i32()? {
            owned.insert((topic.into(), assignment.i32()?));
        }
    }
    Ok(owned)
}
