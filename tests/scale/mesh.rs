//! The whole arrangement, with one member of each tier killed under writes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fastrand::Rng;
use redis::cluster::ClusterClientBuilder;
use testkit::brokers::Broker;
use testkit::cluster::Cluster;
use testkit::eventually;
use testkit::oracle::wait_until_equal;
use testkit::redis::{Redis, command, module_arguments};
use testkit::subscriber::Subscriber;
use testkit::writer::random_write;
use tokio::task::JoinSet;

use crate::{following, live, request, run_on, writing};

/// Writes until it is dropped. Each round sets a key that is never set again, and deletes an earlier
/// one, so that no later write can hide a lost one.
struct Load {
    rounds: Arc<AtomicUsize>,
    task: JoinSet<()>,
}

impl Load {
    async fn start(cluster: &Cluster) -> Self {
        let client = ClusterClientBuilder::new(cluster.nodes.iter().map(Redis::uri)).retries(0).build().unwrap();
        let (rounds, mut task) = (Arc::new(AtomicUsize::new(0)), JoinSet::new());
        let (counted, mut rng) = (rounds.clone(), Rng::with_seed(testkit::seed()));
        task.spawn(async move {
            let mut connection = None;
            loop {
                tokio::time::sleep(Duration::from_millis(10)).await;
                let Some(redis) = &mut connection else {
                    connection = client.get_async_connection().await.ok();
                    continue;
                };
                let round = counted.load(Ordering::Relaxed);
                for write in [random_write(&mut rng), command(&format!("DEL once:{}", rng.usize(..=round)))] {
                    let _ = write.exec_async(redis).await;
                }
                match command(&format!("SET once:{round} 1")).exec_async(redis).await {
                    Ok(()) => _ = counted.fetch_add(1, Ordering::Relaxed),
                    Err(_) => connection = None,
                }
            }
        });
        Self { rounds, task }
    }

    async fn write_some_more(&self) {
        let rounds = || self.rounds.load(Ordering::Relaxed);
        let goal = rounds() + 100;
        eventually("Redis takes more writes", async || (rounds() >= goal).then_some(()).ok_or_else(rounds)).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn clients_converge_after_a_primary_a_reflector_a_nats_node_and_a_hub_are_killed() {
    let (mut cluster, mut nats) = (Cluster::start(3, &module_arguments()).await, Broker::nats_cluster().await);
    // The middle primary serves both partitions.
    let heir = cluster.add_replica(1).await;
    let configs = ["0/2", "1/2"].map(|partition| writing(&cluster.uri(), partition, &nats));
    let mut reflectors = [live(configs[0].clone()).await, live(configs[1].clone()).await];
    let mut hubs = [live(following(&nats)).await, live(following(&nats)).await];
    let steady = Subscriber::start(&hubs[0], "**").await;
    let mut load = Load::start(&cluster).await;
    load.write_some_more().await;

    cluster.nodes[1].process.kill();
    steady.wait_for_state("stale").await;
    load.write_some_more().await;

    reflectors[0].process.kill();
    load.write_some_more().await;

    // The bucket's leader, which stays dead.
    let leader = eventually("the bucket has a leader", async || {
        let info = request(&nats[0], "$JS.API.STREAM.INFO.KV_redis", "").await;
        (0..3).find(|node| info["cluster"]["leader"] == format!("node{node}")).ok_or(info)
    })
    .await;
    nats[leader].process.kill();
    hubs[1].process.kill();
    load.write_some_more().await;

    reflectors[0].restart().await;
    hubs[1].restart().await;
    let reconnected = Subscriber::start(&hubs[1], "**").await;
    for client in [&steady, &reconnected] {
        client.wait_for_state("live").await;
    }
    load.write_some_more().await;
    load.task.shutdown().await;

    let primaries = [0, heir, 2].map(|node| &cluster.nodes[node]);
    for client in [&steady, &reconnected] {
        assert!(wait_until_equal(&primaries, async || client.topics()).await.len() > 100);
        client.wait_for_state("live").await;
    }
    for config in &configs {
        let output = run_on(config, &["verify"]).await;
        assert_eq!(output.status, 0, "{output:?}");
    }
}
