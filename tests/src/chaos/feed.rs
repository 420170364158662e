//! The steady input. It does not wait for the brokers, so an outage of one stops no other's partitions.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use fastrand::Rng;

use super::TOPIC;
use crate::{Message, Sent, Writer};

const TICK: Duration = Duration::from_millis(20);
const KEYS: u32 = 200;

/// Produces until it is stopped or dropped.
pub(super) struct Feed {
    alive: Sender<()>,
    thread: JoinHandle<Result<Vec<Sent>>>,
}

impl Feed {
    pub fn start(bootstrap: &str, seed: u64, rate: u32) -> Result<Self> {
        let properties = [("topic.metadata.refresh.interval.ms", "1000")];
        let mut writer = Writer::new(bootstrap, &properties)?;
        let (alive, stop) = channel();
        let thread = thread::spawn(move || {
            let (mut rng, began, mut count) = (Rng::with_seed(seed), Instant::now(), 0);
            while stop.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                while count < began.elapsed().as_millis() * u128::from(rate) / 1_000 {
                    writer.offer(TOPIC, &job(&mut rng, rate))?;
                    count += 1;
                }
            }
            writer.send(TOPIC, [])
        });
        Ok(Self { alive, thread })
    }

    /// Returns every record, once the brokers have acknowledged it.
    pub fn stop(self) -> Result<Vec<Sent>> {
        drop(self.alive);
        let sent = (self.thread.join()).map_err(|_| anyhow!("the input's thread panicked"))?;
        sent.map(with_offsets)
    }
}

/// The acknowledgement of a retry can lack its offset. The topic has no other writer and no gaps, so such
/// records fill the holes. Which fills which is unknown, so their keys are left out.
fn with_offsets(mut sent: Vec<Sent>) -> Vec<Sent> {
    for partition in sent.chunk_by_mut(|a, b| a.place.partition == b.place.partition) {
        let unknown = partition.partition_point(|sent| sent.place.offset < 0);
        let (unknown, known) = partition.split_at_mut(unknown);
        let is_hole =
            |offset: &i64| (known.binary_search_by_key(offset, |sent| sent.place.offset)).is_err();
        for (sent, offset) in unknown.iter_mut().zip((0..).filter(is_hole)) {
            (sent.place.offset, sent.key) = (offset, None);
        }
    }
    sent.sort();
    sent
}

/// At any rate the jobs add up to less than two seconds of work a second, so that even one record of a
/// partition at a time catches up. The slow and failing ones leave holes for checkpoints to describe.
fn job(rng: &mut Rng, rate: u32) -> Message {
    let slow = rng.u32(..rate) == 0;
    let ms = rng.u32(..=if slow { 1_000 } else { 1_500 / rate });
    let fail = u8::from(rng.u32(..rate) == 0);
    let padding = " ".repeat(rng.usize(..400));
    let job = Message::new(format!(r#"{{"ms":{ms},"fail":{fail}}}{padding}"#));
    match rng.u8(..10) {
        0 => job,
        _ => job.key(rng.u32(..KEYS).to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Place;

    #[test]
    fn records_acknowledged_without_an_offset_fill_their_partitions_holes() {
        let sent = |places: [(i32, i64); 5]| {
            Vec::from(places.map(|(partition, offset)| Sent {
                place: Place::new(TOPIC, partition, offset),
                key: None,
            }))
        };
        assert_eq!(
            with_offsets(sent([(0, 0), (1, -1001), (1, -1001), (1, 0), (1, 2)])),
            sent([(0, 0), (1, 0), (1, 1), (1, 2), (1, 3)])
        );
    }
}
