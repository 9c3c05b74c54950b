//! Finds out which primary serves which hash slots, whatever the deployment.

use std::ops::Range;

use super::cluster::{Cluster, is_cluster_node};
use super::sentinel::Sentinels;
use super::{Client, RedisError};
use crate::endpoint::{Address, Deployment, Endpoint};
use crate::slot::SLOTS;

/// One view of a deployment. Outside a cluster, one primary has every slot.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Layout {
    /// Sorted. A slot that nobody serves is in no range.
    pub(crate) owners: Vec<(Range<u16>, Address)>,
    /// Healthy primaries without slots. They hold keys while their first slot migrates in.
    pub(crate) spares: Vec<Address>,
}

impl Layout {
    fn single(address: Address) -> Self {
        Self { owners: vec![(0..SLOTS, address)], spares: Vec::new() }
    }

    pub(crate) fn has_primary(&self, address: &Address) -> bool {
        self.spares.contains(address) || self.owners.iter().any(|(_, owner)| owner == address)
    }
}

pub(crate) struct Locator {
    endpoint: Endpoint,
    method: Method,
}

enum Method {
    /// A plain URI whose server has not been asked yet whether it is part of a cluster.
    Unknown,
    Standalone,
    Sentinel(Box<Sentinels>),
    Cluster(Cluster),
}

impl Locator {
    pub(crate) fn new(endpoint: &Endpoint) -> Self {
        let method = match &endpoint.deployment {
            Deployment::Server => Method::Unknown,
            Deployment::Sentinel { master } => Method::Sentinel(Box::new(Sentinels::new(endpoint, master))),
            Deployment::Cluster => Method::Cluster(Cluster::default()),
        };
        Self { endpoint: endpoint.clone(), method }
    }

    /// Asks anew. The error names the server that failed.
    pub(crate) async fn locate(&mut self) -> Result<Layout, String> {
        let seed = &self.endpoint.seeds[0];
        if matches!(self.method, Method::Unknown) {
            let ask = async { is_cluster_node(&Client::open(&self.endpoint, seed).await?).await };
            let clustered = ask.await.map_err(|error| cannot_use("Redis", seed, &error))?;
            self.method = if clustered { Method::Cluster(Cluster::default()) } else { Method::Standalone };
        }
        match &mut self.method {
            Method::Unknown | Method::Standalone => Ok(Layout::single(seed.clone())),
            Method::Sentinel(sentinels) => sentinels.primary().await.map(Layout::single),
            Method::Cluster(cluster) => cluster.layout(&self.endpoint).await,
        }
    }

    /// Call after a connection failed: what answers at a plain URI may be a different server now.
    pub(crate) fn forget(&mut self) {
        if matches!(self.method, Method::Standalone) {
            self.method = Method::Unknown;
        }
    }
}

pub(crate) fn cannot_use(what: &str, address: &Address, error: &RedisError) -> String {
    format!("cannot use {what} at {address}: {error}")
}
