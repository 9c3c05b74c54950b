//! Which keys a service takes, and what it calls them.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};
use testkit::eventually_equal;
use testkit::gateway::Gateway;
use testkit::oracle::topic_of;
use testkit::redis::{Redis, command};

use crate::{BINARY, live_gateway};

fn service(name: &str, application: Value) -> Value {
    json!({ "serviceName": name, "serviceType": "RedisToTopics", "config": { "application": application } })
}

async fn topic_names(gateway: &Gateway) -> Vec<String> {
    gateway.topics().await.into_keys().collect()
}

#[tokio::test]
async fn filters_and_exclusions_hold_for_scans_and_events() {
    for source in ["notifications", "tracking", "polling"] {
        let redis = Redis::start().await;
        let keys = |n: u8| format!("MSET other:{n} x user:{n}:secret x user:{n} x job:{n} x");
        redis.run(&keys(1)).await;
        let filter = ["user:*", "job:?", "user:1*"];
        let settings =
            json!({ "redisURI": redis.uri(), "keyFilter": filter, "keyExclude": "*:secret", "changeSource": source });
        let gateway = live_gateway(settings).await;
        redis.run(&keys(2)).await;
        let expected = ["redis/job/1", "redis/job/2", "redis/user/1", "redis/user/2"];
        eventually_equal(expected, async || topic_names(&gateway).await).await;
    }
}

#[tokio::test]
async fn services_have_their_own_servers_databases_and_names() {
    let (first, second) = (Redis::start().await, Redis::start().await);
    let config = json!({ "services": [
        service("a", json!({ "redisURI": first.uri() })),
        service("b", json!({ "redisURI": format!("{}/3", first.uri()), "topicPathPrefix": "three", "keyDelimiter": "::" })),
        service("c", json!({ "redisURI": second.uri(), "topicPathPrefix": "far/away/", "keyDelimiter": "/" })),
    ] });
    let gateway = Gateway::start(BINARY, config).await;
    eventually_equal(200, async || gateway.get("/readyz").await.0).await;
    first.run("SET a:b 0; SELECT 3; SET a::b:c 3; SELECT 4; SET unseen 4").await;
    second.run("SET a/b:c 0").await;
    eventually_equal(["far/away/a/b:c", "redis/a/b", "three/a/b:c"], async || topic_names(&gateway).await).await;
}

/// Redis applies a single filter itself, so these services have two, and do all the matching.
#[tokio::test]
async fn patterns_match_the_keys_that_redis_matches() {
    let (redis, mut rng) = (Redis::start().await, Rng::with_seed(testkit::seed()));
    let mut text = |alphabet: &[&str], most: usize| {
        (0..rng.usize(1..=most)).map(|_| *rng.choice(alphabet).unwrap()).collect::<String>()
    };
    let keys: BTreeSet<_> = (0..300).map(|_| text(&["a", "b", "c", "-", "]", "^", "\\", "*"], 3)).collect();
    redis.pipe(keys.iter().map(|key| redis::cmd("SET").arg(key).arg("x").clone())).await;
    let patterns: Vec<_> =
        (0..40).map(|_| text(&["a", "b", "*", "*", "?", "[", "[", "]", "]", "^", "-", "\\", "a-c"], 5)).collect();
    let services = patterns.iter().enumerate().map(|(index, pattern)| {
        let application = json!({
            "redisURI": redis.uri(), "keyFilter": [pattern, "nothing"], "topicPathPrefix": format!("{index}/redis"),
            "changeSource": "polling", "pollIntervalMs": 3_600_000,
        });
        service(&format!("s{index}"), application)
    });
    let gateway = Gateway::start(BINARY, json!({ "services": services.collect::<Vec<_>>() })).await;
    eventually_equal(200, async || gateway.get("/readyz").await.0).await;

    let (topics, mut matches) = (topic_names(&gateway).await, 0);
    for (index, pattern) in patterns.iter().enumerate() {
        let expected: Vec<Vec<u8>> =
            redis::cmd("KEYS").arg(pattern).query_async(&mut redis.connect().await).await.unwrap();
        let expected: BTreeSet<_> = expected.iter().map(|key| topic_of(key)).collect();
        let found: BTreeSet<_> =
            topics.iter().filter_map(|topic| topic.strip_prefix(&format!("{index}/"))).map(str::to_owned).collect();
        assert_eq!(found, expected, "{pattern}");
        matches += found.len();
    }
    assert!(matches > 100, "the patterns must match something to prove anything");
}

#[tokio::test]
async fn partitions_divide_the_keys_by_hash_slot() {
    let redis = Redis::start().await;
    // In slots 3300, 7365, 11298 and 15495.
    redis.run("MSET b x c x d x a x").await;
    for (partition, expected) in [("0/2", ["redis/b", "redis/c"]), ("1/2", ["redis/a", "redis/d"])] {
        let gateway = live_gateway(json!({ "redisURI": redis.uri(), "partition": partition })).await;
        assert_eq!(topic_names(&gateway).await, expected);
    }
}

#[tokio::test]
async fn a_key_too_long_for_a_topic_is_counted_and_harms_no_other() {
    let redis = Redis::start().await;
    let longest = "k".repeat(64 << 10);
    redis.pipe([command(&format!("MSET {longest} x {longest}k x"))]).await;
    let gateway = live_gateway(json!({ "redisURI": redis.uri() })).await;
    assert_eq!(topic_names(&gateway).await, [format!("redis/{longest}")]);
    assert_eq!(gateway.metric("redflect_keys_ignored_total").await, 1.0);
}
