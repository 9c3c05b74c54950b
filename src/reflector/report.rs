//! Tells operators how a service is doing: its status, its gauges, and its progress in the log.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::info;

use super::books::Books;
use super::shared::Shared;
use crate::control::{PublisherStatus, ServiceStatus};
use crate::state::State;
use crate::telemetry::{PublisherMetrics, ServiceMetrics};

const INTERVAL: Duration = Duration::from_millis(250);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

pub(super) fn status(shared: &Shared) -> ServiceStatus {
    shared.look(|books| {
        let source = books.state();
        let publishers: Vec<_> = (shared.config.publishers.iter().zip(&books.backlogs).enumerate())
            .map(|(index, (name, backlog))| PublisherStatus {
                name: name.clone(),
                state: backlog.state(source),
                owed_keys: books.ledger.owed(index),
                published: backlog.published,
                lag_ms: backlog.lag as f64 / 1000.0,
                problem: backlog.problem.clone(),
            })
            .collect();
        let worst = |state: State| publishers.iter().find(|publisher| publisher.state == state);
        let behind = worst(State::Stale).or_else(|| worst(State::Syncing));
        let reason = books.health.reason().or_else(|| {
            let publisher = behind.filter(|_| source == State::Live)?;
            Some(format!("publisher {}: {}", publisher.name, publisher.problem.as_deref().unwrap_or("catching up")))
        });
        ServiceStatus {
            name: shared.config.origin.service.to_string(),
            state: behind.map_or(source, |publisher| publisher.state),
            topics: books.ledger.present(),
            reason,
            ready: is_ready(books),
            dirty_keys: books.dirty.len(),
            scanned_keys: books.health.scanned(),
            primaries: books.health.primary_statuses(),
            publishers,
        }
    })
}

/// A broker that is down does not keep the gateway from serving through the publishers that are up.
fn is_ready(books: &Books) -> bool {
    let backlogs = || books.backlogs.iter();
    let published = backlogs().any(|backlog| backlog.was_live())
        && backlogs().all(|backlog| backlog.was_live() || backlog.problem.is_some());
    books.health.paused || published
}

struct Gauges {
    service: ServiceMetrics,
    publishers: Vec<PublisherMetrics>,
    /// What the counters have been told so far.
    events: u64,
    merged_events: u64,
}

impl Gauges {
    fn new(shared: &Shared) -> Self {
        let name = &shared.config.origin.service;
        let publishers = shared.config.publishers.iter().map(|publisher| PublisherMetrics::new(name, publisher));
        Self { service: ServiceMetrics::new(name), publishers: publishers.collect(), events: 0, merged_events: 0 }
    }

    fn record(&mut self, shared: &Shared, status: &ServiceStatus) {
        self.service.set_state(status.state);
        self.service.topics.set(status.topics as f64);
        for (metrics, publisher) in self.publishers.iter().zip(&status.publishers) {
            metrics.up.set(u8::from(publisher.problem.is_none()));
            metrics.owed_keys.set(publisher.owed_keys as f64);
        }
        let (events, merged) = shared.look(|books| (books.events, books.merged_events));
        shared.metrics.events.increment(events - std::mem::replace(&mut self.events, events));
        shared.metrics.merged_events.increment(merged - std::mem::replace(&mut self.merged_events, merged));
        shared.metrics.dedup_ratio.set(merged as f64 / events.max(1) as f64);
        shared.metrics.dirty_keys.set(status.dirty_keys as f64);
    }
}

pub(super) async fn report(shared: &Shared) {
    let (mut last_state, mut since, mut last_progress) = (State::Syncing, Instant::now(), Instant::now());
    let mut gauges = Gauges::new(shared);
    loop {
        let status = status(shared);
        gauges.record(shared, &status);
        if status.state != last_state {
            let after = format!("{:.1}s", since.elapsed().as_secs_f64());
            info!(topics = status.topics, reason = status.reason, after, "{}", status.state.name());
            (last_state, since, last_progress) = (status.state, Instant::now(), Instant::now());
        } else if let Some(scanned) = status.scanned_keys
            && last_progress.elapsed() >= PROGRESS_INTERVAL
        {
            info!(scanned, topics = status.topics, "still scanning");
            last_progress = Instant::now();
        }
        sleep(INTERVAL).await;
    }
}
