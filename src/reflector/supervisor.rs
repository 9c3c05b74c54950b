//! Keeps one task running for each primary that the service needs, as the topology changes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info, info_span, warn};

use super::routes::{Routes, ShardId};
use super::shared::Shared;
use super::{CHECK_INTERVAL, primary};
use crate::endpoint::Address;
use crate::redis::{Backoff, Layout, Locator};

/// The least time between two looks at the topology, however many redirects ask for one.
const SETTLING_TIME: Duration = Duration::from_millis(100);

pub(super) struct Supervisor {
    shared: Arc<Shared>,
    workers: HashMap<Address, (ShardId, AbortOnDropHandle<()>)>,
    /// Primaries that are followed only because keys of our slots have migrated to them.
    guests: Vec<Address>,
    last_shard: ShardId,
}

impl Supervisor {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, workers: HashMap::new(), guests: Vec::new(), last_shard: ShardId::NOBODY }
    }

    /// Follows Redis until this is dropped. Call [`disconnect`](Self::disconnect) then.
    pub(super) async fn follow(&mut self) {
        let mut locator = Locator::new(&self.shared.config.endpoint);
        let mut backoff = Backoff::default();
        loop {
            match locator.locate().await {
                Ok(layout) => {
                    backoff.reset();
                    self.apply(&layout);
                    sleep(SETTLING_TIME).await;
                    if timeout(CHECK_INTERVAL - SETTLING_TIME, self.shared.supervisor.notified()).await.is_ok() {
                        locator.forget();
                    }
                }
                Err(problem) => {
                    self.shared.metrics.redis_errors.increment(1);
                    self.report(Some(problem));
                    sleep(backoff.next_wait()).await;
                }
            }
        }
    }

    pub(super) fn disconnect(&mut self) {
        self.workers.clear();
        self.guests.clear();
        self.shared.update(|books| books.disconnect());
    }

    fn report(&self, problem: Option<String>) {
        let previous = self.shared.update(|books| std::mem::replace(&mut books.health.problem, problem.clone()));
        if let Some(problem) = problem.filter(|problem| Some(problem) != previous.as_ref()) {
            warn!("{problem}; retrying");
        }
    }

    fn apply(&mut self, layout: &Layout) {
        let partition = self.shared.config.origin.partition;
        let owners: Vec<_> = layout.owners.iter().filter(|(slots, _)| partition.overlaps(slots)).collect();
        self.guests.extend(self.shared.update(|books| std::mem::take(&mut books.strangers)));
        self.guests.retain(|guest| layout.has_primary(guest) && owners.iter().all(|(_, owner)| owner != guest));
        let needed: Vec<_> = owners.iter().map(|(_, owner)| owner).chain(&layout.spares).chain(&self.guests).collect();

        let retired: Vec<_> = self.workers.extract_if(|address, _| !needed.contains(&address)).collect();
        let routes = self.shared.update(|books| {
            for (address, (shard, _)) in &retired {
                info!("no longer following {address}");
                // Its own slots pass to others, which scan for that reason. Of any it was only
                // importing, nobody else would know that keys are gone.
                let was_importing = !books.dirty.routes().includes(*shard);
                books.remove_primary(*shard);
                if was_importing {
                    books.doubt_all("a primary that keys were migrating to has left");
                }
            }
            for &address in &needed {
                self.workers.entry(address.clone()).or_insert_with(|| {
                    self.last_shard.0 += 1;
                    books.add_primary(self.last_shard, address.clone());
                    let work = primary::follow(self.shared.clone(), self.last_shard, address.clone());
                    let task = tokio::spawn(work.instrument(info_span!("primary", %address)));
                    (self.last_shard, AbortOnDropHandle::new(task))
                });
            }
            let routes = owners.iter().filter_map(|(slots, owner)| Some((slots.clone(), self.workers.get(owner)?.0)));
            let routes = Routes::new(routes.collect());
            if routes != *books.dirty.routes() || !retired.is_empty() {
                books.reroute(routes.clone());
            }
            routes
        });
        let unserved = partition.slots().filter(|slot| routes.owner_of_slot(*slot) == ShardId::NOBODY).count();
        self.report((unserved > 0).then(|| format!("no node of the cluster serves {unserved} of the hash slots")));
    }
}
