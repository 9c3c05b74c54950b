//! What a service's tasks have in common: the books behind a lock, and the means to wait on them.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Micros;
use super::books::Books;
use super::ledger::members;
use crate::config::ReflectorConfig;
use crate::redis::RedisError;
use crate::telemetry::ReflectorMetrics;

/// What one primary's unread events may weigh: about a million keys.
const EVENT_BYTES: usize = 160 << 20;
/// A longer key gets no topic.
pub(super) const MAX_KEY_BYTES: usize = 64 << 10;

pub(super) struct Shared {
    pub(super) config: ReflectorConfig,
    pub(super) metrics: ReflectorMetrics,
    books: Mutex<Books>,
    started: Instant,
    /// Makes digests unpredictable, so that nobody can craft a change that looks like none.
    pub(super) digest_seed: u64,
    pub(super) fetchers: Notify,
    pub(super) scanners: Notify,
    pub(super) supervisor: Notify,
    pub(super) outlets: Vec<Notify>,
    /// Rung when a timer is set for earlier than `alarm_at`. Both change only under the lock.
    alarm: Notify,
    alarm_at: AtomicU64,
}

impl Shared {
    pub(super) fn new(config: ReflectorConfig) -> Self {
        Self {
            metrics: ReflectorMetrics::new(&config.origin.service),
            books: Mutex::new(Books::new(config.publishers.len(), config.batch_size, EVENT_BYTES)),
            started: Instant::now(),
            digest_seed: fastrand::u64(..),
            fetchers: Notify::new(),
            scanners: Notify::new(),
            supervisor: Notify::new(),
            outlets: config.publishers.iter().map(|_| Notify::new()).collect(),
            alarm: Notify::new(),
            alarm_at: AtomicU64::new(Micros::MAX),
            config,
        }
    }

    pub(super) fn now(&self) -> Micros {
        self.started.elapsed().as_micros() as Micros
    }

    /// Accounts for a batch that ended with `result`, and passes that on.
    pub(super) fn note_batch<T>(&self, took: Duration, result: Result<T, RedisError>) -> Result<T, RedisError> {
        self.metrics.batch_duration.record(took);
        if let Err(RedisError::Timeout(_)) = result {
            self.metrics.batch_timeouts.increment(1);
            tracing::warn!("a batch timed out after {took:.1?}; its keys will be read again");
        }
        result
    }

    /// Whether a key is this service's to reflect.
    pub(super) fn wants(&self, key: &[u8]) -> bool {
        if key.len() > MAX_KEY_BYTES {
            self.metrics.ignored_keys.increment(1);
            return false;
        }
        self.config.filter.matches(key) && self.config.origin.partition.holds(key)
    }

    pub(super) fn look<T>(&self, look: impl FnOnce(&Books) -> T) -> T {
        look(&self.books.lock())
    }

    /// Takes some steps in the books, then wakes the tasks that they concern.
    pub(super) fn update<T>(&self, steps: impl FnOnce(&mut Books) -> T) -> T {
        let mut books = self.books.lock();
        let result = steps(&mut books);
        books.conclude();
        let wake = std::mem::take(&mut books.wake);
        let earlier = books.next_timer().is_some_and(|due| due < self.alarm_at.fetch_min(due, Ordering::Relaxed));
        drop(books);

        if wake.fetchers {
            self.fetchers.notify_waiters();
        }
        if wake.scanners {
            self.scanners.notify_waiters();
        }
        if wake.supervisor {
            self.supervisor.notify_one();
        }
        if earlier {
            self.alarm.notify_one();
        }
        members(wake.outlets).for_each(|index| self.outlets[index].notify_waiters());
        result
    }

    /// Tries `attempt` now, and again each time that `signal` fires, until it gives something.
    pub(super) async fn wait<T>(&self, signal: &Notify, mut attempt: impl FnMut(&mut Books) -> Option<T>) -> T {
        loop {
            let signalled = pin!(signal.notified());
            if let Some(result) = self.update(&mut attempt) {
                return result;
            }
            signalled.await;
        }
    }

    /// Marks keys as their TTLs run out and their rests end. Redis announces an expiry only when it
    /// happens to notice it, which among many TTLs can take minutes.
    pub(super) async fn keep_time(&self) {
        loop {
            let next = self.update(|books| {
                books.run_timers(self.now());
                let next = books.next_timer();
                self.alarm_at.store(next.unwrap_or(Micros::MAX), Ordering::Relaxed);
                next
            });
            let wait = next.map_or(Micros::MAX, |due| due.saturating_sub(self.now()));
            let _ = tokio::time::timeout(Duration::from_micros(wait.min(3_600_000_000)), self.alarm.notified()).await;
        }
    }
}
