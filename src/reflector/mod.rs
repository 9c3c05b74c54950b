//! Keeps a service's publishers equal to a Redis keyspace.
//!
//! ```text
//! scanner ──┐                  ┌─ fetcher ─┐
//! listener ─┼─► dirty keys ────┤           ├─► ledger ─► backlog ─► outlet ─► publisher
//! timers ───┘                  └─ pager ───┘
//! ```
//!
//! Only keys are queued on the way in: an event, a scan hit and a timer all say "read this key
//! again". The books (dirty set, ledger, backlogs, health) do no I/O. Each primary has its own
//! scanner, listener, fetcher, pager and watchdog, and each publisher its own outlet.

mod backlog;
mod books;
mod convert;
mod diagnose;
mod dirty;
mod fetcher;
mod guess;
mod health;
mod job;
mod ledger;
mod listener;
mod outlet;
mod pager;
mod primary;
mod reader;
mod report;
mod routes;
mod scanner;
mod shared;
mod source;
mod supervisor;
mod timers;
mod verdict;
mod watchdog;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info_span};

pub(crate) use self::diagnose::diagnose;
use self::dirty::Need;
use self::outlet::Outlet;
use self::shared::Shared;
use self::supervisor::Supervisor;
use crate::config::{HUB, ReflectorConfig};
use crate::control::{ServiceCommand, ServiceControl, ServiceStatus};
use crate::properties::Persistence;
use crate::publisher::Publisher;

/// A Redis key's name.
pub(crate) type Key = Arc<[u8]>;
/// Time since the service started.
type Micros = u64;

/// How often connections, the topology and publishers are checked while nothing else happens.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A `RedisToTopics` service.
pub(crate) struct Reflector {
    shared: Arc<Shared>,
    /// One for each name in the config's `publishers`.
    publishers: Vec<Arc<dyn Publisher>>,
    paused: watch::Sender<bool>,
    /// The topics stay at the stop, whatever the persistence policy.
    hands_over: AtomicBool,
}

impl Reflector {
    pub(crate) fn new(config: ReflectorConfig, publishers: Vec<Arc<dyn Publisher>>) -> Self {
        let paused = watch::Sender::new(config.paused);
        let shared = Arc::new(Shared::new(config));
        shared.update(|books| books.health.paused = *paused.borrow());
        Self { shared, publishers, paused, hands_over: AtomicBool::new(false) }
    }

    /// Has these keys read again. The service is not live until they are.
    pub(crate) fn read_again(&self, keys: impl IntoIterator<Item = Key>) {
        let wanted = keys.into_iter().filter(|key| self.shared.wants(key));
        self.shared.update(|books| wanted.for_each(|key| books.mark(key, Need::AWAITED)));
    }

    /// Reflects until `stop`, then flushes the publishers.
    async fn reflect(&self, stop: CancellationToken) {
        let shared = &self.shared;
        let flush = CancellationToken::new();
        let mut outlets = JoinSet::new();
        for (index, publisher) in self.publishers.iter().enumerate() {
            let outlet = Outlet::new(shared.clone(), index, publisher.clone()).run(flush.clone());
            outlets.spawn(outlet.instrument(info_span!("publisher", name = shared.config.publishers[index])));
        }
        let mut supervisor = Supervisor::new(shared.clone());
        let work = async {
            tokio::join!(self.follow_unless_paused(&mut supervisor), shared.keep_time(), report::report(shared))
        };
        stop.run_until_cancelled(work).await;

        supervisor.disconnect();
        if shared.config.origin.properties.persistence() != Persistence::Server
            && !self.hands_over.load(Ordering::Relaxed)
        {
            shared.update(|books| books.withdraw());
        }
        flush.cancel();
        outlets.join_all().await;
        shared.metrics.dirty_keys.set(0);
    }

    async fn follow_unless_paused(&self, supervisor: &mut Supervisor) {
        let mut paused = self.paused.subscribe();
        loop {
            tokio::select! {
                biased;
                _ = paused.wait_for(|paused| *paused) => {}
                () = supervisor.follow() => {}
            }
            supervisor.disconnect();
            if self.shared.config.origin.properties.persistence() == Persistence::Service {
                self.shared.update(|books| books.withdraw());
            }
            let _ = paused.wait_for(|paused| !*paused).await;
        }
    }

    fn set_paused(&self, paused: bool) {
        self.shared.update(|books| {
            // A pause can end before the sessions have, and they must not be taken for live meanwhile.
            if std::mem::replace(&mut books.health.paused, paused) && !paused {
                books.doubt_all("it was paused");
            }
            self.paused.send_replace(paused);
        });
    }
}

#[async_trait]
impl ServiceControl for Reflector {
    async fn run(&self, stop: CancellationToken) {
        self.reflect(stop).instrument(info_span!("service", name = &*self.shared.config.origin.service)).await;
    }

    /// Only the hub is sure to be tidied afterwards: a successor may not use or list the other publishers.
    fn expect_successor(&self) {
        self.hands_over.store(self.shared.config.publishers == [HUB], Ordering::Relaxed);
    }

    fn status(&self) -> ServiceStatus {
        report::status(&self.shared)
    }

    fn command(&self, command: ServiceCommand) -> Result<(), &'static str> {
        match command {
            ServiceCommand::Pause => self.set_paused(true),
            ServiceCommand::Resume => self.set_paused(false),
            ServiceCommand::Resync if *self.paused.borrow() => return Err("the service is paused; resume it instead"),
            ServiceCommand::Resync => self.shared.update(|books| books.resync()),
        }
        Ok(())
    }
}
