//! A pool in front of an HTTP server that goes down and comes back.

use std::collections::HashMap;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use highmark::{Retry, Text};

use super::*;

const RECORDS: usize = 2_000;
const KEYS: usize = 100;

#[derive(Default)]
struct Server {
    recovered: bool,
    accepted: Vec<usize>,
    refused: usize,
}

async fn serve(State(server): State<Arc<Mutex<Server>>>, body: String) -> StatusCode {
    let mut server = server.lock();
    if server.accepted.len() >= RECORDS / 4 && !server.recovered {
        server.refused += 1;
        return StatusCode::SERVICE_UNAVAILABLE;
    }
    server.accepted.push(body.parse().unwrap());
    StatusCode::OK
}

#[test]
fn an_outage_costs_no_letter_no_record_no_order_and_no_rebalance() -> Result<()> {
    let setup = Setup::new(4, &[])?.with_letters(1, &[])?;
    setup.send((0..RECORDS).map(|n| Message::new(n.to_string()).key((n % KEYS).to_string())))?;
    let server = Arc::new(Mutex::new(Server::default()));
    let listener = setup
        .runtime
        .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}/", listener.local_addr()?);
    let app = axum::Router::new()
        .route("/", post(serve))
        .with_state(server.clone());
    setup
        .runtime
        .spawn(axum::serve(listener, app).into_future());

    let client = reqwest::Client::builder().no_proxy().build()?;
    let call = handler_fn(Text, move |record: Record<String>| {
        let request = client.post(&url).body(record.into_value());
        async move {
            request.send().await?.error_for_status()?;
            Ok(())
        }
    });
    // Were every failure to count, records would be letters within a few milliseconds.
    let hasty = Retry::new()
        .attempts(3)
        .backoff(Duration::from_millis(1), Duration::from_millis(2));
    let pool = Pool::builder(setup.kafka())
        .mode(Mode::KeyOrdered)
        .concurrency(8);
    let running = setup.start(
        pool.topic(&setup.source, call)
            .retry(hasty)
            .dead_letter(&setup.letters),
    )?;
    let is_open = || {
        running
            .control
            .status()
            .topics
            .iter()
            .any(|topic| topic.breaker_open)
    };
    wait_until("the breaker to open", || Ok(is_open()))?;
    let (members, refused) = (
        setup.admin.group(&setup.group)?.members,
        server.lock().refused,
    );
    wait_until("a few probes", || Ok(server.lock().refused >= refused + 3))?;

    server.lock().recovered = true;
    setup
        .admin
        .wait_until_caught_up(&setup.group, &setup.source)?;
    assert_eq!(setup.admin.group(&setup.group)?.members, members);
    assert_eq!(running.control.status().rebalances, 1);
    assert_eq!(setup.finish(running)?.dead_lettered, 0);
    let (accepted, mut last) = (&server.lock().accepted, HashMap::new());
    assert_eq!(accepted.len(), RECORDS);
    assert!(accepted.iter().all(|n| last.insert(n % KEYS, n) < Some(n)));
    Ok(())
}
