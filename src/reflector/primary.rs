//! Follows one primary: connects, runs its tasks until one fails, and starts over.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tracing::{Instrument, info, warn};

use super::fetcher::Fetcher;
use super::listener;
use super::pager::Pager;
use super::reader::Reader;
use super::routes::ShardId;
use super::scanner::Scanner;
use super::shared::Shared;
use super::source::{self, Mode};
use super::watchdog::Watchdog;
use crate::endpoint::Address;
use crate::redis::{Backoff, Client, RedisError, cannot_use};

/// A session that lasted this long was a success, and the next failure starts a new backoff.
const STABLE_SESSION: Duration = Duration::from_secs(3);

type Tasks = JoinSet<Result<Infallible, RedisError>>;

pub(super) async fn follow(shared: Arc<Shared>, shard: ShardId, address: Address) {
    let mut backoff = Backoff::default();
    let mut reported = None;
    loop {
        let mut tasks = Tasks::new();
        let error = match start(&shared, shard, &address, &mut tasks).await {
            Ok(()) => {
                reported = None;
                let started = Instant::now();
                let error = first_failure(&mut tasks).await;
                if started.elapsed() > STABLE_SESSION {
                    backoff.reset();
                }
                error
            }
            Err(error) => error,
        };
        // The claims may be abandoned only once no task can settle them.
        tasks.shutdown().await;
        let problem = cannot_use("Redis", &address, &error);
        shared.metrics.redis_errors.increment(1);
        shared.update(|books| books.lose(shard, problem.clone()));
        if reported.replace(problem.clone()).as_ref() != Some(&problem) {
            warn!("{problem}; retrying");
        }
        sleep(backoff.next_wait()).await;
    }
}

async fn first_failure(tasks: &mut Tasks) -> RedisError {
    match tasks.join_next().await {
        Some(Ok(Err(error))) => error,
        Some(Err(crash)) => RedisError::Unusable(format!("a bug in the gateway stopped a task: {crash}")),
        None => RedisError::Unusable("no task was started".into()),
    }
}

/// The order matters. Once the subscription is confirmed and the watchdog has its baseline, every
/// change is either reported by them or made before the scan begins.
async fn start(shared: &Arc<Shared>, shard: ShardId, address: &Address, tasks: &mut Tasks) -> Result<(), RedisError> {
    let config = &shared.config;
    let client = Arc::new(Client::open(&config.endpoint, address).await?);
    let (quick, slow) = tokio::try_join!(Reader::open(config, address), Reader::open(config, address))?;
    let (mut source, subscription) = source::establish(config, &client, Mode::Run).await?;
    if let Some(connection) = subscription {
        tasks.spawn(listener::listen(shared.clone(), shard, connection).in_current_span());
    }
    let watchdog = Watchdog::start(shared.clone(), shard, client.clone(), &mut source).await?;
    let scanner = Scanner::new(shared.clone(), shard, client, &source);

    info!(change_source = source.method.name(), "connected to Redis");
    source.notes.iter().for_each(|note| warn!("{note}"));
    shared.update(|books| {
        if let Some(primary) = books.health.primaries.get_mut(&shard) {
            primary.source = Some(source);
        }
    });

    // Unbounded in type only: each item is a claimed key, and a key has one claim.
    let (to_pager, large_keys) = mpsc::unbounded_channel();
    tasks.spawn(Fetcher::new(shared.clone(), shard, quick, to_pager).run().in_current_span());
    tasks.spawn(Pager::new(shared.clone(), shard, slow).run(large_keys).in_current_span());
    tasks.spawn(scanner.run().in_current_span());
    tasks.spawn(watchdog.run().in_current_span());
    Ok(())
}
