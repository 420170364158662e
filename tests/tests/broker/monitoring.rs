//! What a worker tells of a real cluster, and what a real Prometheus makes of it.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use highmark::{Error, OutOfRange, Pool, Raw, Record, handler_fn};
use highmark_tests::{Message, Scratch, Worker, wait_for, wait_until};
use serde_json::{Value, json};

use crate::stage::{COOPERATIVE, KIP_848, Stage, jobs, stuck};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../book/src/deploy");
pub const HTTP: &str = "--http 127.0.0.1:0";

/// The loopback address that follows `marker` in a log.
fn address_after(marker: &str, log: impl Fn() -> String) -> Result<String> {
    let find = || {
        let port = log()
            .split_once(&format!("{marker}127.0.0.1:"))?
            .1
            .to_owned();
        let end = port.find(|it: char| !it.is_ascii_digit())?;
        Some(format!("127.0.0.1:{}", &port[..end]))
    };
    wait_until("a server's address", || Ok(find().is_some()))?;
    find().context("the log has shrunk")
}

fn get(url: &str) -> Result<String> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let client = reqwest::Client::builder().no_proxy().build()?;
    runtime.block_on(async { Ok(client.get(url).send().await?.text().await?) })
}

/// A worker's endpoints.
pub struct Site(String);

impl Site {
    pub fn of(worker: &Worker) -> Result<Self> {
        address_after("serving status on http://", || worker.log()).map(Self)
    }

    /// Waits for the value at a JSON pointer into `/status`.
    pub fn wait_for(&self, pointer: &str, value: Value) -> Result<()> {
        wait_for(pointer, Some(value), || {
            let status: Value = serde_json::from_str(&get(&format!("http://{}/status", self.0))?)?;
            Ok(status.pointer(pointer).cloned())
        })
    }

    /// Waits until a metric that has one series is at least `least`.
    fn wait_for_metric(&self, name: &str, least: f64) -> Result<()> {
        wait_until(&format!("{name} to reach {least}"), || {
            let metrics = get(&format!("http://{}/metrics", self.0))?;
            let line = metrics.lines().find(|line| line.starts_with(name));
            let value = line.and_then(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
            Ok(value >= Some(least))
        })
    }
}

struct Prometheus {
    address: String,
    process: std::process::Child,
    _scratch: Scratch,
}

impl Prometheus {
    fn scraping(site: &Site) -> Result<Self> {
        let scratch = Scratch::new("prometheus")?;
        let config = json!({
            "global": {"scrape_interval": "200ms", "evaluation_interval": "1s"},
            "rule_files": [format!("{DEPLOY}/alerts.yml")],
            "scrape_configs": [{"job_name": "worker", "static_configs": [{"targets": [site.0]}]}],
        });
        std::fs::write(scratch.path().join("config"), config.to_string())?;
        let mut command = Command::new("prometheus");
        command.current_dir(scratch.path()).args([
            "--config.file=config",
            "--storage.tsdb.path=data",
            "--web.listen-address=127.0.0.1:0",
        ]);
        Ok(Self {
            process: scratch.spawn_logged(&mut command, "log")?,
            address: address_after("\"Listening on\" address=", || scratch.read("log"))?,
            _scratch: scratch,
        })
    }

