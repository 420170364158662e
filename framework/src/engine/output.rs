//! What the engine asks of the driver: commands, hook calls, log lines, and a time to come back.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use super::moment::Moment;
use crate::client::Command;
use crate::client::fetcher::FetchCommand;
use crate::vocabulary::hooks::{Rebalance, ShutdownStep};
use crate::vocabulary::partition::{Source, TopicPartition};

/// Each kind of warning or error is logged at most this often in [`LOG_PERIOD`].
const LOG_BURST: u32 = 10;
const LOG_PERIOD: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Actions {
    pub commands: Vec<Command>,
    pub fetch_commands: Vec<FetchCommand>,
    /// To be run in order. Each is answered by `Engine::hook_done`.
    pub hooks: Vec<Hook>,
    pub notices: Vec<Notice>,
    /// Assignments whose handlers are to be told that they drain.
    pub draining: Vec<Arc<Source>>,
}

#[derive(Debug)]
pub(crate) enum Hook {
    Started,
    Assigned(Rebalance),
    Revoking(Rebalance),
    Revoked(Rebalance),
    Lost(Rebalance),
    Shutdown(ShutdownStep, Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    Info,
    Warn,
    Error,
}

/// A line for the log. It holds no key or value.
pub(crate) struct Notice {
    pub level: Level,
    /// A fixed name for what happened.
    pub event: &'static str,
    pub partition: Option<TopicPartition>,
    pub offset: Option<i64>,
    pub text: String,
    /// How many of its kind were left out since the last one.
    pub suppressed: u64,
}

/// What a notice is about.
#[derive(Clone, Copy)]
pub(super) enum About<'a> {
    Pool,
    Partition(&'a TopicPartition),
    Record(&'a TopicPartition, i64),
}

#[derive(Default)]
struct Allowance {
    renews: Moment,
    left: u32,
    suppressed: u64,
}

#[derive(Default)]
pub(super) struct Output {
    pub now: Moment,
    /// When the engine next needs `advance`.
    pub alarm: Moment,
    /// Whether the alarm has moved forward since the driver last looked.
    pub poked: bool,
    pub actions: Actions,
    hooks_called: u64,
    allowances: HashMap<&'static str, Allowance>,
}

impl Output {
    #[inline]
    pub fn wake_at(&mut self, moment: Moment) {
        if moment < self.alarm {
            (self.alarm, self.poked) = (moment, true);
        }
    }

    pub fn wake(&mut self) {
        self.wake_at(self.now);
    }

    /// Whether `moment` has come. If not, the engine is woken when it does.
    pub fn has_come(&mut self, moment: Moment) -> bool {
        if self.now < moment {
            self.wake_at(moment);
        }
        self.now >= moment
    }

    pub fn command(&mut self, command: Command) {
        self.actions.commands.push(command);
        self.poked = true;
    }

    pub fn fetch_command(&mut self, command: FetchCommand) {
        self.actions.fetch_commands.push(command);
        self.poked = true;
    }

    /// Gives the number of hook calls that must have ended for this one to have.
    pub fn hook(&mut self, hook: Hook) -> u64 {
        self.actions.hooks.push(hook);
        self.poked = true;
        self.hooks_called += 1;
        self.hooks_called
    }

    pub fn log(&mut self, level: Level, event: &'static str, about: About<'_>, text: impl Display) {
        let allowance = self.allowances.entry(event).or_default();
        if self.now >= allowance.renews || level == Level::Info {
            (allowance.renews, allowance.left) = (self.now + LOG_PERIOD, LOG_BURST);
        }
        if allowance.left == 0 {
            allowance.suppressed += 1;
            return;
        }
        allowance.left -= 1;
        let (partition, offset, text) = match about {
            About::Pool => (None, None, text.to_string()),
            About::Partition(partition) => (
                Some(partition.clone()),
                None,
                format!("{partition}: {text}"),
            ),
            About::Record(partition, offset) => (
                Some(partition.clone()),
                Some(offset),
                format!("{partition} offset {offset}: {text}"),
            ),
        };
        let suppressed = std::mem::take(&mut allowance.suppressed);
        self.actions.notices.push(Notice {
            level,
            event,
            partition,
            offset,
            text,
            suppressed,
        });
        self.poked = true;
    }
}
