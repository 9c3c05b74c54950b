//! Builds services from a config, and runs them until told to stop.

mod builder;
mod diagnose;
mod verify;

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

pub use self::builder::GatewayBuilder;
pub(crate) use self::verify::{Difference, Report};
use crate::config::{Config, ConfigError};
use crate::control::{Control, Services};
use crate::http::{self, App, RenderMetrics};
use crate::hub::Hub;

/// A gateway that is built and checked, and has done no I/O yet.
///
/// ```no_run
/// use redflect::{Config, Gateway};
///
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let gateway = Gateway::builder().build(Config::from_file("redflect.yaml")?)?;
/// let listener = tokio::net::TcpListener::bind(gateway.listen_address()).await?;
/// gateway.serve(listener, async { _ = tokio::signal::ctrl_c().await }).await?;
/// # Ok(())
/// # }
/// ```
pub struct Gateway {
    config: Config,
    hub: Arc<Hub>,
    services: Services,
    metrics: Option<RenderMetrics>,
}

impl Gateway {
    fn new(
        config: Config,
        hub: Arc<Hub>,
        services: Services,
        metrics: Option<RenderMetrics>,
    ) -> Result<Self, ConfigError> {
        check_listener(config.http.listen.0.0)
            .map_err(|why| ConfigError::new(why).at("http.listen").in_file(config.file.as_deref()))?;
        Ok(Self { config, hub, services, metrics })
    }

    /// A builder that knows the built-in publishers.
    pub fn builder() -> GatewayBuilder {
        GatewayBuilder::new()
    }

    /// The config's `http.listen`.
    pub fn listen_address(&self) -> SocketAddr {
        self.config.http.listen.0.0
    }

    /// Runs the services, and serves HTTP on `listener`, until `stop` resolves. It then turns unready,
    /// and flushes its publishers for up to `shutdownTimeoutSeconds`.
    ///
    /// Fails at once if `listener` is one that the config does not make safe.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) -> io::Result<()> {
        let address = listener.local_addr()?;
        check_listener(address).map_err(|why| io::Error::new(io::ErrorKind::InvalidInput, why))?;
        self.config.warnings.iter().for_each(|warning| warn!("{warning}"));

        let control = Arc::new(Control::default());
        control.set_services(self.services.clone());
        let mut services = JoinSet::new();
        for (_, service) in self.services {
            let draining = control.draining.clone();
            services.spawn(async move { service.run(draining).await });
        }
        let app =
            App { hub: self.hub.clone(), control: control.clone(), metrics: self.metrics, sockets: TaskTracker::new() };
        let stop_serving = CancellationToken::new();
        let mut server = JoinSet::new();
        server.spawn(http::serve(listener, app, stop_serving.clone()));
        info!("listening on http://{address}");

        stop.await;
        info!("shutting down");
        control.draining.cancel();
        // The listener closes last, so that subscribers get what the services flush.
        let drained = timeout(self.config.shutdown_timeout, async {
            services.join_all().await;
            self.hub.close();
            stop_serving.cancel();
            server.join_all().await;
        });
        if drained.await.is_err() {
            warn!("shutdownTimeoutSeconds has passed; stopping with work unfinished");
            self.hub.close();
        }
        Ok(())
    }
}

fn check_listener(address: SocketAddr) -> Result<(), String> {
    if address.ip().to_canonical().is_loopback() {
        return Ok(());
    }
    Err(format!("{address} is not a loopback address, and the gateway has no authentication; listen on 127.0.0.1"))
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gateway").field("config", &self.config).finish_non_exhaustive()
    }
}
