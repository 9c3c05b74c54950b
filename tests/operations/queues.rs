//! Queues through a reload and a shutdown.

use reqwest::Method;
use serde_json::{Value, json};
use testkit::eventually_equal;
use testkit::gateway::Gateway;
use testkit::redis::Redis;

use crate::{BINARY, edit_config, reload_with};

fn queue(name: &str) -> Value {
    let list = |role| format!("{name}:{role}");
    json!({ "name": name, "sourceList": list("new"), "processingList": list("working"), "successList": list("done") })
}

/// A gateway with the queues `a` and `b`, and the receipt of a message of `a` that it has handed out.
async fn start_with_delivery(redis: &Redis) -> (Gateway, Value) {
    let application = json!({ "redisURI": redis.uri(), "queues": [queue("a"), queue("b")] });
    let service =
        json!({ "serviceName": "jobs", "serviceType": "RedisQueues", "config": { "application": application } });
    let gateway = Gateway::start(BINARY, json!({ "services": [service], "shutdownTimeoutSeconds": 3600 })).await;
    gateway.wait_for_state("live").await;
    redis.run("LPUSH a:new first").await;
    let receipt = gateway.post("/v1/queues/a/receive?wait=20").await.1["messages"][0]["receipt"].take();
    (gateway, receipt)
}

async fn settle(gateway: &Gateway, receipt: &Value) {
    let body = json!({ "results": [{ "receipt": receipt, "outcome": "success" }] });
    let response = gateway.request(Method::POST, "/v1/queues/a/settle").json(&body).send().await.unwrap();
    assert_eq!(response.json::<Value>().await.unwrap()["results"][0]["status"], "settled");
}

#[tokio::test]
async fn a_delivery_is_settled_across_a_restart_and_a_removed_queue_goes_with_its_metrics() {
    let redis = Redis::start().await;
    let (gateway, receipt) = start_with_delivery(&redis).await;
    assert_eq!(reload_with(&gateway, |_| {}).await["unchanged"], json!(["jobs"]));
    assert!(gateway.text("/metrics").await.contains(r#"queue="b""#));

    edit_config(&gateway, |config| config["services"][0]["config"]["application"]["queues"] = json!([queue("a")]));
    gateway.process.signal("HUP");
    eventually_equal(503, async || gateway.post("/v1/queues/b/receive").await.0).await;
    settle(&gateway, &receipt).await;
    gateway.process.wait_for_log("restarted: jobs").await;

    assert_eq!(redis.query::<Vec<String>>("LRANGE a:done 0 -1").await, ["first"]);
    redis.run("LPUSH a:new second").await;
    assert_eq!(gateway.post("/v1/queues/a/receive?wait=20").await.1["messages"][0]["body"], "second");
    assert_eq!(gateway.post("/v1/queues/b/receive").await.0, 404);
    let metrics = gateway.text("/metrics").await;
    assert!(metrics.contains(r#"queue="a""#) && !metrics.contains(r#"queue="b""#));
}

#[tokio::test]
async fn sigterm_ends_long_polls_and_waits_for_a_settle() {
    let redis = Redis::start().await;
    let (mut gateway, receipt) = start_with_delivery(&redis).await;
    let long_poll = tokio::spawn(gateway.request(Method::POST, "/v1/queues/b/receive?wait=50").send());
    eventually_equal("1", async || redis.info("blocked_clients").await).await;

    gateway.process.signal("TERM");
    let ended = tokio::time::timeout(testkit::PATIENCE / 2, long_poll).await.expect("the long poll ends early");
    assert_eq!(ended.unwrap().unwrap().json::<Value>().await.unwrap(), json!({ "messages": [] }));
    assert_eq!(gateway.get("/readyz").await.0, 503);
    settle(&gateway, &receipt).await;
    assert_eq!(gateway.process.exit_status().await.code(), Some(0));
    assert_eq!(redis.query::<Vec<String>>("LRANGE a:done 0 -1").await, ["first"]);
}
