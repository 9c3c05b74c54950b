//! Publishers' settings are checked offline.

use serde_json::{Value, json};
use testkit::gateway::{reflecting, run_command};

use crate::{BINARY, run_on, service, with, with_properties};

async fn assert_invalid(entry: Value, properties: Value, expected: &str) {
    let mut config = with_properties(reflecting(json!({})), properties);
    config["publishers"]["out"] = entry;
    service(&mut config)["publishers"] = json!(["out"]);
    let output = run_on(&config, &["check"]).await;
    assert!(output.status == 2 && output.stderr.contains(expected), "{expected} is not in {output:?}");
    assert!(!output.stderr.contains("hunter"), "{output:?}");
}

async fn assert_each_invalid(entry: Value, cases: &[(Value, &str)]) {
    for (change, expected) in cases {
        assert_invalid(with(entry.clone(), change.clone()), json!({}), expected).await;
    }
}

#[cfg(all(feature = "mqtt", feature = "nats"))]
#[tokio::test]
async fn the_sample_config_is_valid() {
    let output = run_command(BINARY, &["check", concat!(env!("CARGO_MANIFEST_DIR"), "/configs/brokers.yaml")]).await;
    assert_eq!(output.status, 0, "{output:?}");
}

#[cfg(feature = "mqtt")]
#[tokio::test]
async fn mqtt_mistakes_are_named() {
    let entry = json!({ "type": "mqtt", "url": "mqtt://127.0.0.1:1" });
    let cases = [
        (json!({ "url": "http://me:hunter2@127.0.0.1" }), "publishers.out.url: write a URL like mqtt://"),
        (json!({ "pasword": "hunter2" }), "did you mean `password`?"),
        (json!({ "tls": {} }), "start it with mqtts://"),
        (json!({ "statusPrefix": "redis/status" }), "choose a prefix outside them"),
        (json!({ "listFilter": "a/#/b" }), "publishers.out.listFilter"),
        (json!({ "wraps": "hub" }), "wraps no other"),
    ];
    assert_each_invalid(entry.clone(), &cases).await;
    assert_invalid(entry, json!({ "timeSeries": true }), "cannot honour timeSeries").await;
}

#[cfg(feature = "nats")]
#[tokio::test]
async fn nats_mistakes_are_named() {
    let entry = json!({ "type": "nats", "url": "nats://127.0.0.1:1", "bucket": "redis" });
    let cases = [
        (json!({ "url": ["nats://127.0.0.1:1", "hunter2@127.0.0.1"] }), "publishers.out.url: write a URL like nats://"),
        (json!({ "bucket": "a.b" }), "publishers.out.bucket"),
        (json!({ "histroy": 2 }), "did you mean `history`?"),
        (json!({ "password": "hunter2" }), "go together"),
        (json!({ "token": "hunter2", "nkeySeed": "hunter3" }), "keep one way to log in"),
    ];
    assert_each_invalid(entry.clone(), &cases).await;
    assert_invalid(entry.clone(), json!({ "doNotRetainValue": true }), "cannot honour doNotRetainValue").await;
    assert_invalid(with(entry, json!({ "history": 9 })), json!({ "timeSeries": true }), "cannot honour timeSeries")
        .await;
}

#[cfg(feature = "kafka")]
#[tokio::test]
async fn kafka_mistakes_are_named() {
    let entry = json!({ "type": "kafka", "brokers": "127.0.0.1:1", "topic": "redis" });
    let cases = [
        (json!({ "brokers": "me:hunter2@127.0.0.1:1" }), "publishers.out.brokers"),
        (json!({ "topic": "a/b" }), "publishers.out.topic"),
        (json!({ "sasl": { "mechanism": "SCRAM-SHA-255", "username": "me", "password": "hunter2" } }), "SCRAM-SHA-256"),
        (json!({ "properties": { "acks": "0" } }), "guarantees depend on this"),
        (json!({ "properties": { "linger.ms": "hunter2" } }), "publishers.out.properties.linger.ms"),
    ];
    assert_each_invalid(entry.clone(), &cases).await;
    assert_invalid(entry, json!({ "timeSeries": true }), "cannot honour timeSeries").await;
}

#[cfg(not(feature = "kafka"))]
#[tokio::test]
async fn a_missing_feature_says_how_to_get_it() {
    assert_invalid(json!({ "type": "kafka" }), json!({}), "build it with `--features kafka`").await;
}

#[cfg(not(feature = "nats"))]
#[tokio::test]
async fn a_hub_replica_says_which_feature_it_needs() {
    let config =
        json!({ "serviceName": "a", "serviceType": "NatsToHub", "config": { "application": { "bucket": "b" } } });
    let output = crate::run_on(&config, &["check"]).await;
    assert!(output.status == 2 && output.stderr.contains("build it with `--features nats`"), "{output:?}");
}

#[tokio::test]
async fn webhook_mistakes_are_named() {
    let cases = [
        (json!({ "url": "ftp://127.0.0.1/hunter2" }), "publishers.out.url"),
        (json!({ "maxBatchByte": 1 }), "did you mean `maxBatchBytes`?"),
        (json!({ "headers": { "x-key": "hunter2\n" } }), "not a valid HTTP header"),
    ];
    assert_each_invalid(json!({ "type": "webhook", "url": "http://127.0.0.1:1" }), &cases).await;
}
