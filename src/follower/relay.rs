//! Carries a bucket's entries into the hub, through one feed after another.

use std::convert::Infallible;
use std::future::pending;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};
use tracing::warn;

use super::feed::{BATCH, Content, Entry, Feed, News};
use super::mirror::Mirror;
use super::progress::Progress;
use super::report::Report;
use super::writers::Writers;
use crate::publisher::{Listing, PublishError, Publisher, Update};
use crate::publishers::nats::settings::Settings;
use crate::redis::Backoff;
use crate::state::State;

pub(super) const LISTING: &str = "the bucket is being read";

pub(super) struct Relay<'a> {
    settings: &'a Settings,
    hub: &'a dyn Publisher,
    report: &'a Report,
    mirror: Mirror,
    /// What the mirror has and the hub may lack. It outlives a feed that is dropped while publishing.
    outgoing: Vec<Update>,
    announced: Option<State>,
    backoff: Backoff,
    last_problem: Option<String>,
}

impl<'a> Relay<'a> {
    /// Takes over what the hub holds under the service's name, as it does after a reload.
    pub(super) async fn new(settings: &'a Settings, hub: &'a dyn Publisher, report: &'a Report) -> Self {
        let mut mirror = Mirror::default();
        let mut listing =
            Listing::new(true, |topic, _, change| change.into_iter().for_each(|it| mirror.adopt(topic, it)));
        if let Err(error) = hub.list(&mut listing).await {
            warn!("cannot list the hub: {error}");
        }
        drop(listing);
        report.published(0, mirror.len(), None);
        let (outgoing, backoff) = Default::default();
        Self { settings, hub, report, mirror, outgoing, announced: None, backoff, last_problem: None }
    }

    /// Stays paused until this is dropped.
    pub(super) async fn rest(&mut self) {
        self.announce(true).await;
        pending().await
    }

    /// Follows the bucket until this is dropped.
    pub(super) async fn follow(&mut self) {
        self.report.doubt(LISTING);
        self.announce(false).await;
        loop {
            let Err(problem) = self.follow_one_feed().await.map_err(|error| error.to_string());
            self.report.doubt(&problem);
            self.announce(false).await;
            if self.last_problem.as_ref() != Some(&problem) {
                warn!("{problem}; retrying");
            }
            self.last_problem = Some(problem);
            sleep(self.backoff.next_wait()).await;
        }
    }

    async fn follow_one_feed(&mut self) -> Result<Infallible, PublishError> {
        self.flush(None).await?;
        let (mut feed, extent) = Feed::open(self.settings, self.report.name()).await?;
        let (mut progress, mut writers) = (Progress::new(extent), Writers::default());
        self.mirror.doubt_all();
        self.report.doubt(LISTING);
        loop {
            let mut review = self.announced != Some(State::Live);
            match feed.next().await? {
                News::Entries(entries) => review |= self.take(entries, &mut progress, &mut writers).await?,
                News::Extent(extent) => {
                    progress.check(extent, self.mirror.oldest()).map_err(|why| self.settings.failure(why))?;
                    review = true;
                }
                News::Nothing => review = true,
            }
            if review && let Some(listed) = progress.listed() {
                self.review(&writers, listed.elapsed(), progress.is_level()).await?;
            }
        }
    }

    /// Returns whether there was a status among the entries.
    async fn take(
        &mut self,
        entries: Vec<Entry>,
        progress: &mut Progress,
        writers: &mut Writers,
    ) -> Result<bool, PublishError> {
        let oldest = entries.first().map(|entry| entry.stored).filter(|_| progress.listed().is_some());
        let mut statuses = false;
        for Entry { sequence, pending, content, .. } in entries {
            progress.advance(sequence, pending);
            match content {
                Content::Topic { service, update } => self.outgoing.extend(self.mirror.set(service, update, sequence)),
                Content::NoTopic(topic) => self.outgoing.extend(self.mirror.remove(&topic)),
                Content::Status { key, beat } => {
                    writers.note(key, beat);
                    statuses = true;
                }
                Content::Foreign => {}
            }
        }
        self.flush(oldest).await?;
        Ok(statuses)
    }

    /// Decides whether the topics can be trusted, and removes those that the bucket has lost.
    async fn review(&mut self, writers: &Writers, since_listed: Duration, level: bool) -> Result<(), PublishError> {
        let now = Instant::now();
        // A wiped bucket is about to be filled again, so its writers get time to show up, and then to finish.
        let given_up = since_listed >= self.settings.timeout && !writers.any_at_work(now);
        if self.mirror.has_doubts() && level && (given_up || writers.doubt(self.mirror.services(), now).is_none()) {
            while self.mirror.has_doubts() {
                self.outgoing.extend(self.mirror.remove_doubted(BATCH));
                self.flush(None).await?;
                tokio::task::yield_now().await;
            }
        }
        let doubt = writers.doubt(self.mirror.services(), now);
        self.report.listed(doubt.or_else(|| self.mirror.has_doubts().then(|| LISTING.to_owned())));
        if self.announce(false).await == State::Live {
            self.backoff.reset();
            self.last_problem = None;
        }
        Ok(())
    }

    /// `oldest` is when NATS stored the first of these changes, unless they come from a listing.
    async fn flush(&mut self, oldest: Option<SystemTime>) -> Result<(), PublishError> {
        if !self.outgoing.is_empty() {
            self.hub.publish(&self.outgoing).await?;
            let lag = oldest.map(|stored| stored.elapsed().unwrap_or_default());
            self.report.published(self.outgoing.len(), self.mirror.len(), lag);
            self.outgoing.clear();
        }
        Ok(())
    }

    pub(super) async fn announce(&mut self, paused: bool) -> State {
        let state = self.report.settle(paused);
        if self.announced != Some(state) {
            self.announced = self.hub.announce(state).await.ok().map(|()| state);
        }
        state
    }
}
