//! Twenty minutes of keys, clients and messages that come and go. Nothing may pile up.

use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::json;
use testkit::gateway::{Gateway, reflecting};
use testkit::oracle::wait_until_equal;
use testkit::redis::{Redis, command};
use tokio::time::{MissedTickBehavior, interval};

use crate::harness::{frame, memory, start, subscribe};
use crate::queues;
use crate::table::{Row, Target, median};

const SECONDS: f64 = 1200.0;
const LIVE_KEYS: usize = 10_000;
const SAMPLES: u32 = 240;

/// Calls `step` with a rising number, once each `period` at most, until `end`. Returns how often.
async fn repeat(end: Instant, period: Duration, mut step: impl AsyncFnMut(usize)) -> usize {
    let (mut ticks, mut count) = (interval(period), 0);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while ticks.tick().await.into_std() < end {
        step(count).await;
        count += 1;
    }
    count
}

/// Every key's name is new, so whatever is kept for a key that has gone shows as growth.
async fn churn_keys(redis: &Redis, turn: usize) {
    let writes = (turn * 50..(turn + 1) * 50).flat_map(|key| {
        let create = match key % 4 {
            0 => format!("SET k:{key} {key:0500} PX 3000"),
            1 => format!("HSET k:{key} a {key:0200} b 1"),
            2 => format!("RPUSH k:{key} {key:0200} b c"),
            _ => format!("ZADD k:{key} 1 {key:0200}"),
        };
        [create, format!("DEL k:{}", key.wrapping_sub(LIVE_KEYS)), format!("HINCRBY hot:{} n 1", key % 20)]
    });
    redis.pipe(writes.map(|line| command(&line))).await;
}

/// Clients that take a snapshot and some changes, and then hang up without a word.
async fn churn_clients(gateway: &Gateway, turn: usize) {
    let mut socket = subscribe(gateway, &format!("redis/k/{}*", turn % 1000), 4096).await;
    let request = json!({ "op": "subscribe", "id": "hot", "select": ["redis/hot/*"], "delta": true });
    futures_util::SinkExt::send(&mut socket, request.to_string().into()).await.unwrap();
    frame(&mut socket).await;
    let events = gateway.request(Method::GET, &format!("/v1/events?select=redis/hot/*&select=redis/{turn}"));
    events.send().await.unwrap().chunk().await.unwrap();
}

pub async fn run(binary: &Path, scale: f64) -> Vec<Row> {
    let (redis, jobs) = (Redis::start().await, Redis::start().await);
    let mut config = reflecting(json!({ "redisURI": redis.uri() }));
    config["services"].as_array_mut().unwrap().push(queues::service(&jobs));
    config["edr"] = json!({ "file": "/dev/null" });
    let (gateway, _) = start(binary, config).await;
    let length = Duration::from_secs_f64(SECONDS * scale);
    let (end, mut samples, submitted) = (Instant::now() + length, Vec::new(), Cell::new(0));
    let sample = async |_| {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", gateway.process.id())).unwrap().count();
        samples.push([memory(&gateway.process, "VmRSS") / 1e6, descriptors as f64]);
    };
    let submit = async |turn: usize| {
        let request = gateway.request(Method::POST, "/v1/queues/q/messages").body(format!("{turn:0200}"));
        assert_eq!(request.send().await.unwrap().status(), 201);
        submitted.set(submitted.get() + 1);
    };
    let work =
        async |turn: usize| _ = queues::work(&gateway, 10, ["retry", "release", "success", "success"][turn % 4]).await;
    let (_, turns, clients, ..) = tokio::join!(
        repeat(end, length / SAMPLES, sample),
        repeat(end, Duration::from_millis(50), async |turn| churn_keys(&redis, turn).await),
        repeat(end, Duration::from_millis(50), async |turn| churn_clients(&gateway, turn).await),
        repeat(end, Duration::from_millis(10), submit),
        repeat(end, Duration::from_millis(10), work),
    );

    wait_until_equal(&[&redis], async || gateway.topics().await).await;
    while queues::work(&gateway, 10, "success").await > 0 {}
    assert_eq!(jobs.query::<usize>("LLEN done").await, submitted.get());
    let quarters: Vec<_> = samples.chunks(samples.len().div_ceil(4)).collect();
    let flat = |what, unit, column: usize| {
        let [early, late] = [1, 3].map(|quarter| median(quarters[quarter].iter().map(|sample| sample[column])));
        Row::ratio(what, unit, late, "second quarter", early, Target::AtMost(1.1))
    };
    let churned = format!("{} keys, {} clients and {} messages", turns * 50, clients * 2, submitted.get());
    vec![
        flat(format!("Soak of {churned}, memory in the last quarter"), "MB", 0),
        flat("That soak's file descriptors".into(), "count", 1),
    ]
}
