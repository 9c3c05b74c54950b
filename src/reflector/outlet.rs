//! Drives one publisher at its own pace: sessions, orphans, retries, and its failures.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::backlog::{Changes, Parcel};
use super::shared::Shared;
use super::{CHECK_INTERVAL, Key};
use crate::publisher::{Guard, Listing, PublishError, Publisher, Update, route_through};
use crate::state::State;
use crate::telemetry::PublisherMetrics;
use crate::topic::TopicMapper;
use crate::value::{Change, SkipReason};

pub(super) struct Outlet {
    shared: Arc<Shared>,
    index: usize,
    publisher: Arc<dyn Publisher>,
    mapper: TopicMapper,
    metrics: PublisherMetrics,
    guard: Arc<Guard>,
    /// The publisher's own number for it, and how many had been asked for when it began.
    session: Option<(u64, u64)>,
    next_check: Instant,
    /// The parcel that is not acknowledged yet, and when it was first offered.
    unfinished: Option<(Parcel, SystemTime)>,
    /// Failures since the publisher last proved that it works.
    failures: usize,
}

impl Outlet {
    pub(super) fn new(shared: Arc<Shared>, index: usize, publisher: Arc<dyn Publisher>) -> Self {
        let config = &shared.config;
        let mapper = TopicMapper::new(&config.origin.prefix, &config.delimiter);
        let metrics = PublisherMetrics::new(&config.origin.service, &config.publishers[index]);
        Self {
            guard: Arc::new(Guard::new(config.batch_timeout)),
            shared,
            index,
            publisher,
            mapper,
            metrics,
            session: None,
            next_check: Instant::now(),
            unfinished: None,
            failures: 0,
        }
    }

    /// Publishes until `stop`, then until the backlog is empty or the publisher fails.
    pub(super) async fn run(mut self, stop: CancellationToken) {
        let (guard, retry_interval) = (self.guard.clone(), self.shared.config.retry_interval);
        loop {
            let stopping = stop.is_cancelled();
            match guard.run(self.step()).await {
                Ok(true) => {}
                Ok(false) | Err(_) if stopping => break,
                Ok(false) => _ = stop.run_until_cancelled(self.wait_for_parcel()).await,
                Err(error) => {
                    self.note_failure(&error);
                    stop.run_until_cancelled(sleep(retry_interval)).await;
                }
            }
        }
        let _ = guard.run(self.publisher.close().map(Ok)).await;
        self.metrics.owed_keys.set(0);
    }

    async fn wait_for_parcel(&mut self) {
        let parcel = self.shared.wait(&self.shared.outlets[self.index], |books| books.next_parcel(self.index));
        self.unfinished = timeout_at(self.next_check, parcel).await.ok().map(|parcel| (parcel, SystemTime::now()));
    }

    /// Delivers one parcel, and returns whether there was one.
    async fn step(&mut self) -> Result<bool, PublishError> {
        if Instant::now() >= self.next_check {
            self.check_session().await?;
        }
        if self.unfinished.is_none() {
            let parcel = self.shared.update(|books| books.next_parcel(self.index));
            self.unfinished = parcel.map(|parcel| (parcel, SystemTime::now()));
        }
        if let Some((Parcel::State(State::Live), _)) = self.unfinished {
            // The last batch may have shown that the destination has lost everything before it.
            self.check_session().await?;
            if self.unfinished.is_none() {
                return Ok(true);
            }
        }
        let proved = match &self.unfinished {
            None => return Ok(false),
            Some((Parcel::Changes(changes), time)) => self.publish_changes(changes, *time).await.map(|()| true)?,
            Some((Parcel::State(state), _)) => {
                self.publisher.announce(*state).await?;
                self.shared.update(|books| books.backlogs[self.index].acknowledge(*state));
                // Announcing may be a no-op, but nobody is told `live` while anything is unpublished.
                *state == State::Live
            }
        };
        self.unfinished = None;
        if proved && std::mem::take(&mut self.failures) > 0 {
            info!("the publisher works again");
            self.shared.update(|books| books.backlogs[self.index].problem = None);
        }
        Ok(true)
    }

    fn note_failure(&mut self, error: &PublishError) {
        self.metrics.errors.increment(1);
        self.next_check = Instant::now();
        self.failures += 1;
        let retries = self.shared.config.publication_retries;
        if self.failures <= retries {
            return warn!("publishing failed: {error}; retry {} of {retries} follows", self.failures);
        }
        if self.failures == retries + 1 {
            warn!("the publisher is down: {error}; its topics are stale until it catches up");
        }
        let unfinished = self.unfinished.take().map(|(parcel, _)| parcel);
        self.shared.update(|books| books.give_up(self.index, unfinished, error.to_string()));
    }

