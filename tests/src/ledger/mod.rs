//! The ledger: one line for each start and end of an attempt.
//!
//! A line is `start|ok|err UNIX_MICROS TOPIC PARTITION OFFSET ATTEMPT`. Each is appended in one
//! unbuffered write, so a crash loses none and several processes can share a file.

mod check;

use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Error, Result, bail};

/// Where a record is.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: i32,
    /// The offset.
    pub offset: i64,
}

impl Place {
    /// A place from its parts.
    pub fn new(topic: &str, partition: i32, offset: i64) -> Self {
        Self {
            topic: topic.into(),
            partition,
            offset,
        }
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}@{}", self.topic, self.partition, self.offset)
    }
}

/// What happened to an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The handler was called.
    Start,
    /// It succeeded.
    Ok,
    /// It failed or panicked.
    Err,
}

impl Step {
    fn word(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Ok => "ok",
            Self::Err => "err",
        }
    }
}

/// One line of a ledger.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// What happened.
    pub step: Step,
    /// When, in microseconds since the Unix epoch.
    pub micros: u128,
    /// To which record.
    pub place: Place,
    /// In which attempt, counted from 1.
    pub attempt: u32,
}

impl FromStr for Event {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self> {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [word, micros, topic, partition, offset, attempt] = fields[..] else {
            bail!("a line has six fields");
        };
        let step = [Step::Start, Step::Ok, Step::Err]
            .into_iter()
            .find(|step| step.word() == word);
        Ok(Self {
            step: step.context("a line begins with start, ok or err")?,
            micros: micros.parse()?,
            place: Place::new(topic, partition.parse()?, offset.parse()?),
            attempt: attempt.parse()?,
        })
    }
}

/// Appends to a ledger file, from any number of threads.
#[derive(Debug)]
pub struct LedgerWriter(File);

impl LedgerWriter {
    /// Opens or creates the file.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(path);
        Ok(Self(file.with_context(|| {
            format!("cannot open the ledger {}", path.display())
        })?))
    }

    /// Writes one line with the present time.
    pub fn write(&self, step: Step, place: &Place, attempt: u32) -> io::Result<()> {
        let micros = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_micros();
        let Place {
            topic,
            partition,
            offset,
        } = place;
        let line = format!(
            "{} {micros} {topic} {partition} {offset} {attempt}\n",
            step.word()
        );
        (&self.0).write_all(line.as_bytes())
    }
}

/// The events of one or more ledger files, in the order in which they happened.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// The events.
    pub events: Vec<Event>,
}

impl FromStr for Ledger {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let events = text
            .split_inclusive('\n')
            // A reader can overtake a write that crosses a page.
            .filter(|line| line.ends_with('\n'))
            .map(|line| {
                line.parse()
                    .with_context(|| format!("bad ledger line {line:?}"))
            })
            .collect::<Result<_>>()?;
        Ok(Self { events })
    }
}

impl Ledger {
    /// Reads a file, which may still be growing.
    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path);
        text.with_context(|| format!("cannot read the ledger {}", path.display()))?
            .parse()
    }

    /// Joins the ledgers of several processes on one machine by their times.
    pub fn merge(ledgers: impl IntoIterator<Item = Self>) -> Self {
        let mut events: Vec<_> = ledgers
            .into_iter()
            .flat_map(|ledger| ledger.events)
            .collect();
        events.sort_by_key(|event| event.micros);
        Self { events }
    }

    /// The events of one kind.
    pub fn steps(&self, step: Step) -> impl Iterator<Item = &Event> {
        self.events.iter().filter(move |event| event.step == step)
    }

    /// The records that have succeeded.
    pub fn finished(&self) -> BTreeSet<&Place> {
        self.steps(Step::Ok).map(|event| &event.place).collect()
    }

    /// The offset of each event of one kind, repeats included.
    pub fn offsets(&self, step: Step) -> Vec<i64> {
        self.steps(step).map(|event| event.place.offset).collect()
    }
}
