//! Drains one primary's events into the dirty set, and does nothing else: Redis disconnects a
//! subscriber that falls behind.

use std::convert::Infallible;
use std::sync::Arc;

use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::CHECK_INTERVAL;
use super::books::Books;
use super::dirty::Need;
use super::routes::ShardId;
use super::shared::Shared;
use crate::redis::{Connection, Item, RedisError, Reply};

pub(super) async fn listen(
    shared: Arc<Shared>,
    shard: ShardId,
    mut connection: Connection,
) -> Result<Infallible, RedisError> {
    let patience = shared.config.endpoint.timeout;
    let mut ticks = interval_at(Instant::now() + CHECK_INTERVAL, CHECK_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    // A frozen server leaves the connection open and silent, so silence is tested with a PING.
    let mut unanswered_since = None;
    loop {
        drain(&shared, shard, &mut connection)?;
        tokio::select! {
            biased;
            filled = connection.fill() => {
                filled?;
                unanswered_since = None;
            }
            _ = ticks.tick() => {
                if unanswered_since.get_or_insert_with(Instant::now).elapsed() >= patience {
                    return Err(RedisError::Timeout(patience));
                }
                connection.push(&[b"PING"]);
                connection.flush().await?;
            }
        }
    }
}

fn drain(shared: &Shared, shard: ShardId, connection: &mut Connection) -> Result<(), RedisError> {
    let heard = Heard { shared, shard, need: Need::changed(shared.now()) };
    shared.update(|books| {
        while let Some(reply) = connection.buffered()? {
            heard.frame(books, reply);
        }
        Ok(())
    })
}

struct Heard<'a> {
    shared: &'a Shared,
    shard: ShardId,
    need: Need,
}

impl Heard<'_> {
    /// Whatever is not an event is the answer to a PING.
    fn frame(&self, books: &mut Books, mut frame: Reply<'_>) -> Option<()> {
        if frame.next()? == Item::Oversized {
            books.doubt(self.shard, "an event was too large to read");
        }
        match frame.text()? {
            b"pmessage" => {
                let (_pattern, channel, event) = (frame.text()?, frame.text()?, frame.text()?);
                let key = &channel[memchr::memchr(b':', channel)? + 1..];
                match event {
                    // Our own reads of missing keys fire `keymiss`; `new` comes with a second event.
                    b"keymiss" | b"new" => {}
                    b"del" | b"expired" | b"evicted" | b"rename_from" | b"move_from" => self.key(books, key, true),
                    _ => self.key(books, key, false),
                }
            }
            b"invalidate" if frame.array().is_none() => books.doubt(self.shard, "a database was flushed"),
            b"invalidate" => std::iter::from_fn(|| frame.text()).for_each(|key| self.key(books, key, false)),
            _ => {}
        }
        Some(())
    }

    fn key(&self, books: &mut Books, key: &[u8], presumed_gone: bool) {
        if self.shared.wants(key) {
            books.hear(key, Need { presumed_gone, ..self.need });
        }
    }
}
