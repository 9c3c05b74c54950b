//! Replacing tokens and certificates on a running gateway.

use reqwest::{Certificate, Method};
use serde_json::json;
use testkit::certificates::Authority;
use testkit::gateway::{Gateway, http_client_builder};
use testkit::redis::Redis;
use testkit::{eventually, eventually_equal};

use crate::{BINARY, auth, reload_with, service, start};

#[tokio::test]
async fn a_revoked_token_stops_working_and_its_subscription_ends() {
    let (redis, old, new) = (Redis::start().await, "old-0123456789abcdef", "new-0123456789abcdef");
    let mut gateway = start(&redis, &["a"], json!({ "auth": auth(old) })).await;
    gateway.sign_in(old);
    let events = gateway.request(Method::GET, "/v1/events?select=**").send().await.unwrap();
    assert_eq!(events.status(), 200);

    let answer = reload_with(&gateway, |config| config["auth"] = auth(new)).await;
    assert_eq!(answer["unchanged"], json!(["a"]));
    assert!(events.text().await.unwrap().contains(r#""code":"unauthorized""#));
    assert_eq!(gateway.get("/v1/admin/status").await.0, 401);
    gateway.sign_in(new);
    assert_eq!(gateway.get("/v1/admin/status").await.0, 200);
    assert!(!gateway.process.log().contains("0123456789abcdef"));
}

#[tokio::test]
async fn a_certificate_that_is_replaced_in_place_serves_new_connections_and_open_ones_stay() {
    let (redis, old, new) = (Redis::start().await, Authority::create(), Authority::create());
    let (served, renewed) = (old.issue(&["127.0.0.1"]), new.issue(&["127.0.0.1"]));
    let http = json!({ "tls": { "certFile": served.certificate, "keyFile": served.key } });
    let gateway = Gateway::start(BINARY, json!({ "http": http, "services": [service("a", &redis)] })).await;
    let get = async |authority: &Authority, path: &str| {
        let root = Certificate::from_pem(&std::fs::read(authority.file()).unwrap()).unwrap();
        let client = http_client_builder().tls_certs_only([root]).build().unwrap();
        client.get(format!("https://127.0.0.1:{}{path}", gateway.port)).send().await
    };
    let mut events = get(&old, "/v1/events?select=**").await.unwrap();

    // Half of a renewal is refused.
    std::fs::copy(&renewed.certificate, &served.certificate).unwrap();
    gateway.process.signal("HUP");
    gateway.process.wait_for_log("certFile and keyFile cannot be used together").await;
    assert!(get(&old, "/healthz").await.is_ok());

    std::fs::copy(&renewed.key, &served.key).unwrap();
    gateway.process.signal("HUP");
    eventually("the new certificate is served", async || get(&new, "/healthz").await).await;
    assert!(get(&old, "/healthz").await.is_err());
    redis.run("SET a:1 v").await;
    let mut received = Vec::new();
    eventually_equal(true, async || {
        received.extend(events.chunk().await.unwrap().unwrap());
        String::from_utf8_lossy(&received).contains("a/a/1")
    })
    .await;
}

#[tokio::test]
async fn a_webhook_takes_up_an_authority_that_is_replaced_in_place() {
    let (redis, trusted, issuer) = (Redis::start().await, Authority::create(), Authority::create());
    let identity = issuer.issue(&["127.0.0.1"]);
    // Another gateway's queue serves as an HTTPS endpoint that takes any POST.
    let queues = json!({ "redisURI": redis.uri(), "queues": [{ "name": "q", "sinkList": "posted" }] });
    let queues = json!({ "serviceName": "inbox", "serviceType": "RedisQueues", "config": { "application": queues } });
    let http = json!({ "tls": { "certFile": identity.certificate, "keyFile": identity.key } });
    let endpoint = Gateway::start(BINARY, json!({ "http": http, "services": [queues] })).await;

    let url = format!("https://127.0.0.1:{}/v1/queues/q/messages", endpoint.port);
    let webhook = json!({ "type": "webhook", "url": url, "tls": { "caFile": trusted.file() } });
    let mut config = json!({ "publishers": { "app": webhook }, "services": [service("a", &redis)] });
    config["services"][0]["config"]["publishers"] = json!(["app"]);
    config["services"][0]["config"]["framework"] = json!({ "retryIntervalMs": 50 });
    let gateway = Gateway::start(BINARY, config).await;
    gateway.process.wait_for_log("invalid peer certificate").await;
    std::fs::copy(issuer.file(), trusted.file()).unwrap();
    gateway.wait_for_state("live").await;
}