    /// The first value, if there is one.
    fn query(&self, query: &str) -> Result<Option<String>> {
        let url = format!("http://{}/api/v1/query", self.address);
        let text = get(reqwest::Url::parse_with_params(&url, [("query", query)])?.as_str())?;
        // While it starts, it answers in plain text.
        let answer: Value = serde_json::from_str(&text).unwrap_or_default();
        ensure!(answer["error"].is_null(), "{query}: {text}");
        Ok(answer["data"]["result"][0]["value"][1]
            .as_str()
            .map(Into::into))
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[test]
fn prometheus_scrapes_a_worker_and_answers_every_query_of_the_dashboard() -> Result<()> {
    let mut stage = Stage::new("scraped", 1)?;
    stage.send([stuck()].into_iter().chain(jobs(1_000, 0)))?;
    let worker = stage.worker(&format!("{HTTP} --mode shared"))?;
    let prometheus = Prometheus::scraping(&Site::of(&worker)?)?;
    for (query, value) in [
        ("highmark_records_total{outcome='succeeded'}", "1000"),
        ("highmark_committed_lag", "1001"),
        ("highmark_unfinished_lag", "1"),
        ("highmark_end_to_end_seconds_bucket{le='300'}", "1000"),
        ("kafka_consumer_group_member_count", "1"),
        ("kafka_consumer_rebalance_total > bool 0", "1"),
    ] {
        wait_for(query, Some(value.into()), || prometheus.query(query))?;
    }

    let dashboard = std::fs::read_to_string(format!("{DEPLOY}/dashboard.json"))?;
    let dashboard = dashboard
        .replace("$group", &stage.group)
        .replace("$__rate_interval", "1m");
    let dashboard: Value = serde_json::from_str(&dashboard)?;
    let panels = dashboard["panels"].as_array().context("no panels")?;
    for target in panels
        .iter()
        .filter_map(|it| it["targets"].as_array())
        .flatten()
    {
        let query = target["expr"].as_str().context("no query")?;
        // A bottleneck and the forecasts show only while the pool is behind.
        let may_be_empty = query.contains("bottleneck") || query.contains("time_to_");
        wait_until(query, || {
            Ok(prometheus.query(query)?.is_some() || may_be_empty)
        })?;
    }
    Ok(())
}

#[test]
fn unauthenticated_endpoints_show_the_failure_class_and_no_error_or_panic_text() -> Result<()> {
    const TEXT: &str = "the record asked for";
    let mut stage = Stage::new("redacted", 2)?;
    stage.send([
        Message::new(r#"{"fail":1000000}"#).partition(0),
        Message::new(r#"{"panic":true}"#).partition(1),
    ])?;
    let mut worker = stage.worker(&format!("{HTTP} --attempts 1000000"))?;
    let site = Site::of(&worker)?;
    for partition in 0..2 {
        let pointer = format!("/partitions/{partition}/oldest/failures");
        wait_until("a failed attempt", || {
            let status: Value = serde_json::from_str(&get(&format!("http://{}/status", site.0))?)?;
            Ok(status.pointer(&pointer).and_then(Value::as_u64) > Some(0))
        })?;
    }
    for path in ["/", "/status", "/metrics", "/livez", "/readyz"] {
        let body = get(&format!("http://{}{path}", site.0))?;
        ensure!(!body.contains(TEXT), "{path}: {body}");
    }
    site.wait_for("/partitions/0/oldest/failure_class", json!("retry"))?;
    worker.wait_for_log("the record asked for a failure")
}

#[test]
fn lag_grows_behind_a_full_buffer_and_a_missing_topic_is_reported() -> Result<()> {
    let mut stage = Stage::new("surveyed", 1)?;
    stage.send([stuck()].into_iter().chain(jobs(1_999, 0)))?;
    let missing = format!("{}-missing", stage.topic);
    let worker = stage.worker(&format!("{HTTP} --buffer 16 1000000 --topic {missing}"))?;
    let site = Site::of(&worker)?;
    site.wait_for("/lag", json!(2_000))?;
    stage.send(jobs(1_000, 0))?;
    site.wait_for("/lag", json!(3_000))?;
    site.wait_for(
        "/unavailable_topics",
        json!([{"name": missing, "reason": "missing"}]),
    )
}

fn rebalances_and_members_are_counted_and_a_spare_is_ready(
    name: &str,
    protocol: &str,
) -> Result<()> {
    let mut stage = Stage::new(name, 2)?;
    stage.send([stuck().partition(0), stuck().partition(1)])?;
    let flags = format!("{HTTP} {protocol} --drain-deadline 6s");
    let first = stage.worker(&flags)?;
    let site = Site::of(&first)?;
    site.wait_for("/running", json!(2))?;
    let _second = stage.worker(&flags)?;
    site.wait_for_metric("kafka_consumer_rebalance_total", 2.0)?;
    site.wait_for_metric("kafka_consumer_last_rebalance_seconds", 6.0)?;
    stage.settled(2)?;

    let spare = stage.worker(&flags)?;
    let site = Site::of(&spare)?;
    site.wait_for("/health", json!("running"))?;
    site.wait_for_metric("kafka_consumer_group_member_count", 3.0)?;
    site.wait_for("/bottleneck/cause", json!("no_partitions"))
}

#[test]
fn rebalances_and_members_are_counted_and_a_spare_is_ready_under_the_classic_protocol() -> Result<()>
{
    rebalances_and_members_are_counted_and_a_spare_is_ready("spare-classic", COOPERATIVE)
}

#[test]
fn rebalances_and_members_are_counted_and_a_spare_is_ready_under_kip_848() -> Result<()> {
    rebalances_and_members_are_counted_and_a_spare_is_ready("spare-848", KIP_848)
}

#[test]
fn a_pool_told_to_stop_out_of_range_leaves_the_commit_below_the_gap() -> Result<()> {
    let mut stage = Stage::new("strict", 1)?;
    stage.send(jobs(100, 0))?;
    stage.plant(10, "")?;
    stage.admin.delete_records(&stage.topic, 0, 50)?;
    let handler = handler_fn(Raw, |_: Record<highmark::Bytes>| async { Ok(()) });
    let pool = Pool::builder(stage.kafka()).topic(stage.topic.as_str(), handler);
    let pool = pool.on_out_of_range(OutOfRange::Stop).build()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime
        .block_on(async { tokio::time::timeout(highmark_tests::WAIT_TIMEOUT, pool.run()).await })?;
    ensure!(
        matches!(
            result,
            Err(Error::OutOfRange {
                offset: 10,
                resume: 50,
                ..
            })
        ),
        "{result:?}"
    );
    stage.wait_for_commit(10)
}
