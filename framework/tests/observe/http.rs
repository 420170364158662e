//! The probes, the status, the page and the server.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use highmark::testing::Message;
use highmark::{Health, Pool};
use serde_json::{Value, json};
use tokio::runtime;
use tokio::time::sleep;

use crate::support::{ERROR, Rig, Site, handler, secs};

#[tokio::test(start_paused = true)]
async fn probes_follow_the_pools_life() {
    let rig = Rig::new(1);
    rig.send(0, 1, "10000");
    let pool = rig.peer().build().unwrap();
    let site = Site(pool.router());
    assert_eq!(site.probes().await, (200, 503));
    let member = rig.cluster.start(pool);
    sleep(secs(1)).await;
    assert_eq!(site.probes().await, (200, 200));
    member.control().shutdown();
    assert_eq!(site.probes().await, (200, 503));
    member.stopped().await.unwrap();
    assert_eq!(site.get("/livez").await, (503, "stopped\n".into()));
}

#[tokio::test(start_paused = true)]
async fn neither_a_stuck_record_nor_an_outage_fails_a_probe() {
    let rig = Rig::new(1);
    rig.send(0, 1, "stuck");
    rig.send(0, 500, "fail");
    let (member, site) = rig.serve(rig.pool());
    sleep(secs(900)).await;
    assert!(member.status().topics[0].breaker_open && member.status().overruns == 1);
    assert_eq!(site.probes().await, (200, 200));
}

