//! A pool that runs through a secure listener, while the test feeds and watches it through the plain one.

use std::sync::{Arc, LazyLock};

use anyhow::{Result, ensure};
use highmark::{Control, Error, Failure, Kafka, Pool, Record, Report, Text, handler_fn};
use highmark_tests::{Message, WAIT_TIMEOUT, unique, wait_for};
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use crate::broker::{SECRET, broker};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// All that any pool of this program has logged, at every level.
static LOG: LazyLock<Arc<Log>> = LazyLock::new(|| {
    let log = Arc::new(Log::default());
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    subscriber.with_writer(log.clone()).init();
    log
});

#[derive(Default)]
struct Log(Mutex<Vec<u8>>);

impl std::io::Write for &Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub fn log() -> String {
    String::from_utf8_lossy(&LOG.0.lock()).into()
}

pub fn finish<T>(future: impl Future<Output = T>) -> Result<T> {
    Ok(RUNTIME.block_on(async { tokio::time::timeout(WAIT_TIMEOUT, future).await })?)
}

pub struct Stage {
    kafka: Kafka,
    group: String,
    topic: String,
    letters: String,
    pub outputs: String,
    pub control: Control,
    run: JoinHandle<Result<Report, Error>>,
}

impl Stage {
    /// Its handler makes a dead letter of each record that says "bad", and publishes any other.
    pub fn start(kafka: Kafka) -> Result<Self> {
        Self::start_publishing(kafka.clone(), &kafka)
    }

    pub fn start_publishing(kafka: Kafka, publishing: &Kafka) -> Result<Self> {
        LazyLock::force(&LOG);
        let (admin, group) = (broker().cluster.admin(), unique("secure"));
        let (topic, letters) = (admin.topic("orders", 1)?, admin.topic("letters", 1)?);
        let outputs = admin.topic("outputs", 1)?;
        let publisher = publishing.clone().group(&group).publisher(&outputs, Text)?;
        let handler = handler_fn(Text, move |record: Record<String>| {
            let publisher = publisher.clone();
            async move {
                match record.as_str() {
                    "bad" => Err(Failure::dead_letter("it is bad")),
                    text => {
                        publisher.publish(&record, text);
                        Ok(())
                    }
                }
            }
        });
        let kafka = kafka.group(&group);
        let pool = Pool::builder(kafka.clone())
            .topic(&topic, handler)
            .dead_letter(&letters)
            .build()?;
        let (control, run) = (pool.control(), RUNTIME.spawn(pool.run()));
        Ok(Self {
            kafka,
            group,
            topic,
            letters,
            outputs,
            control,
            run,
        })
    }

    pub fn send(&self) -> Result<()> {
        let mut writer = broker().cluster.writer()?;
        writer
            .send(&self.topic, ["good", "bad"].map(Message::new))
            .map(drop)
    }

    /// Sends two records, and waits until both are committed, with an output and a letter stored.
    pub fn exchange(&self) -> Result<()> {
        let end = |topic| broker().cluster.admin().log_ends(topic).map(|ends| ends[0]);
        let (letters, outputs) = (end(&self.letters)?, end(&self.outputs)?);
        self.send()?;
        self.catch_up()?;
        ensure!(end(&self.letters)? > letters, "no letter was stored");
        ensure!(end(&self.outputs)? > outputs, "no output was stored");
        Ok(())
    }

    fn catch_up(&self) -> Result<()> {
        let admin = broker().cluster.admin();
        let end = admin.log_ends(&self.topic)?[0];
        wait_for("the commit", vec![Some(end)], || {
            ensure!(!self.run.is_finished(), "the pool has stopped:\n{}", log());
            admin.committed(&self.group, &self.topic)
        })
    }

    pub fn replay(&self) -> Result<u64> {
        let report = finish(highmark::replay_dead_letters(
            self.kafka.clone(),
            &self.letters,
        ))??;
        self.catch_up()?;
        Ok(report.replayed)
    }

    pub fn stop(self) -> Result<Report> {
        self.control.shutdown();
        Ok(self.end()??)
    }

    /// Waits for the run to end, and checks that it showed no secret.
    pub fn end(self) -> Result<Result<Report, Error>> {
        let result = finish(self.run)??;
        let shown = format!("{result:?}\n{}", log());
        // Each token begins like the second, and each private key has the third.
        for secret in [SECRET, "eyJ", "PRIVATE KEY"] {
            let leak = shown.lines().find(|line| line.contains(secret));
            ensure!(leak.is_none(), "a secret was shown: {leak:?}");
        }
        Ok(result)
    }
}

/// Takes every client through its work: joining, looking up, fetching, publishing, a dead letter, and its replay.
pub fn works(kafka: Kafka) -> Result<()> {
    let stage = Stage::start(kafka)?;
    stage.exchange()?;
    assert_eq!(stage.replay()?, 1);
    let report = stage.stop()?;
    assert_eq!((report.dead_lettered, report.committed), (2, true));
    Ok(())
}
