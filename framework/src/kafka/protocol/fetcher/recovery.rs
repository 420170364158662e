//! What an error code means for a cursor, and where a cursor resumes when its position may be invalid.

use kafka_protocol::ResponseError;

use crate::vocabulary::partition::Position;

/// Why a position has to be checked against the log's bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PositionError {
    /// The leader has no such offset, or does not know the position's leader epoch.
    OutOfRange,
    /// The leader's log differs from this offset on.
    DivergesAt(i64),
    /// The leader's log has no epoch as high as the position's.
    UnknownEpoch,
    /// The topic has another id than the one that the position is from.
    TopicRecreated,
}

/// The offset at which to resume in a log from `start` to `end`, or `None` if `position` is valid. `end`
/// has the current leader's epoch. When uncertain, it repeats records rather than skips them.
pub(super) fn find_resume_offset(
    position: Position,
    error: PositionError,
    start: i64,
    end: Position,
) -> Option<i64> {
    let is_beyond_end = position.offset > end.offset;
    let has_epochs = position.leader_epoch >= 0 && end.leader_epoch >= 0;
    // Only a new leader truncates a log, and its epoch is higher. Otherwise the log has been replaced.
    let is_replaced = has_epochs
        && (end.leader_epoch < position.leader_epoch
            || (is_beyond_end && end.leader_epoch == position.leader_epoch));
    match error {
        _ if start > position.offset || is_replaced => Some(start),
        PositionError::TopicRecreated | PositionError::UnknownEpoch => Some(start),
        PositionError::DivergesAt(offset) if offset < position.offset => Some(offset.max(start)),
        _ => is_beyond_end.then_some(start),
    }
}

/// Whether a fetch may succeed after a backoff and a metadata refresh.
pub(super) fn is_transient(error: ResponseError) -> bool {
    match error {
        ResponseError::CorruptMessage => false,
        ResponseError::BrokerNotAvailable => true,
        _ => error.is_retriable(),
    }
}

/// The reason for `FetchEvent::Failed`.
pub(super) fn describe_error(error: ResponseError) -> String {
    let explanation = match error {
        ResponseError::TopicAuthorizationFailed => {
            ": topic authorization failed; grant this principal Read on the topic"
        }
        ResponseError::UnsupportedCompressionType => {
            ": the broker's Fetch version does not support the topic's compression type"
        }
        ResponseError::CorruptMessage => ": the broker's log is corrupt at the fetch offset",
        _ => "",
    };
    let code = error.code();
    format!("the broker returned error code {code} ({error}){explanation}")
}

#[cfg(test)]
mod tests {
    use super::PositionError::*;
    use super::*;

    #[test]
    fn resume_offset_never_skips_a_record_of_the_log() {
        let build_position = |(offset, leader_epoch)| Position {
            offset,
            leader_epoch,
        };
        let cases = [
            (OutOfRange, 150, (200, 3), Some(150)),
            (OutOfRange, 10, (100, 3), None),
            (OutOfRange, 10, (95, 4), Some(10)),
            (OutOfRange, 10, (95, -1), Some(10)),
            (OutOfRange, 10, (200, 2), Some(10)),
            (DivergesAt(90), 10, (95, 4), Some(90)),
            (DivergesAt(90), 10, (120, 4), Some(90)),
            (DivergesAt(90), 93, (120, 4), Some(93)),
            (DivergesAt(100), 10, (120, 4), None),
            (DivergesAt(20), 0, (20, 3), Some(0)),
            (TopicRecreated, 0, (200, 3), Some(0)),
        ];
        for (error, start, end, expected) in cases {
            let actual =
                find_resume_offset(build_position((100, 3)), error, start, build_position(end));
            assert_eq!(actual, expected, "{error:?} in {start}..{end:?}");
        }
    }
}
