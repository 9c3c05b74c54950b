//! The handles through which routes and commands reach running services.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::state::State;

#[async_trait]
pub(crate) trait ServiceControl: Any + Send + Sync {
    /// Works until `stop`, then winds down. It may be dropped if that takes too long.
    async fn run(&self, stop: CancellationToken);

    fn status(&self) -> ServiceStatus;

    /// The error says why the command does not fit the service as it is.
    fn command(&self, command: ServiceCommand) -> Result<(), &'static str>;
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ServiceCommand {
    /// Stop following Redis
    Pause,
    /// Follow Redis again, and publish what changed meanwhile
    Resume,
    /// Scan Redis again, and publish any differences
    Resync,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ServiceStatus {
    pub(crate) name: String,
    /// The worst of the source's state and the publishers'.
    pub(crate) state: State,
    pub(crate) topics: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reason: Option<String>,
    /// It has done its first work, or is not meant to work just now.
    #[serde(skip)]
    pub(crate) ready: bool,
    pub(crate) dirty_keys: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) scanned_keys: Option<u64>,
    pub(crate) primaries: Vec<PrimaryStatus>,
    pub(crate) publishers: Vec<PublisherStatus>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PrimaryStatus {
    pub(crate) address: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) change_source: Option<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) problem: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PublisherStatus {
    pub(crate) name: String,
    pub(crate) state: State,
    pub(crate) owed_keys: usize,
    /// Changes acknowledged since the service started.
    pub(crate) published: u64,
    /// From the oldest event of the latest batch to its acknowledgement.
    pub(crate) lag_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) problem: Option<String>,
}

/// One line of `redflect check --connect`.
#[derive(Clone, Debug)]
pub(crate) enum Diagnosis {
    Fine(String),
    /// The service works, at a cost.
    Warning(String),
    /// The service cannot work.
    Failure(String),
}

/// Services by name, in the config's order.
pub(crate) type Services = Vec<(String, Arc<dyn ServiceControl>)>;

/// The gateway's running services.
#[derive(Default)]
pub(crate) struct Control {
    services: RwLock<Services>,
    was_ready: AtomicBool,
    /// Cancelled when the gateway begins to shut down.
    pub(crate) draining: CancellationToken,
}

impl Control {
    pub(crate) fn set_services(&self, services: Services) {
        *self.services.write() = services;
    }

    pub(crate) fn service(&self, name: &str) -> Option<Arc<dyn ServiceControl>> {
        self.services.read().iter().find(|(known, _)| known == name).map(|(_, service)| service.clone())
    }

    pub(crate) fn statuses(&self) -> Vec<ServiceStatus> {
        self.services.read().iter().map(|(_, service)| service.status()).collect()
    }

    /// The services of one kind, for the routes that only it has.
    pub(crate) fn services_of<T: ServiceControl>(&self) -> Vec<Arc<T>> {
        let services = self.services.read();
        services
            .iter()
            .filter_map(|(_, service)| (service.clone() as Arc<dyn Any + Send + Sync>).downcast().ok())
            .collect()
    }

    /// Once ready, the gateway stays so until it shuts down: taking every replica out of service for
    /// an outage of Redis would only cut subscribers off from the news of it.
    pub(crate) fn readiness(&self) -> Result<(), String> {
        if self.draining.is_cancelled() {
            return Err("the gateway is shutting down".into());
        }
        if !self.was_ready.load(Ordering::Relaxed) {
            if let Some(status) = self.statuses().iter().find(|status| !status.ready) {
                return Err(format!("service {} is {}", status.name, status.state.name()));
            }
            self.was_ready.store(true, Ordering::Relaxed);
        }
        Ok(())
    }
}