    async fn check_session(&mut self) -> Result<(), PublishError> {
        let number = self.publisher.connect().await?;
        let (was_down, renewals) = self.shared.look(|books| {
            let backlog = &books.backlogs[self.index];
            (backlog.down, backlog.renewals)
        });
        let is_new = self.session != Some((number, renewals));
        if is_new || was_down {
            self.unfinished.take_if(|(parcel, _)| matches!(parcel, Parcel::State(_)));
            let state = self.shared.update(|books| {
                if is_new {
                    books.begin_session(self.index, self.session.is_some());
                }
                let source = books.state();
                books.backlogs[self.index].restate(source)
            });
            // The destination may still say `live`, and what comes next may take long or keep failing.
            self.publisher.announce(state).await?;
        }
        if is_new {
            let retained = self.remove_misplaced().await?;
            self.shared.update(|books| books.adopt(self.index, retained));
            self.session = Some((number, renewals));
        }
        self.shared.update(|books| books.backlogs[self.index].down = false);
        self.next_check = Instant::now() + CHECK_INTERVAL;
        Ok(())
    }

    /// Removes the retained topics that this config would not publish, and returns the keys of the
    /// others, for Redis to decide about.
    async fn remove_misplaced(&self) -> Result<Vec<Key>, PublishError> {
        let (mut retained, mut misplaced, mut default_topic) = (Vec::new(), Vec::new(), String::new());
        let mut listing = Listing::new(false, |topic, key, _| {
            // A replica with another partition uses the same service name.
            if !self.shared.config.origin.partition.holds(key) {
                return;
            }
            let mut belongs = false;
            self.mapper.map(key, &mut default_topic);
            route_through(&*self.publisher, key, &default_topic, &mut |routed| belongs |= routed == topic);
            if belongs && self.shared.wants(key) {
                retained.push(key.into());
            } else {
                misplaced.push(self.update(key.into(), topic, Change::Removed, SystemTime::now()));
            }
        })
        .watched_by(&self.guard);
        self.publisher.list(&mut listing).await?;
        drop(listing);
        for orphans in misplaced.chunks(self.shared.config.batch_size) {
            self.publish(orphans).await?;
            self.guard.note_progress();
        }
        Ok(retained)
    }

    fn update(&self, key: Key, topic: &str, change: Change, time: SystemTime) -> Update {
        Update { key, topic: topic.into(), change, properties: self.shared.config.origin.properties, time }
    }

    async fn publish_changes(&self, changes: &Changes, time: SystemTime) -> Result<(), PublishError> {
        let (mut updates, mut default_topic) = (Vec::with_capacity(changes.items.len()), String::new());
        for (key, change) in &changes.items {
            self.mapper.map(key, &mut default_topic);
            route_through(&*self.publisher, key, &default_topic, &mut |topic| {
                updates.push(self.update(key.clone(), topic, change.clone(), time));
            });
        }
        let markers = self.publish(&updates).await?;
        self.publish(&markers).await?;
        let lag = changes.changed_at.map(|changed_at| self.shared.now().saturating_sub(changed_at));
        lag.inspect(|lag| self.metrics.lag.record(Duration::from_micros(*lag)));
        self.shared.update(|books| {
            let backlog = &mut books.backlogs[self.index];
            backlog.published += changes.items.len() as u64;
            backlog.lag = lag.unwrap_or(backlog.lag);
        });
        Ok(())
    }

    /// Returns what must stand in for the values that were rejected.
    async fn publish(&self, updates: &[Update]) -> Result<Vec<Update>, PublishError> {
        if updates.is_empty() {
            return Ok(Vec::new());
        }
        let rejections = self.publisher.publish(updates).await?;
        self.metrics.published.increment(updates.len().saturating_sub(rejections.len()) as u64);
        if !rejections.is_empty() {
            self.shared.update(|books| books.backlogs[self.index].has_rejected = true);
        }
        let mut markers = Vec::new();
        for rejection in rejections {
            let Some((update, later)) = updates.get(rejection.index()..).and_then(<[_]>::split_first) else { continue };
            self.metrics.note_rejection(update.topic(), rejection.reason());
            if let Change::Set(value) = update.change()
                && later.iter().all(|later| later.topic != update.topic)
            {
                let reason = if rejection.is_too_large() { SkipReason::TooLarge } else { SkipReason::Unsupported };
                markers.push(update.with_change(Change::Skipped(reason, Some(value.kind()))));
            }
        }
        Ok(markers)
    }
}
