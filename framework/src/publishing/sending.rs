//! Sends one attempt's outputs, and retries each until the broker has acknowledged it.
//!
//! Outputs are first queued together, if the producer keeps their order. Those that fail, and all of them
//! otherwise, are sent one at a time for each key. Only an output that can never be stored fails the attempt.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::monitor::OutputMonitor;
use super::outbox::{Output, SendState};
use crate::kafka::producer::Outgoing;
use crate::layers::endpoint::Running;
use crate::vocabulary::failure::{BoxError, Failure};

const INITIAL_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error("an output for the topic {0:?} cannot be encoded")]
struct Unencodable(Arc<str>, #[source] BoxError);

/// Gives the rest of the attempt, and whether every output is in the producer's queue already.
pub(crate) fn start(mut outputs: Vec<Output>, monitor: Arc<OutputMonitor>) -> (Running, bool) {
    for output in &mut outputs {
        if output.value.is_err()
            && let Err(error) = std::mem::replace(&mut output.value, Ok(None))
        {
            let failure = Failure::dead_letter(Unencodable(output.topic.name.clone(), error));
            return (Box::pin(std::future::ready(Err(failure))), false);
        }
    }
    if !can_send_together(&outputs) {
        return (Box::pin(send_by_key(outputs, monitor)), false);
    }
    let queued = outputs.iter_mut().all(|output| {
        let ack = output.topic.try_enqueue(&output.outgoing());
        output.state = ack.map_or(SendState::Unsent, SendState::Queued);
        matches!(output.state, SendState::Queued(_))
    });
    (Box::pin(finish(outputs, queued, monitor)), queued)
}

fn can_send_together(outputs: &[Output]) -> bool {
    if outputs.len() < 2 || outputs.iter().all(|output| output.topic.preserves_order) {
        return true;
    }
    let mut keys = HashSet::new();
    let mut order_keys = outputs.iter().filter_map(Output::get_order_key);
    order_keys.all(|key| keys.insert(key))
}

async fn finish(
    mut outputs: Vec<Output>,
    queued: bool,
    monitor: Arc<OutputMonitor>,
) -> Result<(), Failure> {
    // The rare paths are boxed, so that the common one's future stays small.
    if !queued {
        Box::pin(enqueue_rest(&mut outputs)).await;
    }
    // A retry starts only when nothing is in flight that it could overtake.
    for output in &mut outputs {
        output.state = match std::mem::replace(&mut output.state, SendState::Unsent) {
            SendState::Queued(ack) => match ack.wait().await {
                Ok(()) => SendState::Stored,
                Err(error) => SendState::Failed(error),
            },
            state => state,
        };
    }
    if outputs.iter().all(Output::is_stored) {
        return Ok(());
    }
    Box::pin(send_by_key(outputs, monitor)).await
}

/// Stops at the first output that cannot be queued, so that no later one overtakes it.
async fn enqueue_rest(outputs: &mut [Output]) {
    for output in outputs {
        if matches!(output.state, SendState::Unsent) {
            match output.topic.enqueue(&output.outgoing()).await {
                Ok(ack) => output.state = SendState::Queued(ack),
                Err(error) => {
                    output.state = SendState::Failed(error);
                    return;
                }
            }
        }
    }
}

/// Sends each key's outputs from the first one that is not stored. A later one that is stored has
/// overtaken it, and is sent again so that the key ends in order.
async fn send_by_key(outputs: Vec<Output>, monitor: Arc<OutputMonitor>) -> Result<(), Failure> {
    let (mut sequences, mut index_by_key) =
        (Vec::<Vec<&Output>>::new(), HashMap::<_, usize>::new());
    for output in &outputs {
        let key = output.get_order_key();
        match key.and_then(|key| index_by_key.get(&key).copied()) {
            Some(index) => sequences[index].push(output),
            None if output.is_stored() => {}
            None => {
                index_by_key.extend(key.map(|key| (key, sequences.len())));
                sequences.push(vec![output]);
            }
        }
    }
    let sends = sequences.into_iter().map(|it| send_sequence(it, &monitor));
    let sends = join_all(sends);
    sends.await.into_iter().collect()
}

async fn send_sequence(outputs: Vec<&Output>, monitor: &Arc<OutputMonitor>) -> Result<(), Failure> {
    for output in outputs {
        send_with_retries(output, monitor).await?;
    }
    Ok(())
}

async fn send_with_retries(output: &Output, monitor: &Arc<OutputMonitor>) -> Result<(), Failure> {
    let topic = &output.topic;
    let mut result = match &output.state {
        // The broker rejects a batch as a whole, so only `send` shows that this output is the cause.
        SendState::Failed(error) if !error.is_record_rejection() => Err(error.clone()),
        _ => topic.send(output.outgoing()).await,
    };
    let (mut backoff, mut _start_block) = (INITIAL_BACKOFF, None);
    while let Err(error) = result {
        if error.is_record_rejection() {
            let text = format!("cannot publish to the topic {:?}: {error}", topic.name);
            return Err(Failure::dead_letter(text));
        }
        _start_block = monitor.report_failed_send(topic, &error);
        topic.wait_for_retry(&output.outgoing(), backoff).await;
        backoff = MAX_BACKOFF.min(backoff * 2);
        result = topic.send(output.outgoing()).await;
    }
    Ok(())
}

impl Output {
    fn outgoing(&self) -> Outgoing<'_> {
        let headers = self.headers.iter();
        Outgoing {
            topic: &self.topic.name,
            partition: None,
            key: self.key.as_deref(),
            value: self.value.as_ref().ok().and_then(Option::as_deref),
            headers: headers
                .map(|(name, value)| (&**name, Some(value.into())))
                .collect(),
        }
    }

    /// The topic and key within which order is kept. An output without a key has none.
    fn get_order_key(&self) -> Option<(&str, &[u8])> {
        Some((&self.topic.name, self.key.as_deref()?))
    }

    fn is_stored(&self) -> bool {
        matches!(self.state, SendState::Stored)
    }
}
