//! What the coordinator's errors mean for a member.

use rdkafka::error::RDKafkaErrorCode::*;

use crate::client::Membership;
use crate::kafka::denial;
use crate::kafka::ffi::Fault;
use crate::vocabulary::error::Error;

const NEEDS_KAFKA_4: &str = "group.protocol=consumer (KIP-848) needs Kafka 4.0 or later with that \
    protocol enabled; upgrade the brokers, or use `Protocol::CooperativeSticky`";

/// The error for a fault that no later attempt to join can get past, if it is one.
pub(super) fn of_join(fault: &Fault, member: &Membership) -> Option<Error> {
    let Membership {
        group, protocol, ..
    } = member;
    let why = match fault.code {
        FencedInstanceId | UnreleasedInstanceId => {
            let instance_id = member.instance_id.clone().unwrap_or_default();
            return Some(Error::Fenced { instance_id });
        }
        InconsistentGroupProtocol => format!(
            "the members of {group:?} use another assignor than this one's, {protocol}; give this \
             pool theirs with `Kafka::protocol`. To change a group's assignor, stop all its members \
             and start them with the new one, or roll them over to `Protocol::Consumer`"
        ),
        InvalidSessionTimeout => format!(
            "the broker does not allow a session.timeout.ms of {}; keep it, and \
             max.poll.interval.ms, within the broker's group.min.session.timeout.ms and \
             group.max.session.timeout.ms",
            member.session_timeout.as_millis()
        ),
        GroupAuthorizationFailed => {
            format!("this client may not read the group {group:?}; grant it Read on the group")
        }
        GroupMaxSizeReached => {
            format!("{group:?} is full; run fewer members, or raise the broker's limit")
        }
        UnsupportedVersion | UnsupportedFeature => format!("{fault}; {NEEDS_KAFKA_4}"),
        UnsupportedAssignor => {
            format!("{fault}; set group.remote.assignor to one of the broker's assignors")
        }
        InvalidGroupId | GroupIdNotFound => format!("the broker refuses {group:?}: {fault}"),
        _ => return denial::of(fault.code, &fault.text),
    };
    Some(Error::CannotJoin(why))
}

pub(super) fn of_silence() -> Error {
    let why = "the group's coordinator is up, but takes no heartbeat";
    Error::CannotJoin(format!("{why}; {NEEDS_KAFKA_4}"))
}
