//! How long after its key's TTL a topic goes, among many keys whose TTLs are far off.

use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;
use testkit::redis::{Redis, command};

use crate::harness::{cold_start, frame, scaled, subscribe};
use crate::table::{Row, Target, percentile};

const DUE: u128 = 200;

fn now_millis() -> u128 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis()
}

pub async fn run(binary: &Path, scale: f64) -> Vec<Row> {
    let (redis, others) = (Redis::start().await, scaled(100_000, scale));
    redis.pipe((0..others).map(|key| command(&format!("SET other:{key} x EX 3600")))).await;
    let (gateway, _) = cold_start(binary, &redis).await;
    let (mut socket, mut delays) = (subscribe(&gateway, "redis/due/*", 4096).await, Vec::new());
    let first = now_millis() + 1000;
    redis.pipe((0..DUE).map(|key| first + key * 10).map(|due| command(&format!("SET due:{due} x PXAT {due}")))).await;
    while delays.len() < DUE as usize {
        let messages: Vec<Value> = serde_json::from_slice(&frame(&mut socket).await).unwrap_or_default();
        for removal in messages.iter().filter(|message| message["op"] == "remove") {
            let due: f64 = removal["topic"].as_str().unwrap().rsplit('/').next().unwrap().parse().unwrap();
            delays.push(now_millis() as f64 - due);
        }
    }
    assert_eq!(gateway.service().await["topics"], others);
    let what = format!("From a TTL's end to the removal, among {others} TTLs, worst of {DUE}");
    vec![Row::alone(what, "ms", percentile(delays, 1.0), Target::AtMost(1000.0))]
}
