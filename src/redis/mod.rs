//! Reaching Redis: finding its primaries, a general client for one of them, and a thin connection
//! for the hot loops.

mod backoff;
mod client;
mod cluster;
mod connection;
mod error;
mod resp;
mod sentinel;
mod topology;

pub(crate) use self::backoff::Backoff;
pub(crate) use self::client::{Client, Info};
pub(crate) use self::connection::Connection;
pub(crate) use self::error::{RedisError, Refusal};
pub(crate) use self::resp::{Item, OwnedReply, Reply};
pub(crate) use self::topology::{Layout, Locator, cannot_use};
