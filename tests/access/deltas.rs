//! Patches, applied by another implementation of RFC 6902.

use serde_json::{Value, json};
use testkit::gateway::reflecting;
use testkit::redis::{Redis, command};

use crate::client::{Client, TRANSPORTS, Transport};
use crate::start;

async fn fill(redis: &Redis) {
    let writes = |n| [format!("HSET hash f{n} {n}"), format!("RPUSH list e{n}"), format!("ZADD zset {n} m{n}")];
    let more = |n| [format!("SADD set m{n}"), format!("XADD stream {n}-0 a b")];
    redis.pipe((1..=100).flat_map(|n| writes(n).into_iter().chain(more(n))).map(|line| command(&line))).await;
}

#[tokio::test]
async fn the_usual_changes_arrive_as_small_patches() {
    for transport in TRANSPORTS {
        let redis = Redis::start().await;
        fill(&redis).await;
        let gateway = start(&redis, json!({})).await;
        let mut client = Client::subscribe(&gateway, transport, "", "**", true).await;
        let mut held = client.snapshot().await;
        for (write, operations) in [
            ("HSET hash f7 changed", 1),
            ("HDEL hash f8", 1),
            ("MULTI; LPUSH list new; LTRIM list 0 99; EXEC", 2),
            ("MULTI; RPUSH list a b; LTRIM list -100 -1; EXEC", 4),
            ("ZADD zset 7.5 m7", 1),
            ("ZADD zset 90.5 m7", 2),
            ("SADD set m50a", 1),
            ("XADD stream 101-0 a b", 2),
        ] {
            redis.run(write).await;
            let message = client.next().await;
            let patch: json_patch::Patch = serde_json::from_value(message["patch"].clone()).expect(write);
            assert_eq!(patch.len(), operations, "{write} gave {message}");
            let copy = held.iter_mut().find(|set| set["topic"] == message["topic"]).unwrap();
            json_patch::patch(&mut copy["value"], &patch).unwrap();
            let (_, current) = gateway.get(&format!("/v1/topics/{}", message["topic"].as_str().unwrap())).await;
            assert_eq!((&copy["value"], &message["length"]), (&current["value"], &current["length"]), "{write}");
        }
        for write in ["MULTI; DEL list; RPUSH list short; EXEC", "RENAME zset hash"] {
            redis.run(write).await;
            assert_ne!(client.next().await["op"], "patch", "{write}");
        }
    }
}

#[tokio::test]
async fn a_service_can_rule_patches_out() {
    let redis = Redis::start().await;
    fill(&redis).await;
    for (property, op) in [("publishesValueOnly", "set"), ("doNotRetainValue", "set"), ("timeSeries", "patch")] {
        let mut settings = reflecting(json!({ "redisURI": redis.uri() }));
        settings["services"][0]["config"]["framework"] = json!({ "topicProperties": { property: true } });
        let gateway = start(&redis, settings).await;
        let mut client = Client::subscribe(&gateway, Transport::WebSocket, "", "redis/hash", true).await;
        client.snapshot().await;
        redis.run(&format!("HSET hash f1 {property}")).await;
        let message: Value = client.next().await;
        assert_eq!((&message["op"], message["time"].is_u64()), (&json!(op), property == "timeSeries"), "{property}");
    }
}
