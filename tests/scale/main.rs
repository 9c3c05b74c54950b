//! More than one gateway: partitions, and hub replicas that follow a NATS bucket.
#![cfg(feature = "nats")]

mod follower;
mod mesh;
mod partition;

use std::slice;

use serde_json::{Value, json};
use testkit::brokers::Broker;
use testkit::brokers::nats::Client;
use testkit::eventually;
use testkit::gateway::{Gateway, Output, reflecting, run_command};

const BINARY: &str = env!("CARGO_BIN_EXE_redflect");

fn bucket_on(nodes: &[Broker]) -> Value {
    let urls: Vec<_> = nodes.iter().map(|node| format!("nats://{}", node.address())).collect();
    json!({ "url": urls, "bucket": "redis", "timeoutSeconds": 5 })
}

/// The config of a replica that reflects `partition` into the bucket.
fn writing(redis_uri: &str, partition: &str, nodes: &[Broker]) -> Value {
    let mut config = reflecting(json!({ "redisURI": redis_uri, "partition": partition }));
    let mut entry = bucket_on(nodes);
    (entry["type"], entry["replicas"], entry["heartbeatSeconds"]) = ("nats".into(), nodes.len().into(), 2.into());
    config["publishers"]["mesh"] = entry;
    config["services"][0]["config"]["publishers"] = json!(["mesh"]);
    config["services"][0]["config"]["framework"] = json!({ "publicationRetries": 1, "retryIntervalMs": 100 });
    config
}

/// The config of a hub replica.
fn following(nodes: &[Broker]) -> Value {
    let service =
        json!({ "serviceName": "edge", "serviceType": "NatsToHub", "config": { "application": bucket_on(nodes) } });
    json!({ "services": [service] })
}

async fn live(config: Value) -> Gateway {
    let gateway = Gateway::start(BINARY, config).await;
    gateway.wait_for_state("live").await;
    gateway
}

async fn live_writer(redis_uri: &str, partition: &str, nats: &Broker) -> Gateway {
    live(writing(redis_uri, partition, slice::from_ref(nats))).await
}

async fn wait_for_reason(gateway: &Gateway, state: &str, reason: &str) {
    eventually(&format!("the service is {state} because {reason:?}"), async || {
        let service = gateway.service().await;
        let found = service["state"] == state && service["reason"].as_str().is_some_and(|text| text.contains(reason));
        if found { Ok(()) } else { Err(service.to_string()) }
    })
    .await;
}

async fn request(nats: &Broker, subject: &str, body: &str) -> Value {
    eventually(subject, async || Client::connect(nats).await?.request(subject, body).await).await
}

/// Runs `redflect WORDS CONFIG`.
async fn run_on(config: &Value, words: &[&str]) -> Output {
    let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    std::fs::write(&file, config.to_string()).unwrap();
    run_command(BINARY, &[words, &[file.path().to_str().unwrap()]].concat()).await
}
