//! Reflecting replicas that divide a cluster between them.

use std::slice;

use serde_json::Value;
use testkit::brokers::nats::Client;
use testkit::brokers::{self, Broker};
use testkit::cluster::Cluster;
use testkit::oracle::wait_until_equal;
use testkit::redis::{Redis, command};

use crate::{following, live, live_writer};

#[tokio::test]
async fn each_replica_follows_only_its_primaries_and_removes_only_its_orphans() {
    let (cluster, nats) = (Cluster::start(3, "").await, Broker::nats("").await);
    // The middle primary has slots of both halves.
    for (node, key, slot) in [(0, "b", 3300), (1, "c", 7365), (1, "{z}", 8157), (2, "a", 15495), (2, "d", 11298)] {
        assert_eq!(cluster.slot_of(key).await, slot);
        cluster.nodes[node].run(&format!("SET {key} 1")).await;
    }
    let mut replicas = Vec::new();
    for (partition, nodes) in [("0/2", [0, 1]), ("1/2", [1, 2])] {
        let replica = live_writer(&cluster.uri(), partition, &nats).await;
        let status = replica.service().await;
        let mut followed: Vec<_> =
            status["primaries"].as_array().unwrap().iter().map(|it| it["address"].clone()).collect();
        let mut needed = nodes.map(|node| Value::from(cluster.nodes[node].address()));
        followed.sort_by_key(Value::to_string);
        needed.sort_by_key(Value::to_string);
        assert_eq!(followed, needed);
        replicas.push(replica);
    }
    for (node, listeners) in cluster.nodes.iter().zip([1, 2, 1]) {
        assert_eq!(node.query::<String>("CLIENT LIST TYPE pubsub").await.lines().count(), listeners);
    }

    replicas.iter_mut().for_each(|replica| replica.process.kill());
    cluster.nodes[1].run("DEL c").await;
    cluster.nodes[2].run("DEL a").await;
    for (replica, left) in replicas.iter_mut().zip(["redis/a redis/b redis/d redis/{z}", "redis/b redis/d redis/{z}"]) {
        replica.restart().await;
        replica.wait_for_state("live").await;
        let records = Client::connect(&nats).await.unwrap().records("redis").await.unwrap();
        assert_eq!(brokers::topics(records).into_keys().collect::<Vec<_>>().join(" "), left);
    }
}

#[tokio::test]
async fn a_new_count_of_partitions_takes_over_the_old_ones_topics() {
    let (redis, nats) = (Redis::start().await, Broker::nats("").await);
    redis.pipe((0..60).map(|index| command(&format!("SET k{index} 1")))).await;
    let old = [live_writer(&redis.uri(), "0/2", &nats).await, live_writer(&redis.uri(), "1/2", &nats).await];
    let edge = live(following(slice::from_ref(&nats))).await;
    old.iter().for_each(|replica| replica.process.signal("TERM"));
    edge.wait_for_state("stale").await;
    drop(old);

    redis.pipe((0..30).map(|index| command(&format!("DEL k{index}")))).await;
    let mut new = Vec::new();
    for partition in ["0/3", "1/3", "2/3"] {
        new.push(live_writer(&redis.uri(), partition, &nats).await);
    }
    assert_eq!(wait_until_equal(&[&redis], async || edge.topics().await).await.len(), 30);
    edge.wait_for_state("live").await;
}