#[tokio::test(start_paused = true)]
async fn members_beyond_the_partitions_become_ready() {
    let rig = Rig::new(1);
    let members = [(); 3].map(|()| rig.serve(rig.peer()));
    sleep(secs(6)).await;
    for (_, site) in &members {
        assert_eq!(site.probes().await, (200, 200));
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_has_long_been_idle_is_not_hung() {
    let rig = Rig::new(1);
    let members = [(); 2].map(|()| rig.start(rig.peer()));
    for _ in 0..2 {
        sleep(secs(200)).await;
        assert!(
            members
                .iter()
                .all(|it| it.control().health() == Health::Running)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_poll_loop_fails_liveness() {
    let rig = Rig::new(1);
    let (member, site) = rig.serve(rig.pool());
    member.caught_up().await;
    rig.cluster.faults().panic_client(member.id());
    member.stopped().await.unwrap_err();
    assert_eq!(site.probes().await, (503, 503));
}

#[test]
fn a_poll_loop_that_stands_still_fails_liveness() {
    let paused = || {
        let mut builder = runtime::Builder::new_current_thread();
        builder.enable_time().start_paused(true).build().unwrap()
    };
    // The pool's runtime is left undriven, while the other's clock goes on.
    let (pools, probes) = (paused(), paused());
    let (member, site) = pools.block_on(async {
        let rig = Rig::new(1);
        let served = rig.serve(rig.peer());
        sleep(secs(1)).await;
        served
    });
    probes.block_on(async {
        sleep(secs(20)).await;
        assert_eq!(member.control().health(), Health::Running);
        sleep(secs(20)).await;
        assert_eq!(site.get("/livez").await, (503, "hung\n".into()));
    });
}

#[tokio::test(start_paused = true)]
async fn the_status_and_the_page_show_the_diagnosis_and_no_key_or_value() {
    let rig = Rig::new(1);
    rig.send(0, 2, "0");
    rig.cluster
        .send("t", Message::new("fail").key("secret-key"));
    rig.cluster
        .send("t", Message::new("secret-value").key("secret-key"));
    rig.send(0, 1, "stuck");
    rig.send(0, 7, "0");
    let (_member, site) = rig.serve(rig.peer());
    sleep(secs(40)).await;

    let status: Value = serde_json::from_str(&site.get("/status").await.1).unwrap();
    assert_eq!(
        (&status["group"], &status["health"]),
        (&json!("g"), &json!("running"))
    );
    assert_eq!(
        (&status["bottleneck"]["cause"], &status["lag"]),
        (&json!("stuck_record"), &json!(3))
    );
    let partition = &status["partitions"][0];
    assert_eq!(
        (&partition["committed"], &partition["committed_lag"]),
        (&json!(2), &json!(10))
    );
    assert_eq!(partition["oldest"]["failure_class"], "retry");

    let page = site.get("/").await.1;
    assert!(
        page.contains("t[0] offset 2 has been stuck for 40s"),
        "{page}"
    );
    assert!(page.contains("<td>t[0]<td>2<td>7<td>1<td>2<td>"), "{page}");
    let attempt = format!("attempt {} failed (retry)", partition["oldest"]["failures"]);
    assert!(page.contains(&attempt), "{page}");
    for outside in ["<script", "src=", "href=", "url(", "NaN"] {
        assert!(!page.contains(outside), "{outside}");
    }
    for path in ["/", "/status", "/metrics"] {
        let (code, body) = site.get(path).await;
        assert!(code == 200 && !body.contains("secret"), "{path}: {body}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_admin_router_and_the_diagnosis_hold_error_text() {
    for (failing_count, succeeding_count, cause) in
        [(1, 20, "stuck_record"), (500, 0, "failing_downstream")]
    {
        let rig = Rig::new(1);
        rig.send(0, failing_count, "fail");
        rig.send(0, succeeding_count, "0");
        let pool = rig.pool().build().unwrap();
        let site = Site(pool.router().merge(pool.admin_router()));
        let member = rig.cluster.start(pool);
        sleep(secs(40)).await;

        for path in ["/", "/status", "/metrics", "/livez", "/readyz"] {
            let (code, body) = site.get(path).await;
            assert!(code == 200 && !body.contains("alert(1)"), "{path}: {body}");
        }
        let admin: Value = serde_json::from_str(&site.get("/diagnosis").await.1).unwrap();
        assert_eq!(admin["bottleneck"]["cause"], cause);
        assert_eq!(admin["partitions"][0]["oldest"]["error"], ERROR);
        let bottleneck = member.control().diagnosis().bottleneck.unwrap();
        assert!(bottleneck.to_string().contains(ERROR));
        assert_eq!(admin["bottleneck"]["text"], bottleneck.to_string());
    }
}

#[tokio::test(start_paused = true)]
async fn the_page_escapes_the_group_name() {
    let rig = Rig::new(1);
    let builder = Pool::builder(rig.cluster.kafka("<b>&")).topic("t", handler());
    let (_member, site) = rig.serve(builder);
    let page = site.get("/").await.1;
    assert!(page.contains("&lt;b&gt;&amp;") && !page.contains("<b>"));
}

async fn fetch(address: SocketAddr, request: &'static str) -> String {
    let exchange = move || {
        let (mut stream, mut answer) = (TcpStream::connect(address)?, String::new());
        write!(stream, "{request} HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut answer).map(|_| answer)
    };
    tokio::task::spawn_blocking(exchange)
        .await
        .unwrap()
        .unwrap()
}

#[tokio::test]
async fn the_server_serves_the_users_registry_but_no_admin_route_and_ends_with_the_run() {
    let rig = Rig::new(1);
    let own = highmark::prometheus::Counter::new("own_total", "The user's.").unwrap();
    rig.registry.register(Box::new(own)).unwrap();
    let pool = rig.pool().http("127.0.0.1:0").build().unwrap();
    let address = pool.http_address().unwrap();
    let member = rig.cluster.start(pool);
    let metrics = fetch(address, "GET /metrics").await;
    assert!(metrics.contains("highmark_live{group=\"g\"} 1") && metrics.contains("own_total 0"));
    for request in [
        "GET /diagnosis",
        "POST /pause",
        "POST /skip",
        "POST /admin/pause",
    ] {
        assert!(fetch(address, request).await.starts_with("HTTP/1.0 404"));
    }
    member.stop().await.unwrap();
    highmark::testing::until(|| TcpListener::bind(address).is_ok()).await;
}

#[tokio::test]
async fn an_address_that_cannot_be_bound_is_refused_by_the_builder() {
    let (rig, taken) = (Rig::new(1), TcpListener::bind("127.0.0.1:0").unwrap());
    for address in [
        taken.local_addr().unwrap().to_string(),
        "9464".into(),
        "127.0.0.1:99999".into(),
    ] {
        let error = rig.pool().http(&address).build().unwrap_err();
        assert_eq!(error.setting(), "http");
        assert!(error.to_string().contains(&address), "{error}");
    }
}
