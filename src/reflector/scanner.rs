//! Lists one primary's keys: at once after any doubt, and now and then without one.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing::info;

use super::books::Scan;
use super::dirty::Need;
use super::routes::ShardId;
use super::shared::Shared;
use super::source::{Method, Source};
use crate::redis::{Client, RedisError};

/// The longest pause between scans where flushes cannot be noticed otherwise.
pub(super) const BLIND_RESCAN: Duration = Duration::from_secs(5);
/// A background scan takes a page this small, then pauses: about 10,000 keys a second.
const GENTLE_PAGE: usize = 256;
const GENTLE_PAUSE: Duration = Duration::from_millis(25);

pub(super) struct Scanner {
    shared: Arc<Shared>,
    shard: ShardId,
    client: Arc<Client>,
    /// The pause after a scan before one that no doubt asked for.
    interval: Option<Duration>,
    /// Those scans are all that finds changes, so they go at full speed.
    polling: bool,
    can_ask_info: bool,
}

impl Scanner {
    pub(super) fn new(shared: Arc<Shared>, shard: ShardId, client: Arc<Client>, source: &Source) -> Self {
        let (config, polling) = (&shared.config, source.method == Method::Polling);
        let interval = match config.rescan_interval {
            _ if polling => Some(config.poll_interval),
            interval if source.blind => Some(interval.map_or(BLIND_RESCAN, |interval| interval.min(BLIND_RESCAN))),
            interval => interval,
        };
        Self { shared, shard, client, interval, polling, can_ask_info: !source.blind }
    }

    pub(super) async fn run(self) -> Result<Infallible, RedisError> {
        loop {
            let doubted = self.shared.wait(&self.shared.scanners, |books| books.in_doubt(self.shard).then_some(()));
            let _ = timeout(self.interval.unwrap_or(Duration::MAX), doubted).await;
            let (scan, why) = self.shared.update(|books| {
                (
                    books.begin_scan(self.shard),
                    books.health.primaries.get(&self.shard).map(|primary| primary.last_doubt),
                )
            });
            if scan.awaited {
                info!("scanning, because {}", why.unwrap_or_default());
            }
            self.shared.metrics.scans.increment(1);
            if self.list(scan).await? {
                self.recheck_unlisted(scan).await;
                self.shared.update(|books| books.end_scan(scan));
            }
        }
    }

    /// Returns whether the listing is whole. A background scan gives way to a doubt.
    async fn list(&self, scan: Scan) -> Result<bool, RedisError> {
        let config = &self.shared.config;
        let gentle = !scan.awaited && !self.polling;
        let count = if gentle { GENTLE_PAGE } else { config.batch_size.clamp(GENTLE_PAGE, 4096) };
        let pattern = if let [only] = &config.filter.include[..] { Some(only.as_str()) } else { None };
        let ttl = self.any_key_expires().await?;
        let mut cursor = "0".to_owned();
        loop {
            let page;
            (cursor, page) = self.client.scan(&cursor, pattern, count).await?;
            let keys: Vec<_> =
                page.iter().filter_map(|key| key.as_bytes()).filter(|key| self.shared.wants(key)).collect();
            self.shared.metrics.scanned_keys.increment(keys.len() as u64);
            let carry_on = self.shared.wait(&self.shared.scanners, |books| {
                if !scan.awaited && books.in_doubt(self.shard) {
                    return Some(false);
                }
                books.has_room_for_scan(self.shard).then(|| books.list(scan, &keys, ttl)).map(|()| true)
            });
            let carry_on = carry_on.await;
            if !carry_on || cursor == "0" {
                return Ok(carry_on);
            }
            if gentle {
                sleep(GENTLE_PAUSE).await;
            }
        }
    }

    /// Where no key has a TTL, asking each for it is wasted. One that is set later fires an event.
    async fn any_key_expires(&self) -> Result<bool, RedisError> {
        let info = if self.can_ask_info { self.client.info(&["keyspace"]).await? } else { None };
        let database = format!("db{}", self.shared.config.endpoint.database);
        Ok(info.is_none_or(|info| info.part(&database, "expires") != Some("0")))
    }

    async fn recheck_unlisted(&self, scan: Scan) {
        let need = Need { awaited: scan.awaited, presumed_gone: true, ..Need::ROUTINE };
        for keys in self.shared.look(|books| books.unlisted(scan)).chunks(1024) {
            let marked = self.shared.wait(&self.shared.scanners, |books| {
                books.has_room_for_scan(self.shard).then(|| keys.iter().for_each(|key| books.mark(key.clone(), need)))
            });
            marked.await;
        }
    }
}
