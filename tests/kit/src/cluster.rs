//! A Redis Cluster that a test can reshard and fail over.

use std::path::PathBuf;

use redis::cluster::ClusterClientBuilder;
use redis::cluster_async::ClusterConnection;

use crate::process::free_port;
use crate::redis::{Redis, command, program};
use crate::{eventually, eventually_equal};

pub struct Cluster {
    pub nodes: Vec<Redis>,
    program: PathBuf,
    arguments: String,
}

impl Cluster {
    /// Starts primaries with equal shares of the slots. `arguments` go to every node.
    pub async fn start(primaries: usize, arguments: &str) -> Self {
        Self::start_program(program(), primaries, arguments).await
    }

    pub async fn start_program(program: PathBuf, primaries: usize, arguments: &str) -> Self {
        let mut cluster = Self { nodes: Vec::new(), program, arguments: arguments.to_owned() };
        for index in 0..primaries {
            let node = cluster.start_node().await;
            let (first, end) = (16_384 * index / primaries, 16_384 * (index + 1) / primaries);
            node.run(&format!("CLUSTER ADDSLOTSRANGE {first} {}; CLUSTER SET-CONFIG-EPOCH {}", end - 1, index + 1))
                .await;
            cluster.join(node).await;
        }
        cluster.wait_until_settled().await;
        cluster
    }

    async fn start_node(&self) -> Redis {
        let flags = "--cluster-enabled yes --cluster-node-timeout 2000 --cluster-allow-replica-migration no";
        Redis::start_program(&self.program, "", &format!("{flags} --cluster-port {} {}", free_port(), self.arguments))
            .await
    }

    async fn join(&mut self, node: Redis) {
        for other in &self.nodes {
            let (_, bus): (String, u16) = other.query("CONFIG GET cluster-port").await;
            node.run(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.port)).await;
        }
        self.nodes.push(node);
    }

    /// Adds a primary without slots, and returns its index.
    pub async fn add_node(&mut self) -> usize {
        self.join(self.start_node().await).await;
        self.wait_until_settled().await;
        self.nodes.len() - 1
    }

    /// Adds a replica of node `primary`, and returns its index.
    pub async fn add_replica(&mut self, primary: usize) -> usize {
        let replica = self.add_node().await;
        self.nodes[replica].run(&format!("CLUSTER REPLICATE {}", self.id(primary).await)).await;
        eventually_equal("up", async || self.nodes[replica].info("master_link_status").await).await;
        self.wait_until_settled().await;
        replica
    }

    /// Waits until every node is well and all agree on who is who.
    pub async fn wait_until_settled(&self) {
        eventually("the cluster's nodes agree", async || {
            let mut views = Vec::new();
            for node in &self.nodes {
                let (info, nodes): (String, String) =
                    (node.query("CLUSTER INFO").await, node.query("CLUSTER NODES").await);
                if !info.contains("cluster_state:ok")
                    || nodes.contains("fail")
                    || nodes.lines().count() != self.nodes.len()
                {
                    return Err(nodes);
                }
                // The id, the id of its primary, and its slots.
                let summary = |line: &str| {
                    let fields: Vec<_> = line.split(' ').filter(|field| !field.starts_with('[')).collect();
                    format!("{} {} {:?}", fields[0], fields[3], &fields[8..])
                };
                views.push(nodes.lines().map(summary).collect::<std::collections::BTreeSet<_>>());
            }
            if views.iter().all(|view| *view == views[0]) { Ok(()) } else { Err(format!("{views:?}")) }
        })
        .await;
    }

    pub fn uri(&self) -> String {
        format!("redis-cluster://{}", self.nodes.iter().map(Redis::address).collect::<Vec<_>>().join(","))
    }

    pub async fn connect(&self) -> ClusterConnection {
        let client = ClusterClientBuilder::new(self.nodes.iter().map(Redis::uri)).build().unwrap();
        eventually("a client can connect", async || client.get_async_connection().await).await
    }

    pub async fn id(&self, node: usize) -> String {
        self.nodes[node].query("CLUSTER MYID").await
    }

    pub async fn slot_of(&self, key: &str) -> u16 {
        self.nodes[0].query(&format!("CLUSTER KEYSLOT {key}")).await
    }

    /// The indexes of the nodes that call themselves primaries. All nodes must be up.
    pub async fn primaries(&self) -> Vec<usize> {
        let mut primaries = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            primaries.extend((node.info("role").await == "master").then_some(index));
        }
        primaries
    }

    /// The index of the node that claims `slot`. All nodes must be up.
    pub async fn owner(&self, slot: u16) -> usize {
        for (index, node) in self.nodes.iter().enumerate() {
            let nodes: String = node.query("CLUSTER NODES").await;
            let ranges = nodes.lines().find(|line| line.contains("myself")).unwrap().split(' ').skip(8);
            let mut ranges = ranges
                .filter(|range| !range.starts_with('['))
                .map(|range| range.split_once('-').unwrap_or((range, range)));
            if ranges.any(|(first, last)| (first.parse().unwrap()..=last.parse().unwrap()).contains(&slot)) {
                return index;
            }
        }
        panic!("no node owns slot {slot}")
    }

    pub async fn begin_migration(&self, slot: u16, from: usize, to: usize) {
        self.nodes[to].run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.id(from).await)).await;
        self.nodes[from].run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.id(to).await)).await;
    }

    /// Moves up to `most` keys of a migrating slot, and returns whether there were any.
    pub async fn migrate_keys(&self, slot: u16, from: usize, to: usize, most: usize) -> bool {
        let keys: Vec<Vec<u8>> = self.nodes[from].query(&format!("CLUSTER GETKEYSINSLOT {slot} {most}")).await;
        if !keys.is_empty() {
            let mut migrate = command(&format!("MIGRATE 127.0.0.1 {} '' 0 10000 REPLACE KEYS", self.nodes[to].port));
            self.nodes[from].pipe([migrate.arg(&keys).clone()]).await;
        }
        !keys.is_empty()
    }

    pub async fn finish_migration(&self, slot: u16, from: usize, to: usize) {
        while self.migrate_keys(slot, from, to, 5).await {}
        for node in [to, from] {
            self.nodes[node].run(&format!("CLUSTER SETSLOT {slot} NODE {}", self.id(to).await)).await;
        }
        self.wait_until_settled().await;
    }

    /// Moves a slot a few keys at a time, as `redis-cli --cluster reshard` does.
    pub async fn move_slot(&self, slot: u16, to: usize) {
        let from = self.owner(slot).await;
        if from != to {
            self.begin_migration(slot, from, to).await;
            self.finish_migration(slot, from, to).await;
        }
    }

    /// Has a replica take over from its primary, in an orderly way.
    pub async fn promote(&self, replica: usize) {
        let node = &self.nodes[replica];
        eventually("the replica is a primary", async || {
            if node.info("role").await == "master" {
                return Ok(());
            }
            let asked = node.try_query::<()>("CLUSTER FAILOVER").await;
            // Asking again starts the handover anew, so each request gets time.
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
            Err(asked)
        })
        .await;
        self.wait_until_settled().await;
    }
}
