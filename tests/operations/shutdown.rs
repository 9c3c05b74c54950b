//! What SIGTERM waits for, and what it does not.

use std::time::{Duration, Instant};

use futures_util::SinkExt;
use serde_json::json;
use testkit::eventually_equal;
use testkit::gateway::Gateway;
use testkit::redis::Redis;
use testkit::subscriber::{next_messages, open_socket};
use tokio_tungstenite::tungstenite::Message;

use crate::webhook::Webhook;
use crate::{BINARY, edit_config, service, start};

/// A gateway that waits for its webhook to take `a:1`, and has `a:2` queued behind that.
async fn start_with_backlog(redis: &Redis, webhook: &Webhook, timeout_seconds: u64) -> Gateway {
    let mut service = service("a", redis);
    service["config"]["publishers"] = json!(["app", "hub"]);
    let config = json!({ "publishers": { "app": webhook.entry }, "services": [service], "shutdownTimeoutSeconds": timeout_seconds });
    let gateway = Gateway::start(BINARY, config).await;
    gateway.wait_for_state("live").await;
    webhook.hold_answers(true);
    redis.run("SET a:1 v").await;
    webhook.wait_for("a/a/1").await;
    redis.run("SET a:2 v").await;
    gateway.wait_for("a/a/2", "value", json!("v")).await;
    assert!(!webhook.has_received("a/a/2"));
    gateway
}

async fn terminate(gateway: &Gateway) {
    gateway.process.signal("TERM");
    eventually_equal(503, async || gateway.get("/readyz").await.0).await;
}

#[tokio::test]
async fn the_gateway_turns_unready_flushes_and_exits_0() {
    let (redis, webhook) = (Redis::start().await, Webhook::start().await);
    let mut gateway = start_with_backlog(&redis, &webhook, 3600).await;
    terminate(&gateway).await;
    assert_eq!(gateway.get("/healthz").await.0, 200);
    assert_eq!(gateway.post("/v1/admin/reload").await.0, 503);
    webhook.hold_answers(false);
    assert_eq!(gateway.process.exit_status().await.code(), Some(0));
    assert!(webhook.has_received("a/a/2"));
}

#[tokio::test]
async fn a_stop_during_a_reload_still_flushes() {
    let (redis, webhook) = (Redis::start().await, Webhook::start().await);
    let mut gateway = start_with_backlog(&redis, &webhook, 3600).await;
    edit_config(&gateway, |config| config["services"] = json!([service("b", &redis)]));
    gateway.process.signal("HUP");
    gateway.wait_for_state("stale").await;
    terminate(&gateway).await;
    webhook.hold_answers(false);
    assert_eq!(gateway.process.exit_status().await.code(), Some(0));
    assert!(webhook.has_received("a/a/2"));
}

#[tokio::test]
async fn a_stuck_publisher_is_left_at_the_timeout() {
    let (redis, webhook) = (Redis::start().await, Webhook::start().await);
    let mut gateway = start_with_backlog(&redis, &webhook, 1).await;
    gateway.process.signal("TERM");
    assert_eq!(gateway.process.exit_status().await.code(), Some(0));
    assert!(gateway.process.log().contains("work unfinished"));
}

#[tokio::test]
async fn a_second_signal_does_not_wait() {
    let (redis, webhook) = (Redis::start().await, Webhook::start().await);
    let mut gateway = start_with_backlog(&redis, &webhook, 3600).await;
    terminate(&gateway).await;
    gateway.process.signal("INT");
    assert_eq!(gateway.process.exit_status().await.code(), Some(1));
}

#[tokio::test]
async fn websocket_clients_that_do_not_read_get_a_second() {
    let redis = Redis::start().await;
    // More than the kernel's buffers take, so that a write blocks.
    redis.run("DEBUG POPULATE 300 a 100000").await;
    let mut gateway = start(&redis, &["a"], json!({})).await;
    let (_idle, mut blocked) = (open_socket(&gateway).await, open_socket(&gateway).await);
    blocked.send(Message::text(r#"{"op":"subscribe","id":"a","select":["**"]}"#)).await.unwrap();
    next_messages(&mut blocked).await.unwrap();
    let mut sent = 0.0;
    eventually_equal(true, async || {
        let now = gateway.metric("redflect_hub_messages_total").await;
        std::mem::replace(&mut sent, now) == now
    })
    .await;

    let signalled = Instant::now();
    gateway.process.signal("TERM");
    assert_eq!(gateway.process.exit_status().await.code(), Some(0));
    assert!(signalled.elapsed() < Duration::from_secs(4), "{:?}", signalled.elapsed());
}
