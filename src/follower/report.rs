//! Tells operators how a follower is doing: its status, its gauges, and its changes of state in the log.

use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::info;

use crate::config::HUB;
use crate::control::{PublisherStatus, ServiceStatus};
use crate::state::State;
use crate::telemetry::{PublisherMetrics, ServiceMetrics};

pub(super) struct Report {
    name: String,
    facts: Mutex<Facts>,
    metrics: OnceLock<Metrics>,
}

struct Metrics {
    service: ServiceMetrics,
    hub: PublisherMetrics,
}

#[derive(Default)]
struct Facts {
    /// Why the topics may be wrong.
    doubt: Option<String>,
    /// The whole bucket has been read once.
    was_listed: bool,
    topics: usize,
    published: u64,
    lag: Duration,
    logged: Option<State>,
}

impl Facts {
    fn state(&self, paused: bool) -> State {
        match () {
            () if paused => State::Paused,
            () if !self.was_listed => State::Syncing,
            () if self.doubt.is_some() => State::Stale,
            () => State::Live,
        }
    }
}

impl Report {
    pub(super) fn new(name: &str) -> Self {
        Self { name: name.to_owned(), facts: Mutex::default(), metrics: OnceLock::new() }
    }

    /// Registered only once the service runs, since a reload that builds it may yet be refused.
    fn metrics(&self) -> &Metrics {
        self.metrics.get_or_init(|| {
            let hub = PublisherMetrics::new(&self.name, HUB);
            hub.up.set(1);
            Metrics { service: ServiceMetrics::new(&self.name), hub }
        })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn doubt(&self, why: &str) {
        self.facts.lock().doubt = Some(why.to_owned());
    }

    /// The whole bucket has been read, and `doubt` is what remains.
    pub(super) fn listed(&self, doubt: Option<String>) {
        let mut facts = self.facts.lock();
        (facts.was_listed, facts.doubt) = (true, doubt);
    }

    /// `lag` is `None` for what a listing found.
    pub(super) fn published(&self, updates: usize, topics: usize, lag: Option<Duration>) {
        let Metrics { service, hub } = self.metrics();
        hub.published.increment(updates as u64);
        service.topics.set(topics as f64);
        lag.inspect(|lag| hub.lag.record(*lag));
        let mut facts = self.facts.lock();
        facts.published += updates as u64;
        (facts.topics, facts.lag) = (topics, lag.unwrap_or(facts.lag));
    }

    /// The state to announce. A new one goes to the log and the gauges.
    pub(super) fn settle(&self, paused: bool) -> State {
        let mut facts = self.facts.lock();
        let state = facts.state(paused);
        if facts.logged.replace(state) != Some(state) {
            self.metrics().service.set_state(state);
            info!(topics = facts.topics, reason = facts.doubt.as_ref().filter(|_| !paused), "{}", state.name());
        }
        state
    }

    pub(super) fn status(&self, paused: bool) -> ServiceStatus {
        let facts = self.facts.lock();
        let state = facts.state(paused);
        ServiceStatus {
            name: self.name.clone(),
            state,
            topics: facts.topics,
            reason: facts.doubt.clone().filter(|_| !paused),
            // Stale topics are served too, as they are by a reflecting gateway that has lost Redis.
            ready: paused || facts.was_listed,
            dirty_keys: 0,
            scanned_keys: None,
            primaries: Vec::new(),
            publishers: vec![PublisherStatus {
                name: HUB.to_owned(),
                state,
                owed_keys: 0,
                published: facts.published,
                lag_ms: facts.lag.as_secs_f64() * 1000.0,
                problem: None,
            }],
        }
    }
}
