//! The reflector and the hub, through the real binary and real servers.

mod values;

use serde_json::{Value, json};
use testkit::gateway::{Gateway, reflecting};
use testkit::redis::Redis;

const BINARY: &str = env!("CARGO_BIN_EXE_redflect");

/// Starts a gateway with these `application` settings, and waits until it is live.
async fn live_gateway(application: Value) -> Gateway {
    let gateway = Gateway::start(BINARY, reflecting(application)).await;
    gateway.wait_for_state("live").await;
    gateway
}

async fn reflect(redis: &Redis) -> Gateway {
    live_gateway(json!({ "redisURI": redis.uri() })).await
}
