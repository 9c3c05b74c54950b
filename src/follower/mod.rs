//! Keeps the hub equal to a NATS bucket that reflecting gateways write: a `NatsToHub` service.
//!
//! ```text
//!          ┌─ topics ───► mirror ──┐
//! feed ────┤                       ├─► relay ─► hub
//!          └─ statuses ─► writers ─┘
//! ```
//!
//! Any doubt ends the feed, and the next one lists the bucket anew. The hub keeps its topics meanwhile,
//! marked stale, and gets only the differences. The mirror, the writers and the progress do no I/O.

mod diagnose;
mod feed;
mod mirror;
mod progress;
mod relay;
mod report;
mod writers;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info_span};

pub(crate) use self::diagnose::diagnose;
use self::relay::Relay;
use self::report::Report;
use crate::config::{ConfigError, FollowerConfig};
use crate::control::{ServiceCommand, ServiceControl, ServiceStatus};
use crate::publisher::Publisher;
use crate::publishers::nats::settings::Settings;

pub(crate) fn build(
    name: &str,
    config: &FollowerConfig,
    hub: Arc<dyn Publisher>,
) -> Result<Arc<dyn ServiceControl>, ConfigError> {
    let settings = Settings::read(&config.application)?;
    Ok(Arc::new(Follower { settings, hub, report: Report::new(name), paused: watch::Sender::new(config.paused) }))
}

struct Follower {
    settings: Settings,
    hub: Arc<dyn Publisher>,
    report: Report,
    /// Every send ends the feed, so sending `false` again is a resync.
    paused: watch::Sender<bool>,
}

impl Follower {
    async fn follow_until(&self, stop: CancellationToken) {
        let mut relay = Relay::new(&self.settings, &*self.hub, &self.report).await;
        stop.run_until_cancelled(self.follow_unless_paused(&mut relay)).await;
        // The hub goes on serving the topics while other services stop.
        self.report.doubt("the service has stopped");
        let paused = *self.paused.borrow();
        relay.announce(paused).await;
    }

    async fn follow_unless_paused(&self, relay: &mut Relay<'_>) {
        let mut commands = self.paused.subscribe();
        loop {
            let paused = *commands.borrow_and_update();
            tokio::select! {
                biased;
                _ = commands.changed() => {}
                () = async { if paused { relay.rest().await } else { relay.follow().await } } => {}
            }
        }
    }
}

#[async_trait]
impl ServiceControl for Follower {
    async fn run(&self, stop: CancellationToken) {
        self.follow_until(stop).instrument(info_span!("service", name = self.report.name())).await;
    }

    fn status(&self) -> ServiceStatus {
        self.report.status(*self.paused.borrow())
    }

    fn command(&self, command: ServiceCommand) -> Result<(), &'static str> {
        let was_paused = *self.paused.borrow();
        match command {
            ServiceCommand::Resync if was_paused => return Err("the service is paused; resume it instead"),
            ServiceCommand::Resume if !was_paused => {}
            _ => {
                // The caller's next look at the status must not find it still live.
                self.report.doubt(relay::LISTING);
                self.paused.send_replace(command == ServiceCommand::Pause);
            }
        }
        Ok(())
    }
}
