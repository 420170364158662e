//! Writes the engine's notices as `tracing` events.

use crate::engine::output::{Level, Notice};
pub(crate) use crate::logging::safely;

pub(super) fn write(group: &str, notice: &Notice) {
    let Notice {
        level,
        event,
        partition,
        offset,
        text,
        suppressed,
    } = notice;
    let (topic, partition) = partition
        .as_ref()
        .map(|at| (at.topic(), at.partition()))
        .unzip();
    let suppressed = Some(*suppressed).filter(|&count| count > 0);
    macro_rules! at {
        ($level:ident) => {
            tracing::$level!(target: "highmark", event, group, topic, partition, offset, suppressed, "{text}")
        };
    }
    safely(|| match level {
        Level::Info => at!(info),
        Level::Warn => at!(warn),
        Level::Error => at!(error),
    });
}
