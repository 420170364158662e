//! A dead-letter topic of the simulated cluster.

use async_trait::async_trait;

use super::Shared;
use super::outputs::message;
use crate::kafka::letters::{RecordSender, refusal, write_letter};
use crate::kafka::producer::{Outgoing, SendError};
use crate::testing::journal::{Fact, MemberId};
use crate::{BoxError, DeadLetterSink, Letter, TooLarge};

pub(super) struct LetterTopic {
    pub world: Shared,
    pub member: MemberId,
    pub topic: String,
    pub too_large: TooLarge,
}

#[async_trait]
impl DeadLetterSink for LetterTopic {
    async fn send(&self, letter: &Letter) -> Result<(), BoxError> {
        let sender = LetterSender(self, letter);
        // A simulated topic accepts null keys.
        let requires_key = false.into();
        write_letter(letter, &self.topic, self.too_large, &requires_key, &sender).await
    }

    async fn check(&self) -> Result<(), BoxError> {
        self.find()
            .map_err(|error| refusal(&self.topic, &error).into())
    }
}

impl LetterTopic {
    fn find(&self) -> Result<(), SendError> {
        let exists = self.world.lock().topics.contains_key(&self.topic);
        exists.then_some(()).ok_or(SendError::NoSuchTopic)
    }

    async fn write(&self, record: Outgoing<'_>, letter: &Letter) -> Result<(), SendError> {
        self.find()?;
        let name = &self.topic;
        let delay = self.world.lock().topic(name).write_delay;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let mut world = self.world.lock();
        if world.nodes[self.member].has_crashed() || world.topic(name).failing_writes {
            return Err(SendError::Denied);
        }
        if record.size() > world.topic(name).max_message_bytes {
            return Err(SendError::TooLarge);
        }
        world.append(name, message(&record));
        world.note(self.member, Fact::DeadLettered(letter.record().clone()));
        Ok(())
    }
}

/// Keeps the letter for the journal.
struct LetterSender<'a>(&'a LetterTopic, &'a Letter);

impl RecordSender for LetterSender<'_> {
    async fn send_record(&self, record: Outgoing<'_>) -> Result<(), SendError> {
        self.0.write(record, self.1).await
    }
}
