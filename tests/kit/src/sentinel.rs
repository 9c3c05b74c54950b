//! A primary, a replica, and Sentinels that watch them. All have passwords.

use crate::eventually;
use crate::redis::{Redis, program};

pub const NAME: &str = "main";
pub const PASSWORD: &str = "data-password";
pub const SENTINEL_PASSWORD: &str = "sentinel-password";

pub struct Sentinels {
    pub servers: [Redis; 2],
    pub sentinels: Vec<Redis>,
}

impl Sentinels {
    /// `arguments` go to the two data servers.
    pub async fn start(sentinel_count: usize, arguments: &str) -> Self {
        let arguments = format!("--requirepass {PASSWORD} --masterauth {PASSWORD} {arguments}");
        let servers = [Redis::start_with(&arguments).await, Redis::start_with(&arguments).await];
        servers[1].run(&format!("REPLICAOF 127.0.0.1 {}; CONFIG REWRITE", servers[0].port)).await;
        crate::eventually_equal("up", async || servers[1].info("master_link_status").await).await;
        let config = format!(
            "requirepass {SENTINEL_PASSWORD}\nsentinel monitor {NAME} 127.0.0.1 {} {}\nsentinel auth-pass {NAME} {PASSWORD}\n\
             sentinel down-after-milliseconds {NAME} 1500\nsentinel failover-timeout {NAME} 4000",
            servers[0].port,
            sentinel_count / 2 + 1,
        );
        let mut sentinels = Vec::new();
        for _ in 0..sentinel_count {
            let sentinel = Redis::start_program(&program(), &config, "--sentinel").await;
            // By default an old primary is left to call itself one for ten seconds.
            sentinel.run("SENTINEL DEBUG INFO-PERIOD 500 PUBLISH-PERIOD 500").await;
            sentinels.push(sentinel);
        }
        let deployment = Self { servers, sentinels };
        deployment.wait_until_settled().await;
        deployment
    }

    /// With the data servers' password. The Sentinels' goes in `sentinelPassword`.
    pub fn uri(&self) -> String {
        let hosts: Vec<_> = self.sentinels.iter().map(Redis::address).collect();
        format!("redis-sentinel://:{PASSWORD}@{}#{NAME}", hosts.join(","))
    }

    /// The index of the server that the last Sentinel names.
    pub async fn primary_index(&self) -> usize {
        let sentinel = self.sentinels.last().unwrap();
        let (_, port): (String, u16) = sentinel.query(&format!("SENTINEL GET-MASTER-ADDR-BY-NAME {NAME}")).await;
        self.servers.iter().position(|server| server.port == port).unwrap()
    }

    pub async fn primary(&self) -> &Redis {
        &self.servers[self.primary_index().await]
    }

    /// Waits until the replica is in sync, and every Sentinel knows it and the other Sentinels.
    pub async fn wait_until_settled(&self) {
        eventually("the Sentinels know a replica that is in sync", async || {
            let replica = &self.servers[1 - self.primary_index().await];
            for sentinel in &self.sentinels {
                let replicas: Vec<Vec<String>> = sentinel.query(&format!("SENTINEL REPLICAS {NAME}")).await;
                let others: Vec<Vec<String>> = sentinel.query(&format!("SENTINEL SENTINELS {NAME}")).await;
                let has = |field: &str, value: &str| {
                    replicas.iter().flat_map(|pairs| pairs.chunks(2)).any(|pair| pair == [field, value])
                };
                let known =
                    has("port", &replica.port.to_string()) && has("flags", "slave") && has("master-link-status", "ok");
                if !known || others.len() + 1 < self.sentinels.len() {
                    return Err(format!("{replicas:?}"));
                }
            }
            Ok(())
        })
        .await;
    }

    /// Forces a failover, and returns as soon as Sentinel names the new primary.
    pub async fn fail_over(&self) {
        self.wait_until_settled().await;
        let before = self.primary_index().await;
        eventually("Sentinel names the other server", async || {
            if self.primary_index().await != before {
                return Ok(());
            }
            Err(self.sentinels.last().unwrap().try_query::<()>(&format!("SENTINEL FAILOVER {NAME}")).await)
        })
        .await;
    }
}
