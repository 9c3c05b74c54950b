//! Topics go when their keys' TTLs do, without waiting for Redis to notice.

use serde_json::{Value, json};
use testkit::process::servers_directory;
use testkit::redis::Redis;

use crate::{live_gateway, reflect};

/// With active expiry off, Redis never notices by itself, so only the gateway's timers can pass this.
#[tokio::test]
async fn topics_go_though_redis_announces_nothing() {
    let redis = Redis::start().await;
    redis.run("DEBUG SET-ACTIVE-EXPIRE 0; SET scanned x PX 3000; SET lasting x EX 1000").await;
    redis.run(&format!("SET large {} PX 3000", "x".repeat(400_000))).await;
    let rules = json!([{ "keys": "throttled", "minIntervalMs": 3_600_000 }, { "keys": "skipped", "fields": ["a"] }]);
    let gateway = live_gateway(json!({ "redisURI": redis.uri(), "rules": rules })).await;
    redis.run("SET heard x PX 2500; SET throttled x PX 2500; SET skipped x PX 2500; SET spared x PX 2000").await;
    redis.run("SET shortened x EX 1000; SET old x PX 2500; RENAME old renamed").await;
    gateway.wait_for("redis/renamed", "value", json!("x")).await;
    redis.run("PERSIST spared; PEXPIRE shortened 100").await;

    let expected = ["redis/lasting", "redis/spared"];
    testkit::eventually_equal(expected, async || gateway.topics().await.into_keys().collect::<Vec<_>>()).await;
}

#[tokio::test]
async fn newer_servers_expire_hash_fields() {
    for program in ["redis-8/bin/redis-server", "valkey/bin/valkey-server"] {
        let redis = Redis::start_program(&servers_directory().join(program), "", "").await;
        let gateway = reflect(&redis).await;
        redis.run("HSET h short 1 long 2").await;
        gateway.wait_for("redis/h", "value", json!({ "short": "1", "long": "2" })).await;
        redis.run("HPEXPIRE h 200 FIELDS 1 short").await;
        gateway.wait_for("redis/h", "value", json!({ "long": "2" })).await;
        redis.run("HPEXPIRE h 200 FIELDS 1 long").await;
        gateway.wait_for("redis/h", "op", Value::Null).await;
    }
}

/// A field that has expired and is not yet reclaimed must not confuse the read of its hash.
#[tokio::test]
async fn newer_servers_hide_fields_that_they_have_not_reclaimed() {
    for program in ["redis-8/bin/redis-server", "valkey/bin/valkey-server"] {
        let redis = Redis::start_program(&servers_directory().join(program), "", "").await;
        redis.run("DEBUG SET-ACTIVE-EXPIRE 0; HSET some short 1 long 2; HSET all short 1").await;
        redis.run("HPEXPIRE some 1 FIELDS 1 short; HPEXPIRE all 1 FIELDS 1 short; DEBUG SLEEP 0.01").await;
        let topics = reflect(&redis).await.topics().await;
        assert_eq!(json!(topics), json!({ "redis/some": { "type": "hash", "value": { "long": "2" } } }), "{program}");
    }
}
