//! Following a cluster as it changes shape.

use serde_json::{Value, json};
use testkit::cluster::Cluster;
use testkit::eventually_equal;
use testkit::gateway::Gateway;
use testkit::oracle::wait_until_equal;
use testkit::process::servers_directory;
use testkit::redis::command;

use crate::{follow, gateway_connections, live_gateway, story};

async fn reflect_cluster(uri: &str) -> Gateway {
    live_gateway(json!({ "redisURI": uri, "rescanIntervalSeconds": 0 })).await
}

async fn write(cluster: &Cluster, lines: impl IntoIterator<Item = String>) {
    let mut connection = cluster.connect().await;
    for line in lines {
        command(&line).exec_async(&mut connection).await.unwrap();
    }
}

fn changes(messages: &[Value]) -> Vec<String> {
    story(messages).into_iter().filter(|line| line.contains(' ')).collect()
}

#[tokio::test]
async fn every_primary_is_heard_even_through_a_plain_uri() {
    let cluster = Cluster::start(3, "").await;
    write(&cluster, (0..30).map(|key| format!("SET scanned:{key} x"))).await;
    let gateway = reflect_cluster(&cluster.nodes[1].uri()).await;
    write(&cluster, (0..30).map(|key| format!("HSET heard:{key} f x"))).await;
    let topics = wait_until_equal(&cluster.nodes.iter().collect::<Vec<_>>(), async || gateway.topics().await).await;
    assert_eq!(topics.len(), 60);
}

#[tokio::test]
async fn a_slot_that_moves_to_a_new_node_and_back_disturbs_no_topic() {
    let mut cluster = Cluster::start(2, "").await;
    write(&cluster, (0..10).map(|key| format!("SET {{a}}{key} 1"))).await;
    let gateway = reflect_cluster(&cluster.uri()).await;
    let subscriber = follow(&gateway).await;
    let (slot, new) = (cluster.slot_of("a").await, cluster.add_node().await);
    let old = cluster.owner(slot).await;

    // Halfway, keys are on both nodes, and each kind of write must still come through.
    cluster.begin_migration(slot, old, new).await;
    cluster.migrate_keys(slot, old, new, 5).await;
    let moved: Vec<String> = cluster.nodes[new].query("KEYS *").await;
    let stayed: Vec<String> = cluster.nodes[old].query("KEYS *").await;
    let mut expected = Vec::new();
    for (line, change) in [("SET K 2", "set K=2"), ("DEL K", "remove K")] {
        for key in [&moved[expected.len()], &stayed[expected.len()]] {
            write(&cluster, [line.replace('K', key)]).await;
            expected.push(change.replace('K', key));
            eventually_equal(expected.clone(), async || changes(&subscriber.messages())).await;
        }
    }
    let latecomer = reflect_cluster(&cluster.uri()).await;
    assert_eq!(latecomer.topics().await, subscriber.topics());

    cluster.finish_migration(slot, old, new).await;
    cluster.move_slot(slot, old).await;
    write(&cluster, ["SET {a}last 1".to_owned()]).await;
    expected.push("set {a}last=1".into());
    eventually_equal(expected.clone(), async || changes(&subscriber.messages())).await;
    gateway.wait_for_state("live").await;
    assert_eq!(changes(&subscriber.messages()), expected);
}

#[tokio::test]
async fn a_dead_primarys_replica_takes_over() {
    let mut cluster = Cluster::start(3, "").await;
    let replica = cluster.add_replica(0).await;
    cluster.nodes[0].run("SET b 1; WAIT 1 0").await;
    // The only seed is the node that dies.
    let gateway = reflect_cluster(&format!("redis-cluster://{}", cluster.nodes[0].address())).await;
    let subscriber = follow(&gateway).await;
    cluster.nodes[0].process.kill();
    subscriber.wait_for_state("stale").await;
    testkit::eventually("the replica takes writes", async || {
        cluster.nodes[replica].try_query::<()>("SET {b}2 1").await
    })
    .await;
    gateway.wait_for_state("live").await;
    eventually_equal(["set {b}2=1"], async || changes(&subscriber.messages())).await;
}

#[tokio::test]
async fn a_dead_shard_keeps_its_topics_and_holds_up_no_other() {
    let mut cluster = Cluster::start(3, "--cluster-require-full-coverage no").await;
    cluster.nodes[0].run("SET b 1").await;
    let gateway = reflect_cluster(&cluster.uri()).await;
    cluster.nodes[0].process.kill();
    gateway.wait_for_state("stale").await;
    cluster.nodes[2].run("SET a 1").await;
    gateway.wait_for("redis/a", "value", json!("1")).await;
    cluster.nodes[2].run("FLUSHDB").await;
    eventually_equal(["redis/b"], async || gateway.topics().await.into_keys().collect::<Vec<_>>()).await;
}

#[tokio::test]
async fn a_partition_connects_only_to_the_primaries_that_it_needs() {
    let cluster = Cluster::start(2, "").await;
    write(&cluster, ["SET b 1".to_owned(), "SET a 1".to_owned()]).await;
    let gateway = live_gateway(json!({ "redisURI": cluster.nodes[0].uri(), "partition": "0/2" })).await;
    let subscriber = follow(&gateway).await;
    assert_eq!(subscriber.topics().into_keys().collect::<Vec<_>>(), ["redis/b"]);
    let listeners =
        gateway_connections(&cluster.nodes[1]).await.into_iter().filter(|line| !line.contains("cmd=cluster"));
    assert_eq!(listeners.count(), 0);

    // One of its keys migrates to the other primary, which must be followed from then on.
    let slot = cluster.slot_of("b").await;
    cluster.begin_migration(slot, 0, 1).await;
    cluster.migrate_keys(slot, 0, 1, 1).await;
    write(&cluster, ["SET b 2".to_owned()]).await;
    eventually_equal(["set b=2"], async || changes(&subscriber.messages())).await;
}

#[tokio::test]
async fn newer_servers_migrate_slots_atomically_without_disturbing_a_topic() {
    for (program, start) in [
        ("redis-8/bin/redis-server", "CLUSTER MIGRATION IMPORT 15495 15495"),
        ("valkey/bin/valkey-server", "CLUSTER MIGRATESLOTS SLOTSRANGE 15495 15495 NODE TARGET"),
    ] {
        let cluster = Cluster::start_program(servers_directory().join(program), 2, "").await;
        write(&cluster, (0..50).map(|key| format!("SET {{a}}{key} 1"))).await;
        let gateway = reflect_cluster(&cluster.uri()).await;
        let subscriber = follow(&gateway).await;
        let asked = usize::from(start.contains("TARGET"));
        cluster.nodes[asked].run(&start.replace("TARGET", &cluster.id(0).await)).await;
        testkit::eventually("the slot has moved", async || cluster.nodes[0].try_query::<()>("DEL {a}7").await).await;
        subscriber.wait_for_state("live").await;
        eventually_equal(["remove {a}7"], async || changes(&subscriber.messages())).await;
    }
}
